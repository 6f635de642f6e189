"""Tags that lineage requires, that YAML declares and that are live."""
