"""Assets, ops, sensor and schedules: the only code that imports Dagster."""

from gov_assets.orchestration import compatibility

# Before any module here imports a private name, so that a missing one gives a message and no ImportError.
compatibility.require(compatibility.PATCHED | compatibility.USED)
