"""What becomes of a rejected increment when later ones arrive, and when it is replayed."""

import pytest

from tests.publishing.test_never_worse import checking, hooked
from tests.publishing.test_odd_projects import incremental
from tests.publishing.test_together import SHAPES, TODAY
from tests.support.shops import WAREHOUSES, Shop, models, on, with_tests

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_a_replay_skips_the_keys_that_are_live_and_runs_no_pre_hook(warehouse, request, tmp_path):
    hook = "{% if is_incremental() %} delete from {{ this }} where id = 1 {% endif %}"
    files = models(
        orders=f"{{{{ config(materialized='incremental', unique_key='id', pre_hook='{hook}') }}}} select * from raw.ids"
    )
    tests = {"tests/positive.sql": "select * from {{ ref('orders') }} where amount < 0"}
    shop = Shop(tmp_path, files | tests, on(warehouse, request))
    shop.sql("create table raw.ids as select * from (values (1, 10), (2, 20), (3, 30)) as given (id, amount)")
    assert shop.build().status == 0
    shop.sql("delete from raw.ids; insert into raw.ids values (2, 20), (3, 33), (4, -40)")
    (saved,) = (item["related"] for item in shop.build().report["findings"])
    shop.sql(f"update {saved} set amount = 40 where id = 4")

    for _ in range(2):
        assert shop.project.gov("unpublished", "orders", "--replay").returncode == 0
        assert (shop.rows("shop.orders"), shop.rows(saved)) == ([(1, 10), (2, 20), (3, 30), (4, 40)], [(3, 33)])

    assert shop.project.gov("unpublished", "orders", "--discard").stdout == f"Dropped orders: {saved} (1 row)\n"
    assert saved not in shop.everything()


def test_a_replay_of_batches_is_refused_with_a_backfill_that_works(tmp_path):
    files = {name: SHAPES[name] for name in ("models/base.sql", "models/batched.sql")}
    shop = Shop(tmp_path, files | {"models/t.yml": with_tests("batched")})
    shop.sql("create table raw.ids as select null::int as id, current_date as day")
    assert shop.build().status == 1
    shop.sql("update shop.base set id = 1")

    done = shop.project.gov("unpublished", "batched", "--replay")

    assert done.returncode == 2
    run = shop.build(*done.stderr.split("`")[1].split()[2:])
    assert (run.status, run.report["findings"], shop.rows("shop.batched")) == (0, [], [(1, TODAY)]), run.output


SUMMING_MERGE = """
{% macro get_incremental_merge_sql(given) %}
    update {{ given.target_relation }} as old set n = old.n + new.n from {{ given.temp_relation }} as new
{% endmacro %}
"""
SUMMING = {"merge_update_set_expressions": {"n": "DBT_INTERNAL_DEST.n + DBT_INTERNAL_SOURCE.n"}}


@pytest.mark.parametrize(
    ("config", "macro", "live", "saved"),
    [
        (SUMMING | {"merge_update_columns": ["n"]}, "", 6, [[(1, 10)]]),
        ({}, SUMMING_MERGE, 6, [[(1, 10)]]),
        ({}, SUMMING_MERGE.replace("merge", "summing"), 5, []),
    ],
    ids=["by a setting", "by the project's macro", "not by a strategy that it does not use"],
)
def test_a_saved_row_stays_if_the_merge_adds_a_later_one_to_it(config, macro, live, saved, tmp_path):
    query = "select 1 as id, {{ var('n') }} as n"
    sql = hooked(query, materialized="incremental", incremental_strategy="merge", unique_key="id", **config)
    shop = Shop(tmp_path, models(totals=sql) | checking("totals", "n >= 10") | {"macros/own.sql": macro})

    assert [shop.build("--vars", f"{{n: {n}}}").status for n in (1, 10)] == [0, 1]
    findings = shop.build("--vars", "{n: 5}").report["findings"]

    assert (shop.rows("shop.totals"), [shop.rows(item["related"]) for item in findings]) == ([(1, live)], saved)


