"""`--offline`: dbt renders the macros, and nothing connects."""

import json
import random

import pytest

from gov_assets.workspace.workspace import Workspace
from tests.support.factories import PII
from tests.support.projects import tiny

pytestmark = pytest.mark.slow

MACROS = """
    {% macro all_but(relation, unwanted) %}
      {%- for column in adapter.get_columns_in_relation(relation) if column.name != unwanted -%}
        {{ column.name }}{{ ', ' if not loop.last }}
      {%- endfor -%}
    {% endmacro %}
    {% macro answer(sql) %}{{ return(run_query(sql).columns[0].values()[0] if execute else 1) }}{% endmacro %}
    {% macro bits(bound) %}{% for n in range(1, 9) if bound <= 2 ** n %}{{ return(n) }}{% endfor %}{% endmacro %}
    {% macro fails() %}{{ exceptions.raise_compiler_error('not today') if execute }}{% endmacro %}
    {% macro endless() %}
      {%- for _ in range(99999) if execute %}{% for _ in range(99999) %}{% endfor %}{% endfor -%}
    {% endmacro %}
"""
COLUMNS = [{"name": "id"}, {"name": "age"}, {"name": "email", "policy_tags": [PII]}]
FILES = {
    "macros/all.sql": MACROS,
    "models/schema.yml": {
        "sources": [{"name": "raw", "tables": [{"name": "users", "columns": COLUMNS}]}],
        "models": [{"name": "wages", "config": {"meta": {"authorize": []}}}],
    },
    "models/wages.sql": "select 1 as wage",
    "models/view.sql": "{{ config(materialized='view') }} select * from {{ source('raw', 'users') }}",
    "models/safe.sql": "select {{ all_but(ref('view'), 'email') }} from {{ ref('view') }}",
    "models/leaks.sql": "select {{ all_but(ref('view'), 'age') }} from {{ ref('view') }}",
    "models/asks.sql": "select id from {{ ref('safe') }} where id < {{ answer('select 5') }}",
    "models/series.sql": "select 0 as n {% for n in range(bits(answer('select 3'))) %} union all select 1 {% endfor %}",
    "models/pries.sql": "select 1 {% if answer('select 1') > 0 %} from {{ this.schema }}.wages {% endif %}",
    "models/stray.sql": "select id from raw.other",
    "models/computed.sql": """select * from {{ answer("select 'main.safe'") }} -- {{ ref('safe') }}""",
}
# Loaded by every Python process that the command starts.
LISTENER = """
    import os, sys

    def note(event, arguments):
        if event.startswith("socket.") and event != "socket.gethostname":
            with open(os.environ["SOCKET_LOG"], "a") as log:
                print(event, arguments, file=log)

    sys.addaudithook(note)
    with open(os.environ["SOCKET_LOG"], "a") as log:
        print("listening", file=log)
    if "gov_assets.cli.gov_dbt" in sys.orig_argv:
        from gov_assets.engine.core import time_limit

        time_limit.SECONDS = 2
"""


def report(project, *arguments, **environ):
    done = project.gov("check", "--format", "json", *arguments, **environ)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def found(result):
    return {(item["code"], item["node"].split(".")[2], item.get("column")) for item in result["findings"]}


def unrendered(result):
    entries = (entry for entry in result["skipped"] if entry["what"] == "hidden references")
    return {node.split(".")[2]: entry["reason"] for entry in entries for node in entry["nodes"]}


def test_offline_and_online_find_the_same_apart_from_what_is_named(tmp_path):
    project = tiny(tmp_path, FILES)
    offline = report(project, "--offline")
    assert not project.database.exists()

    project.sql("create schema raw; create table raw.users as select 1 id, 2 age, 'a' email")
    project.sql("create table raw.other as select 1 id; create view view as from raw.users")
    project.sql("create table safe as select 1 id, 2 age")
    online = report(project)

    assert found(offline) == {
        ("missing-policy-tag", "leaks", "email"),
        ("hidden-reference", "pries", None),
        ("undeclared-table", "stray", None),
    }
    assert found(online) - found(offline) <= {("hidden-reference", "computed", None)}
    assert [item for item in online["findings"] if "computed" not in item["node"]] == offline["findings"]
    assert (list(unrendered(offline)), unrendered(online)) == (["computed"], {})


