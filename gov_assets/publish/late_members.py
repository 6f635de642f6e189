"""Which members of a group cannot be pointed at the others' new rows, and so are built once those are live."""

import re
from functools import partial

from gov_assets.lineage.python_code import mentions_in_python
from gov_assets.model.project import Node
from gov_assets.publish.late_tests import NewRows, needs_live_name, why_late
from gov_assets.publish.plan import InPlace, Plan, words_of_unread_hooks
from gov_assets.publish.together import Member
from gov_assets.publish.workbench import Workbench
from gov_assets.sql.statement import Name, is_same_table, statements


def require_only_new_rows_read(bench: Workbench, member: Member | None, plan: Plan, script: str) -> None:
    """Stops a model of a `publish: together` group if it cannot read the others' new rows before they are live.

    It is built again after them.
    """
    if member and (why := _why_after_group(bench, member, plan, script)):
        raise bench.dbt.refusal(member.step_aside(why))


def _why_after_group(bench: Workbench, member: Member, plan: Plan, script: str) -> InPlace | None:
    """Why this member of a group has to wait until the others are live. None if it can read their staged rows.

    `script` is its query, or what its Jinja is about to send.
    """
    run, node, project = bench.run, bench.node, bench.run.gate.project
    if not member.others:
        return None
    pre_hooks = [hook for hook in node.hooks if hook.when == "pre"]
    early = [*(hook for hook in node.hooks if hook.when == "header"), *(pre_hooks[n] for n in plan.pre_in_stage)]
    of_hooks = [each for hook in early for sql in hook.sent for each in statements(sql, bench.dialect)]
    scripts = [script, *_reads_in_python(node, bench.dialect)]
    sent = [*of_hooks, *(each for sql in scripts for each in statements(sql, bench.dialect))]
    above = run.gate.graph.above([node.id])
    # Its parents first, since the name of their candidate schema could be any member's.
    for other in (project.nodes[key] for key in sorted(member.others, key=lambda key: key not in node.parents)):
        rows, label = NewRows(run.kept.names.live(other), member.others[other.id]), other.label
        # Such a hook would grant, index or make a view on the staged table, and not on the live one.
        has_ref = any(re.search(rf"\bref\s*\([^)]*\b{re.escape(other.name)}\b", hook.raw) for hook in early)
        if has_ref or any(len(name) > 1 and is_same_table(name, rows.live) for s in of_hooks for name in s.names):
            return InPlace(f"a pre-hook names {label}", "make it a post-hook")
        if any(needs_live_name(each, rows) for each in sent):
            remedy = "give that table an alias, and keep its name out of strings and column names"
            return InPlace(f"its SQL uses the name of {label}, and not only its rows", remedy)
        # dbt itself promises new rows only of the models upstream.
        plans, is_unnamed = [member.plans[other.id]], partial(_is_unnamed_by_hooks, other)
        if how := other.id in above and why_late(sent, [rows], plans, run.definitions, is_unnamed):
            return InPlace(f"it would miss the new {label}, since it {how}", f"read {label} only through `ref()`")
    return None


def _is_unnamed_by_hooks(node: Node, table: Name) -> bool:
    return table[-1].lower() not in words_of_unread_hooks(node)


def _reads_in_python(node: Node, dialect: str) -> list[str]:
    """A query for each table that a Python model's strings may name."""
    named = mentions_in_python(node.raw_sql, dialect) if node.language == "python" else ()
    return [f"select 1 from {mention.written}" for mention in named]
