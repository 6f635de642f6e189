import pytest

from gov_assets.lineage.result import FieldRef
from gov_assets.lineage.trace import trace
from gov_assets.model.table import LiveColumn, LiveTable
from gov_assets.model.types import UNDECLARED, Field, SqlType, array_of
from tests.support.factories import column, model, node, project, source

USERS, OUT = "source.shop.raw.users", "model.shop.out"
LIVE = {USERS: LiveTable((LiveColumn("id", "INT64"), LiveColumn("email", "STRING")))}


def traced(sql, *others, tables=LIVE, adapter="bigquery", reads=("users",), **fields):
    shop = project(
        source("users", columns=["email"]), *others, model("out", sql, reads=reads, **fields), adapter=adapter
    )
    return trace(shop, set(shop.nodes), tables)


def users(*paths):
    return {FieldRef(USERS, path) for path in paths}


def test_inputs_copies_and_keys():
    lineage = traced(
        "select a.id as n, concat(a.email, b.id) as c, 1 as one from raw.users a join raw.users b using (id)"
    )
    assert lineage.inputs(OUT) == {"n": users("id"), "c": users("email", "id"), "one": set()}
    assert lineage.copies(OUT) == {"n": FieldRef(USERS, "id")}
    assert lineage.keys(OUT) == users("id")


@pytest.mark.parametrize(
    "value", ["max(email)", "cast(email as string)", "coalesce(email, '')", "[email]", "lag(email) over ()"]
)
def test_a_computed_column_is_no_copy(value):
    assert traced(f"select {value} as e from raw.users").copies(OUT) == {}


@pytest.mark.parametrize("grouping", ["1", "e", "email", "all", "rollup (email)"])
def test_grouping_keys(grouping):
    assert traced(f"select email as e, max(id) as m from raw.users group by {grouping}").keys(OUT) == users("email")


def test_the_shape_keeps_the_order_of_columns_and_fields():
    pair = SqlType("struct", fields=(Field("z", UNDECLARED), Field("a", UNDECLARED)))
    shape = traced("select struct(1 as z, 2 as a) as S, [struct(1 as z, 2 as a)] as l, * from raw.users").shape(OUT)
    assert shape == (Field("S", pair), Field("l", array_of(pair)), Field("id", UNDECLARED), Field("email", UNDECLARED))


@pytest.mark.parametrize(
    "sql", ["select * from raw.users", "select * from (select 1 as a), unnest(f(1)) b", None, "x y z"]
)
def test_there_is_no_shape_unless_all_names_are_certain(sql):
    assert traced(sql, tables={}).shape(OUT) is None


def test_columns_pass_through_models_that_declare_none():
    staged = model("staged", "select email as e, id from raw.users", reads=["users"], materialized="view")
    lineage = traced("select * from main.staged", staged, reads=["staged"], tables={})
    assert [field.name for field in lineage.shape(OUT)] == ["e", "id"]


def test_yaml_names_the_columns_that_a_star_leaves_open():
    lineage = traced("select * from raw.users", tables={}, columns=["age", "address.zip"])
    assert lineage.inputs(OUT) == {"email": users("email"), "age": users("age"), "address.zip": users("address.zip")}


@pytest.mark.parametrize(
    ("columns", "first_arm", "is_trusted"),
    [
        ([column("a", "string"), column("b", "string")], "select * from raw.t", True),
        ([column("a"), column("b")], "select * from raw.t", False),
        ([column("a", "string"), column("b.c")], "select * from raw.t", False),
        ([column("a", "string")], "select * replace (1 as b) from raw.t", False),
        ([column("a", "string")], "select * from raw.t full union all by name select 1 as b", False),
    ],
)
def test_yaml_gives_the_order_of_columns_only_if_it_lists_and_types_them_all(columns, first_arm, is_trusted):
    lineage = traced(f"({first_arm}) union all select id, email from raw.users", source("t", columns=columns))
    assert bool(lineage.doubts(OUT)) != is_trusted


def test_a_contract_sets_the_order_of_a_tables_columns():
    columns = [column("email", "string"), column("id", "int64")]
    staged = model("staged", "select id, email from raw.users", reads=["users"], contracted=True, columns=columns)
    lineage = traced("select '' as a, 1 as b union all select * from main.staged", staged, reads=["staged"])
    assert lineage.inputs(OUT)["a"] == {FieldRef(staged.id, "email")}


def test_a_snapshot_has_the_columns_that_dbt_adds():
    history = node(
        "snapshot",
        "history",
        reads=["users"],
        compiled_sql="select * from raw.users",
        snapshot_columns=("dbt_valid_to",),
    )
    lineage = traced("select * except (id) from main.history", history, reads=["history"])
    assert list(lineage.inputs(OUT)) == ["email", "dbt_valid_to"]


def test_the_copy_materialization_copies_its_parents():
    assert traced("`db`.`raw`.`users`", materialized="copy").copies(OUT)["email"] == FieldRef(USERS, "email")


def test_both_branches_of_an_incremental_model_count():
    again = "select u.id, coalesce(t.e, u.email) as e from raw.users u left join db.main.out t using (id)"
    lineage = traced("select id, '' as e from raw.users", branch_sql=(again,))
    assert lineage.inputs(OUT)["e"] == users("email")


