"""The renderings of a node whose Jinja met unknown values -> the one that is judged."""

from collections.abc import Iterable, Sequence, Set
from itertools import pairwise

from msgspec.structs import replace

from gov_assets.lineage.names import is_catalog
from gov_assets.lineage.parsing import parse
from gov_assets.lineage.reads import named_tables
from gov_assets.lineage.values import Unsupported
from gov_assets.model.project import UNKNOWN_WORD, Rendered


def merged(renderings: Sequence[Rendered], is_exhausted: bool, adapter: str) -> Rendered:
    """The other ways become branches. SQL that cannot be judged is still searched for the names of tables."""
    first = renderings[0]
    others = [sql for sql in _all((other.sql or "", *other.branches) for other in renderings[1:]) if sql != first.sql]
    others = [sql for sql in others if sql not in first.branches]
    whole = replace(
        first,
        setup=_all(way.setup for way in renderings),
        hooks=_all(way.hooks for way in renderings),
        opaque=_all(way.opaque for way in renderings),
        is_approximate=any(way.sql != first.sql for way in renderings),
    )
    whole = with_guessed_branches(whole, others, adapter)
    why = _obstacle(whole, adapter) if is_exhausted else "too many of its conditions depend on queries"
    if whole.sql is None or why is None:
        return whole
    return replace(whole, sql=None, branches=(), opaque=(*whole.opaque, whole.sql, *whole.branches), unknown=why)


def with_guessed_branches(rendered: Rendered, guessed: Sequence[str], adapter: str) -> Rendered:
    """A rare way, such as a loop over no rows, often gives no valid SQL. Then its lines are searched instead."""
    garbled = [sql for sql in guessed if not _parses(sql, adapter)]
    branches = (*rendered.branches, *(sql for sql in guessed if sql not in garbled))
    judged = {line for sql in (rendered.sql or "", *branches) for line in sql.splitlines()}
    searched = _all([_beyond(judged, sql)] for sql in garbled)
    return replace(rendered, branches=branches, opaque=(*rendered.opaque, *searched))


def _all(lists: Iterable[Sequence[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for texts in lists for text in texts if text))


def _beyond(judged: Set[str], sql: str) -> str:
    """The lines that no valid way has, each with the one before it, which may hold its `from`."""
    lines = [line for line in sql.splitlines() if line.strip()]
    return "\n".join(f"{before}\n{line}" for before, line in pairwise(["", *lines]) if line not in judged)


def _parses(sql: str, adapter: str) -> bool:
    try:
        return bool(parse(sql, adapter))
    except Unsupported:
        return False


def _obstacle(rendered: Rendered, adapter: str) -> str | None:
    for sql in (rendered.sql or "", *rendered.branches, *rendered.setup, *rendered.hooks):
        try:
            statements = parse(sql, adapter) if UNKNOWN_WORD in sql.lower() else []
        except Unsupported:
            if sql == rendered.sql:
                return "a part of its SQL comes from a query"
            continue
        read = (name for statement in statements for name in named_tables(statement, adapter))
        if any(UNKNOWN_WORD in name.written.lower() and not is_catalog(name.parts) for name in read):
            return "the name of a table that it reads comes from a query"
    return None
