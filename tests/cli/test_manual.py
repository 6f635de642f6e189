"""The manual says what the product does."""

import doctest
import os
import re
import subprocess

import msgspec.inspect
import pytest
import yaml

from gov_assets.model.config import Config
from gov_assets.settings.config_file import load_config
from tests.support.projects import BIN, REPOSITORY, Folder

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(encoding="utf-8"), re.M | re.S)


def followed(page, folder):
    """Runs the page's commands, compares their output with the page, and returns the shop that they made."""
    environ = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.M)
    for command, shown in steps:
        if command.startswith("cd "):
            folder /= command.removeprefix("cd ")
            continue
        said = subprocess.run(["sh", "-c", f"{command} 2>&1"], cwd=folder, env=environ, capture_output=True, text=True)

        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(shown, said.stdout, flags), f"$ {command}\n{said.stdout}"
        assert said.returncode == (1 if re.search(r"error\[|[1-9] held", shown) else 0), command
    return Folder(folder, "shop")


@pytest.mark.slow
def test_the_tutorial_gives_the_output_that_it_shows(tmp_path):
    shop = followed("docs/tutorial.md", tmp_path)

    assert "revenue" in shop.tables()
    assert shop.sql("select count(*) from main_marts.dim_customers") == [(4,)]
    assert shop.tables().isdisjoint({"leaderboard", "call_list"})


@pytest.mark.slow
def test_the_page_for_whoever_is_on_call_gives_the_output_that_it_shows(tmp_path):
    shop = followed("docs/when-data-is-wrong.md", tmp_path)

    counts = [shop.sql(f"select count(*) from main_marts.{name}") for name in ("campaign_reach", "visits")]
    assert counts == [[(3,)], [(6,)]]


def test_the_complete_governance_yml_loads_and_has_every_key(tmp_path):
    [text] = blocks("docs/configuration.md", "yaml")
    (tmp_path / "governance.yml").write_text(text)
    shown = yaml.safe_load(text)

    assert load_config(tmp_path / "governance.yml", {}).waivers
    for section in msgspec.inspect.type_info(Config).fields:
        kinds = getattr(section.type, "types", [section.type])
        keys = {field.encode_name for kind in kinds for field in getattr(kind, "fields", ())}
        assert section.name in shown
        assert not keys or keys == shown[section.name].keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}, path
