"""What the gate takes for a string, a comment and a name decides which tables it sees."""

import pytest

from gov_assets.sql.mentions import mentions
from gov_assets.sql.statement import statements
from gov_assets.sql.tokens import tokens


@pytest.mark.parametrize(
    ("dialect", "sql", "table"),
    [
        ("postgres", "select f($1,$2) from raw.users where g($1,$2)", "raw.users"),
        ("postgres", "select /* a /* b */ ' */ 1 from raw.users where a = ' '", "raw.users"),
        ("postgres", "select $a$ from raw.wages $a$, e'\\' from x.y' from raw . \"Users\"", 'raw . "Users"'),
        ("postgres", "it's never closed from raw.users", "raw.users"),
        ("snowflake", "select 1 // from raw.wages\nfrom db..users", "db..users"),
        ("bigquery", "select r'a' # from raw.wages\nfrom my-project-1.raw.events_*", "my-project-1.raw.events_*"),
        ("bigquery", "select 1 from my-1st-project.raw.2024_events", "my-1st-project.raw.2024_events"),
        ("bigquery", "select 1 from my-project-123.`raw`.users", "my-project-123.`raw`.users"),
        ("sqlserver", "select N'from a.b' from [raw].[all users]", "[raw].[all users]"),
        ("duckdb", "copy shop.codes from 'codes.csv' (format csv, header true, delimiter ',')", "shop.codes"),
        ("unheard_of", "select 1 from `raw`.`all users`", "`raw`.`all users`"),
    ],
)
def test_the_table_is_seen_and_nothing_in_a_string_or_comment(dialect, sql, table):
    assert [found.written for found in mentions(sql, dialect)] == [table]


def test_the_query_of_a_copy_may_list_its_tables_with_commas():
    sql = "copy codes from 'a.csv' (format csv, header); copy (select * from codes, wages) to 'b.csv'"

    assert [found.written for found in mentions(sql, "duckdb")] == ["codes", "wages"]


def test_each_word_and_sign_is_a_token():
    found = tokens("group  by a||b::int, system$wait($1)", "snowflake")

    assert " ".join(token.text for token in found) == "group by a | | b : : int , system$wait ( $1 )"


@pytest.mark.parametrize(
    ("dialect", "sql", "reads", "writes"),
    [
        ("postgres", "insert into Log select f($1,$2) from raw.users where g($1,$2)", [("raw", "users")], [("log",)]),
        ("postgres", "explain analyze update shop.orders set a = 1", [], [("shop", "orders")]),
        ("postgres", "alter table a rename to b", [("a",)], [("a",)]),
        ("postgres", "create function f() returns table (a int) as 'select 1'", [], []),
        ("snowflake", 'create stream s on table shop."orders"', [("SHOP", "orders")], []),
        ("bigquery", "insert log select 1 from my-lake.raw.users", [("my-lake", "raw", "users")], [("log",)]),
    ],
)
def test_publishing_sees_the_same_names_as_the_gate(dialect, sql, reads, writes):
    (statement,) = statements(sql, dialect)

    assert (statement.reads, statement.writes) == (reads, writes)


@pytest.mark.parametrize(
    ("dialect", "written"),
    [("postgres", "'it''s'"), ("postgres", "e'it\\'s'"), ("postgres", "$a$it's$a$"), ("bigquery", '"""it\'s"""')],
)
def test_a_string_has_its_contents(dialect, written):
    assert [token.value for token in tokens(written, dialect)] == ["it's"]
