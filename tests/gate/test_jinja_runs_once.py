"""The gate's own look at a model neither blocks that model nor changes what it builds."""

import json
import subprocess

import pytest

from gov_assets.engine.client import Client
from gov_assets.engine.protocol import Order
from gov_assets.gate.events import NodeRan
from tests.support.projects import BIN, tiny, wait_for
from tests.support.shops import PAUSE, Shop, models

pytestmark = pytest.mark.slow

FILES = models(
    locking="""
        {% set v = run_query('select v from raw.ctl for update')[0][0] if execute else 0 %}
        {% do run_query('update raw.ctl set v = v + 1') if execute %}
        select {{ v }} as v
    """,
    truncating="{% do run_query('truncate raw.stage') if execute %} select count(*) as n from raw.stage",
    logging="""
            {{ config(post_hook="{% do run_query('select raw.log_event(); commit') if execute %}") }} select 1 as id
        """,
    appending="""
        {{ config(materialized='incremental') }} {% do var('cols').append('x') if execute %}
        {% do graph.nodes[model.unique_id].tags.append('x') if execute %}
        select {{ var('cols') | length }} as n, {{ graph.nodes[model.unique_id].tags | length if execute }} as tags
          {% do run_query('insert into raw.stage values (1)') if false %}
    """,
    drawing="""
        {{ config(pre_hook='select 1') }} {% set n = run_query('select raw.draw()')[0][0] if execute %}
        {% do run_query('update raw.other set v = 1') if execute %} select {{ n }} as n
    """,
    below="select n from {{ ref('drawing') }}",
) | {
    "models/public.yml": {
        "models": [{"name": "truncating", "access": "public", "columns": [{"name": "n", "data_type": "bigint"}]}]
    }
}
BEFORE = """
    create table raw.ctl as select 5 as v; create table raw.other as select 0 as v; create table raw.stage as select 1;
    create table raw.events (n int); create sequence raw.numbers;
    create function raw.log_event() returns void language sql as 'insert into raw.events values (1)';
    create function raw.draw() returns bigint language sql as 'select nextval(''raw.numbers'')'
"""


@pytest.fixture(scope="module")
def shops(tmp_path_factory, postgres_server):
    plain, gated = (Shop(tmp_path_factory.mktemp("once"), FILES, postgres_server, vars={"cols": ["a"]}) for _ in "ab")
    for shop, build in ((plain, plain.plain_build), (gated, gated.build)):
        shop.sql(BEFORE)
        run = build()
        assert run.status == 0, run.output
    return plain, gated


def test_locks_functions_sequences_and_vars_give_what_they_give_under_dbt(shops):
    plain, gated = shops

    assert gated.everything() == plain.everything()
    assert (gated.rows("raw.events"), gated.rows("shop.drawing")) == ([(1,)], [(1,)])


@pytest.mark.parametrize("command", ["check", "build of a child"])
def test_a_check_and_the_build_of_a_child_run_none_of_it(shops, command):
    shop = shops[1]
    before = shop.everything(), shop.rows("raw.numbers")

    status = shop.project.gov("check").returncode if command == "check" else shop.build("--select", "below").status

    assert (status, shop.everything(), shop.rows("raw.numbers")) == (0, *before)


def test_on_duckdb_a_check_draws_from_no_sequence(tmp_path):
    shop = Shop(tmp_path, models(drawing="select {{ run_query('select draw()')[0][0] if execute }} as n"))
    shop.sql("create sequence main.numbers; create macro main.draw() as nextval('numbers')")

    assert shop.project.gov("check").returncode == 0
    assert shop.sql("select nextval('numbers')") == [(1,)]


def test_when_the_caller_goes_away_no_further_node_starts(tmp_path, postgres_server, monkeypatch):
    files = models(
        first="select 1 as id",
        second=f"select id from {{{{ ref('first') }}}} where not {PAUSE}",
        third="select id from {{ ref('second') }}",
    )
    shop = Shop(tmp_path, files, postgres_server)
    shop.sql("create table raw.pause ()")

    with Client() as client:
        for name, value in client.environ.items():
            monkeypatch.setenv(name, value)
        with shop.pausing():
            build = subprocess.Popen([BIN / "gov-dbt", "build", "--quiet"], cwd=tmp_path, stdout=subprocess.DEVNULL)
            events = client.listen(lambda _hello: Order(work="build", keeps_selection=True))
            assert isinstance(next(events), NodeRan)
            wait_for(lambda: shop.is_waiting("relation"))
            client.hang_up()

    assert build.wait(60) != 0
    assert "shop.third" not in shop.everything()


def test_an_edit_of_a_node_that_jinja_reads_through_the_graph_is_judged_again(tmp_path):
    def read_after_naming(table):
        files = models(
            setting=f"{{{{ config(meta={{'table': '{table}'}}) }}}} select 1 as id",
            reader="select 1 from other.{{ builtins.graph.nodes['model.tiny.setting'].meta.table if execute }}",
        )
        done = tiny(tmp_path, files).gov("check", "--offline", "--format", "json")
        return [item["related"] for item in json.loads(done.stdout)["findings"]]

    assert (read_after_naming("one"), read_after_naming("two")) == (["other.one"], ["other.two"])
