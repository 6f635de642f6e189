"""Readers, other runs and kills, while a build is under way."""

import contextlib
import json
import os
import signal
import threading

import psycopg
import pytest

from tests.support.projects import wait_for
from tests.support.shops import PAUSE, Shop, models, with_tests

pytestmark = pytest.mark.slow

LOADED = "select id, {{ var('load') }} as load from raw.orders"
MODELS = {
    "orders": LOADED,
    "masked": "{{ config(post_hook='update {{ this }} set id = id + 0') }}" + LOADED,
    "seen": "{{ config(materialized='view') }} select id, {{ var('load') }} as load from {{ ref('orders') }}",
    "merged": "{{ config(materialized='incremental', unique_key='id') }}" + LOADED,
}


def shop_of(root, server, more=None):
    paused = {f"tests/paused_{name}.sql": f"select 1 from {{{{ ref('{name}') }}}} where {PAUSE}" for name in MODELS}
    files = models(**MODELS) | paused | {"models/tests.yml": with_tests(*MODELS)} | (more or {})
    shop = Shop(root, files, server, login={"threads": 4})
    shop.sql("create table raw.orders as select generate_series(1, 50) as id; create table raw.pause ()")
    assert shop.build("--vars", "{load: 0}").status == 0
    shop.sql("create view public.outside as select o.* from shop.orders o join shop.masked using (id)")
    return shop


@contextlib.contextmanager
def polling(shop, *names):
    """Gives what the readers have seen: for each read its load and its number of good rows, or the error."""
    seen, stop = [], threading.Event()

    def poll(name):
        with psycopg.connect(shop.url, autocommit=True) as reader:
            while not stop.wait(0.005):
                try:
                    query = f"select load, count(id), count(*) from {name} group by 1"
                    seen.append(tuple(reader.execute(query, prepare=False).fetchall()))
                except psycopg.Error as error:
                    seen.append(str(error))

    threads = [threading.Thread(target=poll, args=(name,)) for name in names]
    for thread in threads:
        thread.start()
    try:
        yield seen
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def test_no_read_fails_or_sees_a_bad_row_through_good_and_bad_builds(tmp_path, postgres_server):
    shop = shop_of(tmp_path, postgres_server)

    with polling(shop, "shop.orders", "public.outside", "shop.seen", "shop.merged") as seen:
        for load in range(1, 5):
            shop.sql("insert into raw.orders values (null)" if load % 2 else "delete from raw.orders where id is null")
            assert shop.build("--vars", f"{{load: {load}}}").status == load % 2
        wait_for(lambda: ((4, 50, 50),) in seen)

    assert set(seen) == {((load, 50, 50),) for load in (0, 2, 4)}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_while_the_tests_run_readers_go_on_and_a_kill_changes_nothing(tmp_path, postgres_server, how):
    shop = shop_of(tmp_path, postgres_server)
    before = shop.everything()
    waiting = "select count(*) from pg_locks where relation = 'raw.pause'::regclass and not granted"

    with shop.pausing(), shop.building("--vars", "{load: 1}") as build:
        wait_for(lambda: shop.sql(waiting) == [(3,)])
        with psycopg.connect(shop.url, options="-c lock_timeout=5s") as reader:
            for name in ("shop.orders", "shop.masked", "shop.merged", "public.outside"):
                assert reader.execute(f"select distinct load from {name}").fetchall() == [(0,)]
        build.send_signal(how)
        assert build.wait(60) != 0

    assert live(shop) == before
    assert shop.build("--vars", "{load: 2}").status == 0
    assert shop.everything() == live(shop)
    assert shop.sql("select distinct load from public.outside") == [(2,)]


def test_a_hooks_grant_is_not_left_open_while_the_tests_run(tmp_path, postgres_server):
    """Two open transactions that grant on one schema conflict, so that another model's hook would fail."""
    grant = "grant usage on schema shop to public"
    files = models(orders=f"{{{{ config(post_hook='{grant}') }}}} select 1 as id")
    files["tests/paused.sql"] = f"select 1 from {{{{ ref('orders') }}}} where {PAUSE}"
    shop = Shop(tmp_path, files, postgres_server)
    shop.sql("create table raw.pause ()")

    with contextlib.ExitStack() as stack:
        with shop.pausing():
            build = stack.enter_context(shop.building())
            wait_for(lambda: shop.is_waiting("relation"))
            shop.sql(f"set lock_timeout = '5s'; {grant}")
        assert (build.wait(60), shop.rows("shop.orders")) == (0, [(1,)])


def test_on_duckdb_a_kill_while_the_test_runs_changes_nothing(tmp_path):
    waiting = f"select 1 from {{{{ ref('orders') }}}} join read_csv('{tmp_path}/{{{{ var('file') }}}}') on id < n"
    files = models(orders="select {{ var('load') }} as id") | {"tests/waiting.sql": waiting, "plain": "n\n0\n"}
    shop = Shop(tmp_path, files)
    assert shop.build("--vars", "{load: 1, file: plain}").status == 0
    os.mkfifo(tmp_path / "pipe")

    def open_once_it_is_read():
        with contextlib.suppress(OSError):
            return os.open(tmp_path / "pipe", os.O_WRONLY | os.O_NONBLOCK)

    with shop.building("--vars", "{load: 5, file: pipe}"):
        pipe = wait_for(open_once_it_is_read)
    os.close(pipe)

    wait_for(lambda: is_readable(shop))
    assert live(shop) == {"shop.orders": [(1,)]}
    assert shop.build("--vars", "{load: 2, file: plain}").status == 0
    assert shop.everything() == {"shop.orders": [(2,)]}


def live(shop):
    return {name: rows for name, rows in shop.everything().items() if "__candidate" not in name}


