"""What the rules report."""

from typing import Literal, NamedTuple

from msgspec import Struct

Severity = Literal["error", "warn"]

AUTHORIZATION = "authorization"
CONTRACT_DRIFT = "contract_drift"
POLICY_TAG_PARITY = "policy_tag_parity"
ACCESS_PARITY = "access_parity"
SOURCE_FRESHNESS = "source_freshness"
PROJECT_RULES = "project_rules"
# An asset check with no findings of its own: it fails while its asset is held.
PUBLISHING = "publishing"
# These three group findings, and are no asset checks.
GOVERNANCE = "governance"
DBT_TEST = "dbt_test"
METADATA = "metadata"

# The reason of a finding that the baseline lets through.
IN_BASELINE = "in the baseline"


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
    check: str = "",
) -> Finding:
    """A finding without a place. Checks read no files, so path and line are filled in afterwards, as is the check."""
    return Finding(
        code=code, check=check, severity=severity, node=node, related=related, column=column, message=message, help=help
    )


class Withheld(Finding, frozen=True, kw_only=True):
    """A finding on a test that still runs and counts. Only its failing rows are not stored."""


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
