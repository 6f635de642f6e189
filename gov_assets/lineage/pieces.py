"""The parts of a node's script: its pieces of SQL, their statements, and what those read."""

from dataclasses import dataclass, field

from sqlglot import exp

from gov_assets.lineage.calls import SENDS_ARGUMENTS
from gov_assets.lineage.dynamic_sql import Known
from gov_assets.lineage.names import Name
from gov_assets.lineage.statistics import Statistics
from gov_assets.model.project import Node
from gov_assets.model.table import Definition
from gov_assets.sql.steps import Role, Step
from gov_assets.sql.writing import Write


@dataclass(eq=False)
class TracedStatement:
    step: Step
    # None if it does not parse, or is of a kind that lineage does not know.
    tree: exp.Expr | None = None
    reads: set[str] = field(default_factory=set)
    # Those that it names itself, and so could pass to a routine.
    passes: set[str] = field(default_factory=set)
    # Those that put values into a table or a view.
    writes: list[Write] = field(default_factory=list)
    # The lasting tables, other than the node's own, into which it puts values. An empty name stands for a file.
    fills: dict[Name, str] = field(default_factory=dict)
    # Nothing says what it does with what it reads.
    is_unknown: bool = False
    # It reads something through a view, a routine or a catalog, whose columns are not those of `reads`.
    is_indirect: bool = False
    # How it reads a table that it does not name, if it does.
    how_computed: str | None = None
    # The routines that it runs, each with the call if the statement is parsed.
    calls: "list[tuple[Piece, exp.Expr | None]]" = field(default_factory=list)
    # If it uses the text of an error: the statements that may have raised that, each with the nodes that it works on.
    raisers: "dict[TracedStatement, set[str]]" = field(default_factory=dict)

    @property
    def only_looks(self) -> bool:
        is_query = isinstance(self.tree, exp.Query | exp.Delete | exp.Summarize)
        return self.step.role is Role.DECIDES or (is_query and self.step.role is Role.OTHER)


@dataclass(eq=False)
class Piece:
    """One rendering of the model, one hook, or the definition of a view or a routine that these use."""

    sql: str
    statements: list[TracedStatement] = field(default_factory=list)
    problem: str | None = None
    defines: Definition | None = None
    # The variables and parameters whose text is known.
    known: Known = field(default_factory=dict)

    @property
    def is_routine(self) -> bool:
        return bool(self.defines and self.defines.is_routine)

    @property
    def has_effects(self) -> bool:
        is_busy = (s.writes or s.fills or s.is_unknown or s.calls for s in self.statements)
        return any(is_busy) or bool(SENDS_ARGUMENTS.search(self.sql))

    @property
    def reads(self) -> set[str]:
        return {node_id for statement in self.statements for node_id in statement.reads}


@dataclass
class Read:
    """What a FROM item or a call stands for."""

    name: Name = ()
    nodes: tuple[str, ...] = ()
    disabled: tuple[Node, ...] = ()
    definitions: list[Piece] = field(default_factory=list)
    # Its columns need not be those of the nodes: it reads them through text that is not followed.
    is_opaque: bool = False
    # It is a catalog that describes the nodes.
    statistics: Statistics | None = None
