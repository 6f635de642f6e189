"""What runs keep in the Dagster instance."""
