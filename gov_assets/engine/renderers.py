"""Gets the SQL of a project, and the age of its sources, from outside dbt's process."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from gov_assets.model.project import Node, Project, Rendered
from gov_assets.model.table import Measurement
from gov_assets.rendering import cache
from gov_assets.workspace.workspace import Workspace

if TYPE_CHECKING:
    from gov_assets.engine.protocol import Answer
    from gov_assets.engine.staged.renderer import OtherDbtRenderer


class GovDbtRenderer:
    """Starts gov-dbt for what the cache does not have. A dbt that the gate cannot enter is asked in its own way."""

    def __init__(self, workspace: Workspace, project: Project | None = None, trusting: bool = False) -> None:
        self._workspace = workspace
        self._project = project
        self._trusting = trusting
        self._can_enter = workspace.dbt.executable is None
        # Why the gate could not enter the dbt-core beside it, if it has tried.
        self.obstacle: str | None = None
        # With --defer the SQL depends on which tables exist.
        self._key = None
        if workspace.use_cache and self._can_enter and not workspace.defer:
            whole, surroundings = workspace.fingerprint
            self._key = cache.CacheKey(str(workspace.state_dir), whole, f"{surroundings}{workspace.full_refresh:d}")
        self._stored = cache.load(self._key) if self._key else cache.StoredSql()
        self._known = self._stored.unchanged(self._key) if self._key else {}

    @cached_property
    def _other(self) -> OtherDbtRenderer:
        from gov_assets.engine.staged.renderer import OtherDbtRenderer

        workspace = self._workspace if self._workspace.dbt.executable else self._workspace.with_plain_dbt()
        return OtherDbtRenderer(workspace, self._project or workspace.parse())

    def parse_offline(self) -> tuple[Project, str]:
        """The project and the name of its target. The same run of gov-dbt renders every node."""
        workspace = self._workspace
        is_current = self._stored.target and len(self._known) == len(self._stored.nodes) > 0
        if is_current and (manifest := workspace.cached("manifest")):
            return workspace.decoded(manifest), self._stored.target
        from gov_assets.engine.client import CannotEnterError, ask_offline

        try:
            if self._can_enter:
                manifest, answer = ask_offline(workspace, sql_cache=self._key)
                if self._take(answer):
                    workspace.keep("manifest", manifest)
                return workspace.decoded(manifest), answer.target
        except CannotEnterError as error:
            self._can_enter, self.obstacle = False, str(error)
        self._project = workspace.parse()
        return self._project, workspace.resolved_target_name

    def render(self, nodes: Sequence[Node]) -> Iterable[tuple[str, Rendered]]:
        wanted = tuple(node.id for node in nodes if node.id not in self._known)
        if wanted and self._can_enter and not self._workspace.offline:
            from gov_assets.engine.client import CannotEnterError, ask

            try:
                self._take(ask(self._workspace, "render", nodes=wanted, trusting=self._trusting, sql_cache=self._key))
            except CannotEnterError as error:
                self._can_enter, self.obstacle = False, str(error)
        if not self._can_enter:
            return self._other.render(nodes)
        return ((node.id, self._known[node.id]) for node in nodes if node.id in self._known)

    def _take(self, answer: Answer) -> bool:
        """Returns True if it has cached the answer, which it does unless a file has changed meanwhile."""
        self._known |= answer.rendered
        if not (self._key and answer.to_cache) or self._workspace.reloaded().fingerprint != self._workspace.fingerprint:
            return False
        cache.store(self._key, answer.to_cache)
        return True

    def measure(self, sources: Sequence[Node]) -> Mapping[str, Measurement]:
        from gov_assets.engine.client import CannotEnterError, ask

        try:
            if self._can_enter:
                return ask(self._workspace, "measure", nodes=tuple(source.id for source in sources)).measured
        except CannotEnterError as error:
            self._can_enter, self.obstacle = False, str(error)
        return self._other.measure(sources)
