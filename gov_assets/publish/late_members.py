"""Which members of a group cannot be pointed at the others' new rows, and so are built once those are live."""

import re
from collections.abc import Sequence

from gov_assets.lineage.python_code import mentions_in_python
from gov_assets.model.project import Node
from gov_assets.publish.late_tests import NewRows, needs_live_name, why_late
from gov_assets.publish.plan import InPlace, Plan
from gov_assets.publish.together import Member
from gov_assets.publish.workbench import Workbench
from gov_assets.sql.statement import statements


def why_after_group(bench: Workbench, member: Member, plan: Plan, scripts: Sequence[str]) -> InPlace | None:
    """`scripts` are the member's query, and what its Jinja has asked."""
    run, node, project = bench.run, bench.node, bench.run.gate.project
    if not member.others:
        return None
    pre_hooks = [hook for hook in node.hooks if hook.when == "pre"]
    early = [*(hook for hook in node.hooks if hook.when == "header"), *(pre_hooks[n] for n in plan.pre_in_stage)]
    words_of_hooks = {word for hook in early for sql in (hook.raw, *hook.sent) for word in _words(sql)}
    scripts = [*scripts, *_reads_in_python(node, bench.dialect)]
    sent = [each for sql in scripts for each in statements(sql, bench.dialect)]
    with_hooks = [*sent, *(each for hook in early for sql in hook.sent for each in statements(sql, bench.dialect))]
    above = run.gate.graph.above([node.id])
    for other, table in ((project.nodes[key], table) for key, table in member.others.items()):
        rows = NewRows(run.kept.names.live(other), table)
        if any(needs_live_name(each, rows) for each in sent):
            return InPlace(f"its SQL uses the name of {other.label}, and not only its rows", "give that table an alias")
        # Such a hook would grant, index or make a view on the staged table, and not on the live one.
        if any(set(_words(name)) <= words_of_hooks for name in (other.name, rows.live.table)):
            return InPlace(f"a pre-hook names {other.label}", "make it a post-hook")
        # dbt itself promises new rows only of the models upstream.
        plans = [member.plans[other.id]]
        if how := other.id in above and why_late(with_hooks, [rows], plans, run.definitions, run.is_in_project):
            remedy = f"read {other.label} only through `ref()`"
            return InPlace(f"it would miss the new {other.label}, since it {how}", remedy)
    return None


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _reads_in_python(node: Node, dialect: str) -> list[str]:
    """A query for each table that a Python model's strings may name."""
    named = mentions_in_python(node.raw_sql, dialect) if node.language == "python" else ()
    return [f"select 1 from {mention.written}" for mention in named]
