"""The gate's findings as results of its asset checks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from dagster import AssetCheckKey, AssetCheckResult, AssetCheckSeverity, MetadataValue

from gov_assets.gate.events import NodeVerdict
from gov_assets.model.finding import POLICY_TAG_PARITY, SOURCE_FRESHNESS, Report, Skipped
from gov_assets.orchestration.defining.specs import Specs, gate_check
from gov_assets.report import markdown


def check_result(
    key: AssetCheckKey, passed: bool, only_warns: bool, metadata: dict[str, Any], description: str | None = None
) -> AssetCheckResult:
    return AssetCheckResult(
        passed=passed,
        asset_key=key.asset_key,
        check_name=key.name,
        severity=AssetCheckSeverity.WARN if only_warns and not passed else AssetCheckSeverity.ERROR,
        metadata=metadata,
        description=description,
    )


def gate_result(
    key: AssetCheckKey, verdicts: Sequence[NodeVerdict], not_built: str | None, skipped: Sequence[Skipped]
) -> AssetCheckResult | None:
    """A check that was not evaluated gets no result, rather than a green one. Several sources may share one key."""
    name = gate_check(key)
    reports = [*(verdict.report for verdict in verdicts), Report(skipped=tuple(skipped))]
    report = Report(
        findings=tuple(item for part in reports for item in part.findings if item.check == name),
        waived=tuple(item for part in reports for item in part.waived if item.check == name),
        skipped=tuple(dict.fromkeys(entry for part in reports for entry in part.skipped if entry.check == name)),
    )
    if not report.findings and not all(name in verdict.answered for verdict in verdicts):
        return None
    metadata = _report_metadata(report) | _details(name, verdicts[0]) | ({"not_built": not_built} if not_built else {})
    # The UI shows a description at once, and metadata after a click.
    table = markdown.findings_for_narrow_pane(report.findings) or None
    return check_result(key, not report.findings, not report.errors, metadata, table)


class SharedChecks:
    """dbt names `n > 0` and `n < 0` alike, so several tests can be one check. Its result is the worst of theirs."""

    def __init__(self, specs: Specs) -> None:
        sizes = Counter(specs.check_by_test.values())
        self._sizes = {(key.asset_key, key.name): size for key, size in sizes.items() if size > 1}
        self._kept: dict[Any, list[AssetCheckResult]] = {}

    def keeps(self, result: AssetCheckResult) -> bool:
        key: Any = result.asset_key, result.check_name
        if key in self._sizes:
            self._kept.setdefault(key, []).append(result)
        return key in self._sizes

    def results(self) -> Iterator[AssetCheckResult]:
        for key, kept in self._kept.items():
            worst = max(kept, key=lambda result: (not result.passed, result.severity == AssetCheckSeverity.ERROR))
            if not worst.passed or len(kept) >= self._sizes[key]:
                yield worst


def age_of(verdict: NodeVerdict) -> dict[str, Any]:
    measured = verdict.measurement
    if measured is None or measured.age_seconds is None or measured.loaded_time is None:
        return {}
    return {"loaded_at": measured.loaded_at, "age_hours": round(measured.age_seconds / 3600, 2)}


def _details(check: str, verdict: NodeVerdict) -> dict[str, Any]:
    if check == SOURCE_FRESHNESS:
        return age_of(verdict)
    if check == POLICY_TAG_PARITY and verdict.declassified:
        return {"declassified": MetadataValue.md(markdown.table(("Column", "Reason"), verdict.declassified))}
    return {}


def _report_metadata(report: Report) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    if report.findings:
        metadata["findings"] = MetadataValue.md(markdown.findings_table(report.findings))
    if report.waived:
        metadata["waived"] = MetadataValue.md(markdown.waived_table(report.waived))
    if report.skipped:
        metadata["not_evaluated"] = "; ".join(f"{entry.what}: {entry.reason}" for entry in report.skipped)
    return metadata | {"report": MetadataValue.json(msgspec.json.decode(msgspec.json.encode(report)))}
