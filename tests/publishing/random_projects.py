"""Seeded dbt projects with many kinds of models, hooks and tests. Every model has the columns `id`, `n` and `day`."""

import random
from datetime import date, timedelta

FIRST_DAY = date(2026, 1, 1)
WINDOW = ("--event-time-start", str(FIRST_DAY), "--event-time-end", str(FIRST_DAY + timedelta(2)))
LOCAL, EVERYWHERE = {"duckdb", "postgres"}, {"duckdb", "postgres", "bigquery", "snowflake"}
LOG = "{{ source('raw', 'log') }}"
STRATEGIES = {
    "duckdb": ("append", "delete+insert", "merge", "microbatch"),
    "postgres": ("append", "delete+insert", "merge", "microbatch"),
    "bigquery": ("merge", "insert_overwrite", "microbatch"),
    "snowflake": ("append", "delete+insert"),
}
COUNTING = f"insert into {LOG} select 'rows of {{{{ this.name }}}}', count(*) from {{{{ this }}}}"
# Each hook with its weight and its warehouses. The light ones mean building in place.
PRE_HOOKS = (
    (f"insert into {LOG} values ('starting {{{{ this.schema }}}}.{{{{ this.name }}}}', 0)", 8, EVERYWHERE),
    ("{% if is_incremental() %} delete from {{ this }} where id = 2 {% endif %}", 5, EVERYWHERE),
    ("set local time zone 'Asia/Tokyo'", 4, {"postgres"}),
    ("set work_mem = '5MB'", 4, {"postgres"}),
    ("set variable marker = 1", 4, {"duckdb"}),
    ("create temp table scratch_{{ this.name }} as select 1 as one", 3, LOCAL),
    ({"sql": f"insert into {LOG} values ('before {{{{ this.name }}}}', 0)", "transaction": False}, 3, LOCAL),
    ("select pg_advisory_xact_lock(7)", 1, {"postgres"}),
)
POST_HOOKS = (
    (COUNTING, 8, EVERYWHERE),
    ("update {{ this }} set n = n + 100 where n < 100", 6, EVERYWHERE),
    ("delete from {{ this }} where id = 3", 5, EVERYWHERE),
    ("alter table {{ this }} add column if not exists note varchar", 3, LOCAL),
    ("create index on {{ this }} (day)", 4, {"postgres"}),
    ("grant select on {{ this }} to READER", 4, {"postgres"}),
    ("comment on table {{ this }} is 'By a hook.'", 3, LOCAL),
    ({"sql": "analyze {{ this }}", "transaction": False}, 4, LOCAL),
    ({"sql": COUNTING, "transaction": False}, 3, LOCAL),
    (f"delete from {{{{ this }}}} where id = 4; insert into {LOG} values ('mixed', 0)", 1, LOCAL),
)
SINGULAR_TESTS = (
    "select * from {{ ref('NAME') }} where n < 0",
    "select 1 as failed from {{ ref('NAME') }} as own where own.id > 1000",
    "select NAME.id from {{ ref('NAME') }} where NAME.id < 0",
    "select 1 as failed from {{ ref('NAME') }} where {{ adapter.get_columns_in_relation(ref('NAME')) | length }} < 3",
)


