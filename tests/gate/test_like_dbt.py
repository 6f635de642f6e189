"""On a healthy project gov-dbt is dbt. And what dbt's flags and commands do cannot open a way round the gate."""

import json
import os
import re
import shutil
import subprocess

import pytest

from gov_assets.sql.writing import only_reads
from tests.gate.side_doors import MICROBATCH
from tests.support.engines import Invocation, gov_dbt, programs
from tests.support.projects import BIN, fresh_sources, load, tiny

pytestmark = pytest.mark.slow

HEALTHY = {
    "seeds/people.csv": "id,team\n1,red\n2,blue\n",
    "macros/helpers.sql": """
        {% macro teams() %}
          {{ return(run_query('select distinct team from ' ~ ref('people') ~ ' order by 1').columns[0].values() if
            execute else []) }}
        {% endmacro %}
        {% macro note(text) %}{% do run_query("insert into log values ('" ~ text ~ "')") if execute %}
          {% do log('noted ' ~ text, true) if execute %}{% endmacro %}
    """,
    "models/inlined.sql": (
        "{{ config(materialized='ephemeral') }} {{ note('inlined') }} select * from {{ ref('people') }}"
    ),
    "models/pivoted.sql": """
        -- depends_on: {{ ref('people') }}
        {{ note('pivoted') }}
        select id {% for team in teams() %}, team = '{{ team }}' as is_{{ team }} {% endfor %} from {{ ref('inlined') }}
    """,
    "models/viewed.sql": "{{ config(materialized='view') }} select * from {{ ref('pivoted') }}",
    "models/growing.sql": """
        {{ config(
            materialized='incremental', unique_key='id', sql_header='set threads = 2;',
            pre_hook="{{ note('before') }}", post_hook=["insert into log select count(*) from {{ this }}",
              after_commit("analyze")]
        ) }}
        select * from {{ ref('viewed') }} {% if is_incremental() %}
          where id >= (select max(id) from {{ this }}) {% endif %}
    """,
    "models/batched.sql": f"""
        {{{{ config({MICROBATCH}, pre_hook="{{{{ note('first batch') }}}}",
          post_hook="{{{{ note('last batch') }}}}") }}}}
        select id, '{{{{ model.batch.event_time_start.date() if model.batch }}}}'::date as day from {{{{
          ref('people') }}}}
    """,
    "snapshots/history.sql": """
        {% snapshot history %}
        {{ config(unique_key='id', strategy='check', check_cols='all') }} select * from {{ ref('growing') }}
        {% endsnapshot %}
    """,
    "models/schema.yml": """
        models:
          - name: growing
            columns:
              - {name: id, data_tests: [unique, {accepted_values: {arguments: {values: [1]},
                config: {severity: warn, store_failures: true}}}]}
        unit_tests:
          - {name: passes_on, model: viewed, given: [{input: ref('pivoted'), rows: [{id: 7}]}],
            expect: {rows: [{id: 7}]}}
    """,
}
HOOKS = {
    "on-run-start": ["create table if not exists log (entry varchar)"],
    "on-run-end": ["{{ note(results | length) }}"],
}
VAULT = {"models/vault.sql": "{{ config(meta={'authorize': []}) }} select 1 as id"}


def writes(run, dialect):
    """Without what differs between any two runs: times, and the names of staging tables."""
    statements = ((node, re.sub(r"/\*.*?\*/|(?<=__dbt_tmp)\w+", "", sql, flags=re.DOTALL)) for node, sql in run.sent)
    return sorted((node, " ".join(sql.split())) for node, sql in statements if not only_reads(sql, dialect))


def contents(project):
    tables = project.sql("select table_schema || '.' || table_name from information_schema.tables")
    return {
        name: project.sql(f"select columns(lambda c: c not like 'dbt_%') from {name} order by all")
        for (name,) in tables
    }


@pytest.mark.parametrize("version", ["1.11", pytest.param("1.12", marks=pytest.mark.other_dbt)])
def test_a_healthy_project_gets_the_same_tables_results_and_status_and_in_place_the_same_writes(tmp_path, version):
    seen, sent = [], []
    for program, governance in (("dbt", None), ("gov-dbt", {"publish": "in_place"}), ("gov-dbt", None)):
        shutil.rmtree(tmp_path / "project", ignore_errors=True)
        project = tiny(tmp_path / "project", HEALTHY, governance, threads=1, **HOOKS)
        runs = [Invocation(programs(version) / program, project, "build", logs_sql=True) for _ in range(2)]
        artifacts = {path.name for path in (project.root / "target").glob("*.json")}
        results = [(run.status, run.statuses, run.output.count("noted ")) for run in runs]
        seen.append((*results, contents(project), artifacts - {"governance.json"}))
        sent.append([writes(run, "duckdb") for run in runs])

    assert runs[0].status == 0, runs[0].output
    assert len(sent[0][1]) > 25
    assert sent[1] == sent[0]
    assert seen[2] == seen[1] == seen[0]
    assert runs[1].report["findings"] == []


@pytest.mark.parametrize("version", ["1.11", pytest.param("1.12", marks=pytest.mark.other_dbt)])
def test_retry_is_gated_and_fail_fast_cancels_nothing_for_a_refusal(tmp_path, version):
    files = {
        "models/a_thief.sql": "select * from {{ 'main.' ~ 'vault' }}",
        "models/fence.sql": "select * from {{ ref('a_thief') }}",
        "models/later.sql": "select * from {{ ref('x') }}",
        "models/x.sql": "select 1 as id",
        "models/y_thief.sql": "select * from {{ ref('vault') }}",
    }
    project = tiny(tmp_path, VAULT | files, threads=1)

    first = gov_dbt(project, "build", "--fail-fast", version=version)
    again = gov_dbt(project, "retry", version=version)
    assert (first.status, again.status, project.tables()) == (1, 1, {"vault", "x", "later"})
    assert again.statuses == {"a_thief": "error", "y_thief": "error", "fence": "skipped"}

    project.edit("models/vault.sql", "[]", "'*'")
    assert gov_dbt(project, "retry", version=version).status == 0
    assert {"a_thief", "fence"} < project.tables()


