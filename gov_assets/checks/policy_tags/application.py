"""Declared policy tags that land on no column, that dbt-bigquery drops, or that BigQuery rejects."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.model.errors import suggestion
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Column, Node
from gov_assets.model.table import LiveTable
from gov_assets.model.tags import column_path, declared_tags, listed_tags, tag_key
from gov_assets.model.types import Field, leaves, parse_type, unquote

_MAX_TAGS_PER_TABLE = 1000
_TAG_FORM = "projects/P/locations/L/taxonomies/T/policyTags/N"

# Why the tag is not applied, and what to do.
Fault = tuple[str, str]


def unapplied_tags(node: Node, facts: Facts, flow: TagFlow, may_inherit_more: bool) -> Iterator[Finding]:
    table = _TableTags(node, facts, flow, may_inherit_more)
    for column in node.columns:
        fault = table.fault(column) if column.policy_tags else None
        if fault:
            path = column_path(column)
            message = f"The policy tag of {node.label}.{path} is not applied: {fault[0]}."
            yield finding("unapplied-policy-tag", node.id, message, fault[1], column=path)
    if node.is_buildable and (fault := _rejected_together(node)):
        yield finding(
            "unapplied-policy-tag", node.id, f"BigQuery rejects the tags of {node.label}: {fault[0]}.", fault[1]
        )


def misshapen_marks(node: Node, keys: Sequence[str]) -> Iterator[Finding]:
    for column in node.columns if keys else ():
        for key in keys:
            if (value := column.meta_value(key)) and isinstance(value, list | dict):
                path, kind = column_path(column), "list" if isinstance(value, list) else "mapping"
                message = f"meta.{key} of {node.label}.{path} is a {kind}, and a mark is one value."
                remedy = f"write `{key}: true` or one word, or take {key} out of policy_tags.from_meta."
                yield finding("unapplied-policy-tag", node.id, message, remedy, column=path)


def tags_without_column(node: Node, facts: Facts, paths: Iterable[str]) -> Iterator[Finding]:
    """A slip in a column's name leaves the real column untagged. `paths` are the columns that declare a tag."""
    table, lineage = facts.tables.get(node.id), facts.lineage
    if node.kind in ("source", "seed"):
        names = [column.name for column in table.columns] if isinstance(table, LiveTable) else []
    else:
        is_whole = lineage and lineage.has_shape(node.id) and not (node.keeps_old_columns or _is_altered(node))
        names = list(lineage.of(node.id).layout.names) if lineage and is_whole else []
    for path in (path for path in paths if names and path not in names):
        known = {unquote(name).strip().lower() for name in names}
        if known.isdisjoint((unquote(path).strip().lower(), path.partition(".")[0].lower())):
            message = f"{node.label} has no column {path}, so the tag on it has no effect.{suggestion(path, known)}"
            remedy = "correct the column's name in YAML."
            yield finding("unapplied-policy-tag", node.id, message, remedy, severity="warn", column=path)


def _is_altered(node: Node) -> bool:
    return any("alter" in hook.lower() for hook in (*node.hook_sql, *node.opaque_hooks, *node.raw_hooks))


def _misshapen(value: object) -> Fault | None:
    if not isinstance(value, list | tuple) or len(listed_tags(value)) != len(value):
        return "policy_tags is not a list of names", f'write `policy_tags: ["{_TAG_FORM}"]`.'
    if len(value) > 1:
        return f"it lists {len(value)} tags, and BigQuery allows one on a column", "keep the strongest tag."
    if tag_key(value[0]) is None:
        return f"'{value[0]}' is not a policy tag's resource name", f"write the whole name, {_TAG_FORM}."
    return None


def _rejected_together(node: Node) -> Fault | None:
    tags = {key: tag for tag in declared_tags(node).values() if (key := tag_key(tag))}
    locations = sorted({tag.split("/")[3].lower() for tag in tags.values()})
    if len(locations) > 1:
        return f"they are from {' and '.join(locations)}", "use only taxonomies in the table's own location."
    if len(tags) > _MAX_TAGS_PER_TABLE:
        return f"there are {len(tags):,}, and a table can have {_MAX_TAGS_PER_TABLE:,}", "use fewer distinct tags."
    return None


