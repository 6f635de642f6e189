"""YAML against the columns that a model would get, and against those that its table has."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from gov_assets.checks.check import Check, Need, Unknown
from gov_assets.checks.contract.type_changes import Change, changes, without_parameters
from gov_assets.checks.facts import Facts
from gov_assets.lineage.result import FieldRef, Lineage
from gov_assets.model.finding import CONTRACT_DRIFT, Finding, Severity, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import BUILT_KINDS, READABLE_KINDS, Node, Project
from gov_assets.model.table import LiveTable, MissingTable, TableState, UnreadableTable
from gov_assets.model.tags import column_path, is_quoted
from gov_assets.model.types import UNDECLARED, Field, SqlType, declared_fields, parse_type, unquote
from gov_assets.sql.writing import writes_of
from gov_assets.warehouses.kinds import kind_of

# dbt makes these from a contract's types.
_CAST = ("table", "incremental")
_RECORD = SqlType("struct")
_FROM_SQL = "the columns that SQL would give"
_SQL_REMEDY = "change the SQL back, or change the YAML with it. For a breaking change, add a version."
_TABLE_REMEDY = "rebuild it (with --full-refresh if it is incremental), or correct the YAML."
_SOURCE_REMEDY = "ask the owner of the source what changed, or correct the YAML."


def has_fixed_columns(node: Node) -> bool:
    """Whether its YAML is the whole truth about its columns."""
    return node.kind == "model" and (node.contracted or node.is_public)


def applies_to(node: Node) -> bool:
    typed = node.kind in READABLE_KINDS and any(column.data_type for column in node.columns)
    return (has_fixed_columns(node) or typed) and not node.is_ephemeral and not node.is_foreign


def needs_dry_run(node: Node) -> bool:
    """dbt compares an enforced contract itself. For other public models, only the warehouse knows the types."""
    return (
        node.is_public and node.is_buildable and not node.contracted and bool(node.columns) and node.language == "sql"
    )


def _judge(graph: Graph, facts: Facts, node: Node) -> Iterator[Finding | Unknown]:
    project, codes = graph.project, {"contract-drift"}
    if node.id not in facts.tables:
        is_listed = bool(node.columns) and applies_to(node)
        yield Unknown("live columns", "the tables were not read", codes, is_listed=is_listed)
    if not applies_to(node):
        return
    if node.is_public and not node.contracted:
        message = f"{node.label} is public and has no enforced contract."
        remedy = "give every column a data_type, and set `contract: {enforced: true}` in its config."
        yield finding("missing-contract", node.id, message, remedy, severity="warn")
    if not node.columns:
        return
    shape, dry_run = _shape(node, project, facts), facts.dry_run_columns.get(node.id)
    if shape is not None:
        yield from _Comparison(node, project.adapter, live=False).findings(shape)
        for declared, selected in misspelled(node, shape, project, facts):
            message = f"{node.label} would get the column {selected}, and its contract says {declared}."
            remedy = "spell them alike: dbt compares the names of a contract by letter case."
            yield finding("contract-drift", node.id, message, remedy, column=declared)
    is_blind = graph.lacks_sql_above(node.id)
    if shape is None or is_blind:
        is_listed = shape is None and has_fixed_columns(node)
        yield Unknown(
            _FROM_SQL, "they cannot be told from the SQL at hand", codes if is_blind else set(), is_blind, is_listed
        )
    if node.contracted and node.id in facts.unbuilt and dry_run is None:
        yield Unknown("the types of an enforced contract", "dbt compares them when it builds", codes, True)
    if isinstance(dry_run, UnreadableTable) and _needs_setup(node, project.adapter):
        yield Unknown("the types that SQL would give", "it needs an earlier statement, so its table is compared", codes)
    elif isinstance(dry_run, UnreadableTable):
        message = f"The warehouse could not tell which columns {node.label} would get: {dry_run.reason}"
        remedy = "correct the SQL, or enforce a contract so that dbt compares the columns."
        yield finding("contract-drift", node.id, message, remedy, severity="error" if shape is None else "warn")
    if node.id in facts.tables:
        yield from live_findings(node, facts.tables[node.id], project.adapter)


def _needs_setup(node: Node, adapter: str) -> bool:
    """Whether its SQL may use a table, a function or a variable that a dry run of it alone does not have."""
    # dbt-bigquery declares this variable itself, ahead of the SQL.
    if "_dbt_max_partition" in (node.compiled_sql or "").lower():
        return True
    return node.raw_setup_count > 0 or any(write.stores for sql in node.setup_sql for write in writes_of(sql, adapter))


def refusal(node: Node, column: str | None, selected: str, declared: str) -> Finding:
    """One row of the table with which dbt refuses an enforced contract."""
    if column is None:
        problem = "declares no columns"
    elif not declared:
        problem = f"would get the column {column} ({selected}), which its YAML does not declare"
    elif not selected:
        problem = f"would lack the column {column} ({declared}), which its YAML declares"
    else:
        problem = f"would get {column} as {selected}, and its YAML says {declared}"
    message = f"dbt refused the contract: {node.label} {problem}."
    return finding("contract-drift", node.id, message, _SQL_REMEDY, column=column, check=CONTRACT_DRIFT)


def _shape(node: Node, project: Project, facts: Facts) -> Sequence[Field] | None:
    if isinstance(dry_run := facts.dry_run_columns.get(node.id), LiveTable):
        return _live_fields(dry_run, project.adapter)
    shape = facts.lineage.shape(node.id) if facts.lineage and node.kind in ("model", "snapshot") else None
    return shape and (*shape, *(Field(name, UNDECLARED) for name in node.snapshot_columns))


def _live_fields(table: LiveTable, adapter: str) -> list[Field]:
    return [Field(column.name, parse_type(column.type, adapter)) for column in table.columns]


def live_findings(node: Node, table: TableState, adapter: str) -> Iterator[Finding]:
    if isinstance(table, LiveTable):
        yield from _Comparison(node, adapter, live=True).findings(_live_fields(table, adapter))
        return
    missing = isinstance(table, MissingTable)
    problem = "does not exist" if isinstance(table, MissingTable) else f"could not be read: {table.reason.rstrip('.')}"
    yield finding(
        "contract-drift",
        node.id,
        f"The table of {node.label}, {node.relation}, {problem}.",
        "build or load it." if missing else "check the connection and the permissions of this target.",
        severity="error" if has_fixed_columns(node) else "warn",
    )


class _Comparison:
    def __init__(self, node: Node, adapter: str, live: bool) -> None:
        self.node = node
        self.adapter = adapter
        self.live = live
        self.is_fixed = has_fixed_columns(node)

    def findings(self, actual: Sequence[Field]) -> Iterator[Finding]:
        if self.plainly_agrees(actual):
            return
        remedy = _SOURCE_REMEDY if self.node.kind == "source" else _TABLE_REMEDY if self.live else _SQL_REMEDY
        declared = with_twins(declared_fields(self.node.columns, self.adapter), self.node, self.adapter)
        for change in changes(declared, self.without_repetition(with_twins(actual, None, self.adapter))):
            if severity := self.severity(change):
                message = f"{self.node.label} {self.describe(change)}."
                column = change.path or None
                yield finding("contract-drift", self.node.id, message, remedy, severity=severity, column=column)

    def without_repetition(self, fields: Sequence[Field], prefix: str = "") -> Sequence[Field]:
        """BigQuery calls a struct `record` whether or not it is repeated, so a bare one stands for both."""
        if not any(kind.fields for _, kind in fields):
            return fields
        plain = []
        for name, kind in fields:
            path = f"{prefix}{name}".casefold()
            if kind.name == "array" and kind.fields and kind.fields[0].type.name == "struct":
                inner = kind.fields[0].type
                inner = inner._replace(fields=tuple(self.without_repetition(inner.fields, f"{path}.")))
                kind = inner if path in self.bare_records else kind._replace(fields=(Field("", inner),))
            elif kind.name == "struct":
                kind = kind._replace(fields=tuple(self.without_repetition(kind.fields, f"{path}.")))
            plain.append(Field(name, kind))
        return plain

    @cached_property
    def bare_records(self) -> set[str]:
        bare = (column for column in self.node.columns if parse_type(column.data_type, self.adapter) == _RECORD)
        return {column_path(column).casefold() for column in bare}

    def plainly_agrees(self, actual: Sequence[Field]) -> bool:
        """The usual case, without parsing a type."""
        return list(actual) == [(column.name, UNDECLARED) for column in self.node.columns]

    def severity(self, change: Change) -> Severity | None:
        if change.kind in ("missing", "extra") and self.differs_from_table_by_design(change.path):
            return None
        if change.kind == "retyped" and self.only_parameters_excusably_differ(change):
            return None
        if change.kind == "reordered" and not change.path:
            return "warn" if self.is_fixed and not self.node.contracted else None
        if change.kind == "reordered" and not self.spelled_out(change.path):
            # Only a contract turns dotted columns into a type, whose fields then match by position.
            return "error" if self.node.contracted and self.node.is_stored else "warn" if self.is_fixed else None
        if self.is_fixed:
            return "error"
        if change.kind == "extra":
            return "warn" if "." in change.path and self.spelled_out(change.path) else None
        return "warn" if change.before.name else None

    def differs_from_table_by_design(self, path: str) -> bool:
        node = self.node
        if path.casefold() == (node.partition_pseudocolumn or "").casefold():
            # dbt compares a contract with the SQL, which has the column.
            return self.live or not node.contracted
        if self.live or node.contracted:
            return False
        # A post-hook may add, drop or rename it. The table is compared once it is built.
        hooks = (*node.raw_hooks[node.raw_setup_count :], *node.hook_sql)
        altering = rf"(?is)\balter\b.*\b(add|drop|rename)\b.*(?<!\w){re.escape(path)}(?!\w)"
        return any(re.search(altering, hook) for hook in hooks)

    def only_parameters_excusably_differ(self, change: Change) -> bool:
        if without_parameters(change.before) != without_parameters(change.after):
            return False
        if self.node.contracted and not self.live:
            # dbt casts to the declared precision.
            return True
        kind, node = kind_of(self.adapter), self.node
        is_from_query = node.kind in ("model", "snapshot") and not (node.contracted and node.materialized in _CAST)
        if is_from_query and not kind.queries_keep_type_parameters and change.after == without_parameters(change.after):
            return True
        bare = parse_type(change.before.name, self.adapter)
        return not kind.reports_exact_types and bare in (change.before, change.after)

    def spelled_out(self, path: str) -> bool:
        """Whether the column's own data_type lists its fields."""
        top = path.partition(".")[0].casefold()
        owners = (column for column in self.node.columns if unquote(column.name).casefold() == top)
        return any("struct<" in str(parse_type(column.data_type, self.adapter)) for column in owners)

    def describe(self, change: Change) -> str:
        has, lacks = ("has", "lacks") if self.live else ("would get", "would lack")
        if change.kind == "missing":
            return f"{lacks} the column {change.path}, which its YAML declares"
        if change.kind == "extra":
            return f"{has} the column {change.path}, which its YAML does not declare"
        if change.kind == "retyped":
            return f"{has} {change.path} as {change.after}, and its YAML says {change.before}"
        before, after = (", ".join(field.name for field in kind.fields) for kind in (change.before, change.after))
        if not change.path:
            return f"{has} its columns in the order {after}, and its YAML says {before}. Readers of `select *` see that"
        swap = (
            ". Fields match by position, so their values would swap" if self.node.contracted and not self.live else ""
        )
        return f"{has} the fields of {change.path} in the order {after}, and its YAML says {before}{swap}"


