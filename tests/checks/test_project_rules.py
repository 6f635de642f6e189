"""A team's own rules, audit flags with a severity, and `mode: warn`."""

import json
import os
import textwrap

import pytest
import yaml

from gov_assets import GovError
from gov_assets.model.finding import Identity
from gov_assets.model.project import Group
from gov_assets.report.formats import FORMATS, render
from gov_assets.workspace.settings import load_settings
from tests.support.engines import gov_dbt
from tests.support.factories import PII, column, data_test, model, project, source
from tests.support.gating import Build
from tests.support.judging import ALLOW, brief, judged
from tests.support.projects import tiny
from tests.support.receivers import Webhook

RETENTION = """
from gov_assets import rule

@rule("missing-retention")
def retention(node):
    "Every table says how long it is kept."
    if node.kind == "model" and "retention" not in node.meta:
        yield f"{node.name} has no meta.retention."
"""
GRAPH = project(model("kept", "select 1", meta={"retention": 7}), model("loose", "select 1"))
WAIVER = {"code": "missing-retention", "node": "loose", "reason": "Later.", "expires": "2999-01-01"}


def load(folder, code=RETENTION, **settings):
    (folder / "team.py").write_bytes(code if isinstance(code, bytes) else textwrap.dedent(code).encode())
    (folder / "governance.yml").write_text(yaml.safe_dump(ALLOW | {"rules": ["team.py"]} | settings))
    return load_settings(folder / "governance.yml")


def judged_by(folder, code=RETENTION, graph=GRAPH, baseline=frozenset(), **settings):
    return judged(
        graph, ALLOW | {"rules": ["team.py"]} | settings, baseline=baseline, rules=load(folder, code, **settings).rules
    )


def test_a_rule_gives_findings_in_every_format_with_its_docstring(tmp_path):
    report = judged_by(tmp_path)

    (found,) = report.findings
    assert (found.code, found.check, found.node) == ("missing-retention", "project_rules", "model.shop.loose")
    assert all("loose has no meta" in render(report, name).replace("\\", "") for name in FORMATS)
    (described,) = json.loads(render(report, "sarif"))["runs"][0]["tool"]["driver"]["rules"]
    assert described["shortDescription"]["text"] == found.help == "Every table says how long it is kept."


def test_what_a_rule_prints_stays_out_of_the_report(tmp_path, capsys):
    judged_by(tmp_path, RETENTION + "        print('judging')\nprint('loading')\n")

    assert capsys.readouterr() == ("", "loading\njudging\n")


def test_a_rule_has_waivers_the_baseline_and_a_severity(tmp_path):
    known = frozenset({Identity("missing-retention", "model.shop.loose", "", "")})

    assert judged_by(tmp_path, waivers=[WAIVER]).findings == judged_by(tmp_path, baseline=known).findings == ()
    assert brief(judged_by(tmp_path, severity={"missing-retention": "warn"}).findings) == [
        "warn missing-retention loose"
    ]
    assert "warn unused-waiver kept" in brief(judged_by(tmp_path, waivers=[WAIVER | {"node": "kept"}]).findings)


def test_a_rule_sees_a_read_only_view_with_inherited_tags(tmp_path):
    code = """
        from gov_assets import rule

        @rule("shown", severity="warn")
        def shown(node):
            if node.name == "people":
                (column,) = node.columns
                yield repr((node.id, node.path, node.tags, node.group, node.owners, node.access, node.materialized))
                yield repr((column.name, column.data_type, column.description, dict(column.meta), column.policy_tags))
                yield repr(([parent.name for parent in node.parents], [child.kind for child in node.children]))

        @rule("meddling")
        def meddling(node):
            if node.name == "users":
                node.meta["authorize"] = "*"
    """
    people = model(
        "people",
        "select email as mail from db.raw.users",
        reads=["users"],
        materialized="view",
        group="hr",
        access="private",
        tags=("daily",),
        columns=[column("mail", "string", meta={"a": 1})],
    )
    graph = project(
        source("users", columns=[column("email", tag=PII)]),
        people,
        data_test("t", "people"),
        groups={"hr": Group("hr", "HR", ("hr@example.com",))},
    )

    meddling, shown = judged_by(tmp_path, code, graph).findings

    assert (meddling.code, meddling.node) == ("invalid-rule", "source.shop.raw.users")
    assert shown.message.splitlines() == [
        "('model.shop.people', 'models/people.sql', ('daily',), 'hr', ('hr@example.com',), 'private', 'view')",
        f"('mail', 'string', '', {{'a': 1}}, ('{PII}',))",
        "(['users'], ['test'])",
    ]


def test_a_rule_on_inherited_tags_is_not_judged_before_the_sql_is_known(tmp_path):
    code = """
        from gov_assets import rule

        @rule("untagged-mail")
        def mail(node):
            yield from (column.name for column in node.columns if not column.policy_tags)
    """
    views = {"materialized": "view", "columns": ["mail"]}
    graph = project(
        source("users", columns=[column("email", tag=PII)]),
        model("inherits", "select email as mail from db.raw.users", reads=["users"], **views),
        model("bare", "select 'a' as mail", **views),
    )

    build = Build(graph, config=ALLOW | {"rules": ["team.py"]}, rules=load(tmp_path, code).rules)

    assert (build.built, build.held) == ({"inherits"}, {"bare": "bare"})


