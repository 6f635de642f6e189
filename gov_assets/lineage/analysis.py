"""The lineage of one node: what its own table holds, and what its statements put elsewhere."""

import re
from collections.abc import Callable, Set

from msgspec.structs import replace

from gov_assets.lineage.deep import with_room
from gov_assets.lineage.follower import Follower
from gov_assets.lineage.layouts import layout_of, table_row
from gov_assets.lineage.pasted import with_pasted_apart
from gov_assets.lineage.pieces import Piece
from gov_assets.lineage.queries import query
from gov_assets.lineage.result import FieldRef, Known, Layout, NodeLineage
from gov_assets.lineage.script import Script
from gov_assets.lineage.stated import stated_row
from gov_assets.lineage.summary import approximate, named, summary
from gov_assets.lineage.tables import completed, own_row, shared_row
from gov_assets.lineage.values import (
    CLEAN,
    SURPRISES,
    Row,
    Sources,
    Unsupported,
    Value,
    doubt,
    fields_in,
    merge_by_name,
    side_by_side,
    sources,
    sources_of,
    tainted,
    tainted_row,
)
from gov_assets.model.project import UNKNOWN_WORD
from gov_assets.model.table import LiveTable

_TOO_DEEP = "its SQL is nested too deeply"


def analyse(script: Script, live: LiveTable | None, table: Callable[[str], Row], keeps_rows: bool) -> NodeLineage:
    """Without `keeps_rows`, the node has no table of its own, as with a project's hook."""

    def attempt() -> NodeLineage:
        analysis = Analysis(script, live, table)
        return analysis.result() if keeps_rows else analysis.side_effects()

    lineage = attempt()
    return with_room(attempt) if lineage.problem == _TOO_DEEP else lineage