def saved_rows(shop, run):
    unpublished = (item for item in run.report["findings"] if item["code"] == "unpublished-rows")
    return {item["node"].rpartition(".")[2]: shop.rows(item["related"]) for item in unpublished}


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_a_later_row_replaces_a_saved_one_only_where_the_predicates_let_it(warehouse, request, tmp_path):
    query = "select id, {{ var('n') }} + id as day from (values (1), (10)) as given (id)"
    predicates = {
        "recent": "DBT_INTERNAL_DEST.day > 10",
        "by_source": "DBT_INTERNAL_SOURCE.day < 0",
    }
    merge = {"unique_key": "id", "incremental_strategy": "merge"}
    sql = {name: incremental(query, **merge, incremental_predicates=[each]) for name, each in predicates.items()}
    tests = checking("recent", "day = 3") | checking("by_source", "day = 3")
    shop = Shop(tmp_path, models(**sql) | tests, on(warehouse, request))

    runs = [shop.build("--vars", f"{{n: {n}}}") for n in (1, 2, 3)]

    assert [run.status for run in runs] == [0, 1, 0]
    assert shop.rows("shop.recent") == [(1, 2), (1, 4), (10, 13)]
    assert saved_rows(shop, runs[-1]) == {"recent": [(1, 3)], "by_source": [(1, 3), (10, 12)]}


NEWER = "select id from raw.ids {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
FETCHED = "{{ run_query('select max(id) from raw.ids')[0][0] if execute }}"
SYNCED = {"on_schema_change": "sync_all_columns"}
BEFORE = {
    "marked": incremental(
        "select id from {{ ref('unread') }}", post_hook="update raw.mark set id = (select max(id) from raw.ids)"
    ),
    "fetching": incremental(
        "select id from raw.ids where id > (select max(id) from raw.own_mark)",
        post_hook=f"insert into raw.own_mark values ({FETCHED})",
    ),
    "logged": incremental(NEWER, post_hook="insert into raw.log select count(*) from {{ this }}"),
    "narrowed": incremental(NEWER.replace("id", "id {{ ', 1 as email' if is_incremental() }}", 1), **SYNCED),
    **dict.fromkeys(("now_table", "aliased", "moved", "deleted", "untagged"), incremental(NEWER)),
}
AFTER = {
    "now_table": "select id from raw.ids",
    "narrowed": incremental(NEWER, **SYNCED),
    "aliased": incremental(NEWER, alias="other_name"),
    "moved": incremental(NEWER + " {{ 'where id = 1' if not is_incremental() }}", schema="new"),
}


@pytest.fixture(scope="module")
def changed(tmp_path_factory, postgres_server):
    """Each model has published the id 1 and saved the id 2. Since then, the id 3 has come, and models were edited."""
    files = models(**BEFORE, unread=hooked("select id from raw.ids where id > (table raw.mark)", materialized="view"))
    files |= {path: sql for name in BEFORE for path, sql in checking(name, "{{ var('fail', 'false') }}").items()}
    files["models/marks.yml"] = "models: [{name: untagged, columns: [{name: id, meta: {personal: true}}]}]"
    marks = {"policy_tags": {"from_meta": ["personal"]}}
    shop = Shop(tmp_path_factory.mktemp("changed"), files, postgres_server, marks)
    shop.sql("create table raw.ids as select 1 as id; create table raw.log (n int)")
    shop.sql("create table raw.mark as select 0 as id; create table raw.own_mark as table raw.mark")
    assert shop.build("--exclude", "resource_type:test").status == 0
    shop.sql("insert into raw.ids values (2)")
    assert shop.build("--vars", "{fail: 'true'}").status == 1
    shop.sql("insert into raw.ids values (3)")
    for path in ("models/deleted.sql", "tests/about_deleted.sql", "models/marks.yml"):
        (shop.root / path).unlink()
    shop.project.write(models(**AFTER))
    return shop


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("marked", "a post-hook may change raw.mark"),
        ("fetching", "a post-hook may change raw."),
        ("narrowed", "no longer selects email"),
        ("untagged", "id had a tag when the rows were saved"),
        ("now_table", "is no longer an incremental model"),
        ("deleted", "is no longer an incremental model"),
        ("aliased", "later builds would never load the older rows"),
    ],
)
def test_a_replay_that_would_lose_rows_is_refused(changed, name, says):
    before = changed.everything()

    done = changed.project.gov("unpublished", name, "--replay")

    assert (done.returncode > 0, says in " ".join((done.stdout + done.stderr).split())) == (True, True), done
    assert changed.everything() == before


def test_a_replay_runs_other_post_hooks_and_finds_rows_in_the_models_old_schema(changed):
    assert saved_rows(changed, changed.build("--select", "moved")) == {"moved": [(2,)]}

    for name in ("logged", "moved"):
        assert changed.project.gov("unpublished", name, "--replay").returncode == 0

    assert [changed.rows(name) for name in ("shop.logged", "shop_new.moved", "raw.log")] == [[(1,), (2,)]] * 3
