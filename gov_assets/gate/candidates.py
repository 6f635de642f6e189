"""The rejected rows that are kept in the candidate schemas: for how long, and what a run says about them."""

import hashlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node, Project, Relation
from gov_assets.warehouses.candidates import CandidateSchemas, KeptTable, Mark, candidate_of, with_suffix
from gov_assets.warehouses.kinds import kind_of
from gov_assets.warehouses.names import quoted, written

# Starts the window of one batch of a microbatch model. The batch's start follows.
BATCH = "batch "

_MOVES_WITH_CLOCK = re.compile(r"(?i)\b(?:now\s*\(|current_timestamp|localtimestamp|\w+_timestamp\s*\()")
_TODAY = re.compile(r"(?i)\b(?:current_date|today\s*\()")
_JINJA_CLOCK = re.compile(r"\brun_started_at\b|\bmodules\.datetime\b")


class Candidates:
    """The tables that this project has kept. Any thread may call it."""

    def __init__(self, project: Project, owner: str) -> None:
        self._project = project
        self._kind = kind_of(project.adapter)
        self.owner = owner
        self._by_node: dict[str, list[KeptTable]] = {}
        self._lock = threading.Lock()

    def of(self, node_id: str) -> list[KeptTable]:
        return list(self._by_node.get(node_id, ()))

    def take(self, found: Iterable[KeptTable], node_id: str | None = None) -> None:
        """Takes what the warehouse lists: everything, or anew for one node."""
        own = [kept for kept in found if kept.mark.owner == self.owner and node_id in (None, kept.mark.node)]
        with self._lock:
            self._by_node |= {node_id: []} if node_id else {}
            for kept in own:
                self._by_node.setdefault(kept.mark.node, []).append(kept)

    def place_of(self, live: Relation) -> Relation:
        return candidate_of(live, self._kind.fold_column_name)

    def shown(self, relation: Relation) -> str:
        """As somebody would type it."""
        fold = self._kind.fold_column_name or (str.lower if self._kind.folds_case else str)
        return ".".join(written(n, fold) if n.isidentifier() else quoted([n]) for n in relation[1:])

    def new(self, node: Node, live: Relation, windows: Sequence[str] | None = None, has_rows: bool = True) -> KeptTable:
        """Where a model's rejected rows are to be kept. With `windows`, they outlast the model's next build."""
        if windows is None:
            return KeptTable(self.place_of(live), node.materialized == "view", Mark(self.owner, node.id))
        fold = self._kind.fold_column_name or str
        name = with_suffix(live.table, fold(f"__unpublished_{datetime.now(UTC):%Y%m%d_%H%M%S}"))
        return KeptTable(
            self.place_of(live)._replace(table=name), False, Mark(self.owner, node.id, True, (*windows,), has_rows)
        )

    def covers(self, new: KeptTable) -> bool:
        """Whether a warning already stands for this gap."""
        marks = [kept.mark for kept in self.of(new.mark.node) if kept.mark.is_unpublished]
        return bool(marks) and {window for mark in marks for window in mark.windows}.issuperset(new.mark.windows)

    def drop_abandoned(self, schemas: CandidateSchemas, is_built_in_place: Callable[[str], bool]) -> None:
        """Drops the candidates that no build would replace. Unpublished rows stay even if their model is gone."""
        known = self._project.nodes.keys() | self._project.disabled.keys()
        for node_id in [key for key in self._by_node if key not in known or is_built_in_place(key)]:
            self.drop_candidate(schemas, node_id)

    def drop_candidate(self, schemas: CandidateSchemas, node_id: str) -> None:
        for kept in self.of(node_id):
            if not kept.mark.is_unpublished:
                schemas.drop_kept(kept)

    def drop_made_up(self, schemas: CandidateSchemas, node_id: str, table: Relation, windows: Sequence[str]) -> None:
        """Drops the unpublished rows that `table` makes up for: it has the same rows, or covers the same windows."""
        for kept in self.of(node_id):
            if not kept.mark.is_unpublished or kept.relation == table:
                continue
            left = tuple(window for window in kept.mark.windows if window not in windows)
            if (kept.mark.windows and not left) or _has_all_rows(schemas, table, kept):
                schemas.drop_kept(kept)
                self._replace(kept, [])
            elif left != kept.mark.windows:
                schemas.mark(narrowed := kept._replace(mark=replace(kept.mark, windows=left)))
                self._replace(kept, [narrowed])
            schemas.commit()

    def add(self, kept: KeptTable) -> None:
        self._replace(kept, [kept])

    def _replace(self, old: KeptTable, new: list[KeptTable]) -> None:
        with self._lock:
            self._by_node[old.mark.node] = [k for k in self.of(old.mark.node) if k.relation != old.relation] + new

    def findings(self, node_ids: Iterable[str]) -> Iterator[Finding]:
        for node_id in sorted(self._by_node.keys() & node_ids):
            saved = (kept for kept in self.of(node_id) if kept.mark.is_unpublished)
            yield from (_unpublished(self._project.nodes[node_id], kept, self.shown(kept.relation)) for kept in saved)


def _has_all_rows(schemas: CandidateSchemas, table: Relation, kept: KeptTable) -> bool:
    try:
        return schemas.holds_all_rows(table, of=kept.relation)
    except GovError:
        # The columns have changed since.
        schemas.rollback()
        return False


def _unpublished(node: Node, kept: KeptTable, name: str) -> Finding:
    batches = [w.removeprefix(BATCH) for w in kept.mark.windows if w.startswith(BATCH)]
    where = f"The rejected rows are in {name}." if kept.mark.has_rows else f"The empty table {name} marks the gap."
    if kept.mark.is_whole_table:
        where = f"{name} is the whole table with that increment, so it also has the rows that are live."
    message = f"An increment of {node.label} was rejected, and later runs may not bring its rows. {where}"
    remedy = (
        f"correct the data and build that increment again, or insert the rows that you want from {name} into "
        f"{node.schema}.{node.relation.table}. Then run `drop table {name}`."
    )
    if batches:
        starts = min(batches) if len(batches) == 1 else f"{min(batches)} to {max(batches)}"
        message = f"The batches of {node.label} that start at {starts} were not published. {where}"
        remedy = (
            "correct the data, and build those batches again with --event-time-start and --event-time-end. "
            f"To do without them, run `drop table {name}`."
        )
    return finding("unpublished-rows", node.id, message, remedy, severity="warn", related=name)


def window_of(node: Node, variables: Mapping[str, Any], today: Callable[[], str]) -> list[str]:
    """Names the period that the increment selects, if its SQL shows one. Equal names mean the same period.

    The same SQL alone proves nothing: `select * from todays_load` gives other rows every day.
    """
    sql = node.compiled_sql or ""
    conditions = "".join(re.split(r"(?i)\bwhere\b", sql, maxsplit=1)[1:])
    given = (str(value) for value in variables.values())
    has_dated_var = any(value in conditions and re.search(r"\d", value) for value in given)
    has_jinja_date = _JINJA_CLOCK.search(node.raw_sql) and re.search(r"\d{4}-?\d\d-?\d\d", conditions)
    if _MOVES_WITH_CLOCK.search(conditions) or not (has_dated_var or has_jinja_date or _TODAY.search(conditions)):
        return []
    day = today() if _TODAY.search(conditions) else ""
    return [hashlib.sha256(f"{day} {' '.join(conditions.split())}".encode()).hexdigest()[:16]]
