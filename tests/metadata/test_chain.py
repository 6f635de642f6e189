"""The commands as users run them, with real dbt."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.emulator import client, profile
from tests.support.factories import PII
from tests.support.postgres import execute

pytestmark = pytest.mark.slow

TEXT = '表示名 "q" it\'s\n{{ 1 + 1 }} {% if %} \\n'
TABLE = "create table users (id int);\n"
COLUMN = "alter table users add name text;\n"
COMMENT = f"""comment on column users.name is $c${TEXT}\n%kw_meta_v1%{{"mask_policy": "pii"}}$c$;"""


def tagged_columns(root):
    files = (yaml.safe_load(path.read_text()) for path in root.glob("models/**/*.yml"))
    return {
        model["name"]: {column["name"] for column in model["columns"] if column.get("policy_tags")}
        for file in files
        for model in file.get("models", ())
    }


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else yaml.safe_dump(content))


def gov(root, *arguments, status=0):
    result = subprocess.run([sys.executable, "-m", "gov_assets", *arguments], cwd=root, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def test_a_policy_in_a_migration_reaches_a_renamed_mart_column(tmp_path, postgres, emulator):
    app, shop = tmp_path / "app", tmp_path / "shop"
    connection, bigquery = profile(emulator, "chain"), client(emulator, "chain")
    tags = {"policy_tags": {"names": {"pii": PII}}}
    lake = {"project": "chain", "dataset_prefix": "lake", "connection": connection}
    write(app, {"governance.yml": tags | {"metadata": {"postgres": postgres, "lake": lake}}})
    write(app, {"migrations/1_users.sql": TABLE, "migrations/2_name.sql": COLUMN})
    [missing] = json.loads(gov(app, "metadata", "lint", "migrations", "--format", "json", status=1))["findings"]
    assert (missing["path"], missing["line"], missing["column"]) == ("migrations/2_name.sql", 1, "name")
    write(app, {"migrations/2_name.sql": COLUMN + COMMENT})
    gov(app, "metadata", "lint", "migrations")

    execute(postgres, TABLE + COLUMN + COMMENT)
    bigquery.create_dataset("lake_public")
    bigquery.query("create table lake_public.users as select 1 as id, 'Ada' as name").result()
    gov(app, "metadata", "push", "--write")
    gov(app, "metadata", "push", "--check")

    files = {
        "dbt_project.yml": {"name": "shop", "profile": "shop"},
        "profiles.yml": {"shop": {"target": "dev", "outputs": {"dev": connection}}},
        "governance.yml": tags | {"authorization": {"default": "allow"}},
        "models/sources.yml": {"sources": [{"name": "app", "schema": "lake_public", "tables": [{"name": "users"}]}]},
        "models/stg_users.sql": "select id, name as user_name from {{ source('app', 'users') }}",
        "models/people.sql": "{{ config(materialized='table') }} select user_name as label from {{ ref('stg_users') }}",
    }
    write(shop, files)
    assert "policy_tags" in gov(shop, "metadata", "pull", "--write")
    assert "policy_tags" in gov(shop, "metadata", "propagate", "--write")
    gov(shop, "build")

    [label] = bigquery.get_table("shop.people").schema
    assert (label.name, label.policy_tags.names, label.description) == ("label", (PII,), TEXT)
    report = json.loads(gov(shop, "check", "--live", "--format", "json"))
    assert (report["findings"], report["skipped"]) == ([], [])
    assert gov(shop, "metadata", "pull", "--check") == gov(shop, "metadata", "propagate", "--check") == ""


def test_versions_and_snapshots_get_entries_that_dbt_accepts(tmp_path):
    users = {
        "name": "users",
        "columns": [{"name": "id"}, {"name": "email", "policy_tags": [PII], "description": "Mail"}],
    }
    people = {"name": "people", "columns": [{"name": "contact"}], "versions": [{"v": 1}, {"v": 2}]}
    history = {"name": "history", "relation": "source('raw', 'users')"}
    history["config"] = {"unique_key": "id", "strategy": "check", "check_cols": ["id"]}
    files = {
        "dbt_project.yml": {"name": "shop", "profile": "shop", "models": {"+materialized": "table"}},
        "profiles.yml": {"shop": {"target": "dev", "outputs": {"dev": {"type": "duckdb", "path": "shop.duckdb"}}}},
        "models/schema.yml": {"sources": [{"name": "raw", "tables": [users]}], "models": [people]},
        "models/people_v1.sql": "select id as contact from {{ source('raw', 'users') }}",
        "models/people_v2.sql": "select email as contact from {{ source('raw', 'users') }}",
        "snapshots/history.yml": {"snapshots": [history]},
        "snapshots/older.sql": "{% snapshot older %} {{ config(unique_key='id', strategy='check', check_cols=['id']) }}"
        "select id, email as mail from {{ source('raw', 'users') }} {% endsnapshot %}",
    }
    write(tmp_path, files)
    gov(tmp_path, "metadata", "propagate", "--write")
    dbt = Path(sys.executable).with_name("dbt")
    subprocess.run([dbt, "compile", "--no-populate-cache", "--quiet"], cwd=tmp_path, check=True)
    nodes = json.loads((tmp_path / "target/manifest.json").read_text())["nodes"]
    tagged = {
        (node_id, name, entry["description"], node["config"]["persist_docs"]["columns"])
        for node_id, node in nodes.items()
        for name, entry in node["columns"].items()
        if entry.get("policy_tags") == [PII]
    }
    assert tagged == {
        ("model.shop.people.v2", "contact", "Mail", True),
        ("snapshot.shop.history", "email", "Mail", True),
        ("snapshot.shop.older", "mail", "Mail", True),
    }
    gov(tmp_path, "metadata", "propagate", "--check", "--manifest", "target/manifest.json")


def test_propagate_tags_exactly_the_columns_of_a_generated_project(tmp_path):
    generator = Path(__file__).parents[2] / "benchmarks/make_project.py"
    subprocess.run([sys.executable, generator, "200", tmp_path, "--untagged"], check=True)
    gov(tmp_path, "metadata", "propagate", "--write")
    expected = json.loads((tmp_path / "tagged.json").read_text())
    assert any(expected.values())
    assert tagged_columns(tmp_path) == {name: set(columns) for name, columns in expected.items()}
