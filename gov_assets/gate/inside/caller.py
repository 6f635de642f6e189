"""Starting gov-dbt, handing it its order, and passing on what it says."""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

from gov_assets.dbt.invoke import Event
from gov_assets.gate.inside.channel import Answer, Channel, Hello, Order, Problem, Silence, Work
from gov_assets.gate.news import Ended, News, Ran
from gov_assets.gate.request import Request
from gov_assets.gate.workspace import Workspace
from gov_assets.model.errors import GovError

Log = Callable[[str], None]


class CannotEnterError(GovError):
    """The dbt-core beside us does not go through the gate's seams."""


def ask(workspace: Workspace, work: Work, nodes: tuple[str, ...], trusting: bool = False) -> Answer:
    order = order_for(workspace, work, nodes=nodes, trusting=trusting)
    command = ["compile", "--no-write-json", *workspace.dbt_flags]
    (answer,) = _converse(workspace, command, lambda _target: order, lambda _line: None)
    assert isinstance(answer, Answer)
    return answer


def build(workspace: Workspace, request_for: Callable[[str], Request], log: Log) -> Generator[News]:
    """`request_for` gets the name of the target, as dbt has resolved it."""

    def order(target: str) -> Order:
        return order_for(workspace, "build", request=request_for(target), table_facts=workspace.table_facts)

    command = ["build", "--no-write-json", *workspace.dbt_flags, *workspace.build_flags]
    with contextlib.closing(_converse(workspace, command, order, log)) as said:
        yield from (message for message in said if not isinstance(message, Answer))


def order_for(workspace: Workspace, work: Work, **details: Any) -> Order:
    return Order(
        work=work,
        config_file=str(workspace.config_path) if workspace.config_path else None,
        state_path=str(workspace.state_path.resolve()) if workspace.state_path else None,
        use_cache=workspace.use_cache,
        **details,
    )


def _converse(
    workspace: Workspace, command: list[str], order: Callable[[str], Order], log: Log
) -> Generator[News | Answer]:
    """A message is answered when the consumer comes back for the next, and so has stored it."""
    dbt = workspace.dbt
    for arguments in dbt.ways_to_parse:
        has_parsed = is_done = False
        with contextlib.ExitStack() as stack:
            channel = stack.enter_context(Channel())
            invocation = stack.enter_context(
                dbt.run(*command, *arguments, environ=channel.environ, inbox=channel.inbox)
            )
            stack.callback(channel.hang_up)
            problem = None
            for message in invocation.events():
                if isinstance(message, Event):
                    log(message.message)
                    continue
                if isinstance(message, Silence):
                    continue
                if isinstance(message, Hello):
                    has_parsed = True
                    channel.reply(order(message.target))
                    dbt.keep_parse(invocation)
                    continue
                if isinstance(message, Problem):
                    problem = (CannotEnterError if message.cannot_enter else GovError)(message.message)
                else:
                    is_done |= isinstance(message, Answer) or (isinstance(message, Ended) and message.report.complete)
                    yield message
                if not isinstance(message, Ran):
                    channel.reply()
        if is_done:
            return
        if has_parsed or problem:
            break
    raise problem or invocation.failure()
