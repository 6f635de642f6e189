"""Routing, memory of what was sent, and delivery."""
