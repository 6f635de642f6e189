"""Projects in which a test could judge the wrong rows, or a healthy build could fail. Each looks in the warehouse."""

import json
import secrets
import shutil
from types import SimpleNamespace

import pytest

from tests.support.engines import gov_dbt
from tests.support.shops import WAREHOUSES, Shop, models, on, with_tests

pytestmark = pytest.mark.slow

IDS = "select id from raw.ids"
INCREMENTAL = "{{ config(materialized='incremental') }} "


def hooked(sql=IDS, **hooks):
    return f"{{{{ config({', '.join(f'{key}={value!r}' for key, value in hooks.items())}) }}}} {sql}"


def checking(name, condition, more=""):
    return {f"tests/about_{name}{more}.sql": f"select 1 from {{{{ ref('{name}') }}}} where {condition}"}


def slim_ci(tmp_path, server, files):
    """Production is built, its manifest is in `prod`, and the target `ci` has an empty schema."""
    shop = Shop(tmp_path, files, server)
    shop.sql("create table raw.ids as select 1 as id")
    assert shop.build("--target-path", "prod").status == 0
    shop.project.edit("profiles.yml", "schema: shop", "schema: ci")
    return shop


def test_a_new_incremental_model_in_slim_ci_is_tested_on_its_own_rows(tmp_path, postgres_server):
    files = models(orders=INCREMENTAL + IDS) | {"models/t.yml": with_tests("orders", tests=("unique",))}
    shop = slim_ci(tmp_path, postgres_server, files)
    shop.sql("insert into raw.ids values (1)")

    run = shop.build("--defer", "--state", "prod")

    assert (run.statuses["unique_orders_id"], "ci.orders" in shop.everything()) == ("fail", False)


def test_a_retry_under_favor_state_tests_the_new_rows_and_not_those_of_production(tmp_path, postgres_server):
    files = models(orders="select 1 / id as id from raw.ids") | {"models/t.yml": with_tests("orders")}
    shop = slim_ci(tmp_path, postgres_server, files)
    shop.sql("update raw.ids set id = 0")
    assert shop.build("--defer", "--favor-state", "--state", "prod").statuses["orders"] == "error"
    shop.sql("update raw.ids set id = null")
    shutil.copy(tmp_path / "target/run_results.json", tmp_path / "prod")

    run = gov_dbt(shop.project, "retry")

    assert (run.statuses["not_null_orders_id"], "ci.orders" in shop.everything()) == ("fail", False)


def test_a_retry_also_runs_the_tests_that_passed_on_the_rejected_rows(tmp_path):
    shop = Shop(tmp_path, models(orders=IDS) | {"models/t.yml": with_tests("orders", tests=("not_null", "unique"))})
    shop.sql("create table raw.ids as from (values (1), (null)) ids(id)")
    assert shop.build().statuses["unique_orders_id"] == "pass"
    shop.sql("update raw.ids set id = 1")

    run = gov_dbt(shop.project, "retry")

    assert (run.statuses["unique_orders_id"], "shop.orders" in shop.everything()) == ("fail", False)


