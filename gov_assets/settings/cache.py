"""Where caches are kept, and one that holds what dbt said about a state of the project."""

import contextlib
import hashlib
import os
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

from gov_assets.settings.files import replace_file

Value = TypeVar("Value")

_KEPT_PER_KIND = 4
_DIGEST_BYTES = 32


def cache_folder(root: Path | None) -> Path:
    """In the project's `target` folder, or in the user's cache where that cannot be written."""
    if named := os.environ.get("GOV_CACHE_DIR"):
        return Path(named).resolve() / path_digest(root or Path.cwd())
    if root:
        folder = root / "target" / "gov"
        if os.access(next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK):
            return folder
    return user_cache_folder(root)


def user_cache_folder(root: Path | None) -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("gov-assets") / path_digest(root or Path.cwd())


def path_digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def load(folder: Path, kind: str, key: str) -> bytes | None:
    """What `store` was given, unless it is damaged."""
    try:
        stored = (folder / f"{kind}-{key}").read_bytes()
    except OSError:
        return None
    data = stored[_DIGEST_BYTES:]
    return data if stored[:_DIGEST_BYTES] == hashlib.sha256(data).digest() else None


def load_as(kind_of_value: type[Value], folder: Path, kind: str, key: str) -> Value | None:
    """What `store_as` was given by this very code. Another version may have had another shape, or another meaning."""
    data = load(folder, kind, key)
    if data is None or not data.startswith(_code_version()):
        return None
    try:
        return msgspec.msgpack.decode(data[_DIGEST_BYTES:], type=kind_of_value)
    except msgspec.DecodeError:
        return None


def store_as(value: object, folder: Path, kind: str, key: str) -> None:
    with contextlib.suppress(UnicodeError):
        store(folder, kind, key, _code_version() + msgspec.msgpack.encode(value))


@cache
def _code_version() -> bytes:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(repr([(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files)]).encode()).digest()


def load_newest(folder: Path, kind: str) -> bytes | None:
    return next((load(folder, kind, path.name.removeprefix(f"{kind}-")) for path in _by_age(folder, kind)[::-1]), None)


def store(folder: Path, kind: str, key: str, data: bytes) -> None:
    """Stores a value. A failed write is ignored, since the cache only saves time."""
    with contextlib.suppress(OSError):
        replace_file(folder / f"{kind}-{key}", hashlib.sha256(data).digest() + data)
        for path in _by_age(folder, kind)[:-_KEPT_PER_KIND]:
            path.unlink()


def _by_age(folder: Path, kind: str) -> list[Path]:
    return sorted(folder.glob(f"{kind}-*"), key=lambda path: path.stat().st_mtime_ns)
