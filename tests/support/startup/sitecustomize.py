"""Python runs this at the start of each process of the tests. It hands the usual commands to `warm_start.py`."""

import atexit
import gc
import itertools
import os
import sys

PROGRAMS = ("gov", "gov-dbt", "dbt", "dagster", "dagster-daemon", "dagster-webserver", "dg")
MODULES = ("gov_assets", "gov_assets.cli.gov_dbt", "dagster", "dagster._daemon", "dagster_webserver")


def is_usual(arguments):
    kind, name, *_ = [*itertools.dropwhile(("-B", "-P").__contains__, arguments), "", ""]
    is_step = kind == "-c" and name.startswith("from multiprocessing.spawn import")
    return is_step or (kind == "-m" and name in MODULES) or kind.rpartition("/")[2] in PROGRAMS


def stand_in(address):
    """Has the warm server run this command. It imports only C modules, which load faster than `json` or `socket`."""
    import _signal as signal
    import _socket as socket
    import marshal

    files = [number for number in map(int, os.listdir("/dev/fd")) if os.path.exists(f"/dev/fd/{number}")]  # noqa: PTH110, PTH208
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    if server.connect_ex(address):
        server.close()
        return
    command = {"arguments": sys.orig_argv[1:], "environ": dict(os.environ), "files": files, "umask": os.umask(0)}
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, b"".join(number.to_bytes(4, sys.byteorder) for number in files))
    server.sendmsg([marshal.dumps(command | {"folder": os.getcwd()})], [rights])  # noqa: PTH109
    pid = int(server.recv(32))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os.kill(pid, number))
    if (status := int(server.recv(32) or -signal.SIGKILL)) < 0:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


prefix, _, address = os.environ.get("WARM_START", "").partition(os.pathsep)
if prefix == sys.prefix and is_usual(sys.orig_argv[1:]):
    stand_in(address)
# Code with which a test changes a library, before the command starts.
exec(os.environ.get("RUN_FIRST", ""), {})
# Most processes are short, and would spend a tenth of their time on seeking garbage.
gc.set_threshold(50_000, 20, 100)
atexit.register(gc.freeze)
