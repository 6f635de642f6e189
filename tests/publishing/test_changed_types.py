"""An increment whose columns differ from the live table's, in the preview and in a replay."""

import pytest

from tests.publishing.test_odd_projects import incremental
from tests.support.shops import WAREHOUSES, Shop, models, on

pytestmark = pytest.mark.slow

ZONED = {"unique_key": "v", "incremental_strategy": "delete+insert", "pre_hook": "set timezone = 'Asia/Tokyo'"}
# The live table's columns and rows, the increment, its config, and the rows that fail its test.
ON_BOTH = {
    "zoned": ("v date", "('2024-01-02')", "timestamptz '2024-01-02 00:00+09' as v", ZONED, "n > 1"),
    "zoned_twice": ("v date", "('2024-01-02')", "timestamptz '2024-01-02 00:00+00' as v", ZONED, "n > 1"),
}
PREVIEWS = {
    "duckdb": ON_BOTH
    | {
        "generated": (
            "v int, g int as (v * 2)",
            "(1)",
            "2 as v",
            {"on_schema_change": "append_new_columns"},
            "g is null",
        )
    },
    "postgres": ON_BOTH
    | {
        # dbt moves a column that it widens to the end of the table.
        "widened": ("v varchar(5), w int", "('A', 1)", "'B'::varchar(9) as v, 1 as w", {}, "v is null"),
        "widened_twice": ("v varchar(5), w text", "('A', 'x')", "'A'::varchar(9) as v, 'x' as w", {}, "n > 1"),
        "widened_large": ("v varchar(5), w text", "('A', 'x')", "'A'::varchar(9) as v, 'x' as w", {}, "n > 1"),
        "unpadded": ("v char(3)", "('A')", "'B '::varchar(9) as v", {}, "v not in ('A', 'B')"),
        "cascading": (
            "v int primary key, w int references shop.cascading on delete set null",
            "(1, 1), (2, 1)",
            "1 as v, 1 as w",
            {"unique_key": "v"},
            "w is null",
        ),
    },
}
IN_PLACE = {"generated", "cascading"}


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_each_test_ends_as_under_dbt(warehouse, request, tmp_path):
    cases, files = PREVIEWS[warehouse], {}
    for name, (_, _, selected, config, bad) in cases.items():
        files |= models(**{name: incremental(f"select {selected}", **config)})
        counted = f"select *, count(*) over (partition by v) as n from {{{{ ref('{name}') }}}}"
        files[f"tests/of_{name}.sql"] = f"select * from ({counted}) as counted where {bad}"
    plain, gated = (Shop(tmp_path / twin, files, on(warehouse, request)) for twin in ("plain", "gated"))
    for shop in (plain, gated):
        shop.sql(
            ";".join(f"create table shop.{n} ({c[0]}); insert into shop.{n} values {c[1]}" for n, c in cases.items())
        )
    if warehouse == "postgres":
        # Too large to copy, by the catalog, so its tests read a view over the live table and the stand-in.
        gated.sql("update pg_class set relpages = 250000 where relname = 'widened_large'")
    before = gated.everything()

    wanted, run = plain.plain_build().statuses, gated.build()

    assert {wanted[f"of_{name}"] for name in cases} == {"pass", "fail"}
    for name in cases:
        is_live = wanted[f"of_{name}"] == "pass" or name in IN_PLACE
        rows = plain.rows(f"shop.{name}") if is_live else before[f"shop.{name}"]
        assert (name, run.statuses[f"of_{name}"], gated.rows(f"shop.{name}")) == (name, wanted[f"of_{name}"], rows)
        assert ("built-in-place" in run.codes(name, "warn")) == (name in IN_PLACE)


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_a_replay_keeps_every_value_or_is_refused(warehouse, request, tmp_path):
    amount = '"Amount"' if warehouse == "duckdb" else "amount"
    first, second = "{% if var('load', 0) == 1 %}", "{% else %}"
    files = models(
        # The two rejected increments differ in type, and the live table has the second row with another scale.
        mixed=incremental(
            f"{first} select 1 as id, 2.49 as {amount} {second} select 2 as id, 3 as {amount} {{% endif %}}"
        ),
        synced=incremental("select {{ var('load', 0) }} as id, 2.49 as amount", on_schema_change="sync_all_columns"),
    )
    for name in ("mixed", "synced"):
        files[f"tests/of_{name}.sql"] = f"select * from {{{{ ref('{name}') }}}} where {{{{ var('load', 0) }}}} > 0"
    shop = Shop(tmp_path, files, on(warehouse, request))
    shop.sql("create table shop.mixed (id int, amount numeric(9, 2)); insert into shop.mixed values (2, 3)")
    shop.sql("create table shop.synced (id int, amount int)")
    for load in (1, 2):
        assert shop.build("--vars", f"{{load: {load}}}").status == 1

    done, refused = (shop.project.gov("unpublished", name, "--replay") for name in ("mixed", "synced"))

    assert (done.returncode, shop.sql("select id, amount::text from shop.mixed order by 1")) == (
        0,
        [(1, "2.49"), (2, "3.00")],
    ), done.stdout
    assert (refused.returncode != 0, "do not fit" in refused.stdout + refused.stderr) == (True, True)
    assert (shop.rows("shop.synced"), [name[16:22] for name in shop.names() if "__unp" in name]) == ([], ["synced"] * 2)
