"""A marker is planted in a tagged column, real dbt builds on DuckDB, and then every table is searched for it."""

import json
import random

import pytest

from tests.support.engines import gov_dbt
from tests.support.factories import PII
from tests.support.projects import tiny

pytestmark = pytest.mark.slow

MARKER = "zq7marker"
TAG = {"policy_tags": [PII]}
MARK = {"config": {"meta": {"contains_pii": True}}}
USERS = "{{ source('raw', 'users') }}"
GOVERNANCE = {"policy_tags": {"from_meta": ["contains_pii"]}}


def planted(root, files, label=TAG, tests=(), **settings):
    columns = [{"name": "id"}, {"name": "email", "data_tests": list(tests)} | label, {"name": "city"}]
    sources = {"sources": [{"name": "raw", "tables": [{"name": "users", "columns": columns}]}]}
    project = tiny(root, files | {"models/sources.yml": sources}, GOVERNANCE, **settings)
    rows = f"(1, '{MARKER}@a.example', 'Kyoto'), (2, '{MARKER}@a.example', 'Kyoto'), (3, '{MARKER}@b.example', 'Lima')"
    project.sql(f"create schema raw; create table raw.users as from (values {rows}) t(id, email, city)")
    return project


def holding_the_marker(project):
    """`table.column`, for a value or a column's name in any table but the source."""
    columns = project.sql(
        "select table_schema, table_name, column_name from information_schema.columns join information_schema.tables "
        "using (table_catalog, table_schema, table_name) where table_type = 'BASE TABLE' and table_schema != 'raw'"
    )
    searches = (
        f"""select '{table}.{column}' from "{schema}"."{table}"
            where '{column}' || coalesce("{column}"::varchar, '') ilike '%{MARKER}%'"""
        for schema, table, column in columns
    )
    return {place for (place,) in project.sql(" union ".join(searches))}


def copying(config="materialized='table'", sql=f"select id, email from {USERS}"):
    return f"{{{{ config({config}) }}}} {sql}"


def fetching(column, sql):
    query = f"run_query('select distinct {column} from ' ~ source('raw', 'users'))"
    return f"-- {USERS}\n{{% set values = {query}.columns[0].values() if execute else ['x'] %}} {sql}"


LITERALS = "select * from (values {% for v in values %}('{{ v | upper }}'), {% endfor %}('')) t(c)"
PIVOT = """select {% for v in values %} 1 as "n_{{ v | replace('.', '_') }}", {% endfor %} 1 as id"""
WATERMARK = f"select id, '{{{{ invocation_id }}}}' as run from {USERS} where email >= '{{{{ values | max }}}}'"
TAGGED = ("backed_up", "counted", "failing", "people")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    snapshot = """
        {%% snapshot %s %%}
        {{ config(unique_key='id', strategy='check', check_cols=['id'], updated_at='%s',
                  snapshot_meta_column_names={'dbt_valid_from': 'since'}) }}
        select id, email, date '2026-01-01' as day from {{ source('raw', 'users') }}
        {%% endsnapshot %%}
    """
    email = [{"name": "email"} | TAG]
    files = {
        "models/backed_up.sql": copying("pre_hook='create table backup as select * from {{ this }}'"),
        "models/counted.sql": copying("post_hook='create table counts as select count(email) n from {{ this }}'"),
        "models/failing.sql": copying("post_hook={'sql': 'select nothing from nowhere', 'transaction': false}"),
        "models/people.sql": copying(),
        "models/people_view.sql": copying("materialized='view'"),
        "models/literals.sql": fetching("email", LITERALS),
        "models/pivoted.sql": fetching("email", PIVOT),
        "models/city_literals.sql": fetching("city", LITERALS),
        "models/city_pivoted.sql": fetching("city", PIVOT),
        "models/watermark.sql": fetching("email", WATERMARK),
        "models/prepared.sql": """
            {{ config(access='public', pre_hook='create temp table ready as select 1 as id',
                      post_hook='alter table {{ this }} add column added integer') }} select * from ready
        """,
        "models/shouting.sql": copying("contract={'enforced': true}", "select 1 as id"),
        "models/typed.yml": """
            models:
              - {name: prepared, columns: [{name: id, data_type: integer}, {name: added, data_type: integer}]}
              - {name: shouting, columns: [{name: ID, data_type: integer}]}
        """,
        "models/schema.yml": {
            "models": [{"name": name, "columns": email} for name in TAGGED],
            "snapshots": [{"name": name, "columns": email} for name in ("by_email", "by_day")],
        },
        "snapshots/by_email.sql": snapshot % ("by_email", "email"),
        "snapshots/by_day.sql": snapshot % ("by_day", "day"),
        "tests/by_name.sql": copying("severity='warn'", "select email from main.people_view -- {{ ref('people') }}"),
        "tests/ids.sql": copying("severity='warn'", f"select id from {USERS} where email is not null"),
        "tests/opted_out.sql": copying("severity='warn', store_failures=false"),
    }
    hooks = [f"create table export_{name} as select {name} from main.people_view" for name in ("id", "email")]
    unique = {"unique": {"name": "unique_email", "config": {"severity": "warn"}}}
    project = planted(tmp_path_factory.mktemp("copies"), files, tests=[unique], threads=1, **{"on-run-end": hooks})
    project.sql("create schema main_dbt_test__audit")
    for table in ("backed_up", "failing", "main_dbt_test__audit.unique_email"):
        project.sql(f"create table {table} as select id, email from raw.users")
    project.sql("create view people_view as select id, email from raw.users")
    return project, gov_dbt(project, "build", logs_sql=True, DBT_STORE_FAILURES="true")


