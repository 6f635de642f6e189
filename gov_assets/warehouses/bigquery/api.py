"""The few BigQuery calls in use, on raw table resources, with one policy for quotas, retries and time-outs."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from google.api_core.exceptions import GoogleAPICallError, GoogleAPIError, NotFound, PreconditionFailed, RetryError
from google.api_core.retry import Retry
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.bigquery import Client, DatasetReference, QueryJobConfig, Table, TableReference
from requests import ConnectionError, RequestException, Timeout

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.warehouses.base import NotFoundError
from gov_assets.warehouses.bigquery.pacing import Outage, Pace
from gov_assets.warehouses.bigquery.schema import Resource

T = TypeVar("T")
R = TypeVar("R")

# The client keeps ten connections, and BigQuery admits 100 calls a second for each method.
_WORKERS = 8
_CALLS_PER_SECOND = 80
_EDIT_ATTEMPTS = 5
_THROTTLED = frozenset({"rateLimitExceeded", "quotaExceeded"})
# The client's own retries last ten minutes. Its signatures do not admit None, which switches them off.
_NO_RETRY: Resource = {"retry": None}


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


class _ChangedError(GovError):
    """The etag no longer matches."""


class _OutageError(GovError):
    """Other calls have just given up, so this one was not made."""


class BigQueryApi:
    """Every failure is a GovError."""

    def __init__(self, connect: Callable[[], Client], settings: RetrySettings | None = None) -> None:
        self._connect = connect
        self._connected: Client | None = None
        self._lock = threading.Lock()
        self._settings = settings or RetrySettings()
        self._pace = Pace(_CALLS_PER_SECOND)
        self._outage = Outage(_WORKERS // 2, self._settings.outage)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """`work` on every item, as many at a time as suits the service."""
        pool = ThreadPoolExecutor(_WORKERS)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def get_table(self, relation: Relation) -> Resource:
        reference = TableReference(DatasetReference(relation.database, relation.schema), relation.table)
        table = self._call(lambda client: client.get_table(reference, timeout=self._settings.timeout, **_NO_RETRY))
        return table.to_api_repr()

    def dataset_location(self, project: str, dataset: str) -> str | None:
        reference = DatasetReference(project, dataset)
        found = self._call(lambda client: client.get_dataset(reference, timeout=self._settings.timeout, **_NO_RETRY))
        return str(found.location) if found.location else None

    def list_tables(self, project: str, dataset: str) -> dict[str, int]:
        """Creation times by table name."""
        reference = DatasetReference(project, dataset)
        options = {"page_size": 1000, "timeout": self._settings.timeout, **_NO_RETRY}
        tables = self._call(lambda client: list(client.list_tables(reference, **options)))
        return {table.table_id: int(table.to_api_repr().get("creationTime", 0)) for table in tables}

    def dry_run(self, sql: str) -> list[Resource]:
        """The fields of a query's result."""
        options = {"timeout": self._settings.timeout, "job_retry": None, **_NO_RETRY}
        job = self._call(lambda client: client.query(sql, QueryJobConfig(dry_run=True), **options))
        if not job.schema:
            raise GovError("BigQuery's dry run gave no columns")
        return [field.to_api_repr() for field in job.schema]

    def edit_table(self, relation: Relation, edit: Callable[[Resource], None]) -> tuple[Resource, Resource]:
        """Lets `edit` change a copy of the resource and patches what differs. Returns the table before and after.

        When somebody else changed the table meanwhile, it is read and edited again, so neither change is lost.
        """
        first = current = self.get_table(relation)
        for _ in range(_EDIT_ATTEMPTS):
            wanted = deepcopy(current)
            edit(wanted)
            changed = [key for key in wanted if wanted[key] != current.get(key)]
            try:
                return first, self._patch(wanted, changed) if changed else current
            except _ChangedError:
                current = self.get_table(relation)
        raise GovError(f"{relation} changed {_EDIT_ATTEMPTS} times while it was being updated; try again")

    def _patch(self, resource: Resource, keys: list[str]) -> Resource:
        table = Table.from_api_repr(resource)
        options = {"timeout": self._settings.timeout, **_NO_RETRY}
        return self._call(lambda client: client.update_table(table, keys, **options)).to_api_repr()

    def _client(self) -> Client:
        with self._lock:
            self._connected = self._connected or self._connect()
            return self._connected

    def _call(self, request: Callable[[Client], T]) -> T:
        settings, started, failures = self._settings, time.monotonic(), count(1)

        def attempt() -> T:
            if reason := self._outage.reason():
                raise _OutageError(reason)
            self._pace.wait()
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
        reason = _reason(error, self._settings)
        if not isinstance(error, GoogleAPICallError) or _retries(error, self._settings):
            self._outage.gave_up(started, reason)
            return GovError(reason)
        self._outage.answered()
        if isinstance(error, NotFound):
            return NotFoundError(reason)
        return _ChangedError(reason) if isinstance(error, PreconditionFailed) else GovError(reason)


def _retries(error: Exception, settings: RetrySettings) -> int:
    if isinstance(error, GoogleAPICallError):
        reasons = {detail.get("reason") for detail in error.errors if isinstance(detail, dict)}
        if error.code == 429 or reasons & _THROTTLED:
            return settings.throttled_retries
        return settings.retries if error.code in (408, 500, 502, 503, 504) else 0
    transient = isinstance(error, RequestException | TransportError) or getattr(error, "retryable", False)
    return settings.retries if transient else 0


def _reason(error: Exception, settings: RetrySettings) -> str:
    if isinstance(error, GoogleAPICallError):
        details = [detail["message"] for detail in error.errors if isinstance(detail, dict) and "message" in detail]
        return f"BigQuery answered {int(error.code or 0)}: {' '.join(' '.join(details or [error.message]).split())}"
    if isinstance(error, Timeout):
        return f"BigQuery did not answer within {settings.timeout:g} seconds"
    if isinstance(error, ConnectionError):
        return f"cannot reach BigQuery: {error}"
    if isinstance(error, GoogleAuthError):
        return f"cannot sign in to BigQuery: {error.args[0] if error.args else type(error).__name__}"
    return str(error) if isinstance(error, GovError) else f"cannot read BigQuery's answer: {error}"
