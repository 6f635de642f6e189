"""Everything that the gate relies on, tried on the user's own machine and warehouse."""

import logging
import os
from collections.abc import Iterator
from importlib import metadata
from typing import NamedTuple

from gov_assets.alerts.routing import url_receivers
from gov_assets.doctor.trial import HOOKED, KINDS, Trial, TrialBuild, scratch_trial
from gov_assets.model.errors import GovError
from gov_assets.model.readers import Protections, Readers
from gov_assets.model.table import LiveTable, UnreadableTable
from gov_assets.model.tags import declared_tags, tag_key
from gov_assets.model.wording import few
from gov_assets.warehouses.candidates import CANDIDATE
from gov_assets.warehouses.kinds import PROBES, kind_of
from gov_assets.workspace.workspace import Workspace, require_connection

_PERMISSIONS = "give dbt's account the permissions that docs/publishing.md lists."
_IN_PLACE = "set `publish: in_place` in governance.yml, and report this to the maintainers of gov_assets."


class Probe(NamedTuple):
    assumption: str
    # Empty if the assumption holds.
    problem: str = ""
    remedy: str = ""
    # Why it could not be tried. That is no failure.
    not_tried: str = ""


def probes(workspace: Workspace) -> Iterator[Probe]:
    """Raises GovError if the warehouse cannot be reached."""
    target, kind = workspace.target, kind_of(workspace.target.adapter)
    yield Probe(f"The profile {target.profile} has the target {target.name}, on {kind.title}.")
    yield _versions(workspace)
    yield _alert_routes(workspace)
    if kind.open is None or workspace.dbt.executable:
        reason = "another dbt builds them in place" if kind.open else f"{kind.title} builds them in place"
        yield Probe("Models are tested before they go live.", not_tried=reason)
        return
    tag = _some_tag(workspace) if kind.has_policy_tags else None
    with scratch_trial(workspace, tag) as trial:
        require_connection(trial.warehouse, target.name)
        yield Probe("The warehouse answers.")
        try:
            yield from _publishing(trial, tag)
        except GovError as error:
            yield Probe("dbt can create a schema and build in it.", str(error), _PERMISSIONS)
        finally:
            removal = _removal(trial)
        yield removal


def _versions(workspace: Workspace) -> Probe:
    names = ("gov-assets", "gov-assets-slim", "dbt-core", f"dbt-{workspace.target.adapter}", "dagster-dbt")
    installed = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    listed = ", ".join(f"{name} {installed[name]}" for name in names if name in installed)
    missing = "" if workspace.dbt.executable or names[3] in installed else f"{names[3]} is not installed"
    return Probe(f"The packages are installed: {listed}.", missing, "install it as docs/deploy.md shows.")


def _alert_routes(workspace: Workspace) -> Probe:
    from gov_assets.alerts.transport import Transport

    config, assumption = workspace.config.alerts, "Every alert route has a receiver that can be addressed."
    if not url_receivers(config) and not config.email:
        return Probe(assumption, not_tried="governance.yml has no `alerts`, so warnings are only logged")
    problems = Transport("", config, os.environ, logging.getLogger(__name__)).problems()
    return Probe(assumption, "; ".join(problems.values()), "correct it, and send a sample with `gov alerts test`.")


def _some_tag(workspace: Workspace) -> str | None:
    """A real one, since BigQuery takes no other. The project is only parsed if governance.yml names none."""
    named = next(filter(tag_key, workspace.config.policy_tags.names.values()), None)
    nodes = () if named else workspace.parse().nodes.values()
    return named or next((tag for node in nodes for tag in declared_tags(node).values() if tag_key(tag)), None)


def _publishing(trial: Trial, tag: str | None) -> Iterator[Probe]:
    first = trial.build(1, new_id=1)
    yield Probe("dbt can create a schema and build in it.", next(iter(first.problems.values()), ""), _PERMISSIONS)
    if first.problems:
        return
    bad = trial.build(2, new_id=None)
    in_place = [message for build in (first, bad) for name in KINDS for message in build.found("built-in-place", name)]
    yield Probe("New tables are tested in a candidate schema.", next(iter(in_place), ""), _PERMISSIONS)
    for name, kind in KINDS.items():
        assumption = f"A failed test leaves the previous {kind.replace('incremental', 'incremental table')} live."
        yield Probe(assumption, _differs(bad, name, [1]), "correct the line above." if in_place else _IN_PLACE)
    said = (bad.problems.get(name, "It passed.") for name in ("a_table", "an_increment"))
    kept = next((message for message in said if "The new rows are in" not in message), "")
    yield Probe("A rejected table is kept, and a rejected increment is saved.", kept, _PERMISSIONS)
    if trial.kind.has_grants and not kept:
        yield _closed_candidate(trial)
    last = trial.build(3, new_id=3)
    wanted = {"a_table": [3], "a_view": [3], "an_increment": [1, 3]}
    unpublished = next(filter(None, (_differs(last, name, ids) for name, ids in wanted.items())), "")
    yield Probe("A good build is published.", unpublished, "correct the lines above." if in_place else _PERMISSIONS)
    for assumption, holds in zip(PROBES[trial.kind.adapter].facts, last.facts, strict=False):
        yield Probe(assumption, "" if holds else "the published table lacks them", _IN_PLACE)
    yield from [_tags(trial, tag, [first, bad, last])] if trial.kind.has_policy_tags else ()
    yield from _row_policies(trial, bad, last) if trial.kind.has_grants else ()
    yield _rollback(trial, tag)


