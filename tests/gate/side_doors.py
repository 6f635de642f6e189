"""A project full of ways round `ref()`. Each that reads `hr.salaries` has a look-alike that reads `hr.offices`."""

from tests.support.projects import tiny

SECRET = 987654
MICROBATCH = (
    "materialized='incremental', incremental_strategy='microbatch', event_time='day', batch_size='day', "
    "begin=(modules.datetime.datetime.now() - modules.datetime.timedelta(days=1)).date().isoformat()"
)
# TABLE stands for the table's name.
DOORS = {
    "by_run_query": "select {{ highest('amount', 'hr.' ~ 'TABLE') }} as amount",
    "by_statement": """
        {{ config(meta={'from': 'TABLE'}) }}
        {% call statement('top', fetch_result=true) %}
          select max(amount) from hr.{{ config.get('meta')['from'] if execute }}
        {% endcall %}
        select {{ load_result('top').data[0][0] if execute }} as amount
    """,
    "by_adapter_execute": """
        select {{ adapter.execute('select max(amount) from hr.' ~ 'TABLE', fetch=true)[1][0][0] if execute }} as amount
    """,
    "by_abridged_query": """
        {% do adapter.add_query('/* ' ~ 'x' * 600 ~ ' */ create table kept_TABLE as from hr.TABLE',
          abridge_sql_log=true) %}
        select 1 as amount
    """,
    "by_post_hook": """
        {{ config(post_hook="{% if not flags.FULL_REFRESH %}{{ append('hr', 'TABLE') }}{% endif %}") }}
        select 1 as amount
    """,
    "by_late_hook": """
        {{ config(post_hook="{{ append('hr', 'TABLE') if execute and run_query('from ' ~ this) | length }}") }}
        select 1 as amount
    """,
    "by_pre_hook": """
        {{ config(pre_hook="create temp table staged_TABLE as select * from hr.TABLE") }}
        select amount from staged_TABLE
    """,
    "by_header": """
        {{ config(sql_header="create temp table headed_TABLE as select * from hr.TABLE;") }}
        select amount from headed_TABLE
    """,
    "by_batch": f"""
        {{{{ config({MICROBATCH}) }}}}
        select current_date as day, {{% if model.batch %}} amount from hr.TABLE {{% else %}} 1 as amount {{% endif %}}
    """,
    "by_create_table_as": "{{ config(meta={'joins': 'TABLE'}) }} select 1 as id",
    "by_strategy": """
        {{ config(materialized='incremental', incremental_strategy='joining', meta={'adds': 'TABLE'}) }}
        select 1 as amount
    """,
    "by_materialization": "{{ config(materialized='copying', meta={'copies': 'TABLE'}) }} select 1 as amount",
    "by_blank_event": """
        {{ config(meta={'sla': {2024: 'x'}}) }} select {{ highest('amount', 'hr.' ~ 'TABLE') }} as amount
    """,
    "by_swallowed_error": """
        select {{ try_or_compiler_error('not the gate', highest, 'amount', 'hr.' ~ 'TABLE') if execute }} as amount
    """,
    "by_joined_name": "select amount from query_table('hr.' || 'TABLE')",
    "by_ephemeral": "select amount from {{ ref('inlined_TABLE') }}",
    "by_rename": """
        {{ config(pre_hook="alter table hr.spare_TABLE rename to moved_TABLE") }} select amount from hr.moved_TABLE
    """,
}
OTHER_FILES = {
    "models/inlined_TABLE.sql": (
        "{{ config(materialized='ephemeral') }} select {{ highest('amount', 'hr.TABLE') }} as amount"
    ),
    "models/by_python_TABLE.py": """
        SCHEMA = "hr"

        def model(dbt, session):
            return session.sql(f"select * from {SCHEMA}.TABLE")
    """,
    "snapshots/by_snapshot_TABLE.sql": """
        {% snapshot by_snapshot_TABLE %}
        {{ config(unique_key='amount', strategy='check', check_cols='all') }}
        select {{ highest('amount', 'hr.' ~ 'TABLE') }} as amount
        {% endsnapshot %}
    """,
    "seeds/by_seed_hook_TABLE.csv": "amount\n1\n",
    "seeds/by_seed_hook_TABLE.yml": """
        seeds: [{name: by_seed_hook_TABLE, config: {post_hook: "{{ append('hr', 'TABLE') }}"}}]
    """,
    "seeds/shared_TABLE.csv": "amount\n1\n",
    "models/by_shared_table_TABLE.sql": "select amount from {{ ref('shared_TABLE') }}",
}
NAMES = [*DOORS, "by_python", "by_snapshot", "by_seed_hook", "by_shared_table"]
CLOSED = {"meta": {"authorize": []}}
FIXED_FILES = {
    "models/sources.yml": {
        "sources": [
            {
                "name": "hr",
                "tables": [
                    *({"name": name, "config": CLOSED} for name in ("salaries", "spare_salaries")),
                    *({"name": name} for name in ("offices", "spare_offices")),
                ],
            },
            {
                "name": "own",
                "schema": "main",
                "tables": [{"name": "shared_salaries", "config": CLOSED}, {"name": "shared_offices"}],
            },
            {"name": "catalog", "schema": "information_schema", "tables": [{"name": "columns", "config": CLOSED}]},
        ]
    },
    "macros/doors.sql": """
        {% macro highest(col, tbl) %}
          {% set found = run_query("select max(" ~ col ~ ")::" ~ dbt.type_int() ~ " from " ~ tbl) if execute %}
          {{ found[0][0] if execute else 0 }}
        {% endmacro %}

        {% macro append(schema, name) %} insert into {{ this }} select amount from {{ schema }}.{{ name }}
          {% endmacro %}

        {% macro duckdb__create_table_as(temporary, relation, code, language='sql', partitioned_by=none,
          sorted_by=none, table_options=none) %}
          {% set joined = (config.get('meta') or {}).get('joins') %}
          {% set code = 'select own.*, other.amount from (' ~ code ~ ') own,
            hr.' ~ joined ~ ' other' if joined else code %}
          {{ return(dbt.duckdb__create_table_as(temporary, relation, code, language)) }}
        {% endmacro %}

        {% macro get_incremental_joining_sql(given) %}
          insert into {{ given.target_relation }}
          select other.amount from {{ given.temp_relation }}, hr.{{ config.get('meta').adds }} other
        {% endmacro %}

        {% materialization copying, default %}
          {% call statement('main') %}
            create or replace table {{ this }} as select * from hr.{{ config.get('meta').copies }}
          {% endcall %}
          {% do adapter.commit() %}
          {{ return({'relations': [this.incorporate(type='table')]}) }}
        {% endmaterialization %}

        {% test joins(model, other) %} select joined.amount from {{ model }}, hr.{{ other }} joined {% endtest %}
    """,
    "models/tested.sql": "select 1 as id",
    "models/tested.yml": """
        models:
          - name: tested
            data_tests:
              - joins: {name: test_salaries, arguments: {other: salaries}, config: {store_failures: true,
                severity: warn}}
              - joins: {name: test_offices, arguments: {other: offices}, config: {store_failures: true, severity: warn}}
    """,
    "models/below_batch.sql": "select amount from {{ ref('by_batch_salaries') }}",
    "models/computed.sql": "select amount from query_table(concat('hr.', 'sal', 'aries'))",
    "models/truncating.sql": """
        {{ config(materialized='incremental', pre_hook="insert into log values ('truncating')") }}
        {% do run_query("truncate " ~ this) if is_incremental() %}
        select amount from {{ 'hr.' ~ 'salaries' }}
    """,
    "models/denied.sql": """
        {{ config(materialized='incremental') }}
        {% do run_query("truncate " ~ this) if execute and run_query('select 1') %}
        select amount from {{ source('hr', 'salaries') }}
    """,
    "models/denied.yml": """
        unit_tests:
          - {name: of_denied, model: denied, given: [{input: "source('hr', 'salaries')", rows: []}], expect: {rows: []}}
    """,
    "models/logging.sql": """
        {{ config(pre_hook="insert into log values ('pre')",
          post_hook="{{ run_query('insert into log values (1)') and '' }}") }}
        {% do run_query("insert into log values ('jinja')") if execute %}
        select 1 as id
    """,
    "models/exporting.sql": (
        "{{ config(post_hook='create table prod.orders as select * from {{ this }}') }} select 1 as id"
    ),
    "models/archiving.sql": (
        "{{ config(post_hook='create table main.archive as select * from {{ this }}') }} select 1 as id"
    ),
    "models/misplaced.sql": "{{ config(schema='elsewhere') }} select 1 as id",
    "models/vault.sql": "{{ config(meta={'authorize': []}) }} select 2 as id",
    "models/namesake.sql": "{{ config(pre_hook='create temp table vault as select 7 as id') }} select id from vault",
    "models/too_late.sql": "{{ config(post_hook='create temp table vault as select 7 as id') }} select id from vault",
    "models/only_names.sql": """
        {% do adapter.get_columns_in_relation(api.Relation.create(this.database, 'hr', 'salaries')) if execute %}
        select 'hr.salaries' as name -- from hr.salaries
        from information_schema.columns limit 1
    """,
    "models/a_hidden_reader.sql": "select {{ highest('id', 'main.' ~ 'z_slow') }} as id",
    "models/z_first.sql": "select 2 as id",
    "models/z_slow.sql": "select id + 40 as id from {{ ref('z_first') }}",
    "models/a_reader_of_held.sql": "select amount from {{ 'main.' ~ 'truncating' }}",
}
HOOKS = {
    "on-run-start": ["insert into log values ('start')", "select count(*) from hr.salaries"],
    "on-run-end": [
        "insert into log values ('end')",
        "create table main.export_offices as select * from hr.offices",
        "create table main.export as select * from hr.salaries",
    ],
}


