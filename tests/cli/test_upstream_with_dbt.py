"""The two projects of docs/upstream.md, built by dbt. The commands of docs/schedulers.md run on them too."""

import doctest
import os
import re
import shutil
import subprocess

import pytest

from tests.support.engines import gov_dbt, programs
from tests.support.projects import BIN, REPOSITORY, Folder

pytestmark = pytest.mark.slow


def page(name):
    return (REPOSITORY / "docs" / name).read_text(encoding="utf-8")


def steps(name):
    shown = "".join(re.findall(r"^```console\n(.*?)^```", page(name), re.M | re.S))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", shown, re.M)


def company(root):
    files = re.findall(r"^```\w+\n(?:#|--) (\S+)\n(.*?)^```", page("upstream.md"), re.M | re.S)
    return Folder(root, "company").write(dict(files))


def shell(command, projects, folder, programs=BIN):
    environ = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    environ["DBT_PROFILES_DIR"] = str(projects.root)
    options = {"cwd": projects.root / folder, "env": environ, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, shell=True, text=True, timeout=400, **options)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The projects after the page's commands, and for each command its result and the tables that it leaves."""
    projects, folder, ran = company(tmp_path_factory.mktemp("company")), "", []
    for command, shown in steps("upstream.md"):
        if command.startswith("cd "):
            folder = command.removeprefix("cd ").removeprefix("../")
        elif not command.startswith("export "):
            ran.append((command, shown, shell(command, projects, folder), projects.tables()))
    return projects, ran


def test_a_rule_and_a_mark_cross_the_border_as_the_page_shows(example):
    _, ran = example
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE

    for command, shown, done, _ in ran:
        assert doctest.OutputChecker().check_output(shown, done.stdout, flags), f"$ {command}\n{done.stdout}"
        assert done.returncode == ("error[" in shown), command
    assert [tables for command, _, _, tables in ran if "gov build" in command] == [{"people"}, {"people", "newsletter"}]


def test_the_review_commands_know_the_other_project(example):
    projects, _ = example

    source = shell("gov explain shared.people", projects, "marketing").stdout
    audit = shell("gov audit --offline --format csv", projects, "marketing").stdout

    assert "it is the table of people in the project crm" in source
    assert "head_count: not admitted (denied)" in source
    assert re.search(r"^newsletter,address,meta.contains_pii,declared,.*,crm.people.email,", audit, re.M)


def test_a_manifest_that_was_last_written_for_another_target_holds_the_readers(example, tmp_path):
    projects = Folder(shutil.copytree(example[0].root, tmp_path / "company"), "company")
    projects.sql("drop table newsletter")
    projects.edit("profiles.yml", "outputs: {", "outputs: {ada: {type: duckdb, path: ../company.duckdb, schema: ada}, ")
    assert shell("dbt parse --target ada", projects, "crm").returncode == 0

    done = shell("gov-dbt build", projects, "marketing")

    assert (done.returncode, "error[unmatched-upstream]" in done.stdout) == (1, True)
    assert "company.main.people, and the manifest of crm has that table as company.ada.people" in done.stdout
    assert projects.tables() == {"people"}


def test_the_commands_for_other_schedulers(example, tmp_path):
    projects = Folder(shutil.copytree(example[0].root, tmp_path / "company"), "company")
    (projects.root / "marketing/models/head_count.sql").unlink()
    projects.sql("drop table newsletter")

    for command, _ in steps("schedulers.md"):
        if "--state" in command:
            shutil.copytree(projects.root / "marketing/target", projects.root / "marketing/production")
        done = shell(command, projects, "marketing")
        assert done.returncode == 0, f"$ {command}\n{done.stdout}"
        assert projects.tables() == {"people", "newsletter"}


@pytest.mark.other_dbt
def test_a_model_that_the_real_dbt_loom_injects_keeps_its_rules_and_marks(tmp_path):
    projects = company(tmp_path)
    projects.edit("crm/dbt_project.yml", "table}", "table, +access: public}")
    (tmp_path / "marketing/models/sources.yml").unlink()
    loom = {"manifests": [{"name": "crm", "type": "file", "config": {"path": "../crm/target/manifest.json"}}]}
    marketing = Folder(tmp_path / "marketing", "marketing").write(
        {
            "dbt_loom.config.yml": loom,
            "governance.yml": {"policy_tags": {"from_meta": ["contains_pii"]}},
            "models/head_count.sql": "select count(*) as people from {{ ref('crm', 'people') }}",
            "models/newsletter.sql": "select email from {{ ref('crm', 'people') }}",
        }
    )

    def run(command, folder):
        return shell(command, projects, folder, programs("1.10"))

    def build():
        return gov_dbt(marketing, "build", version="1.10", DBT_PROFILES_DIR=str(tmp_path))

    assert run("dbt build", "crm").returncode == 0
    held = build()
    assert (held.codes("head_count"), held.codes("newsletter")) == ({"unauthorized-reference"}, {"missing-policy-tag"})
    assert projects.tables() == {"people"}
    assert "2 errors" in run("gov check --offline", "marketing").stdout

    projects.edit("crm/models/people.yml", ", name: newsletter", "")
    assert run("dbt parse", "crm").returncode == 0
    assert "1 error," in run("gov check --offline", "marketing").stdout
    assert build().statuses == {"head_count": "success", "newsletter": "error"}
    assert projects.tables() == {"people", "head_count"}
