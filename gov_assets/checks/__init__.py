"""One module per check: (project, facts) -> findings, with no I/O."""
