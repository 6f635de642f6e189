"""No build leaves a table less protected, with real dbt-bigquery on the emulator."""

import pytest

from tests.gate.test_bigquery_statements import on_emulator, rows, tables, tags
from tests.support.emulator import client, emulator  # noqa: F401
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


@pytest.fixture(scope="module")
def built(tmp_path_factory, emulator):  # noqa: F811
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
    files["models/schema.yml"] = {"models": [{"name": name, "columns": listed} for name, listed in COLUMNS.items()]}
    return lake, gov_dbt(on_emulator(tmp_path_factory.mktemp("rebuilds"), emulator, "rebuilds", files), "build")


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
    assert tables(lake) == set(COLUMNS)
