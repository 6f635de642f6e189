"""A model's candidate where it is a table of its own: this run's turn at it, its tests, and what is kept of it."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Iterator

from msgspec.structs import replace

from gov_assets.engine.core.audit import Audit
from gov_assets.engine.core.session import Refusal, Session
from gov_assets.gate.candidates import Candidates
from gov_assets.gate.gate import Gate
from gov_assets.gate.turns import Turn
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Relation
from gov_assets.model.tags import declared_tags
from gov_assets.warehouses.candidates import KeptTable, kept_among
from gov_assets.warehouses.copies import TURN, Copies, Listed, Standing

_SECONDS_BETWEEN_LOOKS = 1


class CopyAudit(Audit):
    def __init__(self, session: Session, gate: Gate, node: Node, copies: Copies, candidates: Candidates) -> None:
        super().__init__(session, gate, node, copies, candidates)
        self.candidate = candidates.place_of(self._live)
        self.turn = Turn(copies, self.candidate, candidates.owner)
        # The live table when this run's turn began.
        self.before: Standing | None = None
        # The candidate exists; dbt has put all the new rows in it; somebody else's table has its name.
        self.has_candidate = self.is_filled = self.is_name_taken = False
        # The running test has sent SQL that could not be pointed at the candidate.
        self.has_missed_candidate = False
        self.late_tests: list[str] = []
        self._copies = copies
        self._turn_lock = threading.Lock()

    @contextlib.contextmanager
    def taking_turn(self) -> Iterator[None]:
        self._wait_for_turn()
        has_ended = threading.Event()
        renewing = threading.Thread(target=contextvars.copy_context().run, args=(self._keep_turn, has_ended))
        renewing.start()
        try:
            self._look_round()
            yield
        finally:
            has_ended.set()
            renewing.join()
            # A turn that is not given back ends by itself.
            with contextlib.suppress(GovError):
                live = self._copies.look(self._live) if self._node.materialized == "incremental" else None
                self.turn.give_back(live.version if live else None)

    def _wait_for_turn(self) -> None:
        has_said = False
        while not self.turn.try_to_take():
            if self._session.is_cancelled:
                raise Refusal("The run has been cancelled.")
            if not has_said:
                self._session.say(f"Waiting for another run that builds {self._node.label}.", "info")
            has_said = True
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _keep_turn(self, has_ended: threading.Event) -> None:
        while not has_ended.wait(self.turn.lease / 3):
            with contextlib.suppress(GovError):
                # On a connection of its own, outside any transaction of the model's.
                self._session.in_parallel(lambda _: self.still_has_turn(), [None])

    def still_has_turn(self) -> bool:
        with self._turn_lock:
            return self.turn.renew()

    def note_other_writer(self) -> None:
        with self._turn_lock:
            self.turn.note_other_writer()

    def _look_round(self) -> None:
        """Another run may have built the model since dbt looked."""
        found = self._copies.listing(self.candidate, starting=self.candidate.table[:20])
        kept = kept_among([(*entry.relation, entry.is_view, entry.comment) for entry in found])
        self._candidates.take(kept, self._node_id)
        self._candidates.drop_candidate(self._copies, self._node_id)
        dropped = {table.relation for table in self._candidates.of(self._node_id)}
        rest = [entry for entry in found if entry.relation not in dropped]
        if self.turn.follows_killed_run:
            drop_leftovers(self._copies, self.candidate, rest)
        else:
            self.is_name_taken = any(entry.relation == self.candidate for entry in rest)
        before = self.before = self._copies.look(self._live)
        if before is None or before.kind in ("table", "view"):
            self._session.set_cached(self._node.relation, before.kind if before else None)
            self.live_type = self._session.cached_type(self._node.relation)
        if before and self.turn.found.version and before.version.has_other_rows_than(self.turn.found.version):
            self.note_other_writer()

    def run(self) -> None:
        """If a test fails, the model is held."""
        for test_id in self._run_tests(list(filter(self._can_run, self.tests))):
            if self.has_missed_candidate:
                # dbt runs it in its turn, on the live table.
                self.late_tests.append(test_id)
                del self.results[test_id]
            self.has_missed_candidate = False
        self._reject_if_failed()

    def drop_candidate(self) -> None:
        if self.has_candidate:
            self._copies.drop(self.candidate, self._node.materialized == "view")
        self.has_candidate = False

    def discard(self) -> None:
        """The model is not published. Keeps what is worth keeping, and drops the rest."""
        self._gate.rolled_back(self._node_id)
        self._session.set_cached(self._node.relation, self.live_type)
        cause = self._gate.state.of(self._node_id).cause
        # After a finding, the rows may hold what they should not.
        has_rows = self.has_candidate and self.is_filled and (cause is None or cause in self.results)
        try:
            if self.is_filled and self._leaves_gap() and not self._session.is_cancelled:
                self._keep_increment(has_rows)
            elif has_rows and (cause or self.what_became_of_live):
                self._keep(kept := self._candidates.new(self._node, self._live))
                self.has_candidate, self.where_rows_are = False, self._rows_are_in(kept)
        except GovError as error:
            self.where_rows_are = f"The new rows could not be kept: {self._session.cause(error)}."
            if self._leaves_gap():
                self._warn_of_unsaved_increment(error)
        self.drop_candidate()

    def _keep(self, kept: KeptTable) -> None:
        self._copies.mark(kept)
        # Roles on the whole project can read the candidate schema too.
        self._copies.add_tags(kept.relation, {} if kept.is_view else declared_tags(self._node))

    def _keep_increment(self, has_rows: bool) -> None:
        """As a clone, which has the table's protections, and then without the rows that are live."""
        copies, node = self._copies, self._node
        kept = self._candidates.new(node, self._live, self._windows(), has_rows)
        if has_rows and (standing := copies.look(self.candidate)):
            copies.clone(self.candidate, standing, kept.relation)
            whole = kept._replace(mark=replace(kept.mark, is_whole_table=self.live_type == "table"))
            self._keep(whole)
            with contextlib.suppress(GovError):
                if whole != kept and copies.remove_rows(kept.relation, also_in=self._live):
                    copies.mark(whole := kept)
            kept = whole
        elif self._candidates.covers(kept):
            return
        else:
            copies.rows(f"create table {copies.name(kept.relation)} (no_rows integer)")
            copies.mark(kept)
        self._note_saved(kept)


def drop_leftovers(copies: Copies, candidate: Relation, found: list[Listed]) -> None:
    """What a killed run has left of one model. Call it with the model's turn."""
    for entry in found:
        name = entry.relation.table
        is_staging = name.lower().startswith(f"{candidate.table.lower()}__dbt_") and not name.endswith(TURN)
        if entry.relation == candidate or is_staging:
            copies.drop(entry.relation, entry.is_view)
