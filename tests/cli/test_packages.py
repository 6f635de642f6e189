"""gov-assets and gov-assets-slim declare the same things. `scripts/installs.py` installs them."""

import tomllib

from packaging.requirements import Requirement

from tests.support.projects import REPOSITORY

FULL, SLIM = (tomllib.loads((REPOSITORY / name / "pyproject.toml").read_text())["project"] for name in (".", "slim"))


def by_name(requirements):
    return {Requirement(line).name: Requirement(line) for line in requirements}


def test_slim_leaves_out_only_duckdb_the_web_server_and_the_limits_on_dbt():
    full, slim = by_name(FULL["dependencies"]), by_name(SLIM["dependencies"] + SLIM["optional-dependencies"]["duckdb"])

    assert {name for name in full | slim if full.get(name) != slim.get(name)} == {
        "dagster-webserver",
        "dbt-core",
        "dbt-core-experimental-parser",
    }
    assert list(slim["dbt-core"].specifier.filter(["1.10.8", "1.10.9", "1.12.8", "1.13.0"])) == ["1.10.9", "1.12.8"]
    assert "duckdb" not in str(SLIM["dependencies"])


def test_both_have_the_same_commands_and_extras():
    for key in ("requires-python", "scripts", "entry-points"):
        assert FULL[key] == SLIM[key]
    for extra in FULL["optional-dependencies"].keys() - {"dev"}:
        assert FULL["optional-dependencies"][extra] == SLIM["optional-dependencies"][extra]
