"""Two dbt projects, or two selections of one, beside a team's own assets in one code location."""

import dagster as dg
import pytest
from dagster_dbt import DbtCliResource

from gov_assets import GovernedDbtComponent, GovernedProject, build_definitions, governed_dbt_assets
from gov_assets.orchestration.alerting import sensor
from tests.support.projects import fresh_sources, key, load, tiny
from tests.teams import team

pytestmark = pytest.mark.slow

SOURCE = key("raw/orders")


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    sources, folders = fresh_sources("orders"), []
    sources["sources"][0]["tables"][0]["description"] = "What the shop has sold."
    for name in ("north", "south"):
        models = {f"models/{name}_{part}.sql": "from {{ source('raw', 'orders') }}" for part in "ab"}
        folders.append(tiny(tmp_path_factory.mktemp(name), models | {"models/sources.yml": sources}, name=name))
        team.parse(folders[-1])
    return folders


def source_checks(defs):
    dg.Definitions.validate_loadable(defs)
    return {check.name for check in defs.resolve_asset_graph().get(SOURCE).check_keys}


def test_a_source_is_an_asset_unless_the_team_defines_it(projects):
    ours = build_definitions(projects[0].root)
    source = ours.resolve_asset_graph().get(SOURCE)
    assert (source.description, source.is_executable) == ("What the shop has sold.", False)
    assert (source.child_keys, "dbt" in source.kinds) == ({key("north_a"), key("north_b")}, False)

    table = {"dagster/table_name": source.metadata["dagster/table_name"]}
    for own in (dg.AssetSpec(SOURCE), dg.asset(key=SOURCE)(lambda: None), dg.AssetSpec("loaded", metadata=table)):
        graph = dg.Definitions.merge(ours, dg.Definitions([own])).resolve_asset_graph()
        assert graph.get(key("north_a")).parent_keys == {own.key}
        assert "dbt_source" not in graph.get(own.key).metadata


def test_two_projects_each_check_a_source_that_they_share(projects):
    defs = dg.Definitions.merge(*(build_definitions(folder.root) for folder in projects))
    assert source_checks(defs) == {"source_freshness", "source_freshness_south_dbt"}
    repository = defs.get_repository_def()
    assert {each.name for each in repository.sensor_defs} == {"governance_alerts", "governance_alerts_2"}
    assert repository.get_schedule_def("governed_build_schedule_2").job_name == "governed_build_job_2"

    load(projects[1], "orders", hours_ago=100)
    run = projects[1].run(defs=defs, job="governed_build_job_2")
    assert (run.red, set(run.held)) == ({("orders", "source_freshness_south_dbt")}, {"south_a", "south_b"})


def test_two_decorated_projects_load(projects):
    def decorated(folder):
        manifest = folder.root / "target/manifest.json"
        return governed_dbt_assets(manifest=manifest, name=f"of_{folder.root.name}")(lambda: None)

    assets = list(map(decorated, projects))
    defs = dg.Definitions(assets, resources={"dbt": DbtCliResource(projects[0].root)})
    assert len(source_checks(defs)) == 2


@pytest.mark.parametrize("single_op", [False, True])
def test_two_components_on_one_project_have_one_sensor(projects, single_op, monkeypatch):
    monkeypatch.setattr(sensor, "WATCHED", set())
    root, context = projects[0].root, dg.ComponentTree.for_test().load_context
    parts = [GovernedDbtComponent(project_dir=str(root), select=f"north_{part}", single_op=single_op) for part in "ab"]
    own = dg.Definitions(sensors=[GovernedProject(root).alerts_sensor()])
    defs = dg.Definitions.merge(own, *(part.build_defs(context) for part in parts))

    assert source_checks(defs) == {"source_freshness", "source_freshness_north_dbt_2"}
    assert [each.name for each in defs.get_repository_def().sensor_defs] == ["governance_alerts"]
    assert defs.resolve_job_def("governed_build_job_2").asset_layer.executable_asset_keys == {key("north_b")}