def test_in_place_a_table_is_verified_before_its_children_start_and_a_failed_batch_is_a_failure(tmp_path):
    columns = [{"name": "id", "data_type": "integer"}]
    files = {
        "models/shifty.sql": (
            "{{ config(access='public', post_hook='alter table {{ this }} add surprise int') }} select 1 as id"
        ),
        "models/child.sql": "select * from {{ ref('shifty') }}",
        "models/schema.yml": {"models": [{"name": "shifty", "columns": columns}]},
        "models/batched.sql": f"""
            {{{{ config({MICROBATCH}) }}}}
            select {{{{ 'oops' if model.batch and model.batch.event_time_end > run_started_at else 1 }}}} as id,
              current_date as day
        """,
        "models/below_batches.sql": "select * from {{ ref('batched') }}",
    }
    project = tiny(tmp_path, files, {"publish": "in_place"})

    done = project.gov("build", DBT_DEBUG="true")

    assert (done.returncode, project.tables()) == (1, {"shifty", "batched"})
    assert "0 built, 2 held, 2 failed" in done.stdout
    assert re.search(r"held +child +held by shifty \(contract-drift\).*failed +shifty", done.stdout, re.DOTALL)
    assert re.search(r"failed +batched.*Batches that succeeded", done.stdout, re.DOTALL)


def test_deferral_store_failures_and_an_edit_that_keeps_a_files_time_are_all_seen(tmp_path):
    outputs = {name: {"type": "duckdb", "path": "tiny.duckdb", "schema": name} for name in ("main", "main_pr")}
    files = {
        "profiles.yml": {"tiny": {"target": "main_pr", "outputs": outputs}},
        "models/vault.sql": "select 1 as id",
        "models/vault.yml": "models: [{name: vault, config: {meta: {authorize: ['*']}}}]",
        "models/open.sql": "select 2 as id",
        "models/honest.sql": "select * from {{ ref('open') }}",
        "models/thief.sql": "select * from {{ 'main.' ~ 'vault' }}",
        "tests/peeking.sql": "{{ config(severity='warn') }} select other.id from {{ ref('honest') }}, main.vault other",
    }
    project = tiny(tmp_path, files)
    subprocess.run(
        [BIN / "dbt", "-q", "run", "-t", "main", "-s", "vault", "open", "--target-path", "prod"],
        cwd=tmp_path,
        check=True,
    )
    assert gov_dbt(project, "parse").status == 0
    saved = (tmp_path / "models/vault.yml").stat()
    project.edit("models/vault.yml", "['*']", "[   ]")
    os.utime(tmp_path / "models/vault.yml", ns=(saved.st_atime_ns, saved.st_mtime_ns))

    run = gov_dbt(project, "build", "-s", "honest", "thief", "--defer", "--state", "prod", DBT_STORE_FAILURES="true")

    assert run.statuses == {"honest": "success", "thief": "error", "peeking": "warn"}
    assert project.sql("select table_name from information_schema.tables where table_schema like 'main_pr%'") == [
        ("honest",)
    ]


def test_other_commands_pass_through_with_their_hooks_judged_and_a_statement_without_a_node_is_refused(tmp_path):
    files = VAULT | {
        "models/sources.yml": fresh_sources("orders"),
        "macros/by_hand.sql": (
            "{% macro by_hand() %}{% do run_query('create table by_hand as from vault') %}{% endmacro %}"
        ),
    }
    project = tiny(
        tmp_path, files, **{"on-run-start": "{% do run_query('create table export as from vault') if execute %}"}
    )
    load(project, "orders")
    project.sql("create table vault as select 1 as id")

    measured = gov_dbt(project, "source", "freshness")
    operation = gov_dbt(project, "run-operation", "by_hand")
    stray = "{% macro create_schema(relation) %}{% do run_query('create table stray as from vault') %}{% endmacro %}"
    project.write({"macros/stray.sql": stray, "models/a.sql": "{{ config(schema='new') }} select 1 as id"})
    built = gov_dbt(project, "run", "-s", "a")

    assert (measured.status, operation.status, built.status) == (1, 1, 2)
    assert "hidden-reference" in measured.output
    assert "hidden-reference" in operation.output
    assert "belongs to no node" in built.output
    assert project.tables() == {"vault"}


def test_the_version_comes_from_the_installed_packages():
    shown = subprocess.run([BIN / "gov-dbt", "--version"], capture_output=True, text=True, check=True).stdout

    assert re.search(r"Core:\n  - installed: 1\.11\.\d+\n", shown)
    assert "  - duckdb: " in shown
    assert "latest" not in shown


def test_a_function_passes_on_the_staleness_of_its_source(tmp_path):
    body = {"name": "newest", "arguments": [{"name": "n", "data_type": "int"}], "returns": {"data_type": "int"}}
    files = {
        "models/sources.yml": fresh_sources("orders"),
        "functions/newest.sql": "(select max(id) from {{ source('raw', 'orders') }}) + n",
        "functions/newest.yml": json.dumps({"functions": [body]}),
        "models/caller.sql": "select {{ function('newest') }}(1) as n",
        "models/free.sql": "select 1 as n",
    }
    project = tiny(tmp_path, files)
    load(project, "orders", hours_ago=99)

    run = project.run()

    assert (run.held, project.tables()) == ({"caller": "raw.orders"}, {"free"})
