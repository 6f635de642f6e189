"""A server that has imported dbt and Dagster, and forks a copy of itself for each command that a test starts.

A cold `dbt` spends five seconds on imports and on parsing its own macros. `startup/sitecustomize.py` hands the
command's arguments, environment and open files to this server, and stands in for the copy until that has ended.
A test that watches the processes themselves asks for the `cold_start` fixture.
"""

import atexit
import contextlib
import contextvars
import fcntl
import gc
import importlib
import itertools
import json
import marshal
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

VARIABLE = "WARM_START"
MODULES = (
    "dbt.cli.main dbt.task.build dbt.task.freshness dbt.adapters.duckdb dbt.adapters.postgres dbt.adapters.bigquery "
    "dbt.adapters.snowflake dbt.adapters.duckdb.environments.local sqlglot.dialects.postgres apprise "
    "dagster dagster._cli dagster_webserver.cli dagster._daemon.cli dagster_dbt "
    "sqlglot.dialects.duckdb sqlglot.dialects.bigquery "
    "dagster_dg_cli.cli dagster_graphql.schema dagster_dbt.components.dbt_project.component "
    "gov_assets.engine.core.patches gov_assets.engine.core.listener gov_assets.lineage.analysis "
    "gov_assets.orchestration.launch gov_assets.warehouses.postgres.tables gov_assets.warehouses.postgres.store "
    "gov_assets.warehouses.duckdb.tables gov_assets.warehouses.duckdb.store"
)
LOGIN = {"host": "127.0.0.1", "port": 1, "user": "u", "password": "p", "dbname": "d", "schema": "s"}
OUTPUTS = {
    "duckdb": {"type": "duckdb"},
    "postgres": {"type": "postgres", **LOGIN},
    "bigquery": {"type": "bigquery", "method": "oauth-secrets", "token": "t", "project": "p", "dataset": "d"},
    "snowflake": {"type": "snowflake", "account": "a", "user": "u", "password": "p", "database": "d", "schema": "s"},
}
SCHEMA = """
models: [{name: one, columns: [{name: id, data_tests: [unique]}]}]
sources: [{name: raw, tables: [{name: two}]}]
exposures: [{name: five, type: dashboard, owner: {name: n}, depends_on: [ref('one')]}]
"""
SNAPSHOT = """
{% snapshot six %} {{ config(unique_key='id', strategy='check', check_cols='all') }} select 1 as id {% endsnapshot %}
"""
FILES = {
    "dbt_project.yml": "{name: warm, profile: warm, on-run-end: select 1}",
    "profiles.yml": json.dumps({"warm": {"target": "duckdb", "outputs": OUTPUTS}}),
    "models/one.sql": "{{ config(materialized='table') }} select 1 as id",
    "models/schema.yml": SCHEMA,
    "seeds/three.csv": "id\n1\n",
    "tests/four.sql": "select * from {{ ref('one') }} where false",
    "snapshots/six.sql": SNAPSHOT,
    "analyses/seven.sql": "select 1",
}


@contextlib.contextmanager
def running_server():
    """Gives the value for the variable. The first commands wait until the server is ready."""
    with tempfile.TemporaryDirectory(prefix="warm-") as folder:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            yield f"{sys.prefix}{os.pathsep}{folder}/socket"
        finally:
            server.kill()
            server.communicate()


def _warm_up(folder):
    """Fills the caches that dbt keeps for its own tests, and does the other work that dbt leaves to a first use."""
    # A collection would leave gaps in the memory, and a copy that fills one has to copy its whole page.
    gc.disable()
    for name in MODULES.split():
        importlib.import_module(name)
    from dbt.adapters.factory import FACTORY
    from dbt.cli.main import dbtRunner
    from dbt_common.clients.jinja import template_cache

    # Loaded by its path, since the commands under test must not be able to import `tests`.
    runpy.run_path(str(Path(__file__).with_name("shortcuts.py")))["take_shortcuts"]()
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)

    def dbt(*arguments):
        # The static parser would start threads, which a fork does not copy.
        flags = ["-q", "--log-level-file", "none", "--no-static-parser"]
        places = ["--project-dir", str(folder), "--profiles-dir", str(folder)]
        done = contextvars.copy_context().run(dbtRunner().invoke, [*arguments, *flags, *places])
        assert done.success, done.exception
        return done.result

    # Parsing opens no connection.
    for target in OUTPUTS:
        for macro in dbt("parse", "--no-partial-parse", "--target", target).macros.values():
            contextvars.copy_context().run(template_cache.get_node_template, macro)
        FACTORY.get_relation_class_by_name(target).create("a", "b", "c").incorporate()
    dbt("build")
    dbt("show", "--inline", "select 1")
    sys.modules["dbt.adapters.duckdb"].DuckDBConnectionManager.close_all_connections()
    _run_dagster(folder)
    gc.freeze()
    gc.enable()


