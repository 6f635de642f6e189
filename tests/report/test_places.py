"""The line that a finding points at."""

import pytest
from msgspec.structs import replace

from gov_assets.dbt.locate import Locator
from gov_assets.model.finding import finding
from tests.support.factories import data_test, model, project

SQL = """
-- was: from crm.orders
select orders.id, crm.orders.total
from legacy.orders_archive
join legacy.orders using (id)
join "crm"."orders" using (id)
join
    other.crm.orders using (id)
join users using (id)
"""
YAML = """
models:
  - name: report
    data_tests:
      - dbt_utils.expression_is_true: {arguments: {expression: id > 0}}
      - dbt_utils.expression_is_true: {arguments: {expression: total > 0}}
    columns:
      - name: total
        tests: [unique]
      - name: id
        data_tests:
          - not_null
          - unique
          - unique: {name: once_a_day, config: {where: today}}
"""


def place(tmp_path, item, *nodes):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/report.sql").write_text(SQL)
    (tmp_path / "models/report.yml").write_text(YAML, newline="\r\n")
    (found,) = Locator(project(model("report", SQL), *nodes, root=tmp_path)).locate([item])
    return found.path, found.line


@pytest.mark.parametrize(
    ("table", "line"),
    [("legacy.orders_archive", 4), ("legacy.orders", 5), ("db.crm.orders", 6), ("other.crm.orders", 8), ("users", 9)],
)
def test_each_undeclared_table_has_its_own_line(tmp_path, table, line):
    item = finding("undeclared-table", "model.shop.report", "", "", related=table)
    assert place(tmp_path, item) == ("models/report.sql", line)


@pytest.mark.parametrize(
    ("name", "kind", "column", "expected"),
    [
        ("unique_report_id", "unique", "id", ("models/report.yml", 13)),
        ("once_a_day", "unique", "id", ("models/report.yml", 14)),
        ("unique_report_total", "unique", "total", ("models/report.yml", 9)),
        ("dbt_utils_expression_is_true_report_total_0", "expression_is_true", None, ("models/report.yml", 6)),
        ("singular", None, None, ("tests/singular.sql", 1)),
    ],
)
def test_a_remembered_failure_points_at_its_test(tmp_path, name, kind, column, expected):
    test = data_test(name, "report", column=column, path=expected[0])
    test = replace(test, test=replace(test.test, generic_name=kind))
    item = finding("failed-test", "model.shop.report", "", "", related=test.id, column=column)
    assert place(tmp_path, item, test) == expected
