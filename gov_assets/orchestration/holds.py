"""The notice on the page of a held asset, and its check `publishing`. Both last until the hold has ended."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from dagster import AssetCheckKey, AssetCheckResult, AssetKey, AssetObservation, MetadataValue, OpExecutionContext
from msgspec import Struct
from msgspec.structs import replace

from gov_assets.checks import publishing
from gov_assets.checks.freshness import how_to_pass
from gov_assets.model.finding import PUBLISHING, SOURCE_FRESHNESS, Finding
from gov_assets.model.run import RunReport, unpublished
from gov_assets.model.wording import count, few
from gov_assets.orchestration.checks import check_result
from gov_assets.orchestration.memory import StoredSet
from gov_assets.orchestration.partitions import RunPartitions, Span, names_of
from gov_assets.orchestration.specs import Specs
from gov_assets.report import markdown
from gov_assets.report.run import held_because
from gov_assets.report.wording import one_line

# A database index takes no more than some 2,700 bytes.
_LONGEST_TEXT = 400
_OLD_TABLE = "Readers still see its previous table, if it has one."
_FOUND_BY_BUILDING = {*publishing.CODES, "unpublished-partition"}


class Hold(Struct, frozen=True, kw_only=True, omit_defaults=True):
    asset: tuple[str, ...]
    span: Span | None = None
    target: str
    since: datetime
    why: str
    readers_see: str = _OLD_TABLE
    remedy: str
    # The node or test at fault, the asset on whose page that shows, and its finding's check and code.
    cause: str
    cause_asset: tuple[str, ...] = ()
    check: str = ""
    code: str = ""


class Holds:
    """`specs` are those that the run has selected."""

    def __init__(self, context: OpExecutionContext, specs: Specs) -> None:
        self._specs = specs
        self._partitions = RunPartitions.of(context, specs)
        self._stored = StoredSet(context.instance, f"holds_v1_{specs.project.name}", Hold)
        self._holds: dict[AssetKey, list[Hold]] = {}
        self._read()

    def _read(self) -> None:
        self._holds = {}
        for hold in self._stored.read():
            self._holds.setdefault(AssetKey(hold.asset), []).append(hold)

    def of(self, key: AssetKey) -> Sequence[Hold]:
        return self._holds.get(key, ())

    def built(self, node_id: str) -> Iterator[AssetObservation]:
        key = self._specs.keys[node_id]
        yield from self._set(key, self._outside_this_run(node_id), "No longer held.")

    def ended(self, report: RunReport) -> Iterator[AssetObservation]:
        """Records what this run has held, and releases what an earlier run held for a cause that is gone."""
        self._read()
        keys, now = self._specs.keys, datetime.now(UTC).replace(microsecond=0)
        tried = {keys[key]: key for key in sorted(unpublished(report)) if keys.get(key) in self._specs.node_by_asset}
        for node_id in report.built:
            yield from self.built(node_id) if node_id in keys else ()
        is_gone = _Causes(report, self._partitions, builds=bool(self._specs.assets)).is_gone
        for key in sorted(self._holds.keys() - tried.keys()):
            standing = [hold for hold in self._holds[key] if not is_gone(hold)]
            yield from self._set(key, standing, "No longer held: the cause is gone. It has not been built since.")
        reasons = held_because(report, self._specs.project.label)
        for key, node_id in tried.items():
            others = self._outside_this_run(node_id)
            since = min((hold.since for hold in self.of(key) if hold not in others), default=now)
            hold = self._hold(report, node_id, reasons.get(node_id), since)
            new = [replace(hold, span=span) for span in self._partitions.of_node(node_id)] or [hold]
            yield from self._set(key, [*others, *new], "")

    def result(self, key: AssetKey, is_built: bool, only_warns: bool) -> AssetCheckResult:
        """A partition that is built passes, whatever holds the others."""
        check, holds = AssetCheckKey(key, PUBLISHING), self.of(key)
        if is_built or not holds:
            return check_result(check, True, False, {}, markdown.escape(_heading(holds)) if holds else None)
        hold, since = holds[-1], f"{_since(holds):%Y-%m-%d %H:%M} UTC"
        rows = [("Why", hold.why), ("Since", since), ("Data", hold.readers_see), ("Remedy", hold.remedy)]
        table = markdown.table(("Held", markdown.escape(_partitions(holds))), rows)
        return check_result(check, False, only_warns, {"held_by": _link(hold)}, table)

    def _outside_this_run(self, node_id: str) -> list[Hold]:
        holds = self.of(self._specs.keys[node_id]) if self._partitions.of_node(node_id) else ()
        return [replace(hold, span=rest) for hold in holds if hold.span for rest in self._partitions.rest_of(hold.span)]

    def _set(self, key: AssetKey, holds: list[Hold], if_none: str) -> Iterator[AssetObservation]:
        """An asset's page shows its latest observation, so an empty one takes the notice away."""
        before = self.of(key)
        if holds != list(before):
            self._stored.change(add=holds, remove=before)
            self._holds[key] = holds
            yield AssetObservation(key, _heading(holds) if holds else if_none, _metadata(holds) if holds else {})

    def _hold(self, report: RunReport, node_id: str, reason: str | None, since: datetime) -> Hold:
        cause, keys, label = report.held.get(node_id, node_id), self._specs.keys, self._specs.project.label
        item = next((item for item in report.findings if item.node == cause and item.severity == "error"), None)
        test = next((test for test in report.tests if test.id == cause), None)
        readers_see, reason = _OLD_TABLE, reason or "failed in dbt"
        if item:
            why, remedy = f"{reason}. {item.message}", item.help
        elif test:
            rows = f" on {count(test.failures, 'row')}" if test.failures else ""
            why = f"The test {test.name} on {few(map(label, test.nodes[:1]))} failed{rows}."
            can_pass = f", or {how_to_pass('failed', test.name)}" if test.id.startswith("test.") else "."
            remedy = f"correct the data or the model and build again{can_pass}"
            if node_id in test.nodes and test.what_is_live:
                readers_see = test.what_is_live
        else:
            why, remedy = f"{reason}.", f"correct what dbt says of {label(cause)} in the run's log, and build again."
        shown_on = next(filter(keys.__contains__, (cause, *(test.nodes if test else ()))), None)
        return Hold(
            asset=tuple(keys[node_id].path),
            target=report.target,
            since=since,
            why=_short(why),
            readers_see=_short(readers_see),
            remedy=_short(remedy),
            cause=item.related if item and item.related and item.code == "failed-test" else cause,
            cause_asset=tuple(keys[shown_on].path) if shown_on else (),
            check=item.check if item else "",
            code=item.code if item else "",
        )


