"""Lets several dbt projects, and a team's own definitions, share one code location.

Dagster refuses a key or a name that two definitions have, and no definition can see the others. So the clashes are
settled when Dagster puts a location's definitions together, and only ours are ever changed.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

from dagster import AssetCheckKey, AssetsDefinition, AssetSpec, ScheduleDefinition, SensorDefinition, SourceAsset

from gov_assets.orchestration.defining import private
from gov_assets.orchestration.defining.private_speed import speed_up_jobs, without_garbage_collection
from gov_assets.orchestration.defining.sources import DBT_SOURCE
from gov_assets.orchestration.defining.specs import TABLE_NAME, is_source_check
from gov_assets.orchestration.storage.run_log import GOVERNED_TAG

_JOBS = ("governed_build_job", "governance_checks_job", "governance_audit", "governance_rollback", "metadata_push")
_SCHEDULES = ("governed_build_schedule", "governance_checks_schedule", "metadata_push_schedule")


def share_code_location() -> None:
    private.around_repository_building(_build)


@without_garbage_collection()
def _build(build: Callable[[Sequence[Any]], Any], definitions: Sequence[Any]) -> Any:
    assets = [each for each in definitions if isinstance(each, AssetsDefinition | SourceAsset)]
    others = [each for each in definitions if not isinstance(each, AssetsDefinition | SourceAsset)]
    repository = build([*_with_own_checks(list(_with_each_source_once(assets))), *_with_own_names(others)])
    speed_up_jobs(repository)
    return repository


def _with_each_source_once(definitions: Sequence[Any]) -> Iterator[Any]:
    """Dagster also takes an asset with the source's table name, or with its bare name, for the source."""

    def specs_of(each: Any) -> Sequence[Any]:
        return [each] if isinstance(each, SourceAsset) else list(each.specs)

    defined = [spec for each in definitions for spec in specs_of(each) if DBT_SOURCE not in spec.metadata]
    keys, names = {spec.key for spec in defined}, {spec.key.path[-1] for spec in defined}
    tables = {_table_of(spec) for spec in defined} - {None}

    def gives_way(spec: AssetSpec) -> bool:
        return spec.key in keys or _table_of(spec) in tables or spec.key.to_user_string() in names

    for each in definitions:
        specs = specs_of(each)
        kept = [spec for spec in specs if not (DBT_SOURCE in spec.metadata and gives_way(spec))]
        keys.update(spec.key for spec in kept)
        if len(kept) == len(specs):
            yield each
        elif kept:
            yield AssetsDefinition(specs=kept)


def _table_of(spec: Any) -> str | None:
    name = spec.metadata.get(TABLE_NAME)
    return getattr(name, "value", name)  # type: ignore[no-any-return]


def _with_own_checks(definitions: Sequence[Any]) -> Iterator[Any]:
    """Each project has its own thresholds for a source, so the second freshness check is renamed and not dropped."""
    executable = [each for each in definitions if isinstance(each, AssetsDefinition) and each.is_executable]
    ours = [each for each in executable if private.op_tag(each, GOVERNED_TAG)]
    checks = {key for each in executable if each not in ours for key in each.check_keys}
    names: set[str] = set()
    for each in definitions:
        if each not in ours:
            yield each
            continue
        name = _free(each.node_def.name, names) if private.can_rename(each) else each.node_def.name
        clashing = [spec for spec in each.check_specs if spec.key in checks and is_source_check(spec)]
        renamed = {spec.key: AssetCheckKey(spec.asset_key, f"{spec.name}_{name}") for spec in clashing}
        names.add(name)
        checks.update(each.check_keys)
        yield private.renamed_assets(each, name, renamed) if renamed or name != each.node_def.name else each


def _with_own_names(definitions: Sequence[Any]) -> Iterator[Any]:
    """A later job, schedule or sensor of the same name gets a number. One project needs only one sensor."""
    names: set[str] = set()
    jobs: dict[int, Any] = {}
    watched: set[tuple[str, str]] = set()
    for each in sorted(definitions, key=lambda each: isinstance(each, ScheduleDefinition)):
        name, project = getattr(each, "name", ""), None
        if isinstance(each, SensorDefinition) and GOVERNED_TAG in each.metadata:
            project = str(each.metadata[GOVERNED_TAG].value)
            if (name, project) in watched:
                continue
            watched.add((name, project))
        if not (project or name in (*_JOBS, *_SCHEDULES)) or id(each) in jobs:
            yield jobs.get(id(each), each)
            continue
        free = _free(name, names)
        names.add(free)
        own = each if free == name else private.renamed(each, free, jobs)
        if name in _JOBS:
            jobs[id(each)] = own
        yield own


def _free(name: str, taken: set[str]) -> str:
    numbered = (f"{name}_{number}" for number in count(2))
    return name if name not in taken else next(each for each in numbered if each not in taken)