class _TableTags:
    def __init__(self, node: Node, facts: Facts, flow: TagFlow, may_inherit_more: bool) -> None:
        self.may_inherit_more = may_inherit_more
        self.node = node
        self.facts = facts
        self.flow = flow

    def fault(self, column: Column) -> Fault | None:
        # dbt tags neither a source nor an ephemeral model. There a tag only says what must flow onward.
        return _misshapen(column.policy_tags) or (self._dropped(column) if self.node.is_buildable else None)

    def _dropped(self, column: Column) -> Fault | None:
        node, path = self.node, column_path(column)
        if node.materialized == "copy":
            return "dbt never tags the copy materialization", "materialize the model as a table."
        is_inherited = self.may_inherit_more or path in self.flow.required(node.id)
        is_materialized_view = node.materialized == "materialized_view"
        if is_inherited and (is_materialized_view or not (node.is_stored or node.persists_column_docs)):
            # The base table's tag is enforced through the view.
            return None
        if is_materialized_view:
            return "a materialized view takes no tags", "tag the column of its base table."
        if not node.persists_column_docs:
            under = "; a snapshot does not inherit it from `models:`" if node.kind == "snapshot" else ""
            return "dbt applies tags only with persist_docs", f"set `persist_docs: {{columns: true}}`{under}."
        if column.name != path:
            return (
                "dbt does not match a name that is written with quotes",
                f"name the column {path}, with `quote: true`.",
            )
        return self._unmatched(column)

    def _unmatched(self, column: Column) -> Fault | None:
        name, (paths, is_whole) = column.name, self._leaves
        kind = parse_type(column.data_type, "bigquery")
        is_struct = "struct" in (kind.name, kind.fields[0].type.name if kind.fields else "")
        if is_struct or name.lower() in self._structs:
            return "it is a struct, and only leaf fields take tags", f"tag each field, as in `{name}.FIELD`."
        spelled = paths.get(name.lower())
        if spelled is None and is_whole:
            return "the table has no such column", "correct the column's name in YAML."
        # With an enforced contract dbt creates the table from YAML's names.
        if spelled not in (None, name) and not (self.node.contracted and self.node.is_stored):
            return f"the column is spelled {spelled}, and dbt matches letter case", f"name it {spelled} in YAML."
        return None

    @cached_property
    def _leaves(self) -> tuple[dict[str, str], bool]:
        """The leaf fields whose spelling is certain, by path in lower case, and whether they are all.

        A post-hook runs before dbt applies tags, and may add a column.
        """
        node, lineage = self.node, self.facts.lineage
        is_whole = not _is_altered(node)
        if lineage and lineage.has_shape(node.id):
            return {path.lower(): path for path in lineage.inputs(node.id)}, is_whole
        table = (self.facts.tables if node.kind == "seed" else self.facts.dry_run_columns).get(node.id)
        if isinstance(table, LiveTable) and table.columns:
            fields = [Field(column.name, parse_type(column.type, "bigquery")) for column in table.columns]
            return {path.lower(): path for path in (*dict(leaves(fields)), *node.snapshot_columns)}, is_whole
        # A name that came through `*` is spelled as some YAML spells it, which may be wrong.
        inputs = lineage.inputs(node.id) if lineage and not lineage.problem(node.id) else {}
        return {path.lower(): path for path, refs in inputs.items() if all(ref.path != path for ref in refs)}, False

    @cached_property
    def _structs(self) -> set[str]:
        known = self.facts.lineage.inputs(self.node.id) if self.facts.lineage else {}
        paths = [path.lower().split(".") for path in (*known, *self._leaves[0], *map(column_path, self.node.columns))]
        return {".".join(parts[:length]) for parts in paths for length in range(1, len(parts))}
