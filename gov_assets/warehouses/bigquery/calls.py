"""One policy for quotas, retries and time-outs, for each of Google's services."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

from google.api_core.exceptions import (
    Conflict,
    Forbidden,
    GoogleAPICallError,
    GoogleAPIError,
    NotFound,
    PreconditionFailed,
    RetryError,
)
from google.api_core.retry import Retry
from google.auth.exceptions import GoogleAuthError, TransportError
from requests import ConnectionError, RequestException, Timeout

from gov_assets.model.errors import GovError
from gov_assets.warehouses.base import DeniedError, NotFoundError, UnansweredError

T = TypeVar("T")
R = TypeVar("R")
Client = TypeVar("Client")

# The client keeps ten connections. BigQuery admits 100 calls a second for each method, and 25 for IAM.
_WORKERS = 8
_CALLS_PER_SECOND = 80
_IAM_CALLS_PER_SECOND = 20
_THROTTLED = frozenset({"rateLimitExceeded", "quotaExceeded"})


class Pace:
    """Spaces calls evenly."""

    def __init__(self, per_second: float) -> None:
        self._gap = 1 / per_second
        self._next = 0.0
        self._lock = threading.Lock()

    def wait(self) -> None:
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._next)
            self._next = turn + self._gap
        time.sleep(turn - now)


class Outage:
    """Once several calls have given up with no answer to anyone meanwhile, the next ones need not try."""

    def __init__(self, calls: int, seconds: float) -> None:
        self._calls = calls
        self._seconds = seconds
        self._answered_at = self._until = float("-inf")
        self._unanswered = 0
        self._reason = ""
        self._lock = threading.Lock()

    def reason(self) -> str | None:
        return self._reason if time.monotonic() < self._until else None

    def answered(self) -> None:
        with self._lock:
            self._answered_at = time.monotonic()
            self._unanswered = 0
            self._until = float("-inf")

    def gave_up(self, started_at: float, reason: str) -> None:
        with self._lock:
            self._unanswered += self._answered_at < started_at
            if self._unanswered >= self._calls:
                self._reason = reason
                self._until = time.monotonic() + self._seconds


@dataclass(frozen=True)
class RetrySettings:
    """Times are in seconds."""

    timeout: float = 20
    # No attempt starts later than this after the first.
    deadline: float = 30
    # The longest first pause. It doubles with each retry.
    pause: float = 2
    retries: int = 3
    # Enough to outlast the limit of five updates to a table in ten seconds.
    throttled_retries: int = 7
    outage: float = 30


class ChangedError(GovError):
    """The etag no longer matches, or what was to be created exists."""


class _OutageError(UnansweredError):
    """Other calls have just given up, so this one was not made."""


class Service(Generic[Client]):
    """Every failure is a GovError."""

    title: str

    def __init__(self, connect: Callable[[], Client], settings: RetrySettings | None = None) -> None:
        self._connect = connect
        self._connected: Client | None = None
        self._lock = threading.Lock()
        self._settings = settings or RetrySettings()
        self._pace = Pace(_CALLS_PER_SECOND)
        self._iam_pace = Pace(_IAM_CALLS_PER_SECOND)
        self._outage = Outage(_WORKERS // 2, self._settings.outage)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """`work` on every item, as many at a time as suits the service."""
        pool = ThreadPoolExecutor(_WORKERS)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def _client(self) -> Client:
        with self._lock:
            self._connected = self._connected or self._connect()
            return self._connected

    def _call(self, request: Callable[[Client], T], is_iam: bool = False) -> T:
        settings, started, failures = self._settings, time.monotonic(), count(1)

        def attempt() -> T:
            if reason := self._outage.reason():
                raise _OutageError(reason)
            (self._iam_pace if is_iam else self._pace).wait()
            return request(self._client())

        retry = Retry(
            lambda error: next(failures) <= _retries(error, settings),
            initial=settings.pause,
            maximum=4 * settings.pause,
            timeout=settings.deadline,
        )
        try:
            result: T = retry(attempt)()
        except _OutageError:
            raise
        except (GoogleAPIError, GoogleAuthError, RequestException, GovError, KeyError, TypeError) as error:
            raise self._failure(error.cause if isinstance(error, RetryError) else error, started) from None
        self._outage.answered()
        return result

    def _failure(self, error: Exception, started: float) -> GovError:
        reason = _reason(error, self._settings, self.title)
        if not isinstance(error, GoogleAPICallError) or _retries(error, self._settings):
            self._outage.gave_up(started, reason)
            return UnansweredError(reason)
        self._outage.answered()
        if isinstance(error, NotFound):
            return NotFoundError(reason)
        if isinstance(error, Forbidden):
            return DeniedError(reason)
        return ChangedError(reason) if isinstance(error, PreconditionFailed | Conflict) else GovError(reason)


def _retries(error: Exception, settings: RetrySettings) -> int:
    if isinstance(error, GoogleAPICallError):
        reasons = {detail.get("reason") for detail in error.errors if isinstance(detail, dict)}
        if error.code == 429 or reasons & _THROTTLED:
            return settings.throttled_retries
        return settings.retries if error.code in (408, 500, 502, 503, 504) else 0
    transient = isinstance(error, RequestException | TransportError) or getattr(error, "retryable", False)
    return settings.retries if transient else 0


def _reason(error: Exception, settings: RetrySettings, title: str) -> str:
    if isinstance(error, GoogleAPICallError):
        details = [detail["message"] for detail in error.errors if isinstance(detail, dict) and "message" in detail]
        return f"{title} answered {int(error.code or 0)}: {' '.join(' '.join(details or [error.message]).split())}"
    if isinstance(error, Timeout):
        return f"{title} did not answer within {settings.timeout:g} seconds"
    if isinstance(error, ConnectionError):
        return f"cannot reach {title}: {error}"
    if isinstance(error, GoogleAuthError):
        return f"cannot sign in to {title}: {error.args[0] if error.args else type(error).__name__}"
    return str(error) if isinstance(error, GovError) else f"cannot read {title}'s answer: {error}"
