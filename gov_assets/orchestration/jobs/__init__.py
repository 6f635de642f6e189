"""The jobs and schedules of a code location."""
