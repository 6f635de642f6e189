import errno
import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from gov_assets.lineage import cache, cores, script
from gov_assets.lineage.trace import trace
from gov_assets.model.project import Relation
from gov_assets.model.table import LiveColumn, LiveTable
from tests.support.factories import PII, column, model, node, project, source

NAMES = [f"n{i}" for i in range(7)]
QUERIES = [
    "select * from {0}",
    "select x.* except (a), y.a as b from {0} x, {1} y",
    "select a as c, struct(b, c) as a from {0} group by 1",
    "select * from {0} union all select * from {1}",
    "select to_json_string(t) as a, 1 as b from {0} t",
    "with __dbt__cte__{2} as (select a from {1}) select * from __dbt__cte__{2}",
    "select * from `main.n*`",
    "selec * from {0}",
]


def shop(sql="select email as e from raw.users"):
    return project(source("users", columns=["email"]), model("a", sql, reads=["users"]), model("b", "from main.a"))


def traced(current, folder=None, tables=None):
    return trace(current, set(current.nodes), tables or {}, folder)


@pytest.fixture
def parsed(monkeypatch):
    """The SQL that is parsed from here on."""
    seen, parse = [], script.parse
    monkeypatch.setattr(script, "parse", lambda sql, adapter: seen.append(sql) or parse(sql, adapter))
    return seen


class Editor:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.adapter = "bigquery"
        self.tables = {}
        self.nodes = {name: self.new(name) for name in NAMES}

    def sql(self):
        tables = [
            f"{self.random.choice(['main.', 'main.', 'raw.', ''])}{name}" for name in self.random.sample(NAMES, 2)
        ]
        return self.random.choice(QUERIES).format(*tables, self.random.choice(NAMES))

    def columns(self):
        names = self.random.sample(["a", "b", "c", "c.d"], self.random.randint(0, 3))
        return tuple(
            column(name, self.random.choice([None, "string"]), self.random.choice([None, PII])) for name in names
        )

    def parents(self, name):
        return tuple(other for other in NAMES[: NAMES.index(name)] if self.random.random() < 0.5)

    def new(self, name):
        kind = self.random.choice(["source", "model", "model", "model", "snapshot", "seed", "test"])
        if kind == "source":
            return source(name, columns=self.columns())
        return node(kind, name, reads=self.parents(name), compiled_sql=self.sql(), materialized="table")

    def edit(self):
        name, choice = self.random.choice(NAMES), self.random.choice
        changes = {
            "compiled_sql": choice([None, self.sql(), self.sql()]),
            "branch_sql": (self.sql(),),
            "hook_sql": (f"insert into main.{name} {self.sql()}",),
            "opaque_hooks": (f"insert into {{{{ this }}}} {self.sql()}",),
            "columns": self.columns(),
            "parents": self.parents(name) if self.nodes[name].kind != "source" else (),
            "alias": choice(NAMES),
            "schema": choice(["main", "raw"]),
            "database": choice(["db", "other"]),
            "deferred_relation": Relation("db", "raw", choice(NAMES)),
            "materialized": choice(["ephemeral", "table", "view"]) if self.nodes[name].kind == "model" else None,
            "contracted": choice([True, False]),
            "language": choice(["sql", "python"]),
            "snapshot_columns": choice([(), ("b",)]),
            "snapshot_key": choice("abc"),
            "meta": {"lineage": {"a": [f"{choice(NAMES)}.a"]}},
        }
        key = choice([*changes, "node", "live", "adapter"])
        if key == "node":
            self.nodes[name] = self.new(name)
        elif key == "live":
            columns = tuple(LiveColumn(each, "string") for each in self.random.sample("abc", 2))
            self.tables[self.nodes[name].id] = LiveTable(columns, choice([None, {}]))
        elif key == "adapter":
            self.adapter = choice(["bigquery", "snowflake"])
        else:
            self.nodes[name] = replace(self.nodes[name], **{key: changes[key]})

    def project(self):
        readable = {name for name, entry in self.nodes.items() if entry.kind != "test"}
        nodes = [replace(n, parents=tuple(p for p in n.parents if p in readable)) for n in self.nodes.values()]
        return project(*nodes, adapter=self.adapter)


@pytest.mark.parametrize("seed", range(12))
def test_after_any_edits_the_cached_result_is_the_uncached_one(seed, tmp_path):
    editor = Editor(seed)
    for _ in range(30):
        editor.edit()
        current = editor.project()
        assert traced(current, tmp_path, editor.tables) == traced(current, None, editor.tables)


