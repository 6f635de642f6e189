"""Which policy tags each field inherits, by following lineage from the tagged ones."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from gov_assets.checks.facts import Facts
from gov_assets.lineage.result import FieldRef, Lineage
from gov_assets.model.config import PolicyTagsConfig
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.model.table import LiveTable
from gov_assets.model.tags import column_path, declared_tags, sources_with_shared_tags, tag_key

Tags = tuple[str, ...]
_T = TypeVar("_T")

# Unranked tags that meet in a cycle can replace each other without end.
_MAX_VISITS = 100


class Ranking:
    """`precedence`, applied to tags however their project is spelled."""

    def __init__(self, config: PolicyTagsConfig) -> None:
        ranked = [_identity(config.names.get(name, name)) for name in config.precedence]
        self._ranks = {tag: rank for rank, tag in reversed(list(enumerate(ranked)))}
        self._unranked = len(ranked)

    def ordered(self, tags: Iterable[str]) -> Tags:
        """Each tag once, the strongest first."""
        distinct = {_identity(tag): tag for tag in sorted(tags, reverse=True)}
        return tuple(sorted(distinct.values(), key=lambda tag: (self._rank(tag), tag)))

    def satisfies(self, declared: str | None, inherited: Tags) -> bool:
        """Whether it is the strongest inherited tag or ranks above it. If none is ranked, any of them will do."""
        if declared is None or not inherited:
            return not inherited
        strongest = min(map(self._rank, inherited))
        if strongest < self._unranked:
            return self._rank(declared) <= strongest
        return _identity(declared) in map(_identity, inherited)

    def _rank(self, tag: str) -> int:
        return self._ranks.get(_identity(tag), self._unranked)


def _identity(tag: str) -> Hashable:
    return tag_key(tag) or tag


def lookup(by_path: Mapping[str, _T], path: str) -> _T | None:
    """What is said of a field, or else of a struct around it. The keys are in lower case."""
    path = path.lower()
    while (found := by_path.get(path)) is None and "." in path:
        path = path.rpartition(".")[0]
    return found


class TagFlow:
    def __init__(self, project: Project, facts: Facts, lineage: Lineage) -> None:
        self.ranking = Ranking(facts.config.policy_tags)
        self._project = project
        self._facts = facts
        self._lineage = lineage
        self._twins = sources_with_shared_tags(project)
        self._required: dict[str, dict[str, Tags]] = {}
        self._carried: dict[str, dict[str, Tags]] = {}
        # The same by path in lower case, for the nodes that carry any.
        self._onward: dict[str, dict[str, Tags]] = {}
        self._readers: dict[str, set[str]] = {}
        self._seen = 0
        self.catch_up()

    @property
    def unresolved(self) -> Mapping[str, str]:
        nodes = map(self._project.nodes.__getitem__, self._lineage.scope)
        return {node.id: reason for node in nodes if (reason := self.why_unresolved(node))}

    def required(self, node_id: str) -> Mapping[str, Tags]:
        """The tags that each leaf field inherits, strongest first. A declassified field inherits none."""
        return self._required.get(node_id, {})

    def carried(self, node_id: str) -> Mapping[str, Tags]:
        """The tags that flow onward from each field: those it inherits, declares, or has live as a source."""
        return self._carried.get(node_id, {})

    def declassifications(self, node_id: str) -> Mapping[str, str]:
        """The reason that is given for each declassified column. Without a reason it is not declassified."""
        return {
            column_path(column): reason.strip()
            for column in self._project.nodes[node_id].columns
            if (column.meta or column.config)
            and isinstance(reason := column.meta_value("declassified"), str)
            and reason.strip()
        }

    def chain(self, node_id: str, path: str) -> list[FieldRef]:
        """The fields through which the strongest tag reaches this one, from its origin. Empty if none does."""
        inputs = self._lineage.inputs(node_id)
        spelled = path if path in inputs else next((known for known in inputs if known.lower() == path.lower()), path)
        current = FieldRef(node_id, spelled)
        tags = self.required(node_id).get(spelled) or self._tags_of(current)
        if not tags:
            return []
        # Breadth first, because a cycle may lead away from the origin.
        wanted, came_from, pending = _identity(tags[0]), {current: current}, deque([current])
        while pending and (feeding := self._feeding(current := pending.popleft(), wanted)):
            for ref in feeding:
                if ref not in came_from:
                    came_from[ref] = current
                    pending.append(ref)
        chain = [current]
        while came_from[current] != current:
            chain.append(current := came_from[current])
        return chain

    def _feeding(self, field: FieldRef, tag: Hashable) -> list[FieldRef]:
        path, required = field.path, self.required(field.node)
        while path not in required and "." in path:
            path = path.rpartition(".")[0]
        refs = self._lineage.inputs(field.node)[path] if path in required else ()
        return sorted(ref for ref in refs if tag in map(_identity, self._tags_of(ref)))

    def _tags_of(self, ref: FieldRef) -> Tags:
        tags = self._onward.get(ref.node)
        return (lookup(tags, ref.path) or ()) if tags else ()

    def catch_up(self) -> None:
        """Takes in the nodes that were traced since. They come upstream first, so only a cycle repeats one."""
        if self._seen == len(self._lineage.traced):
            return
        traced, self._seen = dict.fromkeys(self._lineage.traced[self._seen :]), len(self._lineage.traced)
        nodes = [node_id for node_id in traced if self._project.nodes[node_id].kind in READABLE_KINDS]
        for node_id in nodes:
            for known in (self._required, self._carried, self._onward):
                known.pop(node_id, None)
            for read in self._lineage.reads(node_id):
                self._readers.setdefault(read, set()).add(node_id)
        pending, waiting, visits = deque(nodes), set(nodes), Counter[str]()
        while pending:
            node_id = pending.popleft()
            waiting.remove(node_id)
            visits[node_id] += 1
            if self._settle(self._project.nodes[node_id]) and visits[node_id] < _MAX_VISITS:
                again = sorted(self._readers.get(node_id, set()) - waiting)
                waiting.update(again)
                pending.extend(again)

    def _settle(self, node: Node) -> bool:
        """Work out one node, and say whether more flows from it than before."""
        own = self._own_tags(node)
        if not own and not any(read in self._onward for read in self._lineage.reads(node.id)):
            return False
        ended = {path.lower(): reason for path, reason in self.declassifications(node.id).items()}
        before = self.carried(node.id)
        # An incremental model may move a value from one of its own columns to another.
        for _ in range(_MAX_VISITS):
            required, rereads = self._inherited(node.id, ended)
            carried = self._with_own(node.id, required, own, ended)
            is_settled = not rereads or carried == self.carried(node.id)
            self._required[node.id], self._carried[node.id] = required, carried
            if carried:
                self._onward[node.id] = dict.fromkeys(ended, ()) | {p.lower(): tags for p, tags in carried.items()}
            if is_settled:
                break
        return self.carried(node.id) != before

    def _inherited(self, node_id: str, ended: Mapping[str, str]) -> tuple[dict[str, Tags], bool]:
        required: dict[str, Tags] = {}
        rereads = False
        onward = self._onward
        for path, refs in self._lineage.inputs(node_id).items():
            tags: Tags = ()
            for parent, field in refs:
                rereads = rereads or parent == node_id
                if parent in onward and (found := lookup(onward[parent], field)) and found != tags:
                    tags = self.ranking.ordered(tags + found) if tags else found
            if tags and (not ended or lookup(ended, path) is None):
                required[path] = tags
        return required, rereads

    def _own_tags(self, node: Node) -> dict[str, Tags]:
        declared = declared_tags(self._twins.get(node.id, node))
        own: dict[str, Tags] = {path: (tag,) for path, tag in declared.items()}
        table = self._facts.tables.get(node.id)
        if node.kind == "source" and isinstance(table, LiveTable):
            spelled = {path.lower(): path for path in own}
            for path, tag in (table.tags or {}).items():
                path = spelled.get(path.lower(), path)
                own[path] = self.ranking.ordered((*own.get(path, ()), tag))
        return own

    def _with_own(
        self, node_id: str, required: dict[str, Tags], own: dict[str, Tags], ended: Mapping[str, str]
    ) -> dict[str, Tags]:
        """A declared tag that will do stands for those it inherits, so that a reader need only repeat it."""
        if not own:
            return required
        carried, inputs = dict(required), self._lineage.inputs(node_id)
        for declared, tags in own.items():
            if lookup(ended, declared) is not None and self._project.nodes[node_id].kind == "source":
                continue
            below = [declared] if declared in inputs else _leaves_at(declared, inputs)
            for path in below:
                inherited = required.get(path, ())
                is_enough = self.ranking.satisfies(tags[0], inherited)
                carried[path] = tags if is_enough else self.ranking.ordered(tags + inherited)
        return carried

    def why_unresolved(self, node: Node) -> str | None:
        if node.kind == "source" or node.test:
            return None
        if problem := self._lineage.problem(node.id):
            return problem if any(read in self._onward for read in self._lineage.reads(node.id)) else None
        if not self._lineage.doubts(node.id):
            return None
        declared = {path.lower(): tag for path, tag in declared_tags(node).items()}
        ended = {path.lower(): reason for path, reason in self.declassifications(node.id).items()}
        for path, doubts in self._lineage.doubts(node.id).items():
            for reason, fields in () if lookup(ended, path) else doubts:
                for ref in sorted(ref for ref in fields if self._tags_of(ref)):
                    if not self.ranking.satisfies(declared.get(path.lower()), self._tags_of(ref)):
                        return (
                            f"{reason}, so {self._project.label(ref.node)}.{ref.path} could be where no tag covers it"
                        )
        return None


def _leaves_at(declared: str, leaves: Iterable[str]) -> list[str]:
    """The field in the table's own spelling. A tag on a struct is on the struct and on all its fields."""
    key = declared.lower()
    same = [path for path in leaves if path.lower() == key]
    return same or [declared, *(path for path in leaves if path.lower().startswith(f"{key}."))]


def tag_flow(project: Project, facts: Facts) -> TagFlow:
    if facts.lineage is None:
        raise ValueError("policy tags cannot be followed without lineage")
    return TagFlow(project, facts, facts.lineage)
