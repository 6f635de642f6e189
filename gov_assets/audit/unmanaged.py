"""Tables in the project's schemas that no node makes. dbt never drops the table of a renamed or deleted model."""

import re
from collections.abc import Iterator, Mapping, Set
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from gov_assets.audit.kept import kept_tables
from gov_assets.checks.facts import Facts
from gov_assets.model.project import Node, Project, Relation
from gov_assets.model.table import LiveTable, TableState, UnreadableTable
from gov_assets.model.tags import tag_label
from gov_assets.warehouses.base import Warehouse
from gov_assets.warehouses.candidates import CANDIDATE, candidate_of
from gov_assets.warehouses.kinds import kind_of
from gov_assets.warehouses.names import quoted

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_MEMBER = re.compile(r"""[<(,]\s*["`]?(\w+)["`]?\s""")
_LISTED_KINDS = ("table", "view", "incremental", "seed", "snapshot")
# The surest sign first.
_SIGNS = ("tagged", "same-name", "similar-name")


class SuspectColumn(Struct, frozen=True):
    column: str
    sign: Literal["tagged", "same-name", "similar-name"]
    tags: tuple[str, ...]
    why: str
    # The tagged column whose name it has.
    like: str | None = None


class UnmanagedTable(Struct, frozen=True, kw_only=True):
    table: str
    is_view: bool
    columns: tuple[SuspectColumn, ...]
    # What is known of where it comes from, and why its columns are not known.
    note: str
    # The model whose rows it keeps, as a rejected table, a saved increment or an earlier version.
    copy_of: str | None = None


def read_unmanaged(
    warehouse: Warehouse, project: Project, scope: Set[str], default: str
) -> tuple[dict[Relation, TableState], dict[str, bool]]:
    """Also says which models have a table. `default` is the target's own schema.

    Reads only the catalog. Raises GovError.
    """
    kind = kind_of(project.adapter)
    is_whole = project.nodes.keys() <= scope
    wanted = [*map(project.nodes.__getitem__, scope), *(project.disabled.values() if is_whole else ())]
    homes = {kind.relation_of(node)._replace(table="") for node in wanted if _writes_a_table(node)}
    homes |= {home._replace(schema=(kind.fold_column_name or str)(default)) for home in homes if default and is_whole}
    homes |= {candidate_of(home, kind.fold_column_name) for home in homes}

    def key(relation: Relation) -> str:
        # DuckDB keeps a name's letter case, and ignores it.
        return str(relation).lower() if kind.folds_case and not kind.fold_column_name else str(relation)

    owners = [node for node in project.nodes.values() if node.has_table or node.is_foreign or _writes_a_table(node)]
    known = {key(kind.relation_of(node)) for node in owners if not node.is_ephemeral}
    wildcards = [name for name in known if name.endswith("*")]
    listed = sorted(warehouse.list_tables(homes))
    others = [
        table
        for table in listed
        if key(table) not in known and not any(fnmatchcase(key(table), name) for name in wildcards)
    ]
    states = warehouse.read_tables(_as_source(table, str(number)) for number, table in enumerate(others))
    names = {str(table).lower() for table in listed}
    # A custom materialization may make something that is not listed, such as a function.
    models = (node for node in wanted if node.is_buildable and node.materialized in _LISTED_KINDS)
    has_table = {node.id: str(kind.relation_of(node)).lower() in names for node in models}
    return {table: states[str(number)] for number, table in enumerate(others) if str(number) in states}, has_table


def _writes_a_table(node: Node) -> bool:
    return node.is_buildable or node.is_ephemeral or bool(node.test and node.test.stores_failures)


def _as_source(table: Relation, node_id: str) -> Node:
    database, schema, name = table
    return Node(
        id=node_id, kind="source", name=name, package="", database=database, schema=schema, relation_name=quoted(table)
    )