HEALTHY = {
    "first_under_view": hooked(post_hook="analyze {{ this }}"),
    "second_under_view": hooked(post_hook="analyze {{ this }}"),
    "joined": "{{ config(materialized='view') }} select id from {{ ref('first_under_view') }} "
    "join {{ ref('second_under_view') }} using (id)",
    "granting": hooked(post_hook="grant usage on schema {{ this.schema }} to READER"),
    "zoned": hooked("select id, current_setting('timezone') as zone from raw.ids", pre_hook="set local time zone 9"),
    "hurried": hooked(pre_hook="set statement_timeout = 1000"),
    "recent": "select id, clock_timestamp() as created_at from raw.ids, pg_sleep(0.2)",
    "as_writer": hooked(pre_hook="set role WRITER"),
    "indexed": hooked(post_hook="create index on {{ this }} (id)"),
    "logged": hooked(post_hook="insert into raw.log values ('logged')"),
    "granted": hooked(grants={"select": ["READER"]}),
    "qualified": IDS,
    "with_header": hooked(sql_header="set work_mem = '5MB';"),
    "stores_a_view": IDS,
}
HEALTHY_TESTS = {
    **checking("zoned", "zone = current_setting('timezone')"),
    **checking("hurried", "pg_sleep(1.2) is null"),
    **checking("recent", "created_at > now()"),
    **checking("indexed", "not exists (select from pg_indexes where tablename = 'indexed')"),
    **checking("logged", "not exists (select from raw.log)"),
    **checking("granted", "not has_table_privilege('READER', '{{ ref('granted') }}', 'select')"),
    **checking("qualified", "qualified.id < 0"),
    **checking("with_header", "current_setting('work_mem') = '5MB'"),
    "tests/sets_its_session.sql": "{% do run_query('set default_transaction_read_only = on') if execute %}"
    "select 1 from {{ ref('qualified') }} where false",
    "models/viewed.yml": with_tests("stores_a_view", store_failures_as="view"),
}


@pytest.fixture(scope="module")
def healthy(tmp_path_factory, postgres_server):
    roles = {name: f"{name.lower()}_{secrets.token_hex(3)}" for name in ("READER", "WRITER")}
    files = models(**HEALTHY) | HEALTHY_TESTS | {"models/t.yml": with_tests(*HEALTHY.keys() - {"stores_a_view"})}
    for word, role in roles.items():
        files = {name: text.replace(word, role) if isinstance(text, str) else text for name, text in files.items()}
    shop = Shop(tmp_path_factory.mktemp("healthy"), files, postgres_server, login={"threads": 4})
    shop.sql(f"""
        create table raw.ids as select 1 as id; create table raw.log (entry text);
        create role {roles["READER"]}; create role {roles["WRITER"]};
        grant all on schema shop, raw to {roles["WRITER"]}; grant select on raw.ids to {roles["WRITER"]}
    """)
    return SimpleNamespace(shop=shop, runs=[shop.build(), shop.build()])


def test_healthy_models_are_built_and_their_tests_pass(healthy):
    for run in healthy.runs:
        assert (run.status, set(run.statuses.values())) == (0, {"success", "pass"}), run.output
    assert all(healthy.shop.sql(f"select id from shop.{name}") == [(1,)] for name in HEALTHY)
    assert healthy.shop.rows("shop_dbt_test__audit.not_null_stores_a_view_id") == []
    assert healthy.shop.rows("raw.log") == [("logged",)] * 2


def test_only_what_cannot_be_tested_first_is_warned_of(healthy):
    found = {item["node"].rpartition(".")[2]: item["message"] for item in healthy.runs[1].report["findings"]}

    assert {name: message.partition(" because ")[2] for name, message in found.items()} == {
        "as_writer": "a pre-hook changes the role.",
        "indexed": "about_indexed reads the catalog.",
        "logged": "about_logged reads what a post-hook writes.",
        "granted": "about_granted reads the catalog.",
    }


def test_bad_rows_are_found_whatever_a_hook_or_a_function_does(tmp_path, postgres_server):
    deleting = "{% if is_incremental() %} delete from {{ this }} where id < 0; commit; begin {% endif %}"
    files = models(
        committing=hooked(materialized="incremental", pre_hook=deleting),
        zoned=hooked(pre_hook="set local time zone 9"),
        through_function=IDS,
        through_view=IDS,
        untried=hooked("select 1 as id", post_hook="{{ spoil() }}"),
    ) | {
        "macros/spoil.sql": """{% macro spoil() %}
            {% if execute and run_query('select count(*) from raw.ids')[0][0] > 1 %}
            {{ 'up' ~ 'date' }} {{ this }} set id = null {% endif %}{% endmacro %}""",
        "models/t.yml": with_tests("committing", "untried"),
        **checking("zoned", "id is null and current_setting('timezone') not like '%9%'"),
        **checking("through_function", "raw.count_nulls() > 0"),
        **checking("through_view", "exists (select from raw.outside where id is null)"),
    }
    shop = Shop(tmp_path, files, postgres_server)
    shop.sql("""
        create table raw.ids as select 1 as id; create table shop.through_view as table raw.ids;
        create view raw.outside as table shop.through_view;
        create function raw.count_nulls() returns bigint language plpgsql as
          $$ begin return (select count(*) from shop.through_function where id is null); end $$
    """)
    assert shop.build().status == 0
    shop.sql("insert into raw.ids values (null)")

    run = shop.build()

    assert {name for name, status in run.statuses.items() if status == "pass"} == set(), run.output
    assert shop.rows("shop.committing") == shop.rows("shop.zoned") == [(1,)]
    for name in ("through_function", "through_view", "untried"):
        assert run.codes(name, "warn") == {"built-in-place"}
    assert "about_through_function may reach the table through a view or a function" in run.output