def is_readable(shop):
    """The lock on the file goes a moment after the kill."""
    with contextlib.suppress(Exception):
        return shop.sql("select 1")


def test_a_long_reader_delays_the_swap_and_no_other_reader(tmp_path, postgres_server):
    shop = shop_of(tmp_path, postgres_server)

    with psycopg.connect(shop.url) as long_reader, shop.building("-s", "orders", "--vars", "{load: 1}") as build:
        long_reader.execute("select from shop.orders")
        wait_for(lambda: shop.is_waiting("relation"))
        with psycopg.connect(shop.url, options="-c lock_timeout=10s") as reader:
            assert reader.execute("select distinct load from public.outside").fetchall() == [(0,)]
        long_reader.commit()
        assert build.wait(60) == 0

    assert shop.sql("select distinct load from public.outside") == [(1,)]


def test_a_view_that_another_run_has_replaced_meanwhile_stays_the_newer_one(tmp_path, postgres_server):
    view = "{{ config(materialized='view') }} select id {{ var('more', ', load') }} from {{ ref('orders') }}"
    shop = shop_of(tmp_path, postgres_server, models(narrowing=view))

    with contextlib.ExitStack() as later:
        with shop.pausing():
            first = later.enter_context(shop.building("-s", "orders", "--vars", "{load: 1}"))
            wait_for(lambda: shop.is_waiting("relation"))
            assert shop.build("-s", "narrowing", "--vars", "{load: 1, more: ''}").status == 0
        assert first.wait(60) == 0

    assert shop.sql("select * from shop.narrowing where id = 1") == [(1,)]


def test_overlapping_backfills_take_turns_and_a_row_that_was_deleted_meanwhile_stays_deleted(tmp_path, postgres_server):
    files = models(days="{{ config(materialized='incremental') }} select {{ var('day') }} as id")
    shop = Shop(
        tmp_path, files | {"tests/paused.sql": f"select 1 from {{{{ ref('days') }}}} where {PAUSE}"}, postgres_server
    )
    shop.sql("create table raw.pause (); create table shop.days as select * from (values (1), (2)) as old (id)")

    with contextlib.ExitStack() as later:
        with shop.pausing():
            first = later.enter_context(shop.building("--vars", "{day: 3}", name="first"))
            wait_for(lambda: shop.is_waiting("relation"))
            second = later.enter_context(shop.building("--vars", "{day: 4}", name="second"))
            wait_for(lambda: shop.is_waiting("advisory"))
            shop.sql("delete from shop.days where id = 1")
        assert (first.wait(60), second.wait(60)) == (0, 0)

    assert shop.rows("shop.days") == [(2,), (3,), (4,)]


def test_of_two_overlapping_first_builds_the_second_adds_to_the_table_of_the_first(tmp_path, postgres_server):
    files = models(days="{{ config(materialized='incremental') }} select {{ var('day') }} as id")
    shop = Shop(
        tmp_path, files | {"tests/paused.sql": f"select 1 from {{{{ ref('days') }}}} where {PAUSE}"}, postgres_server
    )
    shop.sql("create table raw.pause ()")

    with contextlib.ExitStack() as later:
        with shop.pausing():
            runs = [later.enter_context(shop.building("--vars", f"{{day: {n}}}", name=f"run{n}")) for n in (1, 2)]
            wait_for(lambda: shop.is_waiting("advisory"))
        assert [run.wait(60) for run in runs] == [0, 0]

    assert shop.rows("shop.days") == [(1,), (2,)]


def test_a_table_that_is_read_without_pause_is_published_once_the_readers_of_the_moment_are_done(
    tmp_path, postgres_server
):
    """Each reader lets go only when the build has given up short waits, and another reader has taken its place."""
    shop = shop_of(tmp_path, postgres_server)
    waits = "select query like '%, usual, true);%for s in%' from pg_stat_activity where wait_event = 'relation'"

    with psycopg.connect(shop.url) as reader, contextlib.ExitStack() as later:
        reader.execute("select from shop.orders")
        build = later.enter_context(shop.building("-s", "orders", "--vars", "{load: 1}"))
        wait_for(lambda: (True,) in shop.sql(waits))
        with pytest.raises(psycopg.errors.LockNotAvailable):
            shop.sql("set lock_timeout = '500ms'; select from shop.orders")
        reader.commit()
        assert build.wait(60) == 0

    assert shop.sql("select distinct load from public.outside") == [(1,)]


def test_behind_a_pooler_an_increment_is_tested_again_with_what_another_run_has_added(tmp_path, postgres_server):
    files = models(days="{{ config(materialized='incremental') }} select 1 as id")
    files["tests/once.sql"] = "select 1 from {{ ref('days') }} having count(*) > 1"
    shop = Shop(tmp_path, files, postgres_server)
    shop.sql("create table shop.days (id int)")
    # A pooler's client is told another process id than its queries see.
    shop.sql("create function public.pg_backend_pid() returns int return 0")
    shop.sql(f"alter database {shop.url.rpartition('/')[2]} set search_path = public, pg_catalog")

    with contextlib.ExitStack() as stack:
        # Its lock lets the test read the table, and holds Apply back.
        other_run = stack.enter_context(psycopg.connect(shop.url))
        other_run.execute("lock table shop.days in share mode; insert into shop.days values (1)")
        build = stack.enter_context(shop.building())
        wait_for(lambda: shop.is_waiting("relation"))
        other_run.commit()
        assert build.wait(60) == 1

    results = json.loads((tmp_path / "background/run_results.json").read_text())["results"]
    assert ([result["status"] for result in results], shop.rows("shop.days")) == (["success", "fail"], [(1,), (1,)])