def test_the_marker_is_only_in_tagged_columns_and_in_no_finding(built):
    project, run = built

    assert holding_the_marker(project) == {f"{name}.email" for name in (*TAGGED, "by_day")}
    assert MARKER not in (json.dumps(run.report) + run.output).lower()


@pytest.mark.parametrize(("test", "failures"), [("unique_email", 1), ("by_name", 3)])
def test_a_test_runs_and_counts_and_its_rows_are_not_stored(built, test, failures):
    project, run = built
    stored = project.sql("select table_name from information_schema.tables where table_schema like '%audit'")

    assert (run.statuses[test], run.results[test]["failures"]) == ("warn", failures)
    assert (run.codes(test, "warn"), run.codes("opted_out", "warn")) == ({"untagged-copy"}, set())
    assert stored == [("ids",)]


@pytest.mark.parametrize("name", ["backed_up", "literals", "pivoted", "tiny-on-run-end-1"])
def test_a_hook_or_a_query_that_copies_is_held(built, name):
    assert (built[1].statuses[name], built[1].codes(name)) == ("error", {"untagged-copy"})


def test_their_look_alikes_are_built(built):
    project, run = built

    assert project.tables() >= {"counts", "city_literals", "city_pivoted", "watermark", "by_day", "export_id"}
    assert not project.tables() & {"backup", "literals", "pivoted", "by_email", "export_email"}
    assert "since" in {item["column"] for item in run.report["findings"] if item["node"].endswith("by_email")}


def test_a_failed_build_leaves_no_backup_table(built):
    project, run = built

    assert run.statuses["failing"] == "error"
    assert any("rename to" in sql and "__dbt_backup" in sql for sql in run.sent_by("failing"))
    assert [name for name in project.tables() if "__dbt_" in name] == []


def test_a_public_model_may_need_its_pre_hook_and_a_contract_is_compared_by_letter_case(built):
    project, run = built

    assert list(project.columns("prepared")) == ["id", "added"]
    assert (run.codes("prepared"), run.codes("shouting"), run.sent_by("shouting")) == (set(), {"contract-drift"}, [])


def test_a_temporary_table_is_followed_from_one_project_hook_to_the_next(tmp_path):
    hooks = ["create temp table passing as from raw.users"]
    hooks += [f"create table export_{name} as select {name} from passing" for name in ("id", "email")]
    project = planted(tmp_path, {"models/one.sql": "select 1 as id"}, **{"on-run-start": hooks})

    run = gov_dbt(project, "run")

    assert run.codes("tiny-on-run-start-2") == {"untagged-copy"}
    assert project.tables() & {"export_id", "export_email"} == {"export_id"}


