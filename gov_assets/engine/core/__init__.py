"""What runs inside dbt-core, started as gov-dbt. Only this package uses what is not public in dbt."""
