"""No build leaves a table less protected, with real dbt-bigquery on the emulator."""

import pytest

from tests.gate.test_bigquery_statements import on_emulator, rows, tables, tags
from tests.support.emulator import client
from tests.support.engines import gov_dbt
from tests.support.factories import PII

pytestmark = pytest.mark.slow

TAGGED = {"name": "email", "policy_tags": [PII]}
COLUMNS = {
    "wordy": [TAGGED, {"name": "id", "description": "x" * 1025}],
    "abroad": [{"name": "email", "policy_tags": [PII.replace("/us/", "/eu/")]}],
    "by_hand": [{"name": "email"}],
    "unlisted": [],
    "declared": [TAGGED, {"name": "id", "description": "x" * 1024}],
    "declassified": [{"name": "email", "config": {"meta": {"declassified": "A shared mailbox."}}}],
    "failing": [TAGGED],
}
IDIOMS = {
    "models/cached.sql": "{{ config(materialized='materialized_view') }} select email from {{ ref('declared') }}",
    # The emulator refuses the cast with which dbt compares a contract's `numeric(10, 2)`.
    "models/priced.sql": "{{ config(materialized='view', access='public') }} select cast(1 as numeric) as price",
    "models/nested.sql": "{{ config(contract={'enforced': true}) }} select struct('1' as zip) as address",
    "models/priced.yml": """
        models:
          - name: priced
            columns: [{name: price, data_type: "numeric(10, 2)"}]
          - name: nested
            columns:
              - {name: address, data_type: record}
              - {name: address.zip, data_type: string}
    """,
}


@pytest.fixture(scope="module")
def built(tmp_path_factory, emulator):
    lake = client(emulator, "rebuilds")
    lake.create_dataset("shop")
    for name in COLUMNS:
        lake.query_and_wait(f"create table shop.{name} as select 1 as id, 'old' as email")
        table = lake.get_table(f"shop.{name}")
        plain, email = (field.to_api_repr() for field in table.schema)
        table.schema = [plain, email | {"policyTags": {"names": [PII]}}]
        lake.update_table(table, ["schema"])
    files = {f"models/{name}.sql": "select 2 as id, 'new' as email" for name in COLUMNS}
    files["models/failing.sql"] += """
        {{ config(materialized='incremental', on_schema_change='fail', post_hook='select nothing from nowhere') }}
    """
    files |= IDIOMS
    files["models/schema.yml"] = {"models": [{"name": name, "columns": listed} for name, listed in COLUMNS.items()]}
    return lake, gov_dbt(
        on_emulator(tmp_path_factory.mktemp("rebuilds"), emulator, "rebuilds", files), "build", logs_sql=True
    )


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("wordy", "unapplied-policy-tag"),
        ("abroad", "unapplied-policy-tag"),
        ("by_hand", "policy-tag-drift"),
        ("unlisted", "policy-tag-drift"),
    ],
)
def test_it_is_held_and_its_old_table_keeps_its_rows_and_its_tag(built, name, code):
    lake, run = built

    assert code in run.codes(name)
    assert run.sent_by(name) == []
    assert (rows(lake, f"shop.{name}"), tags(lake, f"shop.{name}")) == ([(1, "old")], {"email": PII})


@pytest.mark.parametrize(("name", "expected"), [("declared", {"email": PII}), ("declassified", {})])
def test_once_the_column_declares_the_tag_or_is_declassified_it_is_built(built, name, expected):
    lake, run = built

    assert run.statuses[name] == "success"
    assert (rows(lake, f"shop.{name}"), tags(lake, f"shop.{name}")) == ([(2, "new")], expected)


def test_the_staging_table_of_a_failed_build_is_dropped(built):
    lake, run = built

    assert run.statuses["failing"] == "error"
    assert any("create or replace table" in sql and "__dbt_tmp" in sql for sql in run.sent_by("failing"))
    assert [name for name in tables(lake) if "__dbt_" in name] == []


@pytest.mark.parametrize("name", ["cached", "priced", "nested"])
def test_a_healthy_idiom_is_built(built, name):
    lake, run = built

    assert (run.statuses[name], run.codes(name)) == ("success", set()), run.results[name]["message"]
    assert name in tables(lake)
