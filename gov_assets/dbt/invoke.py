"""Running dbt as a subprocess, in a scratch folder, so that the project may be read-only and runs may overlap."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from gov_assets.dbt.manifest import MANIFEST
from gov_assets.dbt.profile import Target, dbt_variable, load_target, stand_ins
from gov_assets.dbt.project_file import project_files
from gov_assets.dbt.results import SCRATCH_PREFIX, without_scratch_files
from gov_assets.model.errors import GovError
from gov_assets.model.secrets import scrubbed
from gov_assets.settings.files import replace_file, require_bounded_aliases

OFFLINE_VARIABLE = "GOV_OFFLINE"
_PARTIAL_PARSE = "partial_parse.msgpack"
_SECONDS_TO_STOP = 10
_NO_ADAPTER = re.compile(r"(?:Could not find adapter type |No module named 'dbt\.adapters\.)(\w+)")
_PR_SET_PDEATHSIG = 1
_GOV_DBT = (sys.executable, "-P", "-m", "gov_assets.cli.gov_dbt")
# Its log and its artifacts are how dbt is understood.
_FORCED = {"QUIET": "false", "WRITE_JSON": "true", "LOG_LEVEL": "info", "USE_COLORS": "false"}
# Outside dbt the gate cannot see what these do to the selection, and a failure must not end the other branches.
_HIDDEN_FROM_OTHERS = ("RESOURCE_TYPES", "EXCLUDE_RESOURCE_TYPES", "FAIL_FAST")


class DbtMissingError(GovError):
    """There is no dbt to run."""


class Event(NamedTuple):
    name: str
    level: str
    # As dbt wrote it. It is scrubbed before it is shown.
    message: str
    data: Mapping[str, Any]
    invocation_id: str = ""

    @property
    def node(self) -> Mapping[str, Any]:
        return self.data.get("node_info") or {}


def other_executable(given: str | None) -> str | None:
    """The dbt that the user has named, unless that is the dbt-core beside us, which the gate can enter."""
    name = given or os.environ.get("DBT_EXECUTABLE")
    if not name:
        return None
    if not (found := shutil.which(name)):
        raise DbtMissingError(f"the dbt executable '{name}' was not found. Set DBT_EXECUTABLE to its path.")
    ours = {Path(path).resolve() for script in ("dbt", "gov-dbt") if (path := beside_python(script))}
    return None if Path(found).resolve() in ours else str(Path(found).absolute())


def beside_python(script: str) -> str | None:
    return shutil.which(script, path=sysconfig.get_path("scripts"))


class Invocation:
    """A running dbt. A thread puts each line of its output into `inbox`, and None after the last."""

    def __init__(
        self, dbt: "Dbt", command: str, process: subprocess.Popen[bytes], folder: Path, inbox: SimpleQueue[Any]
    ) -> None:
        self.command = command
        self.errors: list[Event] = []
        self.inbox = inbox
        self._dbt = dbt
        self._process = process
        self._folder = folder
        self._last_line = ""
        self._has_ended = False
        threading.Thread(target=self._read_output, daemon=True).start()

    def _read_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                event = _event(line.decode(errors="replace").rstrip())
                if event.name != "MainStackTrace":
                    self.errors += [event] if event.level == "error" else []
                    self._last_line = event.message or self._last_line
                    self.inbox.put(event)
        self.inbox.put(None)

    def events(self) -> Iterator[Any]:
        """What arrives in the inbox, until dbt has ended."""
        while not self._has_ended and (item := self.inbox.get()) is not None:
            yield item
        self._has_ended = True
        self._process.wait()

    def finish(self) -> int:
        for _ in self.events():
            pass
        return self._process.returncode

    def path(self, artifact: str) -> Path:
        return self._folder / artifact

    def failure(self) -> GovError:
        """Why dbt stopped, in its own words and without its traceback."""
        messages = (event.message.strip() for event in self.errors)
        cause = next(messages, "").removeprefix("Encountered an error:").partition("Traceback (most")[0].strip()
        if missing := _NO_ADAPTER.search(cause):
            return GovError(f"dbt needs the package dbt-{missing[1]} for this target. Install it beside dbt.")
        status = self._process.returncode
        ending = f"ended with status {status}: {self._last_line}"
        ending = f"was ended by signal {-status}" if status < 0 else f"failed: {cause}" if cause else ending
        return GovError(self._dbt.scrubbed(f"dbt {self.command} {ending}"))


@dataclass(frozen=True)
class Dbt:
    # None for the dbt-core beside us, which is started as gov-dbt.
    executable: str | None
    root: Path
    profiles_dir: Path
    # Only what the user has named. dbt resolves the rest.
    profile_name: str | None
    target_name: str | None
    variables: Mapping[str, Any]
    cache_dir: Path
    is_offline: bool = False

    @property
    def arguments(self) -> list[str]:
        variables = json.dumps(self.variables, default=str, sort_keys=True) if self.variables else None
        named = {"--profile": self.profile_name, "--target": self.target_name, "--vars": variables}
        places = ["--project-dir", str(self.root), "--profiles-dir", str(self.profiles_dir)]
        return places + [word for option, value in named.items() if value for word in (option, value)]

    @cached_property
    def target(self) -> Target:
        return load_target(self.root, self.profiles_dir, self.arguments, self._offline_environ)

    @cached_property
    def _offline_environ(self) -> dict[str, str]:
        if not self.is_offline:
            return {}
        silent = {f"DBT_{engine}SEND_ANONYMOUS_USAGE_STATS": "false" for engine in ("", "ENGINE_")}
        return stand_ins(self.profiles_dir) | silent | {OFFLINE_VARIABLE: "1"}

    def scrubbed(self, text: str) -> str:
        return scrubbed(without_scratch_files(text), self.target.settings)

    @property
    def _kept_parse(self) -> Path:
        choice = (self.profile_name or dbt_variable("PROFILE"), self.target_name or dbt_variable("TARGET"))
        return self.cache_dir / f"{'.'.join(filter(None, choice)).encode().hex()[-200:]}.{_PARTIAL_PARSE}".lstrip(".")

    @property
    def _last_parse(self) -> Path:
        """Ours, else that of a plain dbt. dbt checks for itself how much of it still holds."""
        return self._kept_parse if self._kept_parse.exists() else self.root / "target" / _PARTIAL_PARSE

    @property
    def ways_to_parse(self) -> tuple[list[str], ...]:
        """dbt's partial parsing refuses some valid edits, so a failure is tried again without it."""
        return ([], ["--no-partial-parse"]) if self._last_parse.exists() else ([],)

    def parse(self) -> bytes:
        for arguments in self.ways_to_parse:
            with self.run("parse", *arguments) as parse:
                if parse.finish() == 0 and parse.path(MANIFEST).exists():
                    self.keep_parse(parse)
                    return parse.path(MANIFEST).read_bytes()
        raise parse.failure()

    def keep_parse(self, invocation: Invocation) -> None:
        with contextlib.suppress(OSError):
            replace_file(self._kept_parse, invocation.path(_PARTIAL_PARSE).read_bytes())

    @contextlib.contextmanager
    def run(
        self, command: str, *arguments: str, environ: Mapping[str, str] = {}, inbox: SimpleQueue[Any] | None = None
    ) -> Iterator[Invocation]:
        """dbt is stopped when the block is left, however that happens."""
        for path in project_files(self.root):
            if path.suffix.lower() in (".yml", ".yaml") and os.access(path, os.R_OK):
                require_bounded_aliases(path)
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            with contextlib.suppress(OSError):
                shutil.copyfile(self._last_parse, folder / _PARTIAL_PARSE)
            process = self._start([*command.split(), *arguments], folder, environ)
            try:
                yield Invocation(self, command, process, folder, inbox or SimpleQueue())
            finally:
                _stop(process)

    def _start(self, arguments: Sequence[str], folder: Path, added: Mapping[str, str]) -> subprocess.Popen[bytes]:
        program = (self.executable,) if self.executable else _GOV_DBT
        places = [*self.arguments, "--target-path", str(folder), "--log-path", str(folder)]
        hidden = (*_FORCED, *(_HIDDEN_FROM_OTHERS if self.executable else ()))
        overridden = {f"DBT_{engine}{name}" for name in hidden for engine in ("", "ENGINE_")}
        environ = {name: value for name, value in os.environ.items() if name not in overridden}
        defaults = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "PYTHONUNBUFFERED": "1"}
        # The engines do not agree on the word for no log file.
        defaults["DBT_LOG_LEVEL_FILE"] = "error" if self.executable else "none"
        forced = {f"DBT_{name}": value for name, value in _FORCED.items()} | self._offline_environ
        try:
            return subprocess.Popen(
                [*program, *arguments, "--log-format", "json", *places],
                cwd=self.root,
                env=defaults | environ | forced | dict(added),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=_die_with_parent(),
            )
        except OSError as error:
            raise DbtMissingError(f"{program[0]} could not be started: {error.strerror}.") from None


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
                process.wait(_SECONDS_TO_STOP)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
            process.wait()


def _event(line: str) -> Event:
    try:
        logged = json.loads(line)
        info = logged["info"]
        name, level, message, invocation = (info.get(key) or "" for key in ("name", "level", "msg", "invocation_id"))
        return Event(name, level, message, logged.get("data") or {}, invocation)
    except (ValueError, LookupError, TypeError, AttributeError):
        return Event("", "info", line, {})
