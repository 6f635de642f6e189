"""Asks a warehouse how it defines the views and routines that a node uses, and that are no nodes themselves.

A name has up to three parts, in the letter case in which the warehouse compares them. A name that the warehouse does
not know, or does not tell about, is left out of the answer.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from typing import Any

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.model.table import Definition
from gov_assets.warehouses.names import quoted

Names = Set[tuple[str, ...]]
Ask = Callable[[str, Sequence[Any]], Iterable[Sequence[Any]]]
Get = Callable[[Relation], dict[str, Any]]

# A partition shows rows of its parent, and a parent those of its children. An extension's functions read no model.
_POSTGRES = """
select n.nspname::text, c.relname::text, pg_get_viewdef(c.oid), false, array[]::text[], array[]::text[]
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relkind in ('v', 'm') and c.relname = any(%s) and n.nspname not in ('pg_catalog', 'information_schema')
union all
select n.nspname::text, c.relname::text, format('select * from %%I.%%I', m.nspname, other.relname), false, null, null
from pg_inherits i
  cross join lateral (values (i.inhrelid, i.inhparent), (i.inhparent, i.inhrelid)) as pair (one, other)
  join pg_class c on c.oid = pair.one join pg_namespace n on n.oid = c.relnamespace
  join pg_class other on other.oid = pair.other join pg_namespace m on m.oid = other.relnamespace
where c.relname = any(%s) and c.relkind in ('r', 'p', 'f')
union all
select n.nspname::text, p.proname::text,
  coalesce(nullif(p.prosrc, ''), substring(pg_get_functiondef(p.oid) from '\\n(?:BEGIN ATOMIC|RETURN)\\s(.*)')), true,
  array(select name from unnest(p.proargnames, p.proargmodes) as given (name, mode) where mode in ('o', 'b', 't'))
  || array(select attname::text from pg_attribute join pg_type t on t.typrelid = attrelid
           where t.oid = p.prorettype and attnum > 0 and not attisdropped order by attnum),
  array(select name from unnest(p.proargnames, p.proargmodes) as given (name, mode)
        where p.prokind = 'p' or coalesce(mode, 'i') in ('i', 'b', 'v'))
from pg_proc p join pg_namespace n on n.oid = p.pronamespace join pg_language l on l.oid = p.prolang
where lower(p.proname) = any(%s) and l.lanname not in ('c', 'internal') and n.nspname <> 'pg_catalog'
  and not exists (select from pg_depend d where (d.classid, d.objid, d.deptype) = (p.tableoid, p.oid, 'e'))
"""
_DUCKDB_VIEWS = """
select database_name, schema_name, view_name, sql from duckdb_views()
where not internal and list_contains(?, lower(view_name))
"""
_DUCKDB_MACROS = """
select database_name, schema_name, function_name, macro_definition from duckdb_functions()
where not internal and macro_definition is not null and list_contains(?, lower(function_name))
"""
_SNOWFLAKE = {
    "views": ("table", "view_definition"),
    "functions": ("function", "function_definition"),
    "procedures": ("procedure", "procedure_definition"),
}


def _last(names: Names) -> list[str]:
    return sorted({name[-1] for name in names})


def in_postgres(ask: Ask, tables: Names, routines: Names) -> list[Definition]:
    found = ask(_POSTGRES, (_last(tables), _last(tables), [name.lower() for name in _last(routines)]))
    return [
        Definition((schema, name), sql, is_routine, columns=tuple(columns or ()), parameters=tuple(parameters or ()))
        for schema, name, sql, is_routine, columns, parameters in found
        if sql
    ]


def in_duckdb(ask: Ask, tables: Names, routines: Names) -> list[Definition]:
    asked = ((_DUCKDB_VIEWS, tables, False), (_DUCKDB_MACROS, routines, True))
    return [
        Definition(tuple(name), sql, is_routine)
        for query, names, is_routine in asked
        for *name, sql in (ask(query, [_last(names)]) if names else ())
    ]


def in_snowflake(
    rows: Callable[[str], list[dict[str, Any]]], literal: Callable[[str], str], tables: Names, routines: Names
) -> Iterator[Definition]:
    """Only the owner of a secure view or function is shown its definition."""
    for catalog, (word, column) in _SNOWFLAKE.items():
        names = tables if catalog == "views" else routines
        for database in sorted({name[:-2] for name in names}):
            listed = ", ".join(map(literal, _last({name for name in names if name[:-2] == database})))
            place = ".".join([*([quoted(database)] if database else []), "information_schema", catalog])
            with suppress(GovError):
                query = f"select {word}_catalog, {word}_schema, {word}_name, {column} from {place}"
                for *name, sql in map(dict.values, rows(f"{query} where {word}_name in ({listed})")):
                    yield from [Definition(tuple(name), sql, catalog != "views")] if sql else ()


def in_bigquery(get_table: Get, get_routine: Get, project: str, tables: Names, routines: Names) -> Iterator[Definition]:
    """A clone and a snapshot hold the rows of their base table."""
    for name, is_routine in sorted({(name, False) for name in tables} | {(name, True) for name in routines}):
        if len(name) == 1 or not re.fullmatch(r"[\w\- ]+", "".join(name[-2:])):
            continue
        relation = Relation(*(project, *name)[-3:])
        with suppress(GovError):
            found = get_routine(relation) if is_routine else get_table(relation)
            view = found.get("view") or found.get("materializedView") or {}
            base = (found.get("cloneDefinition") or found.get("snapshotDefinition") or {}).get("baseTableReference")
            copied = base and "select * from `{projectId}.{datasetId}.{tableId}`".format(**base)
            if sql := found.get("definitionBody") or view.get("query") or copied:
                parameters = tuple(argument.get("name", "") for argument in found.get("arguments", ()))
                yield Definition(tuple(relation), sql, is_routine, parameters=parameters)
