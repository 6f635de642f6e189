"""Keeps an offline dbt from every connection, and from looking for credentials."""

import os
import socket
import sys
from typing import Any, NoReturn

_REFUSED = "--offline opens no connection"
_NETWORK = frozenset(f"socket.{name}" for name in ("connect", "bind", "sendto", "getaddrinfo", "gethostbyname"))


def seal() -> None:
    """Refuses every use of the network in this process. Call it before dbt is imported."""
    # urllib3 would bind a socket while it is imported, to see whether IPv6 works.
    socket.has_ipv6 = False
    sys.addaudithook(_refuse_network)


def _refuse_network(event: str, _arguments: tuple[Any, ...]) -> None:
    if event in _NETWORK:
        raise ConnectionRefusedError(_REFUSED)


def without_sign_in(profile: dict[str, Any]) -> dict[str, Any]:
    """dbt-bigquery asks Google's default credentials for a project that the profile does not name."""
    if profile.get("type") == "bigquery" and profile.keys().isdisjoint(("project", "database")):
        profile["project"] = os.environ.get("GOOGLE_CLOUD_PROJECT") or "unset_project"
    return profile


class NoHandle:
    """Stands in for a driver's connection."""

    def close(self) -> None:
        """dbt-bigquery closes a connection that it never opened."""

    def __getattr__(self, _name: str) -> NoReturn:
        from dbt_common.exceptions import DbtRuntimeError

        raise DbtRuntimeError(_REFUSED)
