"""Which processes of a team's op count as a dbt that builds without the gate."""

import pytest

from gov_assets.dbt.command_line import builds_with_dbt


@pytest.mark.parametrize(
    "command",
    [
        "dbt build",
        "cd shop&&/opt/bin/dbt run -s orders",
        "echo start; DBT_TARGET=prod dbt --log-level debug seed",
        "echo start\ndbt \\\n  snapshot",
        "echo $(dbt retry)",
        ["uv", "run", "dbt", "--target", "test", "build"],
        ["python", "-m", "dbt.cli.main", "run"],
        ["/bin/sh", "-c", "dbt deps && dbt build"],
        [b"gov-dbt", b"build", b"--select", b"test"],
    ],
)
def test_these_build(command):
    assert builds_with_dbt(command)


@pytest.mark.parametrize(
    "command",
    [
        "dbt ls --resource-type snapshot",
        'git commit -m "Add dbt run results"',
        ["git", "commit", "-m", "Add dbt run results"],
        ["/bin/sh", "-c", "curl -d 'the dbt build is over' localhost"],
        "echo dbt run is next",
        "dbt run-operation seed",
        "dbt deps && npm run build",
        ["dbt", "--target", "build", "compile"],
        "dbt build --help",
        "notify it's over",
        [],
    ],
)
def test_these_do_not(command):
    assert not builds_with_dbt(command)
