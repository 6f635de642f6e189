"""Random queries run on DuckDB. A marker in the tagged fields must come out only where lineage says that it can."""

import random

import duckdb
import pytest

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import tag_flow
from gov_assets.lineage.trace import trace
from gov_assets.model.table import LiveColumn, LiveTable
from tests.support.factories import PII, column, model, project, source

MARKER = "marker"
QUERIES = 400
TEXT, LIST, PAIR, PAIRS = "varchar", "varchar[]", "struct(x varchar, y varchar)", "struct(x varchar, y varchar)[]"
# Few names, so that they collide and shadow each other.
NAMES = ["a", "b", "c", "d", "e", "f", "g"]
TABLES = {"t": {"a": TEXT, "b": TEXT, "c": PAIR, "d": LIST}, "u": {"b": TEXT, "a": TEXT, "e": PAIRS, "f": TEXT}}
TAGGED = {"t": ["a", "c.y"], "u": ["e.x"]}
ROWS = {
    "t": f"('{MARKER}', 'k', {{x: 'k', y: '{MARKER}'}}, ['k', 'l'])",
    "u": f"('k', 'l', [{{x: '{MARKER}', y: 'k'}}], null)",
}
# `<kind>` stands for any expression of that kind.
FORMS = {
    TEXT: [
        "upper(<t>)", "concat(<t>, <t>)", "coalesce(<t>, <t>)", "(case when <t> = 'k' then <t> else <t> end)",
        "(<p>).x", "(<p>)['y']", "struct_extract(<p>, 'y')", "(<l>)[1]", "(<ps>)[1].x", "(<p>)::varchar",
        "array_to_string(<l>, ',')", "(select <t>)", "(select max(v) from unnest(<l>) z(v))", "(<t>).lower()",
        "if(<t> is null, <t>, <t>)", "to_json(<ps>)::varchar", "(select v.y from unnest(<ps>) z(v) limit 1)",
    ],
    LIST: ["[<t>, <t>]", "(<l> || <l>)", "list_transform(<ps>, lambda v: v.x)", "[v.y for v in <ps>]"],
    PAIR: [
        "{x: <t>, y: <t>}", "struct_pack(x := <t>, y := <t>)", "coalesce(<p>, {y: <t>, x: <t>})", "(<ps>)[1]",
        f"row(<t>, <t>)::{PAIR}", f"{{y: <t>, x: <t>}}::{PAIR}", "(case when <t> = 'k' then <p> else <p> end)",
    ],
    PAIRS: ["[<p>]", "[<p>, <p>]", "list_concat(<ps>, <ps>)", "list_filter(<ps>, lambda v: v.x is not null)"],
}  # fmt: skip
SLOTS = {"<t>": TEXT, "<l>": LIST, "<p>": PAIR, "<ps>": PAIRS}
CONSTANTS = {TEXT: "'k'", LIST: "['k']", PAIR: "{x: 'k', y: 'k'}", PAIRS: "[{x: 'k', y: 'k'}]"}


