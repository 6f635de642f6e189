"""For each safeguard that a project declares: what happens when it is broken."""

from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.alerts.routing import mail_server, receivers_for, subject_for, unreachable_owner
from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.project_rules.flag_kinds import FLAGS
from gov_assets.checks.project_rules.thresholds import fires_from, reads_the_clock
from gov_assets.checks.publishing import is_tested_first
from gov_assets.model.config import Config
from gov_assets.model.finding import (
    AUTHORIZATION,
    CONTRACT_DRIFT,
    DBT_TEST,
    POLICY_TAG_PARITY,
    SOURCE_FRESHNESS,
    Severity,
)
from gov_assets.model.project import BUILT_KINDS, READABLE_KINDS, Group, Node, Project, TestSettings
from gov_assets.model.tags import declared_tags, tag_label
from gov_assets.model.wording import count
from gov_assets.warehouses.kinds import kind_of

_CHECKS = {
    "unauthorized-reference": AUTHORIZATION,
    "contract-drift": CONTRACT_DRIFT,
    "stale-source": SOURCE_FRESHNESS,
    "missing-policy-tag": POLICY_TAG_PARITY,
}

Outcome = Literal["blocks", "alerts", "nothing"]
OUTCOMES: tuple[Outcome, ...] = ("blocks", "alerts", "nothing")

_NAME_A_RECEIVER = "Set alerts.default in governance.yml to a URL, so that somebody gets the warning."


class Safeguard(Struct, frozen=True, kw_only=True):
    kind: str
    # None for one that holds for the whole project.
    node: str | None
    column: str | None = None
    name: str
    outcome: Outcome
    detail: str
    # What would make it work, where it does nothing or less than it seems to.
    remedy: str = ""
    receivers: tuple[str, ...] = ()
    # It would alert somebody, if anybody were listening.
    unheard: bool = False
    test: str | None = None


