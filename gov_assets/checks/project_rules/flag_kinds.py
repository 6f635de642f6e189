"""The flags that `gov audit` raises."""

from typing import NamedTuple


class FlagKind(NamedTuple):
    title: str
    help: str


# The gravest first, which is the order of every listing.
FLAGS = {
    "granted-to-everyone": FlagKind("Granted to everyone", "Grant it to the groups that need it."),
    "warn-test-on-key": FlagKind(
        "A warn test on a join or grouping key", "Make the test an error: a bad key changes the rows downstream."
    ),
    "warning-without-receiver": FlagKind(
        "A warning that nobody gets", "Set alerts.default in governance.yml to a URL."
    ),
    "public-without-contract": FlagKind("Public without a contract", "Set contract: {enforced: true}."),
    "untrusted-freshness": FlagKind(
        "Freshness that cannot be trusted", "Set loaded_at_field to a column that the loader fills."
    ),
    "missing-freshness": FlagKind("A source without freshness", "Set freshness.error_after and loaded_at_field."),
    "data-dependent-columns": FlagKind(
        "Columns that depend on the data",
        "List the columns in SQL. A contract only turns a change into a failed build.",
    ),
    "placeholder-owner": FlagKind("A placeholder for an owner", "Name the team, and an address that it reads."),
    "missing-owner": FlagKind("No owner", "Put the node in a dbt group that has an owner."),
    "inherited-group": FlagKind(
        "A group inherited from the folder", "Set the group on the model, so that moving its file keeps its owner."
    ),
    "access-unlike-neighbours": FlagKind("Lacks the access of its neighbours", "Set access on the model."),
    "unstored-failures": FlagKind(
        "An alert without the failing rows", "Set store_failures: true, and the alert carries a query for them."
    ),
    "missing-grants": FlagKind(
        "Protected or tagged, without grants", "Set grants: neither access nor meta.authorize stops a query."
    ),
}
