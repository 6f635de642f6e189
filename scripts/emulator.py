"""Emulators of BigQuery and Snowflake, each on a free loopback port.

python scripts/emulator.py install          set up their environments under .tools/
python scripts/emulator.py run -- COMMAND   run a command with BIGQUERY_ENDPOINT set
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

SCRIPTS = Path(__file__).resolve().parent
_QUIET = {"DO_NOT_TRACK": "1", "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}


class EmulatorError(Exception):
    pass


class NoPythonError(EmulatorError):
    pass


def find_python() -> str:
    candidates = [shutil.which("python3.13")]
    if shutil.which("pyenv"):
        # pyenv's shim is on PATH, but runs only where that version is selected.
        root = subprocess.run(["pyenv", "root"], capture_output=True, text=True).stdout.strip()
        candidates += map(str, sorted(Path(root).glob("versions/3.13*/bin/python3.13"), reverse=True))
    for candidate in filter(None, candidates):
        if subprocess.run([candidate, "-c", "import venv"], capture_output=True).returncode == 0:
            return candidate
    raise NoPythonError("the BigQuery emulator needs Python 3.13, and there is no python3.13 on PATH or in pyenv")


class Emulator(NamedTuple):
    title: str
    # Of its folder under .tools/, and of its program, NAME_server.py.
    name: str
    requirements: tuple[str, ...]
    find_python: Callable[[], str]


BIGQUERY = Emulator(
    "the BigQuery emulator",
    "emulator",
    (
        "local-bigquery==0.3.2",
        "duckdb==1.5.5",
        "duckdb-extension-icu==1.5.5",
        "duckdb-extension-spatial==1.5.5",
        "duckdb-extension-ducklake==1.5.5",
    ),
    find_python,
)
SNOWFLAKE = Emulator(
    "fakesnow",
    "fakesnow",
    ("fakesnow[server]==0.12.1", "snowflake-connector-python==4.8.1", "sqlglot[c]==30.22.0"),
    lambda: sys.executable,
)


def install(emulator: Emulator = BIGQUERY) -> Path:
    """The environment's Python. The stamp is written last, so an interrupted set-up starts over."""
    home = SCRIPTS.parent / ".tools" / emulator.name
    python, stamp, wanted = home / "bin" / "python", home / "installed.txt", "\n".join(emulator.requirements)
    home.parent.mkdir(exist_ok=True)
    with FileLock(home.with_suffix(".lock")):
        if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
            base = emulator.find_python()
            print(f"Installing {emulator.title} in {home}", file=sys.stderr)
            _run([base, "-m", "venv", "--clear", str(home)])
            _run([str(python), "-m", "pip", "install", "--quiet", *emulator.requirements])
            stamp.write_text(wanted)
    return python


@contextmanager
def running_emulator(emulator: Emulator = BIGQUERY) -> Iterator[str]:
    """The URL of an empty emulator. It ends when its standard input closes, so it cannot outlive this process."""
    python = install(emulator)
    with tempfile.TemporaryDirectory(prefix=f"{emulator.name}-") as home:
        log = Path(home, "server.log")
        with (
            log.open("w") as errors,
            subprocess.Popen(
                [python, SCRIPTS / f"{emulator.name}_server.py"],
                cwd=home,
                env={"HOME": home, "DATA_DIR": f"{home}/data", "PATH": os.defpath} | _QUIET,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            ) as server,
        ):
            port = server.stdout.readline().strip()
            if not port:
                raise EmulatorError(f"{emulator.title} did not start:\n{log.read_text()}")
            yield f"http://127.0.0.1:{port}"


def _run(command: list[str]) -> None:
    # The project's own pins are not the emulator's.
    environment = {name: value for name, value in os.environ.items() if name != "PIP_CONSTRAINT"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    if result.returncode:
        raise EmulatorError(f"`{' '.join(command)}` failed:\n{result.stdout}{result.stderr}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("install")
    actions.add_parser("run").add_argument("command", nargs="+")
    arguments = parser.parse_args()
    try:
        if arguments.action == "install":
            install(BIGQUERY)
            install(SNOWFLAKE)
            return 0
        with running_emulator() as endpoint:
            variables = {"BIGQUERY_ENDPOINT": endpoint, "NO_GCE_CHECK": "true", "DO_NOT_TRACK": "1"}
            return subprocess.call(arguments.command, env=os.environ | variables)
    except (EmulatorError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
