"""Follows values through a node's statements: into variables, temporary tables, routines and other tables."""

import re
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from operator import eq

from sqlglot import exp

from gov_assets.lineage import error_texts
from gov_assets.lineage.calls import SENDS_ARGUMENTS
from gov_assets.lineage.names import Name
from gov_assets.lineage.pasted import Pasting
from gov_assets.lineage.pieces import Piece, TracedStatement
from gov_assets.lineage.queries import query, with_ctes
from gov_assets.lineage.reads import mention_of
from gov_assets.lineage.result import ERROR_TEXT, Copy, Doubt, FieldRef
from gov_assets.lineage.scope import Context, Scope
from gov_assets.lineage.script import Script
from gov_assets.lineage.summary import named, summary
from gov_assets.lineage.tables import own_row, shared_row
from gov_assets.lineage.values import (
    CLEAN,
    FOREIGN,
    NOT_UNDERSTOOD,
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
    tainted_row,
)
from gov_assets.lineage.variables import UNFOLLOWED_VARIABLE, Variables
from gov_assets.lineage.writes import exported, is_by_position, target_of, variables_set, written
from gov_assets.model.project import Node
from gov_assets.model.table import LiveTable
from gov_assets.sql.mentions import Mention
from gov_assets.sql.steps import Role
from gov_assets.sql.tokens import words_in

_NAMING = ("prepare", "declare", "set", "let")
_LOOPS = frozenset({"loop", "while", "for", "repeat"})
_UNFOLLOWED = "a statement that is not understood writes into it"


