"""BigQuery's pipe syntax, rewritten as nested queries. sqlglot reads only some steps, and drops table aliases."""

import re

from gov_assets.lineage.values import Unsupported
from gov_assets.sql.tokens import tokens

# The alias of a step through which the tables before it can still be named.
STEP_ALIAS = "gov__step"

_SET_OPERATIONS = frozenset({"union", "intersect", "except"})
_JOIN_WORDS = frozenset({"join", "inner", "left", "right", "full", "cross"})
_ROW_STEPS = {"where": "select * from {} where {}", "order": "select * from {} order {}"}
_NUMBER = re.compile(r"[\d.]+([eE][+-]?\d*)?")
_OPENING = {"(": ")", "[": "]"}

# A word or a sign, or all that stands in a pair of brackets.
Words = list[str]


def without_pipes(sql: str) -> str:
    found = tokens(sql, "bigquery")
    if all(token.text != "|>" for token in found):
        return sql
    levels: list[Words] = [[]]
    end = 0
    for token in found:
        words = levels[-1]
        if token.text in _OPENING:
            levels.append([token.text])
        elif token.text in _OPENING.values() and len(levels) > 1:
            levels.pop()
            levels[-1].append(words[0] + _statements(words[1:]) + token.text)
        elif words and token.start == end and _is_one_word(words[-1], token.text, token.kind):
            words[-1] += token.text
        else:
            words.append(token.text)
        end = token.end
    return _statements(levels[0]) if len(levels) == 1 else sql


def _is_one_word(before: str, text: str, kind: str) -> bool:
    """`>=`, `1e-3`, `r'...'` and `@name` must not be spaced out."""
    if _NUMBER.fullmatch(before + text):
        return True
    is_sign = before + text in ("<=", ">=", "<>", "!=", "||", "=>", "->", "<<", ">>", "@@")
    return is_sign or before.endswith("@") or (kind == "string" and before.lower() in ("r", "b", "rb", "br"))


def _statements(words: Words) -> str:
    return "; ".join(_pipeline(statement) for statement in _split(words, ";"))


def _pipeline(words: Words) -> str:
    if "|>" not in words:
        return " ".join(words)
    first, *steps = _split(words, "|>")
    lowered = [word.lower() for word in first]
    start = next((i for i, word in enumerate(lowered) if word in ("select", "from")), 0)
    ctes, first = (first[:start], first[start:]) if lowered[:1] == ["with"] else ([], first)
    is_bare_from = bool(first) and first[0].lower() == "from"
    source = " ".join(first[1:]) if is_bare_from else f"({' '.join(first)})"
    for step in steps:
        if step and step[0].lower() == "with":
            ctes += [",", *step[1:]] if ctes else step
        else:
            source = _step(step or [""], source)
    return f"{' '.join(ctes)} select * from {source}"


def _step(words: Words, source: str) -> str:
    """The FROM clause that stands for the pipeline after one more step."""
    verb, rest, lowered = words[0].lower(), words[1:], [word.lower() for word in words]
    if verb != "select" and not _SET_OPERATIONS.isdisjoint(lowered[:3]):
        return _set_operation(words, source)
    if verb in _JOIN_WORDS:
        return f"{source} {' '.join(words)}"
    if verb in ("limit", "tablesample", "distinct"):
        return source
    if verb in ("pivot", "unpivot", "match_recognize"):
        return f"(select * from (select * from {source}) {' '.join(words)})" + _alias_after(words)
    if verb == "as":
        return f"(select * from {source}) {' '.join(words)}"
    if verb == "select":
        window = lowered.index("window") if "window" in lowered else len(words)
        return f"({' '.join(words[:window])} from {source} {' '.join(words[window:])})"
    if verb == "aggregate":
        return _aggregate(rest, source)
    if verb == "call" and len(rest) > 1:
        arguments = ", ".join(filter(None, [f"(select * from {source})", rest[1][1:-1]]))
        return f"{rest[0]}({arguments}) {' '.join(rest[2:])}"
    return f"({_select_keeping_aliases(verb, rest, source)}) as {STEP_ALIAS}"


def _alias_after(words: Words) -> str:
    return "" if words[-1].endswith(")") else f" as {words[-1]}"


def _select_keeping_aliases(verb: str, rest: Words, source: str) -> str:
    text = " ".join(rest)
    if verb in _ROW_STEPS:
        return _ROW_STEPS[verb].format(source, text)
    if verb in ("extend", "window"):
        columns, *windows = _split(rest, "window")
        return f"select *, {' '.join(columns)} from {source}" + "".join(f" window {' '.join(w)}" for w in windows)
    if verb == "drop":
        return f"select * except ({text}) from {source}"
    if verb == "set":
        changes = ", ".join(f"{' '.join(item[2:])} as {item[0]}" for item in _split(rest, ",") if item)
        return f"select * replace ({changes}) from {source}"
    if verb == "rename":
        changes = ", ".join(f"{item[0]} as {item[-1]}" for item in _split(rest, ",") if item)
        return f"select * rename ({changes}) from {source}"
    raise Unsupported(f"the pipe operator {verb.upper()} is not understood")


def _aggregate(words: Words, source: str) -> str:
    aggregates, *grouping = _split(words, "group")
    keys = _split(grouping[0], "by")[-1] if grouping else []
    if keys and keys[0].lower() in ("rollup", "cube", "grouping"):
        listed = [token.text for token in tokens(keys[-1], "bigquery") if token.kind == "name"]
        keys = [word for name in dict.fromkeys(listed) for word in (name, ",")]
    key_items, other_items = _items(keys), _items(aggregates)
    positions = ", ".join(str(number + 1) for number in range(len(key_items)))
    return f"(select {', '.join(key_items + other_items)} from {source}{' group by ' * bool(positions)}{positions})"


def _items(words: Words) -> list[str]:
    """A list's items, less the order that AGGREGATE allows after each."""
    lowered = [word.lower() for word in words]
    order = {i for i, word in enumerate(lowered) if word in ("asc", "desc")}
    order |= {i + step for i, word in enumerate(lowered) if word == "nulls" for step in (0, 1)}
    return [" ".join(item) for item in _split([w for i, w in enumerate(words) if i not in order], ",") if item]


def _set_operation(words: Words, source: str) -> str:
    """`|> union all by name (a), (b)`"""
    start = next((i for i in range(1, len(words)) if _is_arm(words, i)), len(words))
    operator = " ".join(words[:start])
    arms = "".join(f" {operator} {' '.join(arm)}" for arm in _split(words[start:], ",") if arm)
    return f"(select * from {source}{arms})"


def _is_arm(words: Words, at: int) -> bool:
    return words[at].startswith("(") and words[at - 1].lower() not in ("on", "by")


def _split(words: Words, separator: str) -> list[Words]:
    groups: list[Words] = [[]]
    for word in words:
        if word.lower() == separator:
            groups.append([])
        else:
            groups[-1].append(word)
    return groups
