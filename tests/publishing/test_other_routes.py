"""Tests, seeds and members of a group that could see something else than under plain dbt, which builds a twin."""

import pytest

from tests.publishing.test_differential import built_in_place, seen_by_readers
from tests.publishing.test_in_production import exposure
from tests.publishing.test_odd_projects import configured, incremental
from tests.support.lakes import BigQueryShop
from tests.support.shops import WAREHOUSES, Shop, models, on, with_tests

pytestmark = pytest.mark.slow

IDS = "select id, 'a' as word from raw.ids where id <= {{ var('n') }}"
KEYED = "{% if not is_incremental() %} alter table {{ this }} add primary key (id) {% endif %}"
BY_KEY = "select id, word from {{{{ ref('{}') }}}} group by id".format
AFTER = " -- {{ ref('base') }}"
MEMBERS = {
    "base": incremental(IDS, unique_key="id", post_hook=[KEYED, "insert into raw.log select max(id) from {{ this }}"]),
    "by_ref": "select id, '{{ (load_relation(ref('base')) or {}).type }}' as kind from {{ ref('base') }}",
    "by_name": "select id from shop.base" + AFTER,
    "by_jinja": "select {{ run_query('select count(*) from shop.base')[0][0] if execute }} as id" + AFTER,
    "by_view": "select id from raw.outside" + AFTER,
    "by_function": "select raw.counted() as id" + AFTER,
    "by_hook": "select id from raw.log" + AFTER,
    "by_pre_hook": configured(IDS, pre_hook="create or replace view shop.made as select id from {{ ref('base') }}"),
}
FILES = models(keyed=configured(IDS, post_hook=KEYED), header=IDS, **MEMBERS) | {
    "tests/is_table.sql": "select 1 as id where {{ (load_relation(ref('keyed')) or {}).type != 'table' }}",
    "tests/is_logged.sql": "select id from {{ ref('by_ref') }} where id > (select max(id) from raw.log)",
    "seeds/hooked.csv": "id\n1\n",
    "seeds/codes.yml": """
        seeds:
          - name: hooked
            columns: [{name: id, data_tests: [unique]}]
            config:
              pre_hook: alter table if exists {{ this }} drop column if exists loaded
              post_hook: alter table {{ this }} add column loaded int default 1
          - name: codes
            columns: [{name: code, data_tests: [{accepted_values: {arguments: {values: [A1, '10']}}}]}]
    """,
}
COUNTING = {
    "duckdb": "create macro raw.counted() as (select count(*) from shop.base)",
    "postgres": "create function raw.counted() returns bigint language sql as 'select count(*) from shop.base'",
}


