"""Grants, the role hierarchy and policies, and how much of them the target's role is shown."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation, reachable
from gov_assets.model.readers import Grant, GrantKind, Mask, Protections, Readers, RowPolicy
from gov_assets.warehouses.base import DeniedError, NotFoundError, UnansweredError
from gov_assets.warehouses.names import name_pattern, quoted
from gov_assets.warehouses.snowflake.asking import Asker, Row, literal
from gov_assets.warehouses.snowflake.principals import DATABASE_ROLE, PUBLIC, kind_and_name, shown

# SHOW leaves out any further rows, and says nothing of it.
_MOST_ROWS = 10_000
_ADMINISTRATORS = ("ACCOUNTADMIN", "SECURITYADMIN")
_GRANTS, _MASKS, _ROWS = "MANAGE GRANTS", "APPLY MASKING POLICY", "APPLY ROW ACCESS POLICY"


class Account:
    """What has been learnt of one account. Each role is asked about once."""

    def __init__(self) -> None:
        self._members: dict[str, list[str]] = {}
        self._roles: dict[str, tuple[str, ...]] = {}
        self._in_session: dict[str, bool] = {}
        self._rights: set[str] | None = None
        self._hidden_members: str | None = None
        self._lock = threading.RLock()

    def readers(self, asker: Asker, relation: Relation, rows: list[Row], named: Set[str]) -> Readers:
        """`rows` are those of SHOW GRANTS on the table."""
        grants = tuple(self._grants(asker, rows, relation.database, str(relation), "table", named))
        owners = (grant.grantee for grant in grants if grant.kind == "owner")
        hidden = None
        if len(rows) >= _MOST_ROWS:
            hidden = f"Snowflake lists no more than {_MOST_ROWS:,} grants"
        elif not any(self._is_in_session(asker, owner) for owner in owners):
            hidden = self._lacking(asker, _GRANTS, "the grants on a table that it does not own")
        return self._with_roles(asker, grants, hidden)

    def default_readers(self, asker: Asker, rows: list[Row], place: Relation, named: Set[str]) -> Readers:
        """`rows` are those of SHOW FUTURE GRANTS that hold for the table."""
        grants = tuple(self._grants(asker, rows, place.database, str(place), "default", named))
        return self._with_roles(asker, grants, None)

    def protections(self, asker: Asker, rows: list[Row], tagged_from_above: Set[tuple[str, str]]) -> Protections:
        """`rows` are those of POLICY_REFERENCES."""
        by_kind: dict[str, list[Row]] = {}
        for row in rows:
            by_kind.setdefault(row["policy_kind"], []).append(row)
        return Protections(
            tuple(_row_policy(row["policy_name"]) for row in by_kind.get("ROW_ACCESS_POLICY", ())),
            tuple(_mask(row, tagged_from_above) for row in by_kind.get("MASKING_POLICY", ())),
            # A table has one row access policy at most.
            None if "ROW_ACCESS_POLICY" in by_kind else self._lacking(asker, _ROWS, "every row access policy"),
            self._lacking(asker, _MASKS, "every masking policy"),
        )

    def _with_roles(self, asker: Asker, grants: tuple[Grant, ...], hidden: str | None) -> Readers:
        hidden_members = self._hidden_members or self._lacking(asker, _GRANTS, "the members of every role")
        return Readers(grants, dict(self._roles), hidden, hidden_members)

    def _grants(
        self, asker: Asker, rows: Iterable[Row], database: str, on: str, kind: GrantKind, named: Set[str]
    ) -> Iterator[Grant]:
        reachable(named, lambda role: self._members_of(asker, role))
        for row in (row for row in rows if row["privilege"] in ("SELECT", "OWNERSHIP")):
            grantee = shown(row.get("granted_to") or row["grant_to"], row["grantee_name"], database)
            is_owner = row["privilege"] == "OWNERSHIP"
            yield Grant(
                grantee=grantee,
                kind="owner" if is_owner else "administrator" if grantee in _ADMINISTRATORS else kind,
                privilege=row["privilege"].lower(),
                on=on,
                readers=tuple(sorted(reachable([grantee], lambda role: self._members_of(asker, role)))),
            )

    def _members_of(self, asker: Asker, role: str) -> list[str]:
        with self._lock:
            return self._listed_members(asker, role)

    def _listed_members(self, asker: Asker, role: str) -> list[str]:
        kind, name = kind_and_name(role)
        if role == PUBLIC or kind not in ("role", DATABASE_ROLE):
            return []
        if role not in self._members:
            parts = name.split(".", 1) if kind == DATABASE_ROLE else [name]
            rows: list[Row] = []
            try:
                rows = asker.rows(f"show grants of {kind.replace('_', ' ')} {quoted(parts)}")
            except GovError as error:
                # With MANAGE GRANTS, a role that is not found does not exist. Without it, that is said anyway.
                self._hidden_members = self._hidden_members if isinstance(error, NotFoundError) else str(error)
            if len(rows) >= _MOST_ROWS:
                self._hidden_members = f"Snowflake lists no more than {_MOST_ROWS:,} members of {role}"
            members = [shown(row["granted_to"], row["grantee_name"], parts[0]) for row in rows]
            self._roles |= {member: (*self._roles.get(member, ()), role) for member in members}
            self._members[role] = members
        return self._members[role]

    def _lacking(self, asker: Asker, right: str, what: str) -> str | None:
        if self._rights is None:
            rows: list[Row] = []
            with suppress(GovError):
                rows = asker.rows("show grants on account")
            wanted = (row for row in rows if row["privilege"] in (_GRANTS, _MASKS, _ROWS))
            holders = ((row["privilege"], shown(row["granted_to"], row["grantee_name"], "")) for row in wanted)
            self._rights = {privilege for privilege, holder in holders if self._is_in_session(asker, holder)}
        return None if right in self._rights else f"the target's role is not shown {what}. This needs {right}"

    def _is_in_session(self, asker: Asker, role: str) -> bool:
        if role not in self._in_session:
            rows: list[Row] = []
            with suppress(GovError):
                rows = asker.rows(f"select is_role_in_session({literal(role)}) as held")
            self._in_session[role] = any(row["held"] for row in rows)
        return self._in_session[role]


def policy_references(asker: Asker, relation: Relation, is_view: bool) -> list[Row]:
    """Of a table that exists. The error for a role that may not see its policies has no documented number."""
    function = f"{quoted([relation.database])}.information_schema.policy_references"
    domain = "view" if is_view else "table"
    arguments = f"ref_entity_name => {literal(quoted(relation))}, ref_entity_domain => '{domain}'"
    try:
        return asker.rows(f"select * from table({function}({arguments}))")
    except UnansweredError:
        raise
    except GovError as error:
        raise DeniedError(f"{str(error).rstrip('.')}. This needs {_MASKS} and {_ROWS}") from None


def future_grants(by_place: Mapping[Relation, list[Row]], relation: Relation, kind: str) -> tuple[Relation, list[Row]]:
    """Where a schema has any for this kind of object, those of its database do not count."""
    schema, database = relation._replace(table=""), Relation(relation.database, "", "")
    for place in (schema, database):
        if rows := [row for row in by_place[place] if row["grant_on"].replace("_", " ") == kind]:
            return place, rows
    return schema, []


def _row_policy(name: str) -> RowPolicy:
    return RowPolicy(
        f"the row access policy {name}", rf"\b(?:add|with)\s+row\s+access\s+policy\s+\S*?{name_pattern(name)}"
    )


def _mask(row: Row, tagged_from_above: Set[tuple[str, str]]) -> Mask:
    policy = Relation(row["policy_db"], row["policy_schema"], row["policy_name"])
    column, tag = row["ref_column_name"], row.get("tag_name")
    return Mask(column, policy, row["policy_status"], bool(tag), is_inherited=(column, tag) in tagged_from_above)
