"""Load a dbt project as Dagster assets, and do not build a model that breaks a rule."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gov_assets.model.errors import GovError
    from gov_assets.model.rule import rule
    from gov_assets.orchestration.component import GovernedDbtComponent, GovernedDbtProjectComponent
    from gov_assets.orchestration.decorator import governed_dbt_assets
    from gov_assets.orchestration.defining.automation import gates_passed
    from gov_assets.orchestration.jobs.metadata import metadata_push_definitions
    from gov_assets.orchestration.project import GovernedProject, build_definitions

__version__ = "0.1.0"

__all__ = [
    "GovError",
    "GovernedDbtComponent",
    "GovernedDbtProjectComponent",
    "GovernedProject",
    "build_definitions",
    "gates_passed",
    "governed_dbt_assets",
    "metadata_push_definitions",
    "rule",
]

_MODULES = {
    "GovError": "model.errors",
    "rule": "model.rule",
    "GovernedDbtComponent": "orchestration.component",
    "GovernedDbtProjectComponent": "orchestration.component",
    "gates_passed": "orchestration.defining.automation",
    "governed_dbt_assets": "orchestration.decorator",
    "metadata_push_definitions": "orchestration.jobs.metadata",
}


def __getattr__(name: str) -> Any:
    # On use, because `gov check` must not pay for importing Dagster.
    if name not in __all__:
        raise AttributeError(f"module 'gov_assets' has no attribute '{name}'")
    return getattr(import_module(f"gov_assets.{_MODULES.get(name, 'orchestration.project')}"), name)
