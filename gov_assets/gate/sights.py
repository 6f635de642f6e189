"""The ways to learn a project's SQL from outside dbt's process."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from gov_assets.gate.gather import Sight
from gov_assets.gate.workspace import Workspace
from gov_assets.model.project import Node, Project, Rendered
from gov_assets.model.table import Measurement

if TYPE_CHECKING:
    from gov_assets.dbt.render import Renderer

# Jinja that can give other SQL for the same files.
_VOLATILE = re.compile(
    r"\b(?:run_started_at|invocation_\w+|modules|flags|should_full_refresh|selected_resources|random)\b"
)


def sight_of(workspace: Workspace, project: Project, trusting: bool = False) -> Sight:
    if workspace.dbt.executable:
        from gov_assets.gate.staged.sight import OtherDbtSight

        return OtherDbtSight(workspace, project)
    return GovDbtSight(workspace, project, trusting)


class ManifestSight:
    """No dbt: the SQL is what the manifest holds, and hooks are rendered as far as that goes."""

    def __init__(self, project: Project, variables: Mapping[str, Any]) -> None:
        self._project = project
        self._variables = variables

    @cached_property
    def _renderer(self) -> Renderer:
        from gov_assets.dbt.render import Renderer

        return Renderer(self._project, None, self._variables)

    def render(self, nodes: Sequence[Node], may_query: bool) -> Mapping[str, Rendered]:
        return {node.id: self._renderer.extras(node) for node in nodes if has_extras(node)}

    def measure(self, sources: Sequence[Node]) -> Mapping[str, Measurement]:
        return {}


def has_extras(node: Node) -> bool:
    """Whether dbt may send more for it than its compiled SQL."""
    # A query can only be run by a statement block or by a macro, and `ref`, `source` and `config` run none.
    plain_calls = sum(map(node.raw_sql.count, ("{{ ref(", "{{ source(", "{{ config(")))
    has_logic = "{%" in node.raw_sql or node.raw_sql.count("{{") > plain_calls
    return bool(node.raw_hooks) or (node.kind in ("model", "snapshot") and has_logic)


class GovDbtSight:
    """Asks gov-dbt. What cannot change while the project's files stay the same is cached."""

    def __init__(self, workspace: Workspace, project: Project, trusting: bool) -> None:
        self._workspace = workspace
        self._project = project
        self._trusting = trusting

    @cached_property
    def _renderer(self) -> Renderer:
        from gov_assets.dbt.render import Renderer

        return Renderer(self._project, None, self._workspace.variables)

    @cached_property
    def _other(self) -> Sight:
        from gov_assets.gate.staged.sight import OtherDbtSight

        return OtherDbtSight(self._workspace.with_plain_dbt(), self._project)

    def render(self, nodes: Sequence[Node], may_query: bool) -> Mapping[str, Rendered]:
        workspace = self._workspace
        stored = None if workspace.defer else workspace.cached("rendered")
        known = msgspec.msgpack.decode(stored, type=dict[str, Rendered]) if stored else {}
        if wanted := tuple(node.id for node in nodes if node.id not in known):
            from gov_assets.gate.inside.caller import CannotEnterError, ask

            try:
                new = ask(workspace, "render", wanted, self._trusting).rendered
            except CannotEnterError:
                return self._other.render(nodes, may_query)
            new = {node_id: self._searchable(node_id, rendered) for node_id, rendered in new.items()}
            lasting = {node_id: rendered for node_id, rendered in new.items() if self._is_lasting(node_id, rendered)}
            if lasting and not workspace.defer and workspace.reloaded().fingerprint == workspace.fingerprint:
                workspace.keep("rendered", msgspec.msgpack.encode(known | lasting))
            known |= new
        return {node.id: known[node.id] for node in nodes}

    def measure(self, sources: Sequence[Node]) -> Mapping[str, Measurement]:
        from gov_assets.gate.inside.caller import CannotEnterError, ask

        try:
            return ask(self._workspace, "measure", tuple(source.id for source in sources)).measured
        except CannotEnterError:
            return self._other.measure(sources)

    def _searchable(self, node_id: str, rendered: Rendered) -> Rendered:
        """A build judges such a hook as it runs. Here its text and its macros' are searched."""
        node = self._project.nodes[node_id]
        return replace(rendered, opaque=tuple(self._renderer.searchable(hook, node) for hook in rendered.opaque))

    def _is_lasting(self, node_id: str, rendered: Rendered) -> bool:
        nodes = self._project.nodes
        inlined = (nodes[key] for key in self._project.inlined_parents(node_id) if nodes[key].is_ephemeral)
        coded = (node for node in (nodes[node_id], *inlined) if has_extras(node) or node.kind == "operation")
        texts = (self._renderer.searchable(text, node) for node in coded for text in (node.raw_sql, *node.raw_hooks))
        return not (rendered.asked or rendered.error or any(map(_VOLATILE.search, texts)))
