"""The error that dbt shows for a node that the gate has stopped."""

from gov_assets.engine.core.publishing import Publishing
from gov_assets.engine.core.session import Refusal, Session
from gov_assets.gate.gate import Gate
from gov_assets.report.text import describe


def refusal(
    session: Session, gate: Gate, publishing: Publishing, node_id: str, cause: str | None, has_run: bool
) -> Refusal:
    """`cause` is the node or the test at fault. `has_run` says that dbt has already sent the node's own SQL."""
    if cause is None:
        return Refusal("It was not run, because the run that started gov-dbt has gone away.")
    job = publishing.jobs.get(node_id)
    label, life = gate.project.label(cause), gate.state.of(node_id)
    if job and cause in job.tests.outcomes:
        return Refusal(f"{gate.project.label(node_id)} was not published: {job.tests.failures()}.")
    if together := publishing.groups.held_with(node_id):
        return Refusal(f"{gate.project.label(node_id)} was not published, because {together}.")
    if life.is_live:
        heading = "It was built, and breaks a rule, so nothing is built from it."
    elif job and job.bench.is_live:
        heading = "It was built in part, and breaks a rule, so nothing is built from it."
    elif job and (has_run or job.bench.staged):
        heading = "It is held, and was not published."
    else:
        heading = "It is held, and was not run." if cause == node_id else f"It is held by {label}, and was not run."
    reasons = [*map(describe, gate.errors_of(cause)), *filter(None, [gate.state.of(cause).error])]
    return Refusal(session.scrubbed("\n".join([heading, *(reasons or [f"{label} has failed."])])))
