"""Finds and loads a dbt project, its target and its settings."""
