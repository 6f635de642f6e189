"""The managed block of CODEOWNERS, and whether the whole file gives each path its owner."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from gov_assets.adopt.owners.file import Line, OwnersFile, pattern_for
from gov_assets.adopt.owners.ownership import Owners, Ownership
from gov_assets.editing.diff import line_end
from gov_assets.model.errors import GovError
from gov_assets.model.wording import few

_VERSION = 1
# GitHub ignores a larger file altogether.
_MAX_BYTES = 3_000_000


def with_block(text: str, name: str, project: str, project_folder: str, owned: Ownership) -> str:
    """The file with this project's block renewed in place, or added at the end."""
    start, end = _find_block(text, name, project)
    newline = line_end(text)
    before, after = text[:start], text[end:]
    if start == end and before.strip():
        before += newline * (2 - min(2, len(re.findall(r"\r\n|\r|\n", before[len(before.rstrip()) :]))))
    lines = [
        f"# BEGIN gov codeowners v{_VERSION}: {project}",
        "# Written by `gov codeowners --write` from dbt groups and governance.yml. Later lines override it.",
        *_lines(_node_owners(owned, OwnersFile(before + after)), project_folder),
        "# The gate's own files.",
        *(_line(path, owned.governance) for path in owned.gate_paths),
        f"# END gov codeowners: {project}",
    ]
    # An editor's trailing spaces or line ends do not make a block stale.
    if [line.rstrip(" \t") for line in text[start:end].splitlines()] == lines:
        return text
    return before + newline.join(lines) + (after if start != end else newline)


def problems(text: str, name: str, repository: Path, owned: Ownership) -> list[str]:
    """One for each line that takes paths away from their owner."""
    if len(text.encode(errors="replace")) > _MAX_BYTES:
        return [f"{name} is over 3 MB, so GitHub ignores it."]
    file = OwnersFile(text)
    wrong: dict[tuple[Line | None, Owners], list[str]] = defaultdict(list)
    for path, wanted in _expectations(repository, owned):
        line = file.deciding_line(path)
        actual = _folded(line.owners if line else ())
        # Any one of a line's owners can approve, so one too many is as bad as one too few.
        if not actual or (wanted and not _folded(wanted) <= actual <= _folded(wanted + owned.governance)):
            wrong[line, wanted].append(path)
    return [_problem(name, line, wanted, paths) for (line, wanted), paths in wrong.items()]


def warnings(text: str, name: str, owned: Ownership) -> Iterator[str]:
    for number in OwnersFile(text).invalid:
        yield f"{name}:{number}: GitHub skips this line, because its pattern or an owner is malformed."
    for path, teams in sorted(owned.teams.items()):
        if len(set(teams.values())) > 1:
            yield (
                f"{path} describes models of the groups {', '.join(sorted(teams))}, so each team can approve "
                "a change to the others' rules. Give each group a file of its own."
            )


def _find_block(text: str, name: str, project: str) -> tuple[int, int]:
    """An empty span at the end where there is none."""
    marker = rf"(?<![^\r\n])[ \t]*# (BEGIN|END) gov codeowners(?: v(\d+))?: {re.escape(project)}[^\S\r\n]*(?![^\r\n])"
    markers = list(re.finditer(marker, text))
    if not markers:
        return len(text), len(text)
    if [found[1] for found in markers] != ["BEGIN", "END"]:
        line = text.count("\n", 0, markers[-1].start()) + 1
        raise GovError(
            f"{name}:{line}: the managed block needs one BEGIN line and then one END line. Mend or remove it."
        )
    if int(markers[0][2] or _VERSION) > _VERSION:
        raise GovError(f"{name}: a newer release wrote the managed block. Upgrade gov_assets.")
    return markers[0].start(), markers[1].end()


def _all_teams(teams: Mapping[str, Owners]) -> Owners:
    return tuple(dict.fromkeys(owner for group in sorted(teams) for owner in teams[group]))


def _node_owners(owned: Ownership, by_hand: OwnersFile) -> dict[str, Owners]:
    """No owners for a file that the block must leave alone."""
    owners: dict[str, Owners] = dict.fromkeys(owned.others, ())
    for path in owned.ungrouped:
        line = by_hand.deciding_line(path)
        owners[path] = () if line and line.owners else owned.governance
    owners |= {path: _all_teams(teams) for path, teams in owned.teams.items()}
    return {path: its_owners for path, its_owners in owners.items() if path not in owned.gate_paths}


def _lines(owners: Mapping[str, Owners], project_folder: str) -> list[str]:
    """One line for a folder whose nodes all have the same owners, so that a new file there has them too."""

    def folders(path: str) -> list[str]:
        parents = reversed(PurePosixPath(path).parents)
        return [f"{folder}/" for folder in parents if PurePosixPath(project_folder) in folder.parents]

    in_folder: dict[str, set[Owners]] = defaultdict(set)
    for path, its_owners in owners.items():
        for folder in folders(path):
            in_folder[folder].add(its_owners)
    chosen = {
        next((folder for folder in folders(path) if len(in_folder[folder]) == 1), path): its_owners
        for path, its_owners in owners.items()
        if its_owners
    }
    return [_line(path, chosen[path]) for path in sorted(chosen)]


def _line(path: str, owners: Owners) -> str:
    return " ".join((pattern_for(path), *owners))


def _expectations(repository: Path, owned: Ownership) -> Iterator[tuple[str, Owners]]:
    gate = []
    for path in owned.gate_paths:
        if path.endswith("/"):
            present = (file for file in (repository / path).rglob("*") if file.is_file())
            gate += sorted(file.relative_to(repository).as_posix() for file in present)
            # A line such as `*.sql` would also take a file that is added later.
            gate.append(f"{path}*.{'yml' if path.startswith('.github/') else 'sql'}")
        else:
            gate.append(path)
    expected = dict.fromkeys(sorted(owned.ungrouped), Owners())
    expected |= {path: _all_teams(teams) for path, teams in sorted(owned.teams.items())}
    yield from (expected | dict.fromkeys(gate, owned.governance)).items()


def _folded(owners: Owners) -> set[str]:
    return {owner.lower() for owner in owners}


def _problem(name: str, line: Line | None, wanted: Owners, paths: list[str]) -> str:
    listed = few(paths)
    should = f"The owner must be {' '.join(wanted)}" if wanted else "An owner is needed"
    if line is None:
        return f"{name}: no line matches {listed}. {should}."
    given = " ".join(line.owners) or "nobody"
    return f"{name}:{line.number}: `{line.pattern}` gives {listed} to {given}. {should}: move the line above the block."
