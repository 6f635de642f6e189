"""The lineage of one node: what its own table holds, and what its statements put elsewhere."""

import re
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from operator import eq

from msgspec.structs import replace
from sqlglot import exp

from gov_assets.lineage.calls import SENDS_ARGUMENTS
from gov_assets.lineage.deep import with_room
from gov_assets.lineage.layouts import layout_of, table_row
from gov_assets.lineage.names import Name
from gov_assets.lineage.pasted import Pasting, with_pasted_apart
from gov_assets.lineage.queries import query, with_ctes
from gov_assets.lineage.reads import mention_of
from gov_assets.lineage.result import Copy, FieldRef, Known, Layout, NodeLineage
from gov_assets.lineage.scope import Context, Scope
from gov_assets.lineage.script import Piece, Script, Statement
from gov_assets.lineage.stated import stated_row
from gov_assets.lineage.steps import Role
from gov_assets.lineage.summary import approximate, named, summary
from gov_assets.lineage.tables import completed, own_row, shared_row
from gov_assets.lineage.text import Mention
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
    side_by_side,
    sources,
    sources_of,
    tainted,
    tainted_row,
)
from gov_assets.lineage.writes import exported, is_by_position, target_of, variables_set, written
from gov_assets.model.project import UNKNOWN_WORD, Node
from gov_assets.model.table import LiveTable

