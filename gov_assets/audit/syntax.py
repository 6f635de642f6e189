"""Where in its file a model's SQL does not parse."""

import contextlib
from difflib import get_close_matches

from sqlglot.errors import ParseError

from gov_assets.lineage.parsing import parse
from gov_assets.lineage.values import Unsupported
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Project
from gov_assets.settings.files import read_text


def line_of_syntax_error(node: Node, project: Project) -> int | None:
    """The parser reads compiled SQL, so this is the line of the file that is most like the one where it stopped."""
    sql = node.compiled_sql or ""
    try:
        parse(sql, project.adapter)
    except Unsupported as error:
        found = error.__cause__.errors if isinstance(error.__cause__, ParseError) else []
        if found and 0 < (number := found[0].get("line") or 0) <= len(sql.splitlines()):
            lines = _text_of(node, project).splitlines()
            closest = get_close_matches(sql.splitlines()[number - 1], lines, n=1, cutoff=0.3)
            return lines.index(closest[0]) + 1 if closest else None
    return None


def _text_of(node: Node, project: Project) -> str:
    """dbt strips the empty lines at the start of a file."""
    with contextlib.suppress(GovError, OSError):
        if project.root:
            return read_text(project.root / node.path)
    return node.raw_sql
