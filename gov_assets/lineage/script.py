"""A node's SQL and hooks as parsed statements, with the views and routines that those use."""

import re
from collections.abc import Hashable, Iterable, Mapping

from sqlglot import exp

from gov_assets.lineage import error_texts
from gov_assets.lineage.dynamic_sql import Known, known_values, spelled_out
from gov_assets.lineage.ephemerals import as_reads
from gov_assets.lineage.names import TableIndex
from gov_assets.lineage.parsing import parse
from gov_assets.lineage.pasted import code_of
from gov_assets.lineage.pieces import Piece, TracedStatement
from gov_assets.lineage.plain_writes import as_plain_writes
from gov_assets.lineage.python_code import mentions_in_python
from gov_assets.lineage.resolver import Resolver
from gov_assets.lineage.session_state import SessionVariables
from gov_assets.lineage.table_uses import TableUses
from gov_assets.lineage.triggers import HARMLESS_FUNCTIONS, Trigger, steps_when_fired, trigger_in
from gov_assets.lineage.values import Unsupported
from gov_assets.model.project import Node, Project
from gov_assets.model.table import Definition
from gov_assets.sql.mentions import Mention, Part, is_name, mentions_in_template, name_parts
from gov_assets.sql.steps import Role, Step, definitions_in, steps
from gov_assets.sql.tokens import tokens
from gov_assets.sql.writing import Write

_KIND_OF_TABLE = re.compile(r"(?i)^(create\s+(?:or\s+replace\s+)?)(?:(?!temp|volatile)\w+\s+){1,2}(?=table\s)")
_STARTS_STATEMENT = re.compile(
    r"(?is)\s*(?:\(*\s*(?:select|with|from|table|insert|update|delete|merge|create|copy|call|execute)\b|.*;)"
)
_PREPARE = re.compile(r"(?i)^prepare\s+\w+\s+as\s")
_REFRESHED = re.compile(r"(?is)^(create\s+materialized\s+view\s.*)\swith\s+(?:no\s+)?data$")
_STARTS_QUERY = re.compile(r"(?i)[\s(]*(?:select|with)\b")
_UNDERSTOOD = (exp.Query, exp.Values, exp.Pivot, exp.Summarize, exp.DML, exp.Export, exp.Declare, exp.Set)


