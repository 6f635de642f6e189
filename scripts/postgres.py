"""A throwaway PostgreSQL on a free loopback port."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class PostgresError(Exception):
    pass


def find_programs() -> Path:
    """The folder with initdb and pg_ctl, which Debian keeps off PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    if not initdb:
        raise PostgresError("PostgreSQL is not installed: there is no initdb on PATH or under /usr/lib/postgresql")
    return Path(initdb).resolve().parent


@contextmanager
def running_postgres() -> Iterator[str]:
    """The URL of an empty server, with its password."""
    programs = find_programs()
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    password = secrets.token_hex(12)
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:

        def run(program: str, *arguments: str) -> None:
            command = [programs / program, "--pgdata", f"{folder}/data", *arguments]
            result = subprocess.run(command, cwd=folder, user=user, capture_output=True, text=True)
            if result.returncode:
                log = Path(folder, "log")
                raise PostgresError(f"{program} failed:\n{result.stderr}{log.read_text() if log.exists() else ''}")

        Path(folder, "password").write_text(password)
        for path in (folder, f"{folder}/password") if user else ():
            shutil.chown(path, user)
        run(
            "initdb",
            "-U",
            "owner",
            "--pwfile=password",
            # SCRAM would double the cost of each connection.
            "--auth=md5",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        )
        port = _free_port()
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        # The tests leave hundreds of small databases, and it would visit each once a minute.
        options += " -c autovacuum=off"
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "-o", options)
        try:
            yield f"postgresql://owner:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
