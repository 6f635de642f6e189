"""The gate cannot always look into the warehouse: it may lack the extra, or not know the adapter."""

import sys

import pytest

from gov_assets.engine.staged.build import warehouse_if_installed
from gov_assets.model.errors import GovError
from gov_assets.workspace.workspace import Workspace
from tests.support.engines import gov_dbt
from tests.support.projects import tiny


def test_another_dbt_builds_without_the_extra_unless_access_is_on(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gov_assets.warehouses.postgres.tables", None)
    files, said = {"profiles.yml": {"tiny": {"target": "dev", "outputs": {"dev": {"type": "postgres"}}}}}, []

    assert warehouse_if_installed(Workspace(tiny(tmp_path, files).root), said.append) is None
    assert "PostgreSQL needs an extra" in said[0]
    with pytest.raises(GovError, match="PostgreSQL needs an extra"):
        warehouse_if_installed(Workspace(tiny(tmp_path, files, {"access": {}}).root), said.append)


# The real adapter stands in for one that gov_assets has no code for.
WITHOUT_DUCKDB = """
from gov_assets.warehouses import kinds
kinds.KINDS.remove(kinds.kind_of("duckdb"))
"""


@pytest.mark.slow
def test_an_unknown_adapter_is_gated_and_told_once_what_is_not_checked(tmp_path):
    closed = {"models": [{"name": "wages", "config": {"meta": {"authorize": []}}}]}
    files = {
        "models/wages.sql": "select 1 as id",
        "models/offices.sql": "select 1 as id",
        "models/gossip.sql": "select * from {{ ref('wages') }}",
        "models/schema.yml": closed,
    }
    folder = tiny(tmp_path, files)

    run = gov_dbt(folder, "build", RUN_FIRST=WITHOUT_DUCKDB)

    assert (run.status, folder.tables()) == (1, {"wages", "offices"}), run.output
    assert run.output.count("On duckdb the gate judges the SQL and the YAML only") == 1
