"""Tags and descriptions down the column lineage."""
