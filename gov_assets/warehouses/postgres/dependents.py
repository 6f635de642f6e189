"""The views and row policies that PostgreSQL drops with a table, and the statements that make them again."""

import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

from gov_assets.model.project import Relation
from gov_assets.model.readers import DependentView
from gov_assets.warehouses.names import literal, quoted
from gov_assets.warehouses.postgres.connection import for_each, oid_of

# The comment on a row policy that a hook of the model has created.
MADE_BY_HOOK = "Created by a hook of the dbt model."
GRANTEE = "case when acl.grantee = 0 then 'public' else acl.grantee::regrole::text end"

_OPTION = "case when acl.is_grantable then ' with grant option' else '' end"
_DEEPEST = 200
# The table at depth 0, and the views on it, each with its shortest and its longest way there.
_ABOVE = """
with recursive ways (oid, depth) as (
  select to_regclass({name})::oid, 0
  union
  select r.ev_class, depth + 1 from ways
  join pg_depend d on d.refobjid = ways.oid and d.refclassid = 'pg_class'::regclass
    and d.classid = 'pg_rewrite'::regclass
  join pg_rewrite r on r.oid = d.objid and r.ev_type = '1' and r.ev_class <> ways.oid
  where depth < {depth}
), above as (select oid, min(depth) as nearest, max(depth) as farthest from ways group by oid)
"""
_VIEWS = f"""
select c.oid, n.nspname::text, c.relname::text, c.relkind::text, nearest = 1, farthest, array(
  select statement from (
    select 1, format('create %s %s %s as %s', case c.relkind when 'm' then v.kind else 'or replace view' end, v.name,
      'with (' || array_to_string(c.reloptions, ', ') || ')', rtrim(pg_get_viewdef(c.oid), ';'))
    union all
    select 2, format('grant %s on %s to %s%s', acl.privilege_type, v.name, {GRANTEE}, {_OPTION})
    from aclexplode(c.relacl) acl where acl.grantee <> c.relowner
    union all
    select 2, format('grant %s (%I) on %s to %s%s', acl.privilege_type, a.attname, v.name, {GRANTEE}, {_OPTION})
    from pg_attribute a, aclexplode(a.attacl) acl where a.attrelid = c.oid
    union all
    select 2, format('comment on %s is %L',
      coalesce('column ' || v.name || '.' || quote_ident(a.attname), v.kind || ' ' || v.name), d.description)
    from pg_description d left join pg_attribute a on a.attrelid = d.objoid and a.attnum = d.objsubid
    where d.classoid = 'pg_class'::regclass and d.objoid = c.oid
    union all
    select 2, pg_get_triggerdef(t.oid) from pg_trigger t where t.tgrelid = c.oid and not t.tgisinternal
    union all
    select 3, format('alter %s %s owner to %s', v.kind, v.name, c.relowner::regrole)
  ) steps (position, statement) order by position)
from above join pg_class c using (oid) join pg_namespace n on n.oid = c.relnamespace,
  lateral (select format('%I.%I', n.nspname, c.relname) as name,
    case c.relkind when 'm' then 'materialized view' else 'view' end as kind) v
where nearest > 0
"""
# The table's own policies, and those of other tables whose condition reads the table or a view on it.
_POLICIES = """
select p.oid, n.nspname::text, c.relname::text, 'policy ' || p.polname, c.oid = to_regclass({name}), 1000, array[
  format('create policy %I on %I.%I as %s for %s to %s %s %s', p.polname, n.nspname, c.relname,
    case when p.polpermissive then 'permissive' else 'restrictive' end,
    case p.polcmd when 'r' then 'select' when 'a' then 'insert' when 'w' then 'update' when 'd' then 'delete'
      else 'all' end,
    (select string_agg(case when r = 0 then 'public' else r::regrole::text end, ', ') from unnest(p.polroles) r),
    'using (' || pg_get_expr(p.polqual, c.oid) || ')', 'with check (' || pg_get_expr(p.polwithcheck, c.oid) || ')'),
  format('comment on policy %I on %I.%I is %L', p.polname, n.nspname, c.relname, obj_description(p.oid, 'pg_policy'))]
from pg_policy p join pg_class c on c.oid = p.polrelid join pg_namespace n on n.oid = c.relnamespace
where p.oid in (
  select objid from pg_depend join above on above.oid = refobjid
  where classid = 'pg_policy'::regclass and refclassid = 'pg_class'::regclass)
union all
select c.oid, '', '', 'switch', true, 1001, array[format('alter table %s %s row level security', {name}, switch)]
from pg_class c, lateral (values ('enable', c.relrowsecurity), ('force', c.relforcerowsecurity)) s (switch, is_on)
where c.oid = to_regclass({name}) and is_on
"""


