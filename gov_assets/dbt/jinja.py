"""Jinja as Jinja's own lexer sees it. Its parser would refuse dbt's tags, such as `materialization` and `snapshot`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from jinja2 import Environment

_CODE = frozenset({"name", "string", "operator", "integer", "float"})


class JinjaToken(NamedTuple):
    kind: str
    text: str
    start: int


class MacroCall(NamedTuple):
    name: str
    # The name before the dot, as in `adapter.execute(...)`.
    owner: str | None
    # Each argument that is one literal, by position and by keyword. Any other is None.
    arguments: tuple[str | None, ...]
    keywords: dict[str, str | None]


@cache
def _environment() -> "Environment":
    from jinja2 import Environment

    return Environment(keep_trailing_newline=True)


def tokens(text: str) -> Iterator[JinjaToken]:
    """Up to the first place that is no valid Jinja."""
    from jinja2 import TemplateSyntaxError

    # The lexer would rewrite line ends, and so move every offset.
    text, position = text.replace("\r", " "), 0
    with suppress(TemplateSyntaxError):
        for _, kind, value in _environment().lex(text):
            start = text.index(value, position)
            position = start + len(value)
            yield JinjaToken(kind, value, start)


def has_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text or "{#" in text


def without_comments(text: str) -> str:
    """With Jinja's comments blanked out. Offsets and line numbers stay."""
    characters = list(text)
    for token in tokens(text) if "{#" in text else ():
        if token.kind.startswith("comment"):
            characters[token.start : token.start + len(token.text)] = (c if c == "\n" else " " for c in token.text)
    return "".join(characters)


@lru_cache(maxsize=4096)
def code_of(text: str) -> tuple[JinjaToken, ...]:
    """The names, literals and operators of its expressions and statements."""
    return tuple(token for token in tokens(text) if token.kind in _CODE) if has_jinja(text) else ()


def calls(text: str) -> Iterator[MacroCall]:
    code = code_of(text)
    for position, token in enumerate(code[:-1]):
        if token.kind == "name" and code[position + 1].text == "(":
            owner = code[position - 2].text if position > 1 and code[position - 1].text == "." else None
            arguments, keywords = [], {}
            for argument in _arguments(code, position + 2):
                if len(argument) > 2 and argument[1].text == "=":
                    keywords[argument[0].text] = _literal(argument[2:])
                else:
                    arguments.append(_literal(argument))
            yield MacroCall(token.text, owner, tuple(arguments), keywords)


def _arguments(code: tuple[JinjaToken, ...], start: int) -> Iterator[tuple[JinjaToken, ...]]:
    depth = 0
    for position in range(start, len(code)):
        text = code[position].text
        depth += (text in ("(", "[", "{")) - (text in (")", "]", "}"))
        if depth < 0 or (depth == 0 and text == ","):
            yield from [code[start:position]] if position > start else []
            start = position + 1
        if depth < 0:
            return


def _literal(argument: tuple[JinjaToken, ...]) -> str | None:
    if len(argument) != 1 or argument[0].kind not in ("string", "integer", "float"):
        return None
    return argument[0].text[1:-1] if argument[0].kind == "string" else argument[0].text
