"""One batch of a microbatch model fails, and the others do not. Plain dbt builds a twin."""

import re
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.publishing.test_differential import built_in_place
from tests.publishing.test_in_production import exposure
from tests.publishing.test_odd_projects import incremental
from tests.publishing.test_other_routes import twins
from tests.publishing.test_snowflake_trouble import failure
from tests.support.lakes import SnowflakeShop, relay
from tests.support.shops import WAREHOUSES, Shop, models, on, with_tests

pytestmark = pytest.mark.slow

WINDOW = ("--event-time-start", "2026-01-01", "--event-time-end", "2026-01-04")
HOOK = "delete from {{ this }} where id < 0"
SOURCES = {"sources": [{"name": "raw", "tables": [{"name": "events", "config": {"event_time": "seen"}}]}]}
EVENTS = """
    create table raw.events as select id, timestamp '2026-01-01' + (id - 1) * interval '1 day' as seen, 1 as n
    from (values (1), (2), (3)) as given (id)
"""


def batched(n, more="", **config):
    """`n` is the column's value in the second build."""
    value = f"{{% if var('second', 0) %}} {n} {{% else %}} n {{% endif %}}"
    sql = f"select id, seen, {value} as n {more} from {{{{ source('raw', 'events') }}}}"
    days = {"incremental_strategy": "microbatch", "event_time": "seen", "batch_size": "day", "begin": "2026-01-01"}
    return incremental(sql, **days, **config)


def contracted(name, constraint):
    columns = [{"name": "id", "data_type": "int", "data_tests": ["unique"]}, {"name": "seen", "data_type": "timestamp"}]
    columns.append({"name": "n", "data_type": "int", "constraints": [constraint]})
    return {"name": name, "config": {"contract": {"enforced": True}, "on_schema_change": "fail"}, "columns": columns}


def files(warehouse):
    key = {"unique_key": "id"} if warehouse == "postgres" else {}
    renewed = {"full_refresh": True, **key}
    tested = [{"name": "n", "data_tests": ["not_null"]}]
    # The stand-in lacks it, so the batch fails only in Apply.
    not_two = {"type": "check", "expression": "n <> 2"}
    pivot = ", 1 as day_{{ model.batch.id if model.batch }}"
    return models(
        renewed=batched("id", **renewed),
        limited=batched("id", meta={"max_row_loss": "20%"}, **renewed),
        hooked=batched("case id when 3 then 9999999999 else 2 end", post_hook=HOOK, **key),
        by_name=batched("id + 1", incremental_predicates=["by_name.id > 0"] * (warehouse == "duckdb"), **renewed),
        cut_short=batched("cast(case id when 2 then 'x' else '1' end as int)", **renewed),
        too_large=batched("case id when 2 then 9999999999 else 2 end", **key),
        pivoted=batched("nullif(id, 2)", pivot, on_schema_change="append_new_columns", **key),
    ) | {
        "models/all.yml": {
            **SOURCES,
            "exposures": [exposure("board", "renewed", "cut_short")],
            "models": [
                *(contracted(name, not_two) for name in ("renewed", "limited")),
                *(
                    {"name": name, "columns": tested}
                    for name in ("cut_short", "too_large", "hooked", "by_name", "pivoted")
                ),
            ],
        }
    }


@pytest.fixture(scope="module", params=WAREHOUSES)
def built(request, tmp_path_factory):
    plain, gated = twins(tmp_path_factory.mktemp("batches"), files(request.param), on(request.param, request), EVENTS)
    for second in (0, 1):
        arguments = (*WINDOW, "--vars", f"{{second: {second}}}")
        oracle, run = plain.plain_build(*arguments), gated.build(*arguments)
        assert (oracle.status, run.status) == (second, second), oracle.output + run.output
    return SimpleNamespace(plain=plain, gated=gated, oracle=oracle, run=run)


def kept(built, model):
    """The ids in each of the model's tables in the candidate schema."""
    tables = {name: rows for name, rows in built.gated.everything().items() if f"__candidate.{model}" in name}
    return sorted([row[0] for row in rows] for rows in tables.values())


def test_after_a_failure_in_apply_the_later_batches_go_live_untested_as_under_dbt(built):
    run, oracle = built.run, built.oracle

    assert built.gated.rows("shop.renewed") == built.plain.rows("shop.renewed")
    assert run.results["renewed"]["batch_results"] == oracle.results["renewed"]["batch_results"]
    assert (run.statuses["renewed"], run.statuses["unique_renewed_id"]) == ("partial success", "skipped")
    assert built_in_place(run) - {"by_name"} == {"renewed", "limited"}


