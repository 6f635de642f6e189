"""Builds the models of a group when dbt's queue reaches the first of them. dbt reports each in its own turn."""

import inspect
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dbt.task.run import MicrobatchModelRunner
from dbt_common.events.contextvars import log_contextvars
from msgspec.structs import replace

from gov_assets.engine.core.name_use import sql_acts_on_names
from gov_assets.engine.core.renderer import DbtRenderer
from gov_assets.engine.core.session import READ_AS, Session
from gov_assets.engine.core.steps import forget_sql, restore_names, with_own_ephemerals
from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation, reachable
from gov_assets.model.wording import few
from gov_assets.publish.names import Disguises
from gov_assets.publish.outlook import always_in_place, not_looked_at, plan_ahead
from gov_assets.publish.plan import InPlace, Plan
from gov_assets.publish.run import Run
from gov_assets.publish.together import Member, PublishGroup, built_afterwards, needs_of
from gov_assets.warehouses.store import Store, Turn

_WHOLE_REF = "use `ref()` only as a whole"


class Groups:
    def __init__(
        self,
        session: Session,
        run: Run,
        renderer: DbtRenderer,
        groups: Sequence[PublishGroup],
        has_job: Callable[[str], bool],
        store: Callable[[], Store],
    ) -> None:
        # Of the members that have been built, and of their unit tests.
        self.results: dict[str, Any] = {}
        # Tells the gate of a result.
        self.report: Callable[[Any], None] = lambda _result: None
        self._session, self._run, self._gate, self._renderer = session, run, run.gate, renderer
        self._has_job, self._store = has_job, store
        self._groups = {key: group for group in groups for key in group.members}
        self._locks = {group: threading.Lock() for group in groups}
        self._ended: set[PublishGroup] = set()
        self._places: dict[str, tuple[Member, Turn | None]] = {}
        self._reasons: dict[str, str] = {}

    def order_queue(self) -> None:
        """The first member waits for all that any of them needs from outside, and the others wait for it."""
        for group in self._locks:
            self._session.scheduling.wait_as_one(group.members)

    def place_of(self, node_id: str) -> tuple[Member | None, Turn | None]:
        return self._places.get(node_id, (None, None))

    def held_with(self, node_id: str) -> str | None:
        """Why a member that has no fault of its own is held."""
        return self._reasons.get(node_id)

    def run_group_of(self, node_id: str) -> None:
        if group := self._groups.get(node_id):
            with self._locks[group]:
                if group not in self._ended:
                    self._ended.add(group)
                    self._run_group(group)

    def _run_group(self, group: PublishGroup) -> None:
        waiting: dict[str, Member] = {}
        try:
            failed = self._stage_all(group, waiting, self._take_turns(group))
            self._hold_others(group, failed, "did not pass")
            while waiting:
                node_id = next(iter(waiting))
                waiting.pop(node_id).go_on()
                if not (failed or self._gate.state.of(node_id).is_live):
                    live = [key for key in group.members if self._gate.state.of(key).is_live]
                    new = f". Only {few(map(self._gate.project.label, live))} went live" if live else ""
                    self._hold_others(group, failed := [node_id], f"could not be applied{new}")
        except Exception as error:
            for node_id in (key for key in group.members if key not in self.results):
                with self._gate.failing_closed(node_id):
                    raise error
        finally:
            for member in waiting.values():
                member.go_on()
            for node_id in group.members:
                self._places.pop(node_id, None)
            self._session.close_connection()

    def _take_turns(self, group: PublishGroup) -> dict[str, Turn]:
        """In the order of their names, so that two runs never wait for each other."""
        nodes, names, store, turns = self._gate.project.nodes, self._run.kept.names, self._store(), {}
        for node_id in sorted(filter(self._has_job, group.members), key=lambda key: names.live(nodes[key])):
            try:
                turns[node_id] = store.take_turn(names.live(nodes[node_id]))
            except GovError as error:
                self._session.say(not_looked_at(nodes[node_id], self._session.cause(error)), "warn")
        return turns

    def _stage_all(self, group: PublishGroup, waiting: dict[str, Member], turns: dict[str, Turn]) -> list[str]:
        """Returns the members that have not passed."""
        gate, failed, needs = self._gate, list[str](), needs_of(self._gate.plan)
        tested, plans, disguises = dict[str, Relation](), dict[str, Plan](), Disguises()
        for position, node_id in enumerate(group.members):
            node, earlier = gate.project.nodes[node_id], set(group.members[:position]) - {*tested, *failed}
            above: set[str] = reachable([node_id], needs) if earlier else set()
            unseen = sorted(earlier.intersection(above))
            if gate.is_held(node_id) or not gate.state.of(node_id).is_pending:
                failed.append(node_id)
                continue
            why = _waits_for(gate.project.label(unseen[0])) if unseen else self._why_in_place(node_id)
            if why is None and tested and sql_acts_on_names(self._session, node_id, tested, disguises):
                why = InPlace("its Jinja depends on the name or the schema of another member", _WHOLE_REF)
            member = Member(tested, plans, disguises, node_id)
            if why is None:
                self._places[node_id] = member, turns.get(node_id) or Turn(False, None)
                member.start(partial(self._build, node_id, member), threading.current_thread().name)
            if why := why or member.why_aside:
                gate.add_findings([built_afterwards(node, why)])
            elif member.is_waiting:
                waiting[node_id] = member
            elif not gate.state.of(node_id).is_live:
                failed.append(node_id)
        return failed

    def _why_in_place(self, node_id: str) -> InPlace | None:
        """Before it is compiled, since its Jinja may change its table."""
        node = self._gate.project.nodes[node_id]
        if node_id in self._run.obstacles or not self._has_job(node_id):
            return self._run.obstacles.get(node_id) or always_in_place(node)
        ahead = self._renderer.look_ahead(node)
        rendered = replace(
            node, compiled_sql=ahead.sql, branch_sql=ahead.branches, setup_sql=ahead.setup, hooks=ahead.by_hook
        )
        with self._session.keeping_connection(lambda: None):
            return plan_ahead(rendered, self._gate.project.adapter, self._run.definitions).in_place

    def _build(self, node_id: str, member: Member) -> None:
        session = self._session
        READ_AS.set(member.others)
        for test_id in getattr(session.task, "model_to_unit_test_map", {}).get(node_id, ()):
            if self._gate.state.of(test_id).is_pending:
                self._keep(self._run_node(session.manifest.unit_tests[test_id], session.manifest)[1])
        if self._gate.is_held(node_id):
            return
        node = session.manifest.nodes[node_id]
        runner, result = self._run_node(node, with_own_ephemerals(session, node_id, member.others.keys()))
        if member.why_aside:
            forget_sql(node)
        else:
            restore_names(runner, member.disguises)
            self._keep(result)

    def _run_node(self, node: Any, manifest: Any) -> tuple[Any, Any]:
        session = self._session
        runner = session.task.get_runner_type(node)(session.config, session.adapter, node, 0, 0)
        if isinstance(runner, MicrobatchModelRunner):
            runner.set_parent_task(session.task)
            runner.set_pool(session.scheduling.pool)
        with log_contextvars(node_info=node.node_info):
            return runner, inspect.unwrap(type(runner).safe_run)(runner, manifest)

    def _keep(self, result: Any) -> None:
        self.results[result.node.unique_id] = result
        self.report(result)

    def _hold_others(self, group: PublishGroup, failed: Sequence[str], what_happened: str) -> None:
        gate, label = self._gate, self._gate.project.label
        others = [key for key in group.members if gate.state.of(key).is_pending and not gate.is_held(key)]
        for node_id in (key for key in others if failed and key not in failed):
            owners = few(map(label, group.owners))
            self._reasons[node_id] = (
                f"it goes live together with the other models of {owners}, and {label(failed[0])} {what_happened}"
            )
            gate.reject(node_id, gate.cause_of(failed[0]))


def _waits_for(label: str) -> InPlace:
    return InPlace(
        f"it needs {label}, whose new rows cannot be read before they are live", f"see the warning on {label}"
    )
