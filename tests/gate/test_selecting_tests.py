"""`gov build` runs the tests that are selected and no excluded one, and resolves the alert of one that is removed."""

import pytest
from dagster import Definitions

from gov_assets import GovernedProject
from gov_assets.workspace.workspace import Workspace
from tests.support.receivers import Webhook
from tests.support.shops import Shop, models, with_tests

pytestmark = pytest.mark.slow


def test_from_an_excluded_model_to_a_test_that_is_selected_alone_and_then_removed(tmp_path):
    files = models(sound="select 1 as id", broken="select nothing") | {"models/t.yml": with_tests("broken")}
    with Webhook() as hook:
        shop = Shop(
            tmp_path, files | {"tests/alone.sql": "select 1 as bad"}, governance={"alerts": {"default": hook.url}}
        )

        def build(*arguments):
            done = shop.project.gov("build", "--alert", *arguments)
            return done.returncode, done.stdout.partition("dbt tests: ")[2].partition(".")[0]

        assert build("--select", "alone") == (1, "0 passed, 0 warned, 1 failed")
        (tmp_path / "tests/alone.sql").rename(tmp_path / "tests/other.sql")
        shop.project.edit("tests/other.sql", "as bad", "as bad where false")
        # The alert waits for a run that sends alerts. All models are selected, and the test is not.
        assert "other" not in shop.project.gov("build", "--select", "sound", "broken").stderr
        assert build("--exclude", "broken") == (0, "1 passed, 0 warned, 0 failed")

    assert [(len(each["findings"]), len(each["resolved"])) for each in hook.received] == [(1, 0), (0, 1)]
    assert "has no target 'prd'" in shop.project.gov("history", "--target", "prd").stderr


def test_the_test_of_a_disabled_model_counts_as_disabled(tmp_path):
    files = models(off="{{ config(enabled=false) }} select 1 as id") | {"models/t.yml": with_tests("off")}
    project = Workspace(project_dir=Shop(tmp_path, files).root, offline=True).parse()

    assert (project.nodes, sorted(node.name for node in project.disabled.values())) == ({}, ["not_null_off_id", "off"])


def test_two_selections_run_each_test_once_its_models_are_built(tmp_path):
    source = "{{ source('raw', 'orders') }}"
    files = models(staged=f"select id from {source}", mart="select id from {{ ref('staged') }}") | {
        "models/sources.yml": {"sources": [{"name": "raw", "tables": [{"name": "orders"}]}]},
        "tests/nothing_missing.sql": f"select id from {source} except select id from {{{{ ref('mart') }}}}",
        "tests/without_model.sql": "select 1 as bad where false",
    }
    shop = Shop(tmp_path, files)
    shop.sql("create table raw.orders as select 1 as id; create table shop.mart as select 0 as id")
    governed = GovernedProject(tmp_path)
    parts = governed.assets(name="early", select="staged"), governed.assets(name="late", exclude="staged")
    defs = Definitions(assets=[*parts, *governed.sources()], jobs=[governed.job(*parts, name="both")])

    run = shop.project.run(defs=defs, job="both")

    assert (run.success, shop.rows("shop.mart")) == (True, [(1,)]), run.failure
    ran = [(test.name, test.status) for report in run.reports for test in report.tests]
    assert sorted(ran) == [("nothing_missing", "pass"), ("without_model", "pass")]


def test_a_selected_model_brings_the_test_of_another_that_refers_to_it(tmp_path):
    refers = {"relationships": {"arguments": {"to": "ref('parent')", "field": "id"}}}
    schema = {"models": [{"name": "child", "columns": [{"name": "id", "data_tests": [refers]}]}]}
    shop = Shop(tmp_path, models(parent="select 1 as id", child="select 1 as id") | {"models/t.yml": schema})

    assert shop.project.gov("build", "--select", "parent").returncode == 0
    shop.sql("create table shop.child as select 2 as id")
    done = shop.project.gov("build", "--select", "parent")

    assert (done.returncode, "0 warned, 1 failed" in done.stdout, shop.rows("shop.child")) == (1, True, [(2,)]), done
    cautious = shop.project.gov("build", "--select", "parent", "--exclude", "gone", DBT_INDIRECT_SELECTION="cautious")
    assert (cautious.returncode, "1 built" in cautious.stdout) == (0, True), cautious


def test_an_earlier_failure_of_the_other_model_only_holds_what_is_built_on_it(tmp_path):
    refers = {"relationships": {"arguments": {"to": "ref('parent')", "field": "id"}}}
    schema = {"models": [{"name": "child", "columns": [{"name": "id", "data_tests": [refers, "not_null"]}]}]}
    child = "{{ config(meta={'publish': 'in_place'}) }} select null::int as id"
    files = models(parent="select 1 as id", child=child, hidden="select id from shop.child") | {"models/t.yml": schema}
    shop = Shop(tmp_path, files)
    assert shop.project.gov("build", "--select", "parent", "child").returncode == 1

    alone = shop.project.gov("build", "--select", "parent")
    both = shop.project.gov("build", "--select", "parent", "hidden")

    assert (alone.returncode, "dbt tests: 1 passed" in alone.stdout) == (0, True), alone.stdout
    assert (both.returncode, "[failed-test]" in both.stdout, "shop.hidden" in shop.names()) == (1, True, False), both


def test_without_a_selection_it_does_what_dbt_does(tmp_path, postgres_server):
    """With a default selector, nodes that no model needs, and views that wait on threads which have no connection."""
    unit = {"name": "wrong", "model": "unread", "given": [], "expect": {"rows": [{"id": 2}]}}
    doubles = {"name": "doubles", "arguments": [{"name": "n", "data_type": "int"}], "returns": {"data_type": "int"}}
    nightly = {"name": "nightly", "default": True, "definition": {"union": ["fqn:*", {"exclude": ["tag:manual"]}]}}
    files = models(
        manual="{{ config(tags='manual') }} select 1 as id",
        unread="{{ config(materialized='ephemeral') }} select 1 as id",
        **{f"a{n}": "{{ config(materialized='view') }} select * from {{ source('seeded', 'people') }}" for n in "123"},
    ) | {
        "seeds/people.csv": "id\n1\n",
        "models/t.yml": {"sources": [{"name": "seeded", "schema": "shop", "tables": [{"name": "people"}]}]},
        "models/units.yml": {"unit_tests": [unit]},
        "functions/doubles.sql": "select n * 2",
        "functions/doubles.yml": {"functions": [doubles]},
        "tests/by_hand.sql": "{{ config(tags='manual') }} select * from {{ ref('a1') }}",
        "selectors.yml": {"selectors": [nightly]},
    }
    shop = Shop(tmp_path, files, postgres_server)

    done = shop.project.gov("build")

    assert shop.everything() == {f"shop.{name}": [(1,)] for name in ("people", "a1", "a2", "a3")}, done.stderr
    assert shop.sql("select shop.doubles(2)") == [(4,)]
    assert (done.returncode, "dbt tests: 0 passed, 0 warned, 1 failed" in done.stdout) == (1, True), done.stdout
    assert "wrong" in done.stdout

    shop.project.edit("selectors.yml", "default: true", "default: false")
    shop.project.gov("build")
    assert "shop.manual" in shop.names()
