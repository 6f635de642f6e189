"""dbt runs a node's Jinja under `compile`, `show` and `docs generate` too, and so does the gate judge it there."""

import pytest

from tests.support.engines import gov_dbt
from tests.support.factories import PII
from tests.support.shops import WAREHOUSES, Shop, models, on

pytestmark = pytest.mark.slow

TAGGED, CLOSED = "zq7tagged", "zq7closed"
USERS, WAGES = "source('raw', 'users')", "source('raw', 'wages')"
EMAIL = [{"name": "email", "policy_tags": [PII]}]
HOOK = {"on-run-end": "select 1"}
DATA = f"""
create table raw.users as select 1 as id, '{TAGGED}' as email, 'Kyoto' as city;
create table raw.wages as select '{CLOSED}' as amount; create schema x;
create view shop.contacts as select id, email as contact, city from raw.users;
create table shop.people as select * from raw.users
"""


def sending(sql):
    return f"""{{% do run_query("begin; {sql}; commit") %}} select 1 as id"""


def copying(table, column, read):
    return sending(f"""create table x.{table} as select {column} as v from " ~ {read} ~ \"""")


def fetching(column, read):
    return f"""{{% set v = run_query("select {column} from " ~ {read}) %}} {{% set v = v[0][0] if execute %}}"""


def relaying(table, column):
    return fetching(column, USERS) + sending(f"""create table x.{table} as select '" ~ v ~ "' as v""")


# Each of these copies a tagged value, or with `city` in its place a harmless one.
COPIES = {
    "models/direct_{}.sql": lambda name, column: copying(name, column, USERS),
    "models/spelt_out_{}.sql": lambda name, column: copying(name, column, "'raw.users'"),
    "models/by_view_{}.sql": lambda name, column: copying(name, column.replace("email", "contact"), "ref('contacts')"),
    "models/relayed_{}.sql": relaying,
    "analyses/analysis_{}.sql": lambda name, column: copying(name, column, USERS),
    "tests/test_{}.sql": lambda name, column: copying(name, column, USERS),
}


def name_of(path, column):
    return path.format(column).partition("/")[2].removesuffix(".sql")


@pytest.fixture(scope="module", params=WAREHOUSES)
def built(request, tmp_path_factory):
    files = {
        path.format(column): sql(name_of(path, column), column)
        for path, sql in COPIES.items()
        for column in ("email", "city")
    }
    files |= models(
        contacts=f"{{{{ config(materialized='view') }}}} select id, email as contact, city from {{{{ {USERS} }}}}",
        people=f"select * from {{{{ {USERS} }}}}",
        snoop=f"select amount from {{{{ {WAGES} }}}}",
        inlined=f"{{{{ config(materialized='ephemeral') }}}} select amount from {{{{ {WAGES} }}}}",
        through_inlined="select * from {{ ref('inlined') }}",
        fetcher=fetching("amount", "'raw.wages'") + " select '{{ v }}' as v",
        untagged=fetching("city", USERS) + f" select email, '{{{{ v }}}}' as v from {{{{ {USERS} }}}}",
    )
    freshness = {"freshness": {"warn_after": {"count": 1, "period": "day"}}}
    tables = [{"name": "users", "columns": EMAIL}, {"name": "wages", "config": {"meta": {"authorize": []}}}]
    seeds = []
    for column in ("email", "city"):
        files[f"seeds/seed_{column}.csv"] = f"email,city\n{TAGGED},Kyoto\n"
        hook = f"create table x.seed_{column} as select {column} from {{{{ this }}}}"
        seeds.append({"name": f"seed_{column}", "columns": EMAIL, "config": {"post_hook": hook}})
        query = copying(f"loaded_{column}", column, "'raw.users'").replace("1 as id", "now()")
        tables.append({"name": f"loaded_{column}", "config": freshness | {"loaded_at_query": query}})
    files["models/schema.yml"] = {
        "sources": [{"name": "raw", "tables": tables}],
        "models": [{"name": "people", "columns": EMAIL}],
        "seeds": seeds,
    }
    body = copying("kept", '" ~ column ~ "', "ref(model)")
    files["macros/keep.sql"] = f"{{% macro keep(model, column) %}} {body} {{% endmacro %}}"
    shop = Shop(tmp_path_factory.mktemp(request.param), files, on(request.param, request), **HOOK)
    shop.sql(DATA)
    return shop


@pytest.fixture
def shop(built):
    built.sql("drop schema x cascade; create schema x")
    return built