def _differs(build: TrialBuild, name: str, ids: list[int]) -> str:
    if build.rows.get(name) == ids:
        return ""
    return f"{name} has the ids {build.rows.get(name)}, and should have {ids}. {build.problems.get(name, '')}"


def _closed_candidate(trial: Trial) -> Probe:
    assumption = "Only dbt's account can read the candidate schema."
    readers = trial.warehouse.read_readers([trial.node("a_table", CANDIDATE)], frozenset()).get("a_table")
    if not isinstance(readers, Readers):
        return Probe(assumption, not_tried=getattr(readers, "reason", "the kept table was not found"))
    # Future grants on its tables open nothing, since the schema itself has no grant.
    others = sorted({g.grantee for g in readers.grants if not g.is_privileged and g.kind in ("dataset", "all-data")})
    return Probe(assumption, f"{few(others)} can read it too" if others else "", "take that access away.")


def _tags(trial: Trial, tag: str | None, builds: list[TrialBuild]) -> Probe:
    assumption = "A tagged column can be copied into place, and keeps its tag."
    if tag is None:
        return Probe(assumption, not_tried="the project declares no policy tag")
    if refused := [item["message"] for build in builds for item in build.findings if item.get("related") == "copy"]:
        return Probe(assumption, refused[0], _PERMISSIONS)
    repaired = (message for build in builds for message in build.found("repaired-policy-tag"))
    return Probe(assumption, _untagged(trial) or next(repaired, ""), _IN_PLACE)


def _untagged(trial: Trial) -> str:
    tables = trial.warehouse.read_tables(map(trial.node, ("a_table", "an_increment")))
    return " ".join(f"{name} has no tag." for name, t in tables.items() if not (isinstance(t, LiveTable) and t.tags))


def _rollback(trial: Trial, tag: str | None) -> Probe:
    assumption = "A table can be rolled back to its earlier version."
    try:
        ids = trial.roll_back("a_table")
    except GovError as error:
        return Probe(assumption, str(error), _PERMISSIONS)
    problem = f"a_table has the ids {ids}, and should have [1]." if ids != [1] else _untagged(trial) if tag else ""
    return Probe(assumption, problem, "do not use `gov rollback`, and report this to the maintainers of gov_assets.")


def _row_policies(trial: Trial, secured: TrialBuild, last: TrialBuild) -> Iterator[Probe]:
    protections = trial.warehouse.read_protections(map(trial.node, (trial.secured, HOOKED)))
    found = protections[trial.secured]
    unseen = found.reason if isinstance(found, UnreadableTable) else ""
    if isinstance(found, Protections):
        unseen = found.hidden_masks or found.hidden_row_policies or ""
    yield Probe("dbt's account can list row policies and masks.", unseen, _PERMISSIONS)
    refused = next((text for name, text in secured.problems.items() if "on-run-start" in name), unseen)
    for name, how in ((trial.secured, "by hand"), (HOOKED, "by a post-hook")):
        assumption, table = f"A published table has the row policy that was set {how}.", protections[name]
        problems = [*filter(None, [last.problems.get(name)]), *last.found("built-in-place", name)]
        problems += [] if isinstance(table, Protections) and table.row_policies else ["it is gone"]
        yield (
            Probe(assumption, not_tried=refused) if refused else Probe(assumption, next(iter(problems), ""), _IN_PLACE)
        )


def _removal(trial: Trial) -> Probe:
    assumption = "The scratch schemas are removed."
    try:
        trial.clean_up()
    except GovError as error:
        return Probe(assumption, str(error), f"drop {trial.schema} and {trial.schema}{CANDIDATE}, if they exist.")
    return Probe(assumption)
