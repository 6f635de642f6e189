"""The errors that a project had when it adopted the gate. They are let through; new ones are not."""

from gov_assets.model.finding import Identity

BASELINE_NAME = "governance-baseline.json"

Baseline = frozenset[Identity]