def twins(tmp_path, files, server, sql):
    shops = [Shop(tmp_path / name, files, server) for name in ("plain", "gated")]
    for shop in shops:
        shop.sql(sql)
    return shops


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_a_healthy_build_ends_as_under_dbt(warehouse, request, tmp_path):
    by_key = {"models/by_key.sql": BY_KEY("base"), "tests/by_its_key.sql": BY_KEY("keyed") + " having id < 0"}
    python = {"models/by_python.py": "def model(dbt, session):\n  dbt.ref('base')\n  return session.table('shop.base')"}
    members = [*MEMBERS, "by_key" if warehouse == "postgres" else "by_python"]
    files = FILES | {"models/board.yml": {"exposures": [exposure("board", *members, publish="together")]}}
    setup = f"""
        create table raw.ids as select * from (values (1), (2)) as given (id); create table raw.log (id int);
        create table shop.base (id int primary key, word text); create view raw.outside as select * from shop.base;
        {COUNTING[warehouse]}
    """
    plain, gated = twins(tmp_path, files | (by_key if "by_key" in members else python), on(warehouse, request), setup)

    for n, code in ((1, "A1"), (2, "10")):
        for shop in (plain, gated):
            shop.project.write({"seeds/codes.csv": f"code\n{code}\n"})
        oracle, run = plain.plain_build("--vars", f"{{n: {n}}}"), gated.build("--vars", f"{{n: {n}}}")

        assert (oracle.status, run.statuses) == (0, oracle.statuses), oracle.output + run.output
        assert seen_by_readers(gated, warehouse) == seen_by_readers(plain, warehouse)
        assert built_in_place(run) == {*members, *["keyed"] * ("by_key" in members), *["hooked"] * (n > 1)} - {"base"}
        assert run.codes("codes", "warn") == set()


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_bad_rows_are_held_or_go_live_with_a_warning(warehouse, request, tmp_path):
    guarded = "{% if execute and load_relation(ref('asked')).is_table %} id > 1 {% else %} false {% endif %}"
    files = models(asked=IDS, as_source=IDS) | {
        "tests/if_table.sql": "select id from {{ ref('asked') }} where " + guarded,
        "tests/by_source.sql": "select id from {{ source('own', 'as_source') }} where id > 1 -- {{ ref('as_source') }}",
        "models/own.yml": "sources: [{name: own, schema: shop, tables: [{name: as_source}]}]",
        "seeds/whole.yml": "seeds: [{name: whole, columns: [{name: x, data_tests: [unique]}]}]",
        "seeds/whole.csv": "x\n1\n2\n",
    }
    shop = Shop(tmp_path, files, on(warehouse, request))
    shop.sql("create table raw.ids as select * from (values (1), (2)) as given (id)")
    assert shop.build("--vars", "{n: 1}").status == 0
    shop.project.write({"seeds/whole.csv": "x\n1.1\n1.2\n"})

    run = shop.build("--vars", "{n: 2}")

    assert [run.statuses[name] for name in ("if_table", "by_source", "unique_whole_x")] == ["fail"] * 3, run.output
    assert (shop.rows("shop.asked"), shop.rows("shop.whole")) == ([(1, "a")], [(1,), (2,)])
    assert built_in_place(run) == {"as_source"}
    ahead = shop.project.gov("check", "--offline", "--vars", "{n: 2}")
    assert "by_source also reads it through the source own.as_source" in ahead.stdout


def test_a_seed_uses_up_no_more_numbers_of_a_sequence_than_under_dbt(tmp_path, postgres_server):
    files = {
        "seeds/codes.csv": "code\nA\n",
        "seeds/codes.yml": "seeds: [{name: codes, columns: [{name: code, data_tests: [unique]}]}]",
    }
    shop = Shop(tmp_path, files, postgres_server)
    shop.sql("create table shop.codes (code text, number serial)")

    run = shop.build()

    assert (shop.rows("shop.codes"), built_in_place(run)) == ([("A", 1)], {"codes"})


def test_a_group_is_built_without_a_member_in_its_middle(tmp_path):
    files = models(first=IDS, middle="select * from {{ ref('first') }}", last="select * from {{ ref('middle') }}")
    shop = Shop(tmp_path, files | {"models/b.yml": {"exposures": [exposure("b", "first", "last", publish="together")]}})
    shop.sql("create table raw.ids as select 1 as id; create table shop.middle as select 7 as id")

    run = shop.build("--select", "first", "last", "--vars", "{n: 1}")

    assert (run.status, shop.rows("shop.first"), shop.rows("shop.last")) == (0, [(1, "a")], [(7,)]), run.output


FOUND = "{{% set found = adapter.get_relation(target.database, 'shop', '{0}') %}} -- {{{{ ref('{0}') }}}}\n".format


