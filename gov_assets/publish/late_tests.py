"""Which tests cannot be pointed at a model's new rows, and so run once the model is live."""

import re
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from gov_assets.model.graph import Graph
from gov_assets.model.project import Node, Relation
from gov_assets.publish.plan import Plan
from gov_assets.sql.definitions import Definitions
from gov_assets.sql.statement import Name, Statement, is_same_table
from gov_assets.sql.tokens import word_set

USES_NAME = "uses the table's name, and not only its rows"

_CATALOG_SCHEMAS = word_set("information_schema pg_catalog account_usage")
_CATALOG_TABLE = re.compile(r"(?:pg|duckdb|sqlite)_\w+|__tables__")
_CATALOG_FUNCTION = re.compile(
    r"has_\w+_privilege|\w+_description|to_reg\w+|pg_\w*(?:relation|table|indexes)\w*|pg_get_\w+|(?:duckdb|pragma)_\w+"
    r"|get_ddl|system\$\w+"
)
# What only the table itself has, and neither a view nor a copy of it.
_OF_THE_TABLE = word_set("regclass ctid rowid xmin tableoid tablesample system_time")


class NewRows(NamedTuple):
    """Where a test finds a model."""

    live: Relation
    # What `ref()` gives in its place.
    tested: Relation


def why_late(
    sent: Sequence[Statement],
    models: Sequence[NewRows],
    plans: Sequence[Plan],
    definitions: Definitions,
    is_left_alone: Callable[[Name], bool],
) -> str | None:
    """`sent` is what a test is about to send. The answer follows the test's name in a sentence.

    A post-hook whose Jinja needs the warehouse may write any table, except those for which `is_left_alone` is true.
    """
    if any(map(_reads_catalog, sent)):
        return "reads the catalog"
    reads = [name for each in sent for name in each.reads]
    if any(is_same_table(name, model.live) for name in reads for model in models):
        return "spells out the table's name"
    if any(needs_live_name(each, model) for each in sent for model in models):
        return USES_NAME
    behind = definitions.behind(sent)
    reads += [name for each in behind for name in each.reads]
    is_computed = any("execute" in each.keywords or _reads_catalog(each) for each in behind)
    if is_computed or any(is_same_table(name, model.live) for name in reads for model in models):
        return "may reach the table through a view or a function"
    others = [name for name in reads if not any(is_same_table(name, model.tested) for model in models)]
    written = [name for plan in plans for name in plan.written_afterwards]
    is_written = any(is_same_table(name, table) for name in others for table in written)
    if is_written or (any(plan.has_unread_hooks for plan in plans) and not all(map(is_left_alone, others))):
        return "reads what a post-hook writes"
    return None


def tests_through_others(graph: Graph, model: Node, gating: Set[str]) -> dict[str, str]:
    """The model's error tests that also read it through an ephemeral model or a source, each with that reason.

    Such a test comes after the model in dbt's order, and there is no later table for it to hold.
    """
    project, found = graph.project, {}
    for test in (project.nodes[key] for key in project.children[model.id] if key not in gating):
        if test.kind == "test" and test.test and test.test.severity == "error":
            others = [node for node in map(project.nodes.__getitem__, test.parents) if has_no_build(node)]
            for other in others if test.test.attached_to in (None, model.id) else ():
                if model.id in graph.above([other.id]):
                    kind = "the ephemeral model" if other.is_ephemeral else "the source"
                    found[test.id] = f"also reads it through {kind} {other.label}"
    return found


def has_no_build(node: Node) -> bool:
    return node.is_ephemeral or node.kind == "source"


def needs_live_name(statement: Statement, model: NewRows) -> bool:
    """Whether it uses the name as text, or says `orders.id` of a table that is not called `orders` here."""
    table, tested = model.live.table.lower(), model.tested
    for text in map(str.lower, statement.strings):
        if tested.schema.lower() in text or f"{model.live.schema}.{table}".lower() in text.replace('"', ""):
            return True
    # As in `'{{ model.name }}'`, or in `amount as {{ ref('orders').name }}_amount`.
    code = re.sub(r'["`]', "", " ".join(statement.keywords))
    staged = tested.table.lower()
    if staged != table and code.count(staged) > code.count(f"{tested.schema.lower()}.{staged}"):
        return True
    if staged == table or not any(is_same_table(name, tested) for name in statement.reads):
        return False
    qualifiers = {name[0].lower() for name in statement.names if len(name) == 2 and name not in statement.reads}
    # Where the name stands alone, it is a CTE's or an alias. In `orders.*` a dot follows it.
    alone = {statement.keywords[n + 1] == "." for n, word in enumerate(statement.keywords) if word == table}
    return (table in qualifiers or True in alone) and False not in alone


def _reads_catalog(statement: Statement) -> bool:
    tables = ([part.lower() for part in name] for name in statement.reads)
    return (
        statement.verb in ("show", "describe", "pragma")
        or not _OF_THE_TABLE.isdisjoint(name[-1].lower() for name in statement.names)
        or any(_CATALOG_FUNCTION.fullmatch(name[-1].lower()) for name in statement.calls)
        or any(_CATALOG_SCHEMAS.intersection(name) or _is_builtin(name) for name in tables)
    )


def _is_builtin(name: Sequence[str]) -> bool:
    return bool(_CATALOG_TABLE.fullmatch(name[-1])) and (len(name) == 1 or name[-1].startswith("__"))
