"""SARIF 2.1.0, for code scanning."""

import hashlib
import json
import re
from typing import Any
from urllib.parse import quote

from gov_assets.checks.catalog import CODES
from gov_assets.model.finding import Finding, Report, Waived
from gov_assets.report.wording import skipped_sentence, waived_because


def render(report: Report) -> str:
    found = (*report.findings, *report.waived)
    # The help of a team's own rule is its docstring.
    summaries = {
        item.code: CODES[item.code].summary if item.code in CODES else item.help or item.code for item in found
    }
    rules = [{"id": code, "shortDescription": {"text": summaries[code]}} for code in sorted(summaries)]
    notes = [{"level": "note", "message": _message(f"Skipped {skipped_sentence(entry)}")} for entry in report.skipped]
    run = {
        "tool": {"driver": {"name": "gov_assets", "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "results": [_result(item) for item in found],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def _result(item: Finding) -> dict[str, Any]:
    # Code scanning refuses a result without a file, and a deleted model has none.
    place = {
        "artifactLocation": {"uri": quote(item.path or "dbt_project.yml")},
        "region": {"startLine": item.line or 1},
    }
    result = {
        "ruleId": item.code,
        "level": "error" if item.severity == "error" else "warning",
        "message": _message(f"{item.message}\nhelp: {item.help}"),
        "locations": [{"physicalLocation": place, "logicalLocations": [{"fullyQualifiedName": item.node}]}],
        "partialFingerprints": {"identity/v1": hashlib.sha256(json.dumps(item.identity).encode()).hexdigest()},
    }
    if isinstance(item, Waived):
        result["suppressions"] = [{"kind": "external", "justification": waived_because(item)}]
    return result


def _message(text: str) -> dict[str, str]:
    """Even plain text in SARIF has links, `[text](target)`, and placeholders, `{0}`."""
    return {"text": re.sub(r"\{\d+\}", r"{\g<0>}", re.sub(r"[\[\]]", r"\\\g<0>", text))}
