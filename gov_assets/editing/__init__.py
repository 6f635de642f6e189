"""Edits of users' files that keep their layout."""
