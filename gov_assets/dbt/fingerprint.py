"""A digest of all that dbt reads when it parses, so that an unchanged project is not parsed again."""

import hashlib
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gov_assets.dbt.invoke import Dbt
from gov_assets.dbt.profile import PROFILES_FILE
from gov_assets.dbt.project_file import TOP_FILES, project_files
from gov_assets.settings.upstream import loom_config, loom_manifests

_ENV_VAR = re.compile(rb"""\benv_var\b(?:\s*\(\s*\\?['"]+(\w+)\\?['"]+\s*[,)])?""")
# dbt does not read a seed over this size when it parses.
_SEED_BYTES = 2**20


class Fingerprint(NamedTuple):
    whole: str
    # Of all but the files in the code folders: settings, vars, the environment, the programs.
    surroundings: str


def fingerprint(dbt: Dbt) -> Fingerprint:
    code, surroundings = hashlib.sha256(), hashlib.sha256()
    variables: set[bytes] = set()
    # dbt-loom adds the models of these manifests while dbt parses.
    for path in (loom_config(dbt.root), *(manifest.path for manifest in loom_manifests(dbt.root))):
        with suppress(OSError), path.open("rb") as file:
            surroundings.update(hashlib.file_digest(file, "sha256").digest())
    for path in (dbt.profiles_dir / PROFILES_FILE, *project_files(dbt.root)):
        try:
            size = path.stat().st_size
            content = b"" if path.suffix == ".csv" and size > _SEED_BYTES else path.read_bytes()
        except OSError:
            size, content = -1, b""
        digest = surroundings if path.name in TOP_FILES or path.name == PROFILES_FILE else code
        digest.update(b"%b\0%d\0%b" % (os.fsencode(path), size, content))
        if b"env_var" in content:
            variables.update(_ENV_VAR.findall(content))
    # A name that is computed could be any.
    named = {name: value for name, value in os.environ.items() if b"" in variables or os.fsencode(name) in variables}
    flags = {name: value for name, value in os.environ.items() if name.startswith(("DBT_", "GOOGLE_CLOUD_PROJECT"))}
    # Installing anything touches the folder of the programs.
    program = Path(dbt.executable or sys.executable)
    installed = str(program), program.stat().st_mtime_ns, program.parent.stat().st_mtime_ns
    settings = [named | flags, installed, dbt.arguments, dbt.is_offline]
    surroundings.update(json.dumps(settings, default=str, sort_keys=True).encode())
    code.update(surroundings.digest())
    return Fingerprint(code.hexdigest()[:32], surroundings.hexdigest()[:32])
