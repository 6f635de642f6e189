"""Which policy tags each field inherits, by following lineage from the tagged ones."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import TypeVar

from msgspec.structs import replace

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.ranking import Ranking, Tags, by_key, identity
from gov_assets.lineage.result import FieldRef, Lineage
from gov_assets.model.project import READABLE_KINDS, Node, Project, reachable
from gov_assets.model.table import LiveTable
from gov_assets.model.tags import (
    LIVE_PROTECTION,
    column_path,
    declared_marks,
    declared_tags,
    is_quoted,
    mark_key,
    sources_with_shared_tags,
)
from gov_assets.model.types import unquote
from gov_assets.warehouses.kinds import kind_of

_T = TypeVar("_T")

# Unranked tags that meet in a cycle can replace each other without end.
_MAX_VISITS = 100


def lookup(by_path: Mapping[str, _T], path: str) -> _T | None:
    """What is said of a field, or else of a struct around it. The keys are in lower case."""
    path = path.lower()
    while (found := by_path.get(path)) is None and "." in path:
        path = path.rpartition(".")[0]
    return found


class TagFlow:
    def __init__(self, project: Project, facts: Facts, lineage: Lineage, keeps_weaker: bool = False) -> None:
        """For the checks, a declared tag stands for the weaker ones that it covers. A review lists those too."""
        self._keeps_weaker = keeps_weaker
        self.ranking = Ranking(facts.config.policy_tags)
        self._project = project
        self._facts = facts
        self._lineage = lineage
        self._mark_keys = facts.config.policy_tags.from_meta
        self._twins = sources_with_shared_tags(project)
        self._declared: dict[str, dict[str, Tags]] = {}
        self._declared_lowered: dict[str, dict[str, Tags]] = {}
        self._required: dict[str, dict[str, Tags]] = {}
        self._carried: dict[str, dict[str, Tags]] = {}
        # The same by path in lower case, for the nodes that carry any.
        self._onward: dict[str, dict[str, Tags]] = {}
        for node in project.disabled.values():
            left: dict[str, Tags] = {path: (tag,) for path, tag in declared_tags(node).items()}
            self._add(left, self._marks(node))
            self._onward |= {node.id: {path.lower(): tags for path, tags in left.items()}} if left else {}
        self._readers: dict[str, set[str]] = {}
        self._seen = 0
        self.catch_up()

    @cached_property
    def has_tags(self) -> bool:
        return any(declared_tags(node) or self._marks(node) for node in self._project.nodes.values())

    def needs_tags(self, node: Node) -> bool:
        """A materialized view takes no policy tags. As with a view, those of its base table are enforced."""
        is_covered = node.materialized == "materialized_view" and kind_of(self._project.adapter).has_policy_tags
        return node.is_stored and not is_covered

    def declared(self, node_id: str) -> Mapping[str, Tags]:
        """The policy tag and the marks that YAML gives each column."""
        if node_id not in self._declared:
            node = self._as_traced(self._twins.get(node_id) or self._project.nodes[node_id])
            declared: dict[str, Tags] = {path: (tag,) for path, tag in declared_tags(node).items()}
            self._add(declared, self._marks(node))
            self._declared[node_id] = declared
            self._declared_lowered[node_id] = {path.lower(): tags for path, tags in declared.items()}
        return self._declared[node_id]

    def declared_on(self, node_id: str, path: str) -> Tags:
        """A mark on a struct covers its fields. A policy tag there is never applied."""
        if not self.declared(node_id):
            return ()
        declared, path = self._declared_lowered[node_id], path.lower()
        tags = declared.get(path, ())
        while "." in path:
            path = path.rpartition(".")[0]
            tags += tuple(filter(mark_key, declared.get(path, ())))
        return tags

    def unmet(self, node_id: str, path: str, tags: Tags) -> Tags:
        """Those of the tags that the field's own do not cover."""
        if LIVE_PROTECTION in tags and self._has_mask(node_id, path):
            tags = tuple(tag for tag in tags if tag != LIVE_PROTECTION)
        return self.ranking.unmet(self.declared_on(node_id, path), tags) if tags else ()

    def _has_mask(self, node_id: str, path: str) -> bool:
        """A declared masking policy covers a value that the warehouse masks at its source."""
        key = kind_of(self._project.adapter).grants.mask_key
        marks = declared_marks(self._project.nodes[node_id], [key]) if key else {}
        return bool(lookup({name.lower(): found for name, found in marks.items()}, path))

    def missing(self, node: Node) -> dict[str, Tags]:
        required = self.required(node.id) if self.needs_tags(node) else {}
        return {path: unmet for path, tags in required.items() if (unmet := self.unmet(node.id, path, tags))}

    def is_declassified(self, node_id: str, path: str) -> bool:
        return bool(lookup({key.lower(): why for key, why in self.declassifications(node_id).items()}, path))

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
            for column in self._as_traced(self._project.nodes[node_id]).columns
            if (column.meta or (column.config and column.config.meta))
            and isinstance(reason := column.meta_value("declassified"), str)
            and reason.strip()
        }

    def chain(self, node_id: str, path: str, tags: Tags = ()) -> list[FieldRef]:
        """The fields through which the strongest of the tags, or of all, reaches this one. Empty if none does."""
        inputs = self._lineage.inputs(node_id)
        spelled = path if path in inputs else next((known for known in inputs if known.lower() == path.lower()), path)
        current = FieldRef(node_id, spelled)
        tags = tags or self.required(node_id).get(spelled) or self.tags_of(current)
        if not tags:
            return []
        # Breadth first, because a cycle may lead away from the origin.
        wanted, came_from, pending = identity(tags[0]), {current: current}, deque([current])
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
        return sorted(ref for ref in refs if tag in map(identity, self.tags_of(ref)))

    def tags_of(self, ref: FieldRef) -> Tags:
        tags = self._onward.get(ref.node)
        return (lookup(tags, ref.path) or ()) if tags else ()

    def catch_up(self) -> None:
        """Takes in the nodes that were traced since. They come upstream first, so only a cycle repeats one."""
        if self._seen == len(self._lineage.traced):
            return
        traced, self._seen = dict.fromkeys(self._lineage.traced[self._seen :]), len(self._lineage.traced)
        nodes = [node_id for node_id in traced if self._project.nodes[node_id].kind in READABLE_KINDS]
        for node_id in nodes:
            for known in (self._required, self._carried, self._onward, self._declared):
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
        if not own and not self._reads_tags(node.id):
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

    def _reads_tags(self, node_id: str) -> bool:
        traced = self._lineage.of(node_id)
        return any(read in self._onward for read in (*traced.reads, *(read.target for read in traced.disabled_reads)))

    def _inherited(self, node_id: str, ended: Mapping[str, str]) -> tuple[dict[str, Tags], bool]:
        required: dict[str, Tags] = {}
        rereads = False
        onward, traced = self._onward, self._lineage.of(node_id)
        for path, refs in traced.inputs.items():
            tags: Tags = ()
            for parent, field in refs | traced.disabled_inputs[path] if path in traced.disabled_inputs else refs:
                rereads = rereads or parent == node_id
                if parent in onward and (found := lookup(onward[parent], field)) and found != tags:
                    tags = self.ranking.ordered(tags + found) if tags else found
            if tags and (not ended or lookup(ended, path) is None):
                required[path] = tags
        return required, rereads

    def _own_tags(self, node: Node) -> dict[str, Tags]:
        own = dict(self.declared(node.id))
        for twin in self._lineage.twins.get(node.id, ()) if node.kind == "source" and self._mark_keys else ():
            self._add(own, self._marks(self._project.nodes[twin]) if twin.startswith("source.") else {})
        for column in self._lineage.of(node.id).old_columns:
            if not (self.declared_on(node.id, column) or self.is_declassified(node.id, column)):
                self._add(own, {column: tags} if (tags := self._old_tags(node, column)) else {})
        table = self._facts.tables.get(node.id)
        if isinstance(table, LiveTable) and node.kind == "source":
            self._add(own, {path: (tag,) for path, tag in (table.tags or {}).items()})
        if isinstance(table, LiveTable) and table.protected:
            ended = {path.lower(): reason for path, reason in self.declassifications(node.id).items()}
            tagged = {path.lower() for path, tags in own.items() if "" in by_key(tags)}
            others = (path for path in table.protected if path.lower() not in tagged and not lookup(ended, path))
            self._add(own, dict.fromkeys(others, (LIVE_PROTECTION,)))
        return own

    def _old_tags(self, node: Node, column: str) -> Tags:
        """Of a column that has left the SQL. Where nothing tells what it held, it may hold any tag from above."""
        name = column.lower()
        above = reachable(self._lineage.reads(node.id), self._lineage.reads)
        namesakes = [key for key in above if name in map(str.lower, self._lineage.of(key).layout.names)]
        known = [tags for key in namesakes for path, tags in self.carried(key).items() if _top(path) == name]
        remembered = self._facts.earlier_tags.get(str(node.relation), {}).get(name)
        earlier = self._facts.state.nodes.get(node.id, node) if self._facts.state else node
        known += [(tag,) for path, tag in declared_tags(earlier).items() if _top(path) == name]
        known += [tags for path, tags in self._marks(earlier).items() if _top(path) == name]
        is_listed = any(column_path(c).lower() == name for c in (*node.columns, *earlier.columns))
        if remembered is None and not (namesakes or is_listed or known):
            known = [tags for key in self._lineage.reads(node.id) for tags in self.carried(key).values()]
        return self.ranking.ordered(tag for tags in (*known, remembered or ()) for tag in tags)

    def _add(self, own: dict[str, Tags], more: Mapping[str, Tags]) -> None:
        spelled = {path.lower(): path for path in own} if more else {}
        for path, tags in more.items():
            path = spelled.get(path.lower(), path)
            own[path] = self.ranking.ordered((*own.get(path, ()), *tags))

    def _marks(self, node: Node) -> dict[str, Tags]:
        return declared_marks(node, self._mark_keys)

    def _as_traced(self, node: Node) -> Node:
        """Where a table has both `"contact"` and `CONTACT`, lineage keeps the quotes of the first."""
        inputs = self._lineage.inputs(node.id)
        if kind_of(self._project.adapter).fold_column_name is None:
            return node
        twins = {c.name: name for c in node.columns if is_quoted(c) and (name := f'"{unquote(c.name)}"') in inputs}
        if not twins:
            return node
        # One pair of quotes is dropped again.
        columns = (
            replace(c, name=f"`{twins[c.name]}`") if is_quoted(c) and c.name in twins else c for c in node.columns
        )
        return replace(node, columns=tuple(columns))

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
                covering = tuple(tag for tag in tags if tag != LIVE_PROTECTION)
                rest = self.ranking.unmet(() if self._keeps_weaker else covering, carried.get(path, ()))
                carried[path] = self.ranking.ordered(tags + rest) if rest else tags
        return carried

    def why_unresolved(self, node: Node) -> str | None:
        if node.kind == "source" or node.test:
            return None
        if node.upstream:
            return node.upstream.untraced
        traced = self._lineage.of(node.id)
        if traced.problem and self._reads_tags(node.id):
            return traced.problem
        if traced.stores_computed_name and self.has_tags and not is_stated(node):
            return f"it {traced.how_computed}. That could be a table with tags"
        if traced.problem or not traced.doubts:
            return None
        ended = {path.lower(): reason for path, reason in self.declassifications(node.id).items()}
        for path, doubts in traced.doubts.items():
            for reason, fields in () if lookup(ended, path) else doubts:
                for ref in sorted(fields):
                    if self.unmet(node.id, path, self.tags_of(ref)):
                        return (
                            f"{reason}, so {self._project.label(ref.node)}.{ref.path} could be where no tag covers it"
                        )
        return None


def _top(path: str) -> str:
    return path.partition(".")[0].lower()


def is_stated(node: Node) -> bool:
    return isinstance(node.meta.get("lineage"), dict)


def _leaves_at(declared: str, leaves: Iterable[str]) -> list[str]:
    """The field in the table's own spelling. A tag on a struct is on the struct and on all its fields."""
    key = declared.lower()
    same = [path for path in leaves if path.lower() == key]
    return same or [declared, *(path for path in leaves if path.lower().startswith(f"{key}."))]


def tag_flow(project: Project, facts: Facts) -> TagFlow:
    if facts.lineage is None:
        raise ValueError("policy tags cannot be followed without lineage")
    return TagFlow(project, facts, facts.lineage)
