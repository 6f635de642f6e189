import pytest

from tests.support.factories import model, project, source
from tests.support.judging import ALLOW, brief, judged

CONFIG = ALLOW | {"destinations": {"dev": [{"database": "acme-dev", "schema": "dbt_.*"}]}}


@pytest.mark.parametrize(
    ("fields", "is_wrong"),
    [
        ({"database": "acme-dev", "schema": "dbt_ann"}, False),
        ({"database": "acme-prod", "schema": "dbt_ann"}, True),
        ({"database": "acme-dev-2", "schema": "dbt_ann"}, True),
        ({"database": "acme-dev", "schema": "marts"}, True),
        ({"database": "acme-prod", "materialized": "ephemeral"}, False),
    ],
)
def test_a_model_lands_inside_the_targets_destinations(fields, is_wrong):
    report = judged(project(model("t", **fields), source("s")), CONFIG, target="dev")

    assert brief(report.findings) == (["error wrong-destination t"] if is_wrong else [])


@pytest.mark.parametrize("target", [None, "prod"])
def test_a_target_without_destinations_is_named_as_skipped(target):
    report = judged(project(model("t")), CONFIG, only={"destination"}, target=target)

    assert (report.findings, [entry.what for entry in report.skipped]) == ((), ["destinations"])


@pytest.mark.parametrize(("adapter", "count"), [("duckdb", 2), ("bigquery", 0)])
def test_two_nodes_on_one_table_are_reported_as_the_warehouse_folds_case(adapter, count):
    graph = project(model("a", alias="Shared"), model("b", alias="shared"), adapter=adapter)

    assert len(judged(graph, only={"destination"}).findings) == count
