"""The lineage of one model or snapshot."""

import re
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace
from sqlglot import exp

from gov_assets.lineage.layouts import layout_of, table_row
from gov_assets.lineage.names import Name
from gov_assets.lineage.queries import query
from gov_assets.lineage.reads import mention_of
from gov_assets.lineage.result import FieldRef, Layout, NodeLineage
from gov_assets.lineage.scope import Context, Scope
from gov_assets.lineage.script import Piece, Script
from gov_assets.lineage.stated import stated_row
from gov_assets.lineage.summary import named, summary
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
    merge,
    merge_by_name,
    sources_of,
)
from gov_assets.lineage.writes import target_of, variables_set, written
from gov_assets.model.table import LiveTable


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

    def result(self) -> NodeLineage:
        row, problem = self._attempt()
        stated = self.node.meta.get("lineage")
        lineage = summary(self.node.id, row)
        # Other tools use the key for a word or a list, which only matters where a mapping is needed.
        if isinstance(stated, dict) or (stated is not None and (problem or lineage.doubts)):
            try:
                parents = [self.script.project.nodes[node_id] for node_id in self.script.reads]
                row = merge_by_name(row, stated_row(stated, parents, self.table), structs_by_name=True)
                lineage, problem = replace(summary(self.node.id, self._completed(row)), doubts={}), None
            except Unsupported as error:
                problem = str(error)
        keys = frozenset(ref for ref in sources_of(self.keys) if isinstance(ref, FieldRef) and ref.node != self.node.id)
        return replace(lineage, selected=self.selected, keys=keys, problem=problem)

    def _attempt(self) -> tuple[Row, str | None]:
        try:
            self._before_model()
            row = own_row(self.node, self.live, self.adapter) if self.node.kind == "seed" else self._built()
            return self._after_hooks(row), None
        except Unsupported as error:
            problem = str(error)
        except RecursionError:
            problem = "its SQL is nested too deeply"
        except (AttributeError, LookupError, TypeError, ValueError):
            # A tree of a form that no rule expects. That is a finding, not the end of the whole check.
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
            words = set(re.findall(r"\w+", self.node.snapshot_key.lower()))
            key = (value for row in rows for name, value in row.items() if name.lower() in words)
            rows = [*rows, Row(added, [sources_of(key), *[CLEAN] * (len(added) - 1)])]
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
        return named(query(last, self._scope(piece)), self.adapter)

    def _before_model(self) -> None:
        """Pre-hooks and the SQL header may fill tables and variables that the model reads."""
        for hook in self.script.hooks:
            with suppress(Unsupported):
                self._after_hook(Row(), hook)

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
            return self._write(statement, target, piece)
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
        if self.node.id in self.script.resolve(mention):
            return named(written(statement, target, self._row(self.node.id), self._scope(piece)), self.adapter)
        name = self.script.index.name(mention.parts)
        existing = self.scratch.get(name, FOREIGN)
        new = written(statement, target, existing, self._scope(piece))
        self.scratch[name] = new if isinstance(statement, exp.Create) else merge_by_name(existing, new, True)
        return None

    def _scope(self, piece: Piece) -> Scope:
        by_pattern = self.adapter == "duckdb" and "columns" in piece.sql.lower()
        scope = Scope(Context(self.adapter, self._read, query, by_pattern, self.keys))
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
