"""A `meta.authorize` rule in words: `identifier: finance_.*` is "whose table name starts with finance_"."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

from gov_assets.checks.authorization.access import ReadRule

_TOKEN = re.compile(r"\\[^\w\s]|\.[*+]\??|\(\?:|\[\w+\]|.", re.DOTALL)
# Stands for any text.
_ANY = "\0"
_MOST_CHOICES = 16
_KINDS = {"analysis": "analyses", "operation": "project hooks", "exposure": "exposures (such as dashboards)"}
_SUBJECTS = {
    "database": "whose database",
    "schema": "whose schema",
    "package_name": "whose package",
    "group": "whose group",
    "path": "whose file",
    "name": "whose name",
    "identifier": "whose table name",
    "alias": "whose table name",
    "tags": "with a tag that",
}
# A node may lack these, and then even `.*` does not match.
_OPTIONAL = {"group": "that are in a group", "tags": "that have a tag"}


class _NoWordsError(Exception):
    """The pattern uses more than plain text, choices and "any text"."""


def rules_as_phrases(rules: Sequence[ReadRule], project: str) -> list[str]:
    """One phrase for each valid rule. The rules that only name one of the project's nodes share a phrase."""
    named: dict[str, list[str]] = {}
    phrases = []
    for rule in (rule for rule in rules if not rule.problem):
        texts = {name: pattern.text for name, pattern in rule.patterns.items()}
        kinds, names = _exact(texts.get("resource_type", ".*")), _exact(texts.get("name", ".*"))
        is_own = _exact(texts.get("package_name", ".*")) == [project]
        if is_own and len(kinds) == 1 and names and len(texts) == 3:
            named.setdefault(kinds[0], []).extend(names)
        else:
            phrases.append(_phrase(texts))
    for kind, names in named.items():
        distinct = list(dict.fromkeys(names))
        phrases.append(f"the {kind}{'s' * (len(distinct) > 1)} {listed(distinct, 'and')}")
    return list(dict.fromkeys(phrases))


def listed(items: Iterable[str], word: str) -> str:
    *others, last = items
    return f"{', '.join(others)} {word} {last}" if others else last


def _phrase(texts: dict[str, str]) -> str:
    kind, conditions = texts.get("resource_type", ".*"), []
    if kinds := _exact(kind):
        noun = listed((_KINDS.get(name, f"{name}s") for name in kinds), "and")
    else:
        noun = "nodes"
        conditions += [f"whose resource type {words}"] if (words := pattern_in_words(kind)) else []
    for name in (name for name in _SUBJECTS if name in texts):
        if words := pattern_in_words(texts[name]):
            conditions.append(f"{_SUBJECTS[name]} {words}")
        elif name in _OPTIONAL:
            conditions.append(_OPTIONAL[name])
    return f"{noun} {' and '.join(conditions)}" if conditions else f"all {noun}"


@cache
def pattern_in_words(pattern: str) -> str | None:
    """None for a pattern that matches everything."""
    plain = pattern.removeprefix("(?i)")
    try:
        choices = choices_of(plain)
        if _ANY in choices:
            return None
        by_verb: dict[str, list[str]] = {}
        for verb, text in map(_in_words, choices):
            by_verb.setdefault(verb, []).append(text)
    except _NoWordsError:
        return f"matches the pattern {pattern}"
    words = " or ".join(f"{verb} {listed(texts, 'or')}" for verb, texts in by_verb.items())
    return words + " (in any letter case)" * (plain != pattern)


def _exact(pattern: str) -> list[str]:
    """The values that match, if they can be listed."""
    try:
        choices = choices_of(pattern)
    except _NoWordsError:
        return []
    return [] if any(_ANY in choice or not choice for choice in choices) else choices


def _in_words(choice: str) -> tuple[str, str]:
    match choice.split(_ANY):
        case [text]:
            return "is", text or "empty"
        case [start, ""]:
            return "starts with", start
        case ["", end]:
            return "ends with", end
        case ["", middle, ""]:
            return "contains", middle
        case [start, end] if not any(start.endswith(end[:length]) for length in range(2, len(end) + 1)):
            return "starts with", f"{start} and ends with {end}"
    raise _NoWordsError


def choices_of(pattern: str) -> list[str]:
    """`(stg|int)_.*` is `stg_` or `int_`, each followed by any text."""
    tokens = _TOKEN.findall(pattern)[::-1]
    choices = _alternatives(tokens, is_outermost=True)
    if tokens:
        raise _NoWordsError
    return list(dict.fromkeys(re.sub(f"{_ANY}+", _ANY, choice) for choice in choices))


def _alternatives(tokens: list[str], is_outermost: bool) -> list[str]:
    """Takes tokens from the end of the list, up to a closing bracket."""
    done: list[str] = []
    current = [""]
    while tokens and tokens[-1] != ")":
        token = tokens.pop()
        is_edge = current == [""] if token == "^" else token == "$" and tokens[-1:] in ([], ["|"])
        if token == "|":
            done, current = done + current, [""]
        elif not (is_edge and is_outermost):
            endings = _piece(token, tokens)
            if tokens[-1:] == ["?"]:
                tokens.pop()
                endings = ["", *endings]
            if len(current) > 1 and len(current) * len(endings) > _MOST_CHOICES:
                raise _NoWordsError
            current = [start + ending for start in current for ending in endings]
    return done + current


def _piece(token: str, tokens: list[str]) -> list[str]:
    if token in ("(", "(?:"):
        inner = _alternatives(tokens, is_outermost=False)
        del tokens[-1:]
        return inner
    if token.startswith((".*", ".+")):
        return [_ANY]
    if len(token) > 1:
        return [token[1]] if token[0] == "\\" else list(token[1:-1])
    if token in f".^$*+?{{}}[]\\{_ANY}":
        raise _NoWordsError
    return [token]
