"""sarif-2.1.0.schema.json is the OASIS SARIF committee's schema (2.1.0-rtm.5), with its white space removed."""

import json
from pathlib import Path

import jsonschema
import pytest
from markdown_it import MarkdownIt

from gov_assets.checks.catalog import CODES
from gov_assets.model.finding import Finding, Report, Skipped, Waived
from gov_assets.report.formats import FORMATS, render
from gov_assets.report.markdown import escape

HOSTILE = "a|b *c* __d__ <img src=x> [e](http://f.example) `g` @team {0}\n"
HOSTILE += "::error::h\r\n  ::stop-commands::i ##[j]\x1b[2J 50%0A"
FIELDS = {"code": "unauthorized-reference", "check": "authorization", "severity": "error", "node": "model.shop.report"}
PLAIN = Report(findings=(Finding(**FIELDS, path="models/report.sql", line=3, message="No.", help="ask."),))
NASTY = Report(
    findings=(Finding(**FIELDS, path="models/a b,c::d\n.sql", line=3, message=HOSTILE, help=HOSTILE),),
    waived=(Waived(**FIELDS, message=HOSTILE, reason=HOSTILE, expires="2027-01-01"),),
    skipped=(Skipped(check="authorization", what=HOSTILE, reason=HOSTILE),),
)


def test_json_version_1():
    finding = FIELDS | {"related": None, "column": None, "path": "models/report.sql", "line": 3}

    assert json.loads(render(PLAIN, "json")) == {
        "version": 1,
        "findings": [finding | {"message": "No.", "help": "ask."}],
        "waived": [],
        "skipped": [],
    }


@pytest.mark.parametrize(
    ("format", "place"),
    [
        ("text", "error[unauthorized-reference] models/report.sql:3\n  No.\n  help: ask."),
        ("github", "::error file=models/report.sql,line=3,title=unauthorized-reference::No."),
        ("markdown", "| models/report.sql:3 |"),
        ("sarif", '"startLine": 3'),
    ],
)
def test_each_format_points_at_the_line(format, place):
    assert place in render(PLAIN, format)


@pytest.mark.parametrize("report", [Report(), PLAIN, NASTY])
def test_sarif_validates_against_its_schema(report):
    schema = json.loads(Path(__file__).with_name("sarif-2.1.0.schema.json").read_text(encoding="utf-8"))
    log = json.loads(render(report, "sarif"))

    jsonschema.validate(log, schema)
    assert len(log["runs"][0]["results"]) == len(report.findings) + len(report.waived)
    assert "[e](" not in "".join(result["message"]["text"] for result in log["runs"][0]["results"])


def test_hostile_text_stays_text_in_markdown():
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render(NASTY, "markdown"))
    inline = [child for token in tokens for child in token.children or ()]

    assert {child.type for child in inline} == {"text"}
    assert sum(token.type == "td_open" for token in tokens) == 8
    assert any(child.content.startswith("a|b *c* __d__ <img src=x> [e](http://f.example) `g`") for child in inline)
    assert not any("@team" in child.content for child in inline)


@pytest.mark.parametrize("address", ["ann_lee+dbt@shop.example", "a@www.shop.example"])
def test_an_address_can_be_copied_from_markdown(address):
    assert MarkdownIt("commonmark").renderInline(escape(f"ask {address}.")) == f"ask {address}."


@pytest.mark.parametrize("format", FORMATS)
def test_hostile_text_gives_no_command_to_a_runner_or_a_terminal(format):
    output = render(NASTY, format)
    commands = [line.split(" ")[0] for line in output.splitlines() if line.lstrip().startswith("::")]

    assert commands == (["::error", "::notice", "::notice"] if format == "github" else [])
    assert "\x1b" not in output


def test_every_code_is_in_the_reference():
    reference = "".join((Path(__file__).parents[2] / "docs" / page).read_text() for page in ("rules.md", "review.md"))

    assert [code for code in CODES if f"`{code}`" not in reference] == []
