from datetime import date

import pytest
from click.testing import CliRunner

from gov_assets.cli.main import gov
from gov_assets.dbt.invoke import Dbt
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Identity
from gov_assets.settings.baseline_file import read_baseline, render_baseline
from gov_assets.settings.config_file import find_config
from gov_assets.workspace.settings import load_settings
from tests.support.projects import tiny

# Version 1 as it was released. Every later release has to read this text.
VERSION_1 = """\
version: 1
authorization: {default: allow}
policy_tags:
  names: {pii: "projects/${PROJECT}/locations/us/taxonomies/1/policyTags/2", secret: "projects/p/x"}
  precedence: [secret, pii]
  repair: true
destinations:
  dev: [{database: "acme-dev", schema: "dbt_.*"}]
severity: {missing-contract: off}
waivers:
  - {code: unauthorized-reference, node: old, related: revenue, reason: "Déménagement", expires: 2027-03-31}
schedule: {cron: "0 6 * * *", timezone: Europe/Paris}
tests: {remember_failures: false}
alerts:
  default: ["${DATA_TEAM_URL}"]
  routes: [{match: {group: sales}, to: ["${SALES_URL}", owner]}]
  repeat_after: 24h
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "governance.yml").write_bytes(text.encode(encoding))
    return load_settings(tmp_path / "governance.yml", {"PROJECT": "acme"}).config


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_version_1_opens_whole_however_it_is_saved(tmp_path, encoding, newline):
    config = load(tmp_path, VERSION_1.replace("\n", newline), encoding)

    assert config.authorization.default == "allow"
    assert config.policy_tags.names["pii"].startswith("projects/acme/")
    assert config.destinations["dev"][0].schema == "dbt_.*"
    assert config.severity == {"missing-contract": "off"}
    assert (config.waivers[0].reason, config.waivers[0].expires) == ("Déménagement", date(2027, 3, 31))
    assert config.schedule.timezone == "Europe/Paris"
    assert not config.tests.remember_failures
    assert config.alerts.default == ("${DATA_TEAM_URL}",)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "waivers:\nalerts:\n"])
def test_an_empty_file_or_section_is_the_default(tmp_path, text):
    assert load(tmp_path, text) == Config()


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("alerts: {default: https://a/one, https://a/two}", ":1: alerts: a URL stands where a key should."),
        ("\nautorization: {}", ":2: autorization: unknown key. Did you mean 'authorization'?"),
        ("authorization:\n  default: maybe", ":2: authorization.default: 'maybe' is not one of allow, deny"),
        ("severity:\n  missing-contrat: warn", "Did you mean 'missing-contract'?"),
        (
            "waivers:\n  - {code: stale-source, node: a, expires: 2027-01-01}",
            ":2: waivers[0]: this needs the key `reason`",
        ),
        ("waivers:\n  - {code: stale-source, node: a, reason: ' ', expires: 2027-01-01}", "needs a reason"),
        ("waivers:\n  - {code: stale-source, node: a, reason: b, expires: 1/2/2027}", "YYYY-MM-DD"),
        ("waivers:\n  - {code: stale-source, node: a, reason: b, expires: 2027-02-30}", ":2: "),
        ("destinations:\n  dev:\n    - schema: '('", ":3: destinations.dev[0]: '(' is no regular expression"),
        ("policy_tags:\n  names:\n    pii: ${UNSET}", ":3: policy_tags.names.pii: the environment variable UNSET"),
        ("policy_tags: {precedence: [pii]}", "not in names"),
        ("schedule:\n  cron: every day", "is no cron expression"),
        ("schedule:\n  timezone: Mars/Olympus", "is no time zone"),
        ("waivers: []\nwaivers: []", ":2: the key 'waivers' is there twice"),
        ("version: 2", "Upgrade gov_assets"),
        ("- a list", "Expected a mapping"),
        ("alerts:\n  default: [json://user:hunter2@host\n", "not valid YAML"),
        ("a: " + "[" * 150 + "]" * 150, "nested over 100 levels"),
        ("a: &a [*a]", "expands to over"),
        (LAUGHS, "expands to over"),
        ("mode:\xa0warn\npublish: tested", "Line 1 has a no-break space (U+00A0)"),
        ("authorization:\xa0\n  default: allow", "Line 1 has a no-break space"),
        ("version: 1\nmode:\xa0warn", "Line 2 has a no-break space"),
        ("version: 1\r\nmode: warn\u202f\r\n", "Line 2 has a narrow no-break space (U+202F)"),
        ("authorization:\n  default:\xa0allow", "Line 2 has a no-break space"),
        ("authorization: {default:\xa0allow}", "has a no-break space"),
        ("authorization:\n\xa0\xa0default: allow", ":2: this line has a no-break space"),
        ("waivers:\n  -\xa0code: stale-source\n    node: a", "has a no-break space"),
        ("destinations:\n  dev\u200b: []", ":2: this line has a zero width space (U+200B)"),
        ("policy_tags: {from_meta: [a,\u3000b]}", ":1: this line has an ideographic space"),
    ],
)
def test_a_bad_file_names_cause_and_place(tmp_path, text, says):
    with pytest.raises(GovError, match=r"governance\.yml:\d+") as refusal:
        load(tmp_path, text)

    assert says in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_no_break_space_is_fine_in_a_text(tmp_path):
    waiver = "waivers:\n  - code: stale-source\n    node: a\n    reason: Panne\xa0! Voir\xa0\n    expires: 2027-01-01"

    assert load(tmp_path, waiver).waivers[0].reason == "Panne\xa0! Voir\xa0"


@pytest.mark.parametrize("name", ["models/schema.yml", "dbt_packages/vendor/models/deep/s.yaml", "selectors.yml"])
@pytest.mark.parametrize("command", ["check --offline", "check --offline --no-cache", "adopt --offline"])
def test_yaml_that_expands_without_end_is_refused_before_dbt_starts(tmp_path, monkeypatch, name, command):
    tiny(tmp_path, {"dbt_packages/vendor/dbt_project.yml": "name: vendor", name: LAUGHS})
    monkeypatch.setattr(Dbt, "_start", lambda *_: pytest.fail("dbt was started"))

    done = CliRunner().invoke(gov, [*command.split(), "--project-dir", str(tmp_path)], catch_exceptions=False)

    assert done.exit_code == 2
    assert f"{name}:21: YAML expands to over" in done.stderr


def test_the_file_is_found_under_another_case_or_ending(tmp_path):
    (tmp_path / "Governance.YAML").touch()

    assert find_config(tmp_path) == tmp_path / "Governance.YAML"


def test_baseline_version_1_opens_and_is_written_sorted(tmp_path):
    text = '{\n  "version": 1,\n  "entries": [\n    {"code": "a", "node": "é"},\n'
    text += '    {"code": "b", "node": "n", "column": "c", "related": "r"}\n  ]\n}\n'
    (tmp_path / "b.json").write_text(text, encoding="utf-8-sig", newline="\r\n")

    entries = read_baseline(tmp_path / "b.json")

    assert entries == {Identity("a", "é", "", ""), Identity("b", "n", "c", "r")}
    assert render_baseline(entries) == text


@pytest.mark.parametrize(
    ("text", "says"), [("{\n<<<<", ":2: "), ('{"version": 2}', "Upgrade"), ("[]", "cannot be read")]
)
def test_a_bad_baseline_is_an_error_and_not_an_empty_one(tmp_path, text, says):
    (tmp_path / "b.json").write_text(text)

    with pytest.raises(GovError, match=says):
        read_baseline(tmp_path / "b.json")