@pytest.mark.parametrize(
    ("body", "says", "line"),
    [("1 / 0", "ZeroDivisionError", 6), ("exit(0)", "SystemExit", 6), ("return [7]", "yields text", 3)],
)
def test_a_rule_that_raises_is_an_error_on_the_node_with_the_rules_place(tmp_path, body, says, line):
    code = (
        f"from gov_assets import rule\n\n@rule('odd', 'warn')\ndef "
        f"odd(node):\n    if node.name == 'loose':\n        {body}\n"
    )

    (found,) = judged_by(tmp_path, code).findings

    assert brief([found]) == ["error invalid-rule loose"]
    assert (found.check, found.path, found.line) == ("project_rules", str(tmp_path / "team.py"), line)
    assert says in found.message


@pytest.mark.parametrize(
    ("code", "settings", "says"),
    [
        (
            RETENTION,
            {"rules": ["team.py", "absent.py"]},
            r"governance\.yml:5: rules\[1\]: there is no file or module 'absent.py'",
        ),
        (RETENTION, {"rules": ["no.such.module"]}, r"governance\.yml:\d+: .*no file or module"),
        ("x = 1\n", {}, "has no @rule function"),
        ("x = 1\ndef (:\n", {}, r"team\.py:2: this is not valid Python"),
        ("\nimport nothing_like_this\n", {}, r"team\.py:2: ModuleNotFoundError"),
        (RETENTION * 2, {}, r"team\.py:12: the rule at .*team\.py:4 has the code"),
        (
            RETENTION.replace("missing-retention", "stale-source"),
            {},
            r"team\.py:4: 'stale-source' is a code of gov_assets",
        ),
        (RETENTION.replace("missing-retention", "missing-owner"), {}, "is a code of gov_assets"),
        (RETENTION.replace('("missing-retention")', ""), {}, r"team\.py:4: a rule needs a code"),
        (RETENTION.replace('retention")', 'retention", "fatal")'), {}, r"team\.py:4: the severity"),
        (RETENTION, {"severity": {"missing-retension": "warn"}}, "Did you mean 'missing-retention'"),
        (RETENTION, {"mode": "audit"}, "is not one of enforce, warn"),
    ],
)
def test_bad_input_names_its_place(tmp_path, code, settings, says):
    with pytest.raises(GovError, match=says):
        load(tmp_path, code, **settings)


@pytest.mark.parametrize("name", ["team.py", "team"])
def test_no_cache_hides_an_edit_also_of_a_helper_with_the_same_size_and_time(tmp_path, name):
    code = (
        "\ufefffrom gov_assets import rule\r\nfrom team_words import WORD\r\n@rule(WORD)\r\ndef é(node): pass\r\n"
    ).encode()
    for word in ("first", "other"):
        (tmp_path / "team_words.py").write_text(f"WORD = '{word}'")
        os.utime(tmp_path / "team_words.py", (1e9, 1e9))

        assert [rule.code for rule in load(tmp_path, code, rules=[name]).rules] == [word]


def test_an_audit_flag_with_a_severity_is_a_finding_that_holds():
    owned = {"groups": {"sales": Group("sales", "Sales", ("sales@shop.io",))}}
    graph = project(model("owned", "select 1", group="sales"), model("orphan", "select 1"), source("raw"), **owned)
    config = ALLOW | {"severity": {"missing-owner": "error", "missing-freshness": "warn", "missing-grants": "off"}}

    assert brief(judged(graph, config).findings) == ["error missing-owner orphan", "warn missing-freshness raw.raw"]
    assert Build(graph, config=config).held == {"orphan": "orphan"}
    assert judged(graph).findings == ()


def test_a_flag_about_a_models_readers_holds_it_before_they_run():
    keyed = model("reader", "select id, count(*) n from db.main.base group by id", reads=["base"])
    graph = project(model("base", "select 1 as id"), data_test("unique", "base", severity="warn", column="id"), keyed)

    assert Build(graph, config=ALLOW | {"severity": {"warn-test-on-key": "error"}}).held == {
        "base": "base",
        "reader": "base",
    }


@pytest.mark.slow
def test_a_rule_holds_its_model_by_every_way_in_and_in_warn_mode_nothing_is_held(tmp_path):
    kept = "{{ config(meta={'retention': 7}) }} "
    files = {
        "team.py": RETENTION,
        "models/kept.sql": kept + "select 1 as id",
        "models/loose.sql": "select 1 as id",
        "models/child.sql": kept + "select * from {{ ref('loose') }}",
    }
    with Webhook() as hook:
        routes = {"routes": [{"match": {"check": "project_rules", "code": "missing-retention"}, "to": hook.url}]}
        project = tiny(tmp_path, files, {"rules": ["team.py"], "alerts": routes})

        by_hand, in_dagster, built = gov_dbt(project, "run", logs_sql=True), project.run(), project.gov("build")
        assert (by_hand.status, in_dagster.success, built.returncode, project.tables()) == (1, False, 1, {"kept"})
        assert by_hand.sent_by("loose") == []
        assert (in_dagster.red, in_dagster.checks["kept", "project_rules"].passed) == (
            {("loose", "project_rules")},
            True,
        )

        project.write({"governance.yml": ALLOW | {"rules": ["team.py"], "alerts": routes, "mode": "warn"}})
        warned = project.gov("build", "--alert")

    assert (warned.returncode, project.tables()) == (0, {"kept", "loose", "child"})
    assert "Enforcing would have held 2 nodes.\nFor loose: child, loose." in warned.stdout
    (message,) = hook.received
    assert [(alert["code"], alert["severity"]) for alert in message["findings"]] == [("missing-retention", "warn")]
