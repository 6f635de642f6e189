"""What PostgreSQL's catalog says about roles, tables and views. Every role may read it, unlike information_schema."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gov_assets.model.project import Relation

PUBLIC = "public"
GRANTEE = "case when acl.grantee = 0 then 'public' else pg_get_userbyid(acl.grantee)::text end"

FIND = """
select wanted.position, c.oid
from unnest(%s::text[], %s::text[]) with ordinality as wanted (schema, name, position)
join pg_namespace n on n.nspname = wanted.schema::name
join pg_class c on c.relnamespace = n.oid and c.relname = wanted.name::name and c.relkind in ('r', 'p', 'v', 'm', 'f')
"""
_ROLES = "select rolname::text, rolsuper, rolbypassrls from pg_roles"
# From version 16 a membership has options of its own. Before that, the member's INHERIT counts.
_MEMBERSHIPS = """
select r.rolname::text, pg_get_userbyid(m.roleid)::text,
  coalesce((to_jsonb(m) ->> 'inherit_option')::bool, r.rolinherit), coalesce((to_jsonb(m) ->> 'set_option')::bool, true)
from pg_auth_members m join pg_roles r on r.oid = m.member
union all
select r.rolname::text, 'pg_database_owner',
  r.rolinherit or current_setting('server_version_num')::int >= 160000, true
from pg_database d join pg_roles r on r.oid = d.datdba
where d.datname = current_database()
"""
_SCHEMA_USERS = f"""
select n.nspname::text, {GRANTEE}
from pg_namespace n, aclexplode(coalesce(n.nspacl, acldefault('n', n.nspowner))) acl
where acl.privilege_type = 'USAGE'
"""
# A reference to a whole row, as in `to_json(t)`, leaves no dependency on a column, and shows only in the view's tree.
_READS = """
select r.ev_class, d.refobjid, array_remove(array_agg(distinct a.attname::text), null),
  (select w.ev_action::text like '%%:varattno 0 %%' from pg_rewrite w where w.oid = r.oid), false
from pg_rewrite r
join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = r.oid and d.refclassid = 'pg_class'::regclass
join pg_class c on c.oid = d.refobjid and c.relkind in ('r', 'p', 'v', 'm', 'f')
left join pg_attribute a on a.attrelid = d.refobjid and a.attnum = d.refobjsubid
where r.ev_type = '1' and d.refobjid <> r.ev_class and {} = any(%(oids)s::oid[])
group by r.oid, 1, 2
"""
_READS_BY = _READS.format("r.ev_class")
_READS_OF = f"""{_READS.format("d.refobjid")}
union all
select inhparent, inhrelid, '{{}}', true, true from pg_inherits where inhrelid = any(%(oids)s::oid[])
"""
_RELATIONS = """
select c.oid, current_database()::text, n.nspname::text, c.relname::text, c.relkind::text,
  pg_get_userbyid(c.relowner)::text,
  coalesce((select option_value::bool from pg_options_to_table(c.reloptions) where option_name = 'security_invoker'),
    false),
  c.relrowsecurity, c.relforcerowsecurity
