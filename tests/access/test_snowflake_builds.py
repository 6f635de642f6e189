"""Real dbt-snowflake on fakesnow, whose grants, roles and policies come from scripts/fakesnow_access.py."""

import json
from pathlib import Path

import pytest
import snowflake.connector

from gov_assets.audit.unmanaged import read_unmanaged
from gov_assets.explain.access.formats import as_text
from gov_assets.explain.access.survey import Surveyor
from gov_assets.model.config import Config
from gov_assets.model.table import LiveColumn
from tests.support.engines import gov_dbt
from tests.support.factories import model, project
from tests.support.projects import tiny
from tests.support.warehouses import open_warehouse

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")]

ROW = "select 2 as id, 'new' as email"
MASK = "alter table {{ this }} modify column email set masking policy shop.rules.email_mask"
MODELS = {
    "closed": "{{ config(meta={'authorize': []}) }}" + ROW,
    "denied": "select id from {{ ref('closed') }}",
    "promised": "{{ config(contract={'enforced': true}, grants={'select': ['finance']}) }} select 2 as id, 3 as amount",
    "promised_view": "{{ config(materialized='view', grants={'select': 'board'}) }}"
    " select id from {{ ref('promised') }}",
    "public_one": "{{ config(access='public') }} select 'two' as id",
    "masked": f"{{{{ config(post_hook='{MASK}', grants={{'select': ['finance']}}) }}}} {ROW}",
    "growing": "{{ config(materialized='incremental', incremental_strategy='append') }}" + ROW,
    "unmasked": ROW,
    "never_masked": "{{ config(grants={'select': ['finance']}) }}" + ROW,
    "below_unmasked": "select id from {{ ref('unmasked') }}",
    "masked_by_hand": ROW,
    "secured": ROW,
    "configured": "{{ config(row_access_policy='shop.rules.own_rows on (id)') }}" + ROW,
    "by_default": "{{ config(schema='open') }}" + ROW,
}
COLUMNS = {
    "promised": [{"name": "id", "data_type": "int"}, {"name": "amount", "data_type": "number"}],
    "public_one": [{"name": "id", "data_type": "int"}],
    "masked": [{"name": "email", "config": {"meta": {"masking_policy": "email_mask"}}}],
    "unmasked": [{"name": "email", "config": {"meta": {"masking_policy": "email_mask"}}}],
    "never_masked": [{"name": "email", "config": {"meta": {"masking_policy": "email_mask"}}}],
    "by_default": [{"name": "email", "config": {"meta": {"pii": True}}}],
}
OLD = ("denied", "masked", "masked_by_hand", "growing", "secured", "configured")
EARLIER = (
    *(f"create or replace table shop.marts.{name} as select 1 as id, 'old' as email" for name in OLD),
    *(MASK.replace("{{ this }}", f"shop.marts.{name}") for name in ("masked", "masked_by_hand")),
    *(f"alter table shop.marts.{name} add row access policy shop.rules.own_rows on (id)" for name in OLD[-3:]),
    *(f"grant {right} on account to builder" for right in ("apply masking policy", "apply row access policy")),
    "grant manage grants on account to role auditor",
    "grant role auditor to role builder",
    """grant role finance to role "Head's ""office\"\"\"""",
    """grant role "Head's ""office\"\"\" to user jo""",
    "grant select on future tables in schema shop.marts_open to role intern",
)


@pytest.fixture(scope="module")
def login(fakesnow):
    return fakesnow | {"role": "builder", "database": "shop", "schema": "marts"}


@pytest.fixture(scope="module")
def sql(login):
    with snowflake.connector.connect(**login) as connection:
        yield lambda statement: connection.cursor().execute(statement).fetchall()


@pytest.fixture(scope="module")
def shop(tmp_path_factory, login, sql):
    for statement in EARLIER:
        sql(statement)
    output = {"type": "snowflake", **login, "connect_retries": 0, "threads": 1}
    files = {f"models/{name}.sql": text for name, text in MODELS.items()} | {
        "models/schema.yml": {"models": [{"name": name, "columns": listed} for name, listed in COLUMNS.items()]},
        "profiles.yml": {"tiny": {"target": "dev", "outputs": {"dev": output}}},
    }
    return tiny(tmp_path_factory.mktemp("snowflake"), files, {"access": {}, "policy_tags": {"from_meta": ["pii"]}})


@pytest.fixture(scope="module")
def run(shop):
    return gov_dbt(shop, "build", logs_sql=True)


def tables(sql):
    return {name.lower() for (name,) in sql("select table_name from shop.information_schema.tables")}


