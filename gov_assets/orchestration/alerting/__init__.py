"""The sensor, and what it needs to deliver alerts."""
