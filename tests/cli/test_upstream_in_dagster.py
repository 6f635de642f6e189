"""Dagster's checks know of the marks that come from another project."""

import dagster as dg
import pytest

from gov_assets import build_definitions, governed_dbt_assets
from gov_assets.workspace.workspace import Workspace
from tests.cli.test_upstream import EMAIL, MARKS, manifest, people
from tests.support.projects import key, tiny

pytestmark = pytest.mark.slow

CHECK = dg.AssetCheckKey(key("contacts"), "policy_tag_parity")
FILES = {
    "up.json": manifest("up", people(columns=EMAIL, database="tiny", relation_name="tiny.crm.people")),
    "models/sources.yml": {"sources": [{"name": "crm", "tables": [{"name": "people"}]}]},
    "models/contacts.sql": "select email from {{ source('crm', 'people') }}",
}


def test_a_copy_has_a_check_that_fails_and_a_missing_manifest_fails_the_run_and_not_the_location(tmp_path):
    project = tiny(tmp_path, FILES, {"upstream": ["up.json"], **MARKS})
    project.sql("create schema crm; create table crm.people as select 'a' as email")
    project.write({"target/manifest.json": Workspace(project_dir=tmp_path).manifest.decode()})

    @governed_dbt_assets(manifest=tmp_path / "target/manifest.json")
    def assets(context): ...

    assert CHECK in assets.check_keys
    assert project.run().red == {("contacts", "policy_tag_parity")}

    (tmp_path / "up.json").unlink()
    assert "names the manifest of another project" in project.run(defs=build_definitions(tmp_path)).failure
    assert project.tables() == set()
