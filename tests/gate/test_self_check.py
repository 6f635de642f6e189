"""A dbt or a Dagster that lacks a private name of which we make use gives a message, and no traceback."""

import ast
import subprocess
import sys
from importlib import metadata

import pytest
from dbt.compilation import Compiler
from dbt.config.profile import Profile
from dbt.task.base import BaseRunner
from dbt.task.runnable import GraphRunnableTask

from gov_assets.engine.core import patches
from gov_assets.orchestration import compatibility
from tests.support.projects import REPOSITORY, tiny


def call_runner(self, runner, span=None):
    return runner.run_with_hooks(span)


def safe_run_with_more(self, manifest, attempt):
    return self.compile_and_execute(manifest, attempt)


def safe_run_with_another(self, context):
    return self.compile_and_execute(context)


def test_an_added_argument_that_is_passed_on_is_no_obstacle(monkeypatch):
    monkeypatch.setattr(GraphRunnableTask, "call_runner", call_runner)

    assert patches.obstacle() is None


@pytest.mark.parametrize(
    ("method", "words"),
    [(safe_run_with_more, "now takes (self, manifest, attempt)"), (safe_run_with_another, "context")],
)
def test_an_argument_that_breaks_a_wrapper_is_an_obstacle(monkeypatch, method, words):
    monkeypatch.setattr(BaseRunner, "safe_run", method)

    assert words in patches.obstacle()


@pytest.mark.parametrize(("owner", "name"), [(Compiler, "_write_node"), (Profile, "_credentials_from_profile")])
def test_a_private_name_that_is_gone_is_an_obstacle(monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)

    assert name in patches.obstacle()


def syntax_of(*patterns):
    files = [path for pattern in patterns for path in (REPOSITORY / "gov_assets").glob(pattern)]
    return [node for path in files for node in ast.walk(ast.parse(path.read_text()))]


def private_attributes(syntax):
    """Of objects other than `self`."""
    own = ("self", "super()")
    attributes = (node for node in syntax if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in own)
    return {node.attr for node in attributes if node.attr[0] == "_" and node.attr[1] != "_"} - {"_replace", "_asdict"}


def test_every_private_name_of_dbt_that_we_use_is_checked():
    checked = {name for names in patches.PRIVATE_NAMES.values() for name in names}
    checked |= {node.value for node in syntax_of("engine/core/patches.py") if isinstance(node, ast.Constant)}
    in_the_list_itself = private_attributes(syntax_of("engine/core/patches.py"))
    # Those of our own `UnknownValue`, and one that Jinja documents for subclasses of `Undefined`.
    others = {"_choices", "_deny", "_undefined_hint"}

    assert private_attributes(syntax_of("engine/core/*.py")) - checked - in_the_list_itself == others


def test_every_private_name_of_dagster_that_we_use_is_checked():
    listed = compatibility.PATCHED | compatibility.USED | compatibility.USED_OF_STORAGE
    syntax = syntax_of("orchestration/*/private*.py")
    imports = (node for node in syntax if isinstance(node, ast.ImportFrom))
    private = (node for node in imports if node.module.startswith(("dagster.", "dagster_dbt.")))
    used = {alias.name for node in private for alias in node.names} | private_attributes(syntax)

    compatibility.require(listed)
    assert used <= {word for path, names in listed.items() for word in (*names.split(), *path.split("."))}


@pytest.mark.slow
def test_a_dagster_that_lacks_a_name_is_named_with_its_version(tmp_path):
    code = "import dagster._record as r, dagster_dbt; del r.replace; from gov_assets.cli.main import main; main()"
    project = tiny(tmp_path, {"models/one.sql": "select 1 as id"})

    done = subprocess.run([sys.executable, "-c", code, "build"], cwd=project.root, capture_output=True, text=True)

    assert done.returncode == 2
    assert f"error: gov_assets cannot run with dagster {metadata.version('dagster')} " in done.stderr
    assert "dagster._record.replace" in done.stderr
