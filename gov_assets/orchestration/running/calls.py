"""The calls of dbt that a team's own op makes. Each starts gov-dbt instead, and a thread listens to it."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Set
from pathlib import Path
from typing import Any

from dagster import AssetCheckKey, Failure, OpExecutionContext
from dagster_dbt import DbtCliInvocation, DbtCliResource

from gov_assets.dbt.command_line import builds_with_dbt
from gov_assets.dbt.invoke import beside_python, other_executable
from gov_assets.dbt.manifest import MANIFEST
from gov_assets.engine.client import Client
from gov_assets.engine.protocol import Hello, Order
from gov_assets.gate.events import BuildEnded, NodeRan, NodeVerdict
from gov_assets.gate.request import Request
from gov_assets.model.errors import GovError
from gov_assets.model.run import RunReport
from gov_assets.orchestration.defining.specs import Specs
from gov_assets.orchestration.running import private
from gov_assets.orchestration.running.recording import Recording
from gov_assets.workspace.workspace import Workspace

HOW_TO_CALL = "Call dbt with `dbt.cli([...], context=context)` on a DbtCliResource, and leave its dbt_executable unset."
_starting = threading.RLock()
_open: list["Calls"] = []


class DbtCall:
    """One invocation. What it says is stored at once, while the team's code reads dbt's output."""

    def __init__(self, context: OpExecutionContext, selected: Specs, workspace: Workspace) -> None:
        self.workspace = workspace
        self.client = Client()
        self.invocation: DbtCliInvocation | None = None
        self.verdicts: dict[str, NodeVerdict] = {}
        self.problem: Exception | None = None
        self._recording = Recording(context, selected.project.name, selected)
        self._report: RunReport | None = None
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        try:
            for event in self.client.listen(self._order):
                self._take(event)
            self.problem = self.client.problem
        except Exception as error:
            self.problem = error
        finally:
            # Unheard, gov-dbt starts no further node.
            self.client.hang_up()

    def _take(self, event: Any) -> None:
        self._recording.take(event)
        if isinstance(event, NodeRan) and event.verdict:
            self.verdicts[event.verdict.node] = event.verdict
        elif isinstance(event, BuildEnded):
            self.verdicts |= {verdict.node: verdict for verdict in event.verdicts}
            # Before the next call, which may depend on a test that has passed here.
            self._report = self._recording.close(None)

    def _order(self, hello: Hello) -> Order:
        request = self._recording.start(hello.target, self.workspace.config.tests.remember_failures)
        state = self.workspace.state_path
        return Order(
            work="build",
            keeps_selection=True,
            request=request if hello.builds else Request(),
            state_path=str(state) if state and (state / MANIFEST).is_file() else None,
        )

    def finish(self, wait: bool) -> RunReport | None:
        """None for a command that builds nothing. `wait` lets a dbt that still runs come to its end."""
        invocation = self.invocation
        if invocation and wait and invocation.process.poll() is None:
            invocation.is_successful()
        if self.client.hello is None or (invocation and invocation.process.poll() is None):
            self.client.hang_up()
        self._listener.join()
        if self._report:
            return self._report
        errors = private.logged_errors(invocation) if invocation and not (self.client.hello or self.problem) else []
        if self.problem or (self.client.hello and self.client.hello.builds):
            return self._recording.close(self.problem)
        if errors and invocation and builds_with_dbt(invocation.process.args):
            return self._recording.close(GovError(self.workspace.dbt.scrubbed(errors[0])))
        return None


class Calls:
    """`hidden` are the gate's checks, of which dagster-dbt must not learn."""

    def __init__(self, context: OpExecutionContext, selected: Specs, hidden: Set[AssetCheckKey]) -> None:
        self.made: list[DbtCall] = []
        # A call that was stopped fails the run, even if the team's code catches that.
        self.refusal: Failure | None = None
        self.context = context
        self._selected = selected
        self._hidden = hidden
        self._is_starting = False

    @contextlib.contextmanager
    def gated(self) -> Iterator[None]:
        _install()
        _open.append(self)
        try:
            yield
        finally:
            _open.remove(self)

    def start(self, cli: Callable[..., Any], dbt: DbtCliResource, *arguments: Any, **keywords: Any) -> Any:
        # The bare name is dagster-dbt's default.
        if dbt.dbt_executable != "dbt" and other_executable(dbt.dbt_executable):
            self._refuse(
                f"The gate cannot enter {dbt.dbt_executable}. Set dbt_executable='dbt' for the dbt-core beside "
                "gov_assets, or load the project with GovernedProject(dbt_executable=...), which builds in stages."
            )
        call = DbtCall(self.context, self._selected, workspace_of(dbt))
        self.made.append(call)
        gov_dbt = dbt.model_copy(update={"dbt_executable": beside_python("gov-dbt") or "gov-dbt"})
        context = keywords.get("context")
        if context is not None:
            keywords["context"] = private.without_checks(context, self._hidden)
        # dagster-dbt takes no variables for dbt but those of this process.
        with _starting:
            os.environ.update(call.client.environ)
            self._is_starting = True
            try:
                call.invocation = invocation = cli(gov_dbt, *arguments, **keywords)
            finally:
                self._is_starting = False
                for name in call.client.environ:
                    del os.environ[name]
        invocation.context = context
        return invocation

    def watch_process(self, command: Any) -> None:
        if not self._is_starting and builds_with_dbt(command):
            self._refuse(f"This op started a dbt that is not gated. {HOW_TO_CALL}")

    def _refuse(self, message: str) -> None:
        self.refusal = Failure(message, allow_retries=False)
        raise self.refusal


def workspace_of(dbt: DbtCliResource) -> Workspace:
    return Workspace(
        project_dir=Path(dbt.project_dir),
        profiles_dir=Path(dbt.profiles_dir) if dbt.profiles_dir else None,
        target_name=dbt.target,
        profile_name=dbt.profile,
        state_path=Path(dbt.state_path) if dbt.state_path else None,
    )


@functools.cache
def _install() -> None:
    """On the class, so that it also holds for a subclass, and for a resource that the op makes itself."""
    cli = DbtCliResource.cli

    @functools.wraps(cli)
    def gated_cli(dbt: DbtCliResource, *arguments: Any, **keywords: Any) -> Any:
        context = keywords.get("context")
        own = [calls for calls in _open if context is None or calls.context.run.run_id == context.run.run_id]
        return own[-1].start(cli, dbt, *arguments, **keywords) if own else cli(dbt, *arguments, **keywords)

    def audit(event: str, details: tuple[Any, ...]) -> None:
        if _open and event in ("subprocess.Popen", "os.system"):
            _open[-1].watch_process(details[1] if event == "subprocess.Popen" else details[0])

    DbtCliResource.cli = gated_cli  # type: ignore[method-assign,assignment]
    sys.addaudithook(audit)
