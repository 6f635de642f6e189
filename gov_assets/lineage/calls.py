"""SQL functions that read tables or files which FROM does not name, as `query_table('raw.users')` does."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from gov_assets.sql.mentions import Mention, Part, is_name, name_parts
from gov_assets.sql.tokens import word_set

# These take a table's name or some text, and read no rows by it. So do all the functions that sqlglot knows.
_HARMLESS = re.compile(
    r"(?:pg_(?!read_|file_)|has_|to_reg|pragma_|duckdb_(?!table_sample)|system\$|regexp?_|jsonb?_(?!execute|serialize_sql)|string_|str"
    r"|array_|list_|split_|parquet_(?:schema|file_meta))\w*|\w+_(?:description|references\w*|history)"
    r"|(?:next|curr|set)val|set_config|current_setting|get_ddl|format|printf|quote_\w+|object_id|col_length|row|glob"
)
# Their text is SQL or a name even where it is computed.
_RUN_TEXT = re.compile(r"crosstab\d?|connectby|dblink\w*|(?:query|table|cursor)_to_xml\w*|ts_stat|to_query")
_READS_FILES = re.compile(r"read(?:_\w+|csv|parquet)|(?!result)\w+_scan|sniff_csv|st_read|pg_read_\w*file")
_READS_EVERYTHING = word_set("database_to_xml schema_to_xml database_to_xml_and_xmlschema schema_to_xml_and_xmlschema")
_AS_THEY_ARE = word_set("query query_table identifier dynamicidentifier tablefromrows")
_QUERY = re.compile(r"(?is)[\s(]*(?:(?:select|with|insert|update|merge|create|copy)\b.*\bfrom\b|(?:from|table)\s)")

SENDS_ARGUMENTS = re.compile(
    r"(?i)\b(?:pg_notify|pg_file_write|lo_(?:from_bytea|put)|dblink\w*|http(?:_\w+)?|\w+_execute|system\$send\w+)\b"
)
CALLS = (exp.Anonymous, exp.ReadCSV, exp.ReadParquet, exp.DynamicIdentifier)


class Call(NamedTuple):
    # The function's own name.
    function: Mention
    # Strings that may name a table, and strings that are SQL.
    tables: list[Mention]
    queries: list[str]
    # Strings that may be the paths of files. `*` stands for a part that is computed.
    paths: list[str]
    # It reads something whose name is not in the SQL.
    is_computed: bool = False

    @property
    def gives_rows_as_they_are(self) -> bool:
        return self.function.written.lower() in _AS_THEY_ARE


def call_of(node: exp.Expr, dialect: str) -> Call:
    name = node.name if isinstance(node, exp.Anonymous) else node.key
    function, word = _function_name(node, name), name.lower()
    arguments = [
        a
        for a in node.iter_expressions()
        if not isinstance(a, exp.Identifier | exp.EQ | exp.Kwarg | exp.TableAlias | exp.Join)
    ]
    arguments += [a.expression for a in node.iter_expressions() if isinstance(a, exp.Kwarg)]
    is_table = isinstance(node, exp.TableFromRows) or isinstance(
        node.parent, exp.Table | exp.TableFromRows | exp.Lateral
    )
    if _HARMLESS.fullmatch(word) or (isinstance(node, exp.DynamicIdentifier) and not is_table):
        return Call(function, [], [], [])
    texts = [text for argument in arguments for text in _texts(argument)]
    known = [text for text, is_whole in texts if is_whole]
    runs_text = bool(_RUN_TEXT.fullmatch(word))
    names = (Mention(text, name_parts(text)) for text in known if is_name(text, dialect))
    tables = [name for name in names if len(name.parts) > (not (is_table or runs_text))]
    if is_table and dialect == "duckdb":
        # It takes a table's name without quotes too.
        written = (argument.sql(dialect) for argument in arguments[:1] if isinstance(argument, exp.Column))
        tables += [Mention(text, name_parts(text)) for text in written if "." in text]
    queries = list(filter(_QUERY.match, known))
    is_computed = any(_QUERY.match(text) for text, is_whole in texts if not is_whole)
    is_computed |= word in _READS_EVERYTHING or (runs_text and not (tables or queries or any(map(_is_sql, known))))
    if _READS_FILES.fullmatch(word) and arguments:
        listed = arguments[0].expressions if isinstance(arguments[0], exp.Array) else arguments[:1]
        return Call(function, tables, queries, list(map(_path, listed)), is_computed)
    return Call(function, tables, queries, known if is_table else [], is_computed)


def _path(node: exp.Expr) -> str:
    if isinstance(node, exp.DPipe | exp.Concat | exp.Paren):
        return "".join(map(_path, node.iter_expressions()))
    # DuckDB takes a path in double quotes too.
    is_quoted_name = isinstance(node, exp.Column) and "." in node.name
    return node.name if isinstance(node, exp.Literal) or is_quoted_name else "*"


def _is_sql(text: str) -> bool:
    return bool(re.match(r"(?i)[\s(]*(select|values|with|insert|update|delete)\b", text))


def _function_name(node: exp.Expr, name: str) -> Mention:
    parent, places = node.parent, list[exp.Expr]()
    if isinstance(parent, exp.Table) and parent.this is node:
        places = [parent.args[key] for key in ("catalog", "db") if parent.args.get(key)]
    elif isinstance(parent, exp.Dot) and parent.expression is node:
        places = list(parent.this.find_all(exp.Identifier, bfs=False))
    written = [(place.name, bool(place.args.get("quoted"))) for place in places]
    written.append((name, isinstance(node.this, exp.Identifier)))
    parts = tuple(Part(text, is_quoted) for dotted, is_quoted in written for text in dotted.split("."))
    return Mention(".".join(part.text for part in parts), parts)


def _texts(argument: exp.Expr) -> Iterator[tuple[str, bool]]:
    """The strings in an argument, or in each member of a list, and whether they are all that it consists of."""
    if isinstance(argument, exp.Array):
        for member in argument.expressions:
            yield from _texts(member)
        return
    pieces, is_whole = [], True
    for node in argument.walk(bfs=False, prune=lambda inner: isinstance(inner, exp.Query)):
        if isinstance(node, exp.Literal | exp.RawString | exp.Heredoc | exp.ByteString | exp.National):
            pieces.append(node.name)
        elif isinstance(node, exp.Anonymous) and node.name.lower() == "json_serialize_sql":
            continue
        elif not isinstance(node, exp.DPipe | exp.Concat | exp.Paren | exp.Cast | exp.DataType | exp.ObjectIdentifier):
            is_whole = False
    yield "".join(pieces), is_whole
