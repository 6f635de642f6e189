"""Comments and tags from PostgreSQL to the marts."""
