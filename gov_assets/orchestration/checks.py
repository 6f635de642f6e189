"""The gate's findings as results of its asset checks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from dagster import AssetCheckKey, AssetCheckResult, AssetCheckSeverity, MetadataValue

from gov_assets.gate.outcome import Outcome
from gov_assets.model.finding import POLICY_TAG_PARITY, SOURCE_FRESHNESS, Finding, Report, Waived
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


class GateChecks:
    def __init__(self, outcome: Outcome, held_because: Mapping[str, str]) -> None:
        self._outcome = outcome
        self._project = outcome.project
        self._held_because = held_because
        self._evaluated = outcome.evaluated()
        self._skipped = [(entry, frozenset(entry.nodes)) for entry in outcome.report.skipped]
        self._found: dict[tuple[str, str], list[Finding]] = {}
        for item in (*outcome.report.findings, *outcome.report.waived):
            for shown_on in self._assets_showing(item.node):
                self._found.setdefault((shown_on, item.check), []).append(item)

    def results(self, nodes_by_check: Mapping[AssetCheckKey, Sequence[str]]) -> Iterator[AssetCheckResult]:
        for key, node_ids in nodes_by_check.items():
            report = self._report(key.name, node_ids)
            # A check that was not evaluated gets no result, rather than a green one.
            if report.findings or self._evaluated[key.name].issuperset(node_ids):
                # The UI shows a description at once, and metadata after a click.
                table = markdown.findings_for_narrow_pane(report.findings) or None
                metadata = _report_metadata(report) | self._details(key.name, node_ids[0])
                yield check_result(key, not report.findings, not report.errors, metadata, table)

    def _report(self, check: str, node_ids: Sequence[str]) -> Report:
        items = [item for node_id in node_ids for item in self._found.get((node_id, check), ())]
        return Report(
            findings=tuple(item for item in items if not isinstance(item, Waived)),
            waived=tuple(item for item in items if isinstance(item, Waived)),
            skipped=tuple(
                msgspec.structs.replace(entry, nodes=())
                for entry, nodes in self._skipped
                if entry.check == check and (not nodes or nodes.intersection(node_ids))
            ),
        )

    def _assets_showing(self, node_id: str) -> Sequence[str]:
        """An ephemeral model and a test are no assets, so their findings show on the nearest that are."""
        project = self._project
        node = project.nodes.get(node_id)
        if node and node.is_ephemeral:
            return [child for child in project.with_descendants([node_id]) if node_id in project.inlined_parents(child)]
        if node and node.test:
            return [node.test.attached_to] if node.test.attached_to else node.parents
        return [node_id]

    def _details(self, check: str, node_id: str) -> dict[str, Any]:
        details: dict[str, Any] = {"not_built": self._held_because[node_id]} if node_id in self._held_because else {}
        measured = (self._outcome.facts.freshness or {}).get(node_id)
        if check == SOURCE_FRESHNESS and measured and measured.age_seconds is not None:
            details |= {"loaded_at": measured.loaded_at, "age_hours": round(measured.age_seconds / 3600, 2)}
        if check == POLICY_TAG_PARITY and (rows := self._declassified(node_id)):
            details["declassified"] = MetadataValue.md(markdown.table(("Column", "Reason"), rows))
        return details

    def _declassified(self, node_id: str) -> list[tuple[str, str]]:
        nodes = self._project.nodes
        inlined = (parent for parent in sorted(self._project.inlined_parents(node_id)) if nodes[parent].is_ephemeral)
        return [
            (f"{node.label}.{column.name}", str(reason))
            for node in map(nodes.__getitem__, (node_id, *inlined))
            for column in node.columns
            if (reason := column.meta_value("declassified"))
        ]


def _report_metadata(report: Report) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    if report.findings:
        metadata["findings"] = MetadataValue.md(markdown.findings_table(report.findings))
    if report.waived:
        metadata["waived"] = MetadataValue.md(markdown.waived_table(report.waived))
    if report.skipped:
        metadata["not_evaluated"] = "; ".join(f"{entry.what}: {entry.reason}" for entry in report.skipped)
    return metadata | {"report": MetadataValue.json(msgspec.json.decode(msgspec.json.encode(report)))}
