"""Against production's manifest: breaking changes and weakened policies."""

from datetime import date

import pytest
from msgspec.structs import replace

from gov_assets.adopt.waiving import waiver_for
from gov_assets.model.project import Constraint, Freshness, TestSettings
from gov_assets.report import brief as brief_report
from tests.support.factories import PII, SECRET, column, data_test, model, node, project, source
from tests.support.judging import ALLOW, brief, judged

NOT_NULL = (Constraint("not_null"),)


def orders(sql=None, name="orders", **columns):
    return model(name, sql, contracted=True, columns=[column(*pair) for pair in columns.items()])


def against(old, new, code, config=ALLOW, adapter="bigquery", **fields):
    report = judged(project(*new, adapter=adapter, **fields), config, state=project(*old, adapter=adapter))
    return [item for item in report.findings if item.code == code]


def breaks(old, new, **fields):
    return [item.message for item in against([old], [new] if new else [], "breaking-change", **fields)]


@pytest.mark.parametrize(
    ("adapter", "before", "after", "is_break"),
    [
        ("bigquery", "int64", "INTEGER", False),
        ("bigquery", "int64", "numeric", False),
        ("bigquery", "numeric(10,2)", "numeric(12,2)", False),
        ("bigquery", "numeric", "bignumeric", False),
        ("bigquery", "string(5)", "string", False),
        ("bigquery", "array<string(5)>", "array<string(9)>", False),
        ("bigquery", "struct<a int64>", "struct<a int64, b date>", False),
        ("duckdb", "int", "bigint", False),
        ("duckdb", "float", "double", False),
        ("bigquery", "int64", "string", True),
        ("bigquery", "int64", "float64", True),
        ("bigquery", "numeric(10,2)", "numeric(10,4)", True),
        ("bigquery", "string", "string(5)", True),
        ("bigquery", "struct<a int64, b date>", "struct<a int64>", True),
        ("bigquery", "array<struct<a int64>>", "array<struct<a date>>", True),
        ("duckdb", "bigint", "int", True),
        ("duckdb", "int", "ubigint", True),
    ],
)
def test_a_type_may_only_widen(adapter, before, after, is_break):
    assert bool(breaks(orders(c=before), orders(c=after), adapter=adapter)) == is_break


def test_a_column_lost_in_sql_and_yaml_together_names_who_uses_it():
    readers = [
        model("uses", "select amount from db.main.orders", reads=["orders"]),
        model("passes", "select * from db.main.orders", reads=["orders"]),
        model("further", "select amount from db.main.passes", reads=["passes"]),
        model("ignores", "with o as (select * from db.main.orders) select 1 as one from o", reads=["orders"]),
        node("exposure", "board", reads=["uses"]),
    ]
    old, new = orders("select 1 as id, 2 as amount", id="int64", amount="int64"), orders("select 1 as id", id="int64")

    (found,) = against([old, *readers], [new, *readers], "breaking-change")

    assert found.column == "amount"
    assert found.message.endswith("It is used by further, passes, the exposure board, uses.")


def test_adding_a_column_or_a_version_is_no_break():
    old = orders(id="int64")
    first = replace(old, id="model.shop.orders.v1", version="1")
    second = replace(orders(other="date"), id="model.shop.orders.v2", version="2", alias="orders_v2")

    assert breaks(old, orders(id="int64", more="date")) == []
    assert against([old], [first, second], "breaking-change") == []
    assert against([first], [first, second], "breaking-change") == []
    assert brief(against([first, second], [second], "breaking-change")) == ["error breaking-change orders.v1"]
    assert brief(against([first], [replace(second, id=first.id)], "breaking-change")) == [
        "error breaking-change orders.v1.id"
    ]


def test_losing_the_contract_or_a_constraint_is_a_break():
    plain = orders(id="int64")
    on_column = replace(plain, columns=(column("id", "int64", constraints=NOT_NULL),))
    on_model = replace(plain, constraints=(Constraint("not_null", ("ID",)),))

    assert "loses its enforced contract" in breaks(plain, replace(plain, contracted=False))[0]
    assert "loses its not_null constraint on id" in breaks(on_column, plain)[0]
    assert "loses its not_null" in breaks(on_column, replace(on_column, materialized="view"))[0]
    assert breaks(on_column, on_model) == []


