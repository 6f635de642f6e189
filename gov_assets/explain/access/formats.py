"""The answer of `gov access`, for a terminal and as CSV."""

from collections.abc import Iterator
from itertools import groupby

from gov_assets.explain.access.survey import Survey, Way
from gov_assets.model.wording import few
from gov_assets.report.csv_table import as_csv
from gov_assets.report.text import inert
from gov_assets.report.wording import printable

_HEADER = ("node", "reader", "grantee", "kind", "privilege", "on", "columns", "declared", "note")
_PLACES = {"view": "the view ", "dataset": "the dataset ", "authorized": "the dataset ", "tag": "the tag "}
_MOST_NAMES = 10


def as_text(survey: Survey) -> str:
    lines = []
    for node_id, group in groupby(survey.grants, key=lambda way: way.node):
        ways = list(group)
        # That the table's owner can read the views on it too is no news.
        owners = {way.grantee for way in ways if way.kind == "owner"}
        rows = [(w.grantee, _in_words(w, survey.reader)) for w in ways if w.kind != "view" or w.grantee not in owners]
        width = max(len(grantee) for grantee, _ in rows)
        lines += [survey.labels[node_id], *(f"  {grantee:<{width}}  {how}" for grantee, how in rows)]
        lines += [f"  limited by {', '.join(survey.limits[node_id])}"] if node_id in survey.limits else []
        lines.append("")
    if not survey.grants:
        lines.append(f"No grant was found{f' that {survey.reader} can use' if survey.reader else ''}.")
    return "\n".join(map(_harmless, [*lines, *gaps(survey)]))


def as_rows(survey: Survey) -> str:
    """A row for each reader of each grant."""
    rows = (
        (w.label, reader, w.grantee, w.kind, w.privilege, w.on, ", ".join(w.columns or ()), _word(w.declared), w.note)
        for w in survey.grants
        for reader in w.readers or ("",)
    )
    return as_csv(_HEADER, rows)


def gaps(survey: Survey) -> Iterator[str]:
    for gap in survey.not_seen:
        nodes = f" ({few(map(survey.labels.__getitem__, gap.nodes))})" if gap.nodes else ""
        yield _harmless(f"not seen: {gap.what}{nodes}: {gap.reason.rstrip('.')}.")


def _in_words(way: Way, reader: str | None) -> str:
    members = [name for name in way.readers if name not in (way.grantee, reader)]
    parts = (
        way.privilege
        if way.privilege in ("owner", "superuser")
        else f"{way.privilege} on {_PLACES.get(way.kind, '')}{way.on}",
        way.columns and f"only {', '.join(way.columns)}",
        members and f"members: {few(members, _MOST_NAMES)}",
        way.note,
        way.declared is False and "not declared",
    )
    return "; ".join(part for part in parts if isinstance(part, str) and part)


def _word(declared: bool | None) -> str:
    return "" if declared is None else str(declared).lower()


def _harmless(line: str) -> str:
    """A role's name may hold a line break, or an escape for the terminal."""
    return inert(printable(line).replace("\n", " "))
