"""`gov explain`, `gov audit` and `gov codeowners` on a project that dbt really parses."""

import json
import shutil
from textwrap import dedent

import pytest
from click.testing import CliRunner
from dagster import Definitions

from gov_assets.cli.main import gov
from gov_assets.orchestration.jobs.builds import audit_job
from gov_assets.workspace.workspace import Workspace
from tests.support.factories import PII

pytestmark = pytest.mark.slow

FILES = {
    "profiles.yml": """\
        shop:
          target: dev
          outputs:
            dev: &dev
              type: duckdb
              path: ":memory:"
              schema: dbt_me
            prod:
              <<: *dev
              path: warehouse.duckdb
              schema: analytics
        """,
    "dbt_project.yml": """\
        name: shop
        profile: shop
        models:
          shop:
            marts:
              +schema: marts
              +group: sales
              +materialized: table
        """,
    "governance.yml": f"""\
        policy_tags: {{names: {{pii: "{PII}"}}}}
        codeowners: {{governance: "@acme/platform", groups: {{sales: "@acme/sales"}}}}
        """,
    "models/schema.yml": f"""\
        groups: [{{name: sales, owner: {{name: TODO}}}}]
        sources:
          - name: raw
            tables:
              - name: users
                config: {{meta: {{authorize: [{{name: plain}}]}}}}
                columns: [{{name: id}}, {{name: email, policy_tags: ["{PII}"]}}]
          - name: crm
            database: lake
            schema: "crm_{{{{ target.name }}}}"
            tables: [{{name: leads, identifier: Lead}}]
        models:
          - name: by_yaml
            config: {{schema: from_yaml, database: elsewhere}}
          - name: by_config
            config: {{schema: from_yaml}}
          - name: reset
            config: {{schema: null}}
          - name: orders
            config: {{schema: from_yaml}}
            versions:
              - v: 1
                config: {{schema: from_version}}
              - v: 2
        """,
    "models/plain.sql": "select id, email as address from {{ source('raw', 'users') }}",
    "models/marts/by_folder.sql": "select upper(address) as contact\nfrom {{ ref('plain') }}",
    "models/marts/by_yaml.sql": "select 1 as id from {{ target.schema }}.plain",
    "models/marts/reset.sql": "select 1 as id",
    "models/marts/by_config.sql": """\

        {# config(schema='commented') #}
        {{ config(
            meta={'schema': 'no config'},
            schema='from_config', alias="renamed"
        ) }}
        select 1 as id
        """,
    "models/marts/by_branch.sql": """\
        {% if target.name == 'prod' %}
        {{ config({'schema': 'only_in_prod'}) }}
        {% endif %}
        select 1 as id
        """,
    "models/marts/by_macro_call.sql": "{{ archive() }} select 1 as id",
    "models/marts/by_python.py": "def model(dbt, session):\n    dbt.config(schema='from_python')\n    return session\n",
    "models/orders_v1.sql": "select 1 as id",
    "models/orders_v2.sql": "select 1 as id",
    "macros/archive.sql": "{% macro archive() %}\n{{ config(schema='archive') }}\n{% endmacro %}",
    "snapshots/history.sql": """\
        {% snapshot history %}
        {{ config(target_schema='fixed', unique_key='id', strategy='check', check_cols='all') }}
        select 1 as id
        {% endsnapshot %}
        """,
}
NAMING = """\
{% macro generate_schema_name(custom, node) %}
{{ custom if custom and target.name == 'prod' else target.schema }}
{% endmacro %}
{% macro generate_database_name(custom, node) %}{{ target.name }}_db{% endmacro %}
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    root = tmp_path_factory.mktemp("shop")
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(dedent(text))
    return root


@pytest.fixture(scope="module")
def shop_with_macros(shop, tmp_path_factory):
    root = shutil.copytree(shop, tmp_path_factory.mktemp("macros") / "shop", ignore=shutil.ignore_patterns("target"))
    (root / "macros/naming.sql").write_text(NAMING)
    return root


def run(root, *arguments, status=0):
    result = CliRunner().invoke(gov, [*arguments, "--project-dir", str(root)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def explained(root, name, target="dev"):
    return json.loads(run(root, "explain", name, "--target", target, "--format", "json").stdout)


def decision(root, name, target, part):
    """Its value, which must be the manifest's, then the deciding layer and the text of that line."""
    explanation = explained(root, name, target)
    manifest = json.loads(Workspace(root, target_name=target).manifest)
    node = (manifest["nodes"] | manifest["sources"])[explanation["node"]]
    found = explanation["lands"][part]
    assert found["value"] == (node.get("alias") or node["identifier"] if part == "table" else node[part])
    setting = found["decided_by"]
    line = (root / setting["path"]).read_text().splitlines()[setting["line"] - 1] if setting["path"] else ""
    return found["value"], setting["layer"], line


