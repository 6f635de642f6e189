"""sqlglot's dialect and tokenizer for each dbt adapter."""

from functools import cache

from sqlglot.dialects.dialect import Dialect
from sqlglot.tokens import Tokenizer

_NAMED_OTHERWISE = {"sqlserver": "tsql", "synapse": "tsql", "alloydb": "postgres"}


@cache
def dialect_of(adapter: str) -> Dialect:
    return (Dialect.get(_NAMED_OTHERWISE.get(adapter, adapter)) or Dialect)()


def tokenizer_of(adapter: str) -> Tokenizer:
    """Makes a new tokenizer for each call, because threads cannot share one."""
    return _tokenizer_class(adapter)(dialect=dialect_of(adapter))


@cache
def _tokenizer_class(adapter: str) -> type[Tokenizer]:
    usual = dialect_of(adapter).tokenizer_class
    # sqlglot's own would give all that follows CALL or VACUUM as one string. An unknown adapter may use backticks.
    return type("WholeTokenizer", (usual,), {"COMMANDS": set(), "IDENTIFIERS": [*usual.IDENTIFIERS, "`"]})