def test_a_failed_test_leaves_no_row_security_off_that_a_post_hook_turns_on(tmp_path, postgres_server):
    def secure(table, how="enable"):
        return f"alter table {table} {how} row level security"

    def unsecure(table):
        return secure(table, "disable")

    from_jinja = "{% if is_incremental() %}{% do run_query('" + unsecure("shop.by_jinja") + "') %}{% endif %}"
    sql = {
        "by_routine": hooked(pre_hook="call raw.open_own()", post_hook=secure("{{ this }}")),
        "by_jinja": hooked(from_jinja + IDS, post_hook=secure("{{ this }}")),
        "beside": hooked(pre_hook=unsecure("raw.first"), post_hook=secure("raw.first")),
        "beside_by_routine": hooked(pre_hook="call raw.open_second()", post_hook="call raw.close_second()"),
    }
    files = models(**{name: INCREMENTAL + text for name, text in sql.items()}) | {"models/t.yml": with_tests(*sql)}
    ours, plain = (Shop(tmp_path / name, files, postgres_server) for name in ("ours", "plain"))
    for shop, build in ((ours, ours.build), (plain, plain.plain_build)):
        shop.sql(f"""
            create table raw.ids as select 1 as id; create table raw.first (); create table raw.second ();
            create procedure raw.open_own() language sql as $$ {unsecure("if exists shop.by_routine")} $$;
            create procedure raw.open_second() language sql as $$ {unsecure("raw.second")} $$;
            create procedure raw.close_second() language sql as $$ {secure("raw.second")} $$
        """)
        assert build().status == 0
        shop.sql("insert into raw.ids values (null)")
        assert build().status == 1

    secured = "(select relname from pg_class where relrowsecurity) as secured"
    assert ours.rows(secured) == plain.rows(secured) == [("by_jinja",), ("by_routine",), ("first",), ("second",)]


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_rejected_rows_stay_saved_whatever_the_sql_looks_like(warehouse, request, tmp_path):
    unseen = "{% if is_incremental() %} and id not in (select id from {{ this }}) {% endif %}"
    files = models(
        by_day=INCREMENTAL + "select id, day from raw.events where day = {{ var('day') }} " + unseen,
        by_clock=INCREMENTAL + "select id, day from {{ ref('loaded') }} where date '2020-01-01' <= current_date",
        loaded="select * from raw.events where day = {{ var('day') }}",
    )
    tests = with_tests("by_day", "by_clock", tests=("unique",))
    shop = Shop(tmp_path, files | {"models/t.yml": tests}, on(warehouse, request))
    shop.sql("create table raw.events (id int, day int); insert into raw.events values (1, 1), (2, 2), (2, 2), (3, 3)")

    runs = [shop.build("--vars", f"{{day: {day}}}") for day in (1, 2, 3)]
    runs.append(gov_dbt(shop.project, "run", "--empty", "--vars", "{day: 3}"))

    assert [run.status for run in runs] == [0, 1, 0, 0]
    for name in ("by_day", "by_clock"):
        (saved,) = (item["related"] for item in runs[-1].report["findings"] if item["node"].endswith(name))
        assert (shop.rows(f"shop.{name}"), shop.rows(saved)) == ([(1, 1), (3, 3)], [(2, 2), (2, 2)])


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_what_the_last_release_saved_is_still_reported(warehouse, request, tmp_path):
    mark = (
        '{"gov_assets":1,"owner":"tiny/shop","node":"model.tiny.orders","is_unpublished":true,'
        '"windows":["0123456789abcdef"],"has_rows":true,"is_whole_table":false}'
    )
    shop, saved = Shop(tmp_path, models(orders=INCREMENTAL + IDS), on(warehouse, request)), "orders__unpublished_2026"
    shop.sql(f"""
        create table raw.ids as select 1 as id; create schema shop__candidate;
        create table shop__candidate.{saved} as select * from (values (1), (7)) as saved (id);
        comment on table shop__candidate.{saved} is '{mark}'
    """)

    (item,) = shop.build().report["findings"]

    assert (item["code"], shop.rows(item["related"])) == ("unpublished-rows", [(7,)])


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_an_edited_seed_that_fails_its_test_leaves_the_old_rows(warehouse, request, tmp_path):
    tests = {"seeds": with_tests("teams", tests=("unique",))["models"]}
    shop = Shop(tmp_path, {"seeds/teams.csv": "id\n1\n", "seeds/t.yml": tests}, on(warehouse, request))
    assert shop.build().status == 0
    shop.sql("create view raw.outside as select * from shop.teams")

    shop.project.write({"seeds/teams.csv": "id\n2\n2\n"})
    assert (shop.build().statuses["unique_teams_id"], shop.rows("shop.teams")) == ("fail", [(1,)])
    assert shop.rows("shop__candidate.teams") == [(2,), (2,)]

    shop.project.write({"seeds/teams.csv": "id\n2\n3\n"})
    assert (shop.build("--full-refresh").status, shop.rows("raw.outside")) == (0, [(2,), (3,)])


