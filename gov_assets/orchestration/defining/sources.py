"""dbt's sources as assets that Dagster does not build."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from dagster import AssetKey, AssetsDefinition, AssetSpec
from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings

from gov_assets.model.project import BUILT_KINDS
from gov_assets.orchestration.defining.specs import TABLE_NAME, Specs

# The key of a metadata entry. Such an asset gives way to any other definition of the same source.
DBT_SOURCE = "dbt_source"


class KeepingSourcesApart(DagsterDbtTranslator):
    """dagster-dbt's keys, but a source whose key is a model's or a seed's gets `source` in front of it."""

    def __init__(self, manifest: Mapping[str, Any], settings: DagsterDbtTranslatorSettings | None = None) -> None:
        super().__init__(settings)
        self._nodes = manifest["nodes"].values()

    @cached_property
    def _built_keys(self) -> set[AssetKey]:
        return {self.get_asset_key(node) for node in self._nodes if node["resource_type"] in BUILT_KINDS}

    def get_asset_key(self, dbt_resource_props: Mapping[str, Any]) -> AssetKey:
        key = super().get_asset_key(dbt_resource_props)
        is_taken = dbt_resource_props["resource_type"] == "source" and key in self._built_keys
        return key.with_prefix("source") if is_taken else key


def source_assets(selections: Iterable[Specs]) -> AssetsDefinition | None:
    """The sources that the selections read. None if there is none."""
    found: dict[AssetKey, AssetSpec] = {}
    for specs in selections:
        read = {dep.asset_key for spec in specs.assets for dep in spec.deps}
        for source_id, spec in sorted(specs.sources.items()):
            if spec.key in read and spec.key not in found:
                found[spec.key] = _source_spec(specs, source_id, spec)
    return AssetsDefinition(specs=list(found.values())) if found else None


def _source_spec(specs: Specs, source_id: str, spec: AssetSpec) -> AssetSpec:
    """Without the kind `dbt`, which marks what dbt builds."""
    project, source = specs.project, specs.project.nodes[source_id]
    makers = [key for key in specs.twins.get(source_id, ()) if project.nodes[key].is_buildable]
    # Dagster would take a source with a model's table name for that model.
    hidden = ("dagster_dbt/", TABLE_NAME) if makers else ("dagster_dbt/",)
    metadata = {name: value for name, value in spec.metadata.items() if not name.startswith(hidden)}
    return AssetSpec(
        spec.key,
        deps=[specs.keys[key] for key in makers if key in specs.keys and not _reads_a_source_below(specs, key)],
        description=source.description or f"The dbt source {source.label}.",
        metadata={**metadata, DBT_SOURCE: source.label},
        group_name=spec.group_name,
        owners=spec.owners,
        tags={name: value for name, value in spec.tags.items() if name != "dagster/kind/dbt"},
    )


def _reads_a_source_below(specs: Specs, model_id: str) -> bool:
    """Whether an edge from the model to the source on its table could close a cycle."""
    return any(key in specs.twins for key in specs.project.with_ancestors([model_id]) & specs.sources.keys())
