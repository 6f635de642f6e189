"""What dbt reports: run_results.json, sources.json, and its refusal of a contract."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from gov_assets.model.table import Measurement

# Of the folders in which gov_assets runs dbt.
SCRATCH_PREFIX = "gov-dbt-"
BUILT = frozenset({"success", "warn", "no-op", "reused"})
_REFUSED = "This model has an enforced contract"
_ROW = re.compile(r"^\s*\|(.*)\|(.*)\|(.*)\|\s*(?:data type mismatch|missing in \w+)\s*\|", re.MULTILINE)


class NodeResult(msgspec.Struct, frozen=True):
    unique_id: str
    status: str
    message: str | None = None
    failures: int | None = None
    execution_time: float | None = None
    compiled_code: str | None = None
    # The gate adds these two to a test that has not passed: what readers see, and whether the run was told to pass it.
    what_is_live: str | None = None
    is_allowed_failure: bool = False
    # As in `TestResult`.
    unpublished: str | None = None
    live_failures: int | None = None
    fails_live_at_zero: bool = False


class _SourceResult(msgspec.Struct):
    unique_id: str
    status: str
    max_loaded_at: str | None = None
    max_loaded_at_time_ago_in_s: float | None = None
    error: str | None = None


class _RunResults(msgspec.Struct):
    results: list[NodeResult]


class _Sources(msgspec.Struct):
    results: list[_SourceResult]


Artifact = TypeVar("Artifact")


def _decoded(path: Path, kind: type[Artifact]) -> Artifact | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError):
        return None


def read_run_results(path: Path) -> list[NodeResult] | None:
    """None where dbt did not get as far as writing them. Statuses come in either letter case."""
    return _results(_decoded(path, _RunResults))


def decode_run_results(data: bytes) -> list[NodeResult] | None:
    try:
        return _results(msgspec.json.decode(data, type=_RunResults))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _results(written: _RunResults | None) -> list[NodeResult] | None:
    if written is None:
        return None
    return [msgspec.structs.replace(result, status=result.status.lower()) for result in written.results]


def read_freshness(path: Path) -> dict[str, Measurement]:
    """A source whose query failed is absent."""
    written = _decoded(path, _Sources)
    return {result.unique_id: _measurement(result) for result in (written.results if written else ())}


def _measurement(result: _SourceResult) -> Measurement:
    for status in ("pass", "warn", "error"):
        if result.status.lower() == status and result.max_loaded_at_time_ago_in_s is not None:
            return Measurement(status, result.max_loaded_at_time_ago_in_s, result.max_loaded_at)
    return Measurement("unmeasured", reason=result.error or f"dbt reported '{result.status}'")


def without_scratch_files(message: str) -> str:
    """dbt names a node's compiled file, which goes with the scratch folder when the run ends."""
    return re.sub(rf"\s*compiled code at .*{SCRATCH_PREFIX}.*", "", message)


def contract_refusals(message: str) -> Iterator[tuple[str | None, str, str]]:
    """Column, its type in SQL and its type in YAML; a type is empty where the column is absent."""
    if _REFUSED in message:
        rows = [
            (column.strip(), selected.strip(), declared.strip()) for column, selected, declared in _ROW.findall(message)
        ]
        yield from rows or [(None, "", "")]
