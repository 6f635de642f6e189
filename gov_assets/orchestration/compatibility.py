"""What we replace in Dagster, which of its private names we use, and the check that this Dagster has them."""

from importlib import metadata
from pkgutil import resolve_name

from gov_assets.model.attributes import has_attribute
from gov_assets.model.errors import GovError

_DEFINITIONS = "dagster._core.definitions"

PATCHED = {
    # Several projects, and a team's own assets, can share a source. No definition can see the others, so a clash is
    # settled when Dagster puts them together: `defining/sharing.py`.
    f"{_DEFINITIONS}.repository_definition.repository_data_builder": "build_caching_repository_data_from_list",
    # A team's own op starts gov-dbt where its code says dbt: `running/calls.py`.
    "dagster_dbt:DbtCliResource": "cli",
}
# For each module or class, the private names that the files named `private.py` and `private_speed.py` use.
USED = {
    "dagster:AssetsDefinition": "dagster_internal_init get_attributes_dict node_check_specs_by_output_name",
    "dagster:GraphDefinition": (
        "get_output_mapping resolve_output_to_destinations get_op_output_handles get_op_input_output_handle_pairs"
    ),
    "dagster:OpDefinition": "dagster_internal_init with_replaced_properties _version",
    "dagster:OpExecutionContext": "get_step_execution_context",
    "dagster:ScheduleDefinition": "with_updated_job _name",
    "dagster:SensorDefinition": "_name",
    "dagster:SensorEvaluationContext": "_code_location_origin log_key",
    f"{_DEFINITIONS}.asset_checks.asset_check_evaluation": "AssetCheckEvaluationTargetMaterializationData",
    f"{_DEFINITIONS}.decorators.op_decorator": "DecoratedOpFunction",
    f"{_DEFINITIONS}.dependency": "NodeHandle NodeInputHandle NodeOutputHandle",
    f"{_DEFINITIONS}.output": "OutputDefinition OutputPointer",
    f"{_DEFINITIONS}.output:OutputDefinition": "_name",
    f"{_DEFINITIONS}.partitions.context": "partition_loading_context",
    f"{_DEFINITIONS}.repository_definition": "repository_data_builder",
    f"{_DEFINITIONS}.unresolved_asset_job_definition": "UnresolvedAssetJobDefinition",
    f"{_DEFINITIONS}.utils": "check_valid_name",
    "dagster._core.events": "EngineEventData",
    "dagster._core.storage.event_log.base:EventLogStorage": "optimize_for_webserver",
    "dagster._record": "replace",
    "dagster_dbt:DbtCliInvocation": "_error_messages",
    "dagster_dbt.asset_utils": (
        "DAGSTER_DBT_UNIQUE_ID_METADATA_KEY build_dbt_specs get_asset_check_key_for_test "
        "get_manifest_and_translator_from_dbt_assets"
    ),
    "dagster_dbt.utils": "select_unique_ids",
}
# Checked once an instance is open. Importing these would slow down the loading of every code location.
USED_OF_STORAGE = {
    "dagster._core.storage.event_log.sqlite": "SqliteEventLogStorage",
    "dagster._core.storage.event_log.sqlite:SqliteEventLogStorage": "_connect _db_lock _initialized_dbs",
    "dagster._core.storage.event_log.sqlite.sqlite_event_log": "INDEX_SHARD_NAME",
    "dagster._core.storage.runs.sql_run_storage": "SqlRunStorage",
    "dagster._core.storage.sqlite": "SQLITE_BUSY_TIMEOUT_SECONDS",
}


def require(names_by_owner: dict[str, str]) -> None:
    for path, names in names_by_owner.items():
        try:
            owner = resolve_name(path)
        except ModuleNotFoundError as error:
            if error.name in ("dagster", "dagster_dbt"):
                raise
            owner = None
        except (ImportError, AttributeError):
            owner = None
        if missing := [name for name in names.split() if not has_attribute(owner, name)]:
            raise GovError(
                f"gov_assets cannot run with dagster {metadata.version('dagster')} and dagster-dbt "
                f"{metadata.version('dagster-dbt')}, which have no {path.replace(':', '.')}.{missing[0]}. "
                "Upgrade gov_assets, or install the Dagster that you had before."
            )