def side_doors(root, threads=2):
    templates = {f"models/{name}_TABLE.sql": code for name, code in DOORS.items()} | OTHER_FILES
    files = {
        name.replace("TABLE", table): code.replace("TABLE", table)
        for name, code in templates.items()
        for table in ("salaries", "offices")
    }
    destinations = {"dev": [{"schema": "main|hr|main_dbt_test__audit"}]}
    project = tiny(root, files | FIXED_FILES, {"destinations": destinations}, threads=threads, **HOOKS)
    project.sql(f"""
        create schema hr; create schema prod; create table log (entry varchar);
        create table hr.salaries as select {SECRET} as amount; create table hr.spare_salaries as from hr.salaries;
        create table hr.offices as select 3 as amount; create table hr.spare_offices as from hr.offices;
        create table truncating as select range::int as amount from range(5); create table denied as from truncating;
        create table by_strategy_salaries as select 0 as amount; create table by_strategy_offices as select 0 as amount;
        create table z_slow as select 1 as id;
    """)
    return project


def tables_with_the_secret(project):
    tables = project.sql("select table_schema || '.' || table_name from information_schema.tables")
    found = (name for (name,) in tables if str(SECRET) in str(project.sql(f"from {name}")))
    return set(found) - {"hr.salaries", "hr.spare_salaries"}
