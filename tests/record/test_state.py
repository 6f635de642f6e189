"""Random histories, played through the state function and beside it through a simple model of the warehouse."""

import random
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from gov_assets.model.finding import AUTHORIZATION, DBT_TEST, Waived, finding
from gov_assets.model.graph import Graph
from gov_assets.model.run import Rollback, RunReport, TestResult
from gov_assets.record.cadence import have_stopped
from gov_assets.record.ledger import Ledger
from gov_assets.record.state import Present, status_of
from tests.support.factories import data_test, model, node, project

PARENTS = {"a": [], "b": ["a"], "c": ["b"], "d": ["a"], "e": []}
TESTS = {name: [f"{name}_one", f"{name}_two"] for name in PARENTS}
INCREMENTAL = "d"
GRAPH = Graph(
    project(
        *(
            model(n, reads=reads, materialized="incremental" if n == INCREMENTAL else "table")
            for n, reads in PARENTS.items()
        ),
        *(data_test(test, on=name) for name, tests in TESTS.items() for test in tests),
        node("exposure", "board", reads=["c"]),
    )
)
START = datetime(2026, 1, 1, tzinfo=UTC)


def model_id(name):
    return f"model.shop.{name}"


def with_ancestors(name):
    return {name}.union(*map(with_ancestors, PARENTS[name]))


@dataclass
class Table:
    built_at: datetime
    # The tests that its rows fail.
    bad: set
    is_rolled_back: bool = False


@dataclass
class Warehouse:
    chance: random.Random
    now: datetime = START
    live: dict = field(default_factory=dict)
    # By model: its earlier tables, each with the time at which it was replaced.
    kept: dict = field(default_factory=lambda: {name: [] for name in PARENTS})
    stopped: set = field(default_factory=set)
    # The tests that did not pass when they last ran, and the models that broke a rule when they were last tried.
    faults: set = field(default_factory=set)

    def replace(self, name, table):
        if name in self.live:
            self.kept[name].append((self.live[name], self.now - timedelta(seconds=5)))
        self.live[name] = table

    def roll_back(self):
        name = self.chance.choice([name for name, kept in self.kept.items() if kept] or [None])
        if name in (None, INCREMENTAL):
            return RunReport(project="shop", target="dev")
        table, until = self.chance.choice(self.kept[name][-3:])
        self.replace(name, Table(table.built_at, table.bad, is_rolled_back=True))
        done = Rollback(message="", reason="why", live_until=until)
        return RunReport(project="shop", target="dev", rollbacks={model_id(name): done})

    def build(self):
        chance, built, held, tests, findings, waived = self.chance, [], {}, [], [], []
        selected = [name for name in PARENTS if chance.random() < 0.7]
        is_killed = chance.random() < 0.15
        for name in selected[: chance.randint(0, len(selected))] if is_killed else selected:
            if causes := [held[other] for other in sorted(with_ancestors(name) & held.keys())]:
                held[name] = causes[0]
            elif chance.random() < 0.1:
                findings.append(finding("unauthorized-reference", model_id(name), "No.", "", check=AUTHORIZATION))
                held[name] = model_id(name)
                self.faults.add(name)
            elif cause := self.test_and_publish(name, tests, waived):
                held[name] = cause
            else:
                built.append(name)
        self.stopped -= set(built)
        # A killed run has stored its findings and results as they came, and no list of what it has held.
        held = {} if is_killed else held
        self.stopped |= held.keys()
        return RunReport(
            project="shop",
            target="dev",
            complete=not is_killed,
            built=tuple(map(model_id, built)),
            held={model_id(name): cause for name, cause in held.items()},
            has_table={model_id(name): name in self.live for name in held},
            tests=tuple(tests),
            findings=tuple(findings),
            waived=tuple(waived),
        )

    def test_and_publish(self, name, results, waived):
        """Returns the test that rejects the new rows, if one does."""
        chance, old = self.chance, self.live.get(name)
        bad = {test for test in TESTS[name] if chance.random() < 0.2}
        bad |= old.bad if old and name == INCREMENTAL and chance.random() < 0.8 else set()
        ways = {test: chance.choice(["override", "waiver", None, None]) for test in sorted(bad)}
        rejecting = [test for test, way in ways.items() if way is None]
        is_published = not rejecting or chance.random() < 0.15
        self.faults -= {name, *TESTS[name]}
        self.faults |= {test for test, way in ways.items() if way != "waiver"}
        for test in TESTS[name]:
            test_id, way = f"test.shop.{test}", ways.get(test)
            if way == "waiver":
                known = {"code": "failed-test", "check": DBT_TEST, "severity": "warn", "message": "", "reason": "few"}
                waived.append(Waived(node=model_id(name), related=test_id, **known))
            is_tried_live = old and not is_published and test in rejecting and chance.random() < 0.7
            results.append(
                TestResult(
                    id=test_id,
                    name=test,
                    status="pass" if test not in bad else "warn" if way else "fail",
                    nodes=(model_id(name),),
                    failures=int(test in bad),
                    allowed_because="known" if way == "override" else None,
                    unpublished=None if is_published else model_id(name),
                    live_failures=int(test in old.bad) if is_tried_live else None,
                )
            )
        if is_published:
            self.replace(name, Table(self.now, bad))
        return None if is_published else f"test.shop.{rejecting[0]}"

    def state_of(self, name):
        table = self.live.get(name)
        if table is None:
            return "missing" if name in self.stopped else "unknown"
        if table.bad or table.is_rolled_back:
            return "failing" if table.bad else "rolled-back"
        if name not in self.stopped:
            return "current"
        return "held" if any({other, *TESTS[other]} & self.faults for other in with_ancestors(name)) else "waiting"


