import json
import subprocess
import sys
from pathlib import Path

import pytest

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags import parity as policy_tags
from gov_assets.dbt.manifest import read_manifest
from gov_assets.lineage.trace import trace
from gov_assets.model.finding import Finding
from tests.support.judging import results_of


@pytest.mark.slow
def test_the_reported_columns_are_those_that_the_generator_tagged(tmp_path):
    generator = Path(__file__).parents[2] / "benchmarks" / "make_project.py"
    subprocess.run([sys.executable, generator, "40", tmp_path, "--untagged"], check=True)
    dbt = Path(sys.executable).with_name("dbt")
    subprocess.run([dbt, "compile", "--quiet"], cwd=tmp_path, check=True)
    big = read_manifest(tmp_path / "target" / "manifest.json")
    lineage = trace(big, set(big.nodes))
    findings = [
        item
        for item in results_of(policy_tags.CHECK, big, Facts(set(big.nodes), lineage=lineage))
        if isinstance(item, Finding)
    ]

    tagged = json.loads((tmp_path / "tagged.json").read_text())
    expected = [("missing-policy-tag", name, column) for name, columns in tagged.items() for column in columns]
    assert len(expected) > 20
    assert sorted((item.code, big.label(item.node), item.column) for item in findings) == sorted(expected)
    assert not lineage.hidden_reads
