"""A good load, a load with a null id, and the corrected load, through every kind of model on both warehouses."""

from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from tests.support.engines import gov_dbt
from tests.support.shops import WAREHOUSES, Shop, models, on, with_tests

pytestmark = pytest.mark.slow

TODAY = date.today()
ALL = "select id, n from raw.orders"
NEW = ALL + " {% if is_incremental() %} where n > (select max(n) from {{ this }}) {% endif %}"
# The microbatch strategy needs a key on PostgreSQL, and refuses one on DuckDB.
KEY = "(['n', 'day'] if target.type == 'postgres' else none)"
LONG = "a_model_with_a_name_that_is_as_long_as_dbt_allows_it"[:51]


def incremental(strategy="append", sql=NEW, more=""):
    return f"{{{{ config(materialized='incremental', incremental_strategy='{strategy}', {more}) }}}} {sql}"


def hooked(*hooks, sql=ALL, more=""):
    return f"{{{{ config(post_hook={list(hooks)!r}, {more}) }}}} {sql}"


KINDS = {
    "as_table": ALL,
    LONG: ALL,
    "as_view": "{{ config(materialized='view') }} select id, n from raw.orders where n <= {{ var('n') }}",
    "appended": incremental(),
    "replaced": incremental("delete+insert", more="unique_key='n'"),
    "merged": incremental("merge", more="unique_key='n'"),
    "refreshed": incremental(more="full_refresh=true"),
    "committing": incremental(more="post_hook=[after_commit('analyze {{ this }}'), 'commit; begin']"),
    "storing": ALL,
}
OTHERS = {
    "spelled": ALL,
    "batched": incremental(
        "microbatch",
        "select id, n, day from raw.orders where day = '{{ model.batch.event_time_start.date() if model.batch }}'",
        f"event_time='day', batch_size='day', lookback=2, unique_key={KEY}, begin='{TODAY - timedelta(2)}'",
    ),
    "by_day": incremental(sql=ALL + " where n = {{ var('n') }}"),
    "from_load": incremental(sql="select id, n from raw.orders where n = (select max(n) from raw.orders)"),
    "exporting": hooked("insert into raw.outbox select id, n from {{ this }}"),
    "to_file": hooked('copy {{ this }} to \'{{ var("folder") }}/{{ var("n") }}.csv\''),
    "masked": hooked("update {{ this }} set n = -n", "insert into raw.log values ('{{ this }}')"),
    "cleaned": hooked({"sql": "delete from {{ this }} where id is null", "transaction": False}),
    "archived": hooked("insert into raw.archive select id, n from {{ this }}", "delete from {{ this }} where n = 1"),
    "quarantined": hooked(
        "copy {{ this }} to '{{ var(\"folder\") }}/quarantine.csv'; delete from {{ this }} where id is null"
    ),
    "first_build": ALL + " {{ config(enabled=var('n') > 1) }}",
    "chosen": "{{ config(meta={'publish': 'In_Place'}) }}" + ALL,
    "warned": ALL,
}
FILES = models(**KINDS, **OTHERS, child="select id from {{ ref('as_table') }}", free=ALL) | {
    "models/tests.yml": with_tests(*({*KINDS, *OTHERS} - {"spelled", "storing", "warned"})),
    "models/storing.yml": with_tests("storing", tests=("not_null", "unique"), store_failures=True),
    "models/warned.yml": with_tests("warned", severity="warn"),
    "tests/by_name.sql": "select * from shop.spelled where spelled.id is null -- {{ ref('spelled') }}",
    "models/emptying.sql": """
        {{ config(materialized='incremental', contract={'enforced': true}, on_schema_change='fail',
          pre_hook="{% if is_incremental() %} delete from {{ this }} where id = 2 {% endif %}") }}
        {% do run_query('delete from ' ~ this ~ ' where id = 3') if is_incremental() and var('bad') %}
        select {% if var('bad') %} (select 'a' union all select 'b' limit 1) {% else %} id {% endif %} as id
        from (values (1), (2), (3)) as given (id) {% if is_incremental() %} where id = 2 {% endif %}
    """,
    "models/emptying.yml": {"models": [{"name": "emptying", "columns": [{"name": "id", "data_type": "int"}]}]},
}
GOOD, CORRECTED = [(1, 1)], [(1, 1), (2, 2)]


