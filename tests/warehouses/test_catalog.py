import json

import pytest

from gov_assets.model.errors import GovError
from gov_assets.model.table import LiveColumn, LiveTable
from gov_assets.warehouses.bigquery.schema import sql_type
from gov_assets.warehouses.catalog import read_catalog


def table(kind, *columns):
    entries = {name: {"name": name, "type": type, "index": index} for index, name, type in columns}
    return {"metadata": {"type": kind}, "columns": entries}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_columns_come_in_order_and_nested_fields_once(tmp_path, encoding):
    users = table("table", (3, "addr.zip", "STRING"), (2, "addr", "STRUCT<`zip` STRING>"), (1, "n°.1", "INT64"))
    catalog = {"nodes": {"model.shop.v": table("VIEW")}, "sources": {"source.shop.raw.users": users}}
    (tmp_path / "catalog.json").write_text(json.dumps(catalog, ensure_ascii=False), encoding)
    assert read_catalog(tmp_path / "catalog.json") == {
        "model.shop.v": LiveTable((), is_view=True),
        "source.shop.raw.users": LiveTable((LiveColumn("n°.1", "INT64"), LiveColumn("addr", "STRUCT<`zip` STRING>"))),
    }


@pytest.mark.parametrize("text", ["", "[]", '{"nodes": {"a": {"name": "a manifest"}}}'])
def test_another_file_is_an_error_that_names_it(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(GovError, match=r"other\.json is no catalog"):
        read_catalog(tmp_path / "other.json")


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ({"type": "STRING", "maxLength": "5", "mode": "REPEATED"}, "ARRAY<STRING(5)>"),
        ({"type": "NUMERIC", "precision": "10", "scale": "2"}, "NUMERIC(10, 2)"),
        ({"type": "RANGE", "rangeElementType": {"type": "DATE"}}, "RANGE<DATE>"),
        ({"type": "RECORD", "fields": [{"name": "is ok", "type": "BOOLEAN"}]}, "STRUCT<`is ok` BOOL>"),
    ],
)
def test_rest_types_are_spelled_as_in_sql(field, expected):
    assert sql_type(field) == expected