class _Causes:
    """What a run shows of the causes of earlier holds."""

    def __init__(self, report: RunReport, partitions: RunPartitions, builds: bool) -> None:
        self._report = report
        self._partitions = partitions
        self._builds = builds
        self._built = set(report.built)
        passed = {test.id for test in report.tests if test.status in ("pass", "warn") and not test.allowed_because}
        self._passed = passed - set(report.failing_elsewhere)

    def is_gone(self, hold: Hold) -> bool:
        report = self._report
        if hold.target != report.target or _has_code(report.findings, hold):
            return False
        if hold.cause in self._passed:
            return True
        if hold.cause in self._built:
            is_about_code = hold.code not in ("", "unpublished-partition")
            spans = self._partitions.of_node(hold.cause)
            return is_about_code or not (hold.span and spans and self._partitions.rest_of(hold.span))
        # A build judges an unselected model by its old table, and only publishing finds the faults of publishing.
        can_tell = hold.check == SOURCE_FRESHNESS or not (self._builds or hold.code in _FOUND_BY_BUILDING)
        return can_tell and hold.cause in report.evaluated.get(hold.check, ())


def _has_code(findings: Iterable[Finding], hold: Hold) -> bool:
    return any((item.node, item.code) == (hold.cause, hold.code) for item in findings)


def _short(text: str) -> str:
    return textwrap.shorten(one_line(text), _LONGEST_TEXT, placeholder=" …")


def _link(hold: Hold) -> Any:
    return MetadataValue.asset(AssetKey(hold.cause_asset)) if hold.cause_asset else hold.cause


def _since(holds: Sequence[Hold]) -> datetime:
    return min(hold.since for hold in holds)


def _partitions(holds: Sequence[Hold]) -> str:
    return names_of([hold.span for hold in holds if hold.span])


def _heading(holds: Sequence[Hold]) -> str:
    partitions = _partitions(holds)
    return f"Held{f' for {partitions}' if partitions else ''}: {holds[-1].why}"


def _metadata(holds: Sequence[Hold]) -> dict[str, Any]:
    hold, partitions = holds[-1], _partitions(holds)
    return {
        "not_built": hold.why,
        "held_by": _link(hold),
        "held_since": MetadataValue.timestamp(_since(holds)),
        "readers_see": hold.readers_see,
        "remedy": hold.remedy,
    } | ({"held_partitions": partitions} if partitions else {})