class Script:
    def __init__(self, node: Node, ephemerals: Mapping[str, str], project: Project, index: TableIndex) -> None:
        self.node = node
        self.project = project
        self.index = index
        self.names = Resolver(node, ephemerals, project, index)
        self.uses = TableUses(node, project, index, self.names, self._definition)
        self._adapter = project.adapter
        self._defined: dict[Hashable, Piece] = {}
        self._variables = SessionVariables(project.adapter)
        own = [
            d for sql in (*node.setup_sql, *node.hook_sql, *_scripts(node)) for d in definitions_in(sql, self._adapter)
        ]
        self.names.own_definitions.add(definition for definition in own if definition.is_routine)
        # The parser takes a call of one of these for that of a built-in function.
        shadowing = (d for d in own if d.is_routine and d.name[-1].upper() in exp.FUNCTION_BY_NAME)
        self.unseen_routines = [self._definition(definition, "routine") for definition in shadowing]
        self.setup = [self._parsed(sql, "hook") for sql in node.setup_sql]
        if node.materialized == "view":
            # A view is read in other sessions, where the name means the lasting table.
            self.names.temporary.clear()
        self.renderings = [self._rendering(sql) for sql in _renderings(node)]
        self.hooks = [*self.setup, *(self._parsed(sql, "hook") for sql in node.hook_sql)]
        self.hooks += [self._opaque(template) for template in node.opaque_hooks]
        known = {piece.sql: piece for piece in self.hooks}
        self.queries = [(item, known.get(item.sql) or self._parsed(item.sql, "hook")) for item in node.fetched]
        self.hooks += [piece for piece in self._defined.values() if piece.is_routine and piece.has_effects]
        self.uses.match_unread_parents((*self.renderings, *self.hooks))

    @property
    def code(self) -> list[str]:
        return code_of(self.node, self.project)

    def _rendering(self, sql: str) -> Piece:
        if self.node.language == "python":
            reads = self.names.search(mentions_in_python(sql, self._adapter), "unparsed")
            reads.update(self.names.files(re.findall(r"""["']([^"'\s]*[./][^"'\s]+)["']""", sql)))
            return Piece(sql, [TracedStatement(Step(sql, Role.DECIDES), reads=reads)], "it is a Python model")
        return self._parsed(sql, "sql")

    def _opaque(self, template: str) -> Piece:
        reads = self.names.search(mentions_in_template(template, self._adapter), "hook")
        reads.update(parent for parent in self.node.parents if self.project.nodes[parent].name in template)
        statement = TracedStatement(Step(template, Role.DECIDES), reads=reads - {self.node.id})
        own_name = rf"(?i)\b(this|{re.escape(self.node.relation.table)})\b"
        if re.search(r"(?i)\b(insert|update|merge)\b", template) and re.search(own_name, template):
            own = Mention("", tuple(Part(part, False) for part in self.node.relation if part))
            statement.writes.append(Write(own, "update", stores=True))
        return Piece(template, [statement], "a hook could not be rendered")

    def _with_plain_names(self, sql: str) -> str:
        """dbt-duckdb writes an external source as a file's name or a call, which would look like nobody's table."""
        for parent in map(self.project.nodes.__getitem__, self.node.parents if self._adapter == "duckdb" else ()):
            if parent.kind == "source" and (written := parent.relation_name):
                plain = ".".join(f'"{part}"' for part in parent.relation if part)
                sql = sql if written == plain or is_name(written, "duckdb") else sql.replace(written, plain)
        return sql

    def _parsed(self, sql: str, how: str) -> Piece:
        sql = self._variables.filled_in(self._with_plain_names(as_reads(sql, self.names.ephemerals, self._adapter)))
        piece = Piece(sql)
        # A model's own SQL is one query, unless it is a script.
        is_own_query = how == "sql" and self.node.kind != "operation"
        tree = self._tree(sql, piece) if is_own_query else None
        if tree or (is_own_query and ";" not in sql):
            statement = TracedStatement(Step(sql, Role.OTHER), tree)
            piece.statements = [self.uses.noted(statement, piece, how, is_result=True)]
        else:
            found = self._spelled_out(steps(sql.lstrip("\ufeff"), self._adapter), piece, {})
            for step in found:
                piece.statements.append(self._statement(step, piece, how, is_own_query and step is found[-1]))
        return piece

    def _spelled_out(self, found: Iterable[Step], piece: Piece, arguments: Known) -> list[Step]:
        listed = list(map(error_texts.with_one_name, found))
        piece.known = known_values(listed, arguments, self._adapter)
        spelled = (each for step in listed for each in spelled_out(step, piece.known, self._adapter))
        return [each for step in spelled for each in as_plain_writes(step, self._adapter)]

    def _definition(
        self, definition: Definition, how: str | None, arguments: Known | None = None, body: list[Step] | None = None
    ) -> Piece:
        """Parsed once for the same arguments, so that one which uses itself comes to an end.

        `body` takes the place of the definition's own steps.
        """
        arguments = arguments or {}
        key = definition, frozenset(arguments.items()), None if body is None else tuple(body)
        if key not in self._defined:
            sql, is_routine = definition.sql, definition.is_routine
            is_expression = is_routine and not _STARTS_STATEMENT.match(sql)
            piece = self._defined[key] = Piece(f"select {sql}" if is_expression else sql, defines=definition)
            found = steps(piece.sql, self._adapter, in_block=is_routine) if body is None else body
            with self.names.inside(definition, how):
                for step in self._spelled_out(found, piece, arguments):
                    piece.statements.append(self._statement(step, piece, how or "hook", is_result=not is_routine))
        return self._defined[key]

    def _statement(self, step: Step, piece: Piece, how: str, is_result: bool) -> TracedStatement:
        trigger = trigger_in(step.sql, self._adapter) if step.role is Role.OTHER else None
        if trigger and (statement := self._trigger(step, trigger)):
            return statement
        step = self._call_as_query(step)
        sql = _PREPARE.sub("", step.sql)
        is_query = step.role is Role.REMEMBERS and _STARTS_QUERY.match(sql)
        tree = self._tree(sql, piece) if step.role is Role.OTHER or is_query else None
        return self.uses.noted(TracedStatement(step, tree), piece, how, is_result)

    def _trigger(self, step: Step, trigger: Trigger) -> TracedStatement | None:
        """None unless all that its function does is known."""
        definitions = self.names.definitions(trigger.function, True)
        if not definitions and trigger.function.parts[-1].text.lower() not in HARMLESS_FUNCTIONS:
            return None
        statement = TracedStatement(step._replace(role=Role.DEFINES))
        for definition in definitions:
            if (body := steps_when_fired(trigger, definition.sql, self._adapter)) is None:
                return None
            statement.calls.append((self._definition(definition, "routine", body=body), None))
        return statement

    def _call_as_query(self, step: Step) -> Step:
        """`call p(a)` becomes `select p(a)` if `p` is known. A variable among its arguments may get its result."""
        found = tokens(step.sql, self._adapter) if step.sql[:4].lower() == "call" else []
        if len(found) < 2 or found[0].text.lower() != "call" or found[1].kind != "name":
            return step
        procedure = Mention(found[1].text, name_parts(found[1].text))
        sql = f"select {step.sql[found[1].start :]}"
        if not self.names.definitions(procedure, True) or not (tree := self._tree(sql, Piece(sql))):
            return step
        if procedure.parts[-1].text.lower() not in (call.name.lower() for call in tree.find_all(exp.Anonymous)):
            return step
        has_variable = tree.find(exp.Column, exp.Parameter, exp.Placeholder)
        return step._replace(sql=sql, role=Role.REMEMBERS if has_variable else step.role)

    def _tree(self, sql: str, piece: Piece) -> exp.Expr | None:
        """A kind of table that the parser does not know, such as `hybrid`, is filled like any other.

        A materialized view `with no data` is filled by its first `refresh`.
        """
        respelled = (_KIND_OF_TABLE.sub(r"\1", sql), _REFRESHED.sub(r"\1", sql)) if sql[:6].lower() == "create" else ()
        for text in dict.fromkeys([sql, *respelled]):
            try:
                trees = parse(text, self._adapter)
            except Unsupported as error:
                # The place at which it stops parsing could be a fetched value.
                piece.problem = str(error).partition(" near ")[0] if self.node.fetched else str(error)
                continue
            is_table = len(trees) == 1 and isinstance(trees[0], exp.Create) and trees[0].kind in ("TABLE", "VIEW")
            if is_table or (len(trees) == 1 and isinstance(trees[0], _UNDERSTOOD) and not _loads_file(trees[0])):
                return trees[0]
        return None


def _loads_file(tree: exp.Expr) -> bool:
    """Or a whole database, in DuckDB's `copy from database`."""
    return isinstance(tree, exp.Copy) and (bool(tree.args.get("kind")) or isinstance(tree.this, exp.Select))


def _scripts(node: Node) -> list[str]:
    return [sql for sql in _renderings(node) if ";" in sql or node.kind == "operation"]


def _renderings(node: Node) -> list[str]:
    first = node.raw_sql if node.language == "python" and node.compiled_sql is None else node.compiled_sql
    return list(dict.fromkeys(sql for sql in (first, *node.branch_sql) if sql is not None))
