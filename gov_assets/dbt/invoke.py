"""Running dbt as a subprocess, in a scratch folder, so that the project may be read-only and runs may overlap."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gov_assets.dbt.manifest import MANIFEST
from gov_assets.dbt.profile import Target
from gov_assets.model.errors import GovError
from gov_assets.settings.files import replace_file

_PARTIAL_PARSE = "partial_parse.msgpack"
_SECONDS_TO_STOP = 10
_PR_SET_PDEATHSIG = 1
# These would change what is selected or which tables the SQL names, behind the gate's back.
_IGNORED = (
    "DEFER",
    "DEFER_TO_STATE",
    "DEFER_STATE",
    "STATE",
    "FAVOR_STATE",
    "RESOURCE_TYPES",
    "EXCLUDE_RESOURCE_TYPES",
)
_FORCED = {"QUIET": "false", "WRITE_JSON": "true", "FAIL_FAST": "false", "LOG_LEVEL": "info", "USE_COLORS": "false"}
_SECRET_KEYS = ("password", "pass", "token", "secret", "private_key", "access_key")


class DbtMissingError(GovError):
    """There is no dbt to run."""


class Event(NamedTuple):
    name: str
    level: str
    message: str
    data: Mapping[str, Any]
    invocation_id: str = ""

    @property
    def node(self) -> Mapping[str, Any]:
        return self.data.get("node_info") or {}


def find_executable(given: str | None) -> str:
    name = given or os.environ.get("DBT_EXECUTABLE")
    beside_python = shutil.which("dbt", path=sysconfig.get_path("scripts"))
    found = shutil.which(name) if name else beside_python or shutil.which("dbt")
    if not found:
        raise DbtMissingError(f"the dbt executable '{name or 'dbt'}' was not found. Set DBT_EXECUTABLE to its path.")
    return str(Path(found).absolute())


class Invocation:
    def __init__(self, command: str, process: subprocess.Popen[bytes], folder: Path, secrets: Sequence[str]) -> None:
        self.command = command
        self.errors: list[Event] = []
        self._process = process
        self._folder = folder
        self._secrets = secrets
        self._last_line = ""

    def events(self) -> Iterator[Event]:
        for line in self._process.stdout or ():
            event = _event(line.decode(errors="replace").rstrip())
            if event.name == "MainStackTrace":
                continue
            event = event._replace(message=self.scrubbed(event.message))
            if event.level == "error":
                self.errors.append(event)
            self._last_line = event.message or self._last_line
            yield event
        self._process.wait()

    def finish(self) -> int:
        for _ in self.events():
            pass
        return self._process.returncode

    def scrubbed(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "*****")
        return text

    def path(self, artifact: str) -> Path:
        return self._folder / artifact

    def failure(self) -> GovError:
        """Why dbt stopped, in its own words and without its traceback."""
        messages = (event.message.strip() for event in self.errors)
        cause = next(messages, "").removeprefix("Encountered an error:").partition("Traceback (most")[0].strip()
        status = self._process.returncode
        ending = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}: {self._last_line}"
        return GovError(f"dbt {self.command} failed: {cause}" if cause else f"dbt {self.command} {ending}")


@dataclass(frozen=True)
class Dbt:
    executable: str
    root: Path
    profiles_dir: Path
    target: Target
    variables: Mapping[str, Any]
    cache_dir: Path

    @property
    def _kept_parse(self) -> Path:
        return self.cache_dir / f"{self.target.name.encode().hex()}.{_PARTIAL_PARSE}"

    @property
    def _last_parse(self) -> Path:
        """Ours, else that of a plain dbt. dbt checks for itself how much of it still holds."""
        return self._kept_parse if self._kept_parse.exists() else self.root / "target" / _PARTIAL_PARSE

    def parse(self) -> bytes:
        """The manifest. dbt's partial parsing refuses some valid edits, so a failure is tried again without it."""
        for arguments in ([], ["--no-partial-parse"]) if self._last_parse.exists() else ([],):
            with self.run("parse", *arguments) as parse:
                if parse.finish() == 0 and parse.path(MANIFEST).exists():
                    with contextlib.suppress(OSError):
                        replace_file(self._kept_parse, parse.path(_PARTIAL_PARSE).read_bytes())
                    return parse.path(MANIFEST).read_bytes()
        raise parse.failure()

    @contextlib.contextmanager
    def run(self, command: str, *arguments: str) -> Iterator[Invocation]:
        """dbt is stopped when the block is left, however that happens."""
        with tempfile.TemporaryDirectory(prefix="gov-dbt-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            with contextlib.suppress(OSError):
                shutil.copyfile(self._last_parse, folder / _PARTIAL_PARSE)
            process = self._start([*command.split(), *arguments], folder)
            try:
                yield Invocation(command, process, folder, list(_secrets(self.target.settings)))
            finally:
                _stop(process)

    def _start(self, arguments: list[str], folder: Path) -> subprocess.Popen[bytes]:
        places = ["--project-dir", str(self.root), "--profiles-dir", str(self.profiles_dir)]
        places += ["--target-path", str(folder), "--log-path", str(folder), "--target", self.target.name]
        if self.variables:
            places += ["--vars", json.dumps(self.variables, default=str, sort_keys=True)]
        overridden = {f"DBT_{engine}{name}" for name in (*_IGNORED, *_FORCED) for engine in ("", "ENGINE_")}
        environ = {name: value for name, value in os.environ.items() if name not in overridden}
        defaults = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DBT_LOG_LEVEL_FILE": "none", "PYTHONUNBUFFERED": "1"}
        try:
            return subprocess.Popen(
                [self.executable, *arguments, "--log-format", "json", *places],
                cwd=self.root,
                env=defaults | environ | {f"DBT_{name}": value for name, value in _FORCED.items()},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=_die_with_parent(),
            )
        except OSError as error:
            raise DbtMissingError(f"{self.executable} could not be started: {error.strerror}.") from None


def _die_with_parent() -> Callable[[], object] | None:
    """A killed run cannot stop dbt, which would go on building unwatched. Linux can do it in its place."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """An interrupt first, on which dbt cancels its queries in the warehouse."""
    try:
        if process.poll() is None and os.name == "posix":
            os.killpg(process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_SECONDS_TO_STOP)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
            process.wait()
        if process.stdout:
            process.stdout.close()


def _event(line: str) -> Event:
    try:
        logged = json.loads(line)
        info = logged["info"]
        name, level, message, invocation = (info.get(key, "") for key in ("name", "level", "msg", "invocation_id"))
        return Event(name, level, message, logged.get("data") or {}, invocation)
    except (ValueError, LookupError, TypeError, AttributeError):
        return Event("", "info", line, {})


def _secrets(settings: Any, key: str = "") -> Iterator[str]:
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            yield from _secrets(value, str(name))
    elif isinstance(settings, list):
        for value in settings:
            yield from _secrets(value, key)
    elif key.lower().endswith(_SECRET_KEYS) and len(str(settings)) >= 6:
        yield str(settings)
