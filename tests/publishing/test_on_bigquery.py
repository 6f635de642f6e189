"""A good load, a load with a null id, and the corrected load, with real dbt-bigquery on the emulator."""

import contextlib
import re
import time
from types import SimpleNamespace

import pytest
from google.api_core.exceptions import NotFound

from tests.support.factories import PII
from tests.support.lakes import BigQueryShop, relay
from tests.support.shops import models

pytestmark = pytest.mark.slow

ALL = "select id, n, email from {{ source('raw', 'orders') }}"
PLAIN = "select id, n from {{ source('raw', 'orders') }}"
NEW = ALL + " {% if is_incremental() %} where n > (select max(n) from {{ this }}) {% endif %}"
INCREMENTAL = "{{{{ config(materialized='incremental', {}) }}}}".format
ROW_POLICY = "create or replace row access policy own on {} grant to ('allUsers') filter using (true)"
KINDS = {
    "as_table": """
        {{ config(cluster_by='n', labels={'team': 'shop'}, persist_docs={'relation': true, 'columns': true},
          grants={'roles/bigquery.dataViewer': ['user:jo@example.com']},
          post_hook=["update {{ this }} set n = n where true",
            "insert into raw.outbox select id, n from {{ this }}"]) }}
    """
    + ALL,
    "as_view": "{{ config(materialized='view') }}" + PLAIN + " where n <= {{ var('n') }}",
    "merged": INCREMENTAL("unique_key='n', on_schema_change='append_new_columns'") + NEW,
}
OTHERS = {
    "by_day": INCREMENTAL("") + ALL + " where n = {{ var('n') }}",
    "first_build": ALL + " {{ config(enabled=var('n') > 1) }}",
    "failing_hook": """
        {{ config(post_hook="update {{ this }} set n = {{ 'nonsense' if var('bad') else 'n' }} where true") }}
        select 1 as id, {{ var('n') }} as n, email from {{ source('raw', 'orders') }} limit 1
    """,
    "fed": INCREMENTAL("") + PLAIN + " where n = {{ var('n') }} and {{ not var('bad') }}",
    "secured": "select 1 as id",
    "revenue": """
        {{ config(alias='total') }} with shop as (select 1 as id, {{ var('n') }} as total)
        select shop.id, shop.total from shop
    """,
    "from_outside_view": "{{ config(enabled=var('bad')) }} select contact from raw.contacts",
    "retyped": INCREMENTAL("on_schema_change='sync_all_columns'") + "select {{ '1.5' if var('bad') else 1 }} as id",
}
TESTED = {*KINDS, "by_day", "first_build", "fed", "revenue"}
TAGGED = {"as_table", "merged", "by_day", "first_build", "failing_hook"}
EMAIL = {"name": "email", "policy_tags": [PII], "description": "Where to write."}
FILES = models(**KINDS, **OTHERS, tables="select 1 as id -- {{ source('catalog', 'TABLES') }}") | {
    "models/schema.yml": {
        "models": [
            {
                "name": name,
                "description": "All orders.",
                "columns": [{"name": "id", "data_tests": ["not_null"] * (name in TESTED)}, *[EMAIL] * (name in TAGGED)],
            }
            for name in {*TESTED, *TAGGED}
        ],
        "sources": [
            {"name": "raw", "tables": [{"name": "orders", "columns": [EMAIL]}]},
            {"name": "catalog", "schema": "region-us.INFORMATION_SCHEMA", "tables": [{"name": "TABLES"}]},
        ],
    },
}
GOOD, CORRECTED = [(1, 1)], [(1, 1), (2, 2)]


@pytest.fixture(scope="module")
def builds(tmp_path_factory, emulator):
    exposed, watched = [], []

    def watch(request, forward):
        """After each request that may write, looks at every table with tagged values that it names."""
        answer = forward()
        is_write = not request.startswith("GET") and "dbt_internal_test" not in request
        for name in TAGGED.intersection(re.findall(r"\w+", request)) if is_write else ():
            with contextlib.suppress(NotFound):
                (watched if shop.tags(f"shop.{name}") == {"email": PII} else exposed).append((name, request))
        exposed.extend(TAGGED.intersection(re.findall(r"`shop`\.`(\w+)__dbt_tmp", request)))
        return answer

    def build(load, n, bad=False, *arguments):
        shop.sql(load)
        run = shop.build("--vars", f"{{n: {n}, bad: {bad}}}", *arguments)
        tables = {name: [row[:2] for row in rows] for name, rows in shop.everything().items()}
        kept = {name: shop.client.get_table(name) for name in tables if "candidate" in name}
        return SimpleNamespace(run=run, tables=tables, kept=kept, tags={name: shop.tags(name) for name in kept})

    with relay(emulator) as server:
        server.handle = watch
        shop = BigQueryShop(tmp_path_factory.mktemp("bigquery"), FILES, emulator, through=server.endpoint)
        shop.sql("create table raw.orders (id int64, n int64, email string)")
        shop.sql("create table raw.outbox (id int64, n int64)")
        good = build("insert into raw.orders values (1, 1, 'a@example.com')", 1)
        for name in ("merged", "secured", "retyped"):
            shop.sql(ROW_POLICY.format(f"shop.{name}"))
        shop.sql("insert into shop.fed values (9, 9)")
        shop.sql("create table shop__candidate.merged__turn (id int64)")
        shop.sql("create view raw.contacts as select email as contact from raw.orders")
        bad = build("insert into raw.orders values (null, 2, 'b@example.com')", 2, True)
        corrected = build("update raw.orders set id = 2 where id is null", 2, False, "--exclude", "secured", "retyped")
        yield SimpleNamespace(shop=shop, good=good, bad=bad, corrected=corrected, exposed=exposed, watched=watched)


