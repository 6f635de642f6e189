"""Without transactions, a build or a rollback can stop between its copy of the live table and its last step."""

import re

import pytest

from gov_assets.model.project import Relation
from gov_assets.publish.rollback import latest_version
from gov_assets.warehouses.candidates import KeptTable, Mark
from gov_assets.warehouses.store import Standing
from tests.publishing.test_snowflake_trouble import failure
from tests.support.lakes import BigQueryShop, SnowflakeShop, refusal, relay
from tests.support.shops import models, with_tests

WORKING = "orders__gov_abcdef0000ffff1234_set"


def version(day, name="orders__version_20260101_000000", **mark):
    return KeptTable(Relation("db", "shop__candidate", name), False, Mark("us", "orders", replaced_at=day, **mark))


@pytest.mark.parametrize(
    ("versions", "chosen"),
    [
        ([], None),
        ([version("1"), version("2")], "2"),
        ([version("1", WORKING, copied_at_change="now")], None),
        ([version("1"), version("2", WORKING, copied_at_change="now")], "1"),
        # Only its name could not be changed.
        ([version("1"), version("2", WORKING, copied_at_change="earlier")], "2"),
        # Snowflake can refill a seed's table without a change that its catalog shows.
        ([version("1"), version("2", copied_at_change="now")], "2"),
        ([version("1"), version("2", WORKING, restoring="1"), version("3", WORKING, restoring="1")], "1"),
        ([version("0"), version("2", WORKING, restoring="1")], "2"),
    ],
)
def test_which_version_is_the_latest(versions, chosen):
    found = latest_version(versions, Standing("table", last_change="now"))
    assert (found and found.mark.replaced_at) == chosen


def cutting_off(replacing, is_after, refused):
    """As after a kill, nothing more gets through once the live table is about to be replaced, or has been."""
    is_cut = []

    def handle(request, forward):
        if is_cut:
            return refused
        if not re.search(replacing, request):
            return forward()
        is_cut.append(True)
        return forward() if is_after else refused

    return handle


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")
@pytest.mark.parametrize("warehouse", ["bigquery", "snowflake"])
def test_the_next_rollback_reaches_the_earlier_rows(warehouse, request, tmp_path):
    sql = "{{ config(meta={'keep_versions': 1}) }} select {{ var('load', 0) }} as id"
    names = ("early", "late", "built")
    files = models(**dict.fromkeys(names, sql)) | {"models/tests.yml": with_tests("built")}
    is_bigquery = warehouse == "bigquery"
    served = request.getfixturevalue("emulator" if is_bigquery else "fakesnow")
    replacing = "WRITE_TRUNCATE" if is_bigquery else r"(?i)create or replace \w* ?table \S+ clone"
    refused = refusal(403, "accessDenied") if is_bigquery else failure("000603")

    def rows():
        return [shop.rows(f"shop.{name}")[0][0] for name in names]

    with relay(served if is_bigquery else f"http://127.0.0.1:{served['port']}") as server:
        shop = (BigQueryShop if is_bigquery else SnowflakeShop)(tmp_path, files, served, through=server.endpoint)
        for load in (1, 2):
            assert shop.build("--vars", f"{{load: {load}}}").status == 0
        server.handle = cutting_off(replacing, False, refused)
        assert shop.build("--select", "built", "--vars", "{load: 3}").status != 0
        for name in ("early", "late"):
            server.handle = cutting_off(replacing, name == "late", refused)
            assert shop.project.gov("rollback", name, "--reason", "Wrong.").returncode == 2
        assert rows() == [2, 1, 2]

        server.handle = lambda _request, forward: forward()
        done = shop.project.gov("rollback", *names, "--reason", "Wrong.")

    assert (done.returncode, rows()) == (0, [1, 1, 1]), done.stderr
    kept = [(name, shop.rows(name)) for name in shop.names() if "__candidate" in name]
    assert {name.split(".")[1].split("__")[0] for name, found in kept if found == [(2,)]} == set(names)
