"""The parts of Dagster that are not public, and that we use to define and rename assets, ops and jobs."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from dagster import (
    AssetCheckKey,
    AssetCheckSpec,
    AssetKey,
    AssetsDefinition,
    AssetSpec,
    BackfillPolicy,
    GraphDefinition,
    In,
    JobDefinition,
    OpDefinition,
    Out,
    OutputMapping,
    ScheduleDefinition,
)
from dagster._core.definitions.decorators.op_decorator import DecoratedOpFunction
from dagster._core.definitions.dependency import NodeHandle, NodeInputHandle, NodeOutputHandle
from dagster._core.definitions.repository_definition import repository_data_builder
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from dagster._record import replace as replace_fields
from dagster_dbt import DagsterDbtTranslator, DbtProject
from dagster_dbt.asset_utils import (
    DAGSTER_DBT_UNIQUE_ID_METADATA_KEY,
    build_dbt_specs,
    get_asset_check_key_for_test,
    get_manifest_and_translator_from_dbt_assets,
)
from dagster_dbt.utils import select_unique_ids

Job = UnresolvedAssetJobDefinition

NODE_ID_KEY = DAGSTER_DBT_UNIQUE_ID_METADATA_KEY


def dbt_specs(
    manifest: Mapping[str, Any],
    translator: DagsterDbtTranslator,
    project: DbtProject | None,
    selection: Mapping[str, str],
) -> tuple[Sequence[AssetSpec], Sequence[AssetCheckSpec]]:
    """What `@dbt_assets` would declare."""
    return build_dbt_specs(translator=translator, manifest=manifest, io_manager_key=None, project=project, **selection)


def selected_ids(manifest: Mapping[str, Any], project: DbtProject | None, selection: Mapping[str, str]) -> set[str]:
    """By dbt's own selection."""
    return set(select_unique_ids(manifest_json=manifest, project=project, **selection))


def check_of_test(
    manifest: Mapping[str, Any], translator: DagsterDbtTranslator, project: DbtProject | None, test_id: str
) -> AssetCheckKey | None:
    return get_asset_check_key_for_test(manifest, translator, test_id, project)


def made_from(definition: AssetsDefinition) -> tuple[Mapping[str, Any], DagsterDbtTranslator, DbtProject | None]:
    """The manifest, translator and project behind assets of dagster-dbt's."""
    return get_manifest_and_translator_from_dbt_assets([definition])


def needs_config(definition: AssetsDefinition) -> bool:
    return bool(definition.op.config_schema.as_field().is_required)


def with_body_and_checks(
    definition: AssetsDefinition,
    around: Callable[[Callable[..., Any]], Callable[..., Any]],
    specs: Sequence[AssetSpec],
    checks: Mapping[str, AssetCheckSpec],
    out: Out,
    tags: Mapping[str, str],
) -> AssetsDefinition:
    """The same op with its function wrapped, and with more checks, by the names of their outputs."""
    old: Any = definition.op
    outs = {output.name: Out.from_definition(output) for output in old.output_defs}
    op = OpDefinition.dagster_internal_init(
        name=old.name,
        ins={each.name: In.from_definition(each) for each in old.input_defs},
        outs=outs | dict.fromkeys(checks, out),
        compute_fn=DecoratedOpFunction(around(old.compute_fn.decorated_fn)),
        config_schema=old.config_schema,
        description=old.description,
        tags={**old.tags, **tags},
        required_resource_keys=old.required_resource_keys,
        code_version=old._version,
        retry_policy=old.retry_policy,
        version=None,
        pool=old.pool,
    )
    changes = {
        "node_def": op,
        "specs": specs,
        "check_specs_by_output_name": {**definition.check_specs_by_output_name, **checks},
        "selected_asset_check_keys": None,
        "selected_asset_keys": None,
    }
    return AssetsDefinition.dagster_internal_init(**{**definition.get_attributes_dict(), **changes})


def op_tag(definition: AssetsDefinition, name: str) -> str | None:
    return next((op.tags[name] for op in definition.node_def.iterate_op_defs() if name in op.tags), None)


def around_repository_building(build: Callable[[Callable[[Sequence[Any]], Any], Sequence[Any]], Any]) -> None:
    """Lets `build` change the definitions of each code location that this process loads from now on.

    `build` gets the function with which Dagster would assemble the location, and the definitions.
    """
    original = inspect.unwrap(repository_data_builder.build_caching_repository_data_from_list)

    @functools.wraps(original)
    def instead(repository_definitions: Sequence[Any], **options: Any) -> Any:
        return build(functools.partial(original, **options), repository_definitions)

    repository_data_builder.build_caching_repository_data_from_list = instead  # type: ignore[assignment]


