"""`gov alerts`."""

import logging
import os
import time
from collections.abc import Sequence

import click

from gov_assets.alerts.alert import Alert, Message, Notice
from gov_assets.alerts.routing import AlertSubject, receivers_for, silence_for, subject_for, unreachable_owner
from gov_assets.checks.catalog import CODES
from gov_assets.cli.options import project_options
from gov_assets.model.alert_config import RUN_CODES, AlertsConfig, listed
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.finding import PROJECT_RULES, Severity
from gov_assets.model.project import READABLE_KINDS, TEST_KINDS, Node, Project, TestSettings
from gov_assets.model.run import tested_nodes
from gov_assets.workspace.workspace import Workspace

_OWN_CODES = {code: known.check for code, known in CODES.items()} | RUN_CODES
# The first code of each check stands for it.
_USUAL_CODES = {check: code for code, check in reversed(_OWN_CODES.items())} | {"dbt_test": "test-result"}


@click.group()
def alerts() -> None:
    """Try the alert routes in governance.yml."""


@alerts.command()
@click.argument("node")
@click.option(
    "--severity", type=click.Choice(["warn", "error"], case_sensitive=False), default="warn", show_default=True
)
@click.option("--check", type=click.Choice(sorted(_USUAL_CODES)), help="The alert's check.  [default: dbt_test]")
@click.option("--code", metavar="CODE", help="Its code, such as stale-source.")
@click.option("--dry-run", is_flag=True, help="Show the receivers and send nothing.")
@project_options
def test(
    workspace: Workspace, node: str, severity: Severity, check: str | None, code: str | None, dry_run: bool
) -> None:
    """Show where an alert about NODE would go, and send a sample there.

    NODE is a model, seed, snapshot, source or test. The exit status is 1 if there is no receiver, or one fails.
    """
    code = code or _USUAL_CODES[check or "dbt_test"]
    checks = workspace.settings.checks_by_code | RUN_CODES
    if code not in checks:
        raise GovError(f"--code: '{code}' is no code.{suggestion(code, checks)}")
    if check not in (None, checks[code]):
        raise GovError(f"{code} belongs to the check {checks[code]}, not to {check}.")
    config = workspace.config.alerts
    project = workspace.parse()
    sample = _sample(project, _find(project, node), code, severity)
    click.echo(f"{severity}[{code}] {sample.label}, owner: {'; '.join(sample.owners) or 'none'}")
    _show_unknown_groups(config, project)
    _show_obstacles(config, sample)
    if not _try_receivers(project.name, config, sample, dry_run):
        click.get_current_context().exit(1)


def _find(project: Project, name: str) -> Node:
    nodes = project.of_kind(*READABLE_KINDS, *TEST_KINDS)
    found = [node for node in nodes if name.lower() in (node.id.lower(), node.label.lower())]
    found = found or [node for node in nodes if node.name.lower() == name.lower()]
    if not found:
        raise GovError(f"{project.name} has no node '{name}'.{suggestion(name, (node.label for node in nodes))}")
    if len(found) > 1:
        raise GovError(f"'{name}' names several nodes. Give one of: {', '.join(node.id for node in found)}.")
    return found[0]


def _subjects(project: Project, node: Node, code: str, severity: Severity) -> tuple[AlertSubject, ...]:
    about: Sequence[str] = (node.id,)
    if node.kind in TEST_KINDS and node.parents:
        settings = node.test or TestSettings()
        parents = sorted(node.parents, key=lambda parent: parent != settings.attached_to)
        about = tested_nodes(node.id, parents, settings.column)
    test = node.name if node.kind in TEST_KINDS else None
    return tuple(
        subject_for(project, each, _OWN_CODES.get(code, PROJECT_RULES), severity, code=code, test=test)
        for each in about
    )


def _sample(project: Project, node: Node, code: str, severity: Severity) -> Alert:
    return Alert(
        key="sample",
        cleared_by="",
        code=code,
        severity=severity,
        label=node.label,
        node=node.id,
        message="This is a sample from 'gov alerts test'. Nothing is wrong.",
        subjects=_subjects(project, node, code, severity),
    )


def _show_unknown_groups(config: AlertsConfig, project: Project) -> None:
    known = {name.casefold() for name in project.groups}
    for index, route in enumerate(config.routes):
        for group in listed(route.match.group):
            if group.casefold() not in known:
                hint = suggestion(group, project.groups)
                click.echo(
                    f"  note: alerts.routes[{index}] matches the group '{group}', which dbt does not have.{hint}"
                )


def _show_obstacles(config: AlertsConfig, sample: Alert) -> None:
    for subject in sample.subjects:
        if silence := silence_for(config, subject, time.time()):
            click.echo(
                f"  note: real alerts about {subject.names[0]} are silenced until {silence.expires}: {silence.reason}"
            )
        if warning := unreachable_owner(config, subject, os.environ):
            click.echo(f"  note: {warning}.")


def _try_receivers(project: str, config: AlertsConfig, sample: Alert, dry_run: bool) -> bool:
    # Apprise is slow to import, and `gov --help` loads this module.
    from gov_assets.alerts.transport import Transport

    transport = Transport(project, config, os.environ, logging.getLogger(__name__))
    receivers = receivers_for(config, *sample.subjects, environ=os.environ)
    if not receivers:
        click.echo("  No receiver: it would only be logged. Set alerts.default in governance.yml.")
    works = bool(receivers)
    for receiver in receivers:
        try:
            opens_incidents = transport.capacity(receiver) == 1
            if not dry_run:
                transport.send(receiver, Message(run_id=None, notices=(Notice("new", sample),)))
                if opens_incidents:
                    transport.send(receiver, Message(run_id=None, notices=(Notice("resolved", sample),)))
            click.echo(f"  {receiver.name}: {'would be sent' if dry_run else 'sent'}")
        except GovError as error:
            click.echo(f"  {receiver.name}: failed: {error}.")
            works = False
    return works
