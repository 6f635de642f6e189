"""The `alerts` section of governance.yml."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from msgspec import field

from gov_assets.model.errors import suggestion
from gov_assets.model.finding import DBT_TEST, SOURCE_FRESHNESS
from gov_assets.model.section import Section

OWNER = "owner"
BUILD = "build"
RUN = "run"

# What a run can show besides findings, each with its check.
RUN_CODES = {
    "test-result": DBT_TEST,
    "test-override": DBT_TEST,
    "freshness-override": SOURCE_FRESHNESS,
    "rollback": BUILD,
    "failed-build": BUILD,
    "held": BUILD,
    "unfinished-run": RUN,
    "alerting-problem": RUN,
}

OneOrMore = str | tuple[str, ...]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) *([smhdw]) *")
# In `stg_*` and `*_orders`, nobody means the star of a regular expression.
_SHELL_STAR = re.compile(r"(?<![.\])\\])(?<!\\\w)\*")


def listed(value: OneOrMore | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value or ()


def node_pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(_SHELL_STAR.sub(".*", text))
    except re.error as error:
        raise ValueError(f"'{text}' is no regular expression: {error}") from None


def require_known(key: str, value: OneOrMore | None, known: set[str]) -> None:
    for word in listed(value):
        if word.lower() not in known:
            hint = suggestion(word, known) or f" Use one of: {', '.join(sorted(known))}."
            raise ValueError(f"'{word}' is no {key}.{hint}")


class Match(Section, frozen=True):
    """Every key that is given must match. In a list, one value is enough."""

    group: OneOrMore | None = None
    owner: OneOrMore | None = None
    tag: OneOrMore | None = None
    check: OneOrMore | None = None
    code: OneOrMore | None = None
    severity: OneOrMore | None = None
    node: OneOrMore | None = None

    def __post_init__(self) -> None:
        for key in self.__struct_fields__:
            if getattr(self, key) in ("", ()):
                raise ValueError(f"{key} is empty, so nothing would match")
        require_known("severity", self.severity, {"warn", "error"})
        for pattern in listed(self.node):
            node_pattern(pattern)


class Route(Section, frozen=True):
    to: OneOrMore
    match: Match = Match()
    continues: bool = field(default=False, name="continue")

    def __post_init__(self) -> None:
        if not any(url.strip() for url in listed(self.to)):
            raise ValueError("a route needs a receiver in `to`. To mute alerts, add a silence")


class Silence(Section, frozen=True):
    match: Match
    reason: str
    # A date or a time, which msgspec cannot tell apart in a union.
    expires: Any

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("a silence needs a reason")
        self.ends_at()

    def ends_at(self) -> datetime:
        """A date lasts through that day. Without an offset, the time zone is UTC."""
        text = str(self.expires).strip()
        try:
            if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
                return datetime.combine(date.fromisoformat(text), time.max, UTC)
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(f"expires is '{text}'. Write it like 2027-03-31 or 2027-03-31T18:00:00Z") from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class AlertsConfig(Section, frozen=True):
    default: OneOrMore = ()
    routes: tuple[Route, ...] = ()
    silences: tuple[Silence, ...] = ()
    # A number is let in so that its error can ask for a unit.
    repeat_after: str | int = "24h"
    # The mail server through which `owner` is reached.
    email: str | None = None
    dagster_url: str = "http://127.0.0.1:3000"

    def __post_init__(self) -> None:
        self.repeat_interval()

    def repeat_interval(self) -> timedelta:
        text = str(self.repeat_after).strip().lower()
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
        if (text != "0" and (not text or _DURATION_PART.sub("", text))) or seconds > timedelta.max.days:
            raise ValueError(f"repeat_after is '{self.repeat_after}'. Write it like 30m, 24h or 7d")
        return timedelta(seconds=seconds)
