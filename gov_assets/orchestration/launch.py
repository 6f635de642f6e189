"""A governed run in this process, for `gov build`."""

import contextlib
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
from dagster import AssetSelection, DagsterInstance, Definitions, ExecuteInProcessResult
from dagster_dbt import DagsterDbtTranslator, DbtProject
from filelock import FileLock

from gov_assets.gate.workspace import Workspace
from gov_assets.model.project import Project
from gov_assets.model.run import RunReport
from gov_assets.orchestration import jobs
from gov_assets.orchestration.alert_delivery import deliver_run
from gov_assets.orchestration.assets import OpOptions, two_ops
from gov_assets.orchestration.run_log import read_reports
from gov_assets.orchestration.specs import Specs, build_specs
from gov_assets.orchestration.steps import COULD_NOT_RUN, Steps

_OWN_INSTANCE = {
    "telemetry": {"enabled": False},
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"},
}


@dataclass(frozen=True)
class Finished:
    success: bool
    report: RunReport | None
    # Why the run broke off, if it did.
    problem: str | None
    alert_problems: Sequence[str]


def launch(
    workspace: Workspace,
    project: Project,
    node_ids: set[str],
    excluded: set[str],
    allow_stale: Mapping[str, str],
    alert: bool,
) -> Finished | None:
    """None where the selection holds nothing to build or check."""
    everything = {"select": "fqn:*", "exclude": "", "selector": ""}
    manifest = msgspec.json.decode(workspace.manifest)
    specs = build_specs(manifest, project, DbtProject(workspace.root), DagsterDbtTranslator(), everything, True)
    specs = replace(specs, excluded_tests=frozenset(excluded))
    if (selection := _selection(specs, node_ids)) is None:
        return None
    name = f"{project.name}_dbt"
    assets = two_ops(Steps(workspace, specs), OpOptions(name, None, None, None, None, {}))
    job = jobs.job("gov_build", selection, project.name)
    config = {"allow_stale": dict(allow_stale), "full_refresh": workspace.full_refresh}
    # The command prints its own summary.
    run_config = {"ops": {name: {"config": config}}, "loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    with _instance(workspace) as instance:
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        resolved = Definitions(assets=[assets], jobs=[job]).resolve_job_def(job.name)
        result = resolved.execute_in_process(run_config, instance, raise_on_error=False)
        report = next(iter(read_reports(instance, result.run_id)), None)
        alert_problems = deliver_run(instance, result.run_id, workspace.config, project.name) if alert else []
    problem = None if report and report.complete else _problem(result)
    return Finished(result.success, report, problem, alert_problems)


def _selection(specs: Specs, node_ids: set[str]) -> AssetSelection | None:
    models = node_ids & set(specs.node_by_asset.values())
    above = specs.project.with_ancestors(models) | node_ids
    keys = {specs.keys[node_id] for node_id in models}
    tests = ((key, test) for key, test in specs.test_by_check.items() if test not in specs.excluded_tests)
    checks = [key for key, test in tests if test in node_ids or key.asset_key in keys]
    checks += [
        key
        for key, owners in specs.nodes_by_check.items()
        if key.asset_key in keys or (key.asset_key not in specs.node_by_asset and above.intersection(owners))
    ]
    if not keys and not checks:
        return None
    return AssetSelection.assets(*keys).without_checks() | AssetSelection.checks(*checks)


@contextlib.contextmanager
def _instance(workspace: Workspace) -> Iterator[DagsterInstance]:
    """DAGSTER_HOME's, else one that lasts, so that failed tests and sent alerts are remembered."""
    if os.environ.get("DAGSTER_HOME"):
        instance = DagsterInstance.get()
    else:
        home = workspace.state_dir / "dagster"
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "setup.lock"):
            instance = DagsterInstance.local_temp(str(home), overrides=_OWN_INSTANCE)
    with instance:
        yield instance


def _problem(result: ExecuteInProcessResult) -> str:
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if failure.user_failure_data and COULD_NOT_RUN in failure.user_failure_data.metadata:
            return failure.user_failure_data.description or ""
        if failure.error:
            if os.environ.get("GOV_DEBUG"):
                return failure.error.to_string()
            cause = failure.error.cause or failure.error
            if "DagsterExecutionInterruptedError" not in failure.error.to_string():
                return cause.message.strip()
    return "interrupted"
