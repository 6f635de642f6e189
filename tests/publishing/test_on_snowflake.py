"""A good load, a load with a null id, and the corrected load, with real dbt-snowflake on fakesnow."""

import re
from types import SimpleNamespace

import pytest

from tests.support.lakes import SnowflakeShop
from tests.support.shops import models, with_tests

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")]

ALL = "select id, n from {{ target.database }}.raw.orders"
NEW = ALL + " {% if is_incremental() %} where n > (select max(n) from {{ this }}) {% endif %}"
INCREMENTAL = "{{{{ config(materialized='incremental', incremental_strategy='{}', {}) }}}}".format
KINDS = {
    "as_table": """
        {{ config(copy_grants=true, post_hook=["grant select on {{ this }} to role board",
          "alter table {{ this }} modify column n set masking policy shop.rules.hidden",
          "insert into raw.outbox select id, n from {{ this }}"]) }}
    """
    + ALL,
    "as_view": "{{ config(materialized='view') }}" + ALL + " where n <= {{ var('n') }}",
    "appended": INCREMENTAL("append", "") + NEW,
    "replaced": INCREMENTAL("delete+insert", "unique_key='n', tmp_relation_type='transient'") + NEW,
}
OTHERS = {
    "by_day": INCREMENTAL("append", "") + ALL + " where n = {{ var('n') }}",
    "streamed": INCREMENTAL("append", "") + NEW,
    "masked_by_name": """
        {{ config(post_hook="{% if this.name == 'masked_by_name' %}
          alter table {{ this }} modify column n set masking policy shop.rules.hidden {% endif %}") }}
    """
    + ALL,
}
UNTESTED = {
    "masked_by_tag": "select {{ var('n') }} as n",
    "masked_view": "{{ config(materialized='view') }} select {{ var('n') }} as n",
}
# The source's column has a mask by the time that these are built.
COPIES = {
    "from_source": "{{ config(enabled=var('n') > 1) }} select email from {{ source('raw', 'people') }}",
    "from_outside_view": "{{ config(enabled=var('n') > 1) }} select contact from {{ target.database }}.raw.contacts",
}
SOURCES = {"sources": [{"name": "raw", "tables": [{"name": "people"}]}]}
FILES = models(**KINDS, **OTHERS, **UNTESTED, **COPIES) | {"models/tests.yml": with_tests(*KINDS, *OTHERS) | SOURCES}
BY_HAND = (
    "create table DB.raw.people (id int, email varchar)",
    "create view DB.raw.contacts as select email as contact from DB.raw.people",
    "alter table DB.raw.people modify column email set masking policy shop.rules.hidden",
    "grant select on table DB.shop.as_table to role finance",
    "grant select on table DB.shop.appended to role finance",
    "alter table DB.shop.appended add row access policy shop.rules.own_rows on (id)",
    "create stream DB.raw.news on table DB.shop.streamed",
    "alter table DB.shop.masked_by_tag modify column n set tag shop.rules.pii = 'yes'",
    "alter view DB.shop.masked_view modify column n set masking policy shop.rules.hidden",
)
GOOD, CORRECTED = [(1, 1)], [(1, 1), (2, 2)]


@pytest.fixture(scope="module")
def builds(tmp_path_factory, fakesnow):
    shop = SnowflakeShop(tmp_path_factory.mktemp("snowflake"), FILES, fakesnow)
    for table in ("orders", "outbox"):
        shop.sql(f"create table DB.raw.{table} (id int, n int)")
    shop.sql(f"grant usage on future schemas in database {shop.database} to role intern")

    def build(*loads, n):
        for load in loads:
            shop.sql(load)
        return SimpleNamespace(run=shop.build("--vars", f"{{n: {n}}}"), tables=shop.everything())

    return SimpleNamespace(
        shop=shop,
        good=build("insert into DB.raw.orders values (1, 1)", n=1),
        bad=build(*BY_HAND, "insert into DB.raw.orders values (null, 2)", n=2),
        corrected=build("update DB.raw.orders set id = 2 where id is null", n=2),
    )


def test_the_good_load_is_published_and_leaves_nothing_behind(builds):
    assert builds.good.run.status == 0, builds.good.run.output
    assert [name for name in builds.good.tables if "candidate" in name or "__dbt" in name] == []


@pytest.mark.parametrize("name", KINDS)
def test_the_old_rows_stay_and_the_next_good_build_catches_up(builds, name):
    assert builds.bad.tables[f"shop.{name}"] == GOOD
    message = builds.bad.run.results[name]["message"]
    (kept,) = re.findall(rf"The new rows are in (SHOP__CANDIDATE\.{name.upper()}\w*)\.", message)
    assert (None, 2) in builds.bad.tables[kept.lower()]
    assert builds.corrected.tables[f"shop.{name}"] == CORRECTED, builds.corrected.run.output
    # Without a key, the corrected row is another row than the saved one.
    assert builds.corrected.run.codes(name, "warn") == ({"unpublished-rows"} if name == "appended" else set())


def test_nothing_is_exported_and_a_rejected_increment_is_saved(builds):
    (saved,) = (name for name in builds.bad.tables if name.startswith("shop__candidate.by_day__unpublished_"))

    assert (builds.bad.tables["raw.outbox"], builds.bad.tables[saved]) == (GOOD, [(None, 2)])
    assert [name for name in builds.corrected.tables if "candidate" in name and "__unpublished_" not in name] == []


def test_grants_masks_and_row_policies_are_kept_and_the_candidate_schema_is_closed(builds):
    shop = builds.shop

    def grantees(on):
        return {row[2] for row in shop.sql(f"show grants on {on}")} - {shop.role.upper()}

    def policies(name):
        asked = f"ref_entity_name => 'DB.shop.{name}', ref_entity_domain => 'table'"
        return {row[2] for row in shop.sql(f"select * from table(DB.information_schema.policy_references({asked}))")}

    assert (grantees("DB.shop.as_table"), grantees("DB.shop.appended")) == ({"FINANCE", "BOARD"}, {"FINANCE"})
    assert (policies("as_table"), policies("appended")) == ({"HIDDEN"}, {"OWN_ROWS"})
    assert policies("masked_by_name") == {"HIDDEN"}
    assert grantees("schema DB.shop__candidate") == set()


def test_a_table_with_a_stream_on_it_is_tested_first_and_keeps_the_stream(builds):
    assert (builds.bad.tables["shop.streamed"], builds.corrected.tables["shop.streamed"]) == (GOOD, CORRECTED)
    assert ("RAW", "NEWS") in builds.shop.sql(f"show terse streams in database {builds.shop.database}")


@pytest.mark.parametrize("name", UNTESTED)
def test_a_rebuild_that_would_drop_a_mask_is_held_without_an_access_section(builds, name):
    assert (builds.bad.run.codes(name), builds.bad.tables[f"shop.{name}"]) == ({"exposed-column"}, [(1,)])


@pytest.mark.parametrize("name", COPIES)
def test_a_mask_on_a_source_flows_to_its_copies(builds, name):
    assert (builds.bad.run.codes(name), f"shop.{name}" in builds.bad.tables) == ({"missing-policy-tag"}, False)
