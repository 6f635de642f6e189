"""The gate's own statements on one of dbt's connections to PostgreSQL."""

from collections.abc import Callable
from typing import Any

import psycopg2
from psycopg2.extensions import STATUS_READY, TRANSACTION_STATUS_IDLE, TRANSACTION_STATUS_INERROR

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.warehouses.names import literal, quoted

_LOCK_TIMEOUT, _DEADLOCK = "55P03", "40P01"


class LockError(GovError):
    """A lock was not to be had, and another try may get it."""


class Connection:
    """dbt leaves BEGIN to psycopg2 and sends COMMIT as text, after which psycopg2 begins nothing until it is told."""

    def __init__(self, connection: Callable[[], Any]) -> None:
        """It gives dbt's connection of the calling thread, whose `transaction_open` has to stay true to the facts."""
        self._connection = connection
        self._known_handle: Any = None

    @property
    def _handle(self) -> Any:
        connection = self._connection()
        handle = connection.handle
        if handle is not self._known_handle and connection.credentials.role and not connection.transaction_open:
            # dbt's SET ROLE is not committed yet, and a rollback would undo it.
            handle.commit()
        self._known_handle = handle
        return handle

    @property
    def is_in_transaction(self) -> bool:
        return bool(self._handle.get_transaction_status() != TRANSACTION_STATUS_IDLE)

    @property
    def begins_by_itself(self) -> bool:
        """Whether dbt's next statement will be in a transaction."""
        return self.is_in_transaction or (self._handle.status == STATUS_READY and not self._handle.autocommit)

    @property
    def process_id(self) -> int:
        """As the server, or a pooler in its place, gave it when the connection was opened."""
        return int(self._handle.get_backend_pid())

    def rows(self, sql: str) -> list[Any]:
        """In the open transaction, or else in one of their own, which takes a single round trip."""
        handle = self._handle
        is_alone = self.begins_by_itself and not self.is_in_transaction
        if is_alone:
            handle.autocommit = True
        try:
            return self._send(sql)
        finally:
            if is_alone and not handle.closed:
                handle.autocommit = False

    def _send(self, sql: str) -> list[Any]:
        try:
            cursor = self._handle.cursor()
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []
        except psycopg2.Error as error:
            raise _as_error(error) from None

    def expect_commit(self) -> None:
        """dbt refuses to commit unless it takes a transaction to be open."""
        self._connection().transaction_open = True

    def rows_in_transaction(self, sql: str) -> list[Any]:
        """Begins one if none is open."""
        self.expect_commit()
        return self._send(sql if self.begins_by_itself else f"begin; {sql}")

    def attempt(self, sql: str) -> str | None:
        """In a transaction: runs it, or undoes all of it and returns the cause."""
        try:
            self.rows_in_transaction(f"savepoint gov_attempt; {sql}; release gov_attempt")
        except GovError as error:
            self.rows("rollback to gov_attempt; release gov_attempt")
            return str(error)
        return None

    def commit(self) -> None:
        if self._handle.get_transaction_status() == TRANSACTION_STATUS_INERROR:
            raise GovError("a statement has failed, which has ended the transaction")
        self._end("commit")

    def rollback(self) -> None:
        self._end("rollback")

    def _end(self, command: str) -> None:
        handle = self._handle
        self._connection().transaction_open = False
        try:
            if handle.status != STATUS_READY:
                getattr(handle, command)()
            elif self.is_in_transaction:
                self._send(command)
        except psycopg2.Error as error:
            raise _as_error(error) from None


def _as_error(error: Any) -> GovError:
    # The lines after the first quote the statement, or rows.
    cause = error.diag.message_primary or " ".join(str(error).split())
    return (LockError if error.pgcode in (_LOCK_TIMEOUT, _DEADLOCK) else GovError)(cause)


def oid_of(table: Relation) -> str:
    return f"to_regclass({literal(quoted(table[1:]))})"


def for_each(query: str) -> str:
    """One statement that runs each statement that the query gives."""
    return "do " + literal(f"declare s text; begin for s in {query} loop execute s; end loop; end")
