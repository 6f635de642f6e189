"""What is kept, and what is counted, when a model changes between builds."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.publishing.test_in_production import exposure
from tests.publishing.test_odd_projects import configured, incremental
from tests.support.factories import PII
from tests.support.lakes import BigQueryShop, refusal, relay
from tests.support.shops import WAREHOUSES, Shop, models, on, with_tests

pytestmark = pytest.mark.slow

IDS = "select id from raw.ids"
KEPT = {"keep_versions": 1}


def test_on_duckdb_a_rollback_across_a_change_of_columns_keeps_constraints_indexes_and_comments(tmp_path):
    def files(*more):
        key = {"name": "id", "data_type": "int", "description": "It's (the) key.", "constraints": [{"type": "unique"}]}
        config = {"contract": {"enforced": True}, "persist_docs": {"columns": True}, "meta": KEPT, "alias": "a (b"}
        entry = {"name": "keyed", "config": config, "columns": [key, *({"name": n, "data_type": "int"} for n in more)]}
        sql = f"select id {''.join(f', 1 as {name}' for name in more)} from raw.ids"
        return models(keyed=sql) | {"models/keyed.yml": {"models": [entry]}}

    def described():
        facts = ("sql from duckdb_tables()", "sql from duckdb_indexes()", "comment from duckdb_columns()")
        return [shop.sql(f"select {each} where schema_name = 'shop'") for each in facts], shop.rows('shop."a (b"')

    shop = Shop(tmp_path, files())
    shop.sql("create table raw.ids as select 1 as id")
    assert (run := shop.build()).status == 0, run.output
    narrow = described()
    shop.project.write(files("more"))
    assert shop.build().status == 0
    shop.sql('create unique index "by (more" on shop."a (b" (more)')
    wide = described()

    for wanted in (narrow, wide):
        done = shop.project.gov("rollback", "keyed", "--reason", "Wrong.")
        assert (done.returncode, described()) == (0, wanted), done.stderr
    assert "UNIQUE" in repr(narrow)


def test_on_postgres_several_tables_are_rolled_back_together_or_not_at_all(tmp_path, postgres_server):
    files = models(
        dim=configured(IDS, meta=KEPT),
        fact=configured("select id {{ var('more', '') }} from raw.ids", meta=KEPT),
        report=configured("select * from {{ ref('fact') }}", materialized="view"),
        frozen=configured(IDS, meta=KEPT),
    )
    shop = Shop(tmp_path, files, postgres_server)
    shop.sql("create table raw.ids as select 1 as id")
    assert shop.build().status == 0
    shop.sql("update raw.ids set id = 2; create materialized view raw.outside as table shop.frozen")
    run = shop.build("--vars", "{more: ', 5 as more'}")
    assert (run.status, re.findall(r"(\w+) has `keep_versions`, but none was kept", run.output)) == (0, ["frozen"])
    before = shop.everything()

    done = shop.project.gov("rollback", "dim", "fact", "--reason", "Wrong.")
    assert (done.returncode, shop.everything()) == (2, before)
    assert "the view shop.report. Drop that first, and make it again afterwards. No table was" in done.stderr

    shop.sql("drop view shop.report")
    assert shop.project.gov("rollback", "dim", "fact", "--reason", "Wrong.").returncode == 0
    assert shop.rows("shop.dim") == shop.rows("shop.fact") == [(1,)]


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_limits_in_place_renamed_models_and_a_rejected_view_of_a_group(warehouse, request, tmp_path):
    limit, mixed = {"max_row_loss": "20%"}, "delete from {{ this }} where id < 0; insert into raw.log values (1)"
    growing = incremental("select id, v from raw.keyed", unique_key="id", alias="growing")
    tested = {"columns": [{"name": "v", "data_tests": ["not_null"]}]}
    files = models(
        forced=configured(IDS, meta=limit, post_hook=mixed),
        below="select id from {{ ref('forced') }}",
        chosen=configured(IDS, meta=limit | {"publish": "in_place"}),
        growing=growing,
        base=incremental("select v as id from raw.keyed"),
        shown=configured("select id from {{ ref('base') }}", materialized="view"),
    ) | {
        "models/growing.yml": {"models": [{"name": "growing", **tested}]},
        "models/shown.yml": with_tests("shown") | {"exposures": [exposure("board", "shown", publish="together")]},
    }
    shop = Shop(tmp_path, files, on(warehouse, request))
    shop.sql("create table raw.ids as select 1 as id union select 2; create table raw.log (n int)")
    shop.sql("create table raw.keyed as select 1 as id, 1 as v")
    assert (run := shop.build()).status == 0, run.output
    shop.sql("delete from raw.ids where id = 2; insert into raw.keyed values (2, null)")

    run = shop.build()

    assert (run.codes("forced"), run.statuses["below"], shop.rows("shop.below")) == (
        {"row-loss"},
        "skipped",
        [(1,), (2,)],
    )
    assert "forced has fallen from 2 to 1 row" in run.results["forced"]["message"]
    assert (run.statuses["chosen"], run.codes("chosen", "warn")) == ("success", {"ignored-key"})
    assert "shop__candidate.shown" not in [*shop.names(), *run.results["shown"]["message"].rstrip(".").split()]

    versioned = {"name": "growing", "versions": [{"v": 1, "defined_in": "growing"}], **tested}
    shop.project.write({"models/growing.yml": {"models": [versioned]}})
    shop.sql("delete from raw.keyed where id = 2")
    assert shop.build("--select", "growing").codes("growing.v1", "warn") == {"unpublished-rows"}
    shop.sql("insert into raw.keyed values (2, 2)")
    assert shop.build("--select", "growing").status == 0
    assert [name for name in shop.names() if "growing__unpublished" in name] == []


def test_on_bigquery_a_refused_rollback_can_be_tried_again_and_undone(tmp_path, emulator):
    tagged = {"models": [{"name": "people", "columns": [{"name": "email", "policy_tags": [PII]}]}]}
    with relay(emulator) as server:
        files = models(people=configured("select 1 as id", meta=KEPT))
        shop = BigQueryShop(tmp_path, files, emulator, through=server.endpoint)
        assert shop.build().status == 0
        wider = configured("select 2 as id, 'a' as email", meta=KEPT)
        shop.project.write(models(people=wider) | {"models/people.yml": tagged})
        assert shop.build().status == 0

        seen = []
        for is_refused in (True, False, False):
            server.handle = lambda request, forward, is_refused=is_refused: (
                refusal(403, "accessDenied") if is_refused and "WRITE_TRUNCATE" in request else forward()
            )
            seen.append(
                (shop.project.gov("rollback", "people", "--reason", "Wrong.").returncode, shop.rows("shop.people"))
            )

    assert seen == [(2, [(2, "a")]), (0, [(1,)]), (0, [(2, "a")])]
    assert shop.tags("shop.people") == {"email": PII}


def test_an_increment_of_plain_values_counts_against_a_rollback(tmp_path):
    shop = Shop(tmp_path, {}, governance={"policy_tags": {"from_meta": ["contains_pii"]}})

    def build(value, meta, *arguments):
        entry = {"name": "people", "columns": [{"name": "email", "config": {"meta": meta}}]}
        sql = incremental(f"select {value} as email", meta=KEPT)
        shop.project.write(models(people=sql) | {"models/people.yml": {"models": [entry]}})
        assert shop.build(*arguments).status == 0

    hashed = ("md5('a')", {"declassified": "A hash."}, "--full-refresh")
    for arguments in (hashed, hashed, ("'a'", {"contains_pii": True}), hashed):
        build(*arguments)

    done = shop.project.gov("rollback", "people", "--reason", "Wrong.")
    assert (done.returncode, "email is declassified now" in done.stderr) == (2, True), done.stderr


def test_batches_that_went_live_in_place_and_broke_their_limit_are_reported_as_live(tmp_path):
    day = f"{datetime.now(UTC) - timedelta(1):%Y-%m-%d}"
    batches = {"incremental_strategy": "microbatch", "event_time": "at_time", "batch_size": "day", "begin": day}
    hook = "delete from {{ this }} where id < 0; insert into raw.log values (1)"
    files = models(
        base=configured(f"select id, timestamp '{day} 01:00:00' as at_time from raw.ids", event_time="at_time"),
        batched=incremental("select * from {{ ref('base') }}", post_hook=hook, meta={"max_row_loss": "20%"}, **batches),
    )
    shop = Shop(tmp_path, files)
    shop.sql("create table raw.ids as select 1 as id union select 2; create table raw.log (n int)")
    assert shop.build().status == 0
    shop.sql("delete from raw.ids where id = 2")

    run = shop.build()

    assert (run.codes("batched"), len(shop.rows("shop.batched"))) == ({"row-loss"}, 1)
    assert run.results["batched"]["message"].count("It was built") == 1
    assert "previous table" not in run.results["batched"]["message"]


def test_a_partitioned_postgres_table_is_as_large_as_its_partitions(tmp_path, postgres_server):
    sql = incremental("select 2 as id", post_hook="delete from {{ this }} where id < 0")
    shop = Shop(
        tmp_path, models(small=sql, large=sql) | {"models/t.yml": with_tests("small", "large")}, postgres_server
    )
    for name in ("small", "large"):
        shop.sql(f"create table shop.{name} (id int) partition by range (id)")
        shop.sql(f"create table shop.{name}_part partition of shop.{name} default; insert into shop.{name} values (1)")
    # Two gigabytes, by the catalog.
    shop.sql("update pg_class set relpages = 250000 where relname = 'large_part'")

    run = shop.build()

    assert (run.status, run.codes("small", "warn"), run.codes("large", "warn")) == (0, set(), {"built-in-place"})
    assert "too large to copy" in str(run.report["findings"])
    assert shop.rows("shop.small") == shop.rows("shop.large") == [(1,), (2,)]


def test_a_table_with_a_new_alias_does_not_get_the_versions_of_the_old_one(tmp_path):
    shop = Shop(tmp_path, {})
    for load, alias in enumerate("aab"):
        shop.project.write(models(orders=configured(f"select {load} as id", alias=alias, meta=KEPT)))
        assert shop.build().status == 0

    done = shop.project.gov("rollback", "orders", "--reason", "Wrong.")

    assert (done.returncode, "no earlier version" in done.stderr, shop.rows("shop.b")) == (2, True, [(2,)])


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_a_rollback_to_the_time_of_an_empty_table_does_not_take_the_next_one(warehouse, request, tmp_path):
    sql = configured("select {{ var('n', 0) }} as id where {{ var('n', 0) }} <> 2", meta={"keep_versions": 3})
    shop = Shop(tmp_path, models(orders=sql), on(warehouse, request))
    shop.sql("create table shop.orders as select 1 as id")
    assert shop.build("--vars", "{n: 2}").status == 0
    while_empty = datetime.now(UTC).isoformat()
    assert [shop.build("--vars", f"{{n: {n}}}").status for n in (3, 4)] == [0, 0]

    done = shop.project.gov("rollback", "orders", "--reason", "Wrong.", "--to", while_empty)

    assert (done.returncode, "was not kept" in done.stderr, shop.rows("shop.orders")) == (2, True, [(4,)]), done.stderr


def test_on_duckdb_a_table_that_a_pre_hook_has_let_out_of_its_transaction_is_reported_as_live(tmp_path):
    shop = Shop(tmp_path, models(orders=configured("select 2 as id", pre_hook="commit", meta=KEPT)))
    shop.sql("create table shop.orders as select 1 as id")

    run = shop.build()

    versions = [rows for name, rows in shop.everything().items() if "__version_" in name]
    assert (shop.rows("shop.orders"), versions) == ([(2,)], [[(1,)]])
    assert "Its new rows are live" in run.results["orders"]["message"]


def test_versions_outlast_a_build_as_a_view(tmp_path):
    shop = Shop(tmp_path, {})
    shop.sql("create table shop.orders as select 1 as id")
    for kind in ("table", "view"):
        shop.project.write(models(orders=configured("select 2 as id", materialized=kind, meta=KEPT)))
        assert shop.build().status == 0

    assert [rows for name, rows in shop.everything().items() if "__version_" in name] == [[(1,)]]
