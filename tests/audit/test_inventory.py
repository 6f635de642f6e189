"""`gov audit --format csv`"""

import csv
import io

import pytest
from msgspec.structs import replace

from gov_assets.audit.export import as_csv, as_json
from gov_assets.audit.page import as_html
from gov_assets.model.config import PolicyTagsConfig
from gov_assets.model.project import Fetched, Group, Relation
from gov_assets.model.readers import LiveAccess, Mask, Protections
from gov_assets.model.table import LiveColumn, LiveTable, UnreadableTable
from tests.audit.audits import NAMED, after, audited
from tests.support.factories import PII, column, model, node, source

USERS = source("users", authorize="*", columns=["id", "country", column("email", tag=PII), column("phone", tag=PII)])
TAGGED = [column("email", tag=PII)]
EMAIL = (LiveColumn("email", "STRING"),)


def rows_of(audit, node="a"):
    return [row for row in csv.DictReader(io.StringIO(as_csv(audit))) if row["node"] == node]


def copy(sql="select email from db.raw.users", **fields):
    return model("a", sql, reads=["users"], authorize="*", **fields)


def test_a_row_has_every_origin_and_the_owner():
    both = copy("select concat(email, phone) as contact from db.raw.users", group="sales")

    assert rows_of(audited(USERS, both, groups={"sales": Group("sales", "Sales", ("sales@acme.example",))})) == [
        {
            "node": "a",
            "column": "contact",
            "tag": "pii",
            "state": "missing",
            "protected": "no",
            "why": "The value would be copied here without its tag; the build is stopped. "
            "The warehouse did not say whether an earlier build has copied it.",
            "origin": "raw.users.email; raw.users.phone",
            "owner": "Sales, sales@acme.example",
            "table": "db.main.a",
            "node_id": "model.shop.a",
        }
    ]


@pytest.mark.parametrize(
    ("fields", "tables", "adapter", "protected"),
    [
        ({"columns": TAGGED}, {"model.shop.a": LiveTable(EMAIL, {"email": PII})}, "bigquery", "yes"),
        ({"columns": TAGGED}, {"model.shop.a": LiveTable(EMAIL, {})}, "bigquery", "no"),
        ({"columns": TAGGED}, {}, "bigquery", "unknown"),
        ({"columns": TAGGED, "persists_column_docs": False}, {}, "bigquery", "no"),
        ({"columns": TAGGED}, {}, "duckdb", "no"),
        ({"materialized": "view"}, {USERS.id: LiveTable(EMAIL, {"email": PII})}, "bigquery", "yes"),
        ({"materialized": "view"}, {USERS.id: LiveTable(EMAIL, {})}, "bigquery", "no"),
        ({"materialized": "view"}, {}, "bigquery", "unknown"),
    ],
)
def test_a_column_is_protected_only_if_the_warehouse_says_so(fields, tables, adapter, protected):
    [row] = rows_of(audited(USERS, copy(**fields), known={"tables": tables}, adapter=adapter))

    assert row["protected"] == protected


@pytest.mark.parametrize(
    ("live", "protected"),
    [
        (Protections(masks=(Mask("EMAIL", Relation("db", "main", "hash"), "ACTIVE"),)), "yes"),
        (Protections(), "no"),
        (Protections(hidden_masks="no permission"), "unknown"),
    ],
)
def test_a_marked_column_is_protected_by_a_live_mask(live, protected):
    config = replace(NAMED, policy_tags=PolicyTagsConfig(from_meta=("masking_policy",)))
    marked = model("a", "select 1 as email", columns=[column("email", meta={"masking_policy": "hash"})])
    known = {"access": LiveAccess(protections={marked.id: live})}

    [row] = rows_of(audited(marked, config=config, known=known, adapter="snowflake"))
    assert (row["tag"], row["protected"]) == ("meta.masking_policy=hash", protected)


def looping(over, value, sql):
    fetched = Fetched(f"select distinct {over} from db.raw.users", (over,), ((value,),))
    return copy(sql, fetched=(fetched,), setup_sql=(fetched.sql,), raw_sql="{{ a_loop() }}")


@pytest.mark.parametrize(
    ("pivot", "columns"),
    [
        (copy("pivot db.raw.users on country in ('fr') using first(email) group by id"), {"fr"}),
        (copy("pivot db.raw.users on country using first(email) group by id"), {"<any column>"}),
        (copy("pivot db.raw.users on email using count(*) group by id"), {"<column names>", "<any column>"}),
        (looping("country", "peru", "select max(if(country = 'peru', email, '')) as peru from db.raw.users"), {"peru"}),
        (
            looping("email", "ann.lee@x.io", "select count_if(email = 'ann.lee@x.io') ann_lee_x_io from db.raw.users"),
            {"<column names>"},
        ),
    ],
)
def test_a_pivots_columns_are_listed_and_no_tagged_value_is_shown(pivot, columns):
    audit = audited(USERS, pivot, model("below", "select * from db.main.a", reads=["a"]), adapter="duckdb")

    assert {(row["column"], row["origin"]) for row in rows_of(audit)} == {(name, "raw.users.email") for name in columns}
    assert rows_of(audit, "below")
    assert "lee" not in as_csv(audit) + as_html(audit) + as_json(audit).decode()


@pytest.mark.parametrize("start", "=+-@")
def test_a_cell_is_never_a_formula(start):
    text = f'{start}HYPERLINK("x"),\n1'
    [row] = rows_of(audited(model("a", columns=[column(text, tag=text)], meta={"owner": text})))

    assert (row["column"], row["tag"], row["owner"]) == (f"'{text}",) * 3


def live(*names, **fields):
    return LiveTable(
        tuple(LiveColumn(*name.split(" ", 1)) if " " in name else LiveColumn(name, "STRING") for name in names),
        **fields,
    )


def test_tables_that_no_node_makes_are_listed_with_the_likeliest_first():
    tables = {
        "harmless": live("id", "female", "telephone_poles"),
        "hidden": UnreadableTable("no permission"),
        "similar": live("customerEmails", "e_mail"),
        "nested": live("person STRUCT<id INT64, phone STRING>"),
        "same": live("id", "EMAIL"),
        "tagged": live("x", tags={"x": PII}),
    }
    audit = audited(
        USERS, live=after(unmanaged={Relation("db", "main", name): state for name, state in tables.items()})
    )

    assert [(table.table.removeprefix("db.main."), [c.column for c in table.columns]) for table in audit.unmanaged] == [
        ("tagged", ["x"]),
        ("nested", ["person"]),
        ("same", ["EMAIL"]),
        ("similar", ["customerEmails", "e_mail"]),
        ("harmless", []),
        ("hidden", []),
    ]
    assert "no permission" in audit.unmanaged[-1].note
    assert {(row["state"], row["tag"]) for row in rows_of(audit, "")} == {("unmanaged", "pii")}


def test_a_hooks_copy_and_an_exposure_have_rows():
    hook = "copy (select email from db.main.a) to 'out.csv'"
    hooked = copy(columns=TAGGED, hook_sql=(hook,), raw_hooks=(hook,))
    audit = audited(USERS, hooked, node("exposure", "board", reads=["a"]), adapter="duckdb")

    assert [(row["state"], row["table"], row["origin"]) for row in rows_of(audit) + rows_of(audit, "board")] == [
        ("declared", "db.main.a", "raw.users.email"),
        ("copy", "a file", "raw.users.email"),
        ("exposure", "", "raw.users.email"),
    ]