class Generator:
    """Each method gives SQL and its columns' kinds by name."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def expression(self, kind, visible, depth=2):
        if depth == 0 or self.random.random() < 0.45:
            return self.random.choice([name for name, other in visible.items() if other == kind] or [CONSTANTS[kind]])
        sql = self.random.choice(FORMS[kind])
        for slot, inner in SLOTS.items():
            while slot in sql:
                sql = sql.replace(slot, self.expression(inner, visible, depth - 1), 1)
        return sql

    def select(self, visible, source, kinds=None):
        kinds = kinds or self.random.choices(list(FORMS), [5, 1, 2, 1], k=self.random.randint(2, 4))
        columns = dict(zip(self.random.sample(NAMES, len(kinds)), kinds, strict=True))
        items = ", ".join(f"{self.expression(kind, visible)} as {name}" for name, kind in columns.items())
        return f"select {items} from {source}", columns

    def query(self, depth):
        if depth == 0:
            name = self.random.choice(list(TABLES))
            return f"select * from raw.{name}", TABLES[name]
        sql, columns = self.query(depth - 1)
        steps = [self.projected, self.starred, self.joined, self.stacked, self.latest, self.unnested, self.turned]
        return self.random.choice(steps)(sql, columns, depth)

    def projected(self, sql, columns, depth):
        outer, selected = self.select(columns, "q")
        return f"with q as ({sql}) {outer}", selected

    def starred(self, sql, columns, depth):
        name, free = self.random.choice(list(columns)), f"n{depth}"
        others = {other: kind for other, kind in columns.items() if other != name}
        value = self.expression(columns[name], columns)
        star, kinds = self.random.choice(
            [
                (f"* replace ({value} as {name})", columns),
                (f"* exclude ({name}), {value} as {free}", others | {free: columns[name]}),
                (
                    f"{value} as {free}, *, {free} as m{depth}",
                    {free: columns[name]} | columns | {f"m{depth}": columns[name]},
                ),
                (f"* rename ({name} as {free})", {free if old == name else old: kind for old, kind in columns.items()}),
                ("max(columns(*))", columns),
            ]
        )
        return f"select {star} from ({sql})", kinds

    def joined(self, sql, columns, depth):
        other, more = self.query(depth - 1)
        visible = {f"l.{name}": kind for name, kind in columns.items()} | {f"r.{n}": kind for n, kind in more.items()}
        visible |= {name: kind for name, kind in (columns | more).items() if (name in columns) != (name in more)}
        shared = [name for name, kind in columns.items() if kind == TEXT == more.get(name)]
        if not shared:
            return self.select(visible | {"l::varchar": TEXT}, f"({sql}) l, ({other}) r")
        side = self.random.choice(["left", "right", "full"])
        return self.select(visible | {shared[0]: TEXT}, f"({sql}) l {side} join ({other}) r using ({shared[0]})")

    def stacked(self, sql, columns, depth):
        inner, visible = self.query(depth - 1)
        if self.random.random() < 0.6:
            return f"({sql}) union all ({self.select(visible, f'({inner})', list(columns.values()))[0]})", columns
        items = ", ".join(f"{self.expression(columns[name], visible)} as {name}" for name in reversed(columns))
        return f"({sql}) union all by name select {items} from ({inner})", columns

    def latest(self, sql, columns, depth):
        pick = self.random.choice(["list(w)[1]", "any_value(w)", "arg_max(w, 1)", "first_value(w) over ()"])
        return f"select {self.random.choice(['z.*', 'unnest(z)'])} from (select {pick} as z from ({sql}) w)", columns

    def unnested(self, sql, columns, depth):
        return self.select(columns | {"o.i": PAIR}, f"({sql}), unnest({self.expression(PAIRS, columns)}) o(i)")

    def turned(self, sql, columns, depth):
        a, b, c = (self.expression(TEXT, columns) for _ in range(3))
        if self.random.random() < 0.5:
            turn = f"(select {a} as a, {b} as b, {c} as c from ({sql})) unpivot include nulls (d for e in (a, b))"
            return f"select * from {turn}", dict.fromkeys("ced", TEXT)
        turn = f"(select {a} as a, {b} as b, 'f' as c from ({sql})) pivot (max(a) for c in ('f', 'g'))"
        return f"select * from {turn}", dict.fromkeys("bfg", TEXT)


def marked_paths(value, path):
    if isinstance(value, dict):
        return {found for name, inner in value.items() for found in marked_paths(inner, f"{path}.{name}".lstrip("."))}
    if isinstance(value, list):
        return {found for inner in value for found in marked_paths(inner, path)}
    return {path} if MARKER in str(value).lower() else set()


@pytest.fixture(scope="module")
def results():
    """Each query that DuckDB accepts, with its column names and the fields in which the marker came out."""
    found = []
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as warehouse:
        warehouse.execute("create schema raw")
        for name, columns in TABLES.items():
            warehouse.execute(f"create table raw.{name} ({', '.join(map(' '.join, columns.items()))})")
            warehouse.execute(f"insert into raw.{name} values {ROWS[name]}")
        for seed in range(QUERIES):
            sql, _ = Generator(seed).query(1 + seed % 3)
            try:
                rows = warehouse.execute(sql).fetchall()
            except (duckdb.BinderException, duckdb.NotImplementedException):
                continue
            names = [entry[0] for entry in warehouse.description]
            found.append((sql, names, marked_paths([dict(zip(names, row, strict=True)) for row in rows], "")))
    assert len(found) > QUERIES * 0.85
    return found


def columns_of(paths):
    return {path.partition(".")[0] for path in paths}


def traced(sql, is_live):
    sources = [source(name, columns=[column(path, tag=PII) for path in paths]) for name, paths in TAGGED.items()]
    shop = project(*sources, model("out", sql, reads=TABLES), adapter="duckdb")
    tables = {
        f"source.shop.raw.{name}": LiveTable(tuple(LiveColumn(*entry) for entry in columns.items()))
        for name, columns in TABLES.items()
    }
    lineage = trace(shop, set(shop.nodes), tables if is_live else {})
    flow = tag_flow(shop, Facts(set(shop.nodes), lineage=lineage))
    return lineage, flow, flow.why_unresolved(shop.nodes["model.shop.out"])


def test_with_known_columns_every_query_is_resolved_and_no_marker_is_in_a_clean_field(results):
    marked = required = leaves = 0
    for sql, names, paths in results:
        lineage, flow, unresolved = traced(sql, is_live=True)
        assert not unresolved, sql
        assert paths <= flow.required("model.shop.out").keys(), sql
        assert [field.name for field in lineage.shape("model.shop.out")] == names, sql
        marked += len(paths)
        required += len(flow.required("model.shop.out"))
        leaves += len(lineage.inputs("model.shop.out"))
    # Calling every field tagged would pass the above.
    assert 0.7 * required < marked <= required < 0.5 * leaves


def test_when_only_the_tagged_columns_are_known_a_marker_is_reported_or_the_query_is_unresolved(results):
    resolved = 0
    for sql, _, paths in results:
        _, flow, unresolved = traced(sql, is_live=False)
        if not unresolved:
            resolved += 1
            # Whether an undeclared column is a struct cannot be known, so this goes by column.
            assert columns_of(paths) <= columns_of(flow.required("model.shop.out")), sql
    assert resolved > 0.7 * len(results)
