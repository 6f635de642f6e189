"""The audit for a terminal, and its summary as Markdown."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gov_assets.audit.audit import Audit
from gov_assets.checks.project_rules.safeguards import OUTCOMES, Safeguard
from gov_assets.model.wording import few, moment
from gov_assets.report import markdown
from gov_assets.report.terminal import at, plain
from gov_assets.report.wording import one_line, skipped_sentence

_SAMPLE = 5
_COLOURS = {"blocks": "green", "alerts": "yellow", "nothing": "red"}
_SUMMARY_TITLES = ("Safeguard", "Blocks", "Alerts", "Nothing")


def for_terminal(audit: Audit, *, everything: bool) -> RenderableType:
    """Without `everything`, the safeguards that work are only counted, and each list is a sample."""
    return Group(*_sections(audit, None if everything else _SAMPLE))


def as_markdown(audit: Audit) -> str:
    flags = [(flag.title, f"{flag.count:,}", flag.help) for flag in audit.summary.flags.values()]
    faults = [one_line(f"{on}: {what}") for _, on, what in _incidents(audit)[:_SAMPLE]]
    faults += [one_line(problem.message) for problem in audit.problems if problem.level != "waived"][:_SAMPLE]
    return "\n\n".join(
        [
            f"### Audit of {markdown.escape(audit.project)} on {markdown.escape(audit.target or '')}",
            *map(markdown.escape, _headlines(audit)),
            *(f"- {markdown.escape(line)}" for line in faults),
            *(markdown.escape(f"Not evaluated: {skipped_sentence(entry)}.") for entry in audit.skipped),
            "What happens when a safeguard is broken:",
            markdown.table(_SUMMARY_TITLES, _summary_rows(audit)),
            markdown.table(("Flag", "Count", "What to do"), flags) if flags else "Nothing is flagged.",
            f"Reads without permission: {len(audit.denied):,}. `gov audit --format html` shows each node.",
        ]
    )


def coverage(audit: Audit) -> str:
    if not audit.selection:
        return "It covers the whole project."
    return f"Partial: it covers only --select {' '.join(audit.selection)}, and says nothing of the rest of the project."


def _headlines(audit: Audit) -> Iterator[str]:
    production, labels = audit.production, audit.labels()
    yield f"Made {moment(audit.made_at)}. {coverage(audit)}"
    yield audit.summary.verdict
    if production.runs:
        run = production.runs[0]
        numbers = f"published {run.published:,}, held {run.held:,}, failed {run.failed:,}"
        yield f"Latest run: {moment(run.time)}, started by {run.by or '(not recorded)'}: {numbers}."
    else:
        yield production.verdict
    yield from production.notes
    if production.exposures:
        ages = (
            (item.node, f" (built {moment(item.built_at)})" if item.built_at else "") for item in production.exposures
        )
        yield f"Affected exposures: {few((labels[node_id] + age for node_id, age in ages), 10)}."


def _incidents(audit: Audit) -> list[tuple[str, str, str]]:
    labels, rows = audit.labels(), []

    def with_age(node_id: str) -> str:
        time = audit.production.published.get(node_id)
        return f"{labels[node_id]} ({f'last published {moment(time)}' if time else 'no known run has published it'})"

    for item in audit.production.incidents:
        stopped = item.stopped and f"Stopped: {few((with_age(table.node) for table in item.stopped), _SAMPLE)}."
        what = " ".join(filter(None, (item.why, item.detail, stopped or "")))
        rows.append((str(item.level), labels.get(item.node, item.node), what))
    return rows


def _sections(audit: Audit, limit: int | None) -> Iterator[RenderableType]:
    labels = audit.labels()

    def name(node: str | None, column: str | None = None) -> str:
        return labels.get(node or "", node or "the project") + (f".{column}" if column else "")

    yield Text(plain(f"Audit of {audit.project} on {audit.target}"), style="bold")
    yield from (Text(plain(line)) for line in _headlines(audit))
    yield from _listing("What past runs have left", ("Level", "On", "What"), _incidents(audit), limit)
    faults = [(p.level, name(p.node, p.column), p.message + f" ({p.reason})" * bool(p.reason)) for p in audit.problems]
    yield from _listing("What is wrong now", ("Level", "On", "What"), faults, limit)
    if audit.skipped:
        yield Text()
    for item in audit.skipped:
        nodes = f": {few(map(name, item.nodes))}" if item.nodes else ""
        yield Text(plain(f"Not evaluated: {item.what} ({item.reason}){nodes}"), style="dim")
    yield from _listing("What happens when a safeguard is broken", _SUMMARY_TITLES, _summary_rows(audit), None)
    if limit is None:
        rows = [
            (name(s.node, s.column), f"{s.kind}: {s.name}", s.outcome, f"{s.detail} {s.remedy}".rstrip())
            for s in audit.safeguards
        ]
        yield from _listing("Every safeguard", ("On", "Safeguard", "When broken", "How"), rows, None)
    else:
        idle: dict[tuple[str, str], list[Safeguard]] = defaultdict(list)
        for safeguard in sorted((s for s in audit.safeguards if s.outcome == "nothing"), key=lambda s: s.kind):
            idle[safeguard.kind, safeguard.remedy].append(safeguard)
        why = [
            (kind, few(dict.fromkeys(s.detail for s in alike), 1), remedy, few(name(s.node, s.column) for s in alike))
            for (kind, remedy), alike in idle.items()
        ]
        yield from _listing(
            "Safeguards that do nothing", ("Safeguard", "Why nothing happens", "What to do", "On"), why, None
        )
    for code, found in groupby(audit.flags, lambda flag: flag.code):
        kind = audit.summary.flags[code]
        yield Text.assemble("\n", (f"{kind.title} ({kind.count:,})", "bold yellow"), (f"  [{code}]", "dim"))
        flags = list(found)
        for flag in flags[:limit]:
            yield Text.assemble(
                "  ",
                (plain(name(flag.node, flag.column)), "bold"),
                "  ",
                (plain(at(flag.path, flag.line)), "dim"),
                "\n    ",
                plain(flag.message),
            )
        yield from _remainder(len(flags), limit)
        yield Text(f"  help: {kind.help}", style="cyan")
    denied = [(name(edge.reader), name(edge.read), edge.state, at(edge.path, edge.line)) for edge in audit.denied]
    yield from _listing("Reads that no rule admits", ("Reader", "Reads", "State", "Where"), denied, limit)
    copies = [(".".join(filter(None, (o.place, o.column))), o.why) for o in audit.outlets if o.kind == "copy"]
    yield from _listing("Other copies of tagged values", ("Where", "How"), copies, limit)
    unmanaged = [(t.table, few(column.column for column in t.columns), t.note) for t in audit.unmanaged or ()]
    yield from _listing("Tables that no node makes", ("Table", "May hold tagged values in", "Note"), unmanaged, limit)


def _listing(
    title: str, titles: Sequence[str], rows: Sequence[Sequence[str]], limit: int | None
) -> Iterator[RenderableType]:
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for heading in titles:
        is_count = heading.lower() in OUTCOMES
        table.add_column(
            heading, justify="right" if is_count else "left", style=_COLOURS.get(heading.lower()), overflow="fold"
        )
    for row in rows[:limit]:
        table.add_row(*(Text(plain(cell), style=_COLOURS.get(cell, "")) for cell in row))
    yield Text(f"\n{title}", style="bold")
    yield table
    yield from _remainder(len(rows), limit)


def _remainder(count: int, limit: int | None) -> Iterator[Text]:
    if limit is not None and count > limit:
        yield Text(f"  and {count - limit:,} more, which --all lists", style="dim")


def _summary_rows(audit: Audit) -> list[tuple[str, ...]]:
    return [
        (kind, *(f"{counts[outcome]:,}" for outcome in OUTCOMES)) for kind, counts in audit.summary.safeguards.items()
    ]
