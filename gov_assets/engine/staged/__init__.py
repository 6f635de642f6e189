"""The way to run a dbt that the gate cannot enter: compile, judge, and build what may be built."""
