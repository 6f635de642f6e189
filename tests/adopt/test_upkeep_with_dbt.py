"""Rules by folder, and the commands that keep them, on a project that dbt itself reads back."""

import json

import pytest
from click.testing import CliRunner

from gov_assets.cli.main import gov as command_line
from gov_assets.workspace.workspace import Workspace
from tests.support.factories import PII
from tests.support.projects import tiny

pytestmark = pytest.mark.slow

PROJECT_FILE = f"""\
name: tiny
profile: tiny
vars:
  pii: {PII}  # the development taxonomy
models:
  tiny:
    # Views are cheap.
    staging: &cheap
      +materialized: "{{{{ env_var('STAGING', 'view') }}}}"
    work: *cheap
    marts:
      +materialized: table
      +meta: {{owner: Zoë}}
""".replace("\n", "\r\n")
USERS = {"name": "users", "columns": [{"name": "email", "description": "Mail", "policy_tags": ["{{ var('pii') }}"]}]}
CONTRACT = """
    models:
      - name: mart0
        config: {contract: {enforced: true}}
        columns:
          - {name: id, data_type: int}
          - {name: note, data_type: text}
"""
FILES = {
    "models/staging/sources.yml": {"sources": [{"name": "raw", "tables": [USERS]}]},
    "seeds/codes.csv": "id\n1\n",
    "models/staging/coded.sql": "select id from {{ ref('codes') }}",
    "snapshots/kept.sql": """
        {% snapshot kept %}{{ config(unique_key='id', strategy='check', check_cols='all') }}
        select id from {{ ref('mart1') }}{% endsnapshot %}
    """,
    "models/marts/shortcut.sql": "select email, upper(email) as loud from {{ source('raw', 'users') }}",
    "models/marts/contract.yml": CONTRACT,
    "governance.yml": "# Deny by default.\n",
}
for n in range(4):
    FILES[f"models/staging/stg{n}.sql"] = "select 1 as id from {{ source('raw', 'users') }}, {{ ref('codes') }}"
    FILES[f"models/work/int{n}.sql"] = f"select id from {{{{ ref('stg{n}') }}}}"
    FILES[f"models/marts/mart{n}.sql"] = f"select id, 'x' as note from {{{{ ref('int{n}') }}}}"


