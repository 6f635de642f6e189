"""Gathers the facts, applies the rules and decides what dbt may build."""