def test_names_and_look_ups_give_what_they_would_under_dbt_in_a_first_build(tmp_path):
    erasing = "update {{ this }} set id = null where '{{ this.name }}' = 'erased'"
    members = {
        "events": configured(IDS, post_hook="{% for _ in run_query('select 1') or [] %} analyze {% endfor %}"),
        "audited": configured(
            "select * from {{ ref('events') }} natural join raw.ids", pre_hook="insert into raw.events values (1)"
        ),
        "looking": FOUND("events") + "select {{ run_query('select id from ' ~ found)[0][0] if found else 0 }} as id",
    }
    files = models(**members, erased=configured(IDS, post_hook=erasing), looked_up=IDS) | {
        "models/tests.yml": with_tests("erased") | {"exposures": [exposure("board", *members, publish="together")]},
        "tests/if_found.sql": FOUND("looked_up") + "select 1 as id from {{ found or '(select 1 limit 0)' }}",
    }
    setup = "create table raw.ids as select 1 as id; create table raw.events (id int)"
    plain, gated = twins(tmp_path, files, None, setup)

    oracle, run = plain.plain_build("--vars", "{n: 1}"), gated.build("--vars", "{n: 1}")

    assert [oracle.statuses[name] for name in ("not_null_erased_id", "if_found")] == ["fail", "fail"], oracle.output
    assert (run.statuses, gated.everything()) == (oracle.statuses, plain.everything()), run.output
    assert built_in_place(run) == {"looking", "erased", "looked_up"}


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_jinja_that_acts_on_a_name_or_a_schema_does_what_it_does_under_dbt(warehouse, request, tmp_path):
    def only_for(name, statement):
        return configured(IDS, post_hook=f"{{% if this.name == '{name}' %}} {statement} {{% endif %}}")

    erasing = "delete from {{ this }} where id in (select id from {{ this.schema }}.erased)"
    clock = "{{ modules.datetime.datetime.now().strftime('%S%f') }}"
    members = {
        "masked": only_for("masked", "update {{ this }} set word = 'hidden'"),
        "copied": "select * from {{ ref('masked') }}",
        "first": IDS,
        "beside": "select id from {{ ref('first') }} union all select id from {{ ref('first').schema }}.erased",
    }
    others = {
        "spoilt": only_for("spoilt", "insert into {{ this }} values (null, 'b')"),
        "erasing": configured(IDS, post_hook=erasing),
        "erasing_first": incremental(
            IDS, unique_key="id", pre_hook=f"{{% if is_incremental() %}}{erasing}{{% endif %}}"
        ),
        "limited": IDS,
        "compared": IDS,
        "usual": configured(
            IDS, post_hook=f"delete from {{{{ this.schema }}}}.{{{{ this.name }}}} where id < -{clock}"
        ),
    }
    listed = with_tests("spoilt", "erasing", "erasing_first", "usual")
    files = models(**members, **others) | {
        "models/tests.yml": listed | {"exposures": [exposure("board", *members, publish="together")]},
        "tests/by_schema.sql": "select id from {{ ref('limited') }} where {{ ref('limited').schema == 'shop' }}",
        "tests/in_schema.sql": "select * from {{ ref('compared') }} natural join {{ ref('compared').schema }}.erased",
        "tests/by_clock.sql": f"select id from {{{{ ref('usual') }}}} where id < -{clock}",
    }
    setup = "create table raw.ids as select * from (values (1), (2)) as v (id); create table shop.erased as select 9 id"
    plain, gated = twins(tmp_path, files, on(warehouse, request), setup)

    for n in (1, 2):
        oracle, run = plain.plain_build("--vars", f"{{n: {n}}}"), gated.build("--vars", f"{{n: {n}}}")

        failed = {name for name, status in oracle.statuses.items() if status in ("error", "fail")}
        assert failed == {"not_null_spoilt_id", "by_schema"}, oracle.output
        assert run.statuses == oracle.statuses, run.output
        assert seen_by_readers(gated, warehouse) == seen_by_readers(plain, warehouse)
    assert built_in_place(run) == {*members, *others} - {"first", "usual"}


