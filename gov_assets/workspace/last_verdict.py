"""What `gov check` last said, to say again while nothing that it reads has changed."""

import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple

from gov_assets.dbt.locate import git_root
from gov_assets.dbt.manifest import MANIFEST, MAX_MANIFEST_BYTES
from gov_assets.dbt.profile import PROFILES_FILE, find_profiles_dir
from gov_assets.model.errors import GovError
from gov_assets.settings import cache
from gov_assets.settings.upstream import loom_config
from gov_assets.workspace.workspace import Workspace

_KIND = "verdict"


class Verdict(NamedTuple):
    text: str
    status: int


class LastVerdict:
    """For a check that asks no warehouse. Made before the check reads anything."""

    def __init__(self, workspace: Workspace, options: str, given: Sequence[Path]) -> None:
        self._workspace = workspace
        self._options = options
        self._given = given
        # A team's own rules may read anything, and a pipe can be read only once.
        are_plain_files = all(path.is_file() and path.stat().st_size <= MAX_MANIFEST_BYTES for path in given)
        is_repeatable = are_plain_files and not workspace.config.rules
        self._key = None
        # If the project's files cannot be listed, the check itself says whether that matters.
        with suppress(GovError):
            self._key = self._digest() if workspace.use_cache and is_repeatable else None

    def recall(self) -> Verdict | None:
        return cache.load_as(Verdict, self._workspace.state_dir, _KIND, self._key) if self._key else None

    def keep(self, verdict: Verdict) -> None:
        if self._key and self._key == self._digest():
            cache.store_as(verdict, self._workspace.state_dir, _KIND, self._key)

    def _digest(self) -> str:
        root = self._workspace.found_root
        # Installing anything touches the folder of the programs.
        installed = sys.executable, Path(sys.executable).parent.stat().st_mtime_ns
        mark_keys = self._workspace.config.policy_tags.from_meta
        circumstances = self._options, Path.cwd(), root and git_root(root), date.today(), installed, mark_keys
        digest = hashlib.sha256(ascii((circumstances, sorted(os.environ.items()))).encode())
        for path in self._inputs():
            digest.update(os.fsencode(path) + b"\0")
            with suppress(OSError), path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:32]

    def _inputs(self) -> Iterator[Path]:
        from gov_assets.dbt.project_file import project_files

        workspace = self._workspace
        yield from (*self._given, workspace.baseline_path, *filter(None, [workspace.config_path]))
        yield from (manifest.path for manifest in workspace.settings.upstream)
        if state := workspace.state_path:
            yield state if state.is_file() else state / MANIFEST
        if workspace.found_root:
            yield from (*project_files(workspace.root), loom_config(workspace.root))
            with suppress(GovError):
                yield find_profiles_dir(workspace.root, workspace.profiles_dir) / PROFILES_FILE
