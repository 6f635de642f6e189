load_from:
  - python_module:
      module_name: gov_assets.definitions
      location_name: gov_assets
