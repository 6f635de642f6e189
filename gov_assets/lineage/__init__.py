"""Which input feeds which output field, and which tables SQL reads without a dbt edge."""
