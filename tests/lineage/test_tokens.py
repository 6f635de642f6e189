"""What the gate takes for a string, a comment and a name decides which tables it sees."""

import pytest

from gov_assets.sql.mentions import mentions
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
        ("unheard_of", "select 1 from `raw`.`all users`", "`raw`.`all users`"),
    ],
)
def test_the_table_is_seen_and_nothing_in_a_string_or_comment(dialect, sql, table):
    assert [found.written for found in mentions(sql, dialect)] == [table]


def test_each_word_and_sign_is_a_token():
    found = tokens("group  by a||b::int, system$wait($1)", "snowflake")

    assert " ".join(token.text for token in found) == "group by a | | b : : int , system$wait ( $1 )"
