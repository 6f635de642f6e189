"""A dbt project on DuckDB with one test of each kind, each of which finds something."""

import duckdb

FILES = {
    "dbt_project.yml": """
name: kinds
profile: kinds
flags: {send_anonymous_usage_stats: false}
""",
    "models/orders.sql": "select * from {{ source('raw', 'orders') }}",
    "models/customers.sql": "select * from {{ source('raw', 'customers') }}",
    "models/recent.sql": "{{ config(materialized='ephemeral') }} select * from {{ source('raw', 'orders') }}",
    "models/recent_count.sql": "select count(*) as n from {{ ref('recent') }}",
    "tests/two_models.sql": """
{{ config(severity='warn') }}
select id from {{ ref('orders') }} where customer not in (select id from {{ ref('customers') }})
""",
    "models/schema.yml": """
groups:
  - {name: sales, owner: {name: Sales analytics, email: sales@example.com}}
sources:
  - name: raw
    tables:
      - name: customers
      - name: orders
        columns:
          - name: customer
            data_tests:
              - not_null: {name: on_source, config: {severity: warn}}
              - relationships:
                  name: source_to_source
                  arguments: {to: "source('raw', 'customers')", field: id}
                  config: {severity: warn}
models:
  - name: orders
    config: {group: sales}
    columns:
      - name: status
        data_tests:
          - accepted_values:
              name: warn_on_model
              arguments: {values: [paid]}
              config: {severity: warn, store_failures: true}
      - name: customer
        data_tests:
          - not_null: {name: meets_warn_if, config: {severity: error, error_if: ">10", warn_if: ">0"}}
      - name: id
        data_tests: [{unique: {name: passes}}]
  - name: recent
    columns:
      - name: customer
        data_tests: [{not_null: {name: on_ephemeral, config: {severity: warn}}}]
""",
}

# These fail the run.
ERRORS = {
    "models/doubled.sql": "select id * 3 as twice from {{ ref('customers') }}",
    "models/payers.sql": "select customer from {{ source('raw', 'orders') }}",
    "models/payer_count.sql": "select count(*) as n from {{ ref('payers') }}",
    "models/broken.sql": "{{ config(materialized='table') }} select cast(status as int) as n from {{ ref('orders') }}",
    "models/errors.yml": """
models:
  - name: payers
    columns:
      - name: customer
        data_tests: [{not_null: {name: error_on_model}}]
unit_tests:
  - name: unit
    model: doubled
    given: [{input: "ref('customers')", rows: [{id: 2}]}]
    expect: {rows: [{twice: 4}]}
""",
}

SECRET_VALUE = "ada-lovelace"


def write_project(folder, alerts, extra=None, cron="0 5 * * *"):
    """`alerts` is the section of governance.yml, as YAML on one line."""
    database = folder / "kinds.duckdb"
    files = FILES | (extra or {})
    files["profiles.yml"] = f"kinds: {{target: dev, outputs: {{dev: {{type: duckdb, path: '{database}'}}}}}}"
    files["governance.yml"] = f"authorization: {{default: allow}}\nschedule: {{cron: '{cron}'}}\nalerts: {alerts}\n"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with duckdb.connect(database) as connection:
        connection.execute("create schema raw")
        connection.execute("create table raw.customers as select 1 as id")
        connection.execute("create table raw.orders (id int, customer int, status text)")
        connection.execute("insert into raw.orders values (1, 1, 'paid'), (2, null, ?), (3, 9, 'paid')", [SECRET_VALUE])
    return folder