def test_a_model_that_only_renders_with_its_own_table_is_analysed():
    lineage = traced("select id, email from raw.users union all select * from db.main.out")
    assert lineage.inputs(OUT) == {"id": users("id"), "email": users("email")}
    assert not lineage.doubts(OUT)


@pytest.mark.parametrize("is_compiled", [True, False])
def test_an_ephemeral_model_is_read_as_a_node(is_compiled):
    first_sql = "select email as a, ')' as b from raw.users -- )\n"
    second_sql = "select a as c from __dbt__cte__first"
    prefix = f"with __dbt__cte__first as ({first_sql})"
    first = model("first", first_sql if is_compiled else None, reads=["users"], materialized="ephemeral")
    second = model(
        "second", f"{prefix} {second_sql}" if is_compiled else None, reads=["first"], materialized="ephemeral"
    )
    sql = f"{prefix}, __dbt__cte__second as ({second_sql}) select c as d from __dbt__cte__second"
    lineage = traced(sql, first, second, reads=["second"])
    assert lineage.copies(OUT) == {"d": FieldRef(second.id, "c")}
    assert lineage.copies(second.id) == {"c": FieldRef(first.id, "a")}
    assert lineage.copies(first.id) == {"a": FieldRef(USERS, "email")}
    assert not lineage.hidden_reads


def test_an_ephemeral_models_hidden_read_is_its_own_even_if_nothing_parses():
    sly = model("sly", "selec * from raw.users", materialized="ephemeral")
    lineage = traced("with __dbt__cte__sly as (selec * from raw.users) selec 1", sly, reads=["sly"])
    assert list(lineage.hidden_reads) == [sly.id]


@pytest.mark.parametrize(
    "hook",
    [
        "update main.out o set e = u.email from raw.users u where o.id = u.id",
        "update main.out set e = (select max(email) from raw.users) where true",
        "insert into main.out select 1, email from raw.users",
        "insert into main.out (e, id) select email, 1 from raw.users",
        "merge main.out t using raw.users s on false when matched then update set t.e = s.email",
        "merge main.out using raw.users s on false when not matched then insert (id, e) values (1, email)",
        "merge main.out using (select 1 as a, email from raw.users) on false when not matched then insert row",
        "create temp table t as select email as x from raw.users; insert into main.out select 1, x from t",
    ],
)
def test_a_hook_that_writes_into_the_model_adds_inputs(hook):
    inputs = traced("select 1 as id, '' as e", hook_sql=(hook,)).inputs(OUT)
    assert (inputs["id"], inputs["e"]) == (set(), users("email"))


@pytest.mark.parametrize(
    ("hook", "sql"),
    [
        ("create table scratch.t as select email from raw.users", "select email as e from scratch.t"),
        ("declare v string default (select max(email) from raw.users)", "select v as e"),
        ("declare v string; set v = (select max(email) from raw.users)", "select v as e"),
    ],
)
def test_what_a_hook_prepares_flows_into_the_model(hook, sql):
    assert traced(sql, hook_sql=(hook,)).inputs(OUT)["e"] == users("email")


def test_a_function_in_the_header_passes_on_what_it_reads():
    header = "create temp function f() as ((select max(email) from raw.users))"
    assert traced("select f() as e", hook_sql=(header,)).inputs(OUT)["e"]


def test_a_hook_that_is_not_understood_casts_doubt_only_if_it_may_write_into_the_model():
    assert traced("select 1 as a", opaque_hooks=("update {{ this }} set a = {{ f('raw.users') }}",)).doubts(OUT)
    assert not traced("select 1 as a", opaque_hooks=("insert into x.log {{ f('raw.users') }}",)).doubts(OUT)


@pytest.mark.parametrize("written", ["'data/users.csv'", "read_parquet('data/*.parquet', union_by_name=true)"])
def test_an_external_source_is_that_source(written):
    files = source("files", relation_name=written, columns=["email"])
    lineage = traced(f"select email as e from {written} f", files, adapter="duckdb", reads=["files"])
    assert lineage.copies(OUT) == {"e": FieldRef(files.id, "email")}


def test_a_parent_that_a_macro_moved_to_another_schema_is_still_that_parent():
    assert traced("select email from elsewhere.users").inputs(OUT) == {"email": users("email")}
    assert traced("select e.email from elsewhere.users e, raw.users").inputs(OUT) == {"email": set()}


@pytest.mark.parametrize("start", ["model.shop.back", OUT])
def test_a_cycle_of_hidden_reads_is_traced_from_either_end(start):
    back = model("back", "select email as b from main.out", reads=["out"])
    out = model("out", "select u.email, k.* from raw.users u, main.back k", reads=["users"])
    lineage = trace(project(source("users"), back, out), {start})
    assert lineage.copies(OUT) == {"email": FieldRef(USERS, "email"), "b": FieldRef(back.id, "b")}


def test_a_cycle_that_never_settles_ends():
    back = model("back", "select o from main.out o", reads=["out"])
    assert list(traced("select b from main.back b", back).hidden_reads) == [OUT]
