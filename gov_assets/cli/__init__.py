"""Arguments and exit status."""
