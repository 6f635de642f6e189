"""Lets a node's Jinja query the warehouse without changing it, for `gov check` and for measuring freshness."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dbt.adapters.contracts.connection import AdapterResponse

from gov_assets.engine.core.adapter_calls import is_look_up
from gov_assets.engine.core.fetched_rows import watch_rows
from gov_assets.engine.core.rehearsal import Rehearsal
from gov_assets.engine.core.session import Refusal, Send, Session
from gov_assets.engine.core.unknown import MOST_RENDERINGS, Choices, UnknownValue
from gov_assets.model.errors import GovError
from gov_assets.sql.effects import without_transaction_control
from gov_assets.sql.writing import only_reads, writes_of
from gov_assets.warehouses.kinds import kind_of

_NEEDS_WRITE = "its SQL cannot be known without a statement that writes"


def send_read_only(session: Session, sql: str, send: Send) -> Any:
    """A query can write by calling a function. Only the warehouse can refuse that, and not every warehouse does."""
    kind = kind_of(session.target.adapter)
    if kind.begin_read_only is None:
        return send(sql)
    kind.begin_read_only(session.connection())
    return send(without_transaction_control(sql, kind.adapter))


class OnlyReading:
    """The guard of a thread that measures a source."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def statement(self, sql: str, send: Send) -> Any:
        self._refuse_write(sql)
        return send_read_only(self._session, sql, send)

    def call(self, method: str, amounts_to: str | None, send: partial[Any]) -> Any:
        self._refuse_write(amounts_to or "")
        return send()

    def _refuse_write(self, sql: str) -> None:
        if not only_reads(sql, self._session.target.adapter):
            raise Refusal("Measuring freshness sends no statement that writes.")


class ConnectedRehearsal(Rehearsal):
    def __init__(self, session: Session, connect: Callable[[], None], is_denied: Callable[[str], bool]) -> None:
        """`connect` raises if the warehouse cannot be reached. `is_denied` tells a query that reads a closed table."""
        super().__init__(session)
        self.has_guessed = False
        self._connect = connect
        self._is_denied = is_denied
        self._is_looking_up = False
        # The tables that the node would have written by now. An empty name stands for any.
        self._unwritten: set[str] = set()
        self._sent: set[str] = set()
        # The answer to a new query, while the branch of an increment is rendered.
        self._guess: UnknownValue | None = None

    def _branch(self, dbt_node: Any, variant: dict[str, Any]) -> list[str]:
        """A query that only an increment runs is not sent: it mostly reads a table that this target may not have."""
        choices, found = Choices(), list[str]()
        self._guess = UnknownValue(choices)
        for _ in range(MOST_RENDERINGS):
            self._vars = {}
            found += super()._branch(dbt_node, variant)
            if self._unreachable:
                raise self._unreachable
            if not choices.advance():
                break
        self._guess = None
        return found

    def statement(self, sql: str, send: Send) -> Any:
        objection = self._objection(sql)
        if self._guess is not None and not self._is_looking_up and (objection or sql not in self._sent):
            self.has_guessed = True
            self._said.append(sql.strip())
            return AdapterResponse("not sent"), self._guess
        if objection:
            return self._not_sent(sql, objection)
        self._start_asking()
        self._sent.add(sql)
        self._said += [] if self._is_looking_up else [sql.strip()]
        try:
            with self.time_limit.paused():
                result = send_read_only(self._session, sql, send)
        except Exception as error:
            self._withheld = self._withheld or (_NEEDS_WRITE if "read-only" in str(error) else None)
            raise
        if not self._is_looking_up:
            watch_rows(sql, result, lambda fetched: self._fetched.extend(fetched))
        return result

    def call(self, method: str, amounts_to: str | None, send: partial[Any]) -> Any:
        if not is_look_up(method):
            if not method.startswith(("cache_", "warn_")):
                self._withheld = self._withheld or self._objection(amounts_to or f"call {method}()")
            return super().call(method, amounts_to, send)
        self._start_asking()
        was_looking_up, self._is_looking_up = self._is_looking_up, True
        try:
            with self.time_limit.paused():
                return send()
        finally:
            self._is_looking_up = was_looking_up

    def _objection(self, sql: str) -> str | None:
        adapter = self._session.target.adapter
        if not only_reads(sql, adapter):
            names = {write.table.parts[-1].text.lower() for write in writes_of(sql, adapter)}
            self._unwritten.update(names or ([] if sql.lower().split()[:1] in (["grant"], ["create"]) else [""]))
            return _NEEDS_WRITE
        if any(name in sql.lower() for name in self._unwritten):
            return _NEEDS_WRITE
        return "it runs a query that reads what it may not" if self._is_denied(sql) else None

    def _start_asking(self) -> None:
        try:
            with self.time_limit.paused():
                self._connect()
        except GovError as error:
            self._unreachable = error
            raise
        self._has_asked = True