class Analysis:
    def __init__(self, script: Script, live: LiveTable | None, table: Callable[[str], Row]) -> None:
        self.script = script
        self.node = script.node
        self.adapter = script.project.adapter
        self.live = live
        self.table = table
        self.selected: Layout | None = None
        self.old_columns: tuple[str, ...] = ()
        self._follower = Follower(script, live, table)

    def side_effects(self) -> NodeLineage:
        self._follower.prepare([*self.script.hooks, *self.script.renderings])
        return NodeLineage(
            copies=self._follower.all_copies(), unseen=self._follower.unseen(), samples=self._follower.samples
        )

    def result(self) -> NodeLineage:
        row, problem = self._attempt()
        names = self._follower.pasting.in_names(row) if self._follower.pasting else {}
        stated = self.node.meta.get("lineage")
        lineage = with_pasted_apart(summary(self.node.id, row))
        pasted = lineage.pasted
        # Other tools use the key for a word or a list, which only matters where a mapping is needed.
        if isinstance(stated, dict) or (stated is not None and (problem or lineage.doubts)):
            try:
                parents = [self.script.project.nodes[node_id] for node_id in self.script.names.reads]
                row = merge_by_name(row, stated_row(stated, parents, self.table), structs_by_name=True)
                lineage, problem = replace(summary(self.node.id, self._completed(row)), doubts={}), None
            except Unsupported as error:
                problem = str(error)
        others = self.script.names.reads
        keys = frozenset(
            ref for ref in sources_of(self._follower.keys) if isinstance(ref, FieldRef) and ref.node in others
        )
        lineage = replace(
            lineage, selected=self.selected, keys=keys, problem=problem, pasted=pasted, pasted_names=names
        )
        lineage = replace(lineage, old_columns=self.old_columns, samples=self._follower.samples)
        lineage = _with_disabled_apart(lineage, self.script.names.disabled_reads.keys())
        return replace(lineage, copies=self._follower.all_copies(), unseen=self._follower.unseen())

    def _attempt(self) -> tuple[Row, str | None]:
        try:
            # Pre-hooks and the SQL header may fill tables and variables that the model reads.
            self._follower.prepare(self.script.hooks)
            row = own_row(self.node, self.live, self.adapter) if self.node.kind == "seed" else self._built()
            return self._with_old_columns(self._after_hooks(row)), None
        except Unsupported as error:
            problem = str(error)
        except RecursionError:
            problem = _TOO_DEEP
        except SURPRISES:
            problem = "its SQL holds a construct that is not understood"
        self.selected = None
        self._follower.follow(
            [p for p in self.script.renderings if len(p.statements) > 1 or any(s.calls for s in p.statements)]
        )
        return own_row(self.node, self.live, self.adapter), problem

    def _built(self) -> Row:
        """All renderings together. Those that read the node's own table need the others' columns first."""
        if self.node.materialized == "copy" and self.node.parents:
            # Its SQL is only a list of the tables to copy.
            return self._together([self.table(parent) for parent in self.node.parents])
        pieces = self.script.renderings
        if not pieces:
            raise Unsupported("it has no compiled SQL")
        rereading = [piece for piece in pieces if self.node.id in piece.reads]
        rows = {id(piece): self._rendered(piece) for piece in pieces if self.node.id not in piece.reads}
        if rereading:
            self._set_own(self._together(list(rows.values()) or [self._rendered(piece) for piece in rereading]))
            rows |= {id(piece): self._rendered(piece) for piece in rereading}
        if self.node.compiled_sql is not None:
            self.selected = layout_of(rows[id(pieces[0])])
        return self._together(list(rows.values()))

    def _together(self, rows: list[Row]) -> Row:
        if added := self.node.snapshot_columns:
            key, time = (_named_in(sql, rows) for sql in (self.node.snapshot_key, self.node.snapshot_time))
            rows = [*rows, Row(added, [key | time, time, time, time, CLEAN][: len(added)])]
        return self._completed(shared_row(rows, is_whole=True))

    def _completed(self, row: Row) -> Row:
        return completed(row, self.node, self.live, self.adapter)

    def _set_own(self, row: Row) -> None:
        self._follower.own = table_row(layout_of(row), self.node.id, may_be_stale=True)

    def _rendered(self, piece: Piece) -> Row:
        if piece.problem or not piece.statements or not piece.statements[-1].tree:
            raise Unsupported(piece.problem or ("it is no query" if piece.sql.strip() else "its SQL is empty"))
        self._follower.start(piece)
        for statement in piece.statements[:-1]:
            self._follower.run(statement, piece)
        # `--empty` and many a CI target take the rows out of a model's SQL, and its tags have to be right all the same.
        row = named(query(piece.statements[-1].tree, self._follower.scope(piece, heeds_no_rows=False)), self.adapter)
        self._follower.pass_arguments(piece.statements[-1], piece)
        unseen = doubt(
            "it defines a function that reads a table", *map(self._follower.defined, self.script.unseen_routines)
        )
        row = tainted_row(row, self._follower.block(piece).loose | unseen)
        return approximate(row) if self.node.is_approximate or UNKNOWN_WORD in "".join(row.names).lower() else row

    def _after_hooks(self, row: Row) -> Row:
        for hook in self.script.hooks:
            # The other branch of an incremental model may not rename the column, and a pre-hook meets the old table.
            is_certain = hook not in self.script.setup and self.node.materialized != "incremental"
            self._set_own(row)
            self._follower.start(hook)
            for statement in hook.statements:
                self._set_own(row)
                new = self._follower.run(statement, hook)
                if new and statement.step.renames and is_certain:
                    row = _renamed(row, FieldRef(self.node.id, statement.step.renames), new)
                elif new:
                    row = merge_by_name(row, new, structs_by_name=True)
        return row

    def _with_old_columns(self, row: Row) -> Row:
        if not (self.live and self.node.keeps_old_columns and row.known is Known.FULLY):
            return row
        self.old_columns = tuple(c.name for c in self.live.columns if c.name.lower() not in row.index)
        old = own_row(self.node, self.live, self.adapter).without(row.index.keys())
        return side_by_side([row, Row(old.names, old.values)]) if self.old_columns else row


def _named_in(sql: str, rows: list[Row]) -> Sources:
    """The columns that an expression in a snapshot's config mentions."""
    words = set(re.findall(r"\w+", sql.lower()))
    return sources_of(value for row in rows for name, value in row.items() if name.lower() in words)


def _with_disabled_apart(lineage: NodeLineage, disabled: Set[str]) -> NodeLineage:
    """Those who read `inputs` expect nodes of the project there."""
    if not disabled:
        return lineage
    taken = {path: frozenset(ref for ref in refs if ref.node in disabled) for path, refs in lineage.inputs.items()}
    inputs = {path: refs - taken[path] for path, refs in lineage.inputs.items()}
    return replace(lineage, inputs=inputs, disabled_inputs={path: refs for path, refs in taken.items() if refs})


def _renamed(row: Row, old: FieldRef, new: Row) -> Row:
    """Whatever was taken from the column under its old name keeps its origin."""
    origin = row.find(old.path) or CLEAN

    def with_origin(value: Value) -> Value:
        is_taken = any(
            ref.node == old.node and ref.path.lower() == old.path.lower() for ref in fields_in(sources(value))
        )
        return tainted(value, sources(origin)) if is_taken else value

    row = merge_by_name(row.without({old.path.lower()}), new, structs_by_name=True)
    return Row(row.names, list(map(with_origin, row.values)), row.rests)
