"""Works out the statement that `execute format(...)` or `execute 'a' || b` runs, as far as its parts are known."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from sqlglot import exp

from gov_assets.lineage.parsing import parse, written_out
from gov_assets.lineage.values import Unsupported
from gov_assets.model.project import UNKNOWN_WORD
from gov_assets.model.table import Definition
from gov_assets.sql.steps import Role, Step, position_of, steps_in_texts
from gov_assets.sql.tokens import tokens, word_set, words_in
from gov_assets.sql.writing import only_maintains, text_run

# Stands for a name, or a part of one, that only the running statement knows.
COMPUTED = f"{UNKNOWN_WORD}_name"
# Stands for text that is put in unquoted, and so could be any SQL.
_ANY_TEXT = f"{UNKNOWN_WORD}_text"
# A column's default keeps the value for later statements.
_COMPUTED_DEFAULT = re.compile(rf"(?is)^\s*create\b.*\bdefault\W*(?:''|{_ANY_TEXT})")
_STRINGS = (exp.Literal, exp.RawString, exp.ByteString, exp.National, exp.Heredoc)
_QUOTING = {"quote_ident": "I", "quote_literal": "L", "quote_nullable": "L"}
_BEFORE_TARGET = word_set("into table update exists on")
_SET_NO_VARIABLE = word_set("select with insert update delete merge create alter execute")

# By the name of a variable or a parameter, the one expression that it ever holds.
Known = Mapping[str, exp.Expr]


def literal_arguments(call: exp.Expr | None, routine: Definition, known: Known) -> Known:
    """The strings that a call gives a routine which could run them, by name and by number, as in `$1`."""
    found: dict[str, exp.Expr] = {}
    if call is None or words_in(routine.sql).isdisjoint(("execute", "call", "perform")):
        return found
    for position, argument in enumerate(call.expressions):
        names = [*routine.parameters[position : position + 1], str(position + 1)]
        if isinstance(argument, exp.Kwarg | exp.PropertyEQ):
            names, argument = [argument.this.name], argument.expression
        while isinstance(argument, exp.Cast):
            argument = argument.this
        value = known.get(_variable(argument), argument)
        found |= {name.lower(): value for name in names if name and isinstance(value, _STRINGS)}
    return found


def known_values(steps: Sequence[Step], arguments: Known, dialect: str) -> Known:
    """The arguments that no step changes, and the variables that are set once, to an expression."""
    if not any(step.sql[:7].lower() == "execute" for step in steps) and not arguments:
        return {}
    assignments = [step for step in steps if step.into and step.role is not Role.HARMLESS]
    counts = Counter(name.partition(".")[0] for step in assignments for name in step.into)
    unclear = {word for step in steps if _may_set_any(step) for word in words_in(step.sql)}
    declared = {step.into[0] for step in steps if step.declares and step.into}
    known = {name: value for name, value in arguments.items() if not counts[name] and name not in declared}
    if len(known) < len(arguments):
        # `$1` is another name for a parameter.
        known = {name: value for name, value in known.items() if not name.isdigit()}
    for step in assignments:
        name = step.into[0]
        if len(step.into) == counts[name] == 1 and name in declared and (value := _expression(step.sql, dialect)):
            known[name] = value
    return {name: value for name, value in known.items() if name not in unclear or name.isdigit()}


def _may_set_any(step: Step) -> bool:
    """Whether it may set a variable that it names, although `into` does not say so."""
    first = next(iter(re.findall(r"\w+|\S", step.sql[:20].lower())), "")
    return not step.into and step.role in (Role.OTHER, Role.REMEMBERS) and first not in _SET_NO_VARIABLE


def spelled_out(step: Step, known: Known, dialect: str) -> list[Step]:
    """The steps that an `execute` takes, with COMPUTED for each name that is not known. Or else the step itself."""
    if step.role is not Role.OTHER or step.sql[:7].lower() != "execute":
        return [step]
    found = tokens(step.sql, dialect)
    argument = found[1 + any(t.text.lower() == "immediate" for t in found[1:2]) : position_of(found, "into", "using")]
    if not argument or not text_run(step.sql, dialect, step.in_block).is_computed:
        return [step]
    if (expression := _expression(f"select {step.sql[argument[0].start : argument[-1].end]}", dialect)) is None:
        return [step]
    text = _Text(known)
    try:
        sql = text.of(expression)
    except (Unsupported, RecursionError):
        return [step]
    if text.unknown and (only_maintains([sql]) or _makes_empty_table(sql, dialect)):
        return [step._replace(role=Role.HARMLESS)]
    if any(_may_be_any_sql(sql, dialect)) or (text.unknown and _COMPUTED_DEFAULT.search(sql)):
        return [step]
    selects = (f"select {written_out(each, dialect)}" for each in text.unknown)
    values = [step._replace(sql=select, role=Role.REMEMBERS, into=()) for select in selects]
    return [*values, *steps_in_texts([sql.replace(_ANY_TEXT, COMPUTED)], step, dialect)]


def _makes_empty_table(sql: str, dialect: str) -> bool:
    """`create table t partition of ...`, or `create table t (...)` with nothing behind it that could be a query."""
    words = [token.text.lower() for token in tokens(sql.rstrip("; \n"), dialect)]
    if words[:1] != ["create"] or "table" not in words[1:3] or not {";", "as", "clone", "copy"}.isdisjoint(words):
        return False
    return ("partition", "of") in pairwise(words) or (words[-1] == ")" and "default" not in words)


def _may_be_any_sql(sql: str, dialect: str) -> Iterator[bool]:
    """For each piece of unquoted text, whether it could be more than a table's name or a part of a string."""
    found = tokens(sql, dialect)
    for position, token in enumerate(found):
        if _ANY_TEXT in token.text and token.kind != "string":
            before = found[position - 1].text.lower() if position else ""
            yield before not in ("from", "join") and not (before in _BEFORE_TARGET and position + 1 < len(found))
    # In a comment, or in the body of a `do`.
    yield sql.count(_ANY_TEXT) != sum(token.text.count(_ANY_TEXT) for token in found if token.text[0] != "$")


