import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gov_assets.model.table import LiveColumn, LiveTable, MissingTable, UnreadableTable
from gov_assets.model.types import parse_type
from tests.support.factories import column, model, project, source
from tests.support.judging import brief, judged

CONTRACTED, PUBLIC = {"contracted": True}, {"access": "public"}


def drift(declared, live=None, sql=None, adapter="bigquery", make=model, **fields):
    entry = make("t", columns=[column(*pair) for pair in declared.items()], compiled_sql=sql, **fields)
    table = LiveTable(tuple(LiveColumn(*pair) for pair in live.items())) if isinstance(live, dict) else live
    report = judged(project(entry, adapter=adapter), only={"contract"}, tables={entry.id: table} if table else {})
    return [line.replace(" contract-drift", "") for line in brief(report.findings) if "missing-contract" not in line]


@pytest.mark.parametrize(
    ("live", "promised", "other"),
    [
        ({"id": "INTEGER", "NOTE": "STRING(5)"}, [], []),
        ({"id": "INT64"}, ["error t.note"], ["warn t.note"]),
        ({"id": "INT64", "note": "STRING(5)", "new": "DATE"}, ["error t.new"], []),
        ({"id": "STRING", "note": "STRING(5)"}, ["error t.id"], ["warn t.id"]),
        ({"id": "INT64", "note": "STRING(6)"}, ["error t.note"], ["warn t.note"]),
        (MissingTable(), ["error t"], ["warn t"]),
        (UnreadableTable("denied"), ["error t"], ["warn t"]),
    ],
)
def test_a_live_table_against_its_yaml(live, promised, other):
    declared = {"id": "int64", "note": "string(5)"}

    assert drift(declared, live, **CONTRACTED) == drift(declared, live, **PUBLIC) == promised
    assert drift(declared, live) == drift(declared, live, materialized="incremental") == other
    assert drift(declared, live, make=source) == [line.replace(" t", " raw.t") for line in other]


def test_an_untyped_column_of_an_ordinary_model_may_be_absent():
    assert drift({"id": "int64", "gone": None}, {"id": "INT64"}) == []


@pytest.mark.parametrize(
    ("sql", "fields", "expected"),
    [
        ("select 1 as id, 2 as n", PUBLIC, []),
        ("select 1 as id, 2 as n, 3 as extra", PUBLIC, ["error t.extra"]),
        ("select 1 as id", CONTRACTED, ["error t.n"]),
        ("select 1 as id", {}, ["warn t.n"]),
        ("select 2 as n, 1 as id", PUBLIC, ["warn t"]),
        ("select 2 as n, 1 as id", CONTRACTED, []),
    ],
)
def test_the_columns_that_sql_would_give(sql, fields, expected):
    assert drift({"id": "int64", "n": "int64"}, sql=sql, **fields) == expected


@pytest.mark.parametrize(
    ("declared", "live", "expected"),
    [
        ({"a": "record", "a.x": "int64", "a.y": "string"}, "STRUCT<x INT64, y STRING>", []),
        ({"a.x": "int64", "a.y": "string", "a": "array"}, "ARRAY<STRUCT<x INT64, y STRING>>", []),
        ({"a.x": "int64"}, "STRUCT<x INT64>", []),
        ({"a": "array"}, "ARRAY<STRING>", []),
        ({"a": "array"}, "STRING", ["error t.a"]),
        ({"a": "record", "a.x": "int64"}, "STRUCT<x STRING, y DATE>", ["error t.a.x", "error t.a.y"]),
        (
            {"a": "array", "a.b": "record", "a.b.c": "date"},
            "ARRAY<STRUCT<b STRUCT<d DATE>>>",
            ["error t.a.b.c", "error t.a.b.d"],
        ),
        ({"a": "struct<x int64 not null, y string options(description='a, b')>"}, "STRUCT<x INT64, y STRING>", []),
    ],
)
def test_nested_fields(declared, live, expected):
    assert drift(declared, {"a": live}, **CONTRACTED) == expected


def test_struct_fields_in_another_order_would_swap_their_values():
    declared = {"a": "record", "a.zip": "string", "a.city": "string"}

    assert drift(declared, sql="select struct('c' as city, 'z' as zip) as a", **CONTRACTED) == ["error t.a"]
    assert drift(declared, sql="select struct('z' as zip, 'c' as city) as a", **CONTRACTED) == []


