"""The project as a Dagster component, so that a defs.yaml is enough under `dg`."""

from typing import Any

from dagster import Component, ComponentLoadContext, Definitions, Model, Resolvable

from gov_assets.orchestration.project import build_definitions

_PATHS = ("project_dir", "profiles_dir", "config", "manifest", "state_path")


class GovernedDbtComponent(Component, Model, Resolvable):
    """A dbt project as gated assets, with jobs, schedules and the sensor `governance_alerts`.

    Paths are relative to the folder of the defs.yaml.
    """

    project_dir: str
    profiles_dir: str | None = None
    target: str | None = None
    config: str | None = None
    manifest: str | None = None
    dbt_executable: str | None = None
    state_path: str | None = None
    defer: bool = False
    select: str = "fqn:*"
    exclude: str = ""
    selector: str = ""
    dbt_vars: dict[str, Any] | None = None
    single_op: bool = False

    def build_defs(self, context: ComponentLoadContext) -> Definitions:
        options = self.model_dump(exclude_none=True)
        paths = {name: context.path / options[name] for name in _PATHS if name in options}
        return build_definitions(**(options | paths))