def test_a_model_may_go_only_after_its_deprecation_date():
    old = orders(id="int64")

    assert "is deleted without a deprecation date" in breaks(old, None)[0]
    assert "is disabled" in breaks(old, None, disabled={old.id: old})[0]
    assert (
        "before its deprecation date, 2026-07-01"
        in breaks(replace(old, deprecation_date="2026-07-01T00:00:00Z"), None)[0]
    )
    assert breaks(replace(old, deprecation_date="2026-05-01T00:00:00Z"), None) == []
    assert breaks(replace(old, contracted=False), None) == []


def test_a_waiver_lets_a_deliberate_break_through():
    waiver = {"code": "breaking-change", "node": "orders", "reason": "Agreed.", "expires": "2026-06-01"}

    assert breaks(orders(id="int64"), None, config={"waivers": [waiver]}) == []


RANKED = ALLOW | {"policy_tags": {"names": {"pii": PII, "secret": SECRET}, "precedence": ["secret", "pii"]}}
ONLY_A = [{"name": "a"}]


@pytest.mark.parametrize(
    ("before", "after", "says"),
    [
        ({"authorize": ONLY_A}, {"authorize": [{"name": "a|b"}]}, "now admits b, which it denied"),
        ({"authorize": ONLY_A}, {"authorize": "*"}, "open to every reader"),
        ({"authorize": ONLY_A}, {}, "open to every reader"),
        ({"authorize": ONLY_A}, {"authorize": [{"name": "(a)"}]}, None),
        ({"authorize": "*"}, {"authorize": ONLY_A}, None),
        ({"columns": [column("c", tag=PII)]}, {"columns": ["c"]}, "loses the tag pii on c"),
        ({"columns": [column("c", tag=PII)]}, {"sql": "select 1 as other"}, None),
        ({"columns": [column("c", tag=SECRET)]}, {"columns": [column("c", tag=PII)]}, "from secret to pii"),
        ({"columns": [column("c", tag=PII)]}, {"columns": [column("c", tag=SECRET)]}, None),
        ({"columns": ["c"]}, {"columns": [column("c", meta={"declassified": "why"})]}, "declassifies c (why)"),
    ],
)
def test_weakened_policies(before, after, says):
    others = [model("a"), model("b")]

    found = against([model("t", **before), *others], [model("t", **after), *others], "weakened-policy", RANKED)

    assert [(item.severity, says in item.message) for item in found] == ([("warn", True)] if says else [])


def test_a_lowered_test_and_a_raised_threshold_are_weakened_policies():
    old = [model("t"), data_test("key", "t"), source("s", freshness=Freshness(error_after=60))]
    new = [model("t"), data_test("key", "t", severity="warn"), source("s", freshness=Freshness(error_after=90))]

    assert [item.message for item in against(old, new, "weakened-policy")] == [
        "The test key on t is lowered from error to warn.",
        "raw.s may now be older before it is stale.",
    ]


def generic(name, kind="unique", on="t", **settings):
    attached = TestSettings(attached_to=f"model.shop.{on}", column="id", generic_name=kind, **settings)
    return node("test", name, reads=[f"model.shop.{on}"], test=attached)


def accepting(name, *values):
    return generic(name, "accepted_values", arguments={"values": list(values)})


def unit_test(on):
    return node("unit_test", "a", reads=[on], id=f"unit_test.shop.{on}.a", test=TestSettings())


def version(number, **fields):
    return replace(model("t", version=number, latest_version=number, **fields), id=f"model.shop.t.v{number}")


