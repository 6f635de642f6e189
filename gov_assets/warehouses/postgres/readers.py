"""Who can select from a table, by PostgreSQL's own rules. It works on what the catalog has said, with no I/O."""

from collections.abc import Iterable, Iterator
from functools import cache

from gov_assets.model.project import Relation, reachable
from gov_assets.model.readers import Grant, GrantKind, Readers
from gov_assets.warehouses.postgres.catalog import PUBLIC, Roles, Table, Tables, ViewRead

_READS_ALL = "pg_read_all_data"


class Privileges:
    """`public` stands here for a role that has been given nothing."""

    def __init__(self, roles: Roles, tables: Tables) -> None:
        self._roles = roles
        self._tables = tables
        self._everybody = [PUBLIC, *sorted(roles.superusers)]
        self._given = {name: tuple(m.role for m in roles.memberships if m.member == name) for name in roles.superusers}
        inherited, settable = dict[str, list[str]](), dict[str, list[str]]()
        for membership in roles.memberships:
            inherited.setdefault(membership.member, []).extend([membership.role] if membership.inherits else [])
            settable.setdefault(membership.role, []).extend([membership.member] if membership.can_set else [])
        # Whose privileges a role has, and who can SET ROLE to it.
        self._held = {r: reachable([r, PUBLIC], lambda name: inherited.get(name, ())) for r in self._everybody}
        self._actors = {r: reachable([r], lambda name: settable.get(name, ())) for r in self._everybody}
        self._holders = cache(lambda grantee: [role for role in self._everybody if grantee in self._held[role]])
        self._runs = cache(self._can_run)

    def readers(self, oid: int) -> Readers:
        table = self._tables.by_oid[oid]
        return Readers((*self._privileged(table), *self._grants(oid), *self._through_views(oid)), self._given)

    def default_readers(self, table: Table) -> Readers:
        """For a table that is still to be made."""
        schema = str(table.relation._replace(table=""))
        grants = (self._grant(table, name, "default", self._holders(name), on=schema) for name in table.selects)
        return Readers((*self._privileged(table), *grants), self._given)

    def _privileged(self, table: Table) -> Iterator[Grant]:
        yield self._grant(table, table.owner, "owner", self._holders(table.owner), privilege="owner")
        for role in (name for name in self._everybody if self._roles.superusers.get(name)):
            yield self._grant(table, role, "administrator", [role], privilege="superuser", on="the server")

    def _grants(self, oid: int) -> Iterator[Grant]:
        table = self._tables.by_oid[oid]
        for grantee, columns in table.selects.items():
            if grantee != table.owner:
                able = [role for role in self._holders(grantee) if self._runs(oid, role)]
                yield self._grant(table, grantee, "column" if columns else "table", able, columns=columns)
        able = [role for role in self._holders(_READS_ALL) if self._runs(oid, role)]
        if (grant := self._grant(table, _READS_ALL, "all-data", able, on="the server")).readers:
            yield grant

    def _through_views(self, oid: int) -> Iterator[Grant]:
        for first in self._tables.read_by.get(oid, ()):
            columns = None if first.may_read_all else first.columns
            for view_oid, path in self._paths(first).items() if columns != () else ():
                view = self._tables.by_oid[view_oid]
                for grantee in dict.fromkeys((view.owner, *view.selects)):
                    if able := [role for role in self._holders(grantee) if self._runs(view_oid, role)]:
                        yield self._grant(view, grantee, "view", able, columns=columns, views=path, first=first)

    def _paths(self, first: ViewRead) -> dict[int, tuple[Relation, ...]]:
        """The view and all those on it, each with the shortest way there."""
        paths: dict[int, tuple[Relation, ...]] = {first.reader: (self._tables.by_oid[first.reader].relation,)}
        order = [first.reader]
        for oid in order:
            for read in self._tables.read_by.get(oid, ()):
                if read.reader not in paths and (read.columns or read.may_read_all):
                    paths[read.reader] = (*paths[oid], self._tables.by_oid[read.reader].relation)
                    order.append(read.reader)
        return paths

    def _can_run(self, oid: int, role: str) -> bool:
        """Whether a query of it passes the checks on all that is below it. Only a view has any."""
        by_oid, reads = self._tables.by_oid, self._tables.reads

        def below(key: int) -> list[ViewRead]:
            return reads.get(key, []) if by_oid[key].kind == "v" else []

        views = reachable([oid], lambda key: (read.table for read in below(key)))
        return all(
            self._may_select(role if by_oid[key].is_invoker else by_oid[key].owner, read)
            for key in views
            for read in below(key)
        )

    def _may_select(self, role: str, read: ViewRead) -> bool:
        held = self._held[role]
        granted = [columns for name, columns in self._tables.by_oid[read.table].selects.items() if name in held]
        if self._roles.superusers.get(role) or _READS_ALL in held or None in granted:
            return True
        return bool(granted) and {name for columns in granted for name in columns or ()} >= set(read.columns)

    def _escapes_policies(self, role: str, table: Table, first: ViewRead | None) -> bool:
        """Whether row security is on and does not limit the role. `first` is the view that reads the table, if any."""
        if first:
            view, table = self._tables.by_oid[first.reader], self._tables.by_oid[first.table]
            role = role if view.is_invoker else view.owner
        is_exempt_owner = table.owner in self._held[role] and not table.forces_row_security
        is_through_parent = bool(first and first.is_inheritance)
        return table.has_row_security and (role in self._roles.unlimited or is_exempt_owner or is_through_parent)

    def _may_use(self, role: str, schema: str) -> bool:
        users = self._roles.schema_users.get(schema, set()) | {_READS_ALL}
        return bool(self._roles.superusers.get(role)) or not users.isdisjoint(self._held[role])

    def _grant(
        self,
        table: Table,
        grantee: str,
        kind: GrantKind,
        roles: Iterable[str],
        *,
        privilege: str = "select",
        on: str | None = None,
        columns: tuple[str, ...] | None = None,
        views: tuple[Relation, ...] = (),
        first: ViewRead | None = None,
    ) -> Grant:
        """`roles` can use the grant if they may use the schema, and so can whoever may become one of them."""
        roles, schema = list(roles), table.relation.schema
        # A schema that dbt is still to make has no grants yet, and a hook may add them.
        is_new = schema not in self._roles.schema_users
        able = [role for role in roles if is_new or self._may_use(role, schema)]
        readers, note = self._acting_as(able), ""
        if grantee not in readers and not grantee.startswith("pg_"):
            note = f"it lacks USAGE on the schema {schema}" if grantee in roles else "the view may not read its tables"
        return Grant(
            grantee=grantee,
            kind=kind,
            privilege=privilege,
            on=on or str(table.relation),
            readers=readers,
            unlimited=self._acting_as([role for role in able if self._escapes_policies(role, table, first)]),
            columns=columns,
            views=views,
            note=note,
        )

    def _acting_as(self, roles: list[str]) -> tuple[str, ...]:
        """These roles, and whoever may become one of them."""
        actors = {PUBLIC} if PUBLIC in roles else {actor for role in roles for actor in self._actors[role]}
        return tuple(sorted(actor for actor in actors if not actor.startswith("pg_")))
