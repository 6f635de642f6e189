"""One run of a team's own op: its events pass through, and the gate's results follow them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from dagster import (
    AssetCheckResult,
    AssetKey,
    AssetMaterialization,
    Failure,
    MaterializeResult,
    OpExecutionContext,
    Output,
)
from dagster_dbt import DbtCliResource, DbtProject

from gov_assets.gate.events import BuildEnded, NodeVerdict
from gov_assets.model.errors import GovError
from gov_assets.model.run import RunReport, merged
from gov_assets.model.wording import few
from gov_assets.orchestration.alerting.delivery import deliver_reports
from gov_assets.orchestration.alerting.sensor import WATCHED
from gov_assets.orchestration.defining import private
from gov_assets.orchestration.defining.specs import Specs
from gov_assets.orchestration.running.calls import HOW_TO_CALL, Calls, DbtCall, workspace_of
from gov_assets.orchestration.running.results import Results, failure_of
from gov_assets.orchestration.running.steps import Steps, could_not_run
from gov_assets.orchestration.storage.connection import event_log_kept_open
from gov_assets.workspace.settings import load_for_alerts


@dataclass(frozen=True)
class OwnOp:
    specs: Specs
    dbt_project: DbtProject | Path | None

    def run(self, body: partial[Any]) -> Iterator[Any]:
        context = OpExecutionContext.get()
        with event_log_kept_open(context.instance, context.run.run_id):
            yield from self._run(context, body)

    def _run(self, context: OpExecutionContext, body: partial[Any]) -> Iterator[Any]:
        selected = self.specs.selected_in(context.assets_def)
        if not selected.assets and not selected.check_by_test:
            # With nothing to select, the body's `dbt build` would build everything.
            yield from Steps(workspace_of(self._resource(context, body)), self.specs, has_config=False).build(context)
            return
        declared = self.specs.declared_in(context.assets_def).nodes_by_check
        calls, results = Calls(context, selected, set(declared)), Results(context, selected)
        claimed: set[AssetKey] = set()
        error: Exception | None = None
        try:
            with calls.gated():
                yield from self._events(context, body, calls, results, claimed)
        except Exception as raised:
            error = raised
        except BaseException:
            self._finish(context, calls.made, wait=False)
            raise
        reports = self._finish(context, calls.made, wait=error is None)
        ended = BuildEnded(_together(reports), _verdicts(calls.made)) if reports else None
        built = set(ended.report.built if ended else ())
        unbuilt = [] if error else sorted(key for key in claimed if selected.node_by_asset[key] not in built)
        failure = calls.refusal or self._failure(calls.made, ended) or (_not_gated(unbuilt) if unbuilt else None)
        if ended:
            yield from results.of_end(ended, failure, fails=bool(failure or error))
        if cause := failure or error:
            raise cause

    def _events(
        self, context: OpExecutionContext, body: partial[Any], calls: Calls, results: Results, claimed: set[AssetKey]
    ) -> Iterator[Any]:
        own = context.assets_def.keys
        keys_by_output = {name: key for key, name in private.output_names(context.assets_def).items()}
        returned = body()
        for event in [returned] if isinstance(returned, Output | MaterializeResult) else returned or ():
            if isinstance(event, AssetCheckResult):
                yield from results.of_check(event)
                continue
            key = keys_by_output.get(event.output_name) if isinstance(event, Output) else None
            if isinstance(event, MaterializeResult | AssetMaterialization):
                key = event.asset_key or next(iter(own), None)
            if key and key in own:
                if not calls.made:
                    raise _not_gated([key])
                claimed.add(key)
            yield event

    def _failure(self, calls: Sequence[DbtCall], ended: BuildEnded | None) -> Failure | None:
        """Only for what the gate has stopped. What becomes of dbt's own failures is the body's affair."""
        if problem := next(filter(None, (call.problem for call in calls)), None):
            return could_not_run(problem if isinstance(problem, GovError) else GovError(f"the gate failed: {problem}"))
        if ended is None:
            return None
        report = ended.report
        has_errors = any(item.severity == "error" for item in report.findings)
        is_refused = any(node_id == cause for node_id, cause in report.held.items())
        return failure_of(report, self.specs.project.label) if has_errors or is_refused else None

    def _finish(self, context: OpExecutionContext, calls: Sequence[DbtCall], wait: bool) -> list[RunReport]:
        reports = list(filter(None, [call.finish(wait) for call in calls]))
        project = self.specs.project.name
        if reports and project not in WATCHED:
            try:
                config = load_for_alerts(calls[-1].workspace.config_path)
                problems = deliver_reports(context.instance, context.run.run_id, config, project, reports)
            except GovError as error:
                problems = [str(error)]
            for problem in problems:
                context.log.error(f"{problem} The alert sensor would try again: see GovernedProject.alerts_sensor.")
        return reports

    def _resource(self, context: OpExecutionContext, body: partial[Any]) -> DbtCliResource:
        given = (*body.keywords.values(), *context.resources.original_resource_dict.values())
        if resource := next((each for each in given if isinstance(each, DbtCliResource)), None):
            return resource
        if self.dbt_project is None:
            raise could_not_run(GovError("to run the gate's checks alone, give @governed_dbt_assets its `project`."))
        return DbtCliResource(self.dbt_project)


def _not_gated(keys: Sequence[AssetKey]) -> Failure:
    names = few([key.to_user_string() for key in keys], 5)
    return Failure(f"No gated dbt has built {names}. {HOW_TO_CALL}", allow_retries=False)


def _together(reports: Sequence[RunReport]) -> RunReport:
    """What a later call has built is no longer held. A finding stays."""
    report = merged(reports)
    built = set(report.built)
    return msgspec.structs.replace(
        report,
        held={key: cause for each in reports for key, cause in each.held.items() if key not in built},
        failed={key: text for each in reports for key, text in each.failed.items() if key not in built},
        failing_elsewhere=tuple(key for each in reports for key in each.failing_elsewhere),
        readers_see=reports[-1].readers_see,
        evaluated={check: nodes for each in reports for check, nodes in each.evaluated.items()},
        would_hold={key: cause for each in reports for key, cause in each.would_hold.items()},
    )


def _verdicts(calls: Sequence[DbtCall]) -> tuple[NodeVerdict, ...]:
    """For each node the gravest, and of those the last. `dbt test` does not see what the hooks of `dbt run` did."""

    def gravity(verdict: NodeVerdict) -> tuple[int, ...]:
        return bool(verdict.report.errors), bool(verdict.report.findings), len(verdict.answered)

    ordered = sorted((verdict for call in calls for verdict in call.verdicts.values()), key=gravity)
    return tuple({verdict.node: verdict for verdict in ordered}.values())
