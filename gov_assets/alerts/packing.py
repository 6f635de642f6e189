"""Versioned data as short text, for Dagster's event log and cursors."""

import base64
import zlib
from typing import TypeVar

import msgspec

from gov_assets.model.errors import GovError

T = TypeVar("T")


class _StateVersion(msgspec.Struct):
    version: int


def pack(value: msgspec.Struct) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(value), 3)).decode()


def unpack(text: str, kind: type[T], version: int) -> T:
    try:
        data = zlib.decompress(base64.b64decode(text, validate=True))
        found = msgspec.json.decode(data, type=_StateVersion).version
        if found != version:
            raise GovError(f"it has format version {found}, and this gov_assets reads version {version}")
        return msgspec.json.decode(data, type=kind)
    except (ValueError, zlib.error, msgspec.DecodeError):
        raise GovError("it is damaged, or gov_assets did not write it") from None
