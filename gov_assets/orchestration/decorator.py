"""The gate round dagster-dbt's own op, for teams that call dbt themselves."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from dagster import AssetCheckSpec, AssetsDefinition
from dagster_dbt import dbt_assets

from gov_assets.dbt.manifest import MANIFEST, decode_manifest
from gov_assets.dbt.project_file import PROJECT_FILE
from gov_assets.model.config import Config
from gov_assets.orchestration.defining import private
from gov_assets.orchestration.defining.private_speed import OPTIONAL, without_garbage_collection
from gov_assets.orchestration.defining.sharing import share_code_location
from gov_assets.orchestration.defining.specs import named, with_governance
from gov_assets.orchestration.running.own_op import OwnOp
from gov_assets.orchestration.storage.run_log import GOVERNED_TAG
from gov_assets.workspace.workspace import Workspace


def governed_dbt_assets(**arguments: Any) -> Callable[[Callable[..., Any]], AssetsDefinition]:
    """`@dbt_assets` with the same arguments and the same body, in which every `dbt.cli(...)` passes the gate."""
    with without_garbage_collection():
        plain = dbt_assets(**arguments)
    manifest = arguments["manifest"]
    folders = Path(manifest).resolve().parents if isinstance(manifest, str | Path) else ()
    root = next((folder for folder in folders if (folder / PROJECT_FILE).is_file()), None)
    return without_garbage_collection()(lambda body: governed(plain(body), root))


@without_garbage_collection()
def governed(plain: AssetsDefinition, root: Path | None = None) -> AssetsDefinition:
    """`root` is the dbt project's folder, for assets that were made without a DbtProject."""
    if not plain.keys:
        return plain
    share_code_location()
    manifest, translator, dbt_project = private.made_from(plain)
    root = Path(dbt_project.project_dir).resolve() if dbt_project else root
    project = decode_manifest(msgspec.json.encode(manifest), Path(MANIFEST), root)
    config = Config()
    if root:
        workspace = Workspace(project_dir=root)
        project, config = workspace.with_upstream_if_readable(project), workspace.config
    # A source's check brings this op into each job that loads the source, and there nobody would give its config.
    source_checks = False if private.needs_config(plain) else None
    tests = list(plain.check_specs)
    specs = with_governance(manifest, project, config, dbt_project, translator, list(plain.specs), tests, source_checks)
    own = plain.check_keys
    checks = [
        # Blocking, it would make every other reader of the source wait for this op.
        _not_blocking(spec) if spec.key in specs.source_checks else spec
        for spec in specs.checks
        if spec.key in specs.nodes_by_check and spec.key not in own
    ]
    op = OwnOp(replace(specs, checks=[*checks, *tests]), dbt_project or root)

    def around(body: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(body)
        def governed_body(*arguments: Any, **keywords: Any) -> Iterator[Any]:
            yield from op.run(functools.partial(body, *arguments, **keywords))

        return governed_body

    outputs = named(((private.identifier(spec), spec) for spec in checks), set(plain.op.output_dict))
    return private.with_body_and_checks(plain, around, specs.assets, outputs, OPTIONAL, {GOVERNED_TAG: project.name})


def _not_blocking(spec: AssetCheckSpec) -> AssetCheckSpec:
    return AssetCheckSpec(spec.name, asset=spec.asset_key, description=spec.description, metadata=spec.metadata)