def test_a_model_in_an_attached_database_can_store_its_failures(tmp_path):
    files = models(orders="{{ config(database='other') }} select 1 as id")
    attached = {"attach": [{"path": str(tmp_path / "other.duckdb")}]}
    shop = Shop(tmp_path, files | {"models/t.yml": with_tests("orders", store_failures=True)}, login=attached)

    run = shop.build()

    assert (run.status, run.report["findings"]) == (0, []), run.output
    assert shop.sql(f"attach '{tmp_path}/other.duckdb'; from other.shop.orders") == [(1,)]


def test_the_preview_has_the_live_tables_defaults_and_uses_up_no_number(tmp_path, postgres_server):
    growing = "{{ config(materialized='incremental', unique_key='id', on_schema_change='append_new_columns') }}" + IDS
    files = models(defaulted=growing, numbered=growing, triggered=growing)
    files |= checking("defaulted", "origin is null or twice <> 2 * id") | {
        "models/t.yml": with_tests("numbered", "triggered")
    }
    shop = Shop(tmp_path, files, postgres_server)
    shop.sql("""
        create table raw.ids as select 1 as id;
        create table shop.defaulted (id int, origin text default 'dbt', twice int generated always as (2 * id) stored);
        create table shop.numbered (id int, number serial); create table shop.triggered (id int);
        create trigger quiet before update on shop.triggered
          for each row execute function suppress_redundant_updates_trigger()
    """)

    run = shop.build()

    assert [name for name in ("defaulted", "numbered", "triggered") if run.codes(name, "warn")] == [
        "numbered",
        "triggered",
    ]
    assert (run.status, shop.rows("shop.defaulted"), shop.rows("shop.numbered")) == (0, [(1, "dbt", 2)], [(1, 1)])


