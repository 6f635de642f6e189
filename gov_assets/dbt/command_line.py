"""Recognises a command such as `dbt build` or `uv run dbt run`, so that an op cannot start dbt without the gate."""

import os
import re
import shlex
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import PurePath
from typing import Any

_DBT = {"dbt", "dbtf", "gov-dbt", "dbt.cli.main"}
_BUILDING = {"build", "run", "seed", "snapshot", "retry"}
_OTHER_COMMANDS = {
    *("clean", "clone", "compile", "debug", "deps", "docs", "init", "list", "ls", "parse"),
    *("run-operation", "show", "source", "test"),
}
# The value of one of these options may be spelt like a command.
_NAMING = re.compile(r"-t|--(target|profile|state|log-[\w-]+|[\w-]+-(dir|path))")
# These only print, search or store their arguments.
_QUOTING = {"echo", "printf", "git", "grep", "logger", "mkdir", "ls", "cp", "mv", "rm"}
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "fish", "ssh", "cmd", "eval"}


def builds_with_dbt(command: Any) -> bool:
    """`command` is a line for the shell, or a program with its arguments. That may be a starter, like `uv run`."""
    if isinstance(command, str | bytes | os.PathLike):
        return any(map(_builds, _commands(os.fsdecode(command))))
    return _builds([os.fsdecode(word) for word in command])


def _commands(line: str) -> list[list[str]]:
    separators = "();&|`\n"
    lexer = shlex.shlex(line.replace("\\\n", " "), posix=True, punctuation_chars=separators)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        words = list(lexer)
    except ValueError:
        words = line.split()
    groups = groupby(words, key=lambda word: bool(word) and not word.strip(separators))
    return [list(group) for is_separator, group in groups if not is_separator]


def _builds(words: Sequence[str]) -> bool:
    programs = [PurePath(word).name.removesuffix(".exe") for word in words]
    if not programs or programs[0] in _QUOTING:
        return False
    for position, program in enumerate(programs):
        rest = words[position + 1 :]
        if program in _SHELLS and any(builds_with_dbt(word) for word in rest if len(word.split()) > 1):
            return True
        if program in _DBT and _command_of(rest) in _BUILDING:
            return not {"-h", "--help"}.intersection(rest)
    return False


def _command_of(arguments: Sequence[str]) -> str | None:
    words = (word for before, word in pairwise(["", *arguments]) if not _NAMING.fullmatch(before))
    return next((word for word in words if word in _BUILDING or word in _OTHER_COMMANDS), None)
