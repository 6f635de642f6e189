name: shop
version: "1.0"
profile: shop

flags:
  send_anonymous_usage_stats: false

vars:
  # Raw tables that the made-up loader has stopped loading.
  stalled_tables: []

# This stands in for the job that loads your sources. gov_assets itself needs no hook.
on-run-start: "{{ load_shop_data() }}"

sources:
  shop:
    +meta:
      authorize:
        - {resource_type: model, database: ".*", schema: ".*_staging"}

# Data flows from staging through intermediate to the marts, and never back.
models:
  shop:
    +persist_docs: {columns: true}
    staging:
      +schema: staging
      +materialized: view
      +group: platform
      +meta:
        authorize:
          - {resource_type: model, database: ".*", schema: ".*_(intermediate|marts)"}
    intermediate:
      +schema: intermediate
      +materialized: table
      +group: platform
      +meta:
        authorize:
          - {resource_type: model, database: ".*", schema: ".*_(intermediate|marts)"}
    marts:
      +schema: marts
      +materialized: table
      +meta:
        authorize:
          - {resource_type: model, database: ".*", schema: ".*_marts"}
          - {resource_type: exposure}