def unmanaged_tables(
    found: Mapping[Relation, TableState], project: Project, facts: Facts, tagged: Mapping[str, Set[str]]
) -> tuple[UnmanagedTable, ...]:
    """`tagged` has the tags of each column name in the project. The tables that may hold such values come first."""
    by_words: dict[tuple[str, ...], tuple[str, set[str]]] = {}
    for name, tags in sorted(tagged.items()):
        leaf = name.rpartition(".")[2]
        by_words.setdefault(_words(leaf), (leaf, set()))[1].update(tags)
    by_words.pop((), None)
    origins, kept, tables = _origins(project, facts), kept_tables(found, project), []
    for relation, state in found.items():
        note = origins.get((relation.schema.lower(), relation.table.lower())) or origins.get(
            ("", relation.table.lower())
        )
        copy_of = None
        if relation in kept:
            copy_of, note = kept[relation]
        elif relation.schema.lower().endswith(CANDIDATE):
            note = "It holds rows that were built and not published, and is kept for inspection."
        if isinstance(state, UnreadableTable):
            note = f"{note or ''} Its columns cannot be read: {state.reason}".lstrip()
        columns = sorted(_suspects(state, by_words, facts), key=lambda column: _SIGNS.index(column.sign))
        is_view = isinstance(state, LiveTable) and state.is_view
        tables.append(
            UnmanagedTable(
                table=str(relation), is_view=is_view, columns=tuple(columns), note=note or "", copy_of=copy_of
            )
        )
    return tuple(
        sorted(tables, key=lambda table: _SIGNS.index(table.columns[0].sign) if table.columns else len(_SIGNS))
    )


def _origins(project: Project, facts: Facts) -> dict[tuple[str, str], str]:
    """By schema and table, in lower case."""
    notes = {
        (table.schema, table.table): f"A hook or another statement of {project.label(node_id)} writes to it."
        for node_id, traced in (facts.lineage.nodes.items() if facts.lineage else ())
        for table in traced.writes
    }
    for node in (*project.disabled.values(), *project.nodes.values()):
        if node.is_ephemeral or (node.is_buildable and node.id in project.disabled):
            now = "ephemeral" if node.id in project.nodes else "disabled"
            notes[node.schema, node.relation.table] = f"It has the name of {node.label}, which is now {now}."
        elif node.version:
            notes[node.schema, node.name] = f"It has the name of {node.name}, without a version."
    return {(schema.lower(), table.lower()): note for (schema, table), note in notes.items()}


def _suspects(
    state: TableState, by_words: Mapping[tuple[str, ...], tuple[str, set[str]]], facts: Facts
) -> Iterator[SuspectColumn]:
    if not isinstance(state, LiveTable):
        return
    live = dict.fromkeys(state.protected, tuple[str, ...]())
    live |= {path: (tag_label(tag, facts.config.policy_tags),) for path, tag in (state.tags or {}).items()}
    for path, tags in live.items():
        yield SuspectColumn(path, "tagged", tags, "It has a policy tag or a mask in the warehouse.")
    for column in (column for column in state.columns if column.name not in live):
        members = _MEMBER.findall(column.type) if "STRUCT" in column.type.upper() else []
        names = [_words(name) for name in (column.name, *members)]
        runs = {words[start:end] for words in names for end in range(len(words) + 1) for start in range(end)}
        runs |= {("".join(run),) for run in runs}
        if matches := sorted(runs & by_words.keys(), key=lambda run: (run not in names, -len(run), run)):
            name, named_tags = by_words[matches[0]]
            why = f"{'A field in it' if members else 'It'} is named like the tagged column {name}."
            sign: Literal["same-name", "similar-name"] = "same-name" if matches[0] in names else "similar-name"
            yield SuspectColumn(column.name, sign, tuple(sorted(named_tags)), why, name)


def _words(name: str) -> tuple[str, ...]:
    """`customerEmails` and `CUSTOMER_EMAIL` have the same words."""
    return tuple(word.lower().removesuffix("s") or word for word in _WORD.findall(name))
