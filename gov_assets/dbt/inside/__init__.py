"""The code that runs in dbt-core's own process. Only this package uses what is not public in dbt."""