@pytest.fixture(scope="module", params=WAREHOUSES)
def builds(request, tmp_path_factory, open_folder):
    shop = Shop(tmp_path_factory.mktemp("bad_rows"), FILES, on(request.param, request))
    folder = open_folder(request.param)
    shop.sql("""
        create table raw.orders (id int, n int, day date); create table raw.outbox (id int, n int);
        create table raw.archive (id int, n int); create table raw.log (name text)
    """)

    def build(load, n, bad=False):
        shop.sql(load)
        run = shop.build("--vars", f"{{n: {n}, bad: {bad}, folder: {folder}}}")
        files = {path.name: path.read_text() for path in folder.iterdir()}
        return SimpleNamespace(run=run, tables=shop.everything(), files=files)

    return SimpleNamespace(
        shop=shop,
        good=build(f"insert into raw.orders values (1, 1, '{TODAY - timedelta(1)}')", 1),
        bad=build(f"insert into raw.orders values (null, 2, '{TODAY}')", 2, bad=True),
        corrected=build("update raw.orders set id = 2 where id is null", 2),
    )


def test_the_good_load_is_published_with_no_warning_but_the_one_that_is_due(builds):
    run = builds.good.run

    assert run.status == 0, run.output
    assert [(item["code"], item["node"]) for item in run.report["findings"]] == [
        ("built-in-place", "model.tiny.quarantined"),
        ("built-in-place", "model.tiny.spelled"),
    ]
    assert [name for name in builds.good.tables if "candidate" in name or "__dbt" in name] == []


@pytest.mark.parametrize("name", KINDS)
def test_the_old_rows_stay_and_the_next_good_build_catches_up(builds, name):
    run = builds.bad.run

    assert builds.bad.tables[f"shop.{name}"] == GOOD
    assert run.statuses[name] == "error"
    assert "was not published" in run.results[name]["message"]
    assert builds.corrected.tables[f"shop.{name}"] == CORRECTED


def test_the_test_fails_the_child_is_skipped_and_the_rest_is_built(builds):
    statuses = builds.bad.run.statuses

    assert [statuses[name] for name in ("not_null_as_table_id", "by_name", "child", "free")] == [
        "fail",
        "fail",
        "skipped",
        "success",
    ]
    assert (builds.bad.run.status, builds.corrected.run.status) == (1, 0), builds.corrected.run.output


def test_the_messages_say_what_is_live(builds):
    messages = {name: " ".join(str(result["message"]).split()) for name, result in builds.bad.run.results.items()}

    assert messages["as_table"].endswith(
        "as_table was not published: not_null_as_table_id failed on 1 row. Readers still see the previous table. "
        "The new rows are in shop__candidate.as_table."
    )
    assert "as_table was not published. Readers still see" in messages["not_null_as_table_id"]
    assert "It does not exist for readers yet" in messages["first_build"]
    assert "The bad rows are live in chosen. Correct the data" in messages["not_null_chosen_id"]


@pytest.mark.parametrize("name", ["as_table", LONG, "as_view", "refreshed", "first_build", "masked"])
def test_the_rejected_rows_are_kept_until_the_next_build(builds, name):
    assert any(row[0] is None for row in builds.bad.tables[f"shop__candidate.{name}"])
    assert f"shop__candidate.{name}" not in builds.corrected.tables


def test_a_first_build_that_fails_leaves_no_table(builds):
    assert "shop.first_build" not in builds.bad.tables


def test_failing_rows_are_stored_although_the_model_is_not_published(builds):
    assert builds.bad.tables["shop_dbt_test__audit.not_null_storing_id"] == [(None, 2)]
    assert builds.bad.tables["shop_dbt_test__audit.unique_storing_id"] == []
    assert builds.corrected.tables["shop_dbt_test__audit.not_null_storing_id"] == []


def test_a_warning_and_a_model_that_is_built_in_place_let_the_rows_through(builds):
    assert builds.bad.tables["shop.warned"] == builds.bad.tables["shop.chosen"] == [(1, 1), (None, 2)]
    assert builds.bad.run.statuses["not_null_warned_id"] == "warn"
    assert builds.bad.run.codes("chosen", "warn") == set()


def test_a_delete_by_jinja_or_a_pre_hook_is_undone_when_the_contract_fails(builds):
    assert builds.bad.run.statuses["emptying"] == "error"
    assert builds.bad.tables["shop.emptying"] == builds.corrected.tables["shop.emptying"] == [(1,), (2,), (3,)]