def test_an_exposure_is_told_that_batches_went_live(built):
    (warning,) = (item for item in built.run.report["findings"] if item["code"] == "mixed-exposure")

    assert "the new renewed beside the old cut_short" in warning["message"]


def test_rows_that_are_lost_with_a_failed_batch_count_against_the_limit(built):
    message = built.run.results["limited"]["message"]

    assert (len(built.gated.rows("shop.limited")), built.run.codes("limited")) == (2, {"row-loss"})
    assert ("It was built in part" in message, "previous table" in message) == (True, False), message


def test_a_strategy_that_works_only_under_the_live_name_fails_no_healthy_model(built):
    assert (built.run.statuses["by_name"], built.gated.rows("shop.by_name")) == (
        "success",
        built.plain.rows("shop.by_name"),
    )


@pytest.mark.parametrize("model", ["too_large", "hooked"])
def test_a_batch_that_does_not_fit_into_the_stand_in_keeps_the_others_back(built, model):
    assert [n for _, _, n in built.gated.rows(f"shop.{model}")] == [1, 1, 1]
    assert "its batches are only published together" in built.run.results[model]["message"]
    assert kept(built, model) == [[1, 2, 3]]


def test_rejected_batches_with_different_columns_are_all_saved(built):
    assert kept(built, "pivoted") == [[1], [2], [3]]
    assert built.run.results["pivoted"]["message"].count("pivoted__unpublished_") == 3


def test_one_batch_is_not_passed_off_as_the_rejected_table(built):
    assert (kept(built, "cut_short"), len(built.gated.rows("shop.cut_short"))) == ([], 3)
    assert "The new rows are in" not in built.run.results["cut_short"]["message"]


@pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")
def test_a_batch_that_fails_once_on_the_stand_in_holds_no_healthy_model(tmp_path, fakesnow):
    project = models(days=batched("n")) | {"models/all.yml": with_tests("days") | SOURCES}
    faults = [failure("000603"), None]
    with relay(f"http://127.0.0.1:{fakesnow['port']}") as server:
        shop = SnowflakeShop(tmp_path, project, fakesnow, through=server.endpoint)
        shop.sql(EVENTS.replace("raw.", "DB.raw."))
        server.handle = lambda request, forward: (
            (faults and re.search(r"(?i)insert into \S+_try", request) and faults.pop()) or forward()
        )
        run = shop.build(*WINDOW)

    assert (faults, run.status, run.report["findings"], len(shop.rows("shop.days"))) == ([], 0, [], 3), run.output


def test_a_saved_row_that_its_rebuilt_batch_no_longer_has_is_not_called_an_unpublished_batch(tmp_path, postgres_server):
    project = models(days=batched("n", unique_key="n")) | {"models/all.yml": with_tests("days") | SOURCES}
    shop = Shop(tmp_path, project, postgres_server)
    shop.sql(f"{EVENTS}; update raw.events set id = nullif(id, 2), n = id")
    assert shop.build(*WINDOW).status == 1
    shop.sql("delete from raw.events where id is null")

    (warning,) = shop.build(*WINDOW).report["findings"]

    assert warning["message"].startswith("An increment of days was not published")
    assert ("has 1 row" in warning["message"], "--replay" in warning["help"]) == (True, True)


def test_batches_that_went_live_untested_hold_a_later_run(tmp_path):
    yesterday = f"{datetime.now(UTC) - timedelta(1):%Y-%m-%d}"
    days = {"incremental_strategy": "microbatch", "event_time": "seen", "batch_size": "day", "begin": yesterday}
    sql = incremental("select id, seen, id as n from {{ source('raw', 'events') }}", **days)
    listed = {"models": [contracted("days", {"type": "check", "expression": "n <> 2"})]}
    unread = {"name": "gone", "tables": [{"name": "away", "columns": [{"name": "id", "data_tests": ["unique"]}]}]}
    project = models(days=sql, below="select * from {{ ref('days') }}") | {"models/gone.yml": {"sources": [unread]}}
    shop = Shop(tmp_path, project | {"models/all.yml": listed | SOURCES})
    shop.sql(EVENTS.replace("2026-01-01", yesterday))

    first = shop.project.gov("build", "--exclude", "source:gone")
    later = shop.project.gov("build", "--select", "below")

    assert (first.returncode, "source_unique" in first.stderr, len(shop.rows("shop.days"))) == (1, False, 1)
    assert (later.returncode, "failed-test" in later.stdout, "shop.below" in shop.names()) == (1, True, False)
