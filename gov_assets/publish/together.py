"""Which models are published together, and how they take turns: none is applied unless all have passed."""

import contextvars
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from gov_assets.checks.publishing import publishes_together, tables_shown_by
from gov_assets.gate.plan import RunOrder
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node, Project, Relation, reachable
from gov_assets.model.wording import few
from gov_assets.publish.names import Disguises
from gov_assets.publish.plan import InPlace, Plan


@dataclass(frozen=True)
class PublishGroup:
    # The exposures and views that ask for it.
    owners: tuple[str, ...]
    # Each comes after all that it needs.
    members: tuple[str, ...]


def needs_of(plan: RunOrder) -> Callable[[str], Iterable[str]]:
    """What has to be built before a node: what it reads, and what its tests read."""
    nodes, tests = plan.graph.project.nodes, plan.gating_tests

    def needs(node_id: str) -> Iterable[str]:
        return {*plan.graph.reads(node_id), *(p for test in tests.get(node_id, ()) for p in nodes[test].parents)} - {
            node_id
        }

    return needs


def groups_of(plan: RunOrder) -> list[PublishGroup]:
    """On the whole project, so that a group is the same whatever a run selects."""
    project, needs = plan.graph.project, needs_of(plan)
    owners = sorted(node.id for node in project.of_kind("exposure", "model") if publishes_together(node))
    found = [({key}, {key, *tables_shown_by(project, project.nodes[key])}) for key in owners]
    found = [(own, {key for key in keys if project.nodes[key].is_buildable}) for own, keys in found]
    while (wider := _widened(found, needs, project)) != found:
        found = wider
    return [PublishGroup(tuple(sorted(own)), _in_order(members, needs)) for own, members in found if members]


def _widened(
    groups: list[tuple[set[str], set[str]]], needs: Callable[[str], Iterable[str]], project: Project
) -> list[tuple[set[str], set[str]]]:
    """With the models between any two members. Groups that share a member, or wait for each other, become one."""
    mates = {key: members for _, members in groups for key in members}

    def waits_for(node_id: str) -> Iterable[str]:
        return (*needs(node_id), *mates.get(node_id, ()))

    wider: list[tuple[set[str], set[str]]] = []
    for owners, members in groups:
        above = reachable(members, waits_for)
        readers: dict[str, list[str]] = {}
        for node_id in above:
            for other in waits_for(node_id):
                readers.setdefault(other, []).append(node_id)
        between = reachable(members, lambda key, readers=readers: readers.get(key, ()))  # type: ignore[misc]
        owners, members = set(owners), {key for key in between if project.nodes[key].is_buildable}
        for sharing in [other for other in wider if other[1] & members]:
            wider.remove(sharing)
            owners, members = owners | sharing[0], members | sharing[1]
        wider.append((owners, members))
    return wider


def _in_order(members: Set[str], needs: Callable[[str], Iterable[str]]) -> tuple[str, ...]:
    """A node has more nodes above it than any of those has."""
    return tuple(sorted(members, key=lambda key: (len(reachable([key], needs)), key)))


def mixed_exposures(project: Project, published: Set[str], unpublished: Set[str]) -> Iterable[Finding]:
    for exposure in project.of_kind("exposure") if published and unpublished else ():
        tables = {key for key in tables_shown_by(project, exposure) if project.nodes[key].is_stored}
        new, old = (few(map(project.label, sorted(tables & keys))) for keys in (published, unpublished))
        if new and old:
            message = f"The exposure {exposure.label} now reads the new {new} beside the old {old}."
            remedy = (
                "build the old ones."
                + " `meta: {publish: together}` on the exposure would have held them all."
                * (not publishes_together(exposure))
            )
            yield finding("mixed-exposure", exposure.id, message, remedy, severity="warn")


def built_afterwards(node: Node, why: InPlace) -> Finding:
    message = f"{node.label} is built after the others of its group have gone live, because {why.reason}."
    return finding("built-in-place", node.id, message, f"{why.remedy}.", severity="warn", related="group")


class Member:
    """One model of a group. It runs on a thread of its own, which works only while the group's thread waits for it."""

    def __init__(self, tested: dict[str, Relation], plans: dict[str, Plan], disguises: Disguises, node_id: str) -> None:
        """`tested`, `plans` and `disguises` belong to the whole group. Each member adds its own table and plan."""
        self.plans = plans
        self.disguises = disguises
        # Why it has to be built by itself, after the group.
        self.why_aside: InPlace | None = None
        self.is_waiting = False
        self._tested = tested
        self._node_id = node_id
        self._may_go_on, self._has_stopped = threading.Semaphore(0), threading.Semaphore(0)

    @property
    def others(self) -> Mapping[str, Relation]:
        """Where the new rows of the members before it are."""
        return {key: table for key, table in self._tested.items() if key != self._node_id}

    def start(self, work: Callable[[], None], name: str) -> None:
        """Returns when the member waits for the others, or has ended."""

        def run() -> None:
            try:
                work()
            finally:
                self._has_stopped.release()

        threading.Thread(target=contextvars.copy_context().run, args=(run,), name=name, daemon=True).start()
        self._has_stopped.acquire()

    def wait(self, tested: Relation | None, plan: Plan) -> None:
        """On its own thread, once it has passed. `tested` is None if its new rows cannot be shown to others."""
        self._tested |= {self._node_id: tested} if tested else {}
        self.plans[self._node_id] = plan
        self.is_waiting = True
        self._has_stopped.release()
        self._may_go_on.acquire()

    def go_on(self) -> None:
        """Returns when it has ended."""
        self.is_waiting = False
        self._may_go_on.release()
        self._has_stopped.acquire()

    def step_aside(self, why: InPlace) -> str:
        self.why_aside = why
        return "It is built after the others of its group."


def selected_members(groups: Sequence[PublishGroup], selected: Set[str]) -> list[PublishGroup]:
    narrowed = (PublishGroup(group.owners, tuple(key for key in group.members if key in selected)) for group in groups)
    return [group for group in narrowed if len(group.members) > 1]
