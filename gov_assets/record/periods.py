"""`--since` and `--until`, as people write a date."""

import contextlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from gov_assets.model.errors import GovError

# Every separator has become a space. A day and a month in digits are tried both ways round.
_DAYS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%Y %B %d")
_PERIODS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M%p")
_AGO = re.compile(r"(\d{1,4}) ?(h|hours?|d|days?|w|weeks?)( ago)?")
_HOURS = {"h": 1, "d": 24, "w": 168}
_QUARTER = re.compile(r"(?P<year>\d{4}) ?q(?P<quarter>[1-4])|q(?P<first>[1-4]) ?(?P<last>\d{4})")
_FILLERS = re.compile(
    r"(?<=\d)(st|nd|rd|th)\b|(?<=\bsep)t\b|\b(of|at|utc|(mon|tues?|wed|thu|fri|sat|sun)|\w{3,6}day)\b"
)


def parse_since(text: str, now: datetime, option: str = "--since") -> datetime:
    """A time without a zone is in UTC, as the history's times are."""
    written = " ".join(text.lower().split())
    readings = sorted(_relative(written, now) or _iso(written) or _spelled(written))
    if len(readings) > 1:
        days = " or ".join(f"{day.day} {day:%B %Y}" for day in readings)
        raise GovError(f"{option} {text} is ambiguous: it could be {days}. Write it as {readings[0]:%Y-%m-%d} is.")
    if not readings:
        raise GovError(
            f"{option}: '{text}' is no date with a year of four digits. "
            "Write one such as 2026-03-31, 31 March 2026, 2026-Q1, yesterday or 30d."
        )
    return readings[0]


def parse_until(text: str, now: datetime) -> datetime:
    """The first moment after the period. A day, a month, a quarter or a year counts to its end."""
    start, written = parse_since(text, now, "--until"), " ".join(text.lower().split())
    words = _words(written)
    if _AGO.fullmatch(written) or re.search(r":|\dt\d", written):
        return start
    months = 3 if _QUARTER.fullmatch(words) else 12 if len(words) == 4 else 1 if _readings(words, _PERIODS) else 0
    years, month = divmod(start.month - 1 + months, 12)
    try:
        return start.replace(year=start.year + years, month=month + 1) if months else start + timedelta(days=1)
    except (ValueError, OverflowError):
        return datetime.max.replace(tzinfo=UTC)


def _relative(written: str, now: datetime) -> set[datetime]:
    if written in ("today", "yesterday"):
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
        return {midnight - timedelta(days=written == "yesterday")}
    ago = _AGO.fullmatch(written)
    return {now - timedelta(hours=int(ago[1]) * _HOURS[ago[2][0]])} if ago else set()


def _iso(written: str) -> set[datetime]:
    try:
        found = datetime.fromisoformat(written.upper())
        return {found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)}
    except (ValueError, OverflowError):
        return set()


def _words(written: str) -> str:
    return " ".join(re.sub(r"[-/.,]", " ", _FILLERS.sub("", written)).split())


def _spelled(written: str) -> set[datetime]:
    words = _words(written)
    if quarter := _QUARTER.fullmatch(words):
        words = f"{quarter['year'] or quarter['last']} {3 * int(quarter['quarter'] or quarter['first']) - 2}"
    return _readings(words, (*(day + time for day in _DAYS for time in _TIMES), *_PERIODS))


def _readings(words: str, forms: Iterable[str]) -> set[datetime]:
    readings = set()
    for form in forms:
        with contextlib.suppress(ValueError):
            readings.add(datetime.strptime(words, form).replace(tzinfo=UTC))
    return readings
