"""Publishing on Snowflake: the live table is replaced by a clone of the tested candidate."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any

from gov_assets.model.project import Relation
from gov_assets.warehouses.base import DeniedError, NotFoundError
from gov_assets.warehouses.candidates import KeptTable
from gov_assets.warehouses.copies import Copies, Listed, Replacement, Standing, Version, digest
from gov_assets.warehouses.names import quoted, split, stored
from gov_assets.warehouses.snowflake.asking import Asker, Row, literal
from gov_assets.warehouses.snowflake.readers import policy_references

# The privilege, the kind of grantee, its name, and whether it may pass the privilege on.
_Grant = tuple[str, str, str, bool]

_OTHER_KINDS = ("is_dynamic", "is_iceberg", "is_hybrid", "is_external", "is_event")
_ROLES = ("ROLE", "DATABASE_ROLE", "USER")


class SnowflakeCopies(Copies):
    def __init__(self, asker: Callable[[], AbstractContextManager[Asker]]) -> None:
        self._asker = asker
        self._streams = cache(self._read_streams)
        self._role = cache(lambda: str(self.rows("select current_role()")[0][0]))

    def _ask(self, sql: str) -> list[Row]:
        with self._asker() as asker:
            return asker.rows(sql)

    def name(self, parts: Sequence[str]) -> str:
        return quoted(parts)

    def rows(self, sql: str) -> list[Any]:
        return [tuple(row.values()) for row in self._ask(sql)]

    def row_key(self, columns: Sequence[str]) -> str:
        return f"hash({', '.join(quoted([column]) for column in columns)})"

    def obstacle_of(self, config: Mapping[str, Any], sources: Sequence[Relation]) -> str | None:
        if stream := next((source for source in sources if source in self._streams(source.database)), None):
            return f"it reads the stream {stream}, whose rows a rejected build would use up"
        return super().obstacle_of(config, sources)

    def _read_streams(self, database: str) -> set[Relation]:
        with suppress(NotFoundError):
            found = self._ask(f"show terse streams in database {quoted([database])}")
            return {Relation(database, row["schema_name"], row["name"]) for row in found}
        return set()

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
        return None

    def listing(self, schema: Relation, starting: str = "") -> list[Listed]:
        found = self._ask(f"show objects like {literal(f'{starting}%')} in schema {quoted(schema[:2])}")
        named = (row for row in found if row["name"].startswith(starting))
        return [Listed(schema._replace(table=row["name"]), row["kind"] == "VIEW", row["comment"]) for row in named]

    def look(self, table: Relation) -> Standing | None:
        with self._asker() as asker:
            entry = asker.entry(table, of="tables")
            if entry is None or any(entry.get(key) == "Y" for key in _OTHER_KINDS):
                other = entry or asker.entry(table)
                kind = "view" if other and other["kind"] == "VIEW" else "special table"
                return (other and Standing(kind, Version(str(other["created_on"]), 0, ""), (), 0, frozenset())) or None
            columns, policies = asker.rows(f"describe table {quoted(table)}"), []
            # A clone has its table's policies, whether or not this role is shown them.
            with suppress(DeniedError):
                policies = policy_references(asker, table, is_view=False)
            (token,) = asker.rows(f"select system$last_change_commit_time({literal(quoted(table))}) as token")
        own = (row for row in policies if not row.get("tag_name"))
        protections = frozenset(f"{row['policy_name']} on {row['ref_column_name'] or 'its rows'}" for row in own)
        definition = digest(columns, sorted(protections), entry["comment"], entry["cluster_by"])
        version = Version(f"{entry['created_on']} {token['token']}", int(entry["rows"] or 0), definition)
        is_masked = any(row.get("policy name") for row in columns) or bool(policies)
        names, size = [row["name"] for row in columns], int(entry["bytes"] or 0)
        grants = self._grants(f"table {quoted(table)}")
        details = entry | {"grants": grants}
        return Standing("table", version, names, size, protections, self._obstacle(entry, grants), is_masked, details)

    def _obstacle(self, entry: Row, grants: set[_Grant]) -> str | None:
        if entry.get("change_tracking") == "ON":
            return "it tracks changes, and a stream or a dynamic table on it would lose them"
        if entry["owner"] != self._role():
            return f"it belongs to the role {entry['owner']}, and a clone would not"
        shared = next((grant for grant in sorted(grants) if grant[1] not in _ROLES), None)
        return f"it is granted to the {shared[1].lower()} {shared[2]}" if shared else None

    def clone(self, table: Relation, standing: Standing, to: Relation) -> None:
        self._ask(f"create {_kind(standing)} {quoted(to)} clone {quoted(table)}")

    def replace(self, replacement: Replacement) -> None:
        candidate, live, new, _, is_clone, config = replacement
        clauses = ["copy tags"] if config.get("copy_tags") and not is_clone else []
        if (grants := _kept_grants(replacement)) is not None:
            # Snowflake's docs can be read either way on whose grants a clone takes, so both tables have the same.
            self._give({grant for grant in grants if grant[1] in _ROLES}, candidate)
            clauses.insert(0, "copy grants")
        self._ask(f"create or replace {_kind(new)} {quoted(live)} clone {quoted(candidate)} {' '.join(clauses)}")

    def finish(self, replacement: Replacement) -> Sequence[str]:
        if (grants := _kept_grants(replacement)) is not None:
            self._give(grants, replacement.live)
        # A clone starts with its automatic clustering suspended.
        clustered = replacement.old if replacement.is_clone else replacement.new
        if clustered and clustered.details.get("automatic_clustering") == "ON":
            self._ask(f"alter table {quoted(replacement.live)} resume recluster")
        return ()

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

    def drop(self, table: Relation, is_view: bool = False) -> None:
        self._ask(f"drop {'view' if is_view else 'table'} if exists {quoted(table)}")

    def mark(self, kept: KeptTable) -> None:
        kind = "view" if kept.is_view else "table"
        self._ask(f"comment on {kind} {quoted(kept.relation)} is {literal(kept.mark.as_comment())}")

    def read_turn(self, table: Relation) -> str | None:
        try:
            return next((str(state) for (state,) in self.rows(f"select state from {quoted(table)}")), "")
        except NotFoundError:
            return None

    def swap_turn(self, table: Relation, old: str | None, new: str) -> bool:
        """Updates of one table run one after the other, so the second finds another text."""
        with suppress(NotFoundError):
            if old is None:
                self._ask(f"create transient table if not exists {quoted(table)} as select ''::varchar as state")
            update = f"update {quoted(table)} set state = {literal(new)} where state = {literal(old or '')}"
            return bool(self.rows(update)[0][0])
        return False


def _kept_grants(replacement: Replacement) -> set[_Grant] | None:
    """None where plain dbt makes a new table, which gets the schema's future grants instead."""
    old = replacement.old
    keeps = replacement.is_clone or replacement.config.get("copy_grants")
    return old.details.get("grants") if old and keeps else None


def _kind(standing: Standing) -> str:
    return "transient table" if standing.details["kind"] == "TRANSIENT" else "table"


def _grantee(grant: _Grant) -> str:
    """SHOW GRANTS puts some names in quotes, and leaves others as they are stored."""
    _, kind, name, _ = grant
    parts = [name] if kind in ("ROLE", "USER") else split(name)
    return f"{kind.replace('_', ' ')} {quoted(stored(part, str) for part in parts)}"
