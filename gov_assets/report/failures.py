"""Why dbt could not build a node, without dbt's message. That message can quote a row, as when a cast fails."""

import re

_NAME = r"""\\?["'`]?([\w.$-]+)"""
# How DuckDB, PostgreSQL, BigQuery and Snowflake say it, and our words. A group catches the name that is at fault.
_KINDS = (
    (
        (
            r"(?:Conversion|Invalid Input|Out of Range) Error|invalid input (?:syntax|value)|out of range",
            r"Bad \w+ value|Could not (?:cast|convert)|value .* is not recognized|value too long|division by zero",
        ),
        "A value cannot be converted or computed",
    ),
    (
        (
            rf"syntax error at or near {_NAME}",
            rf"Syntax error: .*?(?:identifier|keyword) {_NAME}",
            rf"syntax error line .*? unexpected {_NAME}",
            r"syntax error|Parser Error",
        ),
        "The SQL has a syntax error",
    ),
    (
        (
            rf"Referenced column {_NAME}\S* (?:was )?not found",
            rf"does not have a column named {_NAME}",
            rf"column {_NAME}\S* does not exist",
            rf"(?:Unrecognized name:|invalid identifier) {_NAME}",
            rf"Name {_NAME} not found inside",
        ),
        "The SQL names a column that does not exist",
    ),
    (
        (
            rf"Function with name {_NAME} does not exist",
            rf"function {_NAME}\(.*\) does not exist",
            rf"(?:Function not found:|Unknown function) {_NAME}",
            r"No function matches|No matching signature|operator does not exist",
        ),
        "The SQL calls a function that does not exist for those types",
    ),
    (
        (
            rf"(?:Table with name|relation|Object) {_NAME}\S* does not exist",
            rf"(?:Referenced table|FROM-clause entry for table) {_NAME}",
            r"Not found: (?:Table|Dataset)",
        ),
        "The SQL names a table that does not exist",
    ),
    ((rf"column (?:reference|name) {_NAME}\S* is ambiguous", "ambiguous"), "The SQL has an ambiguous column name"),
    ((r"GROUP BY clause|neither grouped nor aggregated|valid group by",), "The SQL lacks a column in GROUP BY"),
    ((r"Constraint Error|violates .*constraint|cannot be null|non-nullable",), "Its rows break a constraint"),
    ((r"permission denied|Access Denied|Insufficient privileges|must be owner",), "dbt's role lacks a permission"),
    ((r"timeout|timed out|Out of Memory|Resources exceeded|Quota exceeded",), "It ran into a limit of the warehouse"),
    ((r"Compilation Error in",), "Its Jinja cannot be compiled"),
    ((r"Python model failed",), "Its Python code raised an error"),
    ((r"Binder Error|Catalog Error|SQL compilation error",), "The warehouse rejected its SQL"),
)
_LEFT_OUT = "The dbt log has its message, which can quote a value"
# Any other is found while the SQL is compiled, and so quotes only the SQL.
_MAY_QUOTE = ("A value cannot", "Its rows break", "It ran into", "Its Python code", "dbt reported")


def without_values(message: str) -> str:
    """For a node that reads tagged or closed data. The gate's own refusals, and errors of Jinja, stay as they are."""
    start = re.search(r"\b(?:Database|Runtime) Error\b", message)
    if start is None or _LEFT_OUT in message or "Governance Error" in message[: start.start()]:
        return message
    words = failure_in_words(message[start.start() :], where=_LEFT_OUT)
    return f"{message[: start.start()]}Database Error: {words}" if words.startswith(_MAY_QUOTE) else message


def failure_in_words(message: str, code: str = "", where: str = "dbt's message is in the run's log") -> str:
    """A name from the message is repeated only if the node's own `code` has it, and so it is no data."""
    for patterns, words in _KINDS:
        for pattern in (*patterns, re.escape(words)):
            if found := re.search(pattern, message, re.IGNORECASE):
                name = found[1].rpartition(".")[2] if found.re.groups else ""
                written = name and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", code, re.IGNORECASE)
                place = f', at "{written[0]}"' if written else ""
                return f"{words}{place}. {where}."
    return f"dbt reported an error. {where}."


def without_warehouse_error(text: str) -> str:
    """For a message of the gate that ends in one of dbt's, as when a source's freshness cannot be measured."""
    where = "dbt's own message is left out, since it can quote data"
    return re.sub(r"(?s)\b(?:Runtime|Database) Error\b.*", lambda found: failure_in_words(found[0], where=where), text)
