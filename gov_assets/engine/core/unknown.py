"""A value that only the warehouse could give, and the ways that Jinja may go on it."""

import dis
import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from functools import partialmethod
from types import FrameType
from typing import Any

from dbt_common.clients.jinja import MacroFuzzEnvironment
from jinja2.tests import TESTS

from gov_assets.model.project import UNKNOWN_WORD

_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)
_UNPACK = dis.opmap["UNPACK_SEQUENCE"]
# Jinja's sandbox asks for these, and must find none.
_ABSENT = frozenset({"unsafe_callable", "alters_data", "jinja_pass_arg"})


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
        frame = _in_template(sys._getframe(1))
        return frame is None or self._choices.decide((frame.f_code.co_name, frame.f_code.co_code, frame.f_lasti))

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
        caller = sys._getframe(1)
        operation, count = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        # `{% for name, value in rows %}` takes as many as it names.
        return iter([self] * (count if operation == _UNPACK else self._count()))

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


def teach_jinja() -> None:
    """`is none` becomes a condition, and a function that cannot take an unknown value gives one."""
    TESTS["none"] = lambda value: value._deny() if isinstance(value, UnknownValue) else value is None
    call: Callable[..., Any] = MacroFuzzEnvironment.call

    def forgiving(environment: Any, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return call(environment, context, function, *arguments, **keywords)
        except (TypeError, ValueError):
            texts = [value for value in (*arguments, *keywords.values()) if isinstance(value, str)]
            unknown = next((text for text in texts if isinstance(text, UnknownValue)), None)
            if unknown is None and not any(UNKNOWN_WORD in text for text in texts):
                raise
            return UnknownValue(Choices()) if unknown is None else unknown

    MacroFuzzEnvironment.call = forgiving  # type: ignore[method-assign]
