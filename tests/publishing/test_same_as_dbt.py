"""Two builds of a healthy project on PostgreSQL end the same under gov-dbt as under dbt.

`tests/gate/test_like_dbt.py` also compares the statements of a build in place, on DuckDB.
"""

import re
import secrets
from datetime import date, timedelta

import pytest

from tests.support.shops import Shop, models, with_tests

pytestmark = pytest.mark.slow

PEOPLE = "select id, team, day from {{ ref('people') }}"
STRATEGIES = {name.replace("+", "_"): name for name in ("append", "delete+insert", "merge", "microbatch")}
YESTERDAY = date.today() - timedelta(1)
INCREMENTAL = """
    {{{{ config(materialized='incremental', incremental_strategy='{}', unique_key='id',
      on_schema_change='append_new_columns',
      event_time='day', batch_size='day', begin='{}', indexes=[{{'columns': ['team']}}],
      pre_hook=before_begin("{{{{ note('before') }}}}"), post_hook="{{{{ note('after') }}}}") }}}}
    select id, team, day {{% if is_incremental() %}}, 1 as added {{% endif %}} from {{{{ ref('people') }}}}
"""
FILES = models(
    **{name: INCREMENTAL.format(strategy, YESTERDAY) for name, strategy in STRATEGIES.items()},
    hooked="""
        {{ config(unlogged=true, indexes=[{'columns': ['id'], 'unique': true}], sql_header="set work_mem = '5MB';",
          post_hook=["update {{ this }} set team = upper(team)", "alter table {{ this }} add primary key (id)",
            "insert into raw.log select 'hooked has ' || count(*) from {{ this }}", "call raw.touch('{{ this }}')",
            after_commit("vacuum analyze {{ this }}"), after_commit("{{ note('at last') }}")]) }}
    """
    + PEOPLE,
    contracted="{{ config(contract={'enforced': true}) }} select id, team from {{ ref('hooked') }}",
    viewed="{{ config(materialized='view', post_hook=\"{{ note('view') }}\") }} select * from {{ ref('contracted') }}",
    pivoted="""
        {% set teams = run_query('select distinct team from ' ~ ref('viewed') ~ ' order by 1') if execute else [] %}
        select id, '{{ this }}'::text as name
          {% for row in teams %}, team = '{{ row[0] }}' as is_{{ row[0] }} {% endfor %}
        from {{ ref('viewed') }}
    """,
    stored="{{ config(materialized='materialized_view') }} select id from {{ ref('pivoted') }}",
) | {
    "seeds/people.csv": f"id,team,day\n1,red,{YESTERDAY}\n2,blue,{date.today()}\n",
    "seeds/people.yml": {"seeds": [{"name": "people", "config": {"event_time": "day"}}]},
    "macros/note.sql": "{% macro note(text) %} insert into raw.log values ('{{ text }} {{ this }}') {% endmacro %}",
    "snapshots/history.sql": """
        {% snapshot history %} {{ config(unique_key='id', strategy='check', check_cols='all') }}
        select id, team from {{ ref('merge') }} {% endsnapshot %}
    """,
    "models/tests.yml": with_tests(*STRATEGIES, "hooked", "viewed", "pivoted", store_failures=True),
    "tests/has_its_columns.sql": """
        select 1 where {{ adapter.get_columns_in_relation(ref('viewed')) | length }} <> 2
    """,
    "tests/is_in_the_catalog.sql": """
        select 1 from {{ ref('pivoted') }} where not exists (
          select from information_schema.columns where table_schema = 'shop' and table_name = 'pivoted')
    """,
    "models/contracted.yml": """
        models:
          - name: contracted
            description: Who's in which team of shop.contracted.
            columns:
              - {name: id, data_type: int, description: The key., constraints: [{type: primary_key}],
                 data_tests: [unique]}
              - {name: team, data_type: text, constraints: [{type: check, expression: "team <> ''"}]}
    """,
}
CATALOG = """
    select c.oid::regclass::text, relkind, relpersistence, relowner::regrole::text, obj_description(c.oid),
      array(select acl::text from unnest(relacl) acl order by 1),
      array(select format('%s %s %s', attname, format_type(atttypid, atttypmod), col_description(c.oid, attnum))
        from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped order by attnum),
      array(select regexp_replace(pg_get_indexdef(indexrelid), 'INDEX \\S+', '') from pg_index where indrelid = c.oid
        order by 1),
      array(select pg_get_constraintdef(oid) from pg_constraint where conrelid = c.oid order by 1)
    from pg_class c where relkind in ('r', 'v', 'm') and relnamespace::regnamespace::text like 'shop%' order by 1
"""


def test_tables_rows_grants_indexes_comments_and_side_effects_are_the_same(tmp_path, postgres_server):
    reader, by_default = (f"{name}_{secrets.token_hex(3)}" for name in ("reader", "default"))
    config = {
        "+materialized": "table",
        "+grants": {"select": [reader]},
        "+persist_docs": {"relation": True, "columns": True},
    }
    seen = []
    for program in ("plain_build", "build"):
        shop = Shop(tmp_path / program, FILES, postgres_server, models=config)
        shop.sql("" if seen else f"create role {reader}; create role {by_default}")
        shop.sql(f"""
            alter default privileges in schema shop grant select on tables to {by_default};
            create table raw.log (entry text);
            create procedure raw.touch(name text) language plpgsql as
              $$ begin execute format('update %s set id = id + 10', name); end $$
        """)
        runs = [getattr(shop, program)() for _ in range(2)]
        assert [run.status for run in runs] == [0, 0], runs[0].output + runs[1].output
        tables = shop.everything() | {"shop.history": shop.sql("select id, team from shop.history order by 1")}
        rows = re.sub(r"test_[0-9a-f]{8}", "", repr(sorted(tables.items())))
        seen.append(([run.statuses for run in runs], rows, shop.sql(CATALOG)))

    for plain, gated in zip(*seen, strict=True):
        assert gated == plain
    assert (len(tables["raw.log"]), shop.rows("shop.viewed")) == (22, [(11, "RED"), (12, "BLUE")])
    # A procedure changes the one, and a test of the other reads the catalog.
    assert [(item["code"], item["node"]) for item in runs[1].report["findings"]] == [
        ("built-in-place", f"model.tiny.{name}") for name in ("hooked", "pivoted")
    ]
