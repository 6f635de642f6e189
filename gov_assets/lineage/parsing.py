"""SQL to syntax trees, within limits. sqlglot is compiled, so recursion that is too deep would end the process."""

import logging
from functools import partial

from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from gov_assets.lineage.deep import with_room
from gov_assets.lineage.pipes import without_pipes
from gov_assets.lineage.respelling import respelled
from gov_assets.lineage.values import Unsupported
from gov_assets.sql.dialects import dialect_of

MAX_CHARACTERS = 2_000_000
MAX_DEPTH = 500

# What an ordinary stack takes, and few enough tokens to be harmless however they nest.
_SHALLOW = 100
_SHORT = 1500
_MAX_PIPES = 1000
_MAX_OPEN_JOINS = 1000
_OPENING = frozenset({TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE})
_CLOSING = frozenset({TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE})
_GENERIC_TYPES = frozenset({TokenType.ARRAY, TokenType.STRUCT, TokenType.MAP})

# It warns of each statement that it keeps as text. Those are searched for names instead.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


def parse(sql: str, adapter: str) -> list[exp.Expr]:
    """The statements, or Unsupported."""
    if len(sql) > MAX_CHARACTERS:
        raise Unsupported(f"its SQL is longer than {MAX_CHARACTERS:,} characters")
    sql = sql.lstrip("\ufeff")
    if adapter != "bigquery":
        return _parse(sql, adapter)
    if "|>" in sql:
        if sql.count("|>") > _MAX_PIPES:
            raise _too_deep()
        sql = without_pipes(sql)
    try:
        return _parse(sql, adapter)
    except Unsupported as error:
        if not isinstance(error.__cause__, ParseError) or (other := respelled(sql)) == sql:
            raise
    return _parse(other, adapter)


def written_out(tree: exp.Expr, adapter: str) -> str:
    return dialect_of(adapter).generate(tree)


def _parse(sql: str, adapter: str) -> list[exp.Expr]:
    dialect = dialect_of(adapter)
    try:
        tokens = dialect.tokenize(sql)
        may_be_deep = len(tokens) > _SHORT or sum(map(sql.lower().count, ("(", "[", "{", "case"))) > _SHALLOW
        # The parser backtracks, which some nesting makes endless. Counting the nodes that it builds ends that.
        work = partial(dialect.parser(max_nodes=100_000 + 5 * len(tokens)).parse, tokens, sql)
        statements = with_room(work) if may_be_deep and _depth(tokens) > _SHALLOW else work()
    except RecursionError:
        raise _too_deep() from None
    except ParseError as error:
        raise Unsupported(f"its SQL does not parse{_place(error)}") from error
    except (SqlglotError, ValueError, TypeError, AttributeError, LookupError, AssertionError) as error:
        # sqlglot's function builders trip over arguments that they do not expect.
        raise Unsupported("its SQL does not parse") from error
    if any(isinstance(s, exp.Condition | exp.Alias) and not isinstance(s, exp.Query) for s in statements):
        # `selec * frm t` passes for a product with an alias.
        raise Unsupported("its SQL does not parse")
    return [statement for statement in statements if statement and not isinstance(statement, exp.Semicolon)]


def _place(error: ParseError) -> str:
    first = error.errors[0] if error.errors else {}
    return f" near '{first['highlight'][:40]}'" if first.get("highlight") else ""


def _depth(tokens: list[Token]) -> int:
    """How deep the SQL nests. Raises as soon as that is too deep."""
    deepest = brackets = cases = types = joins = repeats = 0
    before = None
    for token in tokens:
        kind = token.token_type
        repeats = repeats + 1 if kind is before else 0
        if kind in _OPENING:
            brackets += 1
        elif kind in _CLOSING:
            brackets = max(brackets - 1, 0)
        elif kind in (TokenType.CASE, TokenType.END):
            cases = cases + 1 if kind is TokenType.CASE else max(cases - 1, 0)
        elif kind is TokenType.LT and before in _GENERIC_TYPES:
            types += 1
        elif kind is TokenType.GT:
            types = max(types - 1, 0)
        elif kind is TokenType.JOIN and before is not TokenType.CROSS:
            joins += 1
        elif kind in (TokenType.ON, TokenType.USING, TokenType.UNNEST):
            joins = max(joins - 1, 0)
        if brackets > deepest or cases > deepest or types > deepest or repeats > deepest:
            deepest += 1
        if deepest > MAX_DEPTH or joins > _MAX_OPEN_JOINS:
            raise _too_deep()
        before = kind
    return deepest


def _too_deep() -> Unsupported:
    return Unsupported(f"its SQL is nested more than {MAX_DEPTH} deep")