def test_the_plan_can_be_seen_before_any_build(tmp_path):
    files = models(
        as_writer=hooked(pre_hook="set role writer"),
        chosen=hooked(pre_hook="set role writer", meta={"publish": "in_place"}),
        indexed=hooked(materialized="incremental", post_hook=["update {{ this }} set id = 1", "analyze {{ this }}"]),
    ) | {
        "models/t.yml": with_tests("as_writer", "chosen", "indexed"),
        **checking("indexed", "exists (from pg_indexes)"),
    }
    gov = Shop(tmp_path, files).project.gov

    found = json.loads(gov("check", "--offline", "--format", "json").stdout)["findings"]

    assert [(item["code"], item["message"].partition(" ")[0]) for item in found] == [
        ("built-in-place", name) for name in ("as_writer", "indexed")
    ]
    assert gov("explain", "indexed").stdout.partition("How it is published\n")[2].partition("\n\n")[0].splitlines() == [
        "  Stage: its query runs once, into shop__candidate.",
        "  Preview: dbt tries the new rows on a stand-in for the table, with post-hook 1.",
        "  Test: not_null_indexed_id, and the gate's checks.",
        "  Apply: dbt builds the live table, with post-hooks 1, 2.",
        "  Afterwards: about_indexed, which reads the catalog.",
    ]


def test_an_error_that_only_has_the_number_403_is_no_reason_to_skip_the_tests(tmp_path, postgres_server):
    files = models(orders="select raw.fails_once() as id") | {"models/tests.yml": with_tests("orders")}
    shop = Shop(tmp_path, files, postgres_server)
    shop.sql("""
        create sequence raw.calls;
        create function raw.fails_once() returns int language plpgsql as $$ begin
          if nextval('raw.calls') = 1 then raise 'Process 403 waits for a lock'; end if; return null;
        end $$
    """)

    run = shop.build()

    assert (run.statuses["orders"], "shop.orders" in shop.names()) == ("error", False), run.output


def test_no_model_goes_live_ahead_of_an_error_test_without_a_warning(tmp_path):
    fetched = "insert into {{ this }} select {{ run_query('select min(id) from raw.bad')[0][0] or 'null' if execute }}"
    granted = "{% for row in (run_query('select 1') if execute else []) %} analyze {{ this }} {% endfor %}"
    tidying = "update {{ this }} set id = id + 0"
    files = models(
        added_to=hooked(post_hook=[tidying, fetched]),
        only_tidied=hooked(post_hook=[tidying, granted]),
        above=IDS,
        inlined="{{ config(materialized='ephemeral') }} select * from {{ ref('above') }}",
        beside=IDS,
        broken="select nonsense",
    ) | {
        "models/tests.yml": with_tests("added_to", "only_tidied"),
        "tests/through.sql": "from {{ ref('above') }} except from {{ ref('inlined') }}",
        "tests/without_table.sql": "from {{ ref('beside') }} except from {{ ref('broken') }}",
    }
    shop = Shop(tmp_path, files)
    shop.sql("create table raw.ids as select 1 as id; create table raw.bad (id int)")

    run = shop.build()

    warned = {item["node"].rpartition(".")[2] for item in run.report["findings"] if item["code"] == "built-in-place"}
    assert (warned, run.statuses["not_null_added_to_id"]) == ({"added_to", "above", "beside"}, "fail"), run.output
    assert [shop.rows(f"shop.{name}") for name in ("only_tidied", "above", "beside")] == [[(1,)]] * 3
    assert "through also reads it through the ephemeral model inlined" in shop.project.gov("check", "--offline").stdout


def test_a_table_with_a_limit_on_lost_rows_is_not_published_uncounted(tmp_path):
    failing = """
from gov_assets.model.errors import GovError
from gov_assets.warehouses.store import Store
def count(*_): raise GovError("canceling statement due to statement timeout")
Store.count = count
"""
    shop = Shop(tmp_path, models(limited=hooked("select 9 as id", meta={"max_row_loss": "20%"})))
    shop.sql("create table shop.limited as select unnest([1, 2, 3]) as id")

    run = shop.build(RUN_FIRST=failing)

    assert (run.status, shop.rows("shop.limited")) == (1, [(1,), (2,), (3,)]), run.output
    assert "max_row_loss could not be checked" in run.results["limited"]["message"]
