"""One project with every kind of node and every awkward name, in one healthy run and one faulty one."""

import subprocess

import pytest
from dagster import AssetSelection

from gov_assets import build_definitions
from tests.support.factories import PII
from tests.support.projects import BIN, tiny

pytestmark = pytest.mark.slow

HEALTHY = {
    "seeds/people.csv": "id,email\n1,one@example.com\n2,two@example.com\n",
    "seeds/seeds.yml": {"seeds": [{"name": "people", "columns": [{"name": "email", "policy_tags": [PII]}]}]},
    "seeds/amounts.csv": "id,amount\n1,10\n2,20\n",
    "models/inlined.sql": "{{ config(materialized='ephemeral') }} select id, email as mail from {{ ref('people') }}",
    "models/contacts.sql": "select id, mail as contact from {{ ref('inlined') }}",
    "models/growing.sql": """
        {{ config(materialized='incremental', unique_key='id') }}
        select id, amount from {{ ref('amounts') }}
        {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}
    """,
    "models/doubled_v1.sql": "select id, amount * 2 as amount from {{ ref('amounts') }}",
    "models/doubled_v2.sql": "select id, amount * 2 as twice from {{ ref('amounts') }}",
    "models/pinned.sql": "select amount from {{ ref('doubled', v=1) }} union select twice from {{ ref('doubled') }}",
    "models/snake.py": "def model(dbt, session):\n    return dbt.ref('amounts').filter('amount > 10')\n",
    "models/my folder/spaced.sql": "select {{ helpers.answer() }} as id from {{ ref('helpers', 'packaged') }}",
    "models/typed.sql": "select id, amount from {{ ref('amounts') }}",
    "models/open.sql": "select id, amount from {{ ref('growing') }}",
    "models/sources.yml": {
        "sources": [{"name": "own", "schema": "main", "tables": [{"name": "echo", "identifier": "echoed"}]}]
    },
    "models/echo.sql": "select 1 as id -- {{ source('own', 'echo') }}",
    "models/tally.sql": "{{ config(materialized='incremental', access='public') }} select 1 as id",
    "models/sales.sql": "select 1 as id",
    "models/sales/leaf.sql": "select id from {{ ref('amounts') }}",
    "snapshots/history.sql": """
        {% snapshot history %}
        {{ config(unique_key='id', strategy='check', check_cols='all') }}
        select * from {{ ref('amounts') }}
        {% endsnapshot %}
    """,
    "tests/two_parents.sql": "select id from {{ ref('contacts') }} except select id from {{ ref('growing') }}",
    "models/schema.yml": f"""
        models:
          - name: contacts
            columns: [{{name: contact, policy_tags: [{PII}]}}]
          - name: inlined
            columns: [{{name: id, data_tests: [not_null]}}]
          - name: doubled
            latest_version: 2
            versions: [{{v: 1}}, {{v: 2}}]
          - name: typed
            config: {{contract: {{enforced: true}}}}
            columns: [{{name: id, data_type: int}}, {{name: amount, data_type: int4}}]
          - name: open
            config: {{access: public}}
            columns: [{{name: id, data_type: integer}}, {{name: amount, data_type: integer}}]
          - name: tally
            columns: [{{name: id, data_type: integer}}]
          - name: sales
            columns:
              - name: id
                data_tests:
                  - unique: {{name: same.name}}
                  - not_null: {{name: same_name}}
                  - not_null: {{name: a-b}}
        unit_tests:
          - name: keeps_ids
            model: leaf
            given: [{{input: ref('amounts'), rows: [{{id: 7}}]}}]
            expect: {{rows: [{{id: 7}}]}}
    """,
    "packages.yml": {"packages": [{"local": "helpers"}]},
    "helpers/dbt_project.yml": {"name": "helpers"},
    "helpers/macros/answer.sql": "{% macro answer() %}42{% endmacro %}",
    "helpers/models/packaged.sql": "select 1 as id",
}
TABLES = {
    *("people", "amounts", "contacts", "growing", "doubled_v1", "doubled_v2", "pinned", "snake", "spaced"),
    *("typed", "open", "sales", "leaf", "history", "packaged", "echo", "tally"),
}
FAULTY = {
    "models/vault.sql": "{{ config(meta={'authorize': []}) }} select 1 as id",
    "models/literal.sql": 'select id from MAIN."vault"',
    "models/hooked.sql": '{{ config(post_hook="{{ peek() }}") }} select 1 as id',
    "macros/peek.sql": "{% macro peek() %} insert into {{ this }} from {{ var('hidden', 'vault') }} {% endmacro %}",
    "models/sales/leaf.sql": "select id + 1 as id from {{ ref('amounts') }}",
    "models/sales/leak.sql": "select mail from {{ ref('inlined') }}",
    "models/sneaks_below.sql": "select 1 as id from main.leak",
    "models/typed.sql": "select id, amount::varchar as amount from {{ ref('amounts') }}",
    "models/sneaks_below_typed.sql": "select id from main.typed",
    "models/below_tally.sql": "select id from {{ ref('tally') }}",
    "models/below_typed.sql": "select id from {{ ref('typed') }}",
    "models/open.sql": "select id, amount / 3 as amount from {{ ref('growing') }}",
    "models/uncompilable.sql": "{% if execute %}{{ exceptions.raise_compiler_error('no') }}{% endif %} select 1 as id",
    "models/broken_rule.sql": "{{ config(meta={'authorize': [{'schema': 'main'}]}) }} select 1 as id",
    "models/its_reader.sql": "select id from {{ ref('broken_rule') }}",
    "models/stray.sql": "{{ config(schema='production') }} select 1 as id",
    "models/growing.sql": """
        {{ config(materialized='incremental', unique_key='id') }} select id, amount from {{ ref('amounts') }}
    """,
    "models/branching.sql": """
        {{ config(materialized='incremental') }}
        select id, {% if is_incremental() %} email {% else %} 'none' {% endif %} as note from {{ ref('people') }}
    """,
    "governance.yml": {"authorization": {"default": "allow"}, "destinations": {"dev": [{"schema": "main"}]}},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = tiny(tmp_path_factory.mktemp("kinds"), HEALTHY)
    subprocess.run([BIN / "dbt", "deps", "--quiet", "--profiles-dir", "."], cwd=project.root, check=True)
    healthy = project.run()
    tables = project.tables()
    project.sql("drop table sales; drop table pinned; create table leak as select 'old' as mail")
    project.sql("alter table tally alter id type bigint")
    project.write(FAULTY)
    return project, healthy, tables, project.run()


def test_every_kind_of_node_is_built_and_every_kind_of_test_runs(runs):
    _, healthy, tables, _ = runs

    assert healthy.success, healthy.failure
    assert tables == TABLES == healthy.materialized.keys()
    assert {test.name: test.status for test in healthy.reports[0].tests} == dict.fromkeys(
        ("two_parents", "not_null_inlined_id", "same.name", "a-b", "same_name", "keeps_ids"), "pass"
    )
    assert healthy.yellow == {("open", "contract_drift"), ("tally", "contract_drift")}


def test_everything_that_is_not_at_fault_is_still_built(runs):
    project, *_, faulty = runs

    assert faulty.materialized.keys() == TABLES - {"typed", "open", "leaf", "tally"} | {"vault"}
    assert project.tables() == TABLES | {"vault", "leak"}
    assert not faulty.success


@pytest.mark.parametrize(
    ("model", "code", "check"),
    [
        ("literal", "hidden-reference", "authorization"),
        ("hooked", "hidden-reference", "authorization"),
        ("stray", "wrong-destination", "authorization"),
        ("broken_rule", "invalid-rule", "authorization"),
        ("its_reader", "unauthorized-reference", "authorization"),
        ("leak", "missing-policy-tag", "policy_tag_parity"),
        ("branching", "missing-policy-tag", "policy_tag_parity"),
    ],
)
def test_a_model_at_fault_is_held_with_the_right_check_red(runs, model, code, check):
    faulty = runs[-1]

    assert faulty.findings[code, model].severity == "error"
    assert (model, check) in faulty.red
    assert faulty.held[model] == model


def test_selecting_a_model_does_not_build_the_held_one_in_the_folder_of_its_name(runs):
    project = runs[0]

    assert project.sql("from sales") == [(1,)]
    assert project.sql("from leak") == [("old",)]


def test_a_held_model_holds_its_hidden_reader(runs):
    assert runs[-1].held["sneaks_below"] == "leak"
    assert runs[-1].held["sneaks_below_typed"] == "typed"


def test_an_incremental_table_that_stays_drifted_holds_its_children(runs):
    faulty = runs[-1]

    assert ("tally", "contract_drift") in faulty.red
    assert faulty.held["below_tally"] == "tally"


def test_dbts_own_refusal_is_a_failed_contract_check_with_the_difference(runs):
    project, *_, faulty = runs
    refusal = faulty.findings["contract-drift", "typed"]

    assert ("typed", "contract_drift") in faulty.red
    assert refusal.column == "amount"
    assert "INTEGER" in refusal.message
    assert faulty.held["below_typed"] == "typed"
    assert project.columns("typed")["amount"] == "INTEGER"


def test_a_public_model_without_a_contract_is_held_before_a_type_changes(runs):
    project, *_, faulty = runs

    assert "would get amount as double" in faulty.findings["contract-drift", "open"].message
    assert project.columns("open")["amount"] == "INTEGER"


def test_a_failed_unit_test_holds_its_model(runs):
    project, *_, faulty = runs

    assert faulty.held["leaf"] == "leaf.keeps_ids"
    assert project.sql("select min(id) from leaf") == [(1,)]


def test_a_model_that_does_not_compile_fails_alone_and_gets_no_green_check(runs):
    faulty = runs[-1]

    assert list(faulty.reports[0].failed) == ["model.tiny.uncompilable"]
    assert not [check for model, check in faulty.checks if model == "uncompilable"]


def test_a_column_dropped_by_hand_is_found_by_a_checks_only_run_and_cured_by_a_rebuild(tmp_path):
    columns = [{"name": "id", "data_type": "integer"}, {"name": "note", "data_type": "text"}]
    files = {
        "models/typed.sql": "select 1 as id, 'a' as note",
        "models/reader.sql": "select id from {{ ref('typed') }}",
        "models/schema.yml": {
            "models": [{"name": "typed", "config": {"contract": {"enforced": True}}, "columns": columns}]
        },
    }
    project = tiny(tmp_path, files)
    project.sql("create table typed (id integer, note text); alter table typed drop note")
    defs = build_definitions(project.root)

    checked = project.run(defs=defs, job="governance_checks_job")
    below = project.run(AssetSelection.assets("reader"), defs=defs)
    assert checked.red == {("typed", "contract_drift")}
    assert checked.findings["contract-drift", "typed"].column == "note"
    assert below.held == {"reader": "typed"}
    assert project.tables() == {"typed"}

    assert project.run(defs=defs).success
    assert project.tables() == {"typed", "reader"}


def test_a_fault_that_only_the_build_shows_holds_the_model_and_its_child(tmp_path):
    files = {
        "models/shifty.sql": """
            {{ config(access='public') }} select 1 as id {% if flags.WHICH == 'build' %}, 2 as surprise {% endif %}
        """,
        "models/later.sql": """
            select {{ run_query('select 1 from ' ~ ref('shifty')) | length if execute }} as n -- {{ ref('shifty') }}
        """,
        "models/schema.yml": {"models": [{"name": "shifty", "columns": [{"name": "id", "data_type": "integer"}]}]},
    }
    project = tiny(tmp_path, files)

    run = project.run()

    assert run.red == {("shifty", "contract_drift")}
    assert run.held == {"shifty": "shifty", "later": "shifty"}
    assert project.tables() == set()
    assert not run.success
