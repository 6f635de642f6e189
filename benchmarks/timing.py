"""Whole processes, timed in turn."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    # Zero where it is not measured.
    mebibytes: float = 0

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s" + (f", {self.mebibytes:.0f} MiB" if self.mebibytes else "")


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    cwd: Path
    # Untimed, before each round.
    prepare: Callable[[], object] = lambda: None

    def run(self) -> Cost:
        self.prepare()
        with tempfile.TemporaryFile() as errors:
            started = time.perf_counter()
            process = subprocess.Popen(self.arguments, cwd=self.cwd, stdout=subprocess.DEVNULL, stderr=errors)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                errors.seek(0)
                sys.exit(f"{self.arguments[:4]} ended with {process.returncode}:\n{errors.read().decode()[-3000:]}")
        return Cost(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def medians(commands: Mapping[str, Command], rounds: int) -> dict[str, Cost]:
    """Each round runs every command once, so that a slow minute hits them all alike."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            costs[name].append(command.run())
            print(f"  {name}: {costs[name][-1].seconds:.2f} s", file=sys.stderr, flush=True)
    return {name: Cost(*map(statistics.median, zip(*taken, strict=True))) for name, taken in costs.items()}