def test_both_judge_the_branch_of_an_increment_whose_jinja_asks_the_warehouse(tmp_path):
    def incremental(columns, branch):
        return f"""
            {{{{ config(materialized='incremental', incremental_strategy='merge', unique_key='id') }}}}
            select {columns} from {{{{ ref('view') }}}} {{% if is_incremental() %}} {branch} {{% endif %}}
        """

    newer = "where id > {{ answer('select max(id) from ' ~ this) }}"
    wages = " and id in (select wage from main.wages)"
    listed = "{{ all_but(ref('view'), 'email') }}"
    files = {
        name: FILES[name] for name in ("macros/all.sql", "models/schema.yml", "models/wages.sql", "models/view.sql")
    }
    files |= {
        "models/fine.sql": incremental(listed + ", '{{ answer('select 5') }}' as five", newer),
        "models/fine_too.sql": incremental("{{ all_but(this, '') if is_incremental() else 'id' }}", newer),
        "models/pries.sql": incremental("id", newer + wages),
        "models/pries_rarely.sql": incremental("id", f"{newer} {{% if not answer('select 1') %}}{wages}{{% endif %}}"),
        "models/pries_after_look_up.sql": incremental(listed, "where true" + wages),
        "models/leaks.sql": incremental("id, {{ 'email' if is_incremental() else 'null' }} as note", newer),
    }
    project = tiny(tmp_path, files)
    project.sql("create schema raw; create table raw.users as select 1 id, 2 age, 'a' email")
    project.sql("create view view as from raw.users")

    online = report(project)

    prying = {("hidden-reference", name, None) for name in ("pries", "pries_rarely", "pries_after_look_up")}
    assert found(online) == {*prying, ("missing-policy-tag", "leaks", "note")} == found(report(project, "--offline"))


def test_bigquery_without_a_key_opens_no_socket_and_bad_macros_cost_only_their_models(tmp_path):
    output = {"type": "bigquery", "method": "service-account", "keyfile": "absent.json", "project": "p", "dataset": "d"}
    files = FILES | {
        "profiles.yml": {"tiny": {"target": "dev", "outputs": {"dev": output}}},
        "models/raises.sql": "select 1 as id {{ fails() }}",
        "models/raises_on_tags.sql": "select id {{ fails() }} from {{ ref('view') }}",
        "models/loops.sql": "select 1 as id {{ endless() }}",
        "models/literal.sql": "select wage from `p.production.wages`",
        "listener/sitecustomize.py": LISTENER,
    }
    project = tiny(tmp_path, files)
    entry = {"code": "hidden-reference", "node": "model.tiny.raises", "related": "model.tiny.wages"}
    baseline = json.dumps({"version": 1, "entries": [entry]})
    (tmp_path / "governance-baseline.json").write_text(baseline)
    environ = {"PYTHONPATH": str(tmp_path / "listener"), "SOCKET_LOG": str(tmp_path / "sockets.log")}

    result = report(project, "--offline", **environ)

    heard = (tmp_path / "sockets.log").read_text().splitlines()
    assert len(heard) > 1
    assert set(heard) == {"listening"}
    why = unrendered(result)
    assert why.keys() == {"computed", "raises", "raises_on_tags", "loops"}
    assert "not today" in why["raises"]
    assert {name for code, name, _ in found(result) if code == "unresolved-lineage"} == {"raises_on_tags"}
    assert {("missing-policy-tag", "leaks", "email"), ("undeclared-table", "literal", None)} < found(result)
    project.gov("adopt", "--offline", "--prune", "--write", **environ)
    assert (tmp_path / "governance-baseline.json").read_text() == baseline

    manifest = json.loads(Workspace(project_dir=tmp_path, offline=True).manifest)
    manifest["nodes"]["model.tiny.wages"]["schema"] = "production"
    project.write({"state/manifest.json": json.dumps(manifest)})
    assert ("hidden-reference", "literal", None) in found(report(project, "--offline", "--state", "state", **environ))


def test_after_edits_of_macros_vars_and_the_environment_the_cached_result_is_the_uncached_one(tmp_path):
    """Each model reads the table that one setting names, so every edit changes a finding."""
    chance = random.Random(7)
    tables = dict.fromkeys(["macro", "var", "flag", "environment", "column"], "first")
    files = {
        "models/by_macro.sql": "select 1 from other.{{ outer() }}",
        "models/by_var.sql": "select 1 from other.{{ var('table') if execute }}",
        "models/by_flag.sql": "select 1 from other.{{ var('flag') if execute }}",
        "models/by_environment.sql": "select 1 from other.{{ env_var('TABLE') if execute }}",
        "models/by_column.sql": "select 1 from other.{{ all_but(ref('parent'), '') }}",
    }
    project = tiny(tmp_path, files)

    def check(*arguments):
        macros = "{% macro outer() %}{{ inner() }}{% endmacro %}{% macro inner() %}TABLE{% endmacro %}"
        macros = macros.replace("TABLE", tables["macro"])
        more = {"macros/all.sql": MACROS + macros, "models/parent.sql": f"select 1 as {tables['column']}"}
        tiny(tmp_path, more, vars={"table": tables["var"]})
        flag = f"{{flag: {tables['flag']}}}"
        return report(project, "--offline", "--vars", flag, *arguments, TABLE=tables["environment"])

    check()
    for edited in chance.sample(sorted(tables), len(tables)):
        tables[edited] = f"t{chance.randrange(1000)}"
        cached = check()
        read = {item["node"].removeprefix("model.tiny.by_"): item["related"] for item in cached["findings"]}
        assert read == {name: f"other.{table}" for name, table in tables.items()}, edited
    assert cached == check() == check("--no-cache")
