"""The project as Dagster components, so that a defs.yaml is enough under `dg`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dagster import AssetsDefinition, Component, ComponentLoadContext, Definitions, Model, Resolvable
from dagster_dbt import DbtProjectComponent

from gov_assets.orchestration.alerting.sensor import project_sensor
from gov_assets.orchestration.decorator import governed
from gov_assets.orchestration.defining import private
from gov_assets.orchestration.project import build_definitions
from gov_assets.workspace.workspace import Workspace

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


@dataclass
class GovernedDbtProjectComponent(DbtProjectComponent):
    """dagster-dbt's DbtProjectComponent with all its attributes, behind the gate, and the alert sensor."""

    def build_defs_from_state(self, context: ComponentLoadContext, state_path: Path | None) -> Definitions:
        plain = super().build_defs_from_state(context, state_path)
        assets = [governed(each) for each in plain.assets or () if isinstance(each, AssetsDefinition)]
        sensors = []
        for each in (each for each in assets if each.keys):
            manifest, _, project = private.made_from(each)
            workspace = Workspace(project_dir=Path(project.project_dir).resolve() if project else None)
            sensors.append(project_sensor(workspace, manifest["metadata"]["project_name"], each.keys))
        return Definitions(assets=assets, sensors=sensors)
