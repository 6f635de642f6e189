"""A message as plain text, and as JSON."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from gov_assets.alerts.alert import Message, Notice

JSON_VERSION = 1
_IN_FULL = 20
_LONGEST_FIELD = 500
# Slack reads <...> as a ping or a link even in plain text, and Teams reads <at>.
_BRACKETS = str.maketrans("<>", "\u2039\u203a")
_EMPHASIS = str.maketrans("*`~", "\N{ASTERISK OPERATOR}'\N{TILDE OPERATOR}")
# Any @ but the one in an e-mail address.
_MENTION = re.compile(r"(?<![^\W_])@|@(?![\w-]+\.\w)|@(?=everyone|here|channel)")
_CHANGES = {"new": "", "repeated": " (still open)", "escalated": " (was a warning)"}


@dataclass(frozen=True)
class Letter:
    """A message with what it needs from outside the state."""

    project: str
    message: Message
    run_url: str | None

    @property
    def standing(self) -> list[Notice]:
        notices = (notice for notice in self.message.notices if notice.change != "resolved")
        return sorted(notices, key=lambda notice: notice.alert.severity != "error")

    @property
    def resolved(self) -> list[Notice]:
        return [notice for notice in self.message.notices if notice.change == "resolved"]

    def title(self) -> str:
        counts = Counter(notice.alert.severity for notice in self.standing)
        parts = [_count(counts["error"], "error"), _count(counts["warn"], "warning")]
        parts.append(f"{len(self.resolved):,} resolved" if self.resolved else "")
        targets = ", ".join(sorted({notice.alert.target or "" for notice in self.message.notices} - {""}))
        where = f"{self.project} ({targets})" if targets else self.project
        return _text(f"{where}: {', '.join(filter(None, parts))}")

    def body(self, limit: int) -> str:
        """At most `limit` characters. Details go first, then the last entries; the link stays."""
        notices = [*self.standing, *self.resolved]
        footer = "\n".join(self._footer())
        room = limit - len(footer) - len("\n\n... and 10,000 more.\n\n")
        entries = [_one_line(notice) for notice in notices]
        # With many entries, keep half of the room for details of the first.
        spare = max(room - sum(len(entry) + 2 for entry in entries), room // 2)
        for index, notice in enumerate(self.standing[:_IN_FULL]):
            full = "\n".join(_in_full(notice))
            spare -= len(full) - len(entries[index])
            if spare < 0 and index:
                break
            entries[index] = full
        shown = _fitting(entries, room)
        if len(shown) < len(entries):
            shown.append(f"... and {len(entries) - len(shown):,} more.")
        return "\n\n".join(filter(None, [*shown, footer]))[:limit]

    def payload(self) -> dict[str, Any]:
        """Its `id` is the same when it is sent again, so that a webhook can drop the repeat."""
        content = [self.message.run_id, *((notice.alert.key, notice.change) for notice in self.message.notices)]
        return {
            "format_version": JSON_VERSION,
            "id": sha256(repr(content).encode()).hexdigest()[:16],
            "project": self.project,
            "run_id": self.message.run_id,
            "run_url": self.run_url,
            "findings": [_as_json(notice) for notice in self.standing],
            "resolved": [_as_json(notice) for notice in self.resolved],
        }

    def _footer(self) -> Iterator[str]:
        if self.message.runs > 1:
            yield f"This sums up {self.message.runs:,} runs that could not be delivered one by one."
        if self.message.dropped:
            yield f"{self.message.dropped:,} more alerts did not fit the queue. They are in the runs' logs."
        if self.message.run_id:
            yield f"Run: {self.run_url or self.message.run_id}"


def _fitting(entries: Sequence[str], room: int) -> list[str]:
    shown = [entries[0][: max(room, 0)]]
    used = len(shown[0])
    for entry in entries[1:]:
        used += len(entry) + 2
        if used > room:
            break
        shown.append(entry)
    return shown


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}" if number else ""


def _inert(text: str) -> str:
    """One line that pings nobody and holds no tag or disguised link."""
    line = " ".join(text.split())
    if len(line) > _LONGEST_FIELD:
        line = line[:_LONGEST_FIELD] + "..."
    if not line.isprintable():
        line = "".join(char for char in line if not unicodedata.category(char).startswith("C"))
    line = line.replace("->", "\N{RIGHTWARDS ARROW}").translate(_BRACKETS).replace("](", "] (")
    return _MENTION.sub("@\N{ZERO WIDTH SPACE}", line)


def _text(text: str) -> str:
    return _inert(text).translate(_EMPHASIS)


def _headline(notice: Notice) -> str:
    alert = notice.alert
    word = "resolved" if notice.change == "resolved" else alert.severity
    column = f".{alert.column}" if alert.column else ""
    return _text(f"{word}[{alert.code}] {alert.label}{column}{_CHANGES.get(notice.change, '')}")


def _one_line(notice: Notice) -> str:
    lead = "Was: " if notice.change == "resolved" else ""
    first_line = notice.alert.message.partition("\n")[0]
    return f"{_headline(notice)}\n  {lead}{_text(first_line)}"


def _in_full(notice: Notice) -> Iterator[str]:
    alert = notice.alert
    yield _headline(notice)
    yield f"  {_text(alert.message)}"
    if alert.readers_see:
        yield f"  data: {_text(alert.readers_see)}"
    if alert.exposures:
        yield f"  exposures: {_text(', '.join(alert.exposures))}"
    if alert.owners:
        yield f"  owner: {_text('; '.join(alert.owners))}"
    if alert.held_count:
        yield f"  held: {_some(alert.held, alert.held_count)}"
    elif alert.downstream_count:
        yield f"  downstream: {_some(alert.downstream, alert.downstream_count)}"
    if alert.failures_query:
        # The star and the quotes stay, so that it can be pasted.
        yield f"  failing rows: {_inert(alert.failures_query)}"
    if alert.path:
        yield f"  file: {_text(alert.path)}{f':{alert.line}' if alert.line else ''}"
    if alert.help:
        yield f"  help: {_text(alert.help)}"


def _some(names: Sequence[str], count: int) -> str:
    rest = f" and {count - len(names):,} more" if count > len(names) else ""
    return _text(", ".join(names)) + rest


_JSON_FIELDS = (
    *("key", "code", "severity", "target", "node", "related", "column", "path", "line", "message", "help"),
    *("test", "failing_rows", "failures_query", "owners", "held", "held_count", "downstream", "downstream_count"),
    *("readers_see", "exposures"),
)


def _as_json(notice: Notice) -> dict[str, Any]:
    alert = notice.alert
    fields = {name: getattr(alert, name) for name in _JSON_FIELDS}
    return {"change": notice.change, "check": alert.subjects[0].check, **fields}