def copies(shop):
    return {name.removeprefix("x."): rows for name, rows in shop.everything().items() if name.startswith("x.")}


@pytest.mark.parametrize("path", COPIES)
def test_compile_refuses_a_copy_of_a_tagged_value_and_makes_its_look_alike(shop, path):
    runs = {column: gov_dbt(shop.project, "compile", "-s", name_of(path, column)) for column in ("email", "city")}

    assert runs["city"].status == 0, runs["city"].output
    assert (runs["email"].status, "error[untagged-copy]" in runs["email"].output) == (2, True), runs["email"].output
    assert copies(shop) == {name_of(path, "city"): [("Kyoto",)]}


@pytest.mark.parametrize("command", [("docs", "generate"), ("show",)])
def test_the_other_commands_that_compile_do_the_same(shop, command):
    runs = [gov_dbt(shop.project, *command, "-s", name) for name in ("direct_email", "direct_city")]

    assert [run.status for run in runs] == [2, 0], runs[1].output
    assert copies(shop) == {"direct_city": [("Kyoto",)]}


def test_show_loads_a_seed_only_if_its_hooks_pass(shop):
    runs = [gov_dbt(shop.project, "show", "-s", name) for name in ("seed_email", "seed_city")]

    assert ["error[untagged-copy]" in run.output for run in runs] == [True, False]
    assert copies(shop) == {"seed_city": [("Kyoto",)]}
    assert "shop.seed_email" not in shop.everything()


def test_the_whole_project_without_the_offenders_gets_its_docs(shop):
    offenders = [name_of(path, "email") for path in COPIES]

    run = gov_dbt(shop.project, "docs", "generate", "--exclude", "fetcher", *offenders)

    assert run.status == 0, run.output
    assert copies(shop) == {name_of(path, "city"): [("Kyoto",)] for path in COPIES}
    assert "model.tiny.people" in (shop.root / "target/catalog.json").read_text()


@pytest.mark.parametrize(("command", "name"), [("show", "snoop"), ("show", "through_inlined"), ("compile", "fetcher")])
def test_a_model_gets_no_value_of_a_table_that_it_may_not_read(shop, command, name):
    run = gov_dbt(shop.project, command, "-s", name)

    assert (run.status, "may not read" in run.output, CLOSED in run.output) == (2, True, False), run.output


def test_a_model_that_a_build_would_hold_can_still_be_compiled_and_looked_at(shop):
    compiled = gov_dbt(shop.project, "compile", "-s", "snoop", "through_inlined", "untagged")
    shown = gov_dbt(shop.project, "show", "-s", "untagged")

    assert (compiled.status, shown.status) == (0, 0), compiled.output + shown.output
    assert "Kyoto" in shown.output


def test_inline_sql_may_look_at_any_table_and_copy_no_tagged_value(shop):
    looked = gov_dbt(shop.project, "show", "--inline", f"select * from {{{{ {WAGES} }}}}")
    runs = [
        gov_dbt(shop.project, "show", "--inline", f"create table x.t as select email from {{{{ {USERS} }}}}"),
        gov_dbt(shop.project, "compile", "--inline", copying("t", "contact", "ref('contacts')")),
        gov_dbt(shop.project, "show", "--inline-direct", "create table x.t as select email from raw.users"),
        gov_dbt(shop.project, "compile", "--inline", copying("cities", "city", "ref('contacts')")),
    ]

    assert (looked.status, CLOSED in looked.output) == (0, True), looked.output
    assert [run.status for run in runs] == [2, 2, 2, 0]
    assert ["error[untagged-copy]" in run.output for run in runs] == [True, True, False, False]
    assert copies(shop) == {"cities": [("Kyoto",)]}


def test_the_query_that_measures_a_source_copies_no_tagged_value(shop):
    run = gov_dbt(shop.project, "source", "freshness")

    assert (run.status, "error[untagged-copy]" in run.output) == (1, True), run.output
    assert copies(shop) == {"loaded_city": [("Kyoto",)]}


@pytest.mark.parametrize(("model", "tagged"), [("people", "email"), ("contacts", "contact")])
def test_run_operation_copies_no_tagged_column_of_a_model(shop, model, tagged):
    runs = [
        gov_dbt(shop.project, "run-operation", "keep", "--args", f"{{model: {model}, column: {column}}}")
        for column in (tagged, "city")
    ]

    assert [(run.status, "untagged-copy" in run.output) for run in runs] == [(1, True), (0, False)]
    assert copies(shop) == {"kept": [("Kyoto",)]}
