"""`gov adopt --run-results`: a bounded waiver for each test that failed in a run of dbt."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

from gov_assets.adopt.waiving import waiver_for
from gov_assets.checks.failed_tests import is_cut_off, tested_by, tolerated
from gov_assets.dbt.manifest import as_utf8_json
from gov_assets.dbt.results import NodeResult, decode_run_results
from gov_assets.editing.yaml_project import Entry
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Project
from gov_assets.settings.files import read_bytes

_REASON = "It failed before the gate was enforced."
_MOST_BYTES = 2**30


def read_results(path: Path, project: Project) -> list[NodeResult]:
    results = decode_run_results(as_utf8_json(read_bytes(path, _MOST_BYTES), path))
    if results is None:
        raise GovError(f"{path}: this is not a run_results.json as dbt writes it.")
    if not any(result.unique_id in project.nodes and project.nodes[result.unique_id].test for result in results):
        raise GovError(
            f"{path} has no test of the project {project.name}. Pass the results of `dbt build` or `dbt test`."
        )
    return results


def waivers_for(results: list[NodeResult], project: Project, expires: date) -> Iterator[tuple[NodeResult, Entry]]:
    """Each lets its test fail on as many rows as it did, and on no more."""
    for result in results:
        test = project.nodes.get(result.unique_id)
        if test and result.status == "fail" and not why_not_waived(test, result):
            item = next(tolerated(project, test, result.failures or 0))
            yield result, waiver_for(project, project.nodes[item.node], [item], _REASON, expires, result.failures)


def why_not_waived(test: Node, result: NodeResult) -> str | None:
    """Why a test that did not pass gets no waiver. None if it gets one, or needs none."""
    if result.status == "skipped":
        return "did not run"
    if result.status == "error":
        return "could not run, so no number of rows can be waived"
    if result.status != "fail":
        return None
    if test.kind == "unit_test" or not (tested_by(test) and result.failures):
        return "failed, but not on rows of a model or a source, so it cannot be waived"
    if is_cut_off(test, result.failures):
        return "failed on as many rows as its `limit`, so their number is not known"
    return None