_NAMING = ("prepare", "declare", "set", "let")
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
        self.sent: list[Sources] = []
        self.selected: Layout | None = None
        # By statement and place. A later pass over a statement knows more.
        self.copies: dict[tuple[Statement, str], Copy] = {}
        # What the variables and cursors of a block may hold, where it is not known which of them does.
        self.loose: dict[Piece, Sources] = {}
        self.definitions: dict[Piece, Row] = {}
        self.samples: dict[str, frozenset[FieldRef]] = {}
        self.old_columns: tuple[str, ...] = ()
        self.pasting = Pasting(script.code) if script.queries else None

    def side_effects(self) -> NodeLineage:
        self._prepare([*self.script.hooks, *self.script.renderings])
        return NodeLineage(copies=self._copies(), unseen=self._unseen(), samples=self.samples)

    def result(self) -> NodeLineage:
        row, problem = self._attempt()
        names = self.pasting.in_names(row) if self.pasting else {}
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
        keys = frozenset(ref for ref in sources_of(self.keys) if isinstance(ref, FieldRef) and ref.node in others)
        lineage = replace(
            lineage, selected=self.selected, keys=keys, problem=problem, pasted=pasted, pasted_names=names
        )
        lineage = replace(lineage, old_columns=self.old_columns, samples=self.samples)
        lineage = _with_disabled_apart(lineage, self.script.names.disabled_reads.keys())
        return replace(lineage, copies=self._copies(), unseen=self._unseen())

    def _attempt(self) -> tuple[Row, str | None]:
        try:
            # Pre-hooks and the SQL header may fill tables and variables that the model reads.
            self._prepare(self.script.hooks)
            row = own_row(self.node, self.live, self.adapter) if self.node.kind == "seed" else self._built()
            return self._with_old_columns(self._after_hooks(row)), None
        except Unsupported as error:
            problem = str(error)
        except RecursionError:
            problem = _TOO_DEEP
        except _SURPRISES:
            problem = "its SQL holds a construct that is not understood"
        self.selected = None
        self._follow([piece for piece in self.script.renderings if len(piece.statements) > 1])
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
        if piece.problem or not piece.statements or not piece.statements[-1].tree:
            raise Unsupported(piece.problem or ("it is no query" if piece.sql.strip() else "its SQL is empty"))
        for statement in piece.statements[:-1]:
            self._run(statement, piece)
        row = named(query(piece.statements[-1].tree, self._scope(piece)), self.adapter)
        unseen = doubt("it defines a function that reads a table", *map(self._defined, self.script.unseen_routines))
        row = tainted_row(row, self.loose.get(piece, CLEAN) | unseen)
        return approximate(row) if self.node.is_approximate or UNKNOWN_WORD in "".join(row.names).lower() else row

    def _follow(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            for statement in piece.statements:
                self._run(statement, piece)

    def _prepare(self, pieces: list[Piece]) -> None:
        """A query may read what a statement has made, and a later statement may hold what the query gave."""
        self._follow(pieces)
        if self.pasting:
            for fetched, piece in self.script.queries:
                if fetched.is_sample:
                    self.samples[fetched.sql] = fields_in(self._answer(piece).sources)
                else:
                    self.pasting.add(fetched, self._answer(piece))
            self.definitions.clear()
            self._follow(pieces)

    def _answer(self, piece: Piece) -> Row:
        """The columns that `run_query` hands to Jinja, and where their values come from."""
        last = piece.statements[-1] if piece.statements else None
        with suppress(*_NOT_UNDERSTOOD):
            if last and last.tree:
                return query(last.tree, self._scope(piece))
        return Row(rests=(Rest(extra=self._in_reach(last, piece) if last else CLEAN),))

    def _unseen(self) -> frozenset[FieldRef]:
        if self.script.queries:
            return frozenset()
        asking = (h for h in self.script.hooks if h.statements and isinstance(h.statements[-1].tree, exp.Query))
        return fields_in(sources_of(map(self._answer, asking)))

    def _after_hooks(self, row: Row) -> Row:
        for hook in self.script.hooks:
            # The other branch of an incremental model may not rename the column, and a pre-hook meets the old table.
            is_certain = hook not in self.script.setup and self.node.materialized != "incremental"
            for statement in hook.statements:
                self._set_own(row)
                new = self._run(statement, hook)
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

    def _run(self, statement: Statement, piece: Piece) -> Row | None:
        """What a statement puts into the node's own table. Other tables and variables are kept for later ones."""
        if statement.step.role in (Role.HARMLESS, Role.DEFINES):
            return None
        with suppress(*_NOT_UNDERSTOOD):
            if statement.tree:
                return self._followed(statement, statement.tree, piece)
        return self._unfollowed(statement, piece)

    def _followed(self, statement: Statement, tree: exp.Expr, piece: Piece) -> Row | None:
        target, rows = target_of(tree), exported(tree)
        if len(statement.writes) + (() in statement.fills) > bool(target or rows):
            raise Unsupported("it writes in a way that is not understood")
        if target:
            return self._write(statement, tree, target, piece)
        if rows:
            self._note_copy(statement, "", tainted_row(query(rows, self._scope(piece)), self._loose_in(piece)))
        elif statement.step.role is Role.REMEMBERS:
            self._remember(piece, query(tree, self._scope(piece)).sources)
        elif isinstance(tree, exp.Query) and SENDS_ARGUMENTS.search(statement.step.sql):
            query(tree, self._scope(piece))
        elif isinstance(tree, exp.Declare | exp.Set):
            for name, value in variables_set(tree, self._scope(piece)):
                self.variables[name] = merge(self.variables.get(name, value), value, by_name=True)
        return None

    def _unfollowed(self, statement: Statement, piece: Piece) -> Row | None:
        """All that the statement reads could be in all that it writes."""
        if statement.step.role is Role.DECIDES and not statement.writes:
            return None
        reach, own = self._in_reach(statement, piece), None
        unsure = Row(rests=(Rest(extra=doubt("a statement that is not understood writes into it", reach)),))
        for write in statement.writes:
            if self._is_own(write.table):
                # Renaming a table into place moves no value to another column.
                is_moved = write.renamed_from and self._is_own(write.renamed_from)
                own = own if is_moved else unsure
            else:
                name = self.script.index.name(write.table.parts)
                self.scratch[name] = _spoiled(self.scratch.get(name, FOREIGN), unsure)
        whole, fields = tuple(sorted(statement.reads)), {"": fields_in(reach)}
        for table in statement.fills.values():
            self.copies[statement, table] = Copy(table, fields, whole)
        words = re.findall(r"\w+", statement.step.sql[:200].lower())
        if statement.is_unknown:
            self.copies[statement, ""] = Copy("", fields, whole, unknown_statement=" ".join(words[:1]))
        if not (statement.writes or statement.fills):
            held = self._remember(piece, reach)
            # `prepare p`, `declare c cursor` and `set v` name something that outlasts the block.
            self.variables |= {name: held for name in words[1:2] if held and words[0] in _NAMING}
            if "set_config" in words:
                self.variables["current_setting"] = sources(self.variables.get("current_setting", CLEAN)) | held
        return own

    def _remember(self, piece: Piece, values: Sources) -> Sources:
        held = doubt("it uses a variable or a cursor that is not followed", values)
        self.loose[piece] = self.loose.get(piece, CLEAN) | held
        return held

    def _copies(self) -> tuple[Copy, ...]:
        sent = fields_in(sources_of(self.sent))
        return (*self.copies.values(), *([Copy("a call that sends them elsewhere", {"": sent})] if sent else ()))

    def _in_reach(self, statement: Statement, piece: Piece) -> Sources:
        """The tables that it reads, and what it names of all that the session holds."""
        words = set(re.findall(r"\w+", statement.step.sql.lower()))
        values: list[Value] = [self._row(node_id) for node_id in sorted(statement.reads)]
        values += [row for name, row in self.scratch.items() if name[-1].lower() in words and _is_read(name, statement)]
        values += [value for name, value in self.variables.items() if name in words]
        values += [
            _disabled_row(node, self.adapter) for node in self._disabled() if node.relation.table.lower() in words
        ]
        values += [self.pasting.in_sql(statement.step.sql, self.adapter)] if self.pasting else []
        return sources_of([*values, self._loose_in(piece)])

    def _disabled(self) -> Iterable[Node]:
        return map(self.script.project.disabled.__getitem__, self.script.names.disabled_reads)

    def _loose_in(self, piece: Piece) -> Sources:
        """A routine's parameters may hold whatever its callers read."""
        read = (self._row(node_id) for caller in piece.callers for node_id in sorted(caller.passes))
        return self.loose.get(piece, CLEAN) | doubt("it passes values to a routine that stores something", *read)

    def _is_own(self, table: Mention) -> bool:
        return self.node.id in self.script.names.resolve(table)

    def _write(self, statement: Statement, tree: exp.Expr, target: exp.Table, piece: Piece) -> Row | None:
        mention, loose = mention_of(target, self.adapter), self._loose_in(piece)
        holders = self.script.names.resolve(mention)
        if self.node.id in holders:
            new = written(tree, target, self._row(self.node.id), self._scope(piece))
            return tainted_row(named(new, self.adapter), loose)
        name = self.script.index.name(mention.parts)
        known = [self.table(node_id) for node_id in holders if node_id in self.script.names.reads]
        is_update = isinstance(tree, exp.Update | exp.Merge)
        existing = self._scratch(name) or (shared_row(known, True) if known and is_update else FOREIGN)
        new = tainted_row(written(tree, target, existing, self._scope(piece)), loose)
        is_new = isinstance(tree, exp.Create) and not tree.args.get("exists")
        self.scratch[name] = new if is_new else merge_by_name(existing, new, True)
        for table in statement.fills.values():
            # Making a table anew drops the tags that it had.
            kept = () if isinstance(tree, exp.Create) else holders
            if is_by_position(tree):
                new = tainted_row(query(tree.expression, with_ctes(tree, self._scope(piece))), loose)
            self._note_copy(statement, table, new, kept)
        return None

    def _scratch(self, name: Name) -> Row | None:
        """`t`, `main.t` and `pg_temp.t` may be one table."""
        rows = [row for known, row in self.scratch.items() if all(map(eq, reversed(known), reversed(name)))]
        return shared_row(rows, is_whole=True) if rows and name else None

    def _note_copy(self, statement: Statement, table: str, row: Row, holders: tuple[str, ...] = ()) -> None:
        if self.pasting and (in_names := sources_of(self.pasting.in_names(row).values())):
            row = Row(row.names, row.values, (*row.rests, Rest(extra=in_names)))
        by_position = bool(statement.tree and is_by_position(statement.tree))
        self.copies[statement, table] = copy_of(table, row, holders, by_position)

    def _scope(self, piece: Piece) -> Scope:
        by_pattern = self.adapter == "duckdb" and "columns" in piece.sql.lower()
        literal = self.pasting.in_text if self.pasting else None
        scope = Scope(Context(self.adapter, self._read, query, by_pattern, self.keys, literal, self.sent))
        scope.variables = self.variables
        return scope

    def _read(self, item: exp.Expr) -> Row | None:
        read = self.script.tables.get(id(item))
        if read is None:
            return None
        rows = [*map(self._row, read.nodes), *(_disabled_row(node, self.adapter) for node in read.disabled)]
        rows += [*map(self._defined, read.definitions), *filter(None, [self._scratch(read.name)])]
        if read.is_opaque:
            return Row(rests=(Rest(extra=doubt("it reads a table by way of a string", *rows)),))
        is_whole = not "".join(read.name[-1:]).endswith("*")
        row = shared_row(rows, is_whole) if rows else FOREIGN
        # A file's reader, and a routine's signature, may give the columns other names.
        routines = (piece.defines for piece in read.definitions if piece.defines and piece.defines.name)
        is_renamed = self.adapter != "duckdb" and any(each.is_routine and not each.columns for each in routines)
        is_renamed |= not (read.name or read.definitions) and bool(item.find(exp.EQ, exp.PropertyEQ))
        return Row(rests=(Rest(extra=row.sources),)) if is_renamed else row

    def _defined(self, piece: Piece) -> Row:
        """The columns that a view or a function outside the project returns, and where their values come from."""
        if piece not in self.definitions:
            self.definitions[piece] = FOREIGN
            rows = [self._given(statement, piece) for statement in piece.statements]
            row = shared_row(given, is_whole=True) if (given := [row for row in rows if row is not None]) else FOREIGN
            row = row.renamed(piece.defines.columns if piece.defines else ())
            held = self.loose.get(piece, CLEAN)
            self.definitions[piece] = _spoiled(row, Row(rests=(Rest(extra=held),))) if held else row
        return self.definitions[piece]

    def _given(self, statement: Statement, piece: Piece) -> Row | None:
        tree = statement.tree
        if tree is None or statement.writes or statement.step.role is Role.REMEMBERS:
            self._run(statement, piece)
            return None
        with suppress(*_NOT_UNDERSTOOD):
            target = target_of(tree)
            return written(tree, target, FOREIGN, self._scope(piece)) if target else query(tree, self._scope(piece))
        self._unfollowed(statement, piece)
        return None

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


def _disabled_row(node: Node, adapter: str) -> Row:
    return own_row(node, None, adapter)


def _with_disabled_apart(lineage: NodeLineage, disabled: Set[str]) -> NodeLineage:
    """Those who read `inputs` expect nodes of the project there."""
    if not disabled:
        return lineage
    taken = {path: frozenset(ref for ref in refs if ref.node in disabled) for path, refs in lineage.inputs.items()}
    inputs = {path: refs - taken[path] for path, refs in lineage.inputs.items()}
    return replace(lineage, inputs=inputs, disabled_inputs={path: refs for path, refs in taken.items() if refs})


def _spoiled(row: Row, unsure: Row) -> Row:
    """Any of its columns, and any other, may hold what `unsure` does."""
    return side_by_side([tainted_row(row, unsure.sources), unsure])


def _is_read(name: Name, statement: Statement) -> bool:
    """A table that a statement only adds to is no input of it."""
    targets = [write.table.parts[-1].text.lower() for write in statement.writes if write.verb != "update"]
    return len(re.findall(rf"(?i)\b{re.escape(name[-1])}\b", statement.step.sql)) > targets.count(name[-1].lower())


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
