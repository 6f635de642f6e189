"""The staging tables that dbt makes for a node. They never get tags, so none may outlast the node's build."""

from collections.abc import Callable

from gov_assets.lineage.names import TEMPORARY_SCHEMAS, is_staging
from gov_assets.model.project import Node
from gov_assets.sql.writing import Write, writes_of

_BACKUP = "__dbt_backup"


class StagingTables:
    """Of one node, or of one batch."""

    def __init__(self, node: Node, dialect: str) -> None:
        self.node = node
        self._dialect = dialect
        # The write that made each table, by its name in lower case.
        self._made: dict[str, Write] = {}

    def sending(self, sql: str) -> None:
        """Before the statement: a script may fail after it has made the table."""
        for write in filter(self._makes_one, writes_of(sql, self._dialect) if self._may_name_one(sql) else ()):
            self._made[write.table.parts[-1].text.lower()] = write

    def sent(self, sql: str) -> None:
        if not self._made or not self._may_name_one(sql):
            return
        for write in writes_of(sql, self._dialect):
            name = write.table.parts[-1].text.lower()
            if write.renamed_from:
                self._made.pop(write.renamed_from.parts[-1].text.lower(), None)
            elif write.verb == "drop":
                self._made.pop(name, None)
            elif self._makes_one(write):
                # A script may drop it first, and make it again.
                self._made[name] = write

    def names(self, quote: Callable[[str], str], is_replaced: bool) -> list[str]:
        """Until the new table stands, the backup is all that is left of the old one."""
        writes = (write for write in self._made.values() if is_replaced or not self._is_backup(write))
        return [".".join(quote(p.text) if p.is_quoted else p.text for p in write.table.parts) for write in writes]

    def _is_backup(self, write: Write) -> bool:
        is_old_table = write.renamed_from and not is_staging(write.renamed_from.parts, self.node)
        return bool(is_old_table) or _BACKUP in write.table.parts[-1].text.lower()

    def _may_name_one(self, sql: str) -> bool:
        return "__dbt_" in sql or bool(self.node.staging_tables)

    def _makes_one(self, write: Write) -> bool:
        parts = write.table.parts
        is_lasting = not write.is_temporary and parts[0].text.lower() not in TEMPORARY_SCHEMAS
        return write.verb == "create" and is_lasting and not write.only_defines and is_staging(parts, self.node)
