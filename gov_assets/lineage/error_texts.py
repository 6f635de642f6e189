"""The text of a database error, which a handler gets as `sqlerrm`. It can quote any value that the statement read."""

import re
from collections.abc import Set

from sqlglot import exp

from gov_assets.sql.mentions import Mention, name_parts
from gov_assets.sql.steps import Role, Step
from gov_assets.sql.tokens import tokens, word_set, words_in

VARIABLE = "sqlerrm"
# BigQuery's, Snowflake's and SQL Server's names for it.
_OTHER_NAMES = re.compile(
    r"(?i)@@error\b(?:\.(?:message|statement_text|(?:formatted_)?stack_trace))?(?!\.)|(?<!:):sqlerrm\b|\berror_message\(\s*\)"
)
_READ_NO_ROWS = word_set("grant revoke drop truncate comment lock set reset")
_BEFORE_TABLE = word_set("on table view update from only exists analyze")


def with_one_name(step: Step) -> Step:
    return step._replace(sql=_OTHER_NAMES.sub(VARIABLE, step.sql))


def uses_error_text(step: Step) -> bool:
    return step.role in (Role.OTHER, Role.REMEMBERS) and VARIABLE in step.sql.lower()


def may_have_raised(earlier: Step, handler: Step) -> bool:
    """Where the blocks are not known, any earlier step may have."""
    if earlier.sql.partition(" ")[0].strip().lower() in _READ_NO_ROWS or earlier.role is Role.DEFINES:
        return False
    if earlier.declares and earlier.role is Role.HARMLESS:
        return False
    return not handler.handles or not set(handler.handles).isdisjoint(earlier.blocks)


def tables_worked_on(step: Step, dialect: str) -> list[Mention]:
    """Those that it reads without selecting from them, as `delete`, `alter table` and `create index` do."""
    found = tokens(step.sql, dialect)
    if not found or found[0].text.lower() in ("select", "with", "insert"):
        return []
    is_merge = found[0].text.lower() == "merge"
    pairs = zip((token.text.lower() for token in found), found[1:], strict=False)
    names = (token for before, token in pairs if before in _BEFORE_TABLE or (is_merge and before == "into"))
    return [Mention(token.text, name_parts(token.text)) for token in names if token.kind == "name"]


def columns_read(step: Step, tree: exp.Expr | None, records: Set[str]) -> Set[str] | None:
    """Words among which are all the columns that it reads, in lower case. None if it may read whole rows."""
    if not isinstance(tree, exp.Query | exp.Insert | exp.Update | exp.Delete):
        return None
    rows = {*records, *(table.alias_or_name.lower() for table in tree.find_all(exp.Table))}
    for node in tree.find_all(exp.Star, exp.Column, exp.TableAlias):
        if isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count):
            return None
        if isinstance(node, exp.Column) and (node.name.lower() in rows or not node.name.isidentifier()):
            return None
        if isinstance(node, exp.TableAlias) and node.columns:
            return None
    return words_in(step.sql)