def test_from_adoption_through_a_denial_a_rename_and_a_break(tmp_path):
    project = tiny(tmp_path, FILES)
    (tmp_path / "dbt_project.yml").write_bytes(PROJECT_FILE.encode())

    def gov(*arguments, status=0):
        done = project.gov(*arguments, "--offline")
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def baseline():
        entries = json.loads((tmp_path / "governance-baseline.json").read_text())["entries"]
        return sorted(f"{entry['code']} {entry['node'].split('.')[-1]}" for entry in entries)

    project.write({"before/manifest.json": Workspace(project_dir=tmp_path, offline=True).manifest.decode()})
    gov("adopt", "--by", "folder", "--write")
    written = (tmp_path / "dbt_project.yml").read_bytes().decode()
    assert all(kept in written for kept in ("# the development", "# Views are cheap.\r\n", "env_var('STAGING'", "Zoë"))
    assert baseline() == ["missing-policy-tag shortcut"] * 2 + ["unauthorized-reference shortcut"]
    assert gov("check", "--state", "before").splitlines()[-1].startswith("0 errors, 0 warnings, 3 baselined")

    project.write({"governance-baseline.json": '{"version": 1, "entries": []}'})
    assert "gains 2 missing-policy-tag, 1 unauthorized-reference.\nTo accept only some" in gov("adopt", "--grow")
    assert "Did you mean 'missing-policy-tag'?" in gov("adopt", "--grow", "--only", "missing-tag", status=2)
    gov("adopt", "--grow", "--only", "authorization", "--write", status=1)
    assert baseline() == ["unauthorized-reference shortcut"]
    assert "gains 2 missing-policy-tag.\n" in gov("adopt", "--grow", "--only", "missing-policy-tag", "--write")
    project.write({"state/manifest.json": Workspace(project_dir=tmp_path, offline=True).manifest.decode()})

    said = gov("metadata", "propagate", "--only", "tags", "--write")
    tagged = (tmp_path / "models/marts/contract.yml").read_text()
    assert (tagged.count("{{ var('pii') }}"), PII in tagged, "Mail" in tagged) == (2, False, False)
    assert "1 in all: shortcut.email." in said
    assert "  shortcut.loud, from raw.users.email" in said
    assert baseline() == ["unauthorized-reference shortcut"]

    project.write({"models/marts/beside.sql": "select id from {{ ref('int1') }}"})
    project.write({"models/staging/back.sql": "select id from {{ ref('mart1') }}"})
    (tmp_path / "models/marts/shortcut.sql").rename(tmp_path / "models/marts/direct.sql")
    project.edit("models/marts/mart0.sql", ", 'x' as note", "")
    project.edit("models/marts/contract.yml", "      - {name: note, data_type: text}\n", "")
    denied = gov("check", "--state", "state", status=1)
    assert "beside" not in denied
    assert all(command in denied for command in ("gov allow back mart1", "--renamed shortcut=direct", "gov waive"))

    gov(
        "waive",
        "breaking-change",
        "mart0",
        "--state",
        "state",
        "--reason",
        "no: #1",
        "--expires",
        "2099-01-01",
        "--write",
    )
    gov("allow", "back", "mart1", "--write")
    gov("adopt", "--renamed", "shortcut=direct", "--write")
    green = gov("check", "--state", "state")
    assert "mart1 now admits back" in green
    assert green.splitlines()[-1].startswith("0 errors, 1 warning, 1 baselined, 1 waived")
    assert (tmp_path / "governance.yml").read_text().startswith("# Deny by default.\n")


def test_a_rename_reaches_the_list_that_a_version_inherits(tmp_path):
    own = {"v": 1, "config": {"meta": {"authorize": [{"name": "old"}, {"name": "other"}]}}}
    orders = {"name": "orders", "config": {"meta": {"authorize": [{"name": "old"}]}}, "versions": [own]}
    files = {"models/orders_v1.sql": "select 1 as id", "models/all.yml": {"models": [orders]}}
    project = tiny(tmp_path, files | {"models/new.sql": "select id from {{ ref('orders') }}"})

    project.gov("adopt", "--renamed", "old=new", "--write", "--offline")

    assert "old" not in (tmp_path / "models/all.yml").read_text()
    assert project.gov("check", "--offline").returncode == 0


def test_only_a_few_of_the_tests_that_cannot_be_waived_are_listed(tmp_path):
    names = [f"test{number:02}" for number in range(30)]
    results = [{"unique_id": f"test.tiny.{name}", "status": "skipped"} for name in names]
    files = {f"tests/{name}.sql": "select 1" for name in names} | {"results.json": json.dumps({"results": results})}

    said = tiny(tmp_path, files).gov("adopt", "--run-results", "results.json").stderr

    assert "did not run: test00" in said
    assert f"did not run: and {30 - said.count('run: test')} more" in said


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["adopt", "--replace"], "needs --by folder"),
        (["adopt", "--by", "folder", "--open"], "do not go together"),
        (["adopt", "--renamed", "old"], "such as orders=fct_orders"),
        (
            ["waive", "breaking-chang", "a", "--reason", "x", "--expires", "2099-01-01"],
            "Did you mean 'breaking-change'",
        ),
        (["waive", "breaking-change", "a", "--reason", "x", "--expires", "2001-01-01"], "has passed"),
        (["waive", "breaking-change", "a", "--reason", "${HOME}", "--expires", "2099-01-01"], "environment variable"),
    ],
)
def test_bad_arguments_are_named_before_dbt_starts(tmp_path, arguments, says):
    done = CliRunner().invoke(command_line, [*arguments, "--project-dir", str(tiny(tmp_path, {}).root)])

    assert (done.exit_code, says in done.output) == (2, True), done.output
