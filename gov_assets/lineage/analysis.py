"""The lineage of one node: what its own table holds, and what its statements put elsewhere."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace
from sqlglot import exp

from gov_assets.lineage.deep import with_room
from gov_assets.lineage.layouts import layout_of, table_row
from gov_assets.lineage.names import Name
from gov_assets.lineage.pasted import Pasting, with_pasted_apart
from gov_assets.lineage.queries import query, with_ctes
from gov_assets.lineage.reads import mention_of
from gov_assets.lineage.result import Copy, FieldRef, Layout, NodeLineage
from gov_assets.lineage.scope import Context, Scope
from gov_assets.lineage.script import Piece, Script
from gov_assets.lineage.stated import stated_row
from gov_assets.lineage.summary import approximate, named, summary
from gov_assets.lineage.tables import completed, own_row, shared_row
from gov_assets.lineage.values import (
    CLEAN,
    FOREIGN,
    Rest,
    Row,
    Sources,
    Unsupported,
    Value,
    doubt,
    fields_in,
    merge,
    merge_by_name,
    sources_of,
)
from gov_assets.lineage.writes import target_of, updates_on_conflict, variables_set, written
from gov_assets.model.project import UNKNOWN_WORD
from gov_assets.model.table import LiveTable

_TOO_DEEP = "its SQL is nested too deeply"
# A tree of a form that no rule expects. That is a finding, not the end of the whole check.
_SURPRISES = (AttributeError, LookupError, TypeError, ValueError)
_NOT_UNDERSTOOD = (Unsupported, RecursionError, *_SURPRISES)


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
        # The node's own table, as `{{ this }}` finds it.
        self.own: Row | None = None
        # Tables and variables that the node's own statements fill.
        self.scratch: dict[Name, Row] = {}
        self.variables: dict[str, Value] = {}
        self.keys: list[Sources] = []
        self.selected: Layout | None = None
        # By the `id` of each statement that was understood. A later pass over it knows more.
        self.copies: dict[int, Copy] = {}
        self.followed: dict[int, dict[int, Name]] = {}
        self.pasting = Pasting(script.code) if script.queries else None

    def side_effects(self) -> NodeLineage:
        self._prepare([*self.script.hooks, *self.script.renderings])
        return NodeLineage(copies=self._copies(), unseen=self._unseen())

    def result(self) -> NodeLineage:
        row, problem = self._attempt()
        names = self.pasting.in_names(row) if self.pasting else {}
        stated = self.node.meta.get("lineage")
        lineage = with_pasted_apart(summary(self.node.id, row))
        pasted = lineage.pasted
        # Other tools use the key for a word or a list, which only matters where a mapping is needed.
        if isinstance(stated, dict) or (stated is not None and (problem or lineage.doubts)):
            try:
                parents = [self.script.project.nodes[node_id] for node_id in self.script.reads]
                row = merge_by_name(row, stated_row(stated, parents, self.table), structs_by_name=True)
                lineage, problem = replace(summary(self.node.id, self._completed(row)), doubts={}), None
            except Unsupported as error:
                problem = str(error)
        keys = frozenset(ref for ref in sources_of(self.keys) if isinstance(ref, FieldRef) and ref.node != self.node.id)
        lineage = replace(
            lineage, selected=self.selected, keys=keys, problem=problem, pasted=pasted, pasted_names=names
        )
        return replace(lineage, copies=self._copies(), unseen=self._unseen()) if self.script.has_others else lineage

    def _attempt(self) -> tuple[Row, str | None]:
        try:
            # Pre-hooks and the SQL header may fill tables and variables that the model reads.
            self._prepare(self.script.hooks)
            row = own_row(self.node, self.live, self.adapter) if self.node.kind == "seed" else self._built()
            return self._after_hooks(row), None
        except Unsupported as error:
            problem = str(error)
        except RecursionError:
            problem = _TOO_DEEP
        except _SURPRISES:
            problem = "its SQL holds a construct that is not understood"
        self.selected = None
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
        self.own = table_row(layout_of(row), self.node.id, may_be_stale=True)

    def _rendered(self, piece: Piece) -> Row:
        if piece.problem or not piece.statements:
            raise Unsupported(piece.problem or "its SQL is empty")
        *before, last = piece.statements
        for statement in before:
            self._run(statement, piece)
        row = named(query(last, self._scope(piece)), self.adapter)
        return approximate(row) if self.node.is_approximate or UNKNOWN_WORD in "".join(row.names).lower() else row

    def _follow(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            for statement in piece.statements:
                with suppress(*_NOT_UNDERSTOOD):
                    self._run(statement, piece)

    def _prepare(self, pieces: list[Piece]) -> None:
        """A query may read what a statement has made, and a later statement may hold what the query gave."""
        self._follow(pieces)
        if self.pasting:
            for fetched, piece in self.script.queries:
                self.pasting.add(fetched, self._answer(piece))
            self._follow(pieces)

    def _answer(self, piece: Piece) -> Row:
        """What a query gives to Jinja."""
        try:
            return query(piece.statements[-1], self._scope(piece))
        except _NOT_UNDERSTOOD:
            return Row(rests=(Rest(extra=sources_of(map(self._row, piece.reads))),))

    def _unseen(self) -> frozenset[FieldRef]:
        if self.script.queries:
            return frozenset()
        asking = (hook for hook in self.script.hooks if hook.statements and isinstance(hook.statements[-1], exp.Query))
        return fields_in(sources_of(map(self._answer, asking)))

    def _copies(self) -> tuple[Copy, ...]:
        copies = list(self.copies.values())
        for piece in (*self.script.hooks, *self.script.renderings):
            text = piece.sql.lower() if piece.fills else ""
            in_sight: list[Value] = [row for name, row in self.scratch.items() if name[-1].lower() in text]
            in_sight += [value for name, value in self.variables.items() if name in text]
            followed = self.followed.get(id(piece), {})
            # A table counts as followed only if every statement that may fill it was.
            missed = [s for s in piece.statements if id(s) not in followed and (target_of(s) or exported(s))]
            names = () if missed or piece.has_unparsed_effects else followed.values()
            copies += unfollowed(piece, names, in_sight)
        return tuple(copies)

    def _after_hooks(self, row: Row) -> Row:
        for hook in self.script.hooks:
            self._set_own(row)
            try:
                row = self._after_hook(row, hook)
            except Unsupported:
                read = [self.table(node_id) for node_id in sorted(hook.reads) if node_id != self.node.id]
                if read and self.script.may_reach_model(hook):
                    unsure = doubt("a hook that is not understood may write into it", *read)
                    row = Row(row.names, row.values, (*row.rests, Rest(extra=unsure)))
        return row

    def _after_hook(self, row: Row, hook: Piece) -> Row:
        if hook.problem:
            raise Unsupported(hook.problem)
        for statement in hook.statements:
            if new := self._run(statement, hook):
                row = merge_by_name(row, new, structs_by_name=True)
        return row

    def _run(self, statement: exp.Expr, piece: Piece) -> Row | None:
        """What a statement puts into the node's own table. Other tables and variables are kept for later ones."""
        if target := target_of(statement):
            row = self._write(statement, target, piece)
            table = self.script.index.name(mention_of(target, self.adapter).parts)
            self.followed.setdefault(id(piece), {})[id(statement)] = table
            return row
        if (rows := exported(statement)) is not None:
            self._note_copy(statement, "", query(rows, self._scope(piece)))
            self.followed.setdefault(id(piece), {})[id(statement)] = ()
            return None
        if isinstance(statement, exp.Declare | exp.Set):
            for name, value in variables_set(statement, self._scope(piece)):
                self.variables[name] = merge(self.variables.get(name, value), value, by_name=True)
        elif not isinstance(statement, exp.Query | exp.Delete) and self._reads_nodes(statement):
            raise Unsupported("it is a script that reads tables in a statement that is not understood")
        return None

    def _reads_nodes(self, statement: exp.Expr) -> bool:
        return any(self.script.tables[id(item)][1] for item in statement.walk() if id(item) in self.script.tables)

    def _write(self, statement: exp.Expr, target: exp.Table, piece: Piece) -> Row | None:
        mention = mention_of(target, self.adapter)
        holders = self.script.resolve(mention)
        if self.node.id in holders:
            return named(written(statement, target, self._row(self.node.id), self._scope(piece)), self.adapter)
        name = self.script.index.name(mention.parts)
        existing = self.scratch.get(name, FOREIGN)
        new = written(statement, target, existing, self._scope(piece))
        self.scratch[name] = new if isinstance(statement, exp.Create) else merge_by_name(existing, new, True)
        if name in piece.fills:
            # Making a table anew drops the tags that it had.
            kept = () if isinstance(statement, exp.Create) else holders
            if is_by_position(statement):
                new = query(statement.expression, with_ctes(statement, self._scope(piece)))
            self._note_copy(statement, piece.fills[name], new, kept)
        return None

    def _note_copy(self, statement: exp.Expr, table: str, row: Row, holders: tuple[str, ...] = ()) -> None:
        if self.pasting and (in_names := sources_of(self.pasting.in_names(row).values())):
            row = Row(row.names, row.values, (*row.rests, Rest(extra=in_names)))
        self.copies[id(statement)] = copy_of(table, row, holders, is_by_position(statement))

    def _scope(self, piece: Piece) -> Scope:
        by_pattern = self.adapter == "duckdb" and "columns" in piece.sql.lower()
        literal = self.pasting.in_text if self.pasting else None
        scope = Scope(Context(self.adapter, self._read, query, by_pattern, self.keys, literal))
        scope.variables = self.variables
        return scope

    def _read(self, item: exp.Expr) -> Row | None:
        if id(item) not in self.script.tables:
            return None
        name, nodes = self.script.tables[id(item)]
        rows = [self._row(node_id) for node_id in nodes] + ([self.scratch[name]] if name in self.scratch else [])
        return shared_row(rows, is_whole=not name[-1].endswith("*")) if rows else FOREIGN

    def _row(self, node_id: str) -> Row:
        if node_id != self.node.id:
            return self.table(node_id)
        return self.own or own_row(self.node, self.live, self.adapter)


