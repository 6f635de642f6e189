"""One batch of a microbatch model fails, and the others do not. Plain dbt builds a twin."""

from types import SimpleNamespace

import pytest

from tests.publishing.test_differential import built_in_place
from tests.publishing.test_odd_projects import incremental
from tests.publishing.test_other_routes import twins
from tests.support.shops import WAREHOUSES, models, on

pytestmark = pytest.mark.slow

WINDOW = ("--event-time-start", "2026-01-01", "--event-time-end", "2026-01-04")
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


def files(warehouse):
    key = {"unique_key": "id"} if warehouse == "postgres" else {}
    renewed = {"full_refresh": True, **key}
    tested = [{"name": "n", "data_tests": ["not_null"]}]
    typed = [{"name": "id", "data_type": "int", "data_tests": ["unique"]}, {"name": "seen", "data_type": "timestamp"}]
    typed.append({"name": "n", "data_type": "int", "constraints": [{"type": "not_null"}]})
    contract = {"contract": {"enforced": True}, "on_schema_change": "fail"}
    return models(
        renewed=batched("nullif(id, 2)", **renewed),
        limited=batched("nullif(id, 2)", meta={"max_row_loss": "20%"}, **renewed),
        cut_short=batched("cast(case id when 2 then 'x' else '1' end as int)", **renewed),
        too_large=batched("case id when 2 then 9999999999 else 2 end", **key),
        also_bad=batched("case id when 2 then 9999999999 when 3 then 2 end", **key),
        pivoted=batched(
            "nullif(id, 2)",
            ", 1 as day_{{ model.batch.id if model.batch }}",
            on_schema_change="append_new_columns",
            **key,
        ),
    ) | {
        "models/all.yml": {
            "sources": [{"name": "raw", "tables": [{"name": "events", "config": {"event_time": "seen"}}]}],
            "models": [
                *({"name": name, "config": dict(contract), "columns": typed} for name in ("renewed", "limited")),
                *({"name": name, "columns": tested} for name in ("cut_short", "too_large", "also_bad", "pivoted")),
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


@pytest.mark.parametrize("model", ["renewed", "too_large"])
def test_the_batches_after_a_failed_one_go_live_as_under_dbt(built, model):
    assert built.gated.rows(f"shop.{model}") == built.plain.rows(f"shop.{model}")
    assert built.run.results[model]["batch_results"] == built.oracle.results[model]["batch_results"]
    assert (built.run.statuses[model], built_in_place(built.run)) == ("partial success", set())


def test_only_the_failed_batch_is_saved(built):
    assert (kept(built, "too_large"), built.run.codes("too_large", "warn")) == ([[2]], {"unpublished-rows"})


def test_rows_that_are_lost_with_a_failed_batch_count_against_the_limit(built):
    assert (len(built.gated.rows("shop.limited")), built.run.codes("limited")) == (2, {"row-loss"})


def test_the_other_batches_are_tested_first_all_the_same(built):
    assert [n for _, _, n in built.gated.rows("shop.also_bad")] == [1, 1, 1]
    assert built.run.statuses["not_null_also_bad_n"] == "fail"


def test_rejected_batches_with_different_columns_are_all_saved(built):
    assert kept(built, "pivoted") == [[1], [2], [3]]
    assert built.run.results["pivoted"]["message"].count("pivoted__unpublished_") == 3


def test_one_batch_is_not_passed_off_as_the_rejected_table(built):
    assert (kept(built, "cut_short"), len(built.gated.rows("shop.cut_short"))) == ([], 3)
    assert "The new rows are in" not in built.run.results["cut_short"]["message"]
