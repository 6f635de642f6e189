"""Results by a hash of what they depend on, in one file. Losing it only costs time."""

import contextlib
import hashlib
import importlib.util
import time
import zlib
from functools import cache
from itertools import islice
from pathlib import Path

import msgspec

from gov_assets.lineage.names import Name, Question
from gov_assets.lineage.result import NodeLineage
from gov_assets.settings.files import replace_file

FILE_NAME = "lineage.bin"
# The code that computes the results. A change to it empties the cache.
SOURCES = ("lineage/*.py", "sql/*.py", "model/*.py", "dbt/jinja.py")

_FORMAT = b"gov lineage 1\n"
# Results that this run did not use are kept for other branches and selections, up to this many.
_SPARE_ENTRIES = 2000
_ABANDONED_SECONDS = 3600

Lookup = tuple[tuple[Question, Name], tuple[str, ...]]


class CachedLineage(msgspec.Struct, frozen=True, array_like=True, gc=False):
    lineage: NodeLineage
    # Of its own layout, and of the layout of each node that it reads.
    digest: bytes
    upstream: tuple[bytes, ...]
    lookups: tuple[Lookup, ...]


_decode_entry = msgspec.msgpack.Decoder(CachedLineage).decode
_encode = msgspec.msgpack.Encoder().encode


def digest(value: object) -> bytes:
    return hashlib.sha256(_encode(value)).digest()[:16]


class Cache:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.stored = _load(folder / FILE_NAME) if folder else {}
        self.used: dict[bytes, msgspec.Raw] = {}
        self.has_changed = False

    def get(self, key: bytes) -> CachedLineage | None:
        raw = self.stored.pop(key, None)
        if raw is None:
            return None
        try:
            entry = _decode_entry(raw)
        except msgspec.DecodeError:
            return None
        self.used[key] = raw
        return entry

    def put(self, key: bytes, entry: CachedLineage) -> None:
        if self.folder:
            self.stored.pop(key, None)
            self.used[key] = msgspec.Raw(_encode(entry))
            self.has_changed = True

    def save(self, project_size: int) -> None:
        """The file is replaced whole, so of two runs at once the later wins and neither reads half a file."""
        if not self.folder or not self.has_changed:
            return
        spare = max(project_size - len(self.used), 0) + _SPARE_ENTRIES
        body = _encode(self.used | dict(islice(self.stored.items(), spare)))
        with contextlib.suppress(OSError):
            _remove_abandoned(self.folder)
            replace_file(self.folder / FILE_NAME, _header(body) + body)


def _load(path: Path) -> dict[bytes, msgspec.Raw]:
    try:
        content = memoryview(path.read_bytes())
        size = len(_header(b""))
        if content[:size] == _header(content[size:]):
            return msgspec.msgpack.decode(content[size:], type=dict[bytes, msgspec.Raw])
    except (OSError, msgspec.DecodeError):
        pass
    return {}


def _header(body: bytes | memoryview) -> bytes:
    return _FORMAT + _code_digest() + zlib.crc32(body).to_bytes(4)


@cache
def _code_digest() -> bytes:
    """A hash of our code and of sqlglot's version. The version is read from its file, since the import is slow."""
    files = sorted(file for pattern in SOURCES for file in Path(__file__).parents[1].glob(pattern))
    spec = importlib.util.find_spec("sqlglot")
    files.append(Path(spec.origin if spec and spec.origin else "").with_name("_version.py"))
    return digest([file.read_bytes() for file in files])


def _remove_abandoned(folder: Path) -> None:
    """What a killed run left behind."""
    for file in folder.glob(f"*{FILE_NAME}.*"):
        if file.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
            file.unlink()
