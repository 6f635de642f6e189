"""Random projects, built by gov-dbt on four threads, and by plain dbt on a twin database.

`GOV_TEST_SEEDS=20` tries more projects on each warehouse. With `-s`, each prints its share of models built in place.
"""

import os
import re
import secrets

import pytest

from tests.publishing.random_projects import WINDOW, RandomProject, load
from tests.publishing.test_same_as_dbt import CATALOG
from tests.support.lakes import shop_on

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")]

SEEDS = int(os.environ.get("GOV_TEST_SEEDS", 0))
CASES = [
    (warehouse, seed)
    for warehouse, usual in {"postgres": 3, "duckdb": 2, "bigquery": 1, "snowflake": 1}.items()
    for seed in (range(1, SEEDS + 1) if SEEDS else [usual])
]
DUCKDB_CATALOG = """
    select table_name, column_name, data_type, is_nullable, table_comment
    from information_schema.columns join information_schema.tables using (table_schema, table_name)
    where table_schema = 'shop' order by table_name, ordinal_position
"""


def twins(warehouse, seed, request, root):
    """The project, and a shop for each program. Plain dbt gets one thread, since it can deadlock by itself."""
    reader = f"reader_{secrets.token_hex(3)}"
    project = RandomProject(seed, warehouse, size=12 if warehouse in ("duckdb", "postgres") else 6, reader=reader)
    shops = []
    for name, threads in (("plain", 1), ("gated", 4)):
        shop = shop_on(warehouse, request, root / name, project.files, threads=threads)
        whole, text = ("int64", "string") if warehouse == "bigquery" else ("int", "varchar")
        shop.sql(f"create table raw.orders (id {whole}, n {whole}, day date)")
        shop.sql(f"create table raw.log (entry {text}, n {whole})")
        shops.append(shop)
    if warehouse == "postgres":
        shop.sql(f"create role {reader}")
    return project, *shops


def seen_by_readers(shop, warehouse):
    tables = {name: rows for name, rows in shop.everything().items() if "__candidate" not in name}
    catalog = {"postgres": CATALOG, "duckdb": DUCKDB_CATALOG}.get(warehouse)
    described = [row for row in shop.sql(catalog) if "__candidate" not in row[0]] if catalog else []
    return tables, re.sub(r"test_[0-9a-f]{8}", "", repr(described)).split("), (")


def built_in_place(run):
    return {item["node"].rpartition(".")[2] for item in run.report["findings"] if item["code"] == "built-in-place"}


@pytest.mark.parametrize(("warehouse", "seed"), CASES)
def test_healthy_builds_end_as_under_dbt_and_a_bad_row_goes_live_only_with_a_warning(
    warehouse, seed, request, tmp_path
):
    project, plain, gated = twins(warehouse, seed, request, tmp_path)
    in_place, earlier = set(), []

    for number in (1, 2, 3) if warehouse in ("duckdb", "postgres") else (1, 2):
        arguments = ("--vars", f"{{load: {number}}}", *WINDOW, *["--full-refresh"] * (number == 3 and seed % 3 == 0))
        for shop in (plain, gated):
            shop.sql(load(number))
        oracle, run = plain.plain_build(*arguments), gated.build(*arguments)

        assert oracle.status == 0, oracle.output
        assert (run.status, run.statuses) == (0, oracle.statuses), run.output
        for ours, theirs in zip(seen_by_readers(gated, warehouse), seen_by_readers(plain, warehouse), strict=True):
            assert ours == theirs
        assert [name for name in gated.everything() if "__candidate" in name and "__version_" not in name] == []
        in_place |= built_in_place(run)
        earlier.append(gated.everything())

    versioned = sorted(name for name in project.kinds if any(f".{name}__version_" in table for table in earlier[-1]))
    for wanted in earlier[-2:] if versioned else ():
        done = gated.project.gov("rollback", *versioned, "--reason", "A trial.", "--vars", "{load: 0}")
        assert done.returncode == 0, done.stderr
        # An empty table is never kept.
        assert all(wanted[f"shop.{name}"] in ([], gated.rows(f"shop.{name}")) for name in versioned)

    before = gated.everything()
    gated.sql(load(4, is_bad=True))
    run = gated.build("--vars", "{load: 4}", *WINDOW)
    after = gated.everything()

    assert run.status == 1, run.output
    stored = {name for name in project.guarded if project.kinds[name] != "view"}
    for name in stored - built_in_place(run):
        assert all(row[0] is not None for row in after[f"shop.{name}"]), run.output
        assert run.statuses[name] == "success" or after[f"shop.{name}"] == before[f"shop.{name}"], run.output
    if not built_in_place(run) & project.together:
        assert len({run.statuses[name] == "success" for name in project.together}) <= 1, run.output
    print(f"\nbuilt in place: {warehouse} {seed}: {len(in_place)} of {len(project.guarded)}")
