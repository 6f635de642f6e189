"""Policies in PostgreSQL's comments."""
