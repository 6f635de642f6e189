"""A governed build, by whichever way this dbt allows."""

from collections.abc import Callable, Generator

from gov_assets.gate.inside import caller
from gov_assets.gate.news import News
from gov_assets.gate.request import Request
from gov_assets.gate.workspace import Workspace


def governed_build(workspace: Workspace, request_for: Callable[[str], Request], log: caller.Log) -> Generator[News]:
    """`request_for` gets the name of the target. Raises GovError if dbt cannot start, or breaks off."""

    def show(line: str) -> None:
        log(workspace.dbt.scrubbed(line))

    if workspace.dbt.executable is None:
        try:
            yield from caller.build(workspace, request_for, show)
            return
        except caller.CannotEnterError as error:
            log(f"Building in stages, since {error}")
            workspace = workspace.with_plain_dbt()
    from gov_assets.gate.staged.build import build

    yield from build(workspace, request_for(workspace.target.name), show)
