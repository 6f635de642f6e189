"""The `gov-dbt` command: dbt-core, with the gate inside."""

import contextlib
import gc
import os
import sys
from importlib import metadata
from pathlib import Path

from gov_assets import __version__
from gov_assets.dbt.invoke import OFFLINE_VARIABLE
from gov_assets.engine.protocol import Trouble, caller_from_environ

_UNGATED = frozenset({"parse", "ls", "list", "deps", "clean", "debug", "init"})
_ALLOCATIONS_PER_COLLECTION = 100_000


def main() -> None:
    if {"--version", "-V", "-v"} & set(sys.argv[1:2]):
        _print_versions()
        return
    if any(argument.partition("=")[0] == "--inline-direct" for argument in sys.argv):
        print("error: --inline-direct skips the project, so the gate cannot judge it. Use --inline.", file=sys.stderr)
        sys.exit(2)
    caller = caller_from_environ()
    # Most of what dbt allocates lives to its end, and looking through it for garbage is a fifth of a short run.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if is_offline := os.environ.pop(OFFLINE_VARIABLE, None):
        from gov_assets.engine.core.sealing import seal

        seal()
    from dbt.cli.main import cli

    if obstacle := _obstacle():
        if caller and is_offline:
            return
        if caller or _UNGATED.isdisjoint(sys.argv[1:2]):
            message = f"the gate cannot enter dbt-core {metadata.version('dbt-core')}: {obstacle}."
            if caller:
                caller.tell(Trouble(message, cannot_enter=True))
            print(f"error: {message} Use `gov build`, which then builds in stages.", file=sys.stderr)
            sys.exit(2)
        if is_offline:
            _keep_from_connecting()
        cli(prog_name="gov-dbt")
    from gov_assets.engine.core import patches
    from gov_assets.engine.core.listener import TaskListener

    patches.install(listener := TaskListener(caller), bool(is_offline))
    try:
        cli(prog_name="gov-dbt")
    except SystemExit as ending:
        gc.freeze()
        sys.exit(ending.code or int(listener.has_faults))


def _obstacle() -> str | None:
    try:
        from gov_assets.engine.core import listener, patches  # noqa: F401
    except ImportError as error:
        return str(error)
    return patches.obstacle()


def _keep_from_connecting() -> None:
    # If the patches cannot even be imported, `seal` still refuses every use of the network.
    with contextlib.suppress(ImportError):
        from gov_assets.engine.core import listener, patches

        patches.keep_from_connecting(listener.TaskListener(None))


def _print_versions() -> None:
    """In dbt's layout, which dagster-dbt reads. dbt itself would ask the network for the latest release."""
    print(f"Core:\n  - installed: {metadata.version('dbt-core')}\n\nPlugins:")
    for package in sorted(metadata.distributions(), key=lambda package: package.name):
        name = package.name.lower().replace("_", "-").removeprefix("dbt-")
        version_file = Path(str(package.locate_file(f"dbt/adapters/{name}/__version__.py")))
        if package.name.lower().startswith("dbt") and version_file.exists():
            print(f"  - {name}: {package.version}")
    print(f"\nGate:\n  - gov-assets: {__version__}")


if __name__ == "__main__":
    main()
