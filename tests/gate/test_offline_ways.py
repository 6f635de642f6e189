"""The ways through a model's conditions, merged into what is judged."""

import pytest

from gov_assets.model.project import Rendered
from gov_assets.rendering.merging import merged

USUAL = "select temperature\nfrom\n  main.readings\nwhere day in (gov_unknown)"


def ways(*sqls, is_exhausted=True):
    return merged([Rendered(sql=sql) for sql in sqls], is_exhausted, "bigquery")


def test_another_valid_way_is_a_branch():
    result = ways(USUAL, "select 1 from main.other", USUAL)

    assert (result.sql, result.branches, result.opaque) == (USUAL, ("select 1 from main.other",), ())


def test_of_an_invalid_way_only_what_is_new_is_searched_for_tables():
    result = ways(USUAL, "select temperature\nfrom\n  secrets where (")

    assert (result.sql, result.branches, result.opaque) == (USUAL, (), ("from\n  secrets where (",))


@pytest.mark.parametrize(
    ("sql", "is_exhausted", "why"),
    [
        ("select 1 from main.events_gov_unknown", True, "the name of a table"),
        ("select 1 from main.a gov_unknown gov_unknown", True, "a part of its SQL"),
        (USUAL, False, "too many of its conditions"),
    ],
)
def test_what_a_query_decides_is_not_evaluated_and_still_searched(sql, is_exhausted, why):
    result = ways(sql, is_exhausted=is_exhausted)

    assert (result.sql, result.opaque, why in result.unknown) == (None, (sql,), True)
