import pytest
from codeowners import CodeOwners
from hypothesis import given
from hypothesis import strategies as st

from gov_assets.adopt.owners.block import problems, warnings, with_block
from gov_assets.adopt.owners.file import OwnersFile, pattern_for
from gov_assets.adopt.owners.ownership import ownership
from gov_assets.model.config import CodeownersConfig, Config
from gov_assets.model.errors import GovError
from gov_assets.model.project import Group
from tests.support.factories import model, project, source

TEAMS = {"finance": "@acme/finance", "sales": ("@acme/sales",)}
SHOP = project(
    model("revenue", group="finance", path="models/finance/revenue.sql", yaml_path="models/finance/_models.yml"),
    model("margin", group="finance", path="models/mixed/margin.sql", yaml_path="models/mixed/both.yml"),
    model("leads", group="sales", path="models/mixed/new leads.sql", yaml_path="models/mixed/both.yml"),
    model("dates", authorize="*", path="models/mixed/dates.sql"),
    source("users"),
    groups={name: Group(name, path="models/groups.yml") for name in TEAMS},
)


class Repository:
    def __init__(self, folder):
        self.folder, self.root = folder, folder / "dbt"
        self.root.mkdir()
        (self.root / "dbt_project.yml").write_text("name: shop\nmacro-paths: [lib]\n")
        (self.root / "packages.yml").write_text("packages: [{local: ../shared}]\n")

    def owned(self, governance="@acme/platform", groups=TEAMS):
        config = Config(codeowners=CodeownersConfig(groups, governance))
        return ownership(SHOP, config, self.root, self.folder, None)

    def written(self, text=""):
        return with_block(text, "CODEOWNERS", "shop", "dbt", self.owned())

    def problems(self, text):
        return problems(text, "CODEOWNERS", self.folder, self.owned())


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def owners_of(text, path):
    return " ".join(name for _, name in CodeOwners(text).of(path))


@pytest.mark.parametrize(
    ("path", "owners"),
    [
        ("dbt/models/finance/revenue.sql", "@acme/finance"),
        ("dbt/models/finance/added_later.yml", "@acme/finance"),
        ("dbt/models/mixed/new leads.sql", "@acme/sales"),
        ("dbt/models/mixed/both.yml", "@acme/finance @acme/sales"),
        ("dbt/models/mixed/dates.sql", ""),
        ("README.md", ""),
        *(
            (path, "@acme/platform")
            for path in [
                *("dbt/dbt_project.yml", "dbt/governance.yml", "dbt/governance-baseline.json", "dbt/packages.yml"),
                *("dbt/lib/any.sql", "dbt/tests/generic/any.sql", "shared/macros/any.sql", "dbt/models/groups.yml"),
                *("dbt/models/sources.yml", ".github/workflows/ci.yml", ".github/CODEOWNERS", "docs/CODEOWNERS"),
            ]
        ),
    ],
)
def test_each_file_gets_its_owner(repository, path, owners):
    assert owners_of(repository.written(), path) == owners


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_rest_of_the_file_stays_and_a_second_run_changes_nothing(repository, newline):
    before = f"# équipe{newline}* @acme/all"
    first = repository.written(before) + f"/docs/*.md @acme/writers{newline}"

    assert first.startswith(before + newline * 2 + "# BEGIN")
    assert first.count("\n") == first.count(newline)
    assert repository.written(first) == first
    assert repository.written(spaced := first.replace(newline, " \n")) == spaced
    assert repository.written(first.replace("@acme/finance", "@intruder")) == first
    assert owners_of(first, "dbt/models/sources.yml") == "@acme/all"
    assert repository.problems(first) == []


@pytest.mark.parametrize(
    ("line", "taken"),
    [
        ("revenue.sql @acme/other", "dbt/models/finance/revenue.sql to @acme/other"),
        ("/dbt/models/finance/ @acme/finance @acme/other", "to @acme/finance @acme/other"),
        ("/dbt/governance.yml", "dbt/governance.yml to nobody"),
        ("sources.yml # @acme/platform", "dbt/models/sources.yml to nobody"),
        ("/dbt/lib/**/*.sql @acme/other", "dbt/lib/*.sql"),
        ("CODEOWNERS @acme/other", ".github/CODEOWNERS"),
    ],
)
def test_a_later_line_that_takes_a_file_away_is_named(repository, line, taken):
    text = f"{repository.written()}{line}\n"

    [problem] = repository.problems(text)

    assert problem.startswith(f"CODEOWNERS:{len(text.splitlines())}: ")
    assert taken in problem


def test_a_line_that_github_skips_takes_nothing_away(repository):
    text = repository.written() + "* acme/other\n/dbt/[a-z]* @acme/other\nrevenue.sql @ACME/Finance # not @acme/other\n"

    assert repository.problems(text) == []
    assert [warning.split(" ", 1)[1][:16] for warning in warnings(text, "CODEOWNERS", repository.owned())] == [
        "GitHub skips thi",
        "GitHub skips thi",
        "describes models",
    ]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"governance": ()}, "who owns the gate's own files"),
        ({"governance": "@acme/platform\n* evil"}, "is no @user"),
        ({"groups": {"finance": "@a"}}, "no team for the dbt group 'sales'"),
        ({"groups": TEAMS | {"finnance": "@a"}}, "Did you mean 'finance'"),
    ],
)
def test_a_wrong_mapping_is_refused(repository, settings, problem):
    with pytest.raises(GovError, match=problem):
        repository.owned(**settings)


def test_a_block_without_its_end_is_not_overwritten(repository):
    with pytest.raises(GovError, match="CODEOWNERS:1: the managed block needs"):
        repository.written("# BEGIN gov codeowners v1: shop\n/mine @me\n")


@given(st.lists(st.text("a é#*?[]!\\\t\n@", min_size=1), min_size=1, max_size=3).map("/".join))
def test_any_file_name_makes_one_valid_line_that_matches_it(path):
    line = OwnersFile(f"{pattern_for(path)} @acme/team\n").deciding_line(path)

    assert line and line.owners == ("@acme/team",)


def test_the_files_of_a_teams_rules_belong_to_governance(repository):
    (repository.root / "conventions.py").touch()
    config = Config(codeowners=CodeownersConfig(TEAMS, "@acme/platform"), rules=("conventions.py",))
    assert "dbt/conventions.py" in ownership(SHOP, config, repository.root, repository.folder, None).gate_paths
