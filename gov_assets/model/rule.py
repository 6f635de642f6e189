"""A rule that a team writes for its own project."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from gov_assets.model.errors import GovError
from gov_assets.model.finding import Severity

Function = TypeVar("Function", bound=Callable[..., Any])

_CODE = re.compile(r"[a-z0-9]+([-_][a-z0-9]+)*")


@dataclass(frozen=True)
class Rule:
    code: str
    severity: Severity
    function: Callable[..., Any]

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split())

    @property
    def path(self) -> str:
        return str(inspect.unwrap(self.function).__code__.co_filename)

    @property
    def line(self) -> int:
        return int(inspect.unwrap(self.function).__code__.co_firstlineno)


# While a file of rules is being loaded, this collects each rule that it makes.
collectors: list[list[Rule]] = []


def rule(code: str, severity: Severity = "error") -> Callable[[Function], Function]:
    """Makes a function a rule of the project. It takes a node, and yields a message for each fault.

    The function stays callable, so that it can be tested. Its docstring describes the rule in every report.
    """
    if not isinstance(code, str) or not _CODE.fullmatch(code):
        raise GovError('a rule needs a code of small letters, digits and dashes, as in @rule("missing-retention").')
    if severity not in ("error", "warn"):
        raise GovError(f"the severity of a rule is 'error' or 'warn', not {severity!r}.")

    def register(function: Function) -> Function:
        made = Rule(code, severity, function)
        function.gov_rule = made  # type: ignore[attr-defined]
        for collected in collectors[-1:]:
            collected.append(made)
        return function

    return register
