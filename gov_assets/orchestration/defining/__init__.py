"""A dbt project as Dagster assets and checks."""
