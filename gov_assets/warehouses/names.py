"""Names in the warehouses that fold a bare name to one letter case, and keep a quoted one."""

import re
from collections.abc import Callable, Iterable

from gov_assets.model.project import Node, Relation
from gov_assets.model.types import unquote

Fold = Callable[[str], str]

NAME = r'"(?:[^"]|"")*"|[^\s."(),;]+'
_BARE = re.compile(r"[^\W\d][\w$]*")
_QUALIFIED = re.compile(rf"(?:{NAME})(?:\.(?:{NAME}))*")


def stored(name: str, fold: Fold) -> str:
    """As the catalog has it. Text that SQL would not take without quotes, such as `jo@acme.com`, stays as it is."""
    if not _BARE.fullmatch(name):
        return unquote(name)
    return "".join(fold(letter) if letter.isascii() else letter for letter in name)


def written(name: str, fold: Fold) -> str:
    """The other way round: with quotes where they are needed."""
    return name if stored(name, fold) == name else quoted([name])


def quoted(parts: Iterable[str]) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts if part)


def split(name: str) -> list[str]:
    """The parts of a dotted name, with their quotes."""
    return re.findall(NAME, name) if _QUALIFIED.fullmatch(name) else [name]


def stored_relation(node: Node, fold: Fold) -> Relation:
    """Whether a part is folded depends on the project's `quoting`, which shows in how dbt writes the name."""
    name = node.relation_name or ""
    if _QUALIFIED.fullmatch(name):
        in_quotes = [part.startswith('"') for part in ("", "", *split(name))][-3:]
    else:
        in_quotes = [f'"{part}"' in name for part in node.relation]
    parts = zip(node.relation, in_quotes, strict=True)
    return Relation(*(part.replace('""', '"') if is_quoted else stored(part, fold) for part, is_quoted in parts))


def name_pattern(name: str) -> str:
    """A regular expression for the name in SQL, with or without quotes."""
    return rf"[\"`]?{re.escape(name.replace(chr(34), chr(34) * 2))}[\"`]?(?![\w$])"


def literal(text: str) -> str:
    """As a string of standard SQL."""
    return "'" + text.replace("'", "''") + "'"
