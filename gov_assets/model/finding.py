"""What the rules report."""

from typing import Literal, NamedTuple

from msgspec import Struct

Severity = Literal["error", "warn"]

AUTHORIZATION = "authorization"
CONTRACT_DRIFT = "contract_drift"
POLICY_TAG_PARITY = "policy_tag_parity"
SOURCE_FRESHNESS = "source_freshness"
# These three group findings, and are no asset checks.
GOVERNANCE = "governance"
DBT_TEST = "dbt_test"
METADATA = "metadata"


class Code(NamedTuple):
    check: str
    summary: str


CODES = {
    "unauthorized-reference": Code(AUTHORIZATION, "A node reads another whose rules do not admit it."),
    "invalid-rule": Code(AUTHORIZATION, "A meta.authorize rule is malformed and admits nobody."),
    "hidden-reference": Code(AUTHORIZATION, "SQL reads a node's table without ref() or source()."),
    "wrong-destination": Code(AUTHORIZATION, "A node lands outside this target's destinations, or on another's table."),
    "contract-drift": Code(CONTRACT_DRIFT, "Columns or types differ from those in YAML."),
    "missing-contract": Code(CONTRACT_DRIFT, "A public model has no enforced contract."),
    "breaking-change": Code(CONTRACT_DRIFT, "A change breaks the contract that production has."),
    "missing-policy-tag": Code(POLICY_TAG_PARITY, "A column holds a tagged value and lacks the tag."),
    "unapplied-policy-tag": Code(POLICY_TAG_PARITY, "A tag is declared in a way that dbt or BigQuery drops."),
    "policy-tag-drift": Code(POLICY_TAG_PARITY, "The declared and the live tag differ."),
    "unresolved-lineage": Code(POLICY_TAG_PARITY, "A model reads tagged columns and cannot be analysed."),
    "repaired-policy-tag": Code(POLICY_TAG_PARITY, "A missing live tag was put back."),
    "stale-source": Code(SOURCE_FRESHNESS, "A source is too old, or its age could not be measured."),
    "failed-test": Code(DBT_TEST, "An ancestor's test failed in an earlier run and has not passed since."),
    "weakened-policy": Code(GOVERNANCE, "A change loosens a safeguard that production has."),
    "expired-waiver": Code(GOVERNANCE, "A waiver is past its expiry date."),
    "unused-waiver": Code(GOVERNANCE, "A waiver matches no finding."),
    "fixed-baseline-entry": Code(GOVERNANCE, "A baseline entry matches no finding."),
    "missing-column-policy": Code(METADATA, "A text-like PostgreSQL column has no policy in its comment."),
    "invalid-column-policy": Code(METADATA, "The policy in a PostgreSQL comment cannot be read or is unknown."),
    "unresolved-migration": Code(METADATA, "The columns that a migration makes cannot be told."),
    "not-in-lake": Code(METADATA, "A table or column is not in BigQuery."),
    "shortened-description": Code(METADATA, "A description was cut to BigQuery's limit."),
    "metadata-conflict": Code(METADATA, "A tag or description was left as it is, for a person to settle."),
}


class Identity(NamedTuple):
    code: str
    node: str
    column: str
    related: str


class Finding(Struct, frozen=True, kw_only=True):
    code: str
    check: str
    severity: Severity
    node: str
    related: str | None = None
    column: str | None = None
    path: str | None = None
    line: int | None = None
    message: str
    help: str = ""

    @property
    def identity(self) -> Identity:
        return Identity(self.code, self.node, self.column or "", self.related or "")


def finding(
    code: str,
    node: str,
    message: str,
    help: str,
    *,
    severity: Severity = "error",
    related: str | None = None,
    column: str | None = None,
) -> Finding:
    """A finding without a place. Rules read no files, so path and line are filled in afterwards."""
    check = CODES[code].check
    return Finding(
        code=code, check=check, severity=severity, node=node, related=related, column=column, message=message, help=help
    )


class Waived(Finding, frozen=True, kw_only=True):
    """A finding that a waiver, or the baseline (no expiry), lets through."""

    reason: str
    expires: str | None = None


class Skipped(Struct, frozen=True, kw_only=True):
    """Something that was not evaluated, for the whole project or for some nodes."""

    check: str
    what: str
    reason: str
    nodes: tuple[str, ...] = ()


class Report(Struct, frozen=True, kw_only=True):
    version: int = 1
    findings: tuple[Finding, ...] = ()
    waived: tuple[Waived, ...] = ()
    skipped: tuple[Skipped, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        return [item for item in self.findings if item.severity == "error"]
