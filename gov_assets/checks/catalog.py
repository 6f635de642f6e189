"""The one list of checks, and what derives from it."""

from collections.abc import Set
from typing import NamedTuple

from gov_assets.checks import exemptions, failed_tests, freshness, ignored_keys, publishing, weakened
from gov_assets.checks.access import enforcement, row_policies
from gov_assets.checks.access import parity as access_parity
from gov_assets.checks.authorization import derived, destination, reads, undeclared, unused, upstream
from gov_assets.checks.check import ANY_BUT_DESTINATION, Check, Need
from gov_assets.checks.contract import breaking, drift
from gov_assets.checks.policy_tags import parity
from gov_assets.checks.project_rules import rules
from gov_assets.model.config import Config
from gov_assets.model.finding import GOVERNANCE, METADATA

CHECKS = [
    reads.CHECK,
    derived.CHECK,
    undeclared.CHECK,
    unused.CHECK,
    ignored_keys.CHECK,
    upstream.CHECK,
    destination.CHECK,
    drift.CHECK,
    breaking.CHECK,
    parity.CHECK,
    enforcement.CHECK,
    access_parity.CHECK,
    row_policies.CHECK,
    freshness.CHECK,
    failed_tests.CHECK,
    undeclared.UNKNOWN_TESTS,
    weakened.CHECK,
    rules.CHECK,
]

# Those of `gov metadata`, which judges migrations and the lake and no dbt node.
_METADATA_CODES = {
    "missing-column-policy": "A text-like PostgreSQL column has no policy in its comment.",
    "invalid-column-policy": "The policy in a PostgreSQL comment cannot be read or is unknown.",
    "unresolved-migration": "The columns that a migration makes cannot be told.",
    "not-in-lake": "A table or column is not in BigQuery.",
    "shortened-description": "A description was cut to BigQuery's limit.",
    "metadata-conflict": "A tag or description was left as it is, for a person to settle.",
}


class Code(NamedTuple):
    check: str
    summary: str


CODES = {
    code: Code(name, summary)
    for name, codes in (
        *((c.name, c.codes) for c in CHECKS),
        (GOVERNANCE, exemptions.CODES | publishing.CODES),
        (METADATA, _METADATA_CODES),
    )
    for code, summary in codes.items()
}
WORDS = tuple(dict.fromkeys(check.word for check in CHECKS if check.word != ANY_BUT_DESTINATION))
ALL_WORDS = frozenset(WORDS)


def chosen(words: Set[str], config: Config, *, has_state: bool, is_run: bool) -> list[Check]:
    """The checks that `--only` names, and that can run."""
    missing = {need for need, is_met in ((Need.STATE, has_state), (Need.RUN, is_run)) if not is_met}
    words = {*words, ANY_BUT_DESTINATION} if words != {destination.CHECK.word} else words
    named = (check for check in CHECKS if check.word in words or check.other_word in words)
    return [check for check in named if check.is_used(config) and not missing & check.needs]
