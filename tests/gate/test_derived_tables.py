"""What the gate or dbt derives from a model keeps its rules, and no error text keeps a tagged value."""

import pytest

from tests.gate.test_ordinary_projects import CLOSED, EMAIL, TAGGED, USERS, holding, shop_with
from tests.support.shops import WAREHOUSES, models, on, with_tests

pytestmark = pytest.mark.slow

UNION = """
    -- {{ ref('orders_a') }}
    {% set query %}
      select table_schema, table_name from information_schema.tables
      where table_schema like 'shop%' and table_name like 'orders%' and table_schema not like '%audit'
    {% endset %}
    {% for schema, table in (run_query(query) if execute else []) %}
      select id from {{ schema }}.{{ table }} {{ 'union all' if not loop.last }}
    {% endfor %}
"""
FIRST = models(
    dim=f"select nullif(id, {{{{ var('bad', 0) }}}}) as id, email from {USERS}",
    orders_a="{{ config(meta={'keep_versions': 1}) }} select 1 as id",
    orders_b="select nullif(2, {{ var('bad', 0) }} * 2) as id",
    paid="{{ config(meta={'authorize': [{'name': 'payroll'}]}) }} select null::int as id, '" + CLOSED + "' as amount",
) | {
    "models/dim.yml": {"models": [{"name": "dim", "columns": [*EMAIL, {"name": "id", "data_tests": ["not_null"]}]}]},
    "models/b.yml": with_tests("orders_b"),
    "models/paid.yml": with_tests("paid", severity="warn", store_failures=True),
}
READERS = models(
    contacts="select email as contact from shop__candidate.dim",
    through_source="select * from {{ source('kept', 'orders_b') }}",
    through_view="select * from raw.rejected",
    live_ids="select id from {{ ref('dim') }}",
    everything=UNION,
    snooping="select amount from shop_dbt_test__audit.not_null_paid_id",
    payroll="select count(*) as n from shop_dbt_test__audit.not_null_paid_id",
) | {"models/kept.yml": {"sources": [{"name": "kept", "schema": "shop__candidate", "tables": [{"name": "orders_b"}]}]}}


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_no_model_reads_unpublished_rows_and_stored_failures_have_their_models_rules(warehouse, request, tmp_path):
    shop = shop_with(tmp_path, {}, {}, FIRST, on(warehouse, request))
    assert (shop.build().status, shop.build("--vars", "{bad: 1}").status) == (0, 1)
    shop.sql("create view raw.rejected as select * from shop__candidate.orders_b")
    shop.project.write(READERS)

    run = shop.build("--select", *(name[7:-4] for name in READERS if name.endswith(".sql")))

    held = {name: run.codes(name) for name, status in run.statuses.items() if status == "error"}
    assert held == {
        **{name: {"unpublished-read"} for name in ("contacts", "through_source", "through_view")},
        "snooping": {"hidden-reference"},
    }, run.output
    assert (shop.rows("shop.everything"), shop.rows("shop.payroll")) == ([(1,), (2,)], [(1,)])
    assert (holding(shop, TAGGED), holding(shop, CLOSED)) == (set(), {"paid", "not_null_paid_id"})


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_an_error_that_quotes_a_tagged_value_is_stored_without_it(warehouse, request, tmp_path):
    logging = """{% for r in results if r.status == 'error' %}
        insert into x.log values ('{{ r.node.name }}', '{{ r.message | replace("'", "") }}'); {% endfor %}"""
    files = models(
        casting=f"select id from {USERS} where email::int > 0",
        mistyped=f"select idd from {USERS}",
        open_data="select 'harmless'::text::int as id",
        tested=f"select id, email from {USERS}",
    ) | {
        "models/tested.yml": {"models": [{"name": "tested", "columns": EMAIL}]},
        "tests/broken.sql": "select 1 from {{ ref('tested') }} where email::int > 0",
    }
    shop = shop_with(tmp_path, {}, {}, files, on(warehouse, request), **{"on-run-end": logging})

    done = shop.project.gov("build")

    logged = dict(shop.rows("x.log"))
    assert "A value cannot be converted or computed. The dbt log has" in logged["casting"], done.stderr
    assert ("idd" in logged["mistyped"], "harmless" in logged["open_data"], holding(shop, TAGGED)) == (
        True,
        True,
        set(),
    )
    assert TAGGED in done.stderr
    assert "compiled code at" not in done.stdout + done.stderr, "that file is gone"
    stored = (path for path in (tmp_path / ".gov").rglob("*") if path.is_file())
    assert [path for path in stored if TAGGED.encode() in path.read_bytes()] == []
    assert TAGGED not in done.stdout + repr(shop.project.run().reports)