from pg_class c join pg_namespace n on n.oid = c.relnamespace where c.oid = any(%s::oid[])
"""
_SELECTS = f"""
select c.oid, {GRANTEE}, null from pg_class c, aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) acl
where c.oid = any(%(oids)s::oid[]) and acl.privilege_type = 'SELECT'
union all
(select a.attrelid, {GRANTEE}, a.attname::text from pg_attribute a, aclexplode(a.attacl) acl
where a.attrelid = any(%(oids)s::oid[]) and acl.privilege_type = 'SELECT' and a.attnum > 0 and not a.attisdropped
order by a.attnum)
"""


class Membership(NamedTuple):
    member: str
    role: str
    inherits: bool
    can_set: bool


class ViewRead(NamedTuple):
    """A view on a table, or a parent table on one that inherits from it."""

    reader: int
    table: int
    columns: tuple[str, ...]
    may_read_all: bool
    is_inheritance: bool


@dataclass
class Table:
    relation: Relation
    # As `relkind`: `v` is a view, and `m` a materialized one.
    kind: str
    owner: str
    # A view that reads with the rights of whoever queries it.
    is_invoker: bool = False
    has_row_security: bool = False
    # Its row policies limit its owner too.
    forces_row_security: bool = False
    # The columns that each grantee may select. None stands for all.
    selects: dict[str, tuple[str, ...] | None] = field(default_factory=dict)


class Roles(NamedTuple):
    # Whether each is a superuser.
    superusers: Mapping[str, bool]
    memberships: list[Membership]
    schema_users: Mapping[str, set[str]]
    # Those that no row policy limits: superusers, and roles with BYPASSRLS.
    unlimited: set[str]


class Tables(NamedTuple):
    by_oid: dict[int, Table]
    # By the oid of the view, and by that of what it reads.
    reads: dict[int, list[ViewRead]]
    read_by: dict[int, list[ViewRead]]


def rows(cursor: Any, sql: str, parameters: Any = None) -> list[Any]:
    cursor.execute(sql, parameters)
    return list(cursor.fetchall())


def find(cursor: Any, relations: Iterable[Relation]) -> dict[Relation, int]:
    """The oid of each that exists."""
    wanted = list(dict.fromkeys(relations))
    found = rows(cursor, FIND, ([r.schema for r in wanted], [r.table for r in wanted]))
    return {wanted[position - 1]: oid for position, oid in found}


def read_roles(cursor: Any) -> Roles:
    schema_users: dict[str, set[str]] = {}
    for schema, grantee in rows(cursor, _SCHEMA_USERS):
        schema_users.setdefault(schema, set()).add(grantee)
    roles, memberships = rows(cursor, _ROLES), [Membership(*row) for row in rows(cursor, _MEMBERSHIPS)]
    unlimited = {name for name, is_superuser, bypasses in roles if is_superuser or bypasses}
    return Roles({name: is_superuser for name, is_superuser, _ in roles}, memberships, schema_users, unlimited)


def read_tables(cursor: Any, oids: Iterable[int]) -> Tables:
    """These, the views on them, and all that those views read."""
    tables = Tables({}, {}, {})
    above, upwards = _follow(cursor, _READS_OF, set(oids), lambda read: read.reader)
    below, downwards = _follow(cursor, _READS_BY, above, lambda read: read.table)
    wanted = list(below)
    for oid, database, schema, name, *rest in rows(cursor, _RELATIONS, (wanted,)):
        tables.by_oid[oid] = Table(Relation(database, schema, name), *rest)
    # Inside a node's transaction there is no one snapshot, so another thread may have dropped a view meanwhile.
    for read in sorted(read for read in upwards if {read.reader, read.table} <= tables.by_oid.keys()):
        tables.read_by.setdefault(read.table, []).append(read)
    for read in sorted(read for read in downwards if {read.reader, read.table} <= tables.by_oid.keys()):
        tables.reads.setdefault(read.reader, []).append(read)
    for oid, grantee, column in rows(cursor, _SELECTS, {"oids": wanted}):
        selects = tables.by_oid[oid].selects if oid in tables.by_oid else {}
        known = selects.get(grantee, ())
        selects[grantee] = None if column is None or known is None else tuple(dict.fromkeys((*known, column)))
    return tables


def _follow(cursor: Any, sql: str, start: set[int], step: Callable[[ViewRead], int]) -> tuple[set[int], list[ViewRead]]:
    """One query for each layer of views. Gives all that was reached, and the reads on the way."""
    reached, layer, reads = set(start), start, list[ViewRead]()
    while layer:
        found = [
            ViewRead(a, b, tuple(columns), *flags) for a, b, columns, *flags in rows(cursor, sql, {"oids": [*layer]})
        ]
        reads += found
        layer = set(map(step, found)) - reached
        reached |= layer
    return reached, reads
