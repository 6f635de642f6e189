"""Columns and types against YAML and production."""