CHECK = Check(
    name=CONTRACT_DRIFT,
    word="contract",
    description="Its columns and types are those in its YAML.",
    codes={
        "contract-drift": "Columns or types differ from those in YAML.",
        "missing-contract": "A public model has no enforced contract.",
    },
    needs={Need.SQL, Need.COLUMNS, Need.DRY_RUNS},
    declared_on=lambda graph, _config: (n.id for n in graph.project.of_kind(*BUILT_KINDS) if applies_to(n)),
    prepare=lambda graph, facts: partial(_judge, graph, facts),
)


def misspelled(node: Node, shape: Sequence[Field], project: Project, facts: Facts) -> Iterator[tuple[str, str]]:
    """The name in an enforced contract and the one in SQL, where dbt would take them for two columns."""
    kind = kind_of(project.adapter)
    fold = kind.fold_column_name
    selected = {field.name.casefold(): field.name for field in shape} if node.contracted else {}
    exact = {unquote(field.name) for field in shape} if selected else set()
    for column in node.columns if selected else ():
        declared = unquote(column.name)
        name = selected.get(declared.casefold())
        if name is None or declared in exact or (fold and (not is_quoted(column) or declared == fold(name))):
            continue
        if not kind.spells_columns_as_table or _is_certain(FieldRef(node.id, name), project, facts):
            yield declared, name


