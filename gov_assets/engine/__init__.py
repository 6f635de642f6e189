"""Runs dbt under the gate: `core` from inside dbt-core, `staged` from outside a dbt that cannot be entered."""
