"""Every read needs a rule that admits the reader, whether it goes through `ref()` or names the table."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import asdict

from gov_assets.checks.authorization.access import Authorizer, guards
from gov_assets.checks.authorization.denial import Denials
from gov_assets.checks.check import Check, Need, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.lineage.result import INSTEAD, Lineage
from gov_assets.model.finding import AUTHORIZATION, Finding, Severity, Withheld, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Node

_HOW = {
    "sql": "names {name}, the table of {target}, without ref() or source()",
    "hook": "names {name}, the table of {target}, in a hook, a query or another statement that dbt sends for it",
    "wildcard": "reads {name}, which covers the table of {target}",
    "unparsed": "has code that cannot be analysed and that names {name}, the table of {target}",
    "view": "reads the view {name}, which reads the table of {target}",
    "routine": "calls {name}, which reads the table of {target}",
    "statistics": "reads the values that the warehouse's statistics keep of {target}",
    "file": "reads {name}, which covers the file of {target}",
    "disabled": "names {name}, the table that {target} had before it was disabled",
    "source": "reads the source {name}, which is the table of {target}",
}
_NOT_STORED = "The test runs and counts, but its failing rows are not to be stored."


class _Read(NamedTuple):
    # The node whose rules decide, and the one that the reader names. They differ where two nodes share a table.
    target: Node
    named: Node
    # For a read that dbt does not know of, the words that describe it.
    hidden: str | None = None


class _Reads:
    def __init__(self, graph: Graph, facts: Facts) -> None:
        self.graph = graph
        self.project = graph.project
        self.facts = facts
        self.lineage = facts.lineage or Lineage({})
        self.authorizer = Authorizer(self.project, facts.config)
        self.denials = Denials(self.project, self.authorizer)
        self.severity: Severity = "error" if self.authorizer.enforced else "warn"
        self._admitted: dict[tuple[str, str], bool] = {}

    def admits(self, reader: Node, target: Node) -> bool:
        """Each edge is asked about from both of its ends."""
        edge = reader.id, target.id
        if edge not in self._admitted:
            self._admitted[edge] = self.authorizer.rules_admit(reader, target)
        return self._admitted[edge]

    def __call__(self, node: Node) -> Iterator[Finding | Unknown]:
        found = [item for read in self.reads(node) if (item := self.judged(node, read))]
        if node.id not in self.facts.scope:
            yield from (item for item in found if item.related in self.facts.scope)
            return
        yield from found
        yield from self.computed_name(node)
        yield from self.idle_source(node)
        yield from self.invalid_rules(node)
        if node.lacks_sql:
            reason = self.facts.why_no_sql.get(node.id, "no compiled SQL")
            yield Unknown("hidden references", reason, {"hidden-reference"}, withholds_result=True)

    def reads(self, reader: Node) -> Iterator[_Read]:
        nodes = self.project.nodes
        for named in map(nodes.__getitem__, reader.parents):
            yield _Read(named, named)
            for other in guards(self.graph, named, through_ref=True) if self.graph.twins(named.id) else ():
                can_be_ref = other.kind != "source" and not other.is_unknown_to_dbt
                if other.id != reader.id and named.kind == "source" and can_be_ref:
                    # Through such a source, the edge really runs from the model to the source's reader.
                    yield _Read(other, other, _HOW["source"].format(name=named.label, target=other.label))
                elif other.id != reader.id and "authorize" in other.meta:
                    yield _Read(other, named)
        for read in self.lineage.of(reader.id).hidden_reads if reader.kind != "source" else ():
            named = nodes[read.target]
            words = _HOW[read.how].format(name=read.name, target=named.label)
            yield _Read(named, named, words)
            others = guards(self.graph, named, through_ref=False)
            yield from (_Read(o, named, words) for o in others if o.id != reader.id and "authorize" in o.meta)
        for read in self.lineage.of(reader.id).disabled_reads:
            named = self.project.disabled[read.target]
            yield _Read(named, named, _HOW[read.how].format(name=read.name, target=named.label))

    def judged(self, reader: Node, read: _Read) -> Finding | None:
        target = read.target
        if target.kind not in READABLE_KINDS:
            return None
        is_excluded = reader.kind in self.authorizer.excluded_kinds
        if not (is_excluded or read.hidden) and self.admits(reader, target):
            return None
        is_stored = read.named.id in self.lineage.of(reader.id).stored_reads
        if is_excluded and not is_stored and not self.lands_in_failures(reader, read):
            return None
        if self.admits(reader, target):
            # The project can do nothing about how a package's hook names that package's tables.
            is_packages = reader.kind == "operation" and reader.package == target.package != self.project.name
            # dbt records no edge for a macro, not even where it uses ref().
            could_use_ref = not (is_excluded or is_packages or reader.is_run_operation)
            is_told = read.hidden and target is read.named and could_use_ref
            return self.admitted(reader, read) if is_told else None
        # A project's hook is refused only if it stores what it reads. Without its SQL, that cannot be ruled out.
        only_looks = (
            reader.kind == "operation" and not is_stored and bool(reader.compiled_sql is not None or reader.setup_sql)
        )
        withholds = is_excluded and not is_stored
        owner = f" of the project {target.package}" if target.is_foreign else ""
        shared = f" That table is also {target.label}{owner}." if target is not read.named else ""
        if read.hidden:
            code, start = "hidden-reference", f"{reader.label} {read.hidden}.{shared} It may not read it."
        else:
            code, start = "unauthorized-reference", f"{reader.label} may not read {read.named.label}.{shared}"
        found = finding(
            code,
            reader.id,
            " ".join([start, self.denials.why(reader, target), *([_NOT_STORED] if withholds else [])]),
            self.denials.remedy(reader, target),
            severity="warn" if only_looks or withholds or reader.kind == "exposure" else self.severity,
            related=target.id,
        )
        return Withheld(**asdict(found)) if withholds and self.authorizer.enforced else found

    def lands_in_failures(self, test: Node, read: _Read) -> bool:
        """Whether the rows that a test stores come from this table, and it is not the one that is tested."""
        if test.test is None or test.compiled_sql is None:
            return False
        tested = test.test.attached_to or (test.parents[0] if len(test.parents) == 1 else None)
        if tested and read.named.id in (tested, *self.graph.twins(tested)):
            return False
        traced = self.lineage.of(test.id)
        if not test.test.stores_failures:
            return any(ref.node == read.named.id for refs in traced.samples.values() for ref in refs)
        if read.hidden or traced.problem or traced.doubts or not self.lineage.has_shape(test.id):
            return True
        # `relationships` only looks keys up in its second table, and stores none of its values.
        looks_up = test.test.generic_name == "relationships"
        return not looks_up or any(ref.node == read.named.id for refs in traced.inputs.values() for ref in refs)

    def admitted(self, reader: Node, read: _Read) -> Finding:
        target = read.target
        call = f"source('{target.source_name}', '{target.name}')" if target.source_name else f"ref('{target.name}')"
        call = "a source" if target.is_unknown_to_dbt else call
        remedy = f"use {call}, so that dbt knows the edge."
        if target.id in self.project.disabled:
            remedy = f"enable {target.label} and use {call}, or declare the table as a source."
        message = f"{reader.label} {read.hidden}."
        return finding("hidden-reference", reader.id, message, remedy, severity="warn", related=target.id)

    def computed_name(self, reader: Node) -> Iterator[Finding]:
        traced = self.lineage.of(reader.id)
        if not traced.how_computed:
            return
        others = (node for node in self.project.of_kind(*READABLE_KINDS) if node.id != reader.id)
        denied = next((node for node in others if not self.authorizer.rules_admit(reader, node)), None)
        is_excluded = reader.kind in self.authorizer.excluded_kinds
        withholds = is_excluded and not (traced.writes or traced.copies)
        if denied is None or (withholds and not (reader.test and reader.test.stores_failures)):
            return
        message = (
            f"{reader.label} {traced.how_computed}. That could be a table that it may not read, such as {denied.label}."
        )
        remedy = INSTEAD[traced.how_computed]
        if withholds:
            yield Withheld(
                **asdict(finding("hidden-reference", reader.id, f"{message} {_NOT_STORED}", remedy, severity="warn"))
            )
        else:
            yield finding("hidden-reference", reader.id, message, remedy, severity=self.severity)

    def idle_source(self, source: Node) -> Iterator[Finding]:
        """One that has readers is reported on them."""
        nodes = self.project.nodes
        if source.kind != "source" or any(nodes[child].test is None for child in self.project.children[source.id]):
            return
        for target in map(nodes.__getitem__, self.graph.reads(source.id)):
            if target.is_unknown_to_dbt:
                continue
            message = f"The source {source.label} is the table of {target.label}."
            remedy = f"remove the source, and use ref('{target.name}')."
            yield finding("hidden-reference", source.id, message, remedy, severity="warn", related=target.id)

    def invalid_rules(self, node: Node) -> Iterator[Finding]:
        rules = self.authorizer.policy(node).rules if node.kind in READABLE_KINDS else ()
        if not rules:
            return
        # A pattern may run out of time on one reader's name only.
        for reader in map(self.project.nodes.__getitem__, self.graph.readers(node.id)):
            if reader.kind not in self.authorizer.excluded_kinds:
                self.admits(reader, node)
        if problems := [f"rule {rule.number}: {rule.problem}" for rule in rules if rule.problem]:
            yield finding(
                "invalid-rule",
                node.id,
                f"The meta.authorize of {node.label} is invalid: {'; '.join(problems)}",
                "correct the rule. Until then it admits nobody.",
                severity=self.severity,
            )


CHECK = Check(
    name=AUTHORIZATION,
    word="authorization",
    description="Everything that it reads admits it, and it lands where this target may write.",
    codes={
        "unauthorized-reference": "A node reads another whose rules do not admit it.",
        "invalid-rule": "A meta.authorize rule is malformed, or a rule of the project has raised an error.",
        "hidden-reference": "SQL reads a node's table without ref() or source().",
        "unseen-statements": "A node sends statements that the gate cannot see, because it cannot enter this dbt.",
    },
    needs={Need.SQL, Need.READERS},
    declared_on=lambda graph, _config: (node.id for node in graph.project.of_kind("model", "snapshot")),
    prepare=_Reads,
)
