"""Keeps an offline dbt from every connection, and from looking for credentials."""

import os
import socket
import sys
from typing import Any, NoReturn

_REFUSED = "--offline opens no connection"
_NETWORK = frozenset(f"socket.{name}" for name in ("connect", "bind", "sendto", "getaddrinfo", "gethostbyname"))


def seal() -> None:
    """Before dbt is imported."""
    # urllib3 would bind a socket while it is imported, to see whether IPv6 works.
    socket.has_ipv6 = False
    sys.addaudithook(_refuse_network)
    from dbt.adapters.contracts.connection import LazyHandle
    from dbt.config.profile import Profile

    # A driver in C passes no audit hook, and DuckDB opens a file.
    LazyHandle.resolve = lambda _, connection: setattr(connection, "handle", _NoHandle())  # type: ignore[assignment,method-assign,return-value]
    credentials_from = Profile._credentials_from_profile

    def without_sign_in(profile: dict[str, Any], *names: str) -> Any:
        # dbt-bigquery asks Google's default credentials for a project that the profile does not name.
        if profile.get("type") == "bigquery" and profile.keys().isdisjoint(("project", "database")):
            profile["project"] = os.environ.get("GOOGLE_CLOUD_PROJECT") or "unset_project"
        return credentials_from(profile, *names)

    Profile._credentials_from_profile = staticmethod(without_sign_in)  # type: ignore[assignment,method-assign]


def _refuse_network(event: str, _arguments: tuple[Any, ...]) -> None:
    if event in _NETWORK:
        raise ConnectionRefusedError(_REFUSED)


class _NoHandle:
    def close(self) -> None:
        """dbt-bigquery closes a connection that it never opened."""

    def __getattr__(self, _name: str) -> NoReturn:
        from dbt_common.exceptions import DbtRuntimeError

        raise DbtRuntimeError(_REFUSED)