@pytest.mark.parametrize(
    ("name", "target", "part", "value", "layer", "written"),
    [
        ("plain", "dev", "schema", "dbt_me", "profile", "schema: dbt_me"),
        ("plain", "prod", "schema", "analytics", "profile", "schema: analytics"),
        ("plain", "prod", "database", "warehouse", "profile", "path: warehouse.duckdb"),
        ("plain", "dev", "table", "plain", "default", ""),
        ("reset", "prod", "schema", "analytics", "profile", "schema: analytics"),
        ("by_yaml", "prod", "database", "elsewhere", "yaml", "database: elsewhere"),
        ("by_config", "dev", "table", "renamed", "config()", 'alias="renamed"'),
        ("by_branch", "dev", "schema", "dbt_me_marts", "dbt_project.yml", "+schema: marts"),
        ("by_branch", "prod", "schema", "analytics_only_in_prod", "config()", "only_in_prod"),
        ("history", "prod", "schema", "fixed", "config()", "target_schema='fixed'"),
        ("raw.users", "prod", "database", "warehouse", "profile", "path: warehouse.duckdb"),
        ("raw.users", "prod", "schema", "raw", "default", ""),
        ("crm.leads", "prod", "schema", "crm_prod", "yaml", 'schema: "crm_'),
        ("crm.leads", "dev", "database", "lake", "yaml", "database: lake"),
        ("crm.leads", "dev", "table", "Lead", "yaml", "identifier: Lead"),
        *(
            (name, target, "schema", f"{prefix}_{suffix}", layer, suffix)
            for target, prefix in (("dev", "dbt_me"), ("prod", "analytics"))
            for name, suffix, layer in [
                ("by_folder", "marts", "dbt_project.yml"),
                ("by_yaml", "from_yaml", "yaml"),
                ("orders", "from_yaml", "yaml"),
                ("orders.v1", "from_version", "yaml"),
                ("by_config", "from_config", "config()"),
                ("by_macro_call", "archive", "config()"),
                ("by_python", "from_python", "config()"),
            ]
        ),
    ],
)
def test_explain_agrees_with_the_manifest_on_each_layer(shop, name, target, part, value, layer, written):
    *found, line = decision(shop, name, target, part)

    assert found == [value, layer]
    assert written in line


@pytest.mark.parametrize(("target", "schema"), [("dev", "dbt_me"), ("prod", "from_config")])
def test_a_naming_macro_decides_for_models_but_not_for_sources(shop_with_macros, target, schema):
    def decided(name, part):
        value, layer, line = decision(shop_with_macros, name, target, part)
        return value, layer, f"macro generate_{part}_name" in line

    assert decided("by_config", "schema") == (schema, "macro", True)
    assert decided("by_yaml", "database") == (f"{target}_db", "macro", True)
    assert decided("history", "schema") == ("fixed", "config()", False)
    assert decided("raw.users", "schema") == ("raw", "default", False)


def test_explain_lists_what_a_setting_overrides(shop):
    assert (
        dedent("""\
        On the target prod it lands in warehouse.analytics_from_config.renamed
          database  warehouse
            decided by the profile (path: warehouse.duckdb)  profiles.yml:10
          schema    analytics_from_config
            decided by config() (schema: from_config)  models/marts/by_config.sql:5
            appended to the profile (schema: analytics)  profiles.yml:11
            overrides its YAML (schema: from_yaml)  models/schema.yml:16
            overrides dbt_project.yml (schema: marts)  dbt_project.yml:6
        """)
        in run(shop, "explain", "by_config", "--target", "prod").stdout
    )


def test_explain_tells_who_may_read_and_who_does(shop):
    access = explained(shop, "raw.users")["access"]
    text = run(shop, "explain", "plain", "--compile").stdout

    assert (access["rules"], access["line"], access["may_read"]) == (["{name: plain}"], 6, ["model.shop.plain"])
    assert "by_folder: not admitted (denied)  models/marts/by_folder.sql:2" in text
    assert "by_yaml: not admitted (denied), without ref()" in text


def test_explain_follows_a_column_both_ways(shop):
    below = run(shop, "explain", "by_folder.CONTACT").stdout
    above = run(shop, "explain", "raw.users.email", "--format", "mermaid").stdout

    assert "pii, missing: raw.users.email -> plain.address -> by_folder.contact" in below
    assert above.splitlines()[3:6] == [
        '  n2["by_folder.contact #40;pii#44; missing#41;"]',
        "  n1 -->|computed| n2",
        "  n0 --> n1",
    ]


@pytest.mark.parametrize(
    ("name", "hint"), [("plian", "'plain'"), ("users", "'raw.users'"), ("plain.adress", "'address'")]
)
def test_explain_suggests_the_nearest_name(shop, name, hint):
    assert f"Did you mean {hint}?" in run(shop, "explain", name, status=2).stderr


def test_audit_points_at_what_it_flags(shop):
    audit = json.loads(run(shop, "audit", "--format", "json", "--select", "by_yaml").stdout)

    assert {(flag["code"], flag["path"], flag["line"]) for flag in audit["flags"]} == {
        (code, "models/schema.yml", 13) for code in ("placeholder-owner", "inherited-group")
    }
    assert "A source without freshness (2)" in run(shop, "audit").stdout


def test_the_audit_shows_in_dagster(shop):
    job = audit_job(Workspace(shop))
    result = job.execute_in_process()

    [output] = (event for event in result.all_node_events if event.is_successful_output)
    assert "| A source without freshness | 2 |" in output.step_output_data.metadata["audit"].value
    assert not Definitions(jobs=[job]).resolve_all_asset_keys()


def test_codeowners_writes_its_block_and_checks_the_rest(shop):
    file = shop / ".github/CODEOWNERS"
    assert "+/models/marts/ @acme/sales" in run(shop, "codeowners", "--check", status=1).stdout
    assert not file.exists()

    run(shop, "codeowners", "--write")
    assert run(shop, "codeowners", "--check").stdout == ""

    file.write_text(file.read_text() + "/macros/ @somebody\n")
    assert "gives macros/archive.sql" in run(shop, "codeowners", "--check", status=1).stderr