@pytest.mark.parametrize(("seed", "processes"), [(1, 2), (2, 2), (3, 3), (4, 3)])
def test_sharing_the_work_between_processes_changes_neither_result_nor_cache(seed, processes, tmp_path, monkeypatch):
    editor = Editor(seed)
    for _ in range(15):
        editor.edit()
        current = editor.project()
        with monkeypatch.context() as patched:
            patched.setattr("gov_assets.lineage.trace.WORTH_SHARING", -1000)
            patched.setattr(cores, "process_count", lambda: processes)
            shared = traced(current, tmp_path, editor.tables)
        assert shared == traced(current, None, editor.tables) == traced(current, tmp_path, editor.tables)


def test_a_process_that_dies_costs_only_time(monkeypatch):
    wide = project(*(model(name, f"select 1 as {name}") for name in NAMES))
    expected, parent, parse = traced(wide), os.getpid(), script.parse
    monkeypatch.setattr("gov_assets.lineage.trace.WORTH_SHARING", 0)
    monkeypatch.setattr(cores, "process_count", lambda: 2)
    monkeypatch.setattr(script, "parse", lambda *given: parse(*given) if os.getpid() == parent else os._exit(9))
    assert traced(wide) == expected


def test_the_forks_end_when_their_parent_is_killed():
    code = """
import os
from gov_assets.lineage.cores import forks
with forks(3, bytes) as submit:
    submit().result()
    os.kill(os.getpid(), 9)"""

    # This waits for the end of the output, which every fork holds open.
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60).returncode == -9


def test_only_what_an_edit_can_change_is_parsed_again(tmp_path, parsed):
    traced(shop(), tmp_path)
    parsed.clear()
    traced(shop(), tmp_path)
    assert parsed == []
    traced(shop("select lower(email) as e from raw.users"), tmp_path)
    assert len(parsed) == 1
    traced(shop("select email as renamed from raw.users"), tmp_path)
    assert len(parsed) == 3


def test_a_warm_run_does_not_import_sqlglot(tmp_path):
    code = f"""
import pathlib, sys
from gov_assets.lineage.trace import trace
from gov_assets.checks.policy_tags import parity as policy_tags
from tests.support.factories import model, project
trace(project(model("a", "select 1 as a")), {{"model.shop.a"}}, cache_dir=pathlib.Path({str(tmp_path)!r}))
print("sqlglot" in sys.modules)"""
    root = Path(__file__).parents[2]
    runs = [subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).strip() for _ in range(2)]
    assert runs == ["True", "False"]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"email", b"emaim"), lambda data: data[::-1]],
    ids=["empty", "cut short", "altered", "garbage"],
)
def test_a_damaged_cache_is_rebuilt(damage, tmp_path):
    expected, file = traced(shop(), tmp_path), tmp_path / cache.FILE_NAME
    intact = file.read_bytes()
    file.write_bytes(damage(intact))
    assert traced(shop(), tmp_path) == expected
    assert file.read_bytes() == intact


def test_another_version_of_the_code_starts_afresh(tmp_path, monkeypatch, parsed):
    traced(shop(), tmp_path)
    monkeypatch.setattr(cache, "_code_digest", lambda: b"0" * 16)
    traced(shop(), tmp_path)
    assert len(parsed) == 4


def test_that_version_covers_all_the_code_that_lineage_imports():
    package = Path(cache.__file__).parents[1]
    covered = {file for pattern in cache.SOURCES for file in package.glob(pattern)}
    imported = {name for file in covered for name in re.findall(r"from gov_assets\.(\w+\.\w+) ", file.read_text())}

    # The cache is written through it.
    assert {name for name in imported if package / f"{name.replace('.', '/')}.py" not in covered} == {"settings.files"}


def test_a_folder_that_cannot_be_written_only_loses_the_cache(tmp_path):
    (tmp_path / "file").touch()
    assert traced(shop(), tmp_path / "file" / "cache") == traced(shop())


def test_a_full_disk_keeps_the_old_cache_and_leaves_nothing_behind(tmp_path, monkeypatch):
    def full(handle, mode):
        os.close(handle)
        raise OSError(errno.ENOSPC, "No space left on device")

    traced(shop(), tmp_path)
    before = (tmp_path / cache.FILE_NAME).read_bytes()
    monkeypatch.setattr(os, "fdopen", full)
    assert traced(shop("select 1 as e"), tmp_path) == traced(shop("select 1 as e"))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_runs_at_once_do_not_disturb_each_other(tmp_path):
    projects = [shop(f"select email as e{i % 5} from raw.users") for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda each: traced(each, tmp_path), projects)) == [traced(each) for each in projects]
    assert [file.name for file in tmp_path.iterdir()] == [cache.FILE_NAME]


def test_the_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SPARE_ENTRIES", 3)
    sizes = []
    for i in range(10, 30):
        traced(shop(f"select email as e from raw.users limit {i}"), tmp_path)
        sizes.append((tmp_path / cache.FILE_NAME).stat().st_size)
    assert sizes[0] < sizes[5] == sizes[-1]
