"""Finds migration files, puts them in order, and leaves out what only undoes a migration."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gov_assets.model.errors import GovError
from gov_assets.settings.files import read_text

_SUFFIXES = (".sql", ".psql", ".pgsql")
_FLYWAY = re.compile(r"[VB](\d+(?:[._]\d+)*)(?:__|\.[a-z]+$)", re.IGNORECASE)
_VERSION = re.compile(r"v?(\d+(?:[._-]\d+(?![a-z\d]))*)", re.IGNORECASE)
# Flyway; Diesel, golang-migrate and sqlx; Postgrator; yoyo.
_UNDO_FILE = re.compile(r"^U\d[\d._]*__|(^|\.)(down|undo|rollback)\.[a-z]+$|^\d+\.undo\.", re.IGNORECASE)
_UNDO_FOLDERS = frozenset({"down", "downs", "undo", "revert", "verify", "rollback", "rollbacks"})
# goose and sql-migrate; dbmate; Play; node-pg-migrate; a bare heading.
_SECTION = re.compile(
    r"\s*(?:--|#)[\s-]*(?:\+(?:goose|migrate)\s+(up|down)\b|migrate:(up|down)\b|!(up|down)s\b"
    r"|(up|down)(?:\s+migration)?[\s-]*$)",
    re.IGNORECASE,
)
# tern and MyBatis, which mark only where the undoing starts.
_UNDO_LINE = re.compile(r"\s*(?:---- create above / drop below ----|--\s*//\s*@UNDO)", re.IGNORECASE)

_Order = tuple[int, list[tuple[int, ...]], list[str | int]]


def find_migrations(paths: Sequence[Path]) -> list[Path]:
    """The files in the order in which a migration tool runs them."""
    files = {file.resolve() for path in paths for file in _forward_files(path)}
    # Prisma and Diesel put the version in the folder's name.
    base = os.path.commonpath([file.parent for file in files]) if files else ""
    return sorted(files, key=lambda file: (_order(file, file.relative_to(base).parts), file))


def up_section(text: str) -> str:
    """The text with its down sections blanked, so that lines keep their numbers."""
    lines = text.split("\n")
    headings = [_heading(line) for line in lines]
    has_up = "up" in headings
    is_up = True
    for number, (line, heading) in enumerate(zip(lines, headings, strict=True)):
        # Without its counterpart, `-- down` is somebody's remark.
        if heading and (has_up or re.search(r"[+:!]", line)):
            is_up = heading == "up"
            lines[number] = ""
        if _UNDO_LINE.match(line):
            is_up = False
        if not is_up:
            lines[number] = ""
    return "\n".join(lines)


def _heading(line: str) -> str | None:
    match = _SECTION.match(line)
    return "".join(match.groups("")).lower() if match else None


def _forward_files(path: Path) -> list[Path]:
    if not path.exists():
        raise GovError(f"{path} does not exist")
    if not path.is_dir():
        return [] if _undoes(path, [path.resolve().parent.name]) else [path]
    files = [file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and not file.is_dir()]
    files = [file for file in files if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    if not files:
        raise GovError(f"{path} holds no .sql file")
    return [file for file in files if not _undoes(file, file.relative_to(path).parent.parts)]


def _undoes(file: Path, folders: Sequence[str]) -> bool:
    if _UNDO_FILE.search(file.name) or _UNDO_FOLDERS.intersection(map(str.lower, folders)):
        return True
    # `3_scale_down.sql` is a migration, unless there is a `3_scale_up.sql`.
    twin = re.sub(r"(?<=[_-])down$", "up", file.stem, flags=re.IGNORECASE)
    return twin != file.stem and file.with_stem(twin).exists()


def _order(file: Path, parts: tuple[str, ...]) -> _Order:
    natural: list[str | int] = [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", "/".join(parts).lower())]
    if (position := _sqitch_position(file)) is not None:
        return 0, [(position,)], natural
    flyway = _FLYWAY.match(file.name)
    matches: list[re.Match[str] | None] = [flyway] if flyway else [_VERSION.match(part) for part in parts]
    versions = [tuple(map(int, re.findall(r"\d+", match[1]))) for match in matches if match]
    # Files without a version, such as Flyway's repeatable ones, run last.
    return (0 if versions else 1), versions, natural


def _sqitch_position(file: Path) -> int | None:
    for folder in file.parents:
        if folder.name == "deploy" and (plan := folder.with_name("sqitch.plan")).is_file():
            changes = re.findall(r"^\s*\+?([^\s%#@]\S*)", read_text(plan), re.MULTILINE)
            name, _, reworked = file.relative_to(folder).with_suffix("").as_posix().partition("@")
            positions = [position for position, change in enumerate(changes) if change == name]
            return positions[0 if reworked else -1] if positions else None
    return None
