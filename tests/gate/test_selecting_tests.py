"""`gov build` runs the tests that are selected and no excluded one, and resolves the alert of one that is removed."""

import pytest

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
