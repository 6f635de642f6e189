"""What a run's arguments, tags and partitions mean for dbt."""

import argparse
from collections.abc import Callable, Sequence
from datetime import UTC
from typing import Literal

import yaml
from dagster import OpExecutionContext

from gov_assets.model.errors import GovError
from gov_assets.orchestration.defining.specs import Specs
from gov_assets.orchestration.running.partitions import RunPartitions
from gov_assets.workspace.workspace import Workspace

CliArgs = Sequence[str] | Callable[[OpExecutionContext], Sequence[str]]

# The gate has to know these before dbt starts, so each has an argument of its own.
_INSTEAD = {
    "the arguments `select`, `exclude` and `selector`": ("-s", "--select", "-m", "--models", "--exclude", "--selector"),
    "the arguments of GovernedProject": ("-t", "--target", "--profile", "--profiles-dir", "--project-dir", "--state"),
}


def with_cli_args(workspace: Workspace, arguments: Sequence[str]) -> Workspace:
    """They may start with `build`, as those of dagster-dbt's component do."""
    arguments = arguments[1:] if list(arguments[:1]) == ["build"] else arguments
    if arguments and not arguments[0].startswith("-"):
        raise GovError(f"cli_args: the command is always `build`. For `{arguments[0]}`, use @governed_dbt_assets.")
    for remedy, flags in _INSTEAD.items():
        if flag := next((each for each in arguments if each.partition("=")[0] in flags), None):
            raise GovError(f"cli_args: {flag} cannot be given here. Use {remedy}.")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--vars", default="{}")
    parser.add_argument("--full-refresh", "-f", action="store_true")
    try:
        known, others = parser.parse_known_args(arguments)
        variables = {**workspace.variables, **yaml.safe_load(known.vars)}
    except (argparse.ArgumentError, yaml.YAMLError, TypeError):
        raise GovError("cli_args: --vars needs a YAML mapping.") from None
    full_refresh = workspace.full_refresh or known.full_refresh
    return workspace.reloaded(variables=variables, full_refresh=full_refresh, build_flags=tuple(others))


def event_times(context: OpExecutionContext, selected: Specs) -> list[str]:
    """Without these, dbt builds a microbatch model's latest batches, whichever partitions the run is for."""
    partitions = RunPartitions.of(context, selected)
    batched = selected.microbatch_models.intersection(selected.node_by_asset.values()) - partitions.whole
    if not (partitions.window and batched):
        return []
    start, end = (f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%S}" for time in partitions.window)
    return ["--event-time-start", start, "--event-time-end", end]


def allowed(context: OpExecutionContext, what: Literal["stale", "failed"]) -> dict[str, str]:
    """The reasons for passing stale sources or failed tests. From tags, since a team's op has its own config."""
    prefix = f"gov_allow_{what}/"
    return {key.removeprefix(prefix): reason for key, reason in context.run.tags.items() if key.startswith(prefix)}
