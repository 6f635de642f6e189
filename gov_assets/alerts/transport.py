"""Sending through Apprise. A URL is a secret, so neither it nor Apprise's own words are ever passed on."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType

from gov_assets.alerts.alert import Message
from gov_assets.alerts.message import Letter
from gov_assets.alerts.routing import LOG, Receiver, url_receivers
from gov_assets.model.alert_config import AlertsConfig
from gov_assets.model.errors import GovError
from gov_assets.model.section import expand_variables

_LONGEST_BODY = 30_000
# Apprise allows Teams 1,000 characters, where a card holds about 28 kB.
_TEAMS_BODY = 8000
# Apprise waits 4 s. To give up on a receiver that is only slow would send it the message twice.
_READ_TIMEOUT = 10.0
_FINDINGS_PER_REQUEST = 1000

_captured: ContextVar[list[str] | None] = ContextVar("captured", default=None)


def _keep_back(record: logging.LogRecord) -> bool:
    lines = _captured.get()
    if lines is not None and record.levelno >= logging.WARNING:
        lines.append(record.getMessage())
    return lines is None


@contextmanager
def _private_log() -> Iterator[list[str]]:
    """Holds back what these libraries log in this thread, which includes URLs and rejected tokens."""
    for name in ("apprise", "urllib3.connectionpool", "urllib3.connection"):
        logging.getLogger(name).addFilter(_keep_back)
    lines: list[str] = []
    token = _captured.set(lines)
    try:
        yield lines
    finally:
        _captured.reset(token)


@dataclass(frozen=True)
class Transport:
    """Raises GovError with a cause that is safe to show."""

    project: str
    config: AlertsConfig
    environ: Mapping[str, str]
    log: logging.Logger

    def problems(self) -> dict[str, str]:
        """What is wrong with the settings, by receiver. It sends nothing."""
        receivers = url_receivers(self.config)
        if self.config.email:
            receivers.append(Receiver("alerts.email", self.config.email.strip(), "postmaster@example.com"))
        problems = {}
        for receiver in receivers:
            try:
                self._service(receiver)
            except GovError as error:
                problems[receiver.id] = f"{receiver.place if receiver.address else receiver.name}: {error}"
        try:
            expand_variables(self.config.dagster_url, self.environ)
        except GovError as error:
            problems["dagster_url"] = f"alerts.dagster_url: {error}"
        return problems

    def capacity(self, receiver: Receiver) -> int | None:
        """How many notices go into one request. PagerDuty opens and closes an incident for each fault."""
        if receiver is LOG:
            return None
        return {"NotifyPagerDuty": 1, "NotifyJSON": _FINDINGS_PER_REQUEST}.get(_kind(self._service(receiver)))

    def send(self, receiver: Receiver, message: Message) -> None:
        letter = Letter(self.project, message, self._run_url(message.run_id))
        if receiver is LOG:
            self.log.warning("%s\n\n%s", letter.title(), letter.body(_LONGEST_BODY))
            return
        service = self._service(receiver)
        _adapt(service, letter)
        # A service without titles gets ours at the top of the body.
        limit = min(service.body_maxlen, _LONGEST_BODY) - (0 if service.title_maxlen else len(letter.title()) + 2)
        body = letter.body(limit)
        if _kind(service) == "NotifyWorkflows":
            # A card joins lines that no empty line parts.
            body = re.sub(r"\n+ *", "\n\n", body)
            service.body_maxlen *= 3  # Apprise's escapes count too.
        with _private_log() as lines:
            try:
                sent = service.notify(body, letter.title(), _notify_type(letter), body_format=NotifyFormat.TEXT)
            except Exception as error:
                raise GovError(f"sending raised {type(error).__name__}") from None
        if not sent:
            raise GovError(_cause(lines))

    def _run_url(self, run_id: str | None) -> str | None:
        with suppress(GovError):  # `problems` reports it.
            base = expand_variables(self.config.dagster_url, self.environ).strip().rstrip("/")
            if base and run_id:
                return f"{base}/runs/{run_id}"
        return None

    def _service(self, receiver: Receiver) -> Any:
        url = expand_variables(receiver.url, self.environ).strip()
        if not url:
            raise GovError("its value is empty")
        service = None
        with _private_log(), suppress(Exception):
            service = _instantiate(url) or _plain_webhook(url)
        if service is None:
            raise GovError("it is not a URL that Apprise can use, such as slack://..., mailtos://... or https://...")
        if "rto=" not in url:
            service.socket_read_timeout = _READ_TIMEOUT
        if receiver.address:
            if _kind(service) != "NotifyEmail":
                raise GovError("the mail server must be a mailto:// or mailtos:// URL")
            service.targets, service.cc, service.bcc = [(False, receiver.address)], set(), set()
        return service


def _instantiate(url: str) -> Any:
    # A redirect would take the alert to a host that nobody named.
    asset = AppriseAsset(app_id="gov_assets", http_redirects=False, image_url_mask="", image_url_logo="")
    return Apprise.instantiate(url, asset=asset)


def _plain_webhook(url: str) -> Any:
    """An http(s) URL that is no known service's own."""
    parts = urlsplit(url)
    scheme = {"http": "json", "https": "jsons"}.get(parts.scheme)
    service = _instantiate(f"{scheme}://{parts.netloc}") if scheme else None
    if service is not None:
        service.fullpath, service.params = parts.path, parse_qsl(parts.query, keep_blank_values=True)
    return service


def _kind(service: Any) -> str:
    return type(service).__name__


def _adapt(service: Any, letter: Letter) -> None:
    match _kind(service):
        case "NotifyJSON":
            service.payload_extras.update(letter.payload())
        case "NotifyPagerDuty":
            service.dedup = f"gov_assets-{letter.message.notices[0].alert.key}"
            service.action = "trigger" if letter.standing else "resolve"
            service.click = service.click or letter.run_url
        case "NotifyWorkflows":
            service.body_maxlen = _TEAMS_BODY


def _notify_type(letter: Letter) -> NotifyType:
    if not letter.standing:
        return NotifyType.SUCCESS
    return NotifyType.FAILURE if letter.standing[0].alert.severity == "error" else NotifyType.WARNING


def _cause(log_lines: list[str]) -> str:
    text = "\n".join(log_lines)
    if status := re.search(r"error=([1-5]\d\d)\b", text):
        return f"it answered with HTTP status {status[1]}"
    if "connection error" in text.lower():
        return "the connection failed, was refused or timed out"
    return "it did not accept the message"
