"""The names in SQL that may be tables, for what a parser cannot read or need not."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gov_assets.dbt.jinja import without_comments
from gov_assets.sql.tokens import closing, tokens

EPHEMERAL_PREFIX = "__dbt__cte__"
TSQL = frozenset({"sqlserver", "synapse", "fabric"})

_NAME_PART = re.compile(r'"((?:[^"]|"")*)"|`([^`]*)`|\[([^\]]*)\]|([^."`\s]+)')
_BEFORE_TABLE = frozenset({"from", "join", "using", "table", "clone"})
_BEFORE_TARGET = frozenset({"into", "update", "truncate", "on", "describe"})
_RUN_STRINGS = frozenset({"execute", "exec", "query", "query_table", "identifier", "do", "unload"})
_ENDS_FROM = frozenset({"select", "where", "group", "order", "having", "qualify", "window", "limit", "set", ";"})


class Part(NamedTuple):
    text: str
    is_quoted: bool


class Mention(NamedTuple):
    """Something that may be a table's name."""

    written: str
    parts: tuple[Part, ...]


def name_parts(written: str) -> tuple[Part, ...]:
    parts: list[Part] = []
    for quoted, in_backticks, in_brackets, bare in _NAME_PART.findall(written.replace("..", ".public.")):
        if in_backticks:
            parts += [Part(part, True) for part in in_backticks.replace(":", ".").split(".")]
        else:
            parts.append(Part(bare or in_brackets or quoted.replace('""', '"'), not bare))
    return tuple(parts)


def is_name(text: str, dialect: str) -> bool:
    return [token.kind for token in tokens(text, dialect)] == ["name"]


def mentions(sql: str, dialect: str, in_strings: bool = False, only_tables: bool = False) -> Iterator[Mention]:
    """Names that stand as a table, and unless `only_tables`, dotted ones anywhere. Strings count if they are run."""
    found = tokens(sql, dialect)
    words = ["", *(token.text.lower() for token in found), "", ""]
    in_strings = in_strings or not _RUN_STRINGS.isdisjoint(words)
    ctes = {words[i] for i in range(len(words) - 2) if words[i + 1] == "as" and words[i + 2] == "("}
    in_from = starts_copy = is_loading = False
    for before, word, token in zip(words, words[1:], found, strict=False):
        # In `copy orders from 'file' (format csv, header)`, options follow the commas.
        is_loading = word != ";" and (is_loading or (starts_copy and token.kind == "name" and word != "into"))
        starts_copy = word == "copy" and before in ("", ";")
        in_from = (word == "from" and not is_loading) or (in_from and word not in _ENDS_FROM)
        if token.kind == "string" and in_strings:
            yield from mentions(token.value, dialect)
        elif token.kind == "name" and before not in _BEFORE_TARGET and (parts := name_parts(token.text)):
            stands_as_table = before in _BEFORE_TABLE or (in_from and before == ",")
            if (len(parts) > 1 and not only_tables) or (stands_as_table and word not in ctes):
                yield Mention(token.text, parts)


def mentions_in_template(template: str, dialect: str) -> Iterator[Mention]:
    """Jinja that could not be rendered. `{{ target.schema }}.revenue` could be `revenue` in any schema."""
    text = without_comments(template)
    yield from mentions(text, dialect, in_strings=True)
    # Jinja's own strings take either quote.
    yield from mentions(text, "bigquery", in_strings=True)
    for ending in re.findall(r"""\}\}["`]?\.["`]?([\w$*]+)|["']\.([\w$*]+)""", text):
        yield Mention("".join(ending), (Part("".join(ending), False),))


def ephemeral_bodies(sql: str, dialect: str) -> dict[str, tuple[int, int]]:
    """Where the SQL of each ephemeral model stands that dbt has put in as a CTE, by its name in lower case."""
    found = tokens(sql, dialect) if EPHEMERAL_PREFIX in sql else []
    bodies: dict[str, tuple[int, int]] = {}
    position = 0
    while position < len(found) - 2:
        name = found[position].text.strip('"`').lower()
        if name.startswith(EPHEMERAL_PREFIX) and found[position + 1].text.lower() + found[position + 2].text == "as(":
            end = closing(found, position + 2)
            if end is None:
                break
            bodies.setdefault(name.removeprefix(EPHEMERAL_PREFIX), (found[position + 2].end, found[end].start))
            position = end
        position += 1
    return bodies
