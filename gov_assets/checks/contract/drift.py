"""YAML against the columns that a model would get, and against those that its table has."""

from collections.abc import Iterator, Sequence

from gov_assets.checks.contract.type_changes import Change, changes, without_parameters
from gov_assets.checks.facts import Facts
from gov_assets.model.finding import CONTRACT_DRIFT, Finding, Severity, Skipped, finding
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.model.table import LiveTable, MissingTable, TableState, UnreadableTable
from gov_assets.model.types import UNDECLARED, Field, declared_fields, parse_type, unquote

# Other adapters' catalogs leave precision and length out, or fill them in.
_EXACT_ADAPTERS = ("bigquery", "duckdb")
_SQL_REMEDY = "change the SQL back, or change the YAML with it. For a breaking change, add a version."
_TABLE_REMEDY = "rebuild it (with --full-refresh if it is incremental), or correct the YAML."
_SOURCE_REMEDY = "ask the owner of the source what changed, or correct the YAML."


def is_promised(node: Node) -> bool:
    """Whether its YAML is the whole truth about its columns."""
    return node.kind == "model" and (node.contracted or node.is_public)


def applies_to(node: Node) -> bool:
    typed = node.kind in READABLE_KINDS and any(column.data_type for column in node.columns)
    return (is_promised(node) or typed) and not node.is_ephemeral


def needs_dry_run(node: Node) -> bool:
    """dbt compares an enforced contract itself. For other public models, only the warehouse knows the types."""
    return (
        node.is_public and node.is_buildable and not node.contracted and bool(node.columns) and node.language == "sql"
    )


def check(project: Project, facts: Facts) -> Iterator[Finding | Skipped]:
    unknown_sql, unread = [], []
    for node in filter(applies_to, map(project.nodes.__getitem__, sorted(facts.scope))):
        if node.is_public and not node.contracted:
            message = f"{node.label} is public and has no enforced contract."
            remedy = "give every column a data_type, and set `contract: {enforced: true}` in its config."
            yield finding("missing-contract", node.id, message, remedy, severity="warn")
        if not node.columns:
            continue
        shape = _shape(node, project, facts)
        if shape is not None:
            yield from _Comparison(node, project.adapter, live=False).findings(shape)
        elif is_promised(node):
            unknown_sql.append(node.id)
        if isinstance(dry_run := facts.shapes.get(node.id), UnreadableTable):
            message = f"The warehouse could not tell which columns {node.label} would get: {dry_run.reason}"
            remedy = "correct the SQL, or enforce a contract so that dbt compares the columns."
            yield finding("contract-drift", node.id, message, remedy, severity="error" if shape is None else "warn")
        if node.id in facts.tables:
            yield from _live_findings(node, facts.tables[node.id], project.adapter)
        else:
            unread.append(node.id)
    for what, reason, nodes in (
        ("the columns that SQL would give", "they cannot be told from the SQL at hand", unknown_sql),
        ("live columns", "the tables were not read", unread),
    ):
        if nodes:
            yield Skipped(check=CONTRACT_DRIFT, what=what, reason=reason, nodes=tuple(nodes))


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
    return finding("contract-drift", node.id, message, _SQL_REMEDY, column=column)


def _shape(node: Node, project: Project, facts: Facts) -> Sequence[Field] | None:
    if isinstance(dry_run := facts.shapes.get(node.id), LiveTable):
        return _live_fields(dry_run, project.adapter)
    shape = facts.lineage.shape(node.id) if facts.lineage and node.kind in ("model", "snapshot") else None
    return shape and (*shape, *(Field(name, UNDECLARED) for name in node.snapshot_columns))


def _live_fields(table: LiveTable, adapter: str) -> list[Field]:
    return [Field(column.name, parse_type(column.type, adapter)) for column in table.columns]


def _live_findings(node: Node, table: TableState, adapter: str) -> Iterator[Finding]:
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
        severity="error" if is_promised(node) else "warn",
    )


class _Comparison:
    def __init__(self, node: Node, adapter: str, live: bool) -> None:
        self.node = node
        self.adapter = adapter
        self.live = live
        self.promised = is_promised(node)

    def findings(self, actual: Sequence[Field]) -> Iterator[Finding]:
        if self.plainly_agrees(actual):
            return
        remedy = _SOURCE_REMEDY if self.node.kind == "source" else _TABLE_REMEDY if self.live else _SQL_REMEDY
        for change in changes(declared_fields(self.node.columns, self.adapter), actual):
            if severity := self.severity(change):
                message = f"{self.node.label} {self.describe(change)}."
                column = change.path or None
                yield finding("contract-drift", self.node.id, message, remedy, severity=severity, column=column)

    def plainly_agrees(self, actual: Sequence[Field]) -> bool:
        """The usual case, without parsing a type."""
        return list(actual) == [(column.name, UNDECLARED) for column in self.node.columns]

    def severity(self, change: Change) -> Severity | None:
        if change.kind == "retyped" and self.only_parameters_excusably_differ(change):
            return None
        if change.kind == "reordered" and not change.path:
            return "warn" if self.promised and not self.node.contracted else None
        if change.kind == "reordered" and not self.spelled_out(change.path):
            # Only a contract turns dotted columns into a type, whose fields then match by position.
            return "error" if self.node.contracted else "warn" if self.promised else None
        if self.promised:
            return "error"
        if change.kind == "extra":
            return "warn" if "." in change.path and self.spelled_out(change.path) else None
        return "warn" if change.before.name else None

    def only_parameters_excusably_differ(self, change: Change) -> bool:
        if without_parameters(change.before) != without_parameters(change.after):
            return False
        if self.node.contracted and not self.live:
            # dbt casts to the declared precision.
            return True
        bare = parse_type(change.before.name, self.adapter)
        return self.adapter not in _EXACT_ADAPTERS and bare in (change.before, change.after)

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
