"""Reading what dbt reads and writes, and invoking dbt."""
