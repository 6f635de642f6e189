"""Live columns and policy tags."""
