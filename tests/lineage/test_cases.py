"""Each case in the YAML files here is a table built from tagged sources. Exactly its `tagged` columns are reported."""

from pathlib import Path

import pytest
import yaml

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags import parity as policy_tags
from gov_assets.lineage.trace import trace
from gov_assets.model.finding import Finding
from gov_assets.model.table import LiveColumn, LiveTable
from tests.support.factories import PII, column, model, project, source
from tests.support.judging import results_of

FILES = {
    path.stem: yaml.load(path.read_text(), yaml.CSafeLoader) for path in sorted(Path(__file__).parent.glob("*.yml"))
}
CASES = [
    pytest.param(file, case, id=f"{stem}-{name}")
    for stem, file in FILES.items()
    for name, case in file["cases"].items()
]


def declared(name, table):
    columns = table["columns"] | {path: None for path in table["tagged"] if path not in table["columns"]}
    return source(
        name, columns=[column(path, kind, PII if path in table["tagged"] else None) for path, kind in columns.items()]
    )


def reported(file, case, is_live):
    sources = [declared(name, table) for name, table in file["tables"].items()]
    shop = project(*sources, model("out", case["sql"], reads=file["tables"]), adapter=file.get("adapter", "bigquery"))
    tables = {
        f"source.shop.raw.{name}": LiveTable(tuple(LiveColumn(*entry) for entry in table["columns"].items()))
        for name, table in file["tables"].items()
        if is_live and all(table["columns"].values())
    }
    facts = Facts(set(shop.nodes), lineage=trace(shop, set(shop.nodes), tables))
    findings = [item for item in results_of(policy_tags.CHECK, shop, facts) if isinstance(item, Finding)]
    return [item for item in findings if item.node == "model.shop.out"]


@pytest.mark.parametrize(("file", "case"), CASES)
def test_exactly_the_tagged_columns_are_reported(file, case):
    for is_live in (False, True):
        findings = reported(file, case, is_live)
        unresolved = [item.message for item in findings if item.code == "unresolved-lineage"]
        assert bool(unresolved) == case.get("unresolved", False), unresolved
        if "tagged" in case:
            assert sorted(item.column for item in findings if item.column) == sorted(case["tagged"])