class Safeguards:
    def __init__(self, project: Project, config: Config, environ: Mapping[str, str]) -> None:
        self._project = project
        self._config = config
        self._environ = environ
        self._kind = kind_of(project.adapter)
        self._authorizer = Authorizer(project, config)

    def of_target(self, target: str | None) -> Iterator[Safeguard]:
        if target not in self._config.destinations:
            return
        level = self._level("wrong-destination", "error")
        heard = level == "warn" and bool(self._config.alerts.default or self._config.alerts.routes)
        yield Safeguard(
            kind="destination",
            node=None,
            name=f"destinations of {target}",
            outcome="blocks" if level == "error" else "alerts" if heard else "nothing",
            detail=f"A node that lands elsewhere is {'not built' if level == 'error' else 'still built'}.",
            remedy="" if level == "error" or heard else self._remedy("wrong-destination", "error"),
        )

    def of(self, node: Node) -> Iterator[Safeguard]:
        if node.test:
            yield from self._test(node)
        if node.kind in READABLE_KINDS:
            for part in (self._reading, self._owner, self._contract, self._constraints, self._freshness, self._tags):
                yield from part(node)

    def _reading(self, node: Node) -> Iterator[Safeguard]:
        if self._authorizer.is_protected(node):
            policy = self._authorizer.policy(node)
            name = count(len(policy.rules), "rule") if policy.is_declared else "denied by default"
            severity: Severity = "error" if self._authorizer.enforced else "warn"
            yield self._by_code(node, "authorization", name, "unauthorized-reference", severity, "Any other model")
            yield from self._denied_exposures(node)
        if node.access == "private":
            yield _fixed(node, "access", "private", "blocks", "dbt refuses a ref() from outside the group.")
        if node.access == "public":
            detail = "It is no restriction: it only lets other dbt projects ref() the model."
            remedy = "Remove `access: public`, unless another project needs the model."
            yield _fixed(node, "access", "public", "nothing", detail, remedy)
        if node.grants and not self._kind.has_grants:
            remedy = "Remove `grants`, unless another target needs them: whoever can open this database can read it."
            yield _fixed(node, "grants", ", ".join(node.grants), "nothing", "This warehouse has no grants.", remedy)
        elif node.grants:
            detail = "The warehouse refuses others, unless a wider role lets them in."
            yield _fixed(node, "grants", ", ".join(node.grants), "blocks", detail)
        if node.deprecation_date:
            detail = "Past the date, dbt only writes a warning to its log."
            remedy = "On that date, disable or delete the model."
            yield _fixed(node, "deprecation", node.deprecation_date[:10], "nothing", detail, remedy)

    def _denied_exposures(self, node: Node) -> Iterator[Safeguard]:
        """dbt builds no exposure, so there is nothing to hold."""
        code = "unauthorized-reference"
        for reader in map(self._project.nodes.__getitem__, self._project.children[node.id]):
            if reader.kind == "exposure" and not self._authorizer.admits(reader, node):
                found = self._by_code(reader, "authorization", f"against {reader.label}", code, "warn", "This")
                told = "somebody is told" if found.receivers else "nobody is told"
                yield replace(
                    found,
                    node=node.id,
                    outcome="alerts" if found.receivers else "nothing",
                    detail=f"The exposure {reader.label} is not admitted. It keeps reading the table, and {told}.",
                    remedy="Admit it with `gov allow`, or revoke its access and take the table out of its depends_on.",
                )

    def _owner(self, node: Node) -> Iterator[Safeguard]:
        if group := self._project.group_of(node):
            name = group.owner_name or ", ".join(group.owner_emails) or group.name
            heard = self._receivers(node, DBT_TEST, "error", "test-result")
            # The default receiver hears of every node alike, so reaching it owes nothing to the owner.
            own = tuple(place for place, is_own in heard if is_own)
            detail = "Its faults are routed to it." if own else "No alert route leads to this owner."
            outcome: Outcome = "alerts" if own else "nothing"
            remedy = "" if own else self._route_remedy(node, group)
            yield replace(_fixed(node, "owner", name, outcome, detail, remedy), receivers=own)
        elif node.meta.get("owner"):
            detail = "meta.owner is text that nothing reads."
            setting = "meta.group" if node.kind == "source" else "group"
            remedy = f"Set `{setting}` to a dbt group, and route that group's alerts to a URL in governance.yml."
            yield _fixed(node, "owner", str(node.meta["owner"]), "nothing", detail, remedy)

    def _route_remedy(self, node: Node, group: Group) -> str:
        alerts, subject = (
            self._config.alerts,
            subject_for(self._project, node.id, DBT_TEST, "error", code="test-result"),
        )
        if not unreachable_owner(alerts, subject, self._environ):
            return (
                "In governance.yml, start alerts.routes with a route that matches the group, and whose `to` is "
                "the group's own URL. `to: owner` works only with a mail server in alerts.email."
            )
        steps = [] if "@" in "".join(group.owner_emails) else ["give the group's owner an `email`"]
        steps += (
            [] if mail_server(alerts, self._environ) else ["set alerts.email in governance.yml to a mailtos:// URL"]
        )
        return f"Its alerts go to `owner`, which needs an address and a mail server: {' and '.join(steps)}."

    def _contract(self, node: Node) -> Iterator[Safeguard]:
        typed = sum(bool(column.data_type) for column in node.columns)
        if node.contracted:
            yield _fixed(node, "contract", "enforced", "blocks", "With other columns or types it is not built.")
        elif typed and not node.is_ephemeral:
            severity: Severity = "error" if node.is_public else "warn"
            name = count(typed, "typed column")
            yield self._by_code(node, "column types", name, "contract-drift", severity, "A changed column")

    def _constraints(self, node: Node) -> Iterator[Safeguard]:
        declared = [(column.name, constraint.type) for column in node.columns for constraint in column.constraints]
        for column, kind in [*declared, *((", ".join(c.columns or ()) or None, c.type) for c in node.constraints)]:
            outcome: Outcome = "nothing"
            if not node.contracted or node.materialized not in ("table", "incremental"):
                detail = "dbt applies constraints only to tables with an enforced contract."
                remedy = "Make it a table with contract: {enforced: true}, or add a dbt test."
            elif kind == "not_null" or self._kind.enforces_all_constraints:
                outcome, detail, remedy = "blocks", "The warehouse refuses the rows.", ""
            else:
                detail, remedy = "This warehouse does not enforce it.", "Add a dbt test that checks the same."
            yield replace(_fixed(node, "constraint", kind, outcome, detail, remedy), column=column)

    def _freshness(self, node: Node) -> Iterator[Safeguard]:
        if node.freshness is None:
            return
        limits: dict[Severity, float | None] = {"error": node.freshness.error_after, "warn": node.freshness.warn_after}
        loaded_at, remedy = node.freshness.loaded_at, FLAGS["untrusted-freshness"].help
        is_measurable = loaded_at or (self._kind.knows_modification_time and "*" not in node.relation.table)
        for severity, seconds in limits.items():
            if seconds is None:
                continue
            name = f"{severity}_after {seconds / 3600:g} h"
            if reads_the_clock(node.freshness, self._project.adapter):
                detail = f"Its age is measured by {loaded_at}, so it always looks fresh."
                yield _fixed(node, "freshness", name, "nothing", detail, remedy)
            elif is_measurable:
                yield self._by_code(node, "freshness", name, "stale-source", severity, "Older data")
            else:
                fault = "Its age cannot be measured, so even fresh data"
                yield replace(self._by_code(node, "freshness", name, "stale-source", "error", fault), remedy=remedy)

    def _tags(self, node: Node) -> Iterator[Safeguard]:
        for column, tag in declared_tags(node).items():
            name = tag_label(tag, self._config.policy_tags)
            found = self._by_code(node, "policy tag", name, "missing-policy-tag", "error", "An untagged copy", column)
            note = "" if self._kind.has_policy_tags else f" {self._kind.title} itself hides the column from nobody."
            yield replace(found, detail=found.detail + note)

    def _test(self, test: Node) -> Iterator[Safeguard]:
        assert test.test
        about = self._project.nodes.get(test.test.attached_to or next(iter(test.parents), ""), test)
        settings = test.test
        holds_from = 0 if settings.severity == "warn" else fires_from(settings.error_if, settings.limit)
        warns_from = fires_from(settings.warn_if, settings.limit)
        blocks = holds_from == 1 or test.kind == "unit_test"
        fires = blocks or warns_from == 1
        heard = self._receivers(about, DBT_TEST, "error" if blocks else "warn", "test-result", test) if fires else []
        outcome: Outcome = "blocks" if blocks else "alerts" if heard else "nothing"
        detail, remedy = "Failing rows hold what is downstream.", ""
        if test.kind == "unit_test":
            detail = "The model is not built."
        elif not blocks:
            detail, remedy = _lenient_test(settings, holds_from, warns_from, bool(heard))
        elif is_tested_first(about, self._config, self._project.adapter):
            detail = "Failing rows hold the new table, and what is downstream."
        elif about.kind in BUILT_KINDS and not about.is_ephemeral:
            detail = "Failing rows hold what is downstream. The table itself is already written."
        yield Safeguard(
            kind="unit test" if test.kind == "unit_test" else "test",
            node=about.id,
            column=test.test.column,
            name=test.test.generic_name or test.name,
            outcome=outcome,
            detail=detail,
            remedy=remedy,
            receivers=tuple(place for place, _ in heard),
            unheard=fires and outcome == "nothing",
            test=test.id,
        )

    def _by_code(
        self, node: Node, kind: str, name: str, code: str, severity: Severity, fault: str, column: str | None = None
    ) -> Safeguard:
        level = self._level(code, severity)
        heard = [] if level == "off" else self._receivers(node, _CHECKS[code], level, code)
        outcome: Outcome = "blocks" if level == "error" else "alerts" if heard else "nothing"
        ending = {
            "error": "an error that holds the models it reaches",
            "warn": "a warning" if heard else "a warning that no receiver gets",
            "off": "not reported: governance.yml turns it off",
        }
        return Safeguard(
            kind=kind,
            node=node.id,
            column=column,
            name=name,
            outcome=outcome,
            detail=f"{fault} is {ending[level]} ({code}).",
            remedy=self._remedy(code, severity) if outcome == "nothing" else "",
            receivers=tuple(place for place, _ in heard),
            unheard=level == "warn" and not heard,
        )

    def _remedy(self, code: str, severity: Severity) -> str:
        if self._config.severity.get(code, "error") != "error":
            return f"Take {code} out of `severity` in governance.yml."
        if severity == "error" and self._config.mode == "warn":
            return "Set mode: enforce in governance.yml."
        return _NAME_A_RECEIVER

    def _level(self, code: str, severity: Severity) -> Literal["error", "warn", "off"]:
        level = self._config.severity.get(code, severity)
        return "warn" if level == "error" and self._config.mode == "warn" else level

    def _receivers(
        self, node: Node, check: str, severity: Severity, code: str, test: Node | None = None
    ) -> list[tuple[str, bool]]:
        """Each receiver's name, and whether it is reached because of the node's group or owner."""
        subject = subject_for(self._project, node.id, check, severity, code=code, test=test.name if test else None)
        heard = receivers_for(self._config.alerts, subject, environ=self._environ)
        ownerless = replace(subject, group=None, owner_name=None, owner_emails=())
        anyway = receivers_for(self._config.alerts, ownerless, environ=self._environ) if subject.group else heard
        return [(receiver.name, receiver not in anyway) for receiver in heard]


