"""The notice on the page of a held asset, and its check `publishing`. Both last until the hold has ended."""

import textwrap
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from dagster import AssetCheckKey, AssetCheckResult, AssetKey, AssetObservation, MetadataValue, OpExecutionContext
from msgspec import Struct
from msgspec.structs import replace

from gov_assets.model.finding import PUBLISHING
from gov_assets.model.run import RunReport, unpublished
from gov_assets.model.table_status import Cause, ReadersSee
from gov_assets.model.wording import few, moment
from gov_assets.orchestration.defining.specs import Specs
from gov_assets.orchestration.running.checks import check_result
from gov_assets.orchestration.running.partitions import RunPartitions, Span, names_of
from gov_assets.orchestration.storage.memory import StoredSet
from gov_assets.report import markdown
from gov_assets.report.wording import one_line

# A database index takes no more than some 2,700 bytes.
_LONGEST_TEXT = 400
_CAUSES_LISTED = 20
_NAMES_LISTED = 20


class Hold(Struct, frozen=True, kw_only=True, omit_defaults=True):
    asset: tuple[str, ...]
    span: Span | None = None
    target: str
    since: datetime
    why: str
    readers_see: str = ""
    remedy: str
    # The node or test at fault, and the asset on whose page that shows.
    cause: str
    cause_asset: tuple[str, ...] = ()


class Holds:
    """`specs` are those that the run has selected."""

    def __init__(self, context: OpExecutionContext, specs: Specs) -> None:
        self._specs = specs
        self._partitions = RunPartitions.of(context, specs)
        self._stored = StoredSet(context.instance, f"holds_v1_{specs.project.name}", Hold)
        self._holds: dict[AssetKey, list[Hold]] = {}
        # What readers see, once the run has ended. The stored holds have only a short form of it.
        self._seen: dict[AssetKey, ReadersSee] = {}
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
        self._seen = {keys[node_id]: seen for node_id, seen in report.readers_see.items() if node_id in keys}
        for key in sorted(self._holds.keys() & self._seen.keys() - tried.keys()):
            seen = self._seen[key]
            # The hold of one partition keeps its own cause.
            standing = [
                hold if hold.span or hold.target != report.target else self._hold(key, hold.target, hold.since)
                for hold in self._holds[key]
                if hold.target != report.target or seen.is_held
            ]
            yield from self._set(key, standing, f"No longer held. {seen.why}")
        for key, node_id in tried.items():
            others = self._outside_this_run(node_id)
            since = min((hold.since for hold in self.of(key) if hold not in others), default=now)
            hold = self._hold(key, report.target, since)
            new = [replace(hold, span=span) for span in self._partitions.of_node(node_id)] or [hold]
            yield from self._set(key, [*others, *new], "")

    def result(self, key: AssetKey, is_built: bool, only_warns: bool) -> AssetCheckResult:
        """A partition that is built passes, whatever holds the others."""
        check, holds = AssetCheckKey(key, PUBLISHING), self.of(key)
        if is_built or not holds:
            says = _heading(holds) if holds else self._seen[key].why if key in self._seen else None
            return check_result(check, True, False, {}, says and markdown.escape(says))
        rows = [(title, text) for title, _, text in self._notice(key)]
        rows.insert(sum(title == "Why" for title, _ in rows), ("Since", moment(_since(holds))))
        table = markdown.table(("Held", markdown.escape(_partitions(holds))), rows)
        return check_result(check, False, only_warns, {"held_by": _link(holds[-1])}, table)

    def _notice(self, key: AssetKey) -> Iterator[tuple[str, str, str]]:
        """Each line with its title in the check, and its key in the observation's metadata."""
        hold, seen, label = self.of(key)[-1], self._seen.get(key), self._specs.project.label
        if seen is None or not seen.causes:
            yield from (("Why", "not_built", hold.why), ("Data", "readers_see", hold.readers_see))
            yield "Remedy", "remedy", hold.remedy
            return
        causes = seen.causes[:_CAUSES_LISTED]
        yield from (("Why", "not_built", self._why(key, cause)) for cause in causes)
        yield "Data", "readers_see", seen.why
        for detail in dict.fromkeys(cause.detail for cause in causes if cause.detail and self._is_own(key, cause)):
            yield "New rows", "new_rows", detail
        if seen.holds:
            yield "Holds", "holds", few(map(label, seen.holds), _NAMES_LISTED)
        if seen.exposures:
            yield "Exposures", "exposures", few(map(label, seen.exposures), _NAMES_LISTED)
        yield from (("Remedy", "remedy", text) for text in dict.fromkeys(cause.help for cause in causes) if text)

    def _is_own(self, key: AssetKey, cause: Cause) -> bool:
        return self._specs.keys.get(cause.node) == key

    def _why(self, key: AssetKey, cause: Cause) -> str:
        if self._is_own(key, cause):
            return f"{cause.code}. {cause.sentence}" if cause.kind == "finding" else cause.sentence
        code = f" ({cause.code})" if cause.kind == "finding" else ""
        return f"held by {self._specs.project.label(cause.node)}{code}. {cause.sentence}"

    def _outside_this_run(self, node_id: str) -> list[Hold]:
        holds = self.of(self._specs.keys[node_id]) if self._partitions.of_node(node_id) else ()
        return [replace(hold, span=rest) for hold in holds if hold.span for rest in self._partitions.rest_of(hold.span)]

    def _set(self, key: AssetKey, holds: list[Hold], if_none: str) -> Iterator[AssetObservation]:
        """An asset's page shows its latest observation, so an empty one takes the notice away."""
        before = self.of(key)
        if holds != list(before):
            self._stored.change(add=holds, remove=before)
            self._holds[key] = holds
            yield AssetObservation(key, _heading(holds) if holds else if_none, self._metadata(key) if holds else {})

    def _metadata(self, key: AssetKey) -> dict[str, Any]:
        holds, lines = self.of(key), dict[str, list[str]]()
        for _, name, text in self._notice(key):
            lines.setdefault(name, []).append(text)
        return (
            {name: "\n".join(texts) for name, texts in lines.items()}
            | {"held_by": _link(holds[-1]), "held_since": MetadataValue.timestamp(_since(holds))}
            | ({"held_partitions": partitions} if (partitions := _partitions(holds)) else {})
        )

    def _hold(self, key: AssetKey, target: str, since: datetime) -> Hold:
        seen = self._seen.get(key)
        causes = seen.causes if seen else ()
        shown_on = self._specs.keys.get(causes[0].node) if causes else key
        return Hold(
            asset=tuple(key.path),
            target=target,
            since=since,
            why=_short(" ".join(self._why(key, cause) for cause in causes) or "The run's log says why."),
            readers_see=_short(seen.why if seen else ""),
            remedy=_short(causes[0].help if causes else ""),
            cause=causes[0].id if causes else "",
            cause_asset=tuple(shown_on.path) if shown_on else (),
        )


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
