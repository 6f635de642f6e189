"""What tracing found. Plain data, so that a cached run needs no SQL parser."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import repeat
from typing import NamedTuple

from msgspec import Struct

from gov_assets.model.types import UNDECLARED, Field, SqlType, array_of

NAMED_BY_PIVOT = "a PIVOT names its columns after the data"
ERROR_TEXT = "it keeps the text of an error, which can quote any value that the failed statement read"
# How a node may read a table that it does not name, and what to write instead.
COMPUTED_NAME = "reads a table whose name is computed in SQL"
EARLIER_RESULT = "reads the result of an earlier query, which could have read any table"
WHOLE_DATABASE = "has a statement that is not understood, and that is about a whole database"
ANY_STATISTICS = "reads the values that the warehouse's statistics keep of every table"
INSTEAD = {
    COMPUTED_NAME: "write out each table name, or build it with Jinja and not in SQL.",
    EARLIER_RESULT: "write that query out in place of `result_scan`.",
    WHOLE_DATABASE: "name each table in a statement of its own.",
    ANY_STATISTICS: "leave out the columns that hold values, such as most_common_vals and histogram_bounds.",
}


class FieldRef(NamedTuple):
    node: str
    path: str


class HiddenRead(NamedTuple):
    target: str
    # "sql", "hook", "wildcard", "unparsed", "view", "routine", "statistics", "file", "disabled",
    # or "source" for a source that is a model's table.
    how: str
    # The table's name as it is written.
    name: str


class OtherTable(NamedTuple):
    """A table that a node writes, and that is not its own. A part that is not written is empty."""

    database: str
    schema: str
    table: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))


class Doubt(NamedTuple):
    """Fields whose values may end up in a place that cannot be told."""

    reason: str
    fields: frozenset[FieldRef]


class Copy(Struct, frozen=True, array_like=True, gc=False):
    """Values that a statement of a node puts into a lasting table other than the node's own, or into a file."""

    # As it is written. Empty for a file, or for a table whose name cannot be told.
    table: str
    # By leaf path. The empty path stands for columns whose names are not known.
    fields: Mapping[str, frozenset[FieldRef]] = {}
    # Nodes of which any field may be in it.
    whole: tuple[str, ...] = ()
    # Nodes whose unlisted columns a `*` brings along.
    starred: tuple[str, ...] = ()
    # The nodes on that table, if the statement adds to it and so leaves its tags in place.
    holders: tuple[str, ...] = ()
    # The names of `fields` are the query's, since the statement matches columns by position.
    is_by_position: bool = False
    # The first words of a statement that is not understood, and so could put them anywhere.
    unknown_statement: str = ""
    # The fields that only get there if something happens that the gate cannot tell, and why it cannot.
    doubts: tuple[Doubt, ...] = ()


class Known(IntEnum):
    """How far a list of columns can be trusted to be whole and in order."""

    PARTLY = 0
    # YAML with a type on every column.
    PROBABLY = 1
    FULLY = 2


class Layout(Struct, frozen=True, array_like=True, gc=False):
    """The columns of a table, or the fields of a struct."""

    names: tuple[str, ...] = ()
    known: Known = Known.PARTLY
    # The structs among them, by position.
    nested: Mapping[int, "Layout"] = {}
    repeated: bool = False


