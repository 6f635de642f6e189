"""Who hears of an alert. Nothing here does I/O."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from types import MappingProxyType

from msgspec import Struct

from gov_assets.model.alert_config import OWNER, AlertsConfig, Match, OneOrMore, Silence, listed, node_pattern
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Severity
from gov_assets.model.project import Project
from gov_assets.model.section import expand_variables

_NO_VARIABLES: Mapping[str, str] = MappingProxyType({})
_ADDRESS = re.compile(r"[\w.+'=-]+@[\w-]+(\.[\w-]+)*")


class AlertSubject(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An alert about one node, as routes and silences see it."""

    check: str
    severity: Severity
    code: str = ""
    # What a `node` pattern may match: the node's label and id, and the name of the test.
    names: tuple[str, ...] = ()
    group: str | None = None
    owner_name: str | None = None
    owner_emails: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Receiver:
    # Where governance.yml names it, such as `alerts.routes[0].to[1]`.
    place: str
    # As written, with its `${NAME}`.
    url: str = field(repr=False)
    # An owner's address. The URL is then the mail server.
    address: str | None = None

    @property
    def id(self) -> str:
        """Stays the same when routes move or a variable's value changes, and gives no secret away."""
        return f"{OWNER}:{self.address}" if self.address else sha256(self.url.encode()).hexdigest()[:16]

    @property
    def name(self) -> str:
        """Safe to show."""
        if self.address:
            return f"{self.place} ({self.address})"
        shown = re.fullmatch(r"\$\{\w+\}", self.url) or re.match(r"\w+://", self.url)
        return f"{self.place} ({shown[0]})" if shown else self.place


# Takes what no receiver does.
LOG = Receiver("the log", "")


def subject_for(
    project: Project, node_id: str, check: str, severity: Severity, *, code: str = "", test: str | None = None
) -> AlertSubject:
    node = project.nodes[node_id]
    group = project.group_of(node)
    return AlertSubject(
        check=check,
        severity=severity,
        code=code,
        names=(node.label, node.id, *listed(test)),
        group=group.name if group else node.group,
        owner_name=group.owner_name if group else None,
        owner_emails=group.owner_emails if group else (),
        tags=node.tags,
    )


def receivers_for(
    config: AlertsConfig, *subjects: AlertSubject, environ: Mapping[str, str] = _NO_VARIABLES
) -> list[Receiver]:
    """The receivers of an alert about these nodes. Empty if it would only be logged."""
    server = mail_server(config, environ)
    routed = (found for subject in subjects for found in _reachable(_routed(config, subject), subject, server))
    default = (found for subject in subjects for found in _reachable(_default(config), subject, server))
    return _distinct(routed) or _distinct(default)


def stand_ins(config: AlertsConfig) -> list[Receiver]:
    """Who hears in place of an owner whose mail cannot be delivered."""
    return [entry for entry in _default(config) if entry.url != OWNER] or [LOG]


def unreachable_owner(config: AlertsConfig, subject: AlertSubject, environ: Mapping[str, str]) -> str | None:
    """Why the owner does not hear of an alert that is routed to `owner`."""
    for entry in list(_routed(config, subject)) or _default(config):
        if entry.url == OWNER and subject.names:
            if not _addresses(subject):
                return f"{entry.place} is `owner`, but {subject.names[0]} has no dbt group with an owner's address"
            if not mail_server(config, environ):
                return f"{entry.place} is `owner`, but no mail server is set. Set alerts.email to a mailtos:// URL"
    return None


def silence_for(config: AlertsConfig, subject: AlertSubject, now: float) -> Silence | None:
    active = (silence for silence in config.silences if now < silence.ends_at().timestamp())
    return next((silence for silence in active if _matches(silence.match, subject)), None)


def url_receivers(config: AlertsConfig) -> list[Receiver]:
    """Every receiver but the owners."""
    return _distinct(entry for entry in _all_entries(config) if entry.url != OWNER)


def find_receiver(config: AlertsConfig, receiver_id: str, environ: Mapping[str, str]) -> Receiver | None:
    """None if governance.yml no longer has it."""
    kind, _, address = receiver_id.partition(":")
    if kind != OWNER:
        return next((entry for entry in (LOG, *url_receivers(config)) if entry.id == receiver_id), None)
    place = next((entry.place for entry in _all_entries(config) if entry.url == OWNER), None)
    server = mail_server(config, environ)
    return Receiver(place, server, address) if place and server else None


def mail_server(config: AlertsConfig, environ: Mapping[str, str]) -> str | None:
    """`alerts.email`, or else the first receiver that is an e-mail URL."""
    if config.email:
        return config.email.strip()
    for entry in _all_entries(config):
        try:
            if expand_variables(entry.url, environ).strip().lower().startswith(("mailto://", "mailtos://")):
                return entry.url
        except GovError:
            continue  # Delivery reports the unset variable.
    return None


def _matches(match: Match, subject: AlertSubject) -> bool:
    return (
        _any_equal(match.group, [subject.group])
        and _any_equal(match.owner, [subject.owner_name, *subject.owner_emails])
        and _any_equal(match.tag, subject.tags)
        and _any_equal(match.check, [subject.check])
        and _any_equal(match.code, [subject.code])
        and _any_equal(match.severity, [subject.severity])
        and (
            match.node is None
            or any(node_pattern(text).fullmatch(name) for text in listed(match.node) for name in subject.names)
        )
    )


def _any_equal(wanted: OneOrMore | None, actual: Sequence[str | None]) -> bool:
    if wanted is None:
        return True
    return not {word.casefold() for word in listed(wanted)}.isdisjoint(word.casefold() for word in actual if word)


def _entries(place: str, urls: OneOrMore) -> list[Receiver]:
    return [
        Receiver(f"{place}[{index}]", OWNER if url.strip().lower() == OWNER else url.strip())
        for index, url in enumerate(listed(urls))
        if url.strip()
    ]


def _default(config: AlertsConfig) -> list[Receiver]:
    return _entries("alerts.default", config.default)


def _all_entries(config: AlertsConfig) -> Iterator[Receiver]:
    yield from _default(config)
    for index, route in enumerate(config.routes):
        yield from _entries(f"alerts.routes[{index}].to", route.to)


def _routed(config: AlertsConfig, subject: AlertSubject) -> Iterator[Receiver]:
    for index, route in enumerate(config.routes):
        if _matches(route.match, subject):
            yield from _entries(f"alerts.routes[{index}].to", route.to)
            if not route.continues:
                return


def _addresses(subject: AlertSubject) -> list[str]:
    return [match[0].lower() for text in subject.owner_emails for match in _ADDRESS.finditer(text)]


def _reachable(entries: Iterable[Receiver], subject: AlertSubject, server: str | None) -> Iterator[Receiver]:
    for entry in entries:
        if entry.url != OWNER:
            yield entry
        elif server:
            yield from (replace(entry, url=server, address=address) for address in _addresses(subject))


def _distinct(receivers: Iterable[Receiver]) -> list[Receiver]:
    by_id: dict[str, Receiver] = {}
    for receiver in receivers:
        by_id.setdefault(receiver.id, receiver)
    return list(by_id.values())