def survey(login, who=None, **settings):
    warehouse = open_warehouse("snowflake", {"type": "snowflake", **login, **settings}, Path())
    table = model("promised", database="shop", schema="marts", grants={"select": ["finance"]})
    view = model("promised_view", database="shop", schema="marts", materialized="view", reads=["promised"])
    return Surveyor(project(table, view, adapter="snowflake"), Config(), warehouse).survey([table], "dev", who)


@pytest.mark.parametrize(
    ("name", "code"),
    [("denied", "unauthorized-reference"), ("secured", "lost-row-policy"), ("masked_by_hand", "exposed-column")],
)
def test_a_held_model_keeps_its_old_table(run, sql, name, code):
    assert run.codes(name) == {code}
    assert (run.sent_by(name), sql(f"select * from shop.marts.{name}")) == ([], [(1, "old")])


@pytest.mark.parametrize("name", ["closed", "promised", "promised_view", "masked", "configured"])
def test_what_is_healthy_is_built(run, sql, name):
    assert (run.statuses[name], run.codes(name), run.codes(name, "warn")) == ("success", set(), set())
    assert sql(f"select id from shop.marts.{name}") == [(2,)]


@pytest.mark.parametrize(
    ("name", "code"),
    [("public_one", "contract-drift"), ("by_default", "exposed-column"), ("never_masked", "exposed-column")],
)
def test_the_types_of_a_query_and_future_grants_are_judged_before_the_build(run, sql, name, code):
    assert (run.codes(name), name in tables(sql)) == ({code}, False)


def test_an_incremental_model_keeps_its_table_and_so_its_row_policy(run, sql):
    assert (run.statuses["growing"], run.codes("growing")) == ("success", set())
    assert sql("select id from shop.marts.growing order by id") == [(1,), (2,)]


def test_a_marked_column_without_its_masking_policy_holds_what_is_built_from_it(run, sql):
    assert run.codes("unmasked") == {"exposed-column"}
    assert "below_unmasked" not in tables(sql)


def test_readers_are_followed_through_roles_and_the_projects_views(run, login):
    everybody, person = survey(login), survey(login, "Jo")

    assert [(way.grantee, way.kind, way.readers) for way in everybody.grants] == [
        ("BUILDER", "owner", ("BUILDER",)),
        ("FINANCE", "table", ("FINANCE", 'Head\'s "office"', "user:JO")),
        ("BOARD", "view", ("BOARD",)),
    ]
    assert (person.reader, [way.grantee for way in person.grants]) == ("user:JO", ["FINANCE"])
    assert not any(gap.failed for gap in everybody.not_seen)


def test_an_empty_answer_from_a_role_without_the_right_is_not_nobody(run, login):
    found = survey(login, role="outsider")

    assert found.grants == ()
    assert [gap.what for gap in found.not_seen if gap.failed] == ["all readers", "all members of roles"]
    assert "This needs MANAGE GRANTS" in as_text(found)


def test_the_columns_of_a_query_are_told_without_running_it(login):
    warehouse = open_warehouse("snowflake", {"type": "snowflake", **login}, Path())

    assert warehouse.describe('select 1.5::number(8, 2) as price, true as "Paid";') == (
        LiveColumn("PRICE", "NUMBER(8,2)"),
        LiveColumn("Paid", "BOOLEAN"),
    )


def test_a_column_that_was_dropped_and_a_grant_that_was_made_by_hand_are_found(run, shop, sql):
    sql("alter table shop.marts.promised drop column amount")
    sql("grant select on table shop.marts.masked to role intern")

    done = shop.gov("check", "--live", "--format", "json")
    found = {(i["code"], i["node"], i["column"] or i["related"]) for i in json.loads(done.stdout)["findings"]}

    assert done.returncode == 1
    assert found >= {
        ("contract-drift", "model.tiny.promised", "amount"),
        ("undeclared-reader", "model.tiny.masked", "INTERN"),
    }


def test_the_tables_that_no_node_makes_are_listed(login, sql, tmp_path):
    for statement in ("schema shop.attic", "table shop.attic.made (id int)", 'table shop.attic."left" (email text)'):
        sql(f"create {statement}")
    attic = project(model("made", database="shop", schema="attic"), adapter="snowflake")

    found, _ = read_unmanaged(open_warehouse("snowflake", login, tmp_path), attic, attic.nodes.keys(), "")

    assert {str(name): table.columns[0].name for name, table in found.items()} == {"SHOP.ATTIC.left": "EMAIL"}