class RandomProject:
    def __init__(self, seed, warehouse, size=12, reader="public"):
        self.files, self.kinds, self.parents = {}, {}, {}
        # The models whose `id` has a `not_null` test of severity error.
        self.guarded = set()
        self._chance, self._warehouse, self._reader = random.Random(f"{seed} {warehouse}"), warehouse, reader
        entries = [self._model(f"m{number}") for number in range(size)]
        tables = [{"name": "orders", "config": {"event_time": "day"}}, {"name": "log"}]
        self.files["models/schema.yml"] = {"models": entries, "sources": [{"name": "raw", "tables": tables}]}
        self.files["seeds/teams.csv"] = "id,team\n1,red\n2,blue\n"
        self.files["seeds/teams.yml"] = {
            "seeds": [{"name": "teams", "columns": [{"name": "id", "data_tests": ["unique"]}]}]
        }
        self.together = set(self._chance.sample(sorted(self.guarded), min(len(self.guarded), seed % 2 * 3)))
        if self.together:
            exposure = {"name": "board", "type": "dashboard", "owner": {"name": "Finance"}}
            exposure |= {"depends_on": [f"ref('{name}')" for name in sorted(self.together)]}
            self.files["models/board.yml"] = {"exposures": [exposure | {"config": {"meta": {"publish": "together"}}}]}

    def _model(self, name):
        chance = self._chance
        kind = self.kinds[name] = chance.choices(("table", "view", "incremental", "ephemeral"), (5, 2, 6, 1))[0]
        earlier = sorted(self.kinds.keys() - {name})
        self.parents[name] = chance.sample(earlier, min(len(earlier), chance.choice((0, 0, 1, 1, 2))))
        first, *others = [f"{{{{ ref('{parent}') }}}}" for parent in self.parents[name]] or [
            "{{ source('raw', 'orders') }}"
        ]
        sql = f"select id, n, day from {first} where 1 = 1"
        sql += "".join(f" and (id is null or id in (select id from {other}))" for other in others)
        config = {"materialized": kind, "event_time": "day"}
        if kind == "incremental":
            sql = self._incremental(sql, config)
        if kind != "ephemeral":
            config |= self._settings(kind)
        settings = ", ".join(f"{key}={value!r}" for key, value in config.items())
        self.files[f"models/{name}.sql"] = f"{{{{ config({settings}) }}}}\n{sql}".replace("READER", self._reader)
        return {"name": name, "columns": self._columns(name, kind)}

    def _incremental(self, sql, config):
        chance, strategy = self._chance, self._chance.choice(STRATEGIES[self._warehouse])
        config |= {
            "incremental_strategy": strategy,
            "on_schema_change": chance.choice(("ignore", "append_new_columns")),
        }
        if strategy in ("insert_overwrite", "microbatch") and self._warehouse == "bigquery":
            config["partition_by"] = {"field": "day", "data_type": "date", "granularity": "day"}
        if strategy in ("merge", "delete+insert") or (strategy, self._warehouse) == ("microbatch", "postgres"):
            config["unique_key"] = chance.choice(("id", ["id", "day"]))
            sql = f"select id, max(n) as n, max(day) as day from ({sql}) as each_id group by id"
        if strategy == "microbatch":
            config |= {"batch_size": "day", "begin": str(FIRST_DAY)}
            day = "{{ model.batch.event_time_start.date() if model.batch }}"
            return f"select * from ({sql}) as all_days where day = '{day}'"
        newer = chance.choice(("mod(n, 100) = {{ var('load') }}", "n > (select coalesce(max(n), 0) from {{ this }})"))
        return f"select * from ({sql}) as all_rows {{% if is_incremental() %}} where {newer} {{% endif %}}"

    def _settings(self, kind):
        chance, config = self._chance, {}
        for key, pool in (("pre_hook", PRE_HOOKS), ("post_hook", POST_HOOKS if kind != "view" else POST_HOOKS[:1])):
            hooks, weights = zip(*((hook, weight) for hook, weight, on in pool if self._warehouse in on), strict=True)
            chosen = chance.choices(hooks, weights, k=chance.choice((0, 0, 1, 1, 2)))
            # An incremental model would have to give that column in its next build.
            chosen = [hook for hook in chosen if kind == "table" or "add column" not in hook]
            config[key] = [hook for position, hook in enumerate(chosen) if hook not in chosen[:position]]
        if self._warehouse == "postgres" and chance.random() < 0.3:
            config["grants"] = {"select": ["READER"]}
        if self._warehouse == "postgres" and kind != "view" and chance.random() < 0.3:
            config["indexes"] = [{"columns": ["id"]}]
        if kind == "table" and chance.random() < 0.3:
            config["meta"] = {"keep_versions": 2}
        if kind == "table" and self._warehouse in LOCAL and "add column" not in str(config) and chance.random() < 0.3:
            config["contract"] = {"enforced": True}
        return config

    def _columns(self, name, kind):
        chance, tests = self._chance, []
        if kind != "ephemeral" and chance.random() < 0.85:
            self.guarded.add(name)
            tests.append({"not_null": {"config": {"store_failures": chance.random() < 0.2}}})
            if chance.random() < 0.3:
                tests.append({"relationships": {"arguments": {"to": "source('raw', 'orders')", "field": "id"}}})
            if chance.random() < 0.3:
                tests.append({"unique": {"config": {"severity": "warn"}}})
            if chance.random() < 0.3:
                pool = [sql for sql in SINGULAR_TESTS if self._warehouse in LOCAL or "NAME.id" not in sql]
                self.files[f"tests/about_{name}.sql"] = chance.choice(pool).replace("NAME", name)
        types = {"id": "int", "n": "int", "day": "date"} if self._warehouse in LOCAL else {}
        columns = [{"name": column, "data_type": data_type} for column, data_type in types.items()] or [{"name": "id"}]
        columns[0]["data_tests"] = tests
        return (
            columns if "add column" not in self.files[f"models/{name}.sql"] else [{"name": "id", "data_tests": tests}]
        )


def load(number, is_bad=False):
    """The statement that adds this load to the source. It has a new id and an old one."""
    day = FIRST_DAY + timedelta(number % 2)
    ids = (2 * number, 2 * number + 1, *([1] if number > 1 else [1, 10]), *(["null"] if is_bad else []))
    return "insert into raw.orders values " + ", ".join(f"({each}, {number}, date '{day}')" for each in ids)
