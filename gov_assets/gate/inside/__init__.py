"""The usual way to run: the gate stands inside dbt's process, which is started as gov-dbt."""
