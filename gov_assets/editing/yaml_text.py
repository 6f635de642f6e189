"""Values as YAML text that reads the same in YAML 1.1, which dbt Core uses, and in 1.2."""

import json
import re
from typing import Any, NamedTuple

import yaml

_PLAIN = re.compile(r"(?:[^\W\d]|\+[a-z])[\w ./()'-]*(?<! )")
_KEYWORDS = frozenset({"y", "n", "yes", "no", "on", "off", "true", "false", "null"})
# What YAML refuses, or reads as a line break, unless it is escaped.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_SHORT_LIST = 40


class Verbatim(str):
    """YAML text to write as it is, such as `<<` or an alias."""


class OneLine(dict[str, Any]):
    """A mapping to write in flow style."""


def literal(text: str) -> str:
    """What to write in dbt's YAML so that its Jinja gives back exactly this text, and runs none of it."""
    opens_jinja = re.search(r"\{[{%#]", text)
    # dbt renders any text with one of these characters, and Jinja then changes its line ends.
    loses_line_ends = re.search(r"[#%}]", text) and ("\r" in text or text.endswith("\n"))
    if not opens_jinja and not loses_line_ends:
        return text
    if "endraw" in text or "\r" in text:
        return "{{ " + json.dumps(text, ensure_ascii=False) + " }}"
    return "{% raw %}" + text + "{% endraw %}"


def inline(value: Any, quote: str = "") -> str:
    """One line, which is valid anywhere. Text takes the given quote where it can."""
    if isinstance(value, str):
        return value if isinstance(value, Verbatim) else _text(value, quote)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(inline(item) for item in value) + "]"
    return yaml.safe_dump([value], default_flow_style=True, width=2**30).strip()[1:-1]


def fits_inline(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not any(isinstance(item, dict | list | tuple) for item in value) and len(inline(value)) <= _SHORT_LIST
    return isinstance(value, OneLine) or not (isinstance(value, dict) and value)


class YamlLayout(NamedTuple):
    """How far a file indents a nested key, and a dash below its key."""

    keys: int = 2
    dashes: int = 2

    def block(self, value: Any) -> list[str]:
        """The lines of a mapping or a list that is not empty."""
        if isinstance(value, dict):
            return [line for key, item in value.items() for line in self.pair(inline(key), item)]
        return [line for item in value for line in self.item(item)]

    def pair(self, key: str, value: Any) -> list[str]:
        if fits_inline(value):
            return [f"{key}: {inline(value)}"]
        return [f"{key}:", *indented(self.block(value), self.indent_of(value))]

    def item(self, value: Any) -> list[str]:
        first, *rest = [inline(value)] if fits_inline(value) else self.block(value)
        return [f"- {first}", *indented(rest, 2)]

    def indent_of(self, value: Any) -> int:
        return self.keys if isinstance(value, dict) else self.dashes


def indented(lines: list[str], columns: int) -> list[str]:
    return [" " * columns + line if line else "" for line in lines]


def _text(text: str, quote: str) -> str:
    if quote not in ("'", '"') and _PLAIN.fullmatch(text) and text.lower() not in _KEYWORDS:
        return text
    if not _UNPRINTABLE.search(text) and (quote == "'" or "\\" in text or '"' in text):
        return "'" + text.replace("'", "''") + "'"
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text, ensure_ascii=False))