@pytest.mark.parametrize(
    ("before", "after", "says"),
    [
        (generic("a"), [model("t"), generic("b")], None),
        (accepting("a", 1), [model("t"), accepting("b", 1)], None),
        (accepting("a", 1), [model("t"), accepting("b", 1, 2)], "is changed in its argument values"),
        (accepting("a", 1), [model("t"), accepting("a", 1, 2)], "is changed in its argument values"),
        (accepting("a", 1), [model("t"), accepting("b", 2), accepting("c", 1)], None),
        (generic("a"), [model("t"), generic("a", where="id >\n 5")], "now looks only at the rows where id > 5"),
        (generic("a", where="id > 5"), [model("t"), generic("a", where="id >\n 5")], None),
        (generic("a", where="id > 5"), [model("t"), generic("a")], None),
        (generic("a"), [model("t"), generic("a", error_if="> 10")], "now lets more failing rows pass"),
        (generic("a", error_if="> 10"), [model("t"), generic("a", error_if="> 5")], None),
        (generic("a"), [version("1")], "is removed"),
        (generic("a", error_if="= 0"), [model("t")], "is removed"),
        (generic("a"), [version("1"), generic("b", on="t.v1", severity="warn"), generic("c", on="t.v1")], None),
        (unit_test("t"), [model("t"), model("u"), unit_test("u")], "is removed"),
        (generic("a", "accepted_values"), [version("1"), generic("b", "accepted_values", "t.v1")], None),
        (generic("a"), [version("1"), generic("b", on="t.v1", severity="warn")], "is lowered from error to warn"),
    ],
)
def test_a_test_is_followed_through_a_new_name_and_a_first_version(before, after, says):
    found = against([model("t"), before], after, "weakened-policy")

    assert [item.message.endswith(f" {says}.") for item in found] == [True] * bool(says)


def test_a_new_version_is_compared_with_the_latest_one():
    guarded = version("1", meta={"authorize": [], "max_row_loss": "10%"})

    (found,) = against([guarded], [guarded, version("2", meta={"publish": "in_place"})], "weakened-policy")

    assert all(part in found.message for part in ("t.v2 is now open", "lose more of its rows", "built in place"))


@pytest.mark.parametrize(
    ("kept", "tests", "says"),
    [
        ("id", [generic("b", on="t.v2")], []),
        ("ID", [], ["The test a on t.v1 is missing on t.v2."]),
        (
            "id",
            [generic("b", on="t.v2", severity="warn")],
            ["The test a on t.v1 is lowered from error to warn on t.v2."],
        ),
        ("other", [], []),
    ],
)
def test_a_new_version_needs_the_tests_of_the_columns_that_it_keeps(kept, tests, says):
    old = [version("1"), generic("a", on="t.v1"), data_test("singular", "model.shop.t.v1")]

    found = against(old, [*old, version("2", columns=[column(kept)]), *tests], "weakened-policy")

    assert [(item.node, item.message) for item in found] == [("model.shop.t.v2", message) for message in says]


@pytest.mark.parametrize(("adapter", "is_break"), [("postgres", False), ("bigquery", True)])
def test_a_primary_key_stands_for_not_null_where_it_is_enforced(adapter, is_break):
    def with_constraints(*kinds):
        return replace(orders(), columns=(column("id", "int64", constraints=tuple(map(Constraint, kinds))),))

    found = breaks(with_constraints("unique", "not_null"), with_constraints("primary_key"), adapter=adapter)

    assert [message.startswith("orders loses its not_null constraint on id.") for message in found] == [True] * is_break


BEFORE = orders(id="int64", note="string", total="int64")


def test_people_see_one_entry_for_a_model_with_who_still_uses_what_it_loses():
    readers = [model(name, f"select {name} from db.main.orders", reads=["orders"]) for name in ("note", "total")]
    now = project(
        orders("select 1 as id", id="int64"),
        readers[0],
        model("total", "select id from db.main.orders", reads=["orders"]),
    )
    lenient = ALLOW | {"contracts": {"unused_breaks": "warn"}}

    report = judged(now, lenient, state=project(BEFORE, *readers))
    text = brief_report.render(report, now)

    assert [line for line in brief(report.findings) if "breaking" in line] == [
        "error breaking-change orders.note",
        "warn breaking-change orders.total",
    ]
    assert text.count("breaking-change]") == 1
    assert "loses the column note. It is used by note." in text
    assert "loses the column total. Nothing in the project uses it." in text


@pytest.mark.parametrize(
    ("later", "errors"),
    [
        ({"id": "int64", "total": "string"}, []),
        ({"total": "string"}, ["id"]),
        ({"id": "int64", "total": "date"}, ["total"]),
        ({"id": "int64"}, ["total"]),
    ],
)
def test_a_written_waiver_passes_exactly_the_breaks_that_it_was_written_for(later, errors):
    now = orders(id="int64", total="string")
    waiver = waiver_for(project(now), now, against([BEFORE], [now], "breaking-change"), "planned", date(2030, 1, 1))

    found = against([BEFORE], [orders(**later)], "breaking-change", ALLOW | {"waivers": [waiver]})

    assert [item.column for item in found] == errors