def _named_in(sql: str, rows: list[Row]) -> Sources:
    """The columns that an expression in a snapshot's config mentions."""
    words = set(re.findall(r"\w+", sql.lower()))
    return sources_of(value for row in rows for name, value in row.items() if name.lower() in words)


def copy_of(table: str, row: Row, holders: tuple[str, ...] = (), is_by_position: bool = False) -> Copy:
    numbered = Row([name or f"column {n}" for n, name in enumerate(row.names, 1)], row.values, row.rests)
    traced = summary("", numbered)
    fields: dict[str, frozenset[FieldRef]] = dict(traced.inputs)
    for path, doubts in traced.doubts.items():
        fields[path] = fields.get(path, frozenset()).union(*(doubt.fields for doubt in doubts))
    whole = tuple(dict.fromkeys(rest.node for rest in row.rests if rest.node and not rest.known))
    return Copy(table, fields, holders=holders, is_by_position=is_by_position, starred=whole)


def unfollowed(piece: Piece, followed: Iterable[Name], in_sight: Iterable[Value]) -> list[Copy]:
    """For its writes that were not understood. All that it reads could be in those, and all that the session holds."""
    tables = [piece.fills[name] for name in sorted(piece.fills.keys() - set(followed))]
    fields = {"": fields_in(sources_of(in_sight))} if tables else {}
    return [Copy(table, fields, whole=tuple(sorted(piece.reads))) for table in tables]


def is_by_position(statement: exp.Expr) -> bool:
    is_named = isinstance(statement.this, exp.Schema) or statement.args.get("by_name") or updates_on_conflict(statement)
    return isinstance(statement, exp.Insert) and bool(statement.expression) and not is_named


def exported(statement: exp.Expr) -> exp.Expr | None:
    """The query, or the table, whose rows a statement writes to a file."""
    if isinstance(statement, exp.Export):
        return statement.this  # type: ignore[no-any-return]
    if isinstance(statement, exp.Copy) and not statement.args.get("kind"):
        return statement.this if isinstance(statement.this, exp.Query | exp.Table) else None
    return None
