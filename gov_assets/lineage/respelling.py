"""BigQuery syntax that sqlglot does not parse, rewritten as SQL with the same lineage."""

from collections.abc import Iterator

from gov_assets.lineage.text import Token, closing, tokens

# Replace the text from a start to an end.
Edit = tuple[int, int, str]

_PRIVACY_CLAUSES = ("aggregation_threshold", "differential_privacy", "anonymization")


def respelled(sql: str) -> str:
    found = tokens(sql, "bigquery")
    words = [token.text.lower() for token in found] + [""] * 5
    edits = sorted(edit for position in range(1, len(found) - 1) for edit in _edits(found, words, position))
    pieces, done = [], 0
    for start, end, text in edits:
        pieces += [sql[done:start], text]
        done = max(done, end)
    return "".join([*pieces, sql[done:]])


def _edits(found: list[Token], words: list[str], at: int) -> Iterator[Edit]:
    token, following = found[at], found[at + 1]
    before, word, after = words[at - 1 : at + 2]
    is_argument = before in ("(", ",", ">") and following.kind == "name" and words[at + 2] in (",", ")")
    if word == "table" and is_argument:
        yield token.start, following.end, f"(select * from {following.text})"
    elif word == "model" and is_argument and before == "(":
        yield token.start, following.end, "null"
    elif word == "with" and after == "(":
        yield from _with_expression(found, at)
    elif word == "with" and before == "select" and after in _PRIVACY_CLAUSES:
        end = closing(found, at + 3) if words[at + 2] == "options" else None
        yield token.start, found[end or at + 1].end, ""
    elif token.kind == "name" and "." in word and before in ("from", "join", ",") and _has_offset(words, at):
        yield token.start, token.end, f"unnest({token.text})"


def _has_offset(words: list[str], at: int) -> bool:
    """`t.items as item with offset`"""
    start = at + 1 + (words[at + 1] == "as")
    return ["with", "offset"] in (words[start : start + 2], words[start + 1 : start + 3])


def _with_expression(found: list[Token], at: int) -> Iterator[Edit]:
    """`with(a as x, f(a))` becomes `(select gov__result from (select (x) as a, (f(a)) as gov__result))`."""
    end = closing(found, at + 1)
    if end is None:
        return
    commas, depth = [], 0
    for position in range(at + 2, end):
        depth += (found[position].text in "([") - (found[position].text in ")]")
        if depth == 0 and found[position].text == ",":
            commas.append(position)
    yield found[at].start, found[at + 1].end, "(select gov__result from (select "
    for first, comma in zip([at + 2, *(comma + 1 for comma in commas)], commas, strict=False):
        yield found[first].start, found[first + 1].end, ""
        yield found[comma].start, found[comma].start, f" as {found[first].text}"
    yield found[end].start, found[end].end, " as gov__result))"
