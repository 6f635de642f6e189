"""Other versions of dbt, each in an environment of its own under .tools/: `python scripts/engines.py` installs them."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from filelock import FileLock

REPOSITORY = Path(__file__).resolve().parent.parent
# What gov-dbt needs. It does without Dagster.
_GATE = ("filelock", "msgspec", "platformdirs", "regex", "sqlglot[c]>=30.30,<31")
REQUIREMENTS = {
    "1.10": ("dbt-core==1.10.23", "dbt-duckdb==1.10.1", "duckdb==2.0.1", "dbt-loom==0.9.6", *_GATE),
    "1.12": (
        "dbt-core==1.12.0",
        "dbt-core-experimental-parser==2.0.0a4",
        "dbt-duckdb==1.12.0",
        "dbt-postgres==1.11.0",
        "duckdb==2.0.1",
        "pandas==3.1.2",
        *_GATE,
    ),
    "2.0": ("dbt-core==2.0.0a4",),
}
# The parser that later releases require downloads a program while it installs. They run with the older parser too.
_LAID_OVER = {"1.12": ("dbt-core==1.12.8",)}
# dbt 2.0 loads DuckDB as a shared library, which DuckDB publishes in its package for Node.
_LIBDUCKDB = "@duckdb/node-bindings-linux-x64@2.0.0-r.1"
_RUST_DBT = """#!/bin/sh
here=$(dirname "$0")
export LD_LIBRARY_PATH="$here/../lib" DBT_LOAD_STANDARD_SNOWFLAKE_DRIVER=1 DBT_DISABLE_VERSION_CHECK=true
exec "$here/dbt" "$@"
"""


class UnavailableError(Exception):
    pass


def install(version: str) -> Path:
    """The folder of its programs. In 2.0's, `dbt-with-duckdb` is the one to run."""
    home = REPOSITORY / ".tools" / f"dbt-{version}"
    laid_over = _LAID_OVER.get(version, ())
    stamp, wanted = home / "installed.txt", "\n".join((*REQUIREMENTS[version], *laid_over, _LIBDUCKDB))
    home.parent.mkdir(exist_ok=True)
    with FileLock(f"{home}.lock"):
        if not (stamp.exists() and stamp.read_text() == wanted):
            if version == "2.0" and not (sys.platform == "linux" and shutil.which("npm")):
                raise UnavailableError("DuckDB's library for dbt 2.0 needs Linux and npm")
            print(f"Installing dbt {version} in {home}", file=sys.stderr)
            _run(sys.executable, "-m", "venv", "--clear", home)
            pip = (home / "bin" / "python", "-m", "pip", "install", "--quiet")
            _run(*pip, *REQUIREMENTS[version])
            _add_duckdb(home) if version == "2.0" else _run(*pip, "--no-deps", *laid_over, "--editable", REPOSITORY)
            stamp.write_text(wanted)
    return home / "bin"


def _add_duckdb(home: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        _run("npm", "pack", "--silent", "--pack-destination", scratch, _LIBDUCKDB)
        with tarfile.open(next(Path(scratch).glob("*.tgz"))) as package:
            (home / "lib" / "libduckdb.so").write_bytes(package.extractfile("package/libduckdb.so").read())
    (home / "bin" / "dbt-with-duckdb").write_text(_RUST_DBT)
    (home / "bin" / "dbt-with-duckdb").chmod(0o755)


def _run(*command: str | Path) -> None:
    # The project's own pins are not these environments'.
    environment = {name: value for name, value in os.environ.items() if name != "PIP_CONSTRAINT"}
    subprocess.run(command, env=environment, check=True, stdout=sys.stderr)


if __name__ == "__main__":
    for name in REQUIREMENTS:
        install(name)
