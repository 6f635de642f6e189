"""The few BigQuery calls in use, on raw table resources, with one policy for quotas, retries and time-outs."""

import random
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from typing import TypeVar

from google.api_core.exceptions import GoogleAPICallError, GoogleAPIError, NotFound, PreconditionFailed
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
class Patience:
    """All in seconds."""

    timeout: float = 20
    # No attempt starts later than this after the first.
    deadline: float = 30
    pauses: tuple[float, ...] = (0.5, 1, 2)
    # Long enough to outlast the limit of five updates to a table in ten seconds.
    throttled_pauses: tuple[float, ...] = (1, 2, 4, 8)
    outage: float = 30


class _ChangedError(GovError):
    """The etag no longer matches."""


class BigQueryApi:
    """Every failure is a GovError."""

    def __init__(self, connect: Callable[[], Client], patience: Patience | None = None) -> None:
        self._connect = connect
        self._connected: Client | None = None
        self._lock = threading.Lock()
        self._patience = patience or Patience()
        self._pace = Pace(_CALLS_PER_SECOND)
        self._outage = Outage(_WORKERS // 2, self._patience.outage)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """`work` on every item, as many at a time as suits the service."""
        pool = ThreadPoolExecutor(_WORKERS)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def get_table(self, relation: Relation) -> Resource:
        reference = TableReference(DatasetReference(relation.database, relation.schema), relation.table)
        table = self._call(lambda client: client.get_table(reference, timeout=self._patience.timeout, **_NO_RETRY))
        return table.to_api_repr()

    def list_tables(self, project: str, dataset: str) -> dict[str, int]:
        """Creation times by table name."""
        reference = DatasetReference(project, dataset)
        options = {"page_size": 1000, "timeout": self._patience.timeout, **_NO_RETRY}
        tables = self._call(lambda client: list(client.list_tables(reference, **options)))
        return {table.table_id: int(table.to_api_repr().get("creationTime", 0)) for table in tables}

    def dry_run(self, sql: str) -> list[Resource]:
        """The fields of a query's result."""
        options = {"timeout": self._patience.timeout, "job_retry": None, **_NO_RETRY}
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
        options = {"timeout": self._patience.timeout, **_NO_RETRY}
        return self._call(lambda client: client.update_table(table, keys, **options)).to_api_repr()

    def _client(self) -> Client:
        with self._lock:
            self._connected = self._connected or self._connect()
            return self._connected

    def _call(self, request: Callable[[Client], T]) -> T:
        started = time.monotonic()
        attempt = 0
        while not (reason := self._outage.reason()):
            self._pace.wait()
            try:
                result = request(self._client())
            except (GoogleAPIError, GoogleAuthError, RequestException, GovError, KeyError, TypeError) as error:
                time.sleep(self._pause_after(error, attempt, started))
                attempt += 1
            else:
                self._outage.answered()
                return result
        raise GovError(reason)

    def _pause_after(self, error: Exception, attempt: int, started: float) -> float:
        """How long to wait before the next attempt. Raises when there is to be none."""
        pauses = _pauses(error, self._patience)
        reason = _reason(error, self._patience)
        if isinstance(error, GoogleAPICallError) and not pauses:
            self._outage.answered()
            if isinstance(error, NotFound):
                raise NotFoundError(reason) from None
            raise (_ChangedError if isinstance(error, PreconditionFailed) else GovError)(reason) from None
        if attempt >= len(pauses) or time.monotonic() + pauses[attempt] > started + self._patience.deadline:
            self._outage.gave_up(started, reason)
            raise GovError(reason) from None
        return pauses[attempt] * random.uniform(0.8, 1.2)


def _pauses(error: Exception, patience: Patience) -> tuple[float, ...]:
    if isinstance(error, GoogleAPICallError):
        reasons = {detail.get("reason") for detail in error.errors if isinstance(detail, dict)}
        if error.code == 429 or reasons & _THROTTLED:
            return patience.throttled_pauses
        return patience.pauses if error.code in (408, 500, 502, 503, 504) else ()
    transient = isinstance(error, RequestException | TransportError) or getattr(error, "retryable", False)
    return patience.pauses if transient else ()


def _reason(error: Exception, patience: Patience) -> str:
    if isinstance(error, GoogleAPICallError):
        details = [detail["message"] for detail in error.errors if isinstance(detail, dict) and "message" in detail]
        return f"BigQuery answered {int(error.code or 0)}: {' '.join(' '.join(details or [error.message]).split())}"
    if isinstance(error, Timeout):
        return f"BigQuery did not answer within {patience.timeout:g} seconds"
    if isinstance(error, ConnectionError):
        return f"cannot reach BigQuery: {error}"
    if isinstance(error, GoogleAuthError):
        return f"cannot sign in to BigQuery: {error.args[0] if error.args else type(error).__name__}"
    return str(error) if isinstance(error, GovError) else f"cannot read BigQuery's answer: {error}"
