"""Answers Jinja's questions about a table from what the project declares and lineage infers."""

from collections.abc import Sequence

from gov_assets.gate.gather import Gatherer
from gov_assets.lineage.result import FieldRef, Known
from gov_assets.model.project import UNDECLARED_WORD, Node, Relation
from gov_assets.model.table import LiveColumn
from gov_assets.model.types import unquote
from gov_assets.rendering.cache import TableAnswer
from gov_assets.sql.mentions import Part


class ProjectTables:
    """For one node's Jinja. It notes its answers, since the node's SQL holds for as long as they do."""

    def __init__(self, gatherer: Gatherer, asking: Node, own_sql: str | None = None) -> None:
        """`own_sql` is that of its first build, which gives its own table its columns."""
        self.own_sql = own_sql
        self.was_asked_for_own = False
        self.answers: dict[tuple[Relation, bool], TableAnswer] = {}
        self._gatherer = gatherer
        self._asking = asking

    @property
    def has_guessed(self) -> bool:
        return any(with_columns and not answer.is_complete for (_, with_columns), answer in self.answers.items())

    def exists(self, table: Relation) -> bool:
        return self.answer(table, with_columns=False).exists

    def columns(self, table: Relation) -> Sequence[LiveColumn]:
        return [LiveColumn(*column) for column in self.answer(table, with_columns=True).columns]

    def answer(self, table: Relation, with_columns: bool) -> TableAnswer:
        if (table, with_columns) not in self.answers:
            node = self._node(table)
            exists = node is not None and node.id != self._asking.id
            self.answers[table, with_columns] = (
                TableAnswer(exists, *self._columns(node)) if with_columns else TableAnswer(exists)
            )
        return self.answers[table, with_columns]

    def _node(self, table: Relation) -> Node | None:
        index, nodes = self._gatherer.index, self._gatherer.project.nodes
        texts = [piece.strip('"`') for part in table if part for piece in part.split(".")]
        for is_quoted in (True, False) if texts else ():
            if found := index.resolve(index.name([Part(text, is_quoted) for text in texts]), self._asking):
                return nodes[found[0]]
        return None

    def _columns(self, node: Node | None) -> tuple[tuple[tuple[str, str], ...], bool]:
        if node is None:
            return ((UNDECLARED_WORD, ""),), False
        gatherer = self._gatherer
        self.was_asked_for_own |= node.id == self._asking.id
        if node.id == self._asking.id and self.own_sql:
            with gatherer.supposing(node.id, self.own_sql):
                return self._inferred(node)
        # Lineage needs the SQL of all that is above, which is there for the parents of the asking node.
        if gatherer.project.with_ancestors([node.id]) <= gatherer.rendered - {self._asking.id}:
            return self._inferred(node)
        declared = tuple((unquote(c.name), c.data_type or "") for c in node.columns if "." not in c.name)
        return declared or ((UNDECLARED_WORD, ""),), False

    def _inferred(self, node: Node) -> tuple[tuple[tuple[str, str], ...], bool]:
        self._gatherer.trace({node.id})
        layout = self._gatherer.lineage.of(node.id).layout
        columns = tuple((name, self._type(FieldRef(node.id, name))) for name in layout.names)
        return columns or ((UNDECLARED_WORD, ""),), bool(columns) and layout.known is Known.FULLY

    def _type(self, field: FieldRef) -> str:
        """As it is declared here, or on the column of which this is a plain copy."""
        seen = set()
        while field not in seen:
            seen.add(field)
            for column in self._gatherer.project.nodes[field.node].columns:
                if column.data_type and unquote(column.name).lower() == field.path.lower():
                    return column.data_type
            traced = self._gatherer.lineage.of(field.node)
            field = field if field.path in traced.computed else next(iter(traced.inputs.get(field.path, ())), field)
        return ""
