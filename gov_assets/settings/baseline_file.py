"""governance-baseline.json."""

import json
from collections.abc import Iterable
from pathlib import Path

import msgspec

from gov_assets.model.baseline import Baseline
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Identity
from gov_assets.settings.files import read_text

_VERSION = 1


class _BaselineVersion(msgspec.Struct):
    version: int


class _KnownFault(msgspec.Struct, forbid_unknown_fields=True):
    code: str
    node: str
    column: str | None = None
    related: str | None = None


class _File(_BaselineVersion):
    entries: list[_KnownFault]


def read_baseline(path: Path) -> Baseline:
    """A project without the file has an empty baseline."""
    if not path.exists():
        return frozenset()
    text = read_text(path)
    try:
        data = json.loads(text)
        if (version := msgspec.convert(data, _BaselineVersion).version) != _VERSION:
            raise GovError(f"{path}: this is version {version}, and this release reads {_VERSION}. Upgrade gov_assets.")
        entries = msgspec.convert(data, _File).entries
    except json.JSONDecodeError as error:
        raise GovError(f"{path}:{error.lineno}: the baseline is not JSON: {error.msg}.") from None
    except (msgspec.ValidationError, RecursionError) as error:
        raise GovError(f"{path}: the baseline cannot be read: {error}.") from None
    return frozenset(Identity(entry.code, entry.node, entry.column or "", entry.related or "") for entry in entries)


def render_baseline(entries: Iterable[Identity]) -> str:
    """Sorted, one entry a line, so that a diff shows exactly what a change lets through."""
    lines = [
        "    " + json.dumps({key: value for key, value in entry._asdict().items() if value}, ensure_ascii=False)
        for entry in sorted(set(entries))
    ]
    body = "\n" + ",\n".join(lines) + "\n  " if lines else ""
    return f'{{\n  "version": {_VERSION},\n  "entries": [{body}]\n}}\n'
