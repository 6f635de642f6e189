"""The life of each node in a build: what has to be known, and what dbt may do next."""
