"""Gives the SQL of a node: the one interface, and the one cache."""