def _expression(select: str, dialect: str) -> exp.Expr | None:
    """The `x` of `select x`."""
    with suppress(Unsupported):
        match parse(select, dialect):
            case [exp.Select(expressions=[only]) as query] if not query.args.get("from_"):
                return only  # type: ignore[no-any-return]
    return None


def _variable(node: exp.Expr) -> str:
    is_bare = isinstance(node, exp.Column) and not node.table
    return node.name.lower() if is_bare or isinstance(node, exp.Parameter | exp.Placeholder) else ""


class _Text:
    """Puts a string together. `unknown` collects the expressions whose values it had to leave open."""

    def __init__(self, known: Known) -> None:
        self._known = dict(known)
        self.unknown: list[exp.Expr] = []

    def of(self, node: exp.Expr) -> str:
        if isinstance(node, _STRINGS):
            return node.name
        if isinstance(node, exp.Paren | exp.Cast):
            return self.of(node.this)
        if isinstance(node, exp.DPipe | exp.Concat):
            return "".join(map(self.of, node.iter_expressions()))
        if isinstance(node, exp.Format) and isinstance(node.this, _STRINGS):
            return self._formatted(node.this.name, node.expressions)
        if isinstance(node, exp.Anonymous) and node.name.lower() in _QUOTING and len(node.expressions) == 1:
            return self._quoted(node.expressions[0], _QUOTING[node.name.lower()])
        if (name := _variable(node)) in self._known:
            # Taken out meanwhile, since `a := a || 'x'` names itself.
            value = self._known.pop(name)
            text, self._known[name] = self.of(value), value
            return text
        self.unknown.append(node)
        return _ANY_TEXT

    def _formatted(self, template: str, arguments: list[exp.Expr]) -> str:
        position = 0

        def filled(found: re.Match[str]) -> str:
            nonlocal position
            if found[2] == "%":
                return "%"
            position = int(found[1] or position + 1)
            if found[2] not in "sILdT" or not 0 < position <= len(arguments):
                raise Unsupported("its format is not understood")
            return self._quoted(arguments[position - 1], found[2])

        return re.sub(r"%(?:(\d+)\$)?(.)", filled, template)

    def _quoted(self, node: exp.Expr, letter: str) -> str:
        """As `format` would for `%s`, `%I` and `%L`, or on BigQuery for `%d` and `%T`."""
        text = self.of(node)
        is_known = UNKNOWN_WORD not in text
        if letter == "I":
            # A `regclass` has its quotes already.
            return COMPUTED if not is_known else text if {".", '"'} & set(text) else f'"{text}"'
        if letter in "LT":
            return "'{}'".format(text.replace("'", "''").replace("\\", "") if is_known else "")
        return text if letter == "s" or is_known else "0"
