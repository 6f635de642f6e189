"""Who can read the project's tables, from the warehouse alone. It needs no SQL, so `dbt parse` is enough."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.checks.access.columns import TaggedColumns
from gov_assets.checks.access.declared import Declared
from gov_assets.checks.facts import Facts
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.project import Node, Project, reachable
from gov_assets.model.readers import Authorized, Grant, Protections, Readers, TagAccess
from gov_assets.model.table import MissingTable, UnreadableTable
from gov_assets.warehouses.base import Warehouse


class Way(Struct, frozen=True, kw_only=True):
    """One grant by which a node can be read."""

    node: str
    label: str
    grantee: str
    readers: tuple[str, ...]
    kind: str
    privilege: str
    on: str
    # None for all of them.
    columns: tuple[str, ...] | None
    # Whether the project names the grantee. None where it has nothing to say, as for an owner.
    declared: bool | None
    note: str


class Gap(Struct, frozen=True, kw_only=True):
    """Something that the answer leaves out."""

    what: str
    reason: str
    # Empty where it holds for all.
    nodes: tuple[str, ...] = ()
    # True where a permission or a second try could have shown it.
    failed: bool = False


class Survey(Struct, frozen=True, kw_only=True):
    version: int = 1
    target: str
    reader: str | None
    grants: tuple[Way, ...]
    # By node, what keeps rows or values from those who can read it.
    limits: Mapping[str, tuple[str, ...]]
    not_seen: tuple[Gap, ...]
    labels: Mapping[str, str]


class Surveyor:
    def __init__(self, project: Project, config: Config, warehouse: Warehouse) -> None:
        self._project = project
        self._warehouse = warehouse
        self._declared = Declared(project, config)
        self._rules = self._declared.rules
        self._columns = TaggedColumns(project, Facts(set(), config))
        self._gaps: dict[tuple[str, str, bool], set[str]] = {}

    def survey(self, nodes: Sequence[Node], target: str, who: str | None) -> Survey:
        parts = list(self._of_tables(nodes))
        standing = list({node.id: node for node, _ in parts}.values())
        everybody = parts[0][1].roles if parts else None
        parts += [*self._of_tags(standing), *self._of_datasets(standing)]
        reader = self._reader(who, everybody, [part for _, part in parts]) if who else None
        ways = tuple(
            self._way(node, grant, part, reader)
            for node, part in sorted(parts, key=lambda pair: (pair[0].label, pair[0].id))
            for grant in part.grants
            if (self._declared.can_use(reader, grant) if reader else grant.readers or grant.note)
        )
        shown = {way.node for way in ways}
        limits = self._limits([node for node in standing if node.id in shown])
        gaps = [
            Gap(what=what, reason=reason, failed=failed, nodes=tuple(sorted(node_ids)))
            for (what, reason, failed), node_ids in self._gaps.items()
        ]
        return Survey(
            target=target,
            reader=reader and self._rules.spelled(reader),
            grants=ways,
            limits=limits,
            not_seen=(*gaps, *(Gap(what=what, reason=reason) for what, reason in self._rules.unseen)),
            labels={key: self._project.label(key) for key in sorted(shown.union(*self._gaps.values()))},
        )

    def _of_tables(self, nodes: Sequence[Node]) -> Iterator[tuple[Node, Readers]]:
        views = {node.id: self._views_on(node) for node in nodes}
        asked = {node.id: node for node in chain(nodes, *views.values())}
        states = self._warehouse.read_readers(asked.values(), self._declared.named)
        found = {key: live for key in asked if (live := self._seen("readers", key, states.get(key)))}
        for node in (node for node in nodes if node.id in found):
            yield node, found[node.id]
            yield from ((node, self._through(view, found[view.id])) for view in views[node.id] if view.id in found)

    def _seen(self, what: str, node_id: str, state: Readers | MissingTable | UnreadableTable | None) -> Readers | None:
        """Notes what is missing from the answer."""
        if isinstance(state, Readers):
            self._gap(f"all {what}", state.hidden_grants, node_id)
            self._gap("all members of roles", state.hidden_members, node_id)
            return state
        if isinstance(state, MissingTable):
            self._gap(what, "there is no such table", node_id, failed=False)
        else:
            self._gap(what, state.reason if state else "the warehouse did not say", node_id)
        return None

    def _gap(self, what: str, reason: str | None, node_id: str, failed: bool = True) -> None:
        if reason:
            self._gaps.setdefault((what, reason, failed), set()).add(node_id)

    def _views_on(self, node: Node) -> list[Node]:
        """Where the warehouse does not list them, the project's own views are known all the same."""
        nodes, children = self._project.nodes, self._project.children

        def passing_on(node_id: str) -> Iterator[str]:
            return (key for key in children[node_id] if nodes[key].materialized in ("view", "ephemeral"))

        above = reachable(passing_on(node.id), passing_on) if self._rules.has_unlisted_views else set()
        return [nodes[key] for key in sorted(above) if nodes[key].is_buildable]

    def _through(self, view: Node, live: Readers) -> Readers:
        path = (self._declared.kind.relation_of(view),)
        grants = (replace(grant, kind="view", views=path) for grant in live.grants if not grant.is_privileged)
        return replace(live, grants=tuple(grants))

    def _of_tags(self, nodes: Sequence[Node]) -> Iterator[tuple[Node, Readers]]:
        tagged = [(node, path, tag) for node in nodes for path, tag in self._columns.policy_tags(node).items()]
        states = self._warehouse.read_tags(sorted({tag for *_, tag in tagged})) if tagged else {}
        for node, path, tag in tagged:
            state, name = states.get(tag), self._declared.tag_name(tag)
            if isinstance(state, TagAccess) and not (state.exists and state.is_enforced):
                self._gap(f"readers of the tag {name}", "it restricts nobody", node.id, failed=False)
            elif live := self._seen(
                "readers of tags", node.id, state.readers if isinstance(state, TagAccess) else state
            ):
                notes = ("; ".join(filter(None, (g.note, "with a grant on the table"))) for g in live.grants)
                grants = (replace(g, columns=(path,), note=note) for g, note in zip(live.grants, notes, strict=True))
                yield node, Readers(tuple(grants))

    def _of_datasets(self, nodes: Sequence[Node]) -> Iterator[tuple[Node, Readers]]:
        datasets = {node.id: self._declared.kind.relation_of(node)[:2] for node in nodes}
        states = self._warehouse.read_authorized(set(datasets.values()))
        for node in nodes:
            entries = states.get(datasets[node.id], ())
            if isinstance(entries, UnreadableTable):
                self._gap("authorized views", entries.reason, node.id)
            elif standing := [entry for entry in entries if entry.exists is not False]:
                self._gap("who reads through authorized views", "ask about each view", node.id, failed=False)
                yield node, Readers(tuple(_as_grant(entry, ".".join(datasets[node.id])) for entry in standing))

    def _limits(self, nodes: Sequence[Node]) -> dict[str, tuple[str, ...]]:
        """They only narrow the answer, so one that is not seen does not fail it."""
        limits = {}
        for node_id, state in self._warehouse.read_protections(nodes).items():
            if isinstance(state, Protections):
                masks = (f"the masking policy {m.policy} on {m.column}" for m in state.masks if m.is_active)
                limits[node_id] = (*(policy.label for policy in state.row_policies), *masks)
                self._gap("all policies", state.hidden_row_policies or state.hidden_masks, node_id, failed=False)
            elif isinstance(state, UnreadableTable):
                self._gap("row policies", state.reason, node_id, failed=False)
        return {node_id: listed for node_id, listed in limits.items() if listed}

    def _reader(self, who: str, everybody: Iterable[str] | None, parts: Sequence[Readers]) -> str:
        name = self._rules.principal(who)
        known = {*(everybody or ()), *self._rules.implied(name)}
        if self._rules.lists_everybody and everybody and name not in known:
            hint = suggestion(who, map(self._rules.spelled, known))
            raise GovError(f"--reader: {self._declared.kind.title} has no role {self._rules.spelled(name)}.{hint}")
        readers = {other for part in parts for grant in part.grants for other in grant.readers}
        # In Snowflake a bare name is a role's. Where only a user has it, that user is meant.
        user = self._rules.principal(f"user:{who}")
        return user if name not in readers and user in readers else name

    def _way(self, node: Node, grant: Grant, live: Readers, reader: str | None) -> Way:
        spelled = self._rules.spelled
        return Way(
            node=node.id,
            label=node.label,
            grantee=spelled(grant.grantee),
            readers=tuple(map(spelled, [reader] if reader else grant.readers)),
            kind=grant.kind,
            privilege=grant.privilege,
            on=grant.on,
            columns=grant.columns,
            declared=self._is_declared(node, grant, live),
            note="; ".join(filter(None, (grant.note, self._exception_to_policies(grant, reader)))),
        )

    def _exception_to_policies(self, grant: Grant, reader: str | None) -> str:
        is_for_all = grant.unlimited == grant.readers or reader in grant.unlimited
        if not grant.unlimited or (reader and not is_for_all):
            return ""
        whom = "" if is_for_all else f" to {', '.join(map(self._rules.spelled, grant.unlimited))}"
        return f"the table's row policies do not apply{whom}"

    def _is_declared(self, node: Node, grant: Grant, live: Readers) -> bool | None:
        declared = self._declared
        if grant.kind == "tag" and grant.columns:
            allowed = declared.readers_of_tag(self._columns.policy_tags(node)[grant.columns[0]])
            return not declared.outsiders(grant, allowed, live)
        if grant.is_privileged or grant.kind == "authorized" or declared.is_through_project(grant):
            return None
        has_grants = node.is_buildable and node.grants
        return not declared.outsiders(grant, declared.admitted(node, grant), live) if has_grants else None


def _as_grant(entry: Authorized, dataset: str) -> Grant:
    name = f"{entry.kind}:{entry.relation}"
    return Grant(grantee=name, kind="authorized", privilege="authorized", on=dataset, readers=(name,))
