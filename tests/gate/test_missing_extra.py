"""Another dbt brings its own adapter."""

import sys

import pytest

from gov_assets.engine.staged.build import warehouse_if_installed
from gov_assets.model.errors import GovError
from gov_assets.workspace.workspace import Workspace
from tests.support.projects import tiny


def test_another_dbt_builds_without_the_extra_unless_access_is_on(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gov_assets.warehouses.postgres.tables", None)
    files, said = {"profiles.yml": {"tiny": {"target": "dev", "outputs": {"dev": {"type": "postgres"}}}}}, []

    assert warehouse_if_installed(Workspace(tiny(tmp_path, files).root), said.append) is None
    assert "PostgreSQL needs an extra" in said[0]
    with pytest.raises(GovError, match="PostgreSQL needs an extra"):
        warehouse_if_installed(Workspace(tiny(tmp_path, files, {"access": {}}).root), said.append)
