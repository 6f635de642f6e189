"""Tagged values that would land where no tag can follow: stored failures, other tables, files, the SQL itself."""

from collections.abc import Iterable, Iterator

from msgspec.structs import asdict, replace

from gov_assets.checks.check import Unknown
from gov_assets.checks.exemptions import waiver_line
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.blind_spots import BlindSpots
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.lineage.result import ERROR_TEXT, INSTEAD, Copy, FieldRef, Known, Lineage, NodeLineage
from gov_assets.model.finding import Finding, Withheld, finding
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.model.tags import column_path, tag_label
from gov_assets.model.wording import few

_CODE = "untagged-copy"
KEEP_CODE = "store the error's code, such as `sqlstate`, and not its text."
_COMPUTED = "rows of a table whose name is computed in SQL, which could be one with tags"


class Copies:
    """A message names columns, and never a value."""

    def __init__(self, project: Project, facts: Facts, flow: TagFlow, blind: BlindSpots) -> None:
        self._project = project
        self._names = facts.config.policy_tags
        self._lineage = facts.lineage or Lineage({})
        self._flow = flow
        self._blind = blind
        self._today = facts.today

    def __call__(self, node: Node) -> Iterator[Finding | Unknown]:
        traced = self._lineage.of(node.id)
        for copy in traced.copies:
            yield from self._copied(node, copy)
        if traced.how_computed and traced.stores_computed_name and node.kind == "operation" and self._flow.has_tags:
            message = f"{node.label} {traced.how_computed}. It could store rows of a table with tags."
            yield finding(_CODE, node.id, message, INSTEAD[traced.how_computed])
        if node.materialized == "external" and (held := self._described(node, set(), [node.id])):
            message = f"{node.label} is an external model, and would put {held} into a file, where no tag covers it."
            yield finding(_CODE, node.id, message, "leave those columns out, or materialize it as a table.")
        if held := self._described(node, set[FieldRef]().union(*traced.samples.values())):
            message = (
                f"The materialization of {node.label} fetches rows that hold {held}, and could store them anywhere. "
                "The test runs and counts, but the materialization gets none of those rows."
            )
            remedy = "switch its samples off, or have the test select only a key."
            yield Withheld(**asdict(finding(_CODE, node.id, message, remedy, severity="warn")))
        if node.test and node.test.stores_failures and not node.test.stores_as_view:
            yield from self._failures(node, traced)
        elif node.kind in READABLE_KINDS:
            yield from self._pasted(node, traced)

    def _failures(self, test: Node, traced: NodeLineage) -> Iterator[Finding | Unknown]:
        if test.compiled_sql is None:
            is_listed = any(map(self._flow.carried, traced.reads))
            yield Unknown("stored test failures", "the test's SQL is not known", {_CODE}, is_listed=is_listed)
            return
        doubted = (doubt.fields for doubts in traced.doubts.values() for doubt in doubts)
        fields = (
            set[FieldRef]()
            .union(*traced.inputs.values(), *traced.pasted.values(), *traced.pasted_names.values(), *doubted)
            .union(*traced.disabled_inputs.values())
        )
        starred = traced.reads if traced.layout.known is Known.PARTLY else ()
        held = self._described(test, fields, traced.reads if traced.problem else (), starred)
        if held := held or (_COMPUTED if traced.stores_computed_name and self._flow.has_tags else None):
            message = (
                f"The failing rows of {test.label} would hold {held}, and dbt tags no stored failures. "
                "The test runs and counts, but its failing rows are not to be stored."
            )
            remedy = "set `store_failures_as: view` or `store_failures: false`, or have the test select only a key."
            yield Withheld(**asdict(finding(_CODE, test.id, message, remedy, severity="warn")))

    def _copied(self, node: Node, copy: Copy) -> Iterator[Finding]:
        fields = {ref for path, refs in copy.fields.items() for ref in refs if not self._is_covered(copy, path, ref)}
        held = self._described(node, fields, copy.whole, copy.starred)
        tagged, place = set(filter(self._flow.tags_of, fields)), copy.table or "a file"
        reasons = [reason for reason, refs in copy.doubts if refs & tagged]
        is_unsure = bool(reasons) and tagged <= set[FieldRef]().union(*(doubt.fields for doubt in copy.doubts))
        if held and copy.unknown_statement:
            message = (
                f"{node.label} has a statement that is not understood ({copy.unknown_statement} ...), "
                f"and that could put {held} where no tag covers it."
            )
            yield self._unsure(node, message, copy.unknown_statement)
        elif held and is_unsure:
            message = f"{node.label} has a statement that could put {held} into {place}, where no tag covers it: "
            if ERROR_TEXT in reasons:
                yield finding(_CODE, node.id, f"{message}{ERROR_TEXT}.", KEEP_CODE, related=copy.table or None)
            else:
                yield self._unsure(node, f"{message}{reasons[0]}.", copy.table or None)
        elif held:
            message = f"{node.label} has a statement that would put {held} into {place}, where no tag covers it."
            remedy = (
                "name the columns that it fills, and declare the tag on them."
                if copy.holders
                else "leave those columns out, use a temporary table or a view, or make the copy a model with tags."
            )
            yield finding(_CODE, node.id, message, remedy, related=copy.table or None)

    def _unsure(self, node: Node, message: str, related: str | None) -> Finding:
        """Only the author knows whether the values really get there."""
        item = finding(_CODE, node.id, message, "", related=related)
        line = waiver_line(item, self._project, "It copies no tagged value.", self._today)
        return replace(item, help=f"if it copies none of those values, add `{line}` under `waivers` in governance.yml.")

    def _is_covered(self, copy: Copy, path: str, ref: FieldRef) -> bool:
        """Whether it lands in a column of another node that declares the tag."""
        tags = self._flow.tags_of(ref)
        for holder in map(self._project.nodes.__getitem__, copy.holders if path and tags else ()):
            listed = (column_path(column) for column in holder.columns)
            if copy.is_by_position and _top_names(listed) != _top_names(copy.fields):
                continue
            if not self._flow.unmet(holder.id, path, tags) or self._flow.is_declassified(holder.id, path):
                return True
        return False

    def _pasted(self, node: Node, traced: NodeLineage) -> Iterator[Finding | Unknown]:
        if any(map(self._flow.tags_of, traced.unseen)):
            reason = "a query selects tagged columns, and what it gave was not seen"
            yield Unknown("values that Jinja fetched", reason, {_CODE})
        remedy = "select the values in SQL, where their tag can follow them."
        if held := self._described(node, set[FieldRef]().union(*traced.pasted_names.values())):
            message = f"The Jinja of {node.label} fetches {held}, and names columns after the values."
            yield finding(_CODE, node.id, message, remedy)
            return
        for path, refs in traced.pasted.items():
            if path and self._flow.is_declassified(node.id, path):
                continue
            # A view keeps the literal in its definition, which no tag protects.
            can_cover = bool(path) and self._flow.needs_tags(node)
            fields = {ref for ref in refs if not can_cover or self._flow.unmet(node.id, path, self._flow.tags_of(ref))}
            if held := self._described(node, fields):
                place = f"its column {path}" if path else "columns whose names are not known"
                message = f"The Jinja of {node.label} fetches {held}, and may write them into {place} as literals."
                way_out = f" If {path} holds none of them, give it meta.declassified with a reason." if path else ""
                yield finding(_CODE, node.id, message, remedy + way_out, column=path or None)

    def _described(
        self, node: Node, fields: set[FieldRef], whole: Iterable[str] = (), starred: Iterable[str] = ()
    ) -> str | None:
        """The tagged ones among the fields and among all those of `whole`, in words. None if there is none."""
        flow, label = self._flow, self._project.label
        fields = fields | {FieldRef(read, path) for read in whole for path in flow.carried(read)}
        tagged = [
            f"{label(ref.node)}.{ref.path} ({' and '.join(tag_label(tag, self._names) for tag in tags)})"
            for ref in sorted(fields)
            if (tags := flow.tags_of(ref))
        ]
        if tagged:
            return few(tagged, 5)
        for read in sorted({*(ref.node for ref in fields), *whole, *starred}):
            origin, nodes = self._blind.origin(read), self._project.nodes
            if origin and nodes[origin].lacks_sql and self._flow.needs_tags(nodes[read]):
                # Its SQL is only not at hand, and its table was built with the tags that it declares.
                continue
            # A model is held with the blind spot above it, whose one finding is then enough.
            if origin and (node.kind not in READABLE_KINDS or self._blind.is_let_through(read)):
                return f"values of {label(read)}, which may be tagged since {label(origin)} cannot be analysed"
        return None


def _top_names(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(path.partition(".")[0].lower() for path in paths))