def _run_dagster(folder):
    import dagster as dg

    @dg.asset(check_specs=[dg.AssetCheckSpec("fine", asset="one")])
    def one():
        return dg.MaterializeResult(check_results=[dg.AssetCheckResult(passed=True)])

    with dg.DagsterInstance.local_temp(str(folder), {"telemetry": {"enabled": False}}) as instance:
        dg.materialize([one], instance=instance)


def _serve(listener):
    """Returns only in a copy, with its command. The server ends when the tests close its input.

    A copy dies with its stand-in, and the stand-in gets the copy's status.
    """
    copies, (woken, waking) = {}, socket.socketpair()
    # The end of a copy wakes `select`. Conda's Python has no `os.pidfd_open` for that.
    waking.setblocking(False)
    signal.set_wakeup_fd(waking.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while sys.stdin not in (ready := select.select([listener, sys.stdin, woken, *copies], [], [])[0]):
        if woken in ready:
            woken.recv(4096)
        for connection in [each for each, pid in copies.items() if each in ready or _has_ended(pid)]:
            pid = copies.pop(connection)
            os.kill(pid, signal.SIGKILL)
            with connection, contextlib.suppress(OSError):
                connection.send(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])).encode())
        if listener not in ready:
            continue
        connection, _ = listener.accept()
        message, files, *_ = socket.recv_fds(connection, 2**20, 250)
        if (pid := os.fork()) == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for each in (listener, connection, woken, waking, *copies):
                each.close()
            return marshal.loads(message), files
        for file in files:
            os.close(file)
        copies[connection] = pid
        with contextlib.suppress(OSError):
            connection.send(str(pid).encode())
    os._exit(0)


def _has_ended(pid):
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _become(command, files):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Dagster's run in the warm-up has left a handler.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    spare = [fcntl.fcntl(file, fcntl.F_DUPFD, 512) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(spare, command["files"], strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(command["folder"])
    os.umask(command["umask"])
    os.environ.clear()
    os.environ.update(command["environ"])
    sys.path[:0] = os.environ["PYTHONPATH"].split(os.pathsep)
    tempfile.tempdir = None
    time.tzset()
    is_unbuffered = bool(os.environ.get("PYTHONUNBUFFERED"))
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", 1 if is_unbuffered else -1, closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)


def _run(arguments):
    sys.orig_argv[1:] = arguments
    exec(os.environ.get("RUN_FIRST", ""), {})
    kind, *rest = itertools.dropwhile(("-B", "-P").__contains__, arguments)
    if "-P" not in arguments[:2]:
        sys.path.insert(0, str(Path.cwd() if kind in ("-m", "-c") else Path(kind).parent))
    if kind == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif kind == "-c":
        sys.argv = [kind, *rest[1:]]
        exec(rest[0], {"__name__": "__main__"})
    else:
        sys.argv = [kind, *rest]
        runpy.run_path(kind, run_name="__main__")


def main(folder):
    status = [1]

    def leave():
        """Last of all. Freeing the server's objects one by one would copy all its memory."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        os._exit(status[0])

    atexit.register(leave)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(str(folder / "socket"))
    listener.listen(64)
    _warm_up(folder)
    command, files = _serve(listener)
    _become(command, files)
    try:
        _run(command["arguments"])
        status[0] = 0
    except SystemExit as ending:
        status[0] = int(isinstance(ending.code, str) or ending.code or 0)
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
