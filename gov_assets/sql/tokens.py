"""Splits SQL into strings, whole dotted names and signs with sqlglot's tokenizer, even if it does not parse."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

# Splits tokens such as `group by` and `||`, since callers look at one word or sign at a time.
_WORD_OR_SIGN = re.compile(r"([\w$]+)|\|>|\S")
_DOLLAR_QUOTE = re.compile(r"\$(?!\d)\w*\$")
# What follows the first word of a BigQuery project that has dashes in its name.
_DASHES = re.compile(r"(?:-\w++){1,20}+(?=\.)")


class Token(NamedTuple):
    # "string", "name" (dotted, with its quotes) or "other".
    kind: str
    text: str
    start: int
    end: int
    # What a string holds, without its quotes and escapes.
    value: str = ""
    is_keyword: bool = False


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


@lru_cache(maxsize=8)
def tokens(sql: str, dialect: str) -> list[Token]:
    """The SQL's tokens, without comments. The list is cached and shared, so a caller must not change it."""
    found: list[Token] = []
    for piece in _pieces(sql, dialect):
        if found and (joined := _joins(sql, found, piece.kind, piece.start, dialect)):
            start = found[-joined].start
            found[-joined:] = [Token("name", sql[start : piece.end], start, piece.end)]
        else:
            found.append(piece)
    return found


def _joins(sql: str, found: list[Token], kind: str, start: int, dialect: str) -> int:
    """How many of the last tokens make one name with the piece at `start`."""
    last = found[-1]
    if last.kind == "name":
        if last.end != start:
            return 0
        if kind == "name":
            return int(all(char not in '"`]' for char in (sql[start - 1], sql[start])) and sql[start] != "[")
        if dialect != "bigquery" or last.text[-1] == "`":
            return 0
        is_wildcard = sql[start] == "*" and "." in last.text
        return int(is_wildcard or ("." not in last.text and bool(_DASHES.match(sql, start))))
    if kind != "name" or last.text != ".":
        return 0
    dots = 2 if len(found) > 2 and found[-2].text == "." else 1
    return dots + 1 if len(found) > dots and found[-dots - 1].kind == "name" else 0


def _pieces(sql: str, dialect: str) -> Iterator[Token]:
    """Each word, string and sign. After an unclosed quote, the rest is still read."""
    # On use, because a check that finds everything in its cache must not pay for the import.
    from sqlglot.errors import TokenError
    from sqlglot.tokenizer_core import TokenType

    from gov_assets.sql.dialects import tokenizer_of

    tokenizer, offset = tokenizer_of(dialect), 0
    while offset < len(sql):
        done, is_whole = offset, True
        try:
            tokenizer.tokenize(sql[offset:])
        except TokenError:
            is_whole = False
        for token in tokenizer.tokens:
            start, end, kind = offset + token.start, offset + token.end + 1, token.token_type
            if kind is TokenType.HEREDOC_STRING and not _DOLLAR_QUOTE.match(sql, start):
                # sqlglot takes `$1,$` in `f($1,$2)` for the start of a string.
                is_whole = False
                break
            if start < done or kind is TokenType.HINT:
                continue
            done, text = end, sql[start:end]
            is_keyword = kind is not TokenType.VAR and kind is not TokenType.IDENTIFIER
            if kind is TokenType.IDENTIFIER or text.isidentifier():
                yield Token("name", text, start, end, "", is_keyword)
            elif len(text) > 1 and kind.name.endswith("STRING") and text[-1] in "'\"$":
                # The body of a routine may be in a language that has escapes of its own.
                yield Token("string", text, start, end, token.text.replace("\\n", " "))
            else:
                yield from (_word_or_sign(each, is_keyword) for each in _WORD_OR_SIGN.finditer(sql, start, end))
        if is_whole or not (stumbled := _WORD_OR_SIGN.search(sql, done)):
            return
        yield _word_or_sign(stumbled, is_keyword=False)
        offset = stumbled.end()


def _word_or_sign(found: re.Match[str], is_keyword: bool) -> Token:
    return Token("name" if found[1] else "other", found[0], *found.span(), "", is_keyword)


def words_in(sql: str) -> set[str]:
    """Every word of the SQL in lower case, including the words in strings and comments."""
    return set(re.findall(r"\w+", sql.lower()))


def closing(found: list[Token], opening: int) -> int | None:
    """The position of the parenthesis that closes the one at `opening`."""
    depth = 0
    for position in range(opening, len(found)):
        depth += (found[position].text == "(") - (found[position].text == ")")
        if depth == 0:
            return position
    return None