def _fixed(node: Node, kind: str, name: str, outcome: Outcome, detail: str, remedy: str = "") -> Safeguard:
    return Safeguard(kind=kind, node=node.id, name=name, outcome=outcome, detail=detail, remedy=remedy)


def _lenient_test(test: TestSettings, holds_from: int | None, warns_from: int | None, heard: bool) -> tuple[str, str]:
    """What a test does that one failing row does not stop, and the remedy."""
    if warns_from == 1:
        warning = "a warning." if heard else "a warning that no receiver gets."
    elif warns_from == 0 or (holds_from and warns_from and holds_from <= warns_from):
        warning = "not reported."
    else:
        warning = f"a warning only if their number is {test.warn_if}."
    if holds_from == 0:
        detail = f"Failing rows are {warning}"
    else:
        enough = f"{holds_from:,} or more rows fail" if holds_from else f"the failing rows number {test.error_if}"
        detail = f"It holds nothing until {enough}. Until then they are {warning}"
    if test.severity == "warn" and warns_from == 1:
        return detail, "" if heard else _NAME_A_RECEIVER
    loose = ["warn_if" if test.severity == "warn" else "error_if", *["limit"] * (test.limit is not None)]
    return detail, f"Remove {' and '.join(loose)} from the test, so that one failing row counts."
