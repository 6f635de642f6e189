"""Load a dbt project as Dagster assets, and do not build a model that breaks a rule."""