def test_nothing_is_exported_from_a_model_that_is_not_published(builds):
    assert builds.bad.tables["raw.outbox"] == builds.bad.tables["raw.archive"] == GOOD
    assert builds.bad.files.keys() == {"1.csv", "quarantine.csv"}
    assert builds.corrected.tables["raw.outbox"] == [*GOOD, *CORRECTED]
    assert builds.corrected.files["2.csv"].count("2") == 2


def test_hooks_change_the_new_rows_in_their_order_and_know_the_live_name(builds):
    tables = builds.corrected.tables

    assert builds.bad.tables["shop.masked"] == [(1, -1)]
    assert tables["shop.masked"] == [(1, -1), (2, -2)]
    assert [name.partition(".")[2] for (name,) in tables["raw.log"]] == ['"shop"."masked"'] * 2
    assert (tables["raw.archive"], tables["shop.archived"]) == ([*GOOD, *CORRECTED], [(2, 2)])


@pytest.mark.parametrize("name", ["cleaned", "quarantined"])
def test_the_tests_see_the_table_as_its_hooks_leave_it(builds, name):
    assert (builds.bad.run.statuses[name], builds.bad.run.statuses[f"not_null_{name}_id"]) == ("success", "pass")
    assert len(builds.bad.files["quarantine.csv"].replace("id,n\n", "").splitlines()) == 2


def unpublished(build):
    """The rows that each model's warning points at."""
    found = (item for item in build.run.report["findings"] if item["code"] == "unpublished-rows")
    return {item["node"].rpartition(".")[2]: [row[:2] for row in build.tables[item["related"]]] for item in found}


def test_every_rejected_increment_is_saved_with_a_warning(builds):
    one_row = {name: [(None, 2)] for name in ("appended", "replaced", "merged", "committing", "by_day", "from_load")}

    assert unpublished(builds.bad) == one_row | {"batched": [(1, 1), (None, 2)]}
    assert [row[:2] for row in builds.bad.tables["shop.batched"]] == builds.bad.tables["shop.by_day"] == GOOD


def test_saved_rows_go_when_a_later_increment_brings_their_key_or_their_window_or_the_same_rows(builds):
    shop, arguments = builds.shop, ("--select", "from_load", "--vars", "{n: 2, bad: false, folder: .}")
    assert unpublished(builds.corrected).keys() == {"appended", "committing", "by_day", "from_load"}
    (saved,) = (name for name in builds.corrected.tables if "from_load__unpublished" in name)

    shop.sql(f"update {saved} set id = 2; insert into {saved} select * from {saved}")
    assert "has 1 row that no later build" in shop.build(*arguments).report["findings"][0]["message"]

    assert shop.build(*arguments).report["findings"] == []
    assert saved not in shop.everything()


def test_retry_builds_a_rejected_model_again_and_fail_fast_reports_its_test(tmp_path):
    shop = Shop(tmp_path, models(orders=ALL, child="from {{ ref('orders') }}") | {"models/t.yml": with_tests("orders")})
    shop.sql("create table raw.orders as select null::int as id, 1 as n")

    assert shop.build("--fail-fast").statuses == {"orders": "error", "not_null_orders_id": "fail", "child": "skipped"}
    shop.sql("update raw.orders set id = 1")
    assert gov_dbt(shop.project, "retry").status == 0
    assert shop.rows("shop.child") == GOOD


FRAMES = {"relation": "", "frame": ".df()"}
PYTHON = """
    def model(dbt, session):
        dbt.config(materialized="{}")
        rows = session.sql("select id, n from raw.orders")
        if dbt.is_incremental:
            rows = rows.filter(f"n > (select max(n) from {{dbt.this}})")
        return rows{}
"""


