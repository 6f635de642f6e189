"""Publishing on BigQuery and Snowflake: dbt builds the model as always, and its statements are pointed at a candidate.

1. The first write to the model's table makes the candidate: a new table, or a clone if the write changes the old one.
2. The post-hooks that change the table run there too, and so does `persist_docs`, which sets the policy tags.
3. Before the first post-hook that reaches any further, the tests and the gate's checks look at the candidate.
4. The candidate is copied over the live table. dbt goes on from there, with the other hooks and the grants.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from gov_assets.engine.core.adapter_calls import is_look_up
from gov_assets.engine.core.copy_audit import CopyAudit
from gov_assets.engine.core.publication import Publication, built_in_place
from gov_assets.engine.core.session import Refusal, Send, Session
from gov_assets.gate.candidates import Candidates
from gov_assets.gate.gate import Gate
from gov_assets.gate.lifecycle import Phase
from gov_assets.gate.turns import DAYS_IN_PLACE
from gov_assets.lineage.effects import Write, writes_of
from gov_assets.lineage.names import is_staging
from gov_assets.lineage.purposes import Reach, is_on_own_table, reaches_of, replaces_own_table, separable
from gov_assets.lineage.redirect import may_reach_live, redirected
from gov_assets.lineage.statements import without_own_sql
from gov_assets.lineage.text import name_parts
from gov_assets.model.errors import GovError
from gov_assets.model.finding import finding
from gov_assets.model.project import Node
from gov_assets.model.wording import few
from gov_assets.warehouses.base import DeniedError, UnansweredError
from gov_assets.warehouses.copies import Copies, Replacement, Standing

# Sent in place of a statement that is put off, since dbt expects an answer.
_NOTHING = "select 1"
# In the text of a hook that could not be rendered ahead.
_SPEAKS_OF_CHANGE = re.compile(r"(?i)mask|polic|\b(?:update|delete|merge|alter)\b")
# These are about the live table or dbt's own cache, wherever the model is built.
_UNPOINTED = re.compile(r"cache_.*|is_replaceable|get_dataset_location|grant_access_to")


class CopyPublication(Publication):
    audit: CopyAudit
    checks_live_table = True

    def __init__(
        self,
        session: Session,
        gate: Gate,
        node: Node,
        copies: Copies,
        candidates: Candidates,
        raise_if_held: Callable[[Phase], None],
        needs_candidate: bool,
    ) -> None:
        """Without `needs_candidate` the model is built in place, and only takes its turn."""
        super().__init__(session, gate, node, raise_if_held)
        self.audit = CopyAudit(session, gate, node, copies, candidates)
        self._copies = copies
        self._candidate = self.audit.candidate
        self._is_in_place = not needs_candidate
        self._has_failed = self._is_documented = self._is_documenting = False
        # The live table as it was when the candidate was cloned from it.
        self._cloned: Standing | None = None
        # dbt's own drop of a live table that cannot be replaced, and the statements that only make sense there.
        self._drop_live: Callable[[], Any] | None = None
        self._put_off: list[Callable[[], Any]] = []
        self._staging: dict[str, bool] = {}
        self._document: Callable[[], Any] = lambda: None

    @property
    def _is_on_live(self) -> bool:
        return self.is_published or self._is_in_place

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        with self.audit.taking_turn(), self._session.controlled_by(self):
            if self.audit.is_name_taken:
                self._build_in_place(f"{self._candidate} exists, and was not made by this project")
            try:
                yield
                self._hooks_ahead, self._is_last_batch = [], True
                self._go_on()
            finally:
                self._clean_up()
            self.audit.drop_rows_made_up_for()

    def _clean_up(self) -> None:
        try:
            if self.is_published or self.has_untested_rows:
                self.audit.drop_candidate()
            else:
                self.audit.discard()
            for name, is_view in self._staging.items():
                self._copies.drop(self._candidate._replace(table=name), is_view)
        except GovError as error:
            cause = self._session.cause(error)
            self._session.say(f"{self._candidate} may be left behind, until the next build: {cause}", "warn")
            self.audit.turn.has_leftovers = True

    def commit(self) -> None:
        """Neither adapter has a transaction of its own to commit."""

    def rolling_back(self) -> bool:
        return True

    def batch_failed(self) -> None:
        self._has_failed = not self._is_on_live

    def add_to_context(self, context: dict[str, Any]) -> None:
        super().add_to_context(context)
        persist_docs = context["persist_docs"]

        def unless_done(*arguments: Any, **keywords: Any) -> Any:
            """BigQuery takes only five changes of a table in ten seconds."""
            is_done = self._is_documented or not (self._is_on_live or self._is_last_batch)
            return "" if is_done else persist_docs(*arguments, **keywords)

        context["persist_docs"] = unless_done
        self._document = partial(persist_docs, context["this"].incorporate(type="table"), context["model"])

    def _may_change_rows(self, hook: Mapping[str, Any]) -> bool:
        sent = self.post_hooks.get(hook["sql"])
        return bool(_SPEAKS_OF_CHANGE.search(hook["sql"])) if sent is None else self._changes_table(sent)

    def _changes_table(self, scripts: Sequence[str]) -> bool:
        return any(Reach.OWN_TABLE in reaches_of(script, self.node, self._dialect) for script in scripts)

    def _go_on(self) -> None:
        self.audit.is_filled |= self.audit.has_candidate
        if not self._hooks_ahead and self._is_last_batch and not self._has_failed:
            self._test_and_publish()

    def call(self, method: str, send: partial[Any]) -> Any:
        if not self._copies.adapter_uses_api or _UNPOINTED.fullmatch(method):
            return send()
        given = [*send.args, *send.keywords.values()]
        is_by_name = method == "update_table_description" and tuple(given[:3]) == self.node.relation
        is_own = is_by_name or any(map(self._is_own, given[1:] if method == "copy_table" else given))
        changes = is_own and not is_look_up(method)
        if changes and not self._is_on_live and method == "drop_relation":
            self._drop_live = send if self.audit.before else None
            return self.audit.drop_candidate()
        if changes and not (self._is_on_live or self.audit.has_candidate):
            self._clone()
        if method in ("copy_table", "drop_relation", "upload_file") and not is_own and self._is_post_hook:
            self._before_reaching_out([])
        if self._is_on_live:
            self._is_documented &= not changes
            result = self._call_pointed(send, own=False)
            self.has_untested_rows |= changes and method == "copy_table"
            return result
        if is_by_name:
            return send.func(given[0], self._candidate.schema, *given[2:])
        return self._call_pointed(send, own=self.audit.has_candidate)

    def _call_pointed(self, send: partial[Any], own: bool) -> Any:
        pointed = partial(self._in_candidate_schema, own=own)
        return send.func(*map(pointed, send.args), **{key: pointed(value) for key, value in send.keywords.items()})

    def _is_own(self, relation: Any) -> bool:
        """Also one of its partitions, as in `orders$20260101`."""
        names = (getattr(relation, key, None) for key in ("database", "schema", "identifier"))
        return tuple(str(name).partition("$")[0] for name in names) == self.node.relation

    def _in_candidate_schema(self, value: Any, own: bool = False) -> Any:
        is_relation = hasattr(type(value), "incorporate") and value.identifier
        if is_relation and ((own and self._is_own(value)) or is_staging(name_parts(value.render()), self.node)):
            return value.incorporate(path={"schema": self._candidate.schema})
        return value

    @property
    def _is_post_hook(self) -> bool:
        return bool(self._hooks_ahead) and not (self.audit.is_running or self._is_documenting)

    def send(self, sql: str, running: Node, send: Send) -> Any:
        if self._has_failed:
            raise Refusal("An earlier batch has failed.")
        if self.audit.is_running:
            return self._send_for_test(sql, send)
        pieces = separable(sql, self._dialect) if self._is_post_hook and not self._is_on_live else [sql]
        return [self._send(piece, running, send, pieces[n + 1 :]) for n, piece in enumerate(pieces)][-1]

    def _send_for_test(self, sql: str, send: Send) -> Any:
        if may_reach_live(sql, self._live, self._dialect):
            self.audit.has_missed_candidate = True
            raise Refusal("It runs once the model is published.")
        pointed = self._pointed(sql)
        if pointed != sql and any(write.only_defines for write in writes_of(sql, self._dialect)):
            # Failures that are stored as a view have to outlast the candidate.
            self._put_off.append(partial(send, sql))
        return send(pointed)

    def _send(self, sql: str, running: Node, send: Send, rest: Sequence[str]) -> Any:
        judged = without_own_sql(sql, running)
        writes, reaches = list(writes_of(judged, self._dialect)), set(reaches_of(judged, self.node, self._dialect))
        staged = [write for write in writes if is_staging(write.table.parts, self.node)]
        own = [write for write in writes if write not in staged and is_on_own_table(write, self.node)]
        is_own = bool(own) or (Reach.OWN_TABLE in reaches and not staged)
        if not self._is_on_live:
            if reaches == {Reach.LIVE_TABLE_ONLY} and (self.audit.has_candidate or self._drop_live):
                self._put_off.append(partial(send, sql))
                return send(_NOTHING)
            if own and all(write.verb == "drop" for write in own) and not self._is_post_hook:
                self._drop_live = partial(send, sql) if self.audit.before else None
                self.audit.drop_candidate()
                return send(_NOTHING)
            self._prepare_for(sql, judged, own, reaches, rest, is_own)
        self._note_staging(staged)
        if self._is_on_live:
            return self._send_live(sql, own, send, is_own)
        is_new = is_own and not self.audit.has_candidate
        self.audit.has_candidate |= is_new
        self.is_holding |= is_own
        if is_new and self.node.materialized == "view":
            return self._publish_view(sql, send)
        return send(self._pointed(sql, "created" if is_new else "all" if self.audit.has_candidate else "none"))

    def _prepare_for(
        self, sql: str, judged: str, own: Sequence[Write], reaches: set[Reach], rest: Sequence[str], is_own: bool
    ) -> None:
        """Clones the live table, publishes, or gives up the candidate, if the statement needs that."""
        if not own:
            self.audit.note_read(sql)
        missed = (w for w in writes_of(self._pointed(judged), self._dialect) if is_on_own_table(w, self.node))
        if any(w.renamed_from for w in own) or any(not is_staging(w.table.parts, self.node) for w in missed):
            self._build_in_place("a statement renames its table, or names it in a way that cannot be redirected")
        elif self._is_post_hook and (
            not reaches <= {Reach.NOTHING, Reach.OWN_TABLE} or may_reach_live(sql, self._live, self._dialect)
        ):
            self._before_reaching_out([sql, *rest])
        elif is_own and replaces_own_table(judged, self.node, self._dialect):
            self._cloned = self._cloned if self._pointed(sql) != self._pointed(sql, "created") else None
        elif is_own and not self.audit.has_candidate:
            self._clone()

    def _before_reaching_out(self, statements: Sequence[str]) -> None:
        """Nothing can undo what a hook does elsewhere, so the model is published first."""
        if self._changes_table(statements) or any(hook.may_change_rows for hook in (self._hooks_ahead or ())[1:]):
            self._build_in_place("a post-hook writes elsewhere before another changes the table")
        else:
            self._test_and_publish()

    def _send_live(self, sql: str, own: Sequence[Write], send: Send, is_own: bool) -> Any:
        changes_rows = any(write.stores or write.verb in ("delete", "truncate") for write in own)
        if changes_rows and self.is_published and self.audit.tests:
            self._warn("a post-hook changed the table after it was published")
        self._is_documented &= not is_own
        result = send(self._pointed(sql, "none"))
        self.has_untested_rows |= changes_rows
        return result

    def _pointed(self, sql: str, own: str = "all") -> str:
        staging = partial(is_staging, node=self.node)
        return redirected(sql, self._live, self._candidate.schema, self._dialect, own=own, is_staging=staging)

    def _note_staging(self, writes: Sequence[Write]) -> None:
        for write in (write for write in writes if write.verb == "create" and not write.is_temporary):
            part = write.table.parts[-1]
            is_folded = not part.is_quoted and self._live.table.isupper()
            self._staging[part.text.upper() if is_folded else part.text] = write.only_defines

    def _clone(self) -> None:
        """Without a live table there is nothing to clone, and the statement fails or makes one, as under dbt."""
        if self._drop_live or (live := self._copies.look(self._live)) is None:
            return
        obstacle = live.obstacle or (None if live.kind == "table" else f"a hook changes the old {live.kind}")
        if self.audit.turn.has_other_writer:
            turn = self.audit.turn.table
            obstacle = f"something else has written to it in the last {DAYS_IN_PLACE} days, as {turn} remembers"
        try:
            if obstacle is None:
                self.audit.has_candidate, self._cloned = True, live
                self._copies.clone(self._live, live, self._candidate)
                clone = self._copies.look(self._candidate)
                if lost := live.protections - (clone.protections if clone else frozenset()):
                    obstacle = f"a clone of it lacks {few(sorted(lost))}"
        except DeniedError as error:
            obstacle = f"dbt's account may not clone it ({self._session.cause(error)})"
        if obstacle:
            self.audit.drop_candidate()
            self._build_in_place(obstacle)

    def _build_in_place(self, reason: str) -> None:
        """What dbt has built so far goes live, with its tags."""
        self._warn(reason)
        if self.audit.has_candidate:
            self._replace_live(self._documented_candidate())
            self.has_untested_rows = True
        else:
            self._drop_live_table()
        self._is_in_place = True
        self._send_put_off()

    def _warn(self, reason: str) -> None:
        if self.audit.tests:
            self._gate.add_findings([built_in_place(self.node, reason)])
            self._gate.expect_untested_rows(self.node.id)
        self.audit.give_up()

    def _publish_view(self, sql: str, send: Send) -> Any:
        """A view holds no rows, so it is published by creating it a second time."""
        try:
            send(self._pointed(sql, "created"))
        except Exception:
            # It may name tables without their schema. If its SQL is wrong, dbt's own statement fails too.
            self.audit.has_candidate = False
            self._drop_live_table()
            result = send(sql)
            self._build_in_place("its SQL does not work in the candidate schema")
            self.has_untested_rows = True
            return result
        self.audit.is_filled = True
        self._test()
        self._drop_live_table()
        result = send(sql)
        self._went_live()
        return result

    def _test_and_publish(self) -> None:
        if self._is_on_live or not self.audit.has_candidate:
            return
        self.audit.is_filled = True
        candidate = self._documented_candidate()
        self._test()
        self._replace_live(candidate)
        self._went_live()

    def _documented_candidate(self) -> Standing:
        self._is_documenting = True
        try:
            self._document()
        finally:
            self._is_documenting = False
        self._is_documented = True
        if (candidate := self._copies.look(self._candidate)) is None:
            raise GovError(f"{self._candidate} is gone")
        return candidate

    def _test(self) -> None:
        self._raise_if_held(Phase.AUDITING)
        # The checks come first, since they cost less than the tests.
        self._gate.check_candidate(self.node.id, self._candidate)
        self._raise_if_held(Phase.AUDITING)
        self.audit.run()
        self._raise_if_held(Phase.PUBLISHED)
        if late := few(map(self._gate.project.label, self.audit.late_tests)):
            reason = f"{late} looks the table up by its name, and so cannot run on the candidate"
            self._gate.add_findings([built_in_place(self.node, reason)])
            self._gate.expect_untested_rows(self.node.id)

    def _replace_live(self, tested: Standing) -> None:
        copies, audit = self._copies, self.audit
        candidate = copies.look(self._candidate) if audit.results else tested
        if not audit.still_has_turn() or candidate is None or candidate.version != tested.version:
            # Its candidate may be the other run's by now.
            audit.has_candidate = False
            raise Refusal("It was not published, because another run has taken its place. Build it again.")
        old = copies.look(self._live)
        if self._cloned and (old is None or old.version != self._cloned.version):
            if old and (old.obstacle or old.version.has_other_rows_than(self._cloned.version)):
                audit.note_other_writer()
            raise Refusal("It was not published, because the live table was changed during the build. Build it again.")
        config = self._session.dbt_node(self.node.id).config
        if self._drop_live:
            self._drop_live_table()
            old, audit.live_type = None, None
            audit.what_became_of_live = "The old table could not be replaced in one step, and has been dropped."
        replacement = Replacement(self._candidate, self._live, tested, old, self._cloned is not None, config)
        self._copy_over(replacement)
        self.is_published, self.is_holding = True, False
        for column in copies.finish(replacement):
            message = f"{self.node.label}.{column} lost its tag when the candidate was copied, and it was put back."
            remedy = "run `gov doctor`: the column was unprotected for a moment."
            self._gate.add_findings(
                [finding("repaired-policy-tag", self.node.id, message, remedy, severity="warn", column=column)]
            )

    def _copy_over(self, replacement: Replacement) -> None:
        """Without an answer, the live table may tell what has happened."""
        try:
            self._copies.replace(replacement)
        except UnansweredError:
            with contextlib.suppress(GovError):
                now, old = self._copies.look(self._live), replacement.old
                is_changed = now and (old is None or now.version.modified != old.version.modified)
                if now and is_changed and now.version.row_count == replacement.new.version.row_count:
                    return
            self.audit.what_became_of_live = (
                "The warehouse has not confirmed the copy. Readers still see the previous table, unless the copy "
                "goes through after all: then they see the whole new one, which has passed its tests."
            )
            raise

    def _drop_live_table(self) -> None:
        drop, self._drop_live = self._drop_live, None
        if drop:
            drop()

    def _went_live(self) -> None:
        self.is_published, self.is_holding = True, False
        self._send_put_off()

    def _send_put_off(self) -> None:
        put_off, self._put_off = self._put_off, []
        for send in put_off:
            send()
