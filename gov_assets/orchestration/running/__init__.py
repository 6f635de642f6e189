"""What happens inside an op while dbt builds."""
