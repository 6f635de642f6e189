"""BigQuery syntax that sqlglot does not parse, rewritten as SQL with the same lineage."""

from collections.abc import Iterator

from gov_assets.sql.tokens import Token, closing, tokens

# Replace the text from a start to an end.
Edit = tuple[int, int, str]

_PRIVACY_CLAUSES = ("aggregation_threshold", "differential_privacy", "anonymization")
# sqlglot takes these for keywords, which in a BigQuery query they are not.
_PLAIN_NAMES = frozenset(
    {"alter", "connect_by_root", "drop", "glob", "ilike", "insert", "lock", "notnull", "partitioned_by", "regexp"}
    | {"returning", "revoke", "rlike", "rollback", "uncache", "xor"}
)
_STARTS_STATEMENT = frozenset({";", "begin", "then", "else", "do"})
_STARTS_QUERY = frozenset({"select", "with", "from", "("})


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
    elif word == "(" and found[at - 1].kind == "name" and after not in _STARTS_QUERY:
        yield from _clauses_in_aggregate(found, words, at)
    elif word in ("rb", "br") and following.kind == "string":
        yield token.start, token.end, "r"
    elif word == "some" and before == "like":
        yield token.start, token.end, "any"
    elif _is_plain_name(before, word):
        first = token.text.partition(".")[0]
        yield token.start, token.start + len(first), f"`{first}`"


def _is_plain_name(before: str, word: str) -> bool:
    if word == "offset":
        return before in ("by", ",", "where", "and", "or")
    is_statement = before in _STARTS_STATEMENT and word in ("alter", "drop", "insert", "revoke", "rollback")
    return word.partition(".")[0] in _PLAIN_NAMES and not is_statement


def _clauses_in_aggregate(found: list[Token], words: list[str], opening: int) -> Iterator[Edit]:
    """In `sum(a where b group by c)` the clauses pass nothing on, just like an ORDER BY."""
    depth, replacement = 0, "order by"
    for position in range(opening, closing(found, opening) or opening):
        depth += (words[position] == "(") - (words[position] == ")")
        is_clause = words[position] == "where" or words[position : position + 2] in (["group", "by"], ["order", "by"])
        if depth == 1 and is_clause:
            yield found[position].start, found[position + (words[position] != "where")].end, replacement
            replacement = ","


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