def _is_certain(field: FieldRef, project: Project, facts: Facts) -> bool:
    """A copied column is spelled as its table spells it, which a source's YAML need not."""
    seen = {field}
    while facts.lineage and (origin := _copied_from(field, facts.lineage)) and origin not in seen:
        if origin.path.casefold() != field.path.casefold() or isinstance(facts.tables.get(origin.node), LiveTable):
            return True
        if project.nodes[origin.node].kind != "seed" and not facts.lineage.has_shape(origin.node):
            return False
        seen.add(field := origin)
    return True


def _copied_from(field: FieldRef, lineage: Lineage) -> FieldRef | None:
    copies = lineage.copies(field.node).items()
    return next((origin for path, origin in copies if path.casefold() == field.path.casefold()), None)


def with_twins(fields: Sequence[Field], declaring: Node | None, adapter: str) -> Sequence[Field]:
    """`"contact"` beside `CONTACT` gets its quotes, as in lineage. `declaring` has the YAML that lists the fields."""
    fold = kind_of(adapter).fold_column_name
    counts = Counter(field.name.casefold() for field in fields) if fold else Counter()
    if fold is None or len(counts) == len(fields):
        return fields
    quoted = {unquote(column.name) for column in declaring.columns if is_quoted(column)} if declaring else None
    twins = {f.name for f in fields if counts[f.name.casefold()] > 1 and f.name != fold(f.name)}
    twins &= twins if quoted is None else quoted
    return [field._replace(name=f'"{field.name}"') if field.name in twins else field for field in fields]