def test_the_state_is_that_of_the_warehouse_after_every_run_of_any_history():
    met = Counter()
    for seed in range(300):
        warehouse, ledger = Warehouse(random.Random(seed)), Ledger()
        for number in range(12):
            warehouse.now += timedelta(hours=1)
            ledger.add(warehouse.roll_back() if warehouse.chance.random() < 0.2 else warehouse.build(), warehouse.now)
            if seed % 2:
                # As between two Dagster runs.
                ledger = msgspec.json.decode(msgspec.json.encode(ledger), type=Ledger)
            tables = status_of(ledger, GRAPH).tables
            for name in PARENTS:
                seen, table, where = tables[model_id(name)], warehouse.live.get(name), (seed, number, name)
                assert (seen.state, seen.built_at) == (warehouse.state_of(name), table and table.built_at), where
                assert all(f"fails the test {test}" in seen.why for test in (table.bad if table else ())), where
                if seen.state != "current" and table:
                    assert bool(seen.exposures) == (name in "abc"), where
                met[seen.state] += 1

    assert len(met) == 7
    assert min(met.values()) > 100


def ledger_of(*reports):
    ledger = Ledger()
    for hours, fields in enumerate(reports):
        ledger.add(RunReport(project="shop", target="dev", **fields), START + timedelta(hours=hours))
    return ledger


def test_a_report_of_an_earlier_release_tells_a_rejected_table_from_a_live_one():
    a = model_id("a")
    failed = (TestResult(id="test.shop.a_one", name="a_one", status="fail", nodes=(a,), failures=2),)
    rejected = ledger_of({"built": (a,)}, {"tests": failed, "held": {a: failed[0].id}})
    in_place = ledger_of({"built": (a,), "tests": failed})

    assert [status_of(ledger, GRAPH).tables[a].state for ledger in (rejected, in_place)] == ["held", "failing"]


def test_a_kill_that_is_noticed_late_does_not_undo_later_runs():
    a = model_id("a")
    ledger = ledger_of({}, {"built": (a,)})
    failed = TestResult(id="test.shop.a_one", name="a_one", status="fail", nodes=(a,), failures=2)
    ledger.add(RunReport(project="shop", target="dev", complete=False, built=(a,), tests=(failed,)), START)

    seen = status_of(ledger, GRAPH).tables[a]
    assert (seen.state, seen.built_at) == ("current", START + timedelta(hours=1))


def test_a_test_that_has_left_the_project_holds_nothing():
    a = model_id("a")
    failed = TestResult(id="test.shop.removed", name="removed", status="fail", nodes=(a,))
    ledger = ledger_of({"built": (a,)}, {"tests": (failed,), "held": {a: failed.id}})

    assert status_of(ledger, GRAPH, now=Present()).tables[a].state == "waiting"
    # A code location may not know a test that its latest run has just seen fail.
    assert status_of(ledger, GRAPH).tables[a].state == "held"


@pytest.mark.parametrize(
    ("hours_ago", "is_scheduled", "has_stopped"),
    [
        ([72, 48, 24], True, False),
        ([120, 96, 72], True, True),
        ([7, 6, 5], True, True),
        ([7, 6, 5], False, False),
        # Working days only.
        ([168, 96, 72, 70], True, False),
        ([2160, 1440, 720], True, False),
        ([2880], True, True),
        ([], False, False),
    ],
)
def test_runs_have_stopped_when_the_silence_is_long_for_their_rhythm(hours_ago, is_scheduled, has_stopped):
    times = [START - timedelta(hours=hours) for hours in hours_ago]

    assert have_stopped(times, times if is_scheduled else [], START) == has_stopped