def test_gov_check_finds_the_same_and_propagate_writes_a_mark(tmp_path):
    files = {
        "models/literals.sql": fetching("email", LITERALS),
        "models/people.sql": copying(),
        "models/inlined.sql": copying("materialized='ephemeral'", fetching("email", WATERMARK)),
        "models/of_inlined.sql": "select id from {{ ref('inlined') }}",
    }
    project = planted(tmp_path, files, MARK)

    def found():
        report = json.loads(project.gov("check", "--format", "json").stdout)
        return {(item["code"], item["column"]) for item in report["findings"]}

    assert found() == {("untagged-copy", "c"), ("missing-policy-tag", "email")}
    project.gov("metadata", "propagate", "--write")
    assert found() == {("untagged-copy", "c")}
    assert "meta.contains_pii, declared" in project.gov("explain", "people.email").stdout
    assert not any("persist_docs" in file.read_text() for file in project.root.glob("models/*.yml"))


class RandomProject:
    """It knows which columns hold the marker, and now and then forgets to declare one."""

    FLOWING = ("{}", "upper({})", "'to ' || {}", "coalesce({}, '')", "max({}) over ()", "to_json([{}])::varchar")
    ENDING = ("({} is null)::varchar", "count({}) over ()::varchar", "'plain'")

    def __init__(self, seed, label):
        self.random, self.label = random.Random(seed), label
        self.files, self.yaml = {}, {"models": [], "snapshots": []}
        # For each healthy relation, whether each of its columns holds the marker.
        self.parents = {USERS: {"email": True, "city": False}}
        self.declared, self.healthy, self.faulty = set(), set(), set()
        for number in range(40):
            self.add(f"n{number}")
        self.files["models/schema.yml"] = self.yaml

    def select(self, relation, columns):
        picks = [(self.random.choice(self.FLOWING + self.ENDING), self.random.choice(list(columns))) for _ in "ab"]
        items = ", ".join(f"{form.format(name)} as c{n}" for n, (form, name) in enumerate(picks))
        holds = {f"c{n}": columns[name] and form in self.FLOWING for n, (form, name) in enumerate(picks)}
        return f"select id, {items} from {relation}", holds

    def add(self, name):
        kind = self.random.choice(["table", "table", "incremental", "view", "ephemeral", "snapshot", "test", "test"])
        sql, holds = self.select(*self.random.choice(list(self.parents.items())))
        if kind == "test":
            self.files[f"tests/{name}.sql"] = copying("severity='warn', store_failures=true", sql)
            self.healthy |= set() if any(holds.values()) else {name}
            return
        is_stored = kind not in ("view", "ephemeral")
        declared = [column for column in holds if holds[column] and is_stored and self.random.random() < 0.85]
        is_faulty = is_stored and len(declared) < sum(holds.values())
        config = f"materialized='{kind}'"
        if kind != "ephemeral" and self.random.random() < 0.4:
            copy, copied = self.select("{{ this }}", holds)
            is_lasting = self.random.random() < 0.7
            config += f', post_hook="create {"" if is_lasting else "temp"} table {name}_copy as {copy}"'
            is_faulty |= is_lasting and any(copied.values())
        if kind == "snapshot":
            body = copying(f"{config}, unique_key='id', strategy='check', check_cols='all'", sql)
            self.files[f"snapshots/{name}.sql"] = f"{{% snapshot {name} %}} {body} {{% endsnapshot %}}"
        else:
            self.files[f"models/{name}.sql"] = copying(config, sql)
        columns = [{"name": column} | self.label for column in declared]
        self.yaml["snapshots" if kind == "snapshot" else "models"].append({"name": name, "columns": columns})
        if is_faulty:
            self.faulty.add(name)
        else:
            self.parents[f"{{{{ ref('{name}') }}}}"] = holds
            self.declared |= {f"{name}.{column}" for column in declared}
            self.healthy |= set() if kind == "ephemeral" else {name}


@pytest.mark.parametrize(("seed", "label"), [(1, TAG), (2, MARK)], ids=["tags", "marks"])
def test_in_a_random_project_the_marker_is_exactly_where_it_is_declared(tmp_path, seed, label):
    plan = RandomProject(seed, label)
    project = planted(tmp_path, plan.files, label)

    run = gov_dbt(project, "build")

    assert plan.faulty
    assert plan.declared
    assert holding_the_marker(project) == plan.declared
    assert {name for (name,) in project.sql("select table_name from information_schema.tables")} >= plan.healthy
    assert {name for name, status in run.statuses.items() if status == "error"} == plan.faulty
