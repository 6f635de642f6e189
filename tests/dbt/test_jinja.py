"""Rendering without dbt, and telling which code asks the warehouse."""

import pytest

from gov_assets.dbt.introspection import data_dependent
from gov_assets.dbt.profile import Target
from gov_assets.dbt.render import PlainJinja
from gov_assets.model.project import Macro
from tests.support.factories import model, project, source

MACROS = {
    "name": "{{ return(adapter.dispatch('name', 'utils')()) }}",
    "default__name": "wrong",
    "bigquery__name": "{{ var('table') }}",
    "values": "{% if execute %}{{ run_query('select 1 from vault').rows }}{% endif %}",
    "outer": "{{ utils.values() }}",
    "star": "{{ adapter.get_columns_in_relation(this) }}",
    "is_incremental": "{{ adapter.get_relation() }}",
}


def graph(code, *others, macros=MACROS):
    defined = {
        name: Macro(name, name, "utils", f"{{% macro {name}() %}}{body}{{% endmacro %}}", "")
        for name, body in macros.items()
    }
    nodes = source("users"), model("a"), model("m", raw_sql=code, reads=["users", "a"]), *others
    return project(*nodes, macros=defined, vars={"table": "vault"})


def renderer(built):
    return PlainJinja(built, Target("dev", "bigquery", {"dataset": "ds", "token": "secret"}), {})


@pytest.mark.parametrize(
    ("hook", "sql", "queries"),
    [
        (
            "insert into {{ this }} from {{ target.schema }}.{{ utils.name() }}",
            "insert into db.main.m from ds.vault",
            [],
        ),
        ("{{ 'more' if is_incremental() else 'all' }}", "all", []),
        ("{{ outer() }}", None, ["select 1 from vault"]),
        ("{% call statement('s') %}from {{ name() }}{% endcall %}", "", ["from vault"]),
        ("{{ target.token }}", None, []),
        ("{{ this.__class__.__mro__ }}", None, []),
    ],
)
def test_hooks_are_rendered_as_far_as_that_goes(hook, sql, queries):
    built = graph("")

    assert renderer(built).render(hook, built.nodes["model.shop.m"]) == (sql, queries)


def test_a_hook_that_cannot_be_rendered_is_searchable_with_its_macros_and_vars():
    built = graph("")

    assert "vault" in renderer(built).searchable("{{ unknown(name()) }}", built.nodes["model.shop.m"])


@pytest.mark.parametrize(
    ("code", "depends"),
    [
        ("{% set r = run_query('x') %}", True),
        ("{% call statement('s', fetch_result=true) %}x{% endcall %}", True),
        ("{% if execute %}{{ outer() }}{% endif %}", True),
        ("{{ utils.star() }}", True),
        ("{{ name() }} {% if is_incremental() %}{% endif %}", False),
        ("select star(1), run_query(2) {# {{ outer() }} #}", False),
        ('{{ config(post_hook="{{ outer() }}") }}', False),
    ],
)
def test_data_dependence(code, depends):
    assert data_dependent(graph(code)) == ({"model.shop.m"} if depends else set())


def test_data_dependence_passes_through_ephemeral_models_only():
    nodes = (
        model("e", raw_sql="{{ outer() }}", materialized="ephemeral"),
        model("b", reads=["e"]),
        model("c", reads=["b"]),
    )

    assert data_dependent(graph("", *nodes)) == {"model.shop.e", "model.shop.b"}
