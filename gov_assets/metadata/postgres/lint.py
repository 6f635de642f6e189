"""Finds the columns that migrations leave without a valid policy."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gov_assets.dbt.locate import git_root
from gov_assets.metadata.postgres.comments import example, invalid_policy, read_comment
from gov_assets.metadata.postgres.migration_files import find_migrations, up_section
from gov_assets.metadata.postgres.migration_sql import Place, Unresolved, read_statements
from gov_assets.metadata.postgres.replay import Replay
from gov_assets.metadata.postgres.schema import AppColumn, ColumnDefinition, holds_text
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, Severity, finding
from gov_assets.settings.files import read_text


class _Fault(NamedTuple):
    finding: Finding
    place: Place
    # The files that had a part in it.
    files: Set[Path]


def lint(paths: Sequence[Path], config: Config, since: str | None = None) -> list[Finding]:
    """Every file is played through. With `since`, only what changed files had a part in is reported."""
    files = find_migrations(paths)
    replay = Replay(config.metadata.search_path)
    for file in files:
        replay.run(read_statements(up_section(read_text(file)), file))
    root = git_root(files[0].parent if files else Path.cwd())
    faults = [_unresolved(item, root) for item in replay.unresolved]
    for table in replay.schema.definitions.values():
        if table.kind != "other" and config.metadata.covers(table.schema, table.name):
            faults += _table_faults(table, config)
    if since is not None:
        changed = _changed_files(root, since)
        faults = [fault for fault in faults if fault.files & changed]
    order = {file: position for position, file in enumerate(files)}
    faults.sort(key=lambda fault: (order[fault.place.file], fault.place.line))
    return [replace(item, path=_relative(place.file, root), line=place.line) for item, place, _ in faults]


def _table_faults(table: ColumnDefinition, config: Config) -> Iterator[_Fault]:
    if table.commented_at and (problem := read_comment(table.comment, config, on_table=True).problem):
        yield _Fault(invalid_policy(str(table), None, problem, config), table.commented_at, {table.commented_at.file})
    # An inherited column takes its parent's policy, and the parent answers for it.
    parents = [parent for parent in table.parents if config.metadata.covers(parent.schema, parent.name)]
    for name, column in table.columns.items():
        comment = read_comment(column.comment, config)
        is_inherited = any(name in parent.columns for parent in parents)
        if comment.problem:
            item = invalid_policy(str(table), name, comment.problem, config)
            yield _Fault(item, column.commented_at or column.place, column.files)
        elif not comment.policy and column.is_made and not is_inherited and holds_text(column.type) is not False:
            yield _Fault(_missing(table, name, column, config), column.place, column.files)


def _missing(table: ColumnDefinition, name: str, column: AppColumn, config: Config) -> Finding:
    is_text = holds_text(column.type)
    kind = f"the type {column.type}, which these files do not define" if column.type else "a type that cannot be told"
    message = f"{table}.{name} " + ("holds text and has no policy." if is_text else f"has no policy, and {kind}.")
    target = ".".join(map(_identifier, (table.schema, table.name, name)))
    comment = f"What it holds {example(config)}".replace("'", "''")
    advice = f"add `comment on column {target} is '{comment}';`, with \"none\" if it needs no tag."
    severity: Severity = "error" if is_text else "warn"
    return finding("missing-column-policy", str(table), message, advice, column=name, severity=severity)


def _unresolved(item: Unresolved, root: Path | None) -> _Fault:
    if item.is_error:
        message, advice = f"{item.reason}, so columns were not checked.", "correct or simplify the statement."
    else:
        message, advice = f"Columns were not checked: {item.reason}.", "spell the columns out in plain DDL."
    severity: Severity = "error" if item.is_error else "warn"
    found = finding("unresolved-migration", _relative(item.place.file, root), message, advice, severity=severity)
    return _Fault(found, item.place, {item.place.file})


def _identifier(name: str) -> str:
    return name if re.fullmatch(r"[a-z_][a-z0-9_]*", name) else '"' + name.replace('"', '""') + '"'


def _relative(file: Path, root: Path | None) -> str:
    return Path(os.path.relpath(file, root or Path.cwd())).as_posix()


def _changed_files(root: Path | None, since: str) -> set[Path]:
    """Since this branch left `since`, with what is not committed yet."""
    if root is None:
        raise GovError("--since needs the migrations to be in a git repository")

    def git(*arguments: str) -> str:
        result = subprocess.run(["git", *arguments], cwd=root, capture_output=True, check=False)
        if result.returncode:
            cause = os.fsdecode(result.stderr).strip() or "they share no commit"
            raise GovError(f"cannot compare HEAD with '{since}': {cause}. In CI, fetch the whole history.")
        return os.fsdecode(result.stdout)

    base = git("merge-base", "--end-of-options", since, "HEAD").strip()
    listed = git("diff", "--name-only", "--no-renames", "-z", base, "--") + git(
        "ls-files", "--others", "--exclude-standard", "-z"
    )
    return {(root / name).resolve() for name in listed.split("\0") if name}