class Follower:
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
        # By statement and place. A later pass over a statement knows more.
        self.copies: dict[tuple[TracedStatement, str], Copy] = {}
        self.blocks: dict[Piece, Variables] = {}
        # What the arguments hold: of each call by its `id`, and of all the calls of each routine.
        self.arguments: dict[int, Sources] = {}
        self.parameters: dict[Piece, Sources] = {}
        self.definitions: dict[Piece, Row] = {}
        self.samples: dict[str, frozenset[FieldRef]] = {}
        self.pasting = Pasting(script.code) if script.queries else None

    def follow(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            self.start(piece)
            for statement in piece.statements:
                self.run(statement, piece)

    def start(self, piece: Piece) -> None:
        """Gives it new variables. In a loop a statement feeds those before it, so that is run until it settles."""
        self.blocks.pop(piece, None)
        if len(piece.statements) < 2 or _LOOPS.isdisjoint(words_in(piece.sql)):
            return
        for _ in piece.statements:
            before = self._held(piece)
            for statement in piece.statements:
                self.run(statement, piece)
            if self._held(piece) == before:
                return

    def _held(self, piece: Piece) -> object:
        return self._variables(piece), self.block(piece).loose

    def block(self, piece: Piece) -> Variables:
        if piece not in self.blocks:
            self.blocks[piece] = Variables(statement.step for statement in piece.statements)
        return self.blocks[piece]

    def _variables(self, piece: Piece) -> dict[str, Value]:
        """A block's variable may have the name of one that the session holds."""
        own = self.block(piece).values
        shared = {name: merge(own[name], self.variables[name], True) for name in own.keys() & self.variables.keys()}
        return self.variables | own | shared

    def prepare(self, pieces: list[Piece]) -> None:
        """A query may read what a statement has made, and a later statement may hold what the query gave."""
        self.follow(pieces)
        if self.pasting:
            for fetched, piece in self.script.queries:
                if fetched.is_sample:
                    self.samples[fetched.sql] = fields_in(self._answer(piece).sources)
                else:
                    self.pasting.add(fetched, self._answer(piece))
            self.definitions.clear()
            self.follow(pieces)

    def _answer(self, piece: Piece) -> Row:
        """The columns that `run_query` hands to Jinja, and where their values come from."""
        last = piece.statements[-1] if piece.statements else None
        with suppress(*NOT_UNDERSTOOD):
            if last and last.tree:
                return query(last.tree, self.scope(piece))
        return Row(rests=(Rest(extra=self._in_reach(last, piece) if last else CLEAN),))

    def unseen(self) -> frozenset[FieldRef]:
        if self.script.queries:
            return frozenset()
        asking = (h for h in self.script.hooks if h.statements and isinstance(h.statements[-1].tree, exp.Query))
        return fields_in(sources_of(map(self._answer, asking)))

    def run(self, statement: TracedStatement, piece: Piece) -> Row | None:
        """What a statement puts into the node's own table. Other tables and variables are kept for later ones."""
        if statement.step.role in (Role.HARMLESS, Role.DEFINES):
            return None
        self._note_error_text(statement, piece)
        try:
            own = (
                self._followed(statement, statement.tree, piece)
                if statement.tree
                else self._unfollowed(statement, piece)
            )
        except NOT_UNDERSTOOD:
            own = self._unfollowed(statement, piece)
        self.pass_arguments(statement, piece)
        return own

    def _note_error_text(self, handler: TracedStatement, piece: Piece) -> None:
        block, quoted = self.block(piece), list[Value]()
        records = {name for name, value in block.values.items() if isinstance(value, Row)}
        # The detail of an error may show the whole row that has failed.
        has_rows = "pg_exception_detail" in handler.step.sql
        for raiser, nodes in handler.raisers.items():
            is_whole = has_rows or raiser.is_indirect
            columns = None if is_whole else error_texts.columns_read(raiser.step, raiser.tree, records)
            quoted += (_part_of(value, columns) for value in self._named_by(raiser, piece, nodes))
        if error_texts.uses_error_text(handler.step):
            block.values[error_texts.VARIABLE] = doubt(ERROR_TEXT, *quoted)

    def pass_arguments(self, caller: TracedStatement, piece: Piece) -> None:
        """A routine is followed again if its parameters may hold more than was known."""
        for routine, call in caller.calls:
            given = self.arguments.get(id(call))
            given = sources_of(self._named_by(caller, piece, caller.passes)) if given is None else given
            known = self.parameters.get(routine, CLEAN)
            if not (passed := fields_in(given | self._loose_in(piece))) <= known:
                self.parameters[routine] = known | passed
                self.follow([routine])

    def _followed(self, statement: TracedStatement, tree: exp.Expr, piece: Piece) -> Row | None:
        target, rows = target_of(tree), exported(tree)
        if len(statement.writes) + (() in statement.fills) > bool(target or rows):
            raise Unsupported("it writes in a way that is not understood")
        if sends := SENDS_ARGUMENTS.search(statement.step.sql):
            self.sent.append(self._loose_in(piece))
        if target:
            return self._write(statement, tree, target, piece)
        if rows:
            self._note_copy(statement, "", tainted_row(query(rows, self.scope(piece)), self._loose_in(piece)))
        elif statement.step.role is Role.REMEMBERS:
            result = query(tree, self.scope(piece))
            settings = [call for call in tree.find_all(exp.Anonymous) if call.name.lower() == "set_config"]
            if any(id(call) not in self.arguments for call in settings):
                raise Unsupported("it changes a setting outside its select list")
            self._remember(statement, piece, result, sources_of(self.arguments[id(call)] for call in settings))
        elif isinstance(tree, exp.Query) and (statement.calls or sends):
            query(tree, self.scope(piece))
        elif isinstance(tree, exp.Declare | exp.Set):
            for name, value in variables_set(tree, self.scope(piece)):
                self.variables[name] = merge(self.variables.get(name, value), value, by_name=True)
        return None

    def _unfollowed(self, statement: TracedStatement, piece: Piece) -> Row | None:
        """All that the statement reads could be in all that it writes."""
        if statement.step.role is Role.DECIDES and not statement.writes:
            return None
        reach, own = self._in_reach(statement, piece), None
        unsure = Row(rests=(Rest(extra=doubt(_UNFOLLOWED, reach)),))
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
            self.copies[statement, table] = Copy(table, fields, whole, doubts=(Doubt(_UNFOLLOWED, fields[""]),))
        words = re.findall(r"\w+", statement.step.sql[:200].lower())
        if statement.is_unknown:
            self.copies[statement, ""] = Copy("", fields, whole, unknown_statement=" ".join(words[:1]))
        if statement.step.role is Role.REMEMBERS or not (statement.writes or statement.fills):
            self._remember(statement, piece, Row(rests=(Rest(extra=doubt(UNFOLLOWED_VARIABLE, reach)),)))
        return own

    def _remember(self, statement: TracedStatement, piece: Piece, result: Row, settings: Sources = CLEAN) -> None:
        """`settings` is what it gives to `set_config` besides its result."""
        self.block(piece).assign(statement.step, result)
        held = doubt(UNFOLLOWED_VARIABLE, result, settings)
        words = re.findall(r"\w+", statement.step.sql[:200].lower())
        # `prepare p`, `declare c cursor` and `set v` name something that outlasts the block.
        self.variables |= {name: held for name in words[1:2] if held and words[0] in _NAMING}
        if "set_config" in words_in(statement.step.sql):
            self.variables["current_setting"] = sources(self.variables.get("current_setting", CLEAN)) | held

    def all_copies(self) -> tuple[Copy, ...]:
        sent = fields_in(sources_of(self.sent))
        return (*self.copies.values(), *([Copy("a call that sends them elsewhere", {"": sent})] if sent else ()))

    def _in_reach(self, statement: TracedStatement, piece: Piece) -> Sources:
        """The tables that it reads, and what it names of all that the session holds."""
        return sources_of([*self._named_by(statement, piece, statement.reads), self._loose_in(piece)])

    def _named_by(self, statement: TracedStatement, piece: Piece, nodes: Set[str]) -> list[Value]:
        """The tables of these nodes, and the variables and the node's temporary tables that the statement names."""
        words = words_in(statement.step.sql)
        values: list[Value] = [self._row(node_id) for node_id in sorted(nodes)]
        values += [row for name, row in self.scratch.items() if name[-1].lower() in words and _is_read(name, statement)]
        values += [value for name, value in self._variables(piece).items() if name in words]
        values += [
            _disabled_row(node, self.adapter) for node in self._disabled() if node.relation.table.lower() in words
        ]
        values += [self.pasting.in_sql(statement.step.sql, self.adapter)] if self.pasting else []
        return values

    def _disabled(self) -> Iterable[Node]:
        return map(self.script.project.disabled.__getitem__, self.script.names.disabled_reads)

    def _loose_in(self, piece: Piece) -> Sources:
        """What may be in anything that it writes. Which parameter of a routine holds what is not followed."""
        given = self.parameters.get(piece, CLEAN)
        return self.block(piece).loose | doubt("it passes values to a routine that stores something", given)

    def _is_own(self, table: Mention) -> bool:
        return self.node.id in self.script.names.resolve(table)

    def _write(self, statement: TracedStatement, tree: exp.Expr, target: exp.Table, piece: Piece) -> Row | None:
        mention, loose = mention_of(target, self.adapter), self._loose_in(piece)
        holders = self.script.names.resolve(mention)
        if self.node.id in holders:
            new = written(tree, target, self._row(self.node.id), self.scope(piece))
            return tainted_row(named(new, self.adapter), loose)
        name = self.script.index.name(mention.parts)
        known = [self.table(node_id) for node_id in holders if node_id in self.script.names.reads]
        is_update = isinstance(tree, exp.Update | exp.Merge)
        existing = self._scratch(name) or (shared_row(known, True) if known and is_update else FOREIGN)
        new = tainted_row(written(tree, target, existing, self.scope(piece)), loose)
        is_new = isinstance(tree, exp.Create) and not tree.args.get("exists")
        self.scratch[name] = new if is_new else merge_by_name(existing, new, True)
        for table in statement.fills.values():
            # Making a table anew drops the tags that it had.
            kept = () if isinstance(tree, exp.Create) else holders
            if is_by_position(tree):
                new = tainted_row(query(tree.expression, with_ctes(tree, self.scope(piece))), loose)
            self._note_copy(statement, table, new, kept)
        return None

    def _scratch(self, name: Name) -> Row | None:
        """`t`, `main.t` and `pg_temp.t` may be one table."""
        rows = [row for known, row in self.scratch.items() if all(map(eq, reversed(known), reversed(name)))]
        return shared_row(rows, is_whole=True) if rows and name else None

    def _note_copy(self, statement: TracedStatement, table: str, row: Row, holders: tuple[str, ...] = ()) -> None:
        if self.pasting and (in_names := sources_of(self.pasting.in_names(row).values())):
            row = Row(row.names, row.values, (*row.rests, Rest(extra=in_names)))
        by_position = bool(statement.tree and is_by_position(statement.tree))
        self.copies[statement, table] = _copy_of(table, row, holders, by_position)

    def scope(self, piece: Piece, heeds_no_rows: bool = True) -> Scope:
        by_pattern = self.adapter == "duckdb" and "columns" in piece.sql.lower()
        literal = self.pasting.in_text if self.pasting else None
        context = Context(self.adapter, self._read, query, by_pattern, self.keys, literal, self.sent, self.arguments)
        context.heeds_no_rows = heeds_no_rows
        scope = Scope(context)
        scope.variables = self._variables(piece)
        return scope

    def _read(self, item: exp.Expr) -> Row | None:
        read = self.script.uses.tables.get(id(item))
        if read is None:
            return None
        rows = [*map(self._row, read.nodes), *(_disabled_row(node, self.adapter) for node in read.disabled)]
        rows += [*map(self.defined, read.definitions), *filter(None, [self._scratch(read.name)])]
        if read.statistics:
            return read.statistics.row_for(rows)
        if read.is_opaque:
            return Row(rests=(Rest(extra=doubt("it reads a table by way of a string", *rows)),))
        is_whole = not "".join(read.name[-1:]).endswith("*")
        row = shared_row(rows, is_whole) if rows else FOREIGN
        # A file's reader, and a routine's signature, may give the columns other names.
        routines = (piece.defines for piece in read.definitions if piece.defines and piece.defines.name)
        is_renamed = self.adapter != "duckdb" and any(each.is_routine and not each.columns for each in routines)
        is_renamed |= not (read.name or read.definitions) and bool(item.find(exp.EQ, exp.PropertyEQ))
        return Row(rests=(Rest(extra=row.sources),)) if is_renamed else row

    def defined(self, piece: Piece) -> Row:
        """The columns that a view or a function outside the project returns, and where their values come from."""
        if piece not in self.definitions:
            self.definitions[piece] = FOREIGN
            self.start(piece)
            rows = [self._given(statement, piece) for statement in piece.statements]
            row = shared_row(given, is_whole=True) if (given := [row for row in rows if row is not None]) else FOREIGN
            row = row.renamed(piece.defines.columns if piece.defines else ())
            held = self.block(piece).loose
            self.definitions[piece] = _spoiled(row, Row(rests=(Rest(extra=held),))) if held else row
        return self.definitions[piece]

    def _given(self, statement: TracedStatement, piece: Piece) -> Row | None:
        tree = statement.tree
        if tree is None or statement.writes or statement.step.role is Role.REMEMBERS:
            self.run(statement, piece)
            return None
        self._note_error_text(statement, piece)
        target, scope, row = target_of(tree), self.scope(piece), None
        try:
            row = written(tree, target, FOREIGN, scope) if target else query(tree, scope)
        except NOT_UNDERSTOOD:
            self._unfollowed(statement, piece)
        self.pass_arguments(statement, piece)
        return row

    def _row(self, node_id: str) -> Row:
        if node_id != self.node.id:
            return self.table(node_id)
        return self.own or own_row(self.node, self.live, self.adapter)


def _copy_of(table: str, row: Row, holders: tuple[str, ...], is_by_position: bool) -> Copy:
    numbered = Row([name or f"column {n}" for n, name in enumerate(row.names, 1)], row.values, row.rests)
    traced = summary("", numbered)
    fields: dict[str, frozenset[FieldRef]] = dict(traced.inputs)
    for path, doubts in traced.doubts.items():
        fields[path] = fields.get(path, frozenset()).union(*(doubt.fields for doubt in doubts))
    whole = tuple(dict.fromkeys(rest.node for rest in row.rests if rest.node and not rest.known))
    certain = frozenset[FieldRef]().union(*traced.inputs.values())
    unsure = (Doubt(reason, refs - certain) for doubts in traced.doubts.values() for reason, refs in doubts)
    return Copy(table, fields, holders=holders, is_by_position=is_by_position, starred=whole, doubts=tuple(unsure))


def _part_of(value: Value, columns: Set[str] | None) -> Value:
    return value.without(value.index.keys() - columns) if isinstance(value, Row) and columns is not None else value


def _disabled_row(node: Node, adapter: str) -> Row:
    return own_row(node, None, adapter)


def _spoiled(row: Row, unsure: Row) -> Row:
    """Any of its columns, and any other, may hold what `unsure` does."""
    return side_by_side([tainted_row(row, unsure.sources), unsure])


def _is_read(name: Name, statement: TracedStatement) -> bool:
    """A table that a statement only adds to is no input of it."""
    targets = [write.table.parts[-1].text.lower() for write in statement.writes if write.verb != "update"]
    return len(re.findall(rf"(?i)\b{re.escape(name[-1])}\b", statement.step.sql)) > targets.count(name[-1].lower())
