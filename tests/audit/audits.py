"""Audits of projects in memory."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from gov_assets.audit.audit import audit_project
from gov_assets.audit.live import LiveFacts
from gov_assets.checks.facts import Facts
from gov_assets.gate.judge import judge
from gov_assets.lineage.trace import trace
from gov_assets.model.config import Config, PolicyTagsConfig
from gov_assets.model.project import Group, Relation
from gov_assets.model.run import RunReport, StoredRun, TestResult
from gov_assets.model.table import LiveColumn, LiveTable
from gov_assets.record.past import Past
from tests.support.factories import PII, SECRET, column, model, project

HOSTILE = '::error::[red]</script><img src=x onerror="document.title=1">\n::set-output *a* `b` "] --> x \x1b[2J'
NAMED = Config(policy_tags=PolicyTagsConfig({"pii": PII, "secret": SECRET}))


def facts_of(shop, config=NAMED, target="dev", **known):
    lineage = trace(shop, shop.nodes.keys(), known.get("tables", {}), mark_keys=config.policy_tags.from_meta)
    return Facts(shop.nodes.keys(), config, target=target, lineage=lineage, **known)


def audited(
    *nodes, config=NAMED, target="dev", root=Path("no-such-project"), known=None, chosen=None, live=None, **fields
):
    """`known` are further facts, such as live tables."""
    shop = project(*nodes, **fields)
    facts = facts_of(shop, config, target, **known or {})
    return audit_project(shop, facts, judge(shop, facts, baseline=facts.baseline), root, {}, chosen, live)


def hostile_audit():
    named = model(HOSTILE, alias="a", description=HOSTILE, group=HOSTILE, columns=[column(HOSTILE, tag=HOSTILE)])
    reader = model("reader", reads=[HOSTILE])
    run = stored_run(1, target=HOSTILE, by=HOSTILE, held={reader.id: named.id}, overrides={named.id: HOSTILE})
    other = {Relation("db", "main", HOSTILE): LiveTable((LiveColumn(HOSTILE, "STRING"),))}
    live = after(run, target=HOSTILE, unmanaged=other)
    return audited(named, reader, target=HOSTILE, live=live, groups={HOSTILE: Group(HOSTILE, HOSTILE)})


def stored_run(days_ago, target="dev", by="the schedule nightly", job="build", has_ended=True, **report):
    time = datetime.now(UTC).replace(microsecond=0) - timedelta(days=days_ago)
    reports = (RunReport(project="shop", target=target, **report),)
    return StoredRun(id=f"run{days_ago}", time=time, job=job, by=by, reports=reports, has_ended=has_ended)


def result_of(test, status, **fields):
    nodes = (test.test.attached_to,)
    return TestResult(id=test.id, name=test.name, status=status, nodes=nodes, failures=3 * (status != "pass"), **fields)


def after(*runs, target="dev", partitions=None, **live):
    past = Past(target)
    for run in runs:
        past.add(run)
    past.partitions = partitions or {}
    return LiveFacts(past, **live)
