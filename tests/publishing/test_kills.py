"""A build, a group, a rollback and a replay are killed before and after each of their steps, on PostgreSQL."""

import subprocess
from types import SimpleNamespace

import pytest

from tests.support.projects import BIN, wait_for
from tests.support.shops import Shop, models, with_tests
from tests.support.tripwire import Tripwire

pytestmark = pytest.mark.slow

LOADED = "select id, {{ var('load') }} as load from raw.orders"
FILES = models(
    events="{{ config(materialized='incremental') }}" + LOADED,
    orders="{{ config(post_hook='update {{ this }} set id = id + 0') }}" + LOADED,
) | {
    "models/tests.yml": with_tests("events", "orders"),
    "models/board.yml": """
        exposures:
          - {name: board, type: dashboard, owner: {name: Finance}, depends_on: [ref('events'), ref('orders')],
             config: {meta: {publish: together}}}
    """,
}
INTO_EVENTS, RENAME = r'insert into \S+"shop"."events"', 'rename to "orders__dbt_backup"'
# Where the build is killed, and then which tables have the new load, and whether the increment is saved.
KILLS = {
    "before stage": (["create +table .*events__gov"], False, "", False),
    "after stage": (["create +table .*events__gov", "COMMIT"], True, "", True),
    "in the preview": (["insert into .*events__gov.*_try", "insert into .*events__gov.*_try"], True, "", True),
    "in a test": (["dbt_internal_test"], True, "", True),
    "after the tests": (["dbt_internal_test", "dbt_internal_test"], True, "", True),
    "before the first commit": ([INTO_EVENTS, "COMMIT"], False, "", True),
    "after the first commit": ([INTO_EVENTS, "COMMIT"], True, "events", True),
    "between two applies": ([INTO_EVENTS, "gov_moving"], False, "events", False),
    "between two renames": ([RENAME], True, "events", False),
    "before the last commit": ([RENAME, "COMMIT"], False, "events", False),
    "after the last commit": ([RENAME, "COMMIT"], True, "events orders", False),
}


@pytest.fixture(scope="module")
def wired(tmp_path_factory, postgres_server):
    with Tripwire(postgres_server) as wire:
        shop = Shop(tmp_path_factory.mktemp("kills"), FILES, postgres_server, login={"port": wire.port, "threads": 1})
        shop.sql("create table raw.orders as select generate_series(1, 50) as id")
        assert shop.build("--vars", "{load: 0}").status == 0
        shop.sql("create view public.outside as table shop.orders")
        yield SimpleNamespace(shop=shop, wire=wire)


def loads(shop, table):
    return dict(shop.sql(f"select load, count(*) from {table} group by 1"))


def wait_until_alone(shop):
    wait_for(
        lambda: (
            not shop.sql(
                "select 1 from pg_stat_activity where datname = current_database() and application_name = 'dbt'"
            )
        )
    )


@pytest.mark.parametrize(("load", "moment"), list(enumerate(KILLS, 1)))
def test_each_table_is_old_or_new_and_no_increment_is_lost_without_a_warning(wired, load, moment):
    shop, (patterns, is_after, new, is_saved) = wired.shop, KILLS[moment]
    wired.wire.set(*patterns, is_after=is_after)
    with shop.building("--vars", f"{{load: {load}}}"):
        assert wired.wire.has_tripped.wait(120)
    wait_until_alone(shop)

    assert list(loads(shop, "public.outside").values()) == [50]
    assert [loads(shop, f"shop.{name}").get(load) for name in ("events", "orders")] == [
        50 if name in new else None for name in ("events", "orders")
    ]

    run = shop.build("--vars", f"{{load: {-load}}}")
    saved = [item for item in run.report["findings"] if "may be live already" in item["message"]]
    assert (run.status, [loads(shop, item["related"]) for item in saved]) == (0, [{load: 50}] * is_saved), run.output
    for item in saved:
        shop.sql(f"drop table {item['related']}")
    assert [name for name in shop.everything() if "__candidate" in name and "__version_" not in name] == []


@pytest.mark.parametrize("is_after", [False, True])
def test_a_rollback_that_is_killed_at_its_commit_keeps_both_tables(wired, is_after):
    shop = wired.shop
    for load in (100, 101):
        assert shop.build("--vars", f"{{load: {load}}}").status == 0
    wired.wire.set("gov_old_", "COMMIT", is_after=is_after)
    command = [BIN / "gov", "rollback", "orders", "--reason", "Wrong.", "--vars", "{load: 0}"]
    with subprocess.Popen(command, cwd=shop.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert wired.wire.has_tripped.wait(120)
        # dbt loses its connection, and the command has to say what it does not know.
        wired.wire.cut()
        said = process.communicate(timeout=120)[1].decode()

    (version,) = (name for name in shop.everything() if "orders__version_" in name)
    tables = [loads(shop, "public.outside"), loads(shop, version)]
    assert tables == ([{100: 50}, {101: 50}] if is_after else [{101: 50}, {100: 50}])
    assert (process.returncode, "the rollback of orders did not finish" in said) == (2, True), said


def test_a_kill_while_rows_are_saved_replayed_or_discarded_loses_none_and_repeats_none(tmp_path, postgres_server):
    files = models(events="{{ config(materialized='incremental') }} select {{ var('load', 0) }} as load")
    files["tests/told_to_fail.sql"] = "select * from {{ ref('events') }} where {{ var('fail', 'false') }}"
    with Tripwire(postgres_server) as wire:
        shop = Shop(tmp_path, files, postgres_server, login={"port": wire.port, "threads": 1})

        def kill(arguments, *patterns):
            wire.set(*patterns, is_after=True)
            with subprocess.Popen([BIN / arguments[0], *arguments[1:]], cwd=shop.root) as process:
                assert wire.has_tripped.wait(120)
                process.kill()
            wait_until_alone(shop)

        assert shop.build().status == 0
        for load, step in ((1, "comment on table"), (2, "rename to .*unpublished")):
            kill(["gov-dbt", "build", "--vars", f"{{load: {load}, fail: 'true'}}"], "dbt_internal_test", step)
        kill(["gov", "unpublished", "events", "--discard"], "pg_(try_)?advisory_lock")
        assert shop.rows("shop.events") == [(0,)]

        # The rows are live, and still saved.
        kill(["gov", "unpublished", "events", "--replay"], INTO_EVENTS, "COMMIT")
        assert shop.rows("shop.events") == [(0,), (1,), (2,)]
        assert shop.project.gov("unpublished").stdout.count("shop__candidate.") == 2
        done = shop.project.gov("unpublished", "events", "--replay")

        assert (done.returncode, shop.rows("shop.events")) == (0, [(0,), (1,), (2,)]), done.stdout
        assert [name for name in shop.names() if "__candidate" in name] == []