@pytest.mark.parametrize(
    ("adapter", "declared", "live", "expected"),
    [
        ("snowflake", "varchar(20)", "TEXT", []),
        ("snowflake", "number(10,2)", "NUMBER", []),
        ("snowflake", "int", "NUMBER", []),
        ("postgres", "varchar(20)", "character varying(30)", ["error t.a"]),
        ("postgres", "timestamptz", "timestamp with time zone", []),
        ("duckdb", "decimal(10,2)", "DECIMAL(18,3)", ["error t.a"]),
        ("bigquery", "timestamp", "DATETIME", ["error t.a"]),
    ],
)
def test_types_by_warehouse(adapter, declared, live, expected):
    assert drift({"a": declared}, {"a": live}, adapter=adapter, **CONTRACTED) == expected


def test_a_public_model_without_a_contract_warns():
    graph = project(model("open", access="public"), model("kept", access="public", contracted=True))

    assert brief(judged(graph).findings) == ["warn missing-contract open"]


@pytest.mark.parametrize("text", ["struct<", "array<" * 500, "int64 >", "((", "'"])
def test_text_that_is_no_type_equals_only_itself(text):
    assert parse_type(text, "bigquery") == parse_type(text.upper(), "bigquery") != parse_type("int64", "bigquery")


# Each inner list holds the spellings of one type.
SPELLINGS = {
    "bigquery": [
        ["int64", "integer", "bigint", "int"],
        ["float64", "float"],
        ["bool", "boolean"],
        ["numeric", "decimal"],
        ["numeric(10)", "decimal(10, 0)"],
        ["numeric(10,2)", "decimal( 10 , 2 )"],
        ["string"],
        ["string(5)"],
        ["datetime"],
        ["timestamp"],
    ],
    "duckdb": [
        ["integer", "int", "int4", "signed"],
        ["bigint", "int8", "long", "int64"],
        ["float", "real", "float4"],
        ["double", "float8", "double precision"],
        ["varchar", "text", "string", "char(3)", "character varying(9)"],
        ["decimal", "numeric(18,3)"],
        ["decimal(10,2)", "numeric(10, 2)"],
        ["timestamp", "datetime", "timestamp without time zone"],
        ["timestamptz", "timestamp with time zone"],
        ["blob", "bytea"],
    ],
}
SHAPES = st.recursive(
    st.integers(0, 9),
    lambda inner: st.tuples(inner) | st.dictionaries(st.sampled_from(["a", "b", "date"]), inner, min_size=1),
    max_leaves=5,
)


def spell(shape, adapter, random):
    if isinstance(shape, int):
        text = random.choice(SPELLINGS[adapter][shape])
    elif isinstance(shape, tuple):
        text = ("array<{}>" if adapter == "bigquery" else "{}[]").format(spell(shape[0], adapter, random))
    else:
        quote = random.choice(["", "`" if adapter == "bigquery" else '"'])
        fields = " , ".join(f"{quote}{name}{quote}  {spell(inner, adapter, random)}" for name, inner in shape.items())
        text = f"struct<{fields}>" if adapter == "bigquery" else f"{random.choice(['struct', 'row'])}({fields})"
    return random.choice([text, text.upper()])


def altered(shape, random):
    if isinstance(shape, int):
        return random.choice([(shape + random.randint(1, 9)) % 10, (shape,)])
    if isinstance(shape, tuple):
        return (altered(shape[0], random),)
    name = random.choice(list(shape))
    options = [shape | {name: altered(shape[name], random)}, shape | {"added": 0}]
    if len(shape) > 1:
        options += [dict(reversed(shape.items())), {key: value for key, value in shape.items() if key != name}]
    return random.choice(options)


@settings(max_examples=200)
@given(SHAPES, st.sampled_from(list(SPELLINGS)), st.randoms(use_true_random=False))
def test_a_respelling_never_drifts_and_any_change_does(shape, adapter, random):
    declared = {"c": spell(shape, adapter, random)}

    assert drift(declared, {"c": spell(shape, adapter, random)}, adapter=adapter, **CONTRACTED) == []
    assert drift(declared, {"c": spell(altered(shape, random), adapter, random)}, adapter=adapter, **CONTRACTED)


@pytest.mark.parametrize("spelling", [spelling for same in SPELLINGS["duckdb"] for spelling in same])
def test_duckdb_itself_agrees_on_each_spelling(spelling):
    ((_, reported, *_),) = duckdb.sql(f"describe select null::{spelling}").fetchall()

    assert parse_type(spelling, "duckdb") == parse_type(reported, "duckdb")
