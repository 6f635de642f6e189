"""Publishing on Snowflake: a tested table is cloned into place, where the clone is what dbt would have made."""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.warehouses.base import DeniedError, NotFoundError
from gov_assets.warehouses.candidates import KeptTable, Listed, mark_in
from gov_assets.warehouses.names import quoted, split, stored
from gov_assets.warehouses.snowflake.asking import Asker, Row, literal
from gov_assets.warehouses.snowflake.readers import policy_references
from gov_assets.warehouses.store import UNLISTED_POLICIES, Settings, Standing, Store

# The privilege, the kind of grantee, its name, and whether it may pass the privilege on.
_Grant = tuple[str, str, str, bool]

_OTHER_KINDS = ("is_dynamic", "is_iceberg", "is_hybrid", "is_external", "is_event")
_ROLES = ("ROLE", "DATABASE_ROLE", "USER")
# Only dbt's own statement gives the live table these.
_OF_LIVE_TABLE = (
    "copy_grants",
    "copy_tags",
    "row_access_policy",
    "table_tag",
    "change_tracking",
    "cluster_by",
    "automatic_clustering",
)


class SnowflakeStore(Store):
    copies_protections = True

    def __init__(self, asker: Callable[[], AbstractContextManager[Asker]], alike: set[Relation]) -> None:
        """`alike` has the live schemas in which a new table is like one in their candidate schema. Stores share it."""
        self._asker = asker
        self._alike = alike
        self._role = cache(lambda: str(self.rows("select current_role()")[0][0]))

    def _ask(self, sql: str) -> list[Row]:
        """Without a time limit of ours: a clone of a large table takes minutes."""
        with self._asker() as asker:
            return asker.rows(sql, seconds=None)

    def rows(self, sql: str) -> list[Any]:
        return [tuple(row.values()) for row in self._ask(sql)]

    def row_key(self, columns: Sequence[str], types: Mapping[str, str] = {}) -> str:
        return f"hash({self.column_list(columns)})"

    def prepare(self, candidates: Relation, live: Relation) -> str | None:
        """Future grants on the database's schemas would open it, so whatever it has is revoked."""
        name = quoted(candidates)
        try:
            try:
                grants = self._grants(f"schema {name}")
            except NotFoundError:
                self._ask(f"create schema if not exists {name}")
                grants = self._grants(f"schema {name}")
            for grant in (grant for grant in grants if grant[1:3] != ("ROLE", self._role())):
                self._ask(f"revoke {grant[0]} on schema {name} from {_grantee(grant)}")
        except (DeniedError, NotFoundError) as error:
            return f"dbt's role may not create or own the schema {candidates.schema} ({error})"
        with suppress(GovError):
            wanted = self._collation(live)
            if wanted != self._collation(candidates):
                self._ask(f"alter schema {name} set default_ddl_collation = {literal(wanted)}")
            self._alike.add(live)
        return None

    def _collation(self, schema: Relation) -> str:
        found = self._ask(f"show parameters like 'DEFAULT_DDL_COLLATION' in schema {quoted(schema)}")
        return next((str(row["value"] or "") for row in found), "")

    def listing(self, schemas: Set[Relation]) -> list[Listed]:
        listed = []
        for schema in sorted(schemas):
            with suppress(NotFoundError):
                found = self._ask(f"show objects like '%' in schema {quoted(schema)}")
                listed += [Listed(schema._replace(table=r["name"]), r["kind"] == "VIEW", r["comment"]) for r in found]
        return listed

    def look(self, table: Relation) -> Standing | None:
        """A view counts as nothing."""
        with self._asker() as asker:
            entry = asker.entry(table, of="tables")
        if entry is None:
            return None
        kind = "special table" if any(entry.get(key) == "Y" for key in _OTHER_KINDS) else "table"
        rows = None if entry["rows"] is None else int(entry["rows"])
        size, created = int(entry["bytes"] or 0), str(entry.get("created_on"))
        return Standing(kind, rows, size=size, details=entry, identity=created, last_change=f"{created} {rows} {size}")

    def columns(self, table: Relation) -> Mapping[str, str]:
        return {row["name"]: row["type"] for row in self._ask(f"describe table {quoted(table)}")}

    def generated_by_sequence(self, table: Relation) -> Sequence[str]:
        found = self._ask(f"describe table {quoted(table)}")
        return [row["name"] for row in found if "nextval" in str(row.get("default")).lower()]

    def settings_to_leave_out(self, settings: Settings, may_go_live: bool) -> Sequence[str]:
        return _OF_LIVE_TABLE

    def copy(self, table: Relation, standing: Standing, to: Relation, where: Sequence[str] = ("true",)) -> None:
        self._ask(f"create {_kind(standing)} {quoted(to)} clone {quoted(table)}")

    def can_put_in_place(self, live: Relation, settings: Settings, has_constraints: bool) -> bool:
        is_plain = not (has_constraints or any(settings.get(key) for key in _OF_LIVE_TABLE))
        return is_plain and live._replace(table="") in self._alike

    def put_in_place(self, staged: Relation, standing: Standing, to: Relation, settings: Settings) -> Sequence[str]:
        self._ask(f"create or replace {_kind(standing)} {quoted(to)} clone {quoted(staged)}")
        return ()

    def protections(self, table: Relation) -> Mapping[str, str | None]:
        masked = (row["name"] for row in self._ask(f"describe table {quoted(table)}") if row.get("policy name"))
        found: dict[str, str | None] = {f"the mask on {name}": name for name in masked}
        try:
            # GET_DDL shows the table's owner a row access policy, even without the right to list policies.
            definition = self.rows(f"select get_ddl('table', {literal(quoted(table))})")[0][0]
        except GovError as error:
            raise GovError(f"nothing was rolled back, because {table} may have a row access policy: {error}") from error
        if "WITH ROW ACCESS POLICY" in definition:
            found["a row access policy"] = None
        try:
            with self._asker() as asker:
                references = policy_references(asker, table, is_view=False)
        except DeniedError:
            # A role without the right gets this for the version too. For the live table alone, it stops a rollback.
            return found | {UNLISTED_POLICIES: None}
        for row in references:
            column = row["ref_column_name"] or None
            found[f"the policy {row['policy_name']} on {column or 'its rows'}"] = column
        return found

    def restore(self, version: KeptTable, live: Relation, replaced: KeptTable) -> None:
        old, new = self.look(version.relation), self.look(live)
        if old is None or new is None:
            raise GovError(f"{live if old else version.relation} is gone")
        grants = self._grants(f"table {quoted(live)}")
        # After an earlier try, the live table may have the version's mark.
        comment = "" if mark_in(new.details["comment"]) else new.details["comment"] or ""
        # Snowflake's docs can be read either way on whose grants a clone takes, so both tables have the same.
        self._give({grant for grant in grants if grant[1] in _ROLES}, version.relation)
        self._ask(f"create or replace {_kind(old)} {quoted(live)} clone {quoted(version.relation)} copy grants")
        self._give(grants, live)
        self._ask(f"comment on table {quoted(live)} is {literal(comment)}")
        # A clone starts with its automatic clustering suspended.
        if new.details.get("automatic_clustering") == "ON" and old.details.get("cluster_by"):
            self._ask(f"alter table {quoted(live)} resume recluster")
        self.drop(version)

    def _grants(self, on: str) -> set[_Grant]:
        rows = (row for row in self._ask(f"show grants on {on}") if row["privilege"] != "OWNERSHIP")
        return {
            (row["privilege"], row["granted_to"], row["grantee_name"], str(row.get("grant_option")).lower() == "true")
            for row in rows
        }

    def _give(self, wanted: set[_Grant], table: Relation) -> None:
        name = f"table {quoted(table)}"
        found = self._grants(name)
        for grant in sorted(found - wanted):
            self._ask(f"revoke {grant[0]} on {name} from {_grantee(grant)}")
        for grant in sorted(wanted - found):
            self._ask(f"grant {grant[0]} on {name} to {_grantee(grant)}{' with grant option' * grant[3]}")

    def mark(self, kept: KeptTable) -> None:
        kind = "view" if kept.is_view else "table"
        self._ask(f"comment on {kind} {quoted(kept.relation)} is {literal(kept.mark.as_comment())}")

    def rename(self, kept: KeptTable, to: Relation) -> None:
        """A name without its schema would move it to the session's."""
        self._ask(f"alter {'view' if kept.is_view else 'table'} {quoted(kept.relation)} rename to {quoted(to)}")


def _kind(standing: Standing) -> str:
    return "transient table" if standing.details["kind"] == "TRANSIENT" else "table"


def _grantee(grant: _Grant) -> str:
    """SHOW GRANTS puts some names in quotes, and leaves others as they are stored."""
    _, kind, name, _ = grant
    parts = [name] if kind in ("ROLE", "USER") else split(name)
    return f"{kind.replace('_', ' ')} {quoted(stored(part, str) for part in parts)}"
