"""Every read needs a rule that admits the reader, whether it goes through `ref()` or round it."""

from collections.abc import Iterator

from gov_assets.checks.authorization.access import Authorizer, reader_values
from gov_assets.checks.facts import Facts
from gov_assets.model.finding import AUTHORIZATION, Finding, Severity, Skipped, finding
from gov_assets.model.project import READABLE_KINDS, Node, Project

_HOW = {
    "sql": "names {name}, the table of {target}, without ref() or source()",
    "hook": "names {name}, the table of {target}, in a hook or a query that its Jinja runs",
    "wildcard": "reads {name}, which covers the table of {target}",
    "unparsed": "has SQL that cannot be analysed and that names {name}, the table of {target}",
    "source": "reads the source {name}, which is the table of {target}",
}


def check(project: Project, facts: Facts) -> Iterator[Finding | Skipped]:
    judge = _Judge(project, facts)
    nodes = [project.nodes[node_id] for node_id in sorted(facts.scope)]
    for reader in nodes:
        yield from judge.references(reader)
        yield from judge.hidden_references(reader)
    for reader in map(project.nodes.__getitem__, sorted(facts.readers)):
        found = (*judge.references(reader), *judge.hidden_references(reader))
        yield from (item for item in found if item.related in facts.scope)
    coded = (node for node in nodes if node.kind in ("model", "snapshot") and node.language == "sql")
    if uncompiled := tuple(node.id for node in coded if node.compiled_sql is None):
        yield Skipped(check=AUTHORIZATION, what="hidden references", reason="no compiled SQL", nodes=uncompiled)
    # Last, because a pattern may only run out of time on one reader's name.
    for node in nodes:
        yield from judge.invalid_rules(node)


class _Judge:
    def __init__(self, project: Project, facts: Facts) -> None:
        self.project = project
        self.facts = facts
        self.authorizer = Authorizer(project, facts.config)
        self.severity: Severity = "error" if self.authorizer.enforced else "warn"
        self.has_rules = any("authorize" in node.meta for node in project.nodes.values())

    def references(self, reader: Node) -> Iterator[Finding]:
        for target in map(self.project.nodes.__getitem__, reader.parents):
            if not self.authorizer.admits(reader, target):
                yield finding(
                    "unauthorized-reference",
                    reader.id,
                    f"{reader.label} may not read {target.label}. {self.denial(reader, target)}",
                    self.remedy(target),
                    severity="warn" if reader.kind == "exposure" else self.severity,
                    related=target.id,
                )

    def denial(self, reader: Node, target: Node) -> str:
        policy = self.authorizer.policy(target)
        if not policy.rules:
            return f"{target.label} has {'an empty' if policy.is_declared else 'no'} meta.authorize, so nobody may."
        rule = policy.nearest_rule(reader)
        if rule is None:
            return f"The meta.authorize of {target.label} is invalid, and admits nobody."
        failures = (
            f"{name} must match '{rule.patterns[name].text}' and is "
            + (", ".join(f"'{value}'" for value in reader_values(reader, name)) or "not set")
            for name in rule.failed_properties(reader)
        )
        return f"The nearest rule is {rule}: {'; '.join(failures)}."

    def remedy(self, target: Node) -> str:
        if not self.has_rules:
            return "this project has no rules yet. Run `gov adopt --write` to admit today's readers."
        group = self.project.groups.get(target.group or "")
        owner = group and (", ".join(group.owner_emails) or group.owner_name)
        return f"read something else, or ask {owner or 'its owner'} to add a rule to meta.authorize of {target.label}."

    def invalid_rules(self, node: Node) -> Iterator[Finding]:
        rules = self.authorizer.policy(node).rules if node.kind in READABLE_KINDS else ()
        if problems := [f"rule {rule.number}: {rule.problem}" for rule in rules if rule.problem]:
            yield finding(
                "invalid-rule",
                node.id,
                f"The meta.authorize of {node.label} is invalid: {'; '.join(problems)}",
                "correct the rule. Until then it admits nobody.",
                severity=self.severity,
            )

    def hidden_references(self, node: Node) -> Iterator[Finding]:
        reads = self.facts.lineage.hidden_reads if self.facts.lineage else {}
        for read in reads.get(node.id, ()):
            target = self.project.nodes[read.target]
            if read.how != "source":
                yield from self.hidden(node, target, read.how, read.name)
            elif not any(self.project.nodes[child].test is None for child in self.project.children[node.id]):
                message = f"The source {node.label} is the table of {target.label}."
                remedy = f"remove the source, and use ref('{target.name}')."
                yield finding("hidden-reference", node.id, message, remedy, severity="warn", related=target.id)
        # Through such a source, the edge really runs from the model to the source's reader.
        for parent in node.parents if reads else ():
            for read in reads.get(parent, ()):
                if read.how == "source" and read.target != node.id:
                    yield from self.hidden(node, self.project.nodes[read.target], "source", self.project.label(parent))

    def hidden(self, reader: Node, target: Node, how: str, name: str) -> Iterator[Finding]:
        if reader.kind in self.authorizer.excluded_kinds:
            return
        admitted = self.authorizer.admits(reader, target)
        message = f"{reader.label} {_HOW[how].format(name=name, target=target.label)}."
        call = f"source('{target.source_name}', '{target.name}')" if target.source_name else f"ref('{target.name}')"
        yield finding(
            "hidden-reference",
            reader.id,
            message if admitted else f"{message} It may not read it. {self.denial(reader, target)}",
            f"use {call}, so that dbt knows the edge." if admitted else self.remedy(target),
            severity="warn" if admitted or reader.kind == "exposure" else self.severity,
            related=target.id,
        )
