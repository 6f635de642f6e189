"""Installs both packages as users do, in new environments outside the checkout, and builds a project with each.

`python -m scripts.installs` tries everything. `full`, `lowest` or `slim` after it tries only that.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from urllib.parse import urlparse

import psycopg
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from scripts.postgres import running_postgres

REPOSITORY = Path(__file__).resolve().parent.parent
EXTRAS = ("bigquery", "postgres", "snowflake")
_PACKAGED = ("pyproject.toml", "README.md", ".gitignore", "gov_assets", "dbt_project", "slim")
_IMPORT_ALL = """
import importlib, pkgutil, gov_assets
for module in pkgutil.walk_packages(gov_assets.__path__, "gov_assets."):
    if module.name not in ("gov_assets.__main__", "gov_assets.definitions"):
        importlib.import_module(module.name)
"""
_SHOP = {
    "dbt_project.yml": "name: shop\nprofile: shop\nmodels: {+materialized: table}",
    "governance.yml": "authorization: {default: allow}",
    "models/salaries.sql": "{{ config(meta={'authorize': []}) }} select 1 as id",
    "models/report.sql": "select * from {{ ref('salaries') }}",
    "models/orders.sql": "select null::int as id",
    "models/orders.yml": "models: [{name: orders, columns: [{name: id, data_tests: [not_null]}]}]",
}


def run(*command: str | Path, cwd: Path, status: int = 0) -> str:
    environ = {name: value for name, value in os.environ.items() if name not in ("PIP_CONSTRAINT", "PYTHONPATH")}
    environ |= {"DO_NOT_TRACK": "1", "NO_GCE_CHECK": "true", "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}
    done = subprocess.run(command, cwd=cwd, env=environ, capture_output=True, text=True)
    output = done.stdout + done.stderr
    require(done.returncode == status, f"{' '.join(map(str, command))} ended with {done.returncode}:\n{output}")
    return output


def require(holds: object, problem: str) -> None:
    if not holds:
        sys.exit(problem)


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()
        run(sys.executable, "-m", "venv", "env", cwd=folder)

    def run(self, program: str, *arguments: str | Path, status: int = 0) -> str:
        return run(self.folder / "env/bin" / program, *arguments, cwd=self.folder, status=status)

    def install_with_uv(self, *arguments: str | Path) -> None:
        """Where it is not the install itself that is on trial. uv takes seconds, and can resolve downwards."""
        run("uv", "pip", "install", "--python", "env/bin/python", *arguments, cwd=self.folder)

    def versions(self) -> dict[str, str]:
        listed = json.loads(self.run("pip", "list", "--format", "json", "--disable-pip-version-check"))
        return {canonicalize_name(package["name"]): package["version"] for package in listed}

    def reinstall(self, requirement: str) -> None:
        """It has to bring the same files and dependencies, so that one build speaks for both installs."""
        before = self._installed_files()
        self.run("pip", "install", "--force-reinstall", "--no-deps", requirement)
        require(len(before) > 100 and self._installed_files() == before, f"{requirement} installs other files")

    def _installed_files(self) -> set[str]:
        [record] = self.folder.glob("env/lib/*/site-packages/gov_assets*.dist-info/RECORD")
        return {line for line in record.read_text().splitlines() if "direct_url.json" not in line}

    def build_demo(self) -> None:
        self.run("gov", "demo", "shop")
        require("13 built, 0 held" in self.run("gov", "build", "--project-dir", "shop"), "the demo is not built")


def git_copy(folder: Path) -> Path:
    """A repository of the files as they are now, committed or not."""
    folder.mkdir()
    for name in _PACKAGED:
        if (REPOSITORY / name).is_dir():
            shutil.copytree(REPOSITORY / name, folder / name, symlinks=True)
        else:
            shutil.copy(REPOSITORY / name, folder)
    author = ("-c", "user.name=installs", "-c", "user.email=installs@example.com", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*author, "commit", "--message", "Copy")):
        run("git", *command, cwd=folder)
    return folder


def wheel_of(source: Path, folder: Path) -> Path:
    """By way of the source distribution, which has to be whole too."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source, cwd=folder)
    return next(folder.glob("*.whl"))