def test_the_good_load_is_published_and_leaves_nothing_behind(builds):
    run = builds.good.run

    assert run.status == 0, run.output
    assert [item for item in run.report["findings"] if item["node"].startswith("model")] == []
    assert [name for name in builds.good.tables if "candidate" in name or "__dbt" in name] == []


@pytest.mark.parametrize("name", KINDS)
def test_the_old_rows_stay_and_the_next_good_build_catches_up(builds, name):
    result = builds.bad.run.results[name]

    assert builds.bad.tables[f"shop.{name}"] == GOOD
    assert f"{name} was not published: not_null_{name}_id failed on 1 row. Readers still see" in result["message"]
    assert (result["status"], builds.bad.run.statuses[f"not_null_{name}_id"]) == ("error", "fail")
    (kept,) = re.findall(rf"The new rows are in (shop__candidate\.{name}\w*)\.", result["message"])
    assert (None, 2) in builds.bad.tables[kept]
    assert builds.corrected.tables[f"shop.{name}"] == CORRECTED, builds.corrected.run.output
    assert kept not in builds.corrected.tables


def test_no_table_outside_the_candidate_dataset_ever_has_a_tagged_value_without_its_tag(builds):
    assert builds.exposed == []
    assert {name for name, _ in builds.watched} == TAGGED


def test_a_first_build_leaves_no_table_and_nothing_is_exported(builds):
    assert "shop.first_build" not in builds.bad.tables
    assert builds.bad.tables["raw.outbox"] == GOOD
    assert builds.corrected.tables["raw.outbox"] == [*GOOD, *CORRECTED]


def test_after_a_failing_post_hook_the_new_rows_are_live_as_under_dbt_and_the_message_says_so(builds):
    assert (builds.bad.run.statuses["failing_hook"], builds.bad.tables["shop.failing_hook"]) == ("error", [(1, 2)])
    assert "Its new rows are live" in builds.bad.run.results["failing_hook"]["message"]


def test_the_live_table_has_what_plain_dbt_gives_it_and_no_expiry(builds):
    lake = builds.shop.client
    table = lake.get_table("shop.as_table")

    assert (table.description, table.labels, table.clustering_fields) == ("All orders.", {"team": "shop"}, ["n"])
    assert (table.expires, table.schema[2].description) == (None, "Where to write.")
    assert [set(binding["members"]) for binding in lake.get_iam_policy(table).bindings] == [{"user:jo@example.com"}]
    assert builds.shop.row_policies("shop.merged") == {"own"}


def test_the_candidate_dataset_admits_only_dbts_account(builds):
    ((account,),) = builds.shop.sql("select session_user()")
    entries = builds.shop.client.get_dataset("shop__candidate").access_entries

    assert [(entry.role, entry.entity_id) for entry in entries] == [("OWNER", account)]


def test_a_kept_candidate_is_tagged_and_expires_and_a_saved_increment_does_not_expire(builds):
    bad = builds.bad
    (saved,) = (name for name in bad.tables if name.startswith("shop__candidate.by_day__unpublished_"))

    assert (bad.tables[saved], bad.tables["shop.by_day"]) == ([(None, 2)], GOOD)
    assert bad.tags[saved] == bad.tags["shop__candidate.as_table"] == {"email": PII}
    assert bad.kept[saved].expires is None
    assert round((bad.kept["shop__candidate.as_table"].expires.timestamp() - time.time()) / 86400) == 7


def test_a_table_that_somebody_else_writes_to_needs_no_special_care(builds):
    assert builds.bad.run.codes("fed", "warn") == builds.corrected.run.codes("fed", "warn") == set()
    assert builds.corrected.tables["shop.fed"] == [*CORRECTED, (9, 9)]


@pytest.mark.parametrize("name", ["secured", "retyped"])
def test_a_rebuild_that_would_drop_a_row_policy_is_held_without_an_access_section(builds, name):
    assert builds.bad.run.codes(name) == {"lost-row-policy"}, builds.bad.run.results[name]["message"]
    assert (builds.shop.row_policies(f"shop.{name}"), builds.shop.rows(f"shop.{name}")) == ({"own"}, [(1,)])


def test_a_view_outside_the_project_is_followed_through_its_definition(builds):
    assert builds.bad.run.codes("from_outside_view") == {"missing-policy-tag"}
    assert "shop.from_outside_view" not in builds.bad.tables


def test_a_column_that_is_spelt_like_the_models_table_stays_a_column(builds):
    assert (builds.bad.run.codes("revenue", "warn"), builds.bad.tables["shop.total"]) == (set(), [(1, 2)])


def test_the_turn_tables_of_an_earlier_release_are_removed(builds):
    assert [name for name in builds.bad.tables if name.endswith("__turn")] == []