def test_a_rollback_gives_keys_indexes_and_sequences_their_names_back(tmp_path, postgres_server):
    hooks = [
        "alter table {{ this }} drop constraint if exists its_key",
        "alter table {{ this }} add constraint its_key primary key (id)",
        'create index if not exists "It\'s by word" on {{ this }} (word)',
        "alter table {{ this }} add column if not exists number serial",
    ]
    after_commit = [{"sql": sql, "transaction": False} for sql in hooks]
    shop = Shop(
        tmp_path,
        models(
            kept=incremental(
                IDS, post_hook=after_commit, on_schema_change="append_new_columns", meta={"keep_versions": 1}
            )
        ),
        postgres_server,
    )
    shop.sql("create table raw.ids as select * from (values (1), (2)) as given (id)")
    names = "select relname from pg_class where relnamespace = 'shop'::regnamespace order by 1"
    for n in (1, 2):
        assert shop.build("--full-refresh", "--vars", f"{{n: {n}}}").status == 0
    before = shop.sql(names)

    for rows in (1, 2):
        done = shop.project.gov("rollback", "kept", "--reason", "wrong", "--vars", "{n: 0}")

        assert (done.returncode, len(shop.rows("shop.kept")), shop.sql(names)) == (0, rows, before), done.stderr
    assert (len(before), shop.build("--vars", "{n: 0}").status) == (4, 0)


def test_the_name_of_a_staged_table_reaches_no_test_value_or_column_on_bigquery(tmp_path, emulator):
    members = {
        "orders": "select 1 as id",
        "labelled": "select '{{ ref('orders').name }}' as origin from {{ ref('orders') }}",
        "prefixed": "select id as {{ ref('orders').name }}_id from {{ ref('orders') }}",
        "usual": "select id from {{ ref('orders') }}",
    }
    files = models(**members, listed="select 1 as id") | {
        "models/board.yml": {"exposures": [exposure("board", *members, publish="together")]},
        "tests/is_listed.sql": "select id from {{ ref('listed') }} where '{{ ref('listed').name }}' <> 'listed'",
    }
    shop = BigQueryShop(tmp_path, files, emulator)

    run = shop.build()

    assert (run.status, built_in_place(run)) == (0, {"labelled", "prefixed", "listed"}), run.output
    assert shop.sql("select origin, orders_id from shop.labelled, shop.prefixed") == [("orders", 1)]


def test_a_rollback_brings_no_plain_values_into_a_column_that_is_hashed_now(tmp_path, postgres_server):
    marked, hashed = {"contains_pii": True}, {"declassified": "It's a hash."}
    names = {"same_name": "email", "renamed": "contact", "always_hashed": "it's $$ 100%s \\"}
    shop = Shop(tmp_path, {}, postgres_server, {"policy_tags": {"from_meta": ["contains_pii"]}})
    shop.sql("create table raw.people as select 'a@example.com' as email")
    people = {"name": "people", "columns": [{"name": "email", "config": {"meta": marked}}]}

    def build(*with_hash):
        files, entries = {}, []
        for model, column in names.items():
            value, meta = ("md5(email)", hashed) if model in with_hash else ("email", marked)
            sql = f"""select {value} as "{column}" from {{{{ source('raw', 'people') }}}}"""
            files |= models(**{model: configured(sql, meta={"keep_versions": 1})})
            entries.append({"name": model, "columns": [{"name": column, "config": {"meta": meta}}]})
        sources = [{"name": "raw", "tables": [people]}]
        shop.project.write(files | {"models/all.yml": {"sources": sources, "models": entries}})
        assert (run := shop.build()).status == 0, run.output

    def is_refused(model):
        done = shop.project.gov("rollback", model, "--reason", "wrong")
        assert shop.rows(f"shop.{model}") != [("a@example.com",)]
        assert done.returncode == 0 or f"{names[model]} is declassified now" in done.stderr, done.stderr
        return done.returncode == 2

    build("always_hashed")
    build("always_hashed", "same_name")
    assert is_refused("same_name")
    build(*names)

    assert [is_refused(model) for model in names] == [False, True, False]
    assert not is_refused("always_hashed")

    # Another tool puts plain values there, and the next build keeps that table as a version.
    shop.sql("drop table shop.renamed; create table shop.renamed as select email as contact from raw.people")
    build(*names)
    assert [is_refused(model) for model in names] == [False, True, False]