def full(env: Environment, source: Path) -> None:
    """A plain `pip install gov-assets` runs the demo."""
    env.run("pip", "install", wheel_of(source, env.folder))
    env.reinstall(f"gov-assets @ git+file://localhost{source}")
    env.build_demo()


def lowest(env: Environment, source: Path) -> None:
    """The lowest versions that we declare can be installed together, and run the demo."""
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    declared = [*project["dependencies"], *(line for name in EXTRAS for line in project["optional-dependencies"][name])]
    env.install_with_uv("--resolution", "lowest-direct", *declared)
    env.install_with_uv("--no-deps", wheel_of(source, env.folder))
    versions = env.versions()
    for requirement in map(Requirement, declared):
        found = Version(versions[canonicalize_name(requirement.name)])
        for bound in (Version(part.version) for part in requirement.specifier if part.operator == ">="):
            is_lowest = (*found.release, 0)[: len(bound.release)] == bound.release
            require(is_lowest, f"we declare {requirement}, and the lowest version that resolves is {found}")
    env.run("python", "-c", _IMPORT_ALL)
    env.build_demo()


def slim(env: Environment, source: Path) -> None:
    """gov-assets-slim changes nothing in a team's environment, and gates a build on PostgreSQL."""
    env.install_with_uv("--constraint", REPOSITORY / "constraints.txt", "dagster-dbt", "dbt-postgres")
    before = env.versions()
    env.run("pip", "install", wheel_of(source / "slim", env.folder))
    after = env.versions()
    require(before.items() <= after.items(), f"it has changed {dict(before.items() - after.items())}")
    require(after.keys().isdisjoint({"duckdb", "dagster-webserver", "dbt-core-experimental-parser"}), "it is not slim")
    env.reinstall(f"gov-assets-slim @ git+file://localhost{source}#subdirectory=slim")
    for program in ("gov", "gov-dbt"):
        require(after["gov-assets-slim"] in env.run(program, "--version"), f"{program} has another version")
    _gate_on_postgres(env)
    _names_missing_packages(env)


def _gate_on_postgres(env: Environment) -> None:
    with running_postgres() as url, tempfile.TemporaryDirectory() as folder:
        server = urlparse(url)
        output = {"type": "postgres", "host": server.hostname, "port": server.port, "dbname": "postgres"}
        output |= {"user": server.username, "password": server.password, "schema": "shop"}
        profile = json.dumps({"shop": {"target": "dev", "outputs": {"dev": output}}})
        Path(folder, "models").mkdir()
        for name, text in (_SHOP | {"profiles.yml": profile}).items():
            Path(folder, name).write_text(text)
        said = env.run("gov", "build", "--project-dir", folder, status=1)
        with psycopg.connect(url) as warehouse:
            tables = warehouse.execute("select tablename from pg_tables where schemaname = 'shop'").fetchall()
        require(tables == [("salaries",)], f"the warehouse has {tables}:\n{said}")


def _names_missing_packages(env: Environment) -> None:
    env.run("gov", "demo", "demo")
    for command, package in (
        ("build --project-dir demo", "dbt-duckdb"),
        ("check --offline --project-dir demo", "dbt-duckdb"),
        ("metadata lint demo/migrations", "postgast"),
    ):
        said = env.run("gov", *command.split(), status=2)
        require(package in said and "internal" not in said, f"gov {command} does not name {package}:\n{said}")


if __name__ == "__main__":
    trials = {trial.__name__: trial for trial in (full, lowest, slim)}
    with tempfile.TemporaryDirectory(prefix="gov-installs-") as scratch:
        copy = git_copy(Path(scratch, "repository"))
        for name in sys.argv[1:] or trials:
            print(trials[name].__doc__, flush=True)
            trials[name](Environment(Path(scratch, name)), copy)
