"""Points SQL at a model's candidate in place of its live table. The name as a value, in a string, stays."""

import re
from collections.abc import Callable, Iterator, Sequence, Set

from gov_assets.lineage.names import is_catalog
from gov_assets.lineage.text import Part, Token, name_parts, tokens
from gov_assets.model.project import Relation

_BEFORE_TABLE = frozenset({"from", "join", "update", "into", "table", "using", "on", "truncate", "only", "analyze"})
_BEFORE_NEW_TABLE = frozenset({"table", "view", "exists"})


def redirected(
    sql: str,
    live: Relation,
    schema: str,
    dialect: str,
    *,
    own: str = "all",
    is_staging: Callable[[Sequence[Part]], bool] = lambda _parts: False,
) -> str:
    """The SQL with `schema` in place of that of the live table and of its staging tables.

    `own` says where the live table's name is changed: in `all` places, only where it is `created`, or in `none`.
    """
    found, pieces, end = tokens(sql, dialect), list[str](), 0
    for before, token in zip(["", *(token.text.lower() for token in found)], found, strict=False):
        parts = name_parts(token.text) if token.kind == "name" else ()
        names = _stored(parts, dialect)
        is_wanted = own == "all" or (own == "created" and before in _BEFORE_NEW_TABLE)
        if is_wanted and names[:2] == [live.schema, live.table]:
            pointed = [schema, *names[1:]]
        elif is_wanted and names[:3] == list(live):
            pointed = [live.database, schema, *names[2:]]
        elif len(parts) in (2, 3) and is_staging(parts):
            pointed = [live.database, schema, names[-1]]
        else:
            continue
        quoted = (f"`{n}`" if dialect == "bigquery" else '"' + n.replace('"', '""') + '"' for n in pointed)
        pieces += [sql[end : token.start], ".".join(quoted)]
        end = token.end
    return "".join([*pieces, sql[end:]])


def may_reach_live(sql: str, live: Relation, dialect: str, views: Set[str] = frozenset()) -> bool:
    """Whether redirected SQL could still get at the live table: by a bare name, one of the `views`, or a look-up."""
    found = tokens(sql, dialect)
    words = ["", *(token.text.lower() for token in found), "", ""]
    if not {"owner", "tables"}.isdisjoint(words) and words[1] in ("alter", "grant", "revoke"):
        return True
    ctes = {words[i].strip('"`') for i in range(len(words) - 2) if words[i + 1 : i + 3] == ["as", "("]}
    for before, token in zip(words, found, strict=False):
        names = _stored(name_parts(token.text), dialect) if token.kind == "name" and before in _BEFORE_TABLE else []
        is_cte = len(names) == 1 and names[0].lower() in ctes
        if names and not is_cte and (names[-1] in views or names == [live.table]):
            return True
    return any(_look_ups(found, live))


def _stored(parts: Sequence[Part], dialect: str) -> list[str]:
    folds: dict[str, Callable[[str], str]] = {"bigquery": str, "snowflake": str.upper}
    return [part.text if part.is_quoted else folds.get(dialect, str.lower)(part.text) for part in parts]


def _look_ups(found: Sequence[Token], live: Relation) -> Iterator[bool]:
    """For each string that has the table's name in it, whether the statement may look the table up by that string."""
    words = [token.text.lower() for token in found]
    asks_catalog = any(
        "regclass" in token.text.lower() or is_catalog(parts)
        for token in found
        if token.kind == "name" and (parts := name_parts(token.text))
    )
    for position, token in enumerate(found):
        if token.kind == "string" and re.search(rf"(?i)(?<!\w){re.escape(live.table)}(?!\w)", token.text):
            is_argument = words[position - 1] == "(" and words[position - 2] not in ("in", "values")
            is_code = words[position - 1] in ("do", "as", "execute", "immediate")
            yield asks_catalog or is_code or (is_argument and live.schema.lower() in token.text.lower())
