"""Assets, ops, sensor and schedules: the only code that imports Dagster."""
