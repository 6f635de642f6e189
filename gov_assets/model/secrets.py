"""Keeping credentials out of messages."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

_SECRET_KEYS = ("password", "pass", "passphrase", "token", "secret", "private_key", "access_key")
# Blanking a shorter one would garble ordinary words, and so give it away.
_SHORTEST = 4


def scrubbed(text: str, settings: Any) -> str:
    """The text without dbt's secret variables, and without each value in `settings` whose key names a secret."""
    variables = [{"secret": value} for name, value in os.environ.items() if name.startswith("DBT_ENV_SECRET")]
    for secret in sorted(_secrets([settings, *variables]), key=len, reverse=True):
        text = text.replace(secret, "*****")
    return text


def _secrets(settings: Any, key: str = "") -> Iterator[str]:
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            yield from _secrets(value, str(name))
    elif isinstance(settings, list):
        for value in settings:
            yield from _secrets(value, key)
    elif key.lower().endswith(_SECRET_KEYS) and isinstance(settings, str | int) and not isinstance(settings, bool):
        yield from [str(settings)] if len(str(settings)) >= _SHORTEST else []
