"""What the names in one node's statements mean, in the order in which the statements are sent."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gov_assets.lineage.ephemerals import EPHEMERAL_SCHEMA
from gov_assets.lineage.names import Name, Question, TableIndex, is_catalog, is_staging
from gov_assets.lineage.outside import KnownDefinitions
from gov_assets.lineage.result import HiddenRead
from gov_assets.lineage.session_state import Place, search_path
from gov_assets.model.project import Node, Project
from gov_assets.model.table import Definition
from gov_assets.sql.mentions import EPHEMERAL_PREFIX, Mention, Part


class Resolver:
    def __init__(self, node: Node, ephemerals: Mapping[str, str], project: Project, index: TableIndex) -> None:
        self.ephemerals = ephemerals
        # All that was asked of the index. A cached result holds while the answers do.
        self.lookups: dict[tuple[Question, Name], tuple[str, ...]] = {}
        self.reads = dict.fromkeys(node.parents)
        self.hidden: dict[str, HiddenRead] = {}
        self.disabled_reads: dict[str, HiddenRead] = {}
        self.temporary: set[Name] = set()
        # The routines that the node's own statements define.
        self.own_definitions = KnownDefinitions()
        self._node = node
        self._project = project
        self._index = index
        self._search_path: list[Place] = []
        # While a definition is read: how the node comes to it and by which name. Without a how, it is no hidden read.
        self._through: tuple[str | None, str] | None = None

    def asked(self, question: Question) -> tuple[Name, ...]:
        return tuple(name for asked, name in self.lookups if asked is question)

    def _ask(self, question: Question, name: Name) -> tuple[str, ...]:
        if (question, name) not in self.lookups:
            self.lookups[question, name] = self._index.answer(question, name, self._node)
        return self.lookups[question, name]

    def note_search_path(self, statement: str) -> None:
        if (path := search_path(statement, self._project.adapter)) is not None:
            self._search_path = path

    def placed(self, parts: tuple[Part, ...]) -> tuple[Part, ...]:
        """The name with the schema in which a new table lands, if an earlier statement has set the search path."""
        is_placed = len(parts) == 1 and self._search_path and self._search_path[0][-1].text not in ("", "$user")
        return (*self._search_path[0], *parts) if is_placed else parts

    def _placings(self, parts: tuple[Part, ...]) -> list[tuple[Part, ...]]:
        return [*((*place, *parts) for place in self._search_path if len(parts) + len(place) <= 3), parts]

    def _meanings(self, parts: tuple[Part, ...]) -> Iterator[Name]:
        return map(self._index.name, self._placings(parts))

    @contextlib.contextmanager
    def inside(self, definition: Definition, how: str | None) -> Iterator[None]:
        """A definition's own schema comes first for its names, and a view sees no temporary table."""
        before = self._through, self._search_path, self.temporary
        self._through = self._through or ((how, ".".join(definition.name[-2:])) if definition.name else None)
        self._search_path = [*((Part(text, True),) for text in definition.name[-2:-1]), *self._search_path]
        self.temporary = self.temporary if definition.is_routine else set()
        try:
            yield
        finally:
            self._through, self._search_path, self.temporary = before

    def resolve(self, mention: Mention) -> tuple[str, ...]:
        parts = mention.parts
        if not parts or (len(parts) == 1 and self._index.name(parts) in self.temporary):
            return ()
        if (self._node.staging_tables or "__dbt_" in parts[-1].text.lower()) and is_staging(parts, self._node):
            return (self._node.id,)
        return next(filter(None, (self._ask(Question.NODES, name) for name in self._meanings(parts))), ())

    def read(self, mention: Mention, how: str) -> tuple[str, ...]:
        """Resolves a name, and notes that the node reads it."""
        if mention.parts[0].text == EPHEMERAL_SCHEMA:
            numbered = {f"e{number}": node_id for number, node_id in enumerate(self.ephemerals.values())}
            nodes: tuple[str, ...] = tuple(numbered[part.text] for part in mention.parts if part.text in numbered)
        elif (name := mention.parts[0].text.lower()).startswith(EPHEMERAL_PREFIX):
            # dbt has not put its SQL in yet.
            nodes = tuple(filter(None, [self.ephemerals.get(name.removeprefix(EPHEMERAL_PREFIX))]))
        else:
            nodes = self.resolve(mention)
            if nodes and is_catalog(mention.parts):
                # A project may declare a catalog as a source. dbt's own look-ups are no reads of that.
                nodes = tuple(node_id for node_id in nodes if node_id in self._node.parents)
            self._note_hidden(nodes, "wildcard" if mention.parts[-1].text.endswith("*") else how, mention.written)
        self.reads.update(dict.fromkeys(node_id for node_id in nodes if node_id != self._node.id))
        return nodes

    def search(self, found: Iterable[Mention], how: str) -> set[str]:
        """Reads all that these words may name. `raw.users.email` names a table too."""
        nodes: set[str] = set()
        for written, parts in filter(lambda mention: mention.parts, found):
            for length in range(min(len(parts), 3), min(len(parts), 2) - 1, -1):
                nodes.update(read := self.read(Mention(written, parts[:length]), how))
                if not read:
                    self.disabled(Mention(written, parts[:length]))
        return nodes

    def files(self, paths: Sequence[str]) -> tuple[str, ...]:
        """Reads the nodes whose files these may be."""
        found: list[str] = []
        for path in (path for path in paths if not {".", "/", "*"}.isdisjoint(path)):
            found += (nodes := self._ask(Question.FILE, (path,)))
            self._note_hidden(nodes, "file", path if path.strip("*") else "a path that is computed in SQL")
        self.reads.update(dict.fromkeys(node_id for node_id in found if node_id != self._node.id))
        return tuple(found)

    def disabled(self, mention: Mention) -> tuple[Node, ...]:
        """Reads the table that a disabled node has left behind."""
        name = next((name for name in self._meanings(mention.parts) if self._ask(Question.DISABLED, name)), None)
        nodes = self._index.disabled_at(name, self._node) if name and name not in self.temporary else []
        for node in nodes:
            self.disabled_reads.setdefault(node.id, HiddenRead(node.id, "disabled", mention.written))
        return tuple(nodes)

    def definitions(self, mention: Mention, is_routine: bool) -> list[Definition]:
        if not mention.parts or is_catalog(mention.parts):
            return []
        for name in map(self._index.spelled, self._placings(mention.parts)):
            self._ask(Question.ROUTINE if is_routine else Question.VIEW, name)
            if found := self.own_definitions.of(name, is_routine) or self._index.definitions.of(name, is_routine):
                return found
        return []

    def table_functions(self, function: Mention, how: str) -> tuple[str, ...]:
        """Reads the model that a call stands for, if dbt-duckdb has made a function of one."""
        nodes = self.resolve(function) if self._project.adapter == "duckdb" else ()
        is_model = any(self._project.nodes[node_id].materialized == "table_function" for node_id in nodes)
        return self.read(function, how) if is_model else ()

    def is_function_node(self, function: Mention) -> bool:
        parents = map(self._project.nodes.__getitem__, self._node.parents)
        return any(
            p.kind == "function" and p.relation.table.lower() == function.parts[-1].text.lower() for p in parents
        )

    def note_changed(self, table: Mention) -> None:
        """An `update` of a table is no read of it, but can move its values from one column to another.

        A model's hook may update a table that is built from that model, so for a model only sources count.
        """
        for node_id in self.resolve(table):
            if self._node.kind == "operation" or self._project.nodes[node_id].kind == "source":
                self.reads[node_id] = None

    def _note_hidden(self, nodes: tuple[str, ...], how: str, written: str) -> None:
        if self._through:
            if self._through[0] is None:
                return
            how, written = self._through[0], self._through[1]
        # A table that is a model's and a source's is one read, of the model.
        built = [node_id for node_id in nodes if self._project.nodes[node_id].kind != "source"]
        for node_id in nodes if how == "wildcard" or not built else built:
            if node_id != self._node.id and node_id not in self._node.parents:
                self.hidden.setdefault(node_id, HiddenRead(node_id, how, written))
