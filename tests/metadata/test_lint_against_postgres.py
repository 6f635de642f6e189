"""Random migrations run on a real PostgreSQL, and its catalog says which columns lack a policy."""

import random
from collections import Counter
from contextlib import suppress

import psycopg
import pytest

from gov_assets.metadata.postgres.lint import lint
from gov_assets.model.config import Config, PolicyTagsConfig
from tests.support.factories import PII

pytestmark = pytest.mark.slow

SCHEMAS = ["public", "app", '"Other Schema"']
TYPES = ["text", "varchar(9)", "char(2)", "json", "jsonb[]", "text[][]", "int", "uuid", "date[]", "d1", "d2", "d1[]"]
COMMENTS = [
    '\'名前\n%kw_meta_v1%{"mask_policy": "pii"}\'',
    """$c$It's; fine %kw_meta_v1%{"mask_policy": "none"}$c$""",
    """E'a\\n%kw_meta_v1%{"mask_policy": "pii"}'""",
    """'%kw_meta_v1%{"mask_policy": "bad"}'""",
    "'Prose'",
    "null",
]
STATEMENTS = {
    "create table {table} ({column} {type}, {column} {type}, {column} {type})": 14,
    "create table if not exists {table} (id int, {column} {type}) partition by list (id)": 3,
    "create table {table} partition of {old} default": 4,
    "create table {table} ({column} {type}) inherits ({old})": 2,
    "create table {table} (like {old})": 1,
    "create table {table} (like {old} including all)": 2,
    "create table {table} as select * from {old}": 1,
    "alter table {old} add column if not exists {column} {type}, add {column} {type}": 6,
    "do $$ begin alter table {old} add {column} {type}; end $$": 2,
    "alter table {old} alter {column} type {type} using null": 6,
    "alter table {old} drop column {column}": 4,
    "alter table only {old} drop column {column}": 2,
    "alter table {old} rename {column} to {column}": 6,
    "alter table {old} rename to {name}": 3,
    "alter table {old} set schema {schema}": 2,
    "alter table {old} detach partition {old}": 6,
    "alter table {old} no inherit {old}": 6,
    "comment on column {old}.{column} is {comment}": 40,
    "drop table {old} cascade": 1,
    "create domain {domain} as {type}": 6,
    "create type {domain} as enum ('a')": 1,
    "alter domain {domain} rename to {domain}": 1,
    "drop domain {domain} cascade": 1,
    "set search_path = {schema}, public": 2,
    "alter schema app rename to renamed; create schema app": 1,
    "drop schema app cascade; create schema app": 1,
}
FAULTS = """
    with recursive text_type as (
        select oid from pg_type where typname in ('text', 'varchar', 'bpchar', 'json', 'jsonb')
        union select t.oid from pg_type t join text_type b on b.oid in (t.typbasetype, t.typelem)
    )
    select nspname || '.' || relname, attname::text, comment like '%"bad"%'
    from pg_attribute join pg_class c on c.oid = attrelid join pg_namespace n on n.oid = relnamespace,
        coalesce(col_description(attrelid, attnum), '') as comment
    where relkind in ('r', 'p') and nspname !~ '^pg_|^information' and attnum > 0 and not attisdropped
        and (comment like '%"bad"%'
            or comment not like '%mask_policy%' and attinhcount = 0 and atttypid in (select oid from text_type))
"""


def statement(rng, connection):
    existing = [
        row[0] for row in connection.execute("select relid::regclass::text from pg_stat_user_tables order by 1")
    ]
    names = ["t1", "T2", '"T2"', '"t.3"', "t4", "t5"]
    choices = {
        "name": names,
        "table": names + [f"{schema}.{name}" for schema in SCHEMAS for name in names[:2]],
        "old": existing or names,
        "column": ["a", "B", '"B"', '"é ""c"', "d"],
        "schema": SCHEMAS,
        "type": TYPES,
        "domain": ["d1", "d2", "app.d1"],
        "comment": COMMENTS,
    }

    class Draw(dict):
        def __missing__(self, key):
            return rng.choice(choices[key])

    return rng.choices(list(STATEMENTS), STATEMENTS.values())[0].format_map(Draw())


def migrate(rng, connection, folder):
    """Writes the statements that PostgreSQL accepted into files."""
    for number in (1, 2, 10):
        accepted = []
        connection.execute("reset search_path")
        for _ in range(50):
            sql = statement(rng, connection)
            with suppress(psycopg.DatabaseError), connection.transaction():
                connection.execute(sql)
                accepted.append(f"{sql};\n")
        (folder / f"{number}_step.sql").write_text("".join(accepted))


def test_lint_agrees_with_the_catalog(postgres, tmp_path):
    config = Config(policy_tags=PolicyTagsConfig(names={"pii": PII}))
    seen = Counter()
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute('create schema app; create schema "Other Schema"')
        for seed in range(40):
            with connection.transaction(force_rollback=True):
                migrate(random.Random(seed), connection, tmp_path)
                expected = set(connection.execute(FAULTS))
            found = {(f.node, f.column, f.code == "invalid-column-policy") for f in lint([tmp_path], config)}
            assert found == expected, f"seed {seed}: see {tmp_path}"
            seen.update(is_invalid for *_, is_invalid in found)
    assert min(seen[True], seen[False]) > 20
