import pytest

from gov_assets.lineage.parsing import MAX_CHARACTERS
from gov_assets.lineage.result import FieldRef
from gov_assets.lineage.trace import trace
from tests.support.factories import model, project, source

OUT, EMAIL = "model.shop.out", FieldRef("source.shop.raw.users", "email")


def traced(sql, adapter="bigquery"):
    shop = project(source("users", columns=["email"]), model("out", sql, reads=["users"]), adapter=adapter)
    return trace(shop, set(shop.nodes))


def chain(count, step, keyword="with"):
    steps = "".join(f", c{i + 1} as (select {step} from c{i} t)" for i in range(count))
    return f"{keyword} c0 as (select email as e from raw.users){steps} select * from c{count}"


LARGE = {
    "500 CTEs": chain(500, "lower(e) as e"),
    "500 recursive CTEs": chain(500, "*", "with recursive"),
    "2,000 columns": f"select {', '.join(f'x{i}' for i in range(2000))}, email as e from raw.users",
    "1,000 union arms": "select '' as e from raw.users union all " * 999 + "select email from raw.users",
    "3,000 operands": f"select email{' || x' * 3000} as e, 1{' + x' * 3000} as f from raw.users",
    "2,000 branches": f"select case {'when x then 1 ' * 2000} else email end as e from raw.users",
    "200 joins": "select u.email as e from raw.users u" + "".join(f" join x.t t{i} using (id)" for i in range(200)),
    "95 nested calls": f"select {'replace(' * 95}email{', 1, 2)' * 95} as e from raw.users",
    "500 nested calls": f"select {'replace(' * 500}email{', 1, 2)' * 500} as e from raw.users",
    "500 nested choices": f"select {'coalesce(x, ' * 500}email{')' * 500} as e from raw.users",
    "500 nested cases": f"select {'case when x then 1 else ' * 500}email{' end' * 500} as e from raw.users",
    "90 nested cases": f"select {'case when x then (' * 90}email{') end' * 90} as e from raw.users",
    "200 nested queries": f"{'select e from (' * 200}select email as e from raw.users{')' * 200}",
    "95 nested queries": f"{'select e from (' * 95}select email as e from raw.users{')' * 95}",
}
TOO_MUCH = {
    "characters": "select email from raw.users -- " + "x" * MAX_CHARACTERS,
    "parentheses": f"select {'(' * 20000}email{')' * 20000} from raw.users",
    "one too many": f"select {'lower(' * 501}email{')' * 501} from raw.users",
    "subqueries": f"{'select * from (' * 20000}select 1{')' * 20000}",
    "structs": f"select {'struct(' * 20000}1{')' * 20000}",
    "types": f"select cast(1 as {'struct<a ' * 20000}int64{' >' * 20000})",
    "negations": f"select {'not - ' * 10000}1",
    "cases": f"select {'case when a then ' * 5000}1{' end' * 5000}",
    "keywords": "from " * 20000 + "a",
    "joins": "select 1 from a " + "join b " * 20000,
    "backtracking": f"select {'date(' * 40}email{')' * 40} from raw.users",
    "doubling": chain(60, "t as a, t as b"),
    "growing": "with recursive r as (select 1 as a, 1 as b union all select r, r from r) select * from r",
    "pipes": "from raw.users" + " |> where true" * 5000,
}


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("adapter", ["bigquery", "duckdb"])
def test_large_sql_is_analysed(name, adapter):
    lineage = traced(LARGE[name], adapter)
    assert lineage.problem(OUT) is None
    assert EMAIL in lineage.inputs(OUT)["e"]


@pytest.mark.parametrize("name", TOO_MUCH)
def test_past_a_limit_it_is_a_problem_and_no_crash(name):
    assert traced(TOO_MUCH[name]).problem(OUT)


def test_a_chain_of_models_is_no_chain_of_calls():
    models = [model(f"m{i + 1}", f"select * from main.m{i}", reads=[f"m{i}"] * (i % 2)) for i in range(1200)]
    lineage = trace(project(model("m0", "select 1 as a"), *models), {"model.shop.m1200"})
    assert lineage.copies("model.shop.m1200") == {"a": FieldRef("model.shop.m1199", "a")}
