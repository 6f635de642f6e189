"""Stores the reports of 365 daily builds of a project in a Dagster instance. The reports are made up: dbt does not run.

Every run has 50 waivers. Every third run has a failed test that holds its descendants, and every seventh an override.
"""

import random
import time
import uuid
from pathlib import Path

from dagster import DagsterEvent, DagsterInstance, DagsterRun, EventLogEntry, MetadataValue

from gov_assets.alerts.packing import pack
from gov_assets.model.finding import AUTHORIZATION, CONTRACT_DRIFT, POLICY_TAG_PARITY, Waived
from gov_assets.model.project import Project
from gov_assets.model.run import RunReport, TestResult
from gov_assets.orchestration.running import private
from gov_assets.workspace.workspace import Workspace

DAYS = 365


def report_of(project: Project, target: str, days_ago: int) -> RunReport:
    models, tests = [node.id for node in project.of_kind("model")], project.of_kind("test")
    failed = random.Random(days_ago).choice(tests) if days_ago % 3 == 0 else None
    held = project.with_descendants(failed.parents) if failed else set()
    fault = {"code": "missing-policy-tag", "check": POLICY_TAG_PARITY, "severity": "error", "column": "email"}
    waiver = {"reason": "until the rewrite", "expires": "2999-01-01"}
    return RunReport(
        project=project.name,
        target=target,
        built=tuple(key for key in models if key not in held),
        held={key: failed.id for key in models if failed and key in held},
        tests=tuple(
            TestResult(id=test.id, name=test.name, status="fail" if test is failed else "pass", nodes=test.parents)
            for test in tests
            if test is failed or test.id not in held
        ),
        waived=tuple(Waived(node=key, message=f"{key} has no policy tag.", **fault, **waiver) for key in models[:50]),
        overrides={project.of_kind("source")[0].id: f"Outage {days_ago}."} if days_ago % 7 == 0 else {},
        evaluated=dict.fromkeys((AUTHORIZATION, CONTRACT_DRIFT, POLICY_TAG_PARITY), tuple(models)),
    )


def store_a_year(root: Path, home: Path) -> None:
    workspace = Workspace(project_dir=root)
    project, target = workspace.parse(), workspace.resolved_target_name
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with DagsterInstance.from_config(str(home)) as instance:
        for days_ago in reversed(range(DAYS)):
            run = instance.add_run(DagsterRun("nightly", str(uuid.uuid4()), tags={"dagster/schedule_name": "nightly"}))
            stored = MetadataValue.json({"project": project.name, "report": pack(report_of(project, target, days_ago))})
            report = private.EngineEventData(metadata={"governance_report": stored})
            for kind, data in (("ENGINE_EVENT", report), ("PIPELINE_SUCCESS", None)):
                event, when = DagsterEvent(kind, "nightly", event_specific_data=data), time.time() - days_ago * 86400
                instance.handle_new_event(EventLogEntry(None, "INFO", "", run.run_id, when, dagster_event=event))
