"""The tables that a Python model's code may name. What it really reads cannot be seen."""

import ast
import re
import warnings
from collections.abc import Iterator

from gov_assets.lineage.names import ANY_SCHEMA
from gov_assets.model.project import reachable
from gov_assets.sql.mentions import Mention, Part, mentions
from gov_assets.sql.tokens import tokens

# `f"{schema}.orders"`, `"{}.orders"`, `"%s.orders"` and `schema + ".orders"`.
_AFTER_PLACEHOLDER = re.compile(r"""(?:^|\}|%s|%\(\w+\)s)["`]?\.["`]?([\w$]+)""")
_BARE_NAME = re.compile(r"""["`]?([\w$]+)["`]?""")


def mentions_in_python(code: str, dialect: str) -> Iterator[Mention]:
    """The names in its strings, docstrings aside."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        strings = [token.value for token in tokens(code, "bigquery") if token.kind == "string"]
        sent = []
    else:
        docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        strings = [text for node in ast.walk(tree) if id(node) not in docstrings and (text := _text(node))]
        sent = list(_given_to_session(tree))
    for string in strings:
        yield from mentions(string, dialect)
    names = [name for string in strings for name in _AFTER_PLACEHOLDER.findall(string)]
    for name in (*names, *(bare[1] for string in sent if (bare := _BARE_NAME.fullmatch(string)))):
        yield Mention(name, (ANY_SCHEMA, Part(name, False)))


def _text(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _given_to_session(tree: ast.AST) -> Iterator[str]:
    """The strings that can reach a call on the session, also through variables. A bare word there may be a table."""
    nodes = list(ast.walk(tree))
    models = (node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == "model")
    sessions = {"session", *(argument.arg for model in models for argument in model.args.args[1:2])}
    values: dict[str, list[ast.AST]] = {}
    for node in nodes:
        for target, value in _bindings(node):
            for name in ast.walk(target):
                if isinstance(name, ast.Name):
                    values.setdefault(name.id, []).append(value)

    def parts(node: ast.AST) -> list[ast.AST]:
        if isinstance(node, ast.Name):
            return values.get(node.id, [])
        return [] if _is_call_on(node, {"dbt"}) else list(ast.iter_child_nodes(node))

    given = (node for node in nodes if _is_call_on(node, sessions))
    return filter(None, map(_text, sorted(reachable(given, parts), key=lambda node: getattr(node, "lineno", 0))))


def _bindings(node: ast.AST) -> list[tuple[ast.AST, ast.AST]]:
    if isinstance(node, ast.Assign):
        return [(target, node.value) for target in node.targets]
    if isinstance(node, ast.AnnAssign | ast.AugAssign | ast.NamedExpr) and node.value:
        return [(node.target, node.value)]
    return [(node.target, node.iter)] if isinstance(node, ast.For | ast.comprehension) else []


def _is_call_on(node: ast.AST, owners: set[str]) -> bool:
    called = node.func if isinstance(node, ast.Call) else None
    while isinstance(called, ast.Attribute):
        called = called.value
    return isinstance(called, ast.Name) and called.id in owners
