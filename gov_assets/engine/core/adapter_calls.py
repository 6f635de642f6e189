"""What an adapter's methods do, where they reach the warehouse without SQL or change dbt's own cache."""

import re
from collections.abc import Callable
from typing import Any

_LOOK_UPS = re.compile(
    r"(get|list|check)_.*|already_exists|location_exists|is_replaceable|describe_.*|dry_run|validate_sql"
)
_COMPUTATIONS = re.compile(
    r"(quote|render|convert|parse|nest|valid|is|catalog|escape|standardize|external|uses?|build|assert|batch_id)_.*"
    r"|quote|disable_transactions|get_(incremental_strategy_macro|binding_char|hard_deletes_behavior|\w+_options)"
    r"|get_(catalog_integration|temp_relation_path|seed_file_path)|add_time_ingestion_partition_column"
)
# These send SQL, which is judged as such.
SENDERS = frozenset({"execute", "add_query"})


def is_look_up(method: str) -> bool:
    """It reads the warehouse's catalog."""
    return bool(_LOOK_UPS.fullmatch(method)) and (method == "is_replaceable" or not is_computation(method))


def is_computation(method: str) -> bool:
    """It needs no warehouse. A method that is neither this nor a look-up is taken to write."""
    return bool(_COMPUTATIONS.fullmatch(method))


def _table(relation: Any) -> str:
    """Without the mark of a partition, `$20260101`."""
    return re.sub(r"\$\d+", "", str(relation))


def _named(*parts: str) -> str:
    return _table(".".join(f"`{str(part).strip('`')}`" for part in parts if part))


def _copy(source: Any, destination: Any, materialization: str) -> str:
    rows = " union all ".join(f"select * from {_table(s)}" for s in (source if isinstance(source, list) else [source]))
    if materialization == "incremental":
        return f"insert into {_table(destination)} {rows}"
    return f"create or replace table {_table(destination)} as {rows}"


def _load(*parts: str) -> str:
    return f"create or replace table {_named(*parts)} as select 1 as loaded"


# The statement that a call amounts to. The parameters have the adapter's names, since Jinja may use them.
AMOUNTS_TO: dict[str, Callable[..., str]] = {
    "copy_table": _copy,
    "drop_relation": lambda relation: f"drop table {relation}",
    "truncate_relation": lambda relation: f"truncate table {relation}",
    "rename_relation": lambda from_relation, to_relation: f"alter table {from_relation} rename to {to_relation}",
    "create_schema": lambda relation: f"create schema {relation.without_identifier()}",
    "drop_schema": lambda relation: f"drop schema {relation.without_identifier()}",
    "update_columns": lambda relation, columns: f"alter table {relation} set options ()",
    "alter_table_add_columns": lambda relation, columns: f"alter table {relation} set options ()",
    "update_table_description": (
        lambda database, schema, identifier, description: (
            f"alter table {_named(database, schema, identifier)} set options ()"
        )
    ),
    "load_dataframe": lambda database, schema, table_name, *_, **__: _load(database, schema, table_name),
    "upload_file": lambda local_file_path, database, table_schema, table_name, **_: _load(
        database, table_schema, table_name
    ),
    "grant_access_to": lambda *_, **__: "grant access",
    "submit_python_job": lambda parsed_model, compiled_code: (
        f"create or replace table {parsed_model['relation_name']} as select 1 as computed"
    ),
}