class Dependent(NamedTuple):
    oid: int
    schema: str
    table: str
    # `v` or `m` for a view or a materialized one, `policy NAME`, or `switch` for ENABLE or FORCE ROW LEVEL SECURITY.
    kind: str
    # A view that reads the table itself, or a policy of the table itself.
    is_direct: bool
    # Everything comes after what it reads.
    position: int
    # The first creates it.
    statements: list[str]

    @property
    def is_view(self) -> bool:
        return self.kind in ("v", "m")

    @property
    def is_own_policy(self) -> bool:
        return self.is_direct and self.kind.startswith("policy ")

    @property
    def dropping(self) -> str:
        name = quoted([self.schema, self.table])
        if self.is_view:
            return f"drop view if exists {name} cascade"
        return f"drop policy if exists {quoted([self.kind.removeprefix('policy ')])} on {name}"

    @property
    def is_made_by_hook(self) -> bool:
        return MADE_BY_HOOK in self.statements[-1]

    def as_lost(self, table: Relation, why: str) -> DependentView:
        return DependentView(Relation(table.database, self.schema, self.table), self.statements[0], why)


def read(rows: Callable[[str], list[Any]], table: Relation) -> list[Dependent]:
    return [Dependent(*row) for row in rows(reading(table, only_direct=False))]


def reading(table: Relation, only_direct: bool) -> str:
    name = literal(quoted(table[1:]))
    above = _ABOVE.format(name=name, depth=1 if only_direct else _DEEPEST)
    return f"{above} {_VIEWS} union all {_POLICIES.format(name=name)} order by 6, 1"


def locking(table: Relation, timeout_ms: int | None) -> str:
    """Locks the views on the table and then the table, as a reader does. The other order ends in deadlocks.

    LOCK on a view would lock all its tables too. Giving a view the owner that it has locks the view alone.
    """
    above = _ABOVE.format(name=literal(quoted(table[1:])), depth=1)
    locks = f"""{above}
        select format('alter table %s owner to %s', c.oid::regclass, c.relowner::regrole)
        from above join pg_class c using (oid) where pg_has_role(c.relowner, 'usage') order by nearest desc, c.oid"""
    timeout = "usual" if timeout_ms is None else f"'{timeout_ms}'"
    return "do " + literal(f"""
        declare s text; usual text := current_setting('lock_timeout');
        begin
          perform set_config('lock_timeout', {timeout}, true);
          for s in {locks} loop execute s; end loop;
          perform set_config('lock_timeout', usual, true);
        end""")


def moving(table: Relation, to: Relation) -> str:
    """By way of a name that is free in both schemas."""
    passing = quoted([f"gov_moving_{secrets.token_hex(6)}"])
    steps = (
        f"alter table {quoted(table[1:])} rename to {passing}",
        f"alter table {quoted([table.schema])}.{passing} set schema {quoted([to.schema])}",
        f"alter table {quoted([to.schema])}.{passing} rename to {quoted([to.table])}",
    )
    return "; ".join(steps)


def dropping(table: Relation) -> str:
    kind = "case relkind when 'v' then 'view' when 'm' then 'materialized view' else 'table' end"
    return for_each(
        f"select format('drop %s %s cascade', {kind}, oid::regclass) from pg_class where oid = {oid_of(table)}"
    )


def granting_defaults(table: Relation) -> str:
    """What a table that was made in this schema would have been granted."""
    return for_each(f"""
        select format('grant %s on %s to %s%s', acl.privilege_type, c.oid::regclass, {GRANTEE}, {_OPTION})
        from pg_class c join pg_default_acl on defaclrole = c.relowner and defaclnamespace in (0, c.relnamespace),
          aclexplode(defaclacl) acl
        where c.oid = {oid_of(table)} and defaclobjtype = 'r' and acl.grantee <> c.relowner""")


def taking_over(old: Relation, new: Relation) -> str:
    """Gives a table the grants and the comment of another."""
    return for_each(f"""
        select format('grant %s on %s to %s%s', acl.privilege_type, {oid_of(new)}, {GRANTEE}, {_OPTION})
        from pg_class c, aclexplode(c.relacl) acl where c.oid = {oid_of(old)} and acl.grantee <> c.relowner
        union all
        select format('grant %s (%I) on %s to %s%s', acl.privilege_type, a.attname, {oid_of(new)}, {GRANTEE}, {_OPTION})
        from pg_attribute a, aclexplode(a.attacl) acl where a.attrelid = {oid_of(old)}
          and a.attname in (select attname from pg_attribute where attrelid = {oid_of(new)} and not attisdropped)
        union all
        select format('comment on table %s is %L', {oid_of(new)}, obj_description({oid_of(old)}, 'pg_class'))""")


def revoking_all(table: Relation) -> str:
    """Takes back what default privileges have granted."""
    return for_each(f"""
        select distinct format('revoke all on %s from %s', c.oid::regclass, {GRANTEE})
        from pg_class c,
          lateral (select c.relacl union all select attacl from pg_attribute where attrelid = c.oid) a (l),
          aclexplode(l) acl
        where c.oid = {oid_of(table)} and acl.grantee <> c.relowner""")