def test_python_models_are_tested_first_also_where_they_write_through_a_cursor_of_their_own(tmp_path):
    kinds = {f"{kind}_{way}": (kind, code) for kind in ("table", "incremental") for way, code in FRAMES.items()}
    files = {f"models/{name}.py": PYTHON.format(*given) for name, given in kinds.items()}
    shop = Shop(tmp_path, files | {"models/tests.yml": with_tests(*kinds)})

    def live_after(load):
        shop.sql(load)
        shop.build()
        return {name: rows for name, rows in shop.everything().items() if not name.startswith(("raw.", "shop__"))}

    assert live_after("create table raw.orders as select null::int as id, 1 as n") == {}
    assert live_after("update raw.orders set id = 1") == {f"shop.{name}": GOOD for name in kinds}
    assert live_after("insert into raw.orders values (null, 2)") == {f"shop.{name}": GOOD for name in kinds}
    assert live_after("update raw.orders set id = n") == {f"shop.{name}": CORRECTED for name in kinds}


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_a_test_with_several_tables_gates_one_of_them_and_a_broken_test_loses_nothing(warehouse, request, tmp_path):
    related = {"relationships": {"arguments": {"to": "ref('z_customers')", "field": "id"}}}
    files = models(
        a_orders="select id from raw.orders",
        z_customers="select id from raw.customers",
        totals="select count(*) as id from {{ ref('a_orders') }}",
        daily=incremental(sql="select id from raw.orders"),
    ) | {
        "models/a.yml": {"models": [{"name": "a_orders", "columns": [{"name": "id", "data_tests": [related]}]}]},
        "models/z.yml": with_tests("z_customers"),
        "tests/counted.sql": "select 1 from {{ ref('totals') }}, {{ ref('a_orders') }} where totals.id = 2",
        "tests/broken.sql": "select 1 from {{ ref('daily') }} where cast(case when id = 2 then 'x' end as int) = 1",
    }
    shop = Shop(tmp_path, files, on(warehouse, request))

    def after(load):
        shop.sql(load)
        run = shop.build()
        return run, [len(shop.rows(f"shop.{name}")) for name in ("a_orders", "z_customers", "totals", "daily")]

    run, sizes = after("create table raw.orders as select 1 as id; create table raw.customers as select 1 as id")
    assert (run.status, sizes) == (0, [1, 1, 1, 1]), run.output

    # The new customers are not published, so the new order would have no customer for its readers.
    run, sizes = after("insert into raw.orders values (2); insert into raw.customers values (2), (null)")
    assert (run.statuses["a_orders"], run.statuses["broken"], sizes) == ("error", "error", [1, 1, 1, 1])
    (saved,) = (item["related"] for item in run.report["findings"] if item["code"] == "unpublished-rows")
    assert shop.rows(saved) == [(1,), (2,)]

    run, sizes = after("delete from raw.customers where id is null")
    assert (run.statuses["counted"], sizes[:2], shop.rows("shop.totals")) == ("fail", [2, 2], [(1,)])
    assert len([name for name in shop.everything() if "__unpublished" in name]) == 1


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_batches_are_published_together_and_retry_builds_all_of_them_again(warehouse, request, tmp_path):
    day = "'{{ model.batch.event_time_start.date() if model.batch }}'"
    sql = f"select cast(id as int) as id, 1 as n, day from raw.events where day = {day}"
    config = f"event_time='day', batch_size='day', unique_key={KEY}, begin='{TODAY - timedelta(2)}'"
    files = models(events=incremental("microbatch", sql, config)) | {"models/t.yml": with_tests("events")}
    shop = Shop(tmp_path, files, on(warehouse, request))
    loaded = ", ".join(f"('{id}', date '{TODAY - timedelta(ago)}')" for id, ago in (("1", 2), ("x", 1), ("3", 0)))
    shop.sql(f"create table raw.events as select * from (values {loaded}) as given (id, day)")

    run = shop.build()
    assert (run.statuses["events"], run.codes("events", "warn")) == ("error", {"unpublished-rows"})
    assert "shop.events" not in shop.everything()

    shop.sql("update raw.events set id = '2' where id = 'x'")
    assert gov_dbt(shop.project, "retry").report["findings"] == []
    assert [row[0] for row in shop.rows("shop.events")] == [1, 2, 3]


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_the_candidate_of_a_deleted_model_is_dropped_and_nothing_that_the_gate_did_not_mark(
    warehouse, request, tmp_path
):
    files = models(gone="select null::int as id", other="select 1 as id") | {"models/t.yml": with_tests("gone")}
    shop = Shop(tmp_path, files, on(warehouse, request))
    shop.build()
    shop.sql("create table shop__candidate.by_hand as select 1 as id")
    assert "shop__candidate.gone" in shop.everything()

    (tmp_path / "models/gone.sql").unlink()
    (tmp_path / "models/t.yml").unlink()
    shop.build()

    assert shop.everything().keys() == {"shop.other", "shop__candidate.by_hand"}