def renamable(node: Any, named: Callable[[str], Any]) -> None:
    """`named` makes the same graph or op under another name."""
    node.named = named


def can_rename(definition: AssetsDefinition) -> bool:
    return hasattr(definition.node_def, "named")


def renamed_assets(
    definition: AssetsDefinition, name: str, checks: Mapping[AssetCheckKey, AssetCheckKey]
) -> AssetsDefinition:
    node: Any = definition.node_def
    changes = {
        "node_def": node if name == node.name else node.named(name),
        "check_specs_by_output_name": {
            output: spec.replace_key(checks[spec.key]) if spec.key in checks else spec
            for output, spec in definition.node_check_specs_by_output_name.items()
        },
        "selected_asset_check_keys": {checks.get(key, key) for key in definition.check_keys},
    }
    return AssetsDefinition.dagster_internal_init(**{**definition.get_attributes_dict(), **changes})


def renamed(definition: Any, name: str, jobs: Mapping[int, Any]) -> Any:
    """Copies a job, schedule or sensor under a new name. `jobs` maps the `id()` of each renamed job to its copy."""
    if isinstance(definition, Job):
        return replace_fields(definition, name=name)
    if isinstance(definition, JobDefinition):
        (only,) = definition.graph.iterate_op_defs()
        op = only.with_replaced_properties(only.name + name.removeprefix(definition.name))
        return GraphDefinition(name=name, node_defs=[op]).to_job(description=definition.description)
    if isinstance(definition, ScheduleDefinition):
        job = definition.target.resolvable_to_job
        definition = definition.with_updated_job(jobs.get(id(job), job))
    definition = copy.copy(definition)
    definition._name = name
    return definition


def identifier(item: AssetKey | AssetCheckSpec) -> str:
    return item.to_python_identifier() if isinstance(item, AssetKey) else item.get_python_identifier()


class IndexedGraph(GraphDefinition):
    """Dagster searches all outputs for each output. Here none of them goes to another op of the graph."""

    # An op that makes no asset, the op with which it is to stay in every subset, and the output between them.
    follower: tuple[str, str, str]

    @cached_property
    def _mappings_by_output(self) -> dict[str, OutputMapping]:
        return {mapping.graph_output_name: mapping for mapping in self.output_mappings}

    def get_output_mapping(self, output_name: str) -> OutputMapping:
        return self._mappings_by_output[output_name]

    def resolve_output_to_destinations(self, output_name: str, handle: NodeHandle | None) -> Sequence[Any]:
        return []

    # A subset has only the ops and outputs that lead to what is selected, and Dagster asks these two methods for that.
    # So the follower, and the output that starts it, are said to come before the op that makes the assets.

    def get_op_output_handles(self, parent: NodeHandle | None) -> set[Any]:
        return {each for each in super().get_op_output_handles(parent) if each.output_name != self.follower[2]}

    def get_op_input_output_handle_pairs(self, outer_handle: NodeHandle | None) -> set[Any]:
        follower, leader = (NodeHandle(name, outer_handle) for name in self.follower[:2])
        outputs = (
            NodeOutputHandle(node_handle=follower, output_name="result"),
            NodeOutputHandle(node_handle=leader, output_name=self.follower[2]),
        )
        pairs = {pair for pair in super().get_op_input_output_handle_pairs(outer_handle) if pair[0] not in outputs}
        return pairs | {(output, NodeInputHandle(node_handle=leader, input_name="any")) for output in outputs}


def assets_of_node(
    node: GraphDefinition | OpDefinition,
    specs: Sequence[AssetSpec],
    inputs: Mapping[str, AssetKey],
    outputs: Mapping[str, AssetKey],
    checks: Mapping[str, AssetCheckSpec],
    backfill_policy: BackfillPolicy | None,
) -> AssetsDefinition:
    """`from_graph` refuses checks on sources, and `multi_asset` keys with a space or an accent. This takes both."""
    return AssetsDefinition(
        node_def=node,
        specs=specs,
        keys_by_input_name=inputs,
        keys_by_output_name=outputs,
        check_specs_by_output_name=checks,
        can_subset=True,
        backfill_policy=backfill_policy,
    )


def declared_checks(definition: AssetsDefinition) -> list[AssetCheckSpec]:
    """Also those that a run has not selected."""
    return list(definition.node_check_specs_by_output_name.values())


def output_names(definition: AssetsDefinition) -> dict[AssetKey, str]:
    return {key: name for name, key in definition.keys_by_output_name.items()}
