"""A value that only the warehouse could give, and the ways that Jinja may go on it."""

import inspect
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partialmethod
from types import FrameType
from typing import Any

from jinja2 import nodes
from jinja2.tests import TESTS

from gov_assets.model.project import UNKNOWN_WORD

# How often one node is rendered at most, to take its conditions both ways.
MOST_RENDERINGS = 12
_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)
# Jinja's sandbox asks for these, and must find none.
_ABSENT = frozenset({"unsafe_callable", "alters_data", "jinja_pass_arg"})

# How names are nested in a target: `a, (b, c)` is `((), ((), ()))`.
Shape = tuple["Shape", ...]


class Choices:
    """Decides each condition on an unknown value, so that over a few renderings it goes both ways.

    True is the everyday way: there are rows, and a value is neither null nor the one that it is compared with.
    """

    def __init__(self) -> None:
        self._taken: dict[Hashable, set[bool]] = {}
        # For each condition, the decisions that led to it.
        self._routes: dict[Hashable, dict[Hashable, bool]] = {}
        self._forced: dict[Hashable, bool] = {}
        self._current: dict[Hashable, bool] = {}

    def decide(self, place: Hashable) -> bool:
        if place not in self._current:
            taken = self._taken.setdefault(place, set())
            if not taken:
                self._routes[place] = dict(self._current)
            self._current[place] = self._forced.get(place, taken != {True})
            taken.add(self._current[place])
        return self._current[place]

    def advance(self) -> bool:
        """Readies the next rendering. False if every condition has gone both ways."""
        place = next((place for place in self._routes if len(self._taken[place]) == 1), None)
        if place is None:
            return False
        self._forced, self._current = self._routes.pop(place), {}
        return True


class UnknownValue(str):
    """As text it is one word. Whatever is taken from it, or computed with it, is unknown too."""

    _choices: Choices

    def __new__(cls, choices: Choices) -> "UnknownValue":
        value = super().__new__(cls, UNKNOWN_WORD)
        value._choices = choices
        return value

    def __getattribute__(self, name: str) -> Any:
        return super().__getattribute__(name) if name.startswith("_") or name in _ABSENT else self

    def _decide(self, *_: Any) -> bool:
        frame = _in_template(inspect.currentframe())
        return frame is None or self._choices.decide((frame.f_code, frame.f_lasti))

    def _deny(self, *_: Any) -> bool:
        return not self._decide()

    def _compare(self, holds: Callable[[Any, Any], bool], other: Any) -> bool:
        """On an everyday run a number is 1, which also ends a search for its upper bound."""
        is_usual = holds(1, other) if isinstance(other, int | float) else holds(1, 0)
        return self._decide() == is_usual

    def _same(self, *_: Any, **__: Any) -> "UnknownValue":
        return self

    def _count(self) -> int:
        return int(self._decide())

    def __iter__(self) -> Iterator["UnknownValue"]:
        return iter([self] * self._count())

    def __float__(self) -> float:
        return float(self._count())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnknownValue) or self._deny()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __str__(self) -> str:
        return UNKNOWN_WORD

    def __format__(self, _spec: str) -> str:
        return UNKNOWN_WORD

    __hash__ = str.__hash__
    __bool__ = __contains__ = _decide
    __lt__, __le__, __gt__, __ge__ = map(partialmethod, [_compare] * 4, _ORDERINGS)
    __len__ = __int__ = __index__ = _count
    __call__ = __getitem__ = __copy__ = __deepcopy__ = __neg__ = __abs__ = __round__ = _same
    __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = _same

    def __add__(self, other: Any) -> Any:
        return self._joined([self, other]) if isinstance(other, list) else self._glued(UNKNOWN_WORD, other)

    def __radd__(self, other: Any) -> Any:
        return self._joined([other, self]) if isinstance(other, list) else self._glued(other, UNKNOWN_WORD)

    def _glued(self, left: Any, right: Any) -> str:
        is_text = type(left) is type(right) is str
        return f"{left}{right}" if is_text else self

    @staticmethod
    def _joined(lists: list[Any]) -> list[Any]:
        return [item for items in lists for item in items]


def _in_template(frame: FrameType | None) -> FrameType | None:
    while frame and "__jinja_template__" not in frame.f_globals:
        frame = frame.f_back
    return frame


def among(arguments: Iterable[Any]) -> UnknownValue | None:
    """An unknown value, if one of a call's arguments is or contains one."""
    texts = [value for value in arguments if isinstance(value, str)]
    unknown = next((text for text in texts if isinstance(text, UnknownValue)), None)
    if unknown is None and any(UNKNOWN_WORD in text for text in texts):
        return UnknownValue(Choices())
    return unknown


def allow_unknown_values_in(template: nodes.Template) -> None:
    """`is none` becomes a condition, and `for name, value in rows` or `set a, b = row` gets a value for each name."""
    TESTS["none"] = _is_none
    for statement in list(template.find_all((nodes.For, nodes.Assign))):
        if isinstance(statement, nodes.For) and isinstance(statement.target, nodes.Tuple):
            statement.iter = _call("each_unpackable", statement.iter, statement.target)
        elif isinstance(statement, nodes.Assign) and isinstance(statement.target, nodes.Tuple):
            statement.node = _call("unpackable", statement.node, statement.target)


def _is_none(value: Any) -> bool:
    return value._deny() if isinstance(value, UnknownValue) else value is None


def _call(function: str, value: nodes.Node, target: nodes.Tuple) -> nodes.Call:
    arguments = [value, nodes.Const(_shape(target))]
    return nodes.Call(nodes.ImportedName(f"{__name__}.{function}"), arguments, [], None, None, lineno=value.lineno)


def _shape(target: nodes.Node) -> Shape:
    return tuple(map(_shape, target.items)) if isinstance(target, nodes.Tuple) else ()


def unpackable(value: Any, shape: Shape) -> Any:
    return [unpackable(value, part) for part in shape] if shape and isinstance(value, UnknownValue) else value


def each_unpackable(rows: Iterable[Any], shape: Shape) -> Iterator[Any]:
    return (unpackable(row, shape) for row in rows)
