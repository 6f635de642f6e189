"""Values that a node's Jinja has fetched with a query, found again in the SQL that it wrote."""

import re
from collections.abc import Iterable
from datetime import date, timedelta

from msgspec.structs import replace

from gov_assets.lineage.result import Doubt, FieldRef, Known, NodeLineage
from gov_assets.lineage.values import CLEAN, Row, Sources, Value, doubt, fields_in, sources, sources_of
from gov_assets.model.project import Fetched, Node, Project
from gov_assets.sql.tokens import tokens

# Such a value travels as a doubt, so that it only counts if it is selected, and can be told from a column's.
_PASTED = "its Jinja wrote a fetched value into the SQL"
_WORD = re.compile(r"[^\W_]+")
# Anything shorter is part of too much else, as today's date is of the time at which the run started.
_LONG_WORD = 6
_LONG_NUMBER = 9
# What dbt itself gives to Jinja: the id of the run, and the time at which it started.
_OF_THE_RUN = r"[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}|({days})([ T]?[\d:.+]+Z?)?"


def _words(text: str) -> str:
    return " ".join(_WORD.findall(text.casefold()))


def code_of(node: Node, project: Project) -> list[str]:
    macros = (project.macros[macro_id].sql for macro_id in node.macros if macro_id in project.macros)
    names = (str(other.relation) for other in (node, *map(project.nodes.__getitem__, node.parents)))
    columns = (column.name for parent in node.parents for column in project.nodes[parent].columns)
    return [node.raw_sql, *node.raw_hooks, *macros, repr(project.vars), repr(node.meta), node.id, *names, *columns]


def _unlisted(row: Row) -> Sources:
    """What a column may hold that cannot be found by its name."""
    return sources_of([*(value for name, value in row.items() if not name), *(rest.extra for rest in row.rests)])


class _FetchedColumn:
    """One column of a query's result. Jinja may change a value's case and punctuation, cut it, or add to it."""

    def __init__(self, values: Iterable[str], origin: Value) -> None:
        self.fields = fields_in(sources(origin))
        self._values = set(filter(None, map(_words, values)))
        self._text = " " + " | ".join(self._values) + " "
        self._squashed = {value.replace(" ", "") for value in self._values}
        self._distinctive = {v for v in self._squashed if len(v) >= (_LONG_NUMBER if v.isdigit() else _LONG_WORD)}
        self._lengths = set(map(len, self._distinctive))

    def has_word(self, word: str) -> bool:
        return f" {word} " in self._text or word in self._squashed

    def holds(self, words: str) -> bool:
        squashed = words.replace(" ", "")
        if squashed in self._squashed:
            return True
        if not squashed.isdigit() and len(squashed) > 2 and f" {words} " in self._text:
            return True
        parts = (squashed[start : start + size] for size in self._lengths for start in range(len(squashed) - size + 1))
        is_named_after = any(word in self._values and not word.isdigit() for word in words.split())
        return is_named_after or not self._distinctive.isdisjoint(parts)


class Pasting:
    def __init__(self, code: Iterable[str]) -> None:
        """What stands in the node's own `code` was written by its author, whatever the data holds."""
        self._code = f" {_words(' '.join(code))} "
        self._columns: list[_FetchedColumn] = []
        days = (date.today() + timedelta(days) for days in (-1, 0, 1))
        self._of_the_run = re.compile(_OF_THE_RUN.format(days="|".join(f"{day:%Y-?%m-?%d}" for day in days)))

    def add(self, fetched: Fetched, row: Row) -> None:
        is_placed = row.known is Known.FULLY and len(row.values) == len(fetched.columns)
        origins = row.values if is_placed else [row.index.get(name.lower(), _unlisted(row)) for name in fetched.names]
        self._columns += (_FetchedColumn(*pair) for pair in zip(fetched.columns, origins, strict=False) if pair[0])

    def in_text(self, text: str) -> Sources:
        words = _words(text)
        if not words or f" {words} " in self._code:
            return CLEAN
        holding = [column for column in self._columns if column.holds(words)]
        # Jinja can change a value beyond recognition, so text of no known origin may be any of them.
        others = (word for word in _words(self._of_the_run.sub(" ", text)).split() if f" {word} " not in self._code)
        unexplained = (word for word in others if not any(column.has_word(word) for column in self._columns))
        return doubt(_PASTED, *(column.fields for column in (self._columns if any(unexplained) else holding)))

    def in_sql(self, sql: str, dialect: str) -> Sources:
        """For a statement that is not parsed."""
        literals = (token.text for token in tokens(sql, dialect) if token.kind == "string" or token.text[0].isdigit())
        return sources_of(map(self.in_text, literals))

    def in_names(self, row: Row) -> dict[str, frozenset[FieldRef]]:
        """The columns and fields that are named after a fetched value."""
        found = {}
        for name, value in row.items():
            is_inherited = isinstance(value, FieldRef) and value.path.lower().rpartition(".")[2] == name.lower()
            if not is_inherited and (fields := fields_in(self.in_text(name))):
                found[name] = fields
            if isinstance(value, Row):
                found |= self.in_names(value)
        return found


def with_pasted_apart(lineage: NodeLineage) -> NodeLineage:
    pasted: dict[str, frozenset[FieldRef]] = {}
    doubts: dict[str, tuple[Doubt, ...]] = {}
    for path, found in lineage.doubts.items():
        pasted.update((path, item.fields) for item in found if item.reason == _PASTED)
        if others := tuple(item for item in found if item.reason != _PASTED):
            doubts[path] = others
    return replace(lineage, pasted=pasted, doubts=doubts) if pasted else lineage