class NodeLineage(Struct, frozen=True, array_like=True, gc=False):
    # The columns that readers can find, from SQL, YAML and the warehouse together.
    layout: Layout = Layout()
    # The columns of the compiled SQL alone.
    selected: Layout | None = None
    # A plain copy has one input, and is not named in `computed`.
    inputs: Mapping[str, frozenset[FieldRef]] = {}
    computed: frozenset[str] = frozenset()
    keys: frozenset[FieldRef] = frozenset()
    # By leaf path. The empty path stands for columns whose names are not known.
    doubts: Mapping[str, tuple[Doubt, ...]] = {}
    problem: str | None = None
    reads: tuple[str, ...] = ()
    hidden_reads: tuple[HiddenRead, ...] = ()
    # Those of `reads` whose rows a statement stores somewhere, other than as the node's own result.
    stored_reads: tuple[str, ...] = ()
    # If it reads a table that its SQL does not name, the words with which a finding says how.
    how_computed: str | None = None
    writes: tuple[OtherTable, ...] = ()
    copies: tuple[Copy, ...] = ()
    # Fields that its Jinja fetched and wrote into the SQL, by the leaf that holds them, and by the name that they are.
    pasted: Mapping[str, frozenset[FieldRef]] = {}
    pasted_names: Mapping[str, frozenset[FieldRef]] = {}
    # Fields that its queries select, where the values that those gave are not known.
    unseen: frozenset[FieldRef] = frozenset()
    # It stores rows of a table whose name is computed in SQL.
    stores_computed_name: bool = False
    # The tables that it reads and that are no node's, as they are written.
    undeclared: tuple[str, ...] = ()
    # The names of the tables and the functions that it uses and that are no nodes. The warehouse may define them.
    outside_tables: tuple[tuple[str, ...], ...] = ()
    outside_routines: tuple[tuple[str, ...], ...] = ()
    # Its reads of the tables that disabled nodes have left behind, and by leaf the fields that it takes from those.
    disabled_reads: tuple[HiddenRead, ...] = ()
    disabled_inputs: Mapping[str, frozenset[FieldRef]] = {}
    # The columns that have left its SQL and that its table still has.
    old_columns: tuple[str, ...] = ()
    # For each query with which a test's materialization has fetched rows, the fields in them.
    samples: Mapping[str, frozenset[FieldRef]] = {}


_NOTHING = NodeLineage()


@dataclass(frozen=True)
class Lineage:
    """During a build it grows: a node is traced when its SQL is known, and again when that changes."""

    nodes: Mapping[str, NodeLineage]
    # For a node that shares its table, the other nodes on it.
    twins: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)
    # Each node as it was traced, upstream first, so that a reader can catch up.
    traced: Sequence[str] = field(default=(), compare=False)

    @property
    def scope(self) -> Set[str]:
        """The nodes that were asked for, and all that they read, with or without a dbt edge."""
        return self.nodes.keys()

    @property
    def hidden_reads(self) -> Mapping[str, tuple[HiddenRead, ...]]:
        """By reader. A node without any is left out."""
        return {node_id: node.hidden_reads for node_id, node in self.nodes.items() if node.hidden_reads}

    def shape(self, node_id: str) -> tuple[Field, ...] | None:
        """The columns that the compiled SQL gives, in order, or None unless their names are certain."""
        selected = self.of(node_id).selected
        return _fields(selected) if selected and self.has_shape(node_id) else None

    def has_shape(self, node_id: str) -> bool:
        """Whether the names of all the columns that the node's SQL gives are known."""
        selected = self.of(node_id).selected
        return bool(selected and selected.known is Known.FULLY)

    def inputs(self, node_id: str) -> Mapping[str, Set[FieldRef]]:
        """For each known leaf field, the fields that its value is computed from."""
        return self.of(node_id).inputs

    def copies(self, node_id: str) -> Mapping[str, FieldRef]:
        """The leaf fields that are another's value unchanged, under any name."""
        node = self.of(node_id)
        return {path: ref for path, refs in node.inputs.items() if path not in node.computed for ref in refs}

    def keys(self, node_id: str) -> Set[FieldRef]:
        """The fields that the node joins or groups on."""
        return self.of(node_id).keys

    def problem(self, node_id: str) -> str | None:
        """Why the node could not be analysed."""
        return self.of(node_id).problem

    def doubts(self, node_id: str) -> Mapping[str, tuple[Doubt, ...]]:
        """Where an analysed node may hold more than `inputs` says."""
        return self.of(node_id).doubts

    def reads(self, node_id: str) -> tuple[str, ...]:
        """The nodes that it reads: its parents, and those that it names without a dbt edge."""
        return self.of(node_id).reads

    def of(self, node_id: str) -> NodeLineage:
        return self.nodes.get(node_id, _NOTHING)


def _fields(layout: Layout) -> tuple[Field, ...]:
    if not layout.nested:
        return tuple(map(Field, layout.names, repeat(UNDECLARED)))
    return tuple(Field(name, _type(layout.nested.get(position))) for position, name in enumerate(layout.names))


def _type(layout: Layout | None) -> SqlType:
    if layout is None or layout.known is not Known.FULLY:
        return UNDECLARED
    struct = SqlType("struct", fields=_fields(layout))
    return array_of(struct) if layout.repeated else struct
