locations:
  - location_name: gov_assets
    code_source:
      module_name: gov_assets.definitions
    build:
      directory: .
