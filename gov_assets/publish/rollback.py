"""Publishes an earlier version of a table again, and keeps the one that it replaces."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Project, Relation
from gov_assets.model.run import Rollback, RowCounts
from gov_assets.model.tags import declared_tags, declassified_paths, tagged_paths
from gov_assets.model.wording import count, few
from gov_assets.publish.kept import DAYS_OF_A_VERSION, Kept
from gov_assets.publish.names import TableRole
from gov_assets.warehouses.candidates import KeptTable
from gov_assets.warehouses.store import UNLISTED_POLICIES, Store

_WHICH_KEEP = (
    f"A `table` model keeps them for {DAYS_OF_A_VERSION} days if it is public, or if an exposure reads it. Any other, "
    "and an incremental model, needs `meta: {keep_versions: 1}`. None are kept with `publish: in_place`, `mode: warn` "
    "or a materialization of your own."
)
_DONE_BEFORE = " An earlier rollback did that, and was stopped before it could say so. No row has changed now."


class Choice(NamedTuple):
    """What a rollback has to do for one model."""

    # None if a rollback that was stopped has restored it already.
    version: KeptTable | None
    # The copy that such a rollback made of the live table. This one finishes its work, and makes no second copy.
    stopped: KeptTable | None = None

    @property
    def live_until(self) -> datetime:
        if self.version:
            return self.version.live_until
        return datetime.fromisoformat((self.stopped and self.stopped.mark.restoring) or "")


def roll_back(
    store: Store, kept: Kept, project: Project, config: Config, nodes: Sequence[Node], to: datetime | None
) -> Iterator[tuple[str, Rollback]]:
    """Yields each model's rollback once it is final. With transactions, one database's tables go all or none."""
    ordered = sorted(nodes, key=kept.names.live)
    kept.note_listing(store.listing({kept.names.schema(node) for node in nodes}))
    choices = {node.id: _allowed_choice(store, kept, project, config, node, to) for node in ordered}
    # Counted first, so that no reader waits for it.
    rows = {node.id: _row_counts(store, kept.names.live(node), choices[node.id]) for node in ordered}
    done: list[Node] = []
    # A transaction can write to only one database.
    for _, group in groupby(ordered, lambda n: kept.names.live(n).database if store.has_transactions else n.id):
        together = list(group)
        _restore(store, kept, together, choices, done)
        done += together
        for node in together:
            until = choices[node.id].live_until
            message = _message(project, node, until, rows[node.id], choices.keys())
            message += "" if choices[node.id].version else _DONE_BEFORE
            yield node.id, Rollback(message=message, rows=rows[node.id], live_until=until)


def _allowed_choice(
    store: Store, kept: Kept, project: Project, config: Config, node: Node, to: datetime | None
) -> Choice:
    """Chooses the version to restore. Raises GovError if there is none, or if it would expose protected values."""
    turn = store.take_turn(live := kept.names.live(node))
    if turn.listed is not None:
        kept.note_listing(turn.listed, node)
    if turn.live is None or turn.live.kind != "table":
        raise GovError(f"{node.label} cannot be rolled back: {kept.names.shown(live)} is no table.")
    kept.set_aside_needless_copies(store, node.id, turn.live)
    if not (versions := kept.versions_of_table(node)):
        raise GovError(f"no earlier version of {node.label} is kept. {_WHICH_KEEP} {store.without_versions}".strip())
    choice = choose(node, versions, to)
    if version := choice.version:
        last = versions[-1].mark
        is_undo = version.mark.was_rolled_back and version.mark.replaced_at in (last.replaced_at, last.restoring)
        if exposed := _exposed(store, kept, project, config, node, version, is_undo):
            raise GovError(f"{node.label} cannot be rolled back: {exposed}. Correct the model, and build it instead.")
        # Plain dbt may have added rows since it was stopped.
        if choice.stopped and store.count(live) != store.count(version.relation):
            return Choice(version)
    return choice


def choose(node: Node, versions: Sequence[KeptTable], time: datetime | None) -> Choice:
    """The version that was live at that time, or else the newest. `versions` has the oldest first.

    If the last rollback was stopped halfway, the default is to finish that one.
    """
    newest, wanted = versions[-1], version_at(node, versions, time) if time else None
    if not (restoring := newest.mark.restoring) or (wanted and wanted.mark.replaced_at != restoring):
        return Choice(wanted or newest)
    version = next((each for each in versions if each.mark.replaced_at == restoring), None)
    if newest.mark.is_outdated and version is None:
        raise GovError(
            f"a rollback of {node.label} was stopped at its very end, and the model has been built since. To undo that "
            f"rollback, pass `--to '{newest.live_until - timedelta(seconds=1):%Y-%m-%d %H:%M:%S}'`."
        )
    return Choice(version, None if newest.mark.is_outdated else newest)


def _row_counts(store: Store, live: Relation, choice: Choice) -> RowCounts:
    before, after = (table.relation if table else live for table in (choice.stopped, choice.version))
    return RowCounts(store.count(before), store.count(after))


def _restore(
    store: Store, kept: Kept, nodes: Sequence[Node], choices: Mapping[str, Choice], done: Sequence[Node]
) -> None:
    """In one transaction, where the warehouse has them. `done` has the models that are rolled back already."""
    try:
        for node in nodes:
            _replace_live(store, kept, node, choices[node.id])
        store.commit()
    except GovError as error:
        with contextlib.suppress(GovError):
            store.rollback()
        others = " No table was rolled back." if len(nodes) > 1 else ""
        if done:
            names = few(each.label for each in done)
            others = f" Only {names} had been rolled back. Leave that out when you try again, or it will be undone."
        raise GovError(f"the rollback of {node.label} did not finish: {str(error).rstrip('.')}.{others}") from None


def _replace_live(store: Store, kept: Kept, node: Node, choice: Choice) -> None:
    version, live = choice.version, kept.names.live(node)
    replaced = choice.stopped or _version_of_live(store, kept, node, choice)
    if version:
        store.restore(version, live, replaced)
    replaced = kept.name_version(store, node, replaced)
    replaced = kept.note_declassified(store, node, replaced, version.mark.declassified if version else ())
    if replaced.mark.restoring:
        # The last step. Until here, the next rollback finishes this one. From here on, it undoes it.
        kept.change_mark(store, replaced, restoring=None)


def _version_of_live(store: Store, kept: Kept, node: Node, choice: Choice) -> KeptTable:
    """The version that today's table will become, so that the rollback can be undone.

    On BigQuery and Snowflake this makes the copy. The other warehouses make it when they restore.
    """
    standing = store.look(live := kept.names.live(node))
    name, _, mark = kept.new_version(store, node, standing)
    if store.has_transactions or standing is None:
        return KeptTable(name, False, replace(mark, was_rolled_back=True))
    mark = replace(mark, was_rolled_back=True, restoring=choice.live_until.isoformat())
    copy = KeptTable(kept.names.new(node, TableRole.READY), False, mark)
    store.copy(live, standing, copy.relation)
    store.mark(copy)
    return copy


def version_at(node: Node, versions: Sequence[KeptTable], time: datetime) -> KeptTable:
    """The version that was live at that time. `versions` has the oldest first."""
    found = next((version for version in versions if version.live_until > time), None)
    if found and not (found.mark.not_before and time < datetime.fromisoformat(found.mark.not_before)):
        return found
    times = few((f"{version.live_until:%Y-%m-%d %H:%M:%S}" for version in versions), 10)
    fate = "was not kept, or a rollback has restored it since" if found else "still is"
    raise GovError(f"the table of {node.label} that was live at that time {fate}. Its versions end at {times} UTC.")


def _exposed(
    store: Store, kept: Kept, project: Project, config: Config, node: Node, version: KeptTable, is_undo: bool
) -> str | None:
    """What the version would show that the live table does not."""
    live, keys = kept.names.live(node), config.policy_tags.from_meta
    columns = {name.lower() for name in store.columns(version.relation)}
    above = map(project.nodes.__getitem__, project.with_ancestors([node.id]))
    tagged = {path.partition(".")[0] for each in above for path in tagged_paths(each, keys)}
    # Undoing a rollback may bring back the columns that it took out, if the model still declares them.
    declares = {path.partition(".")[0] for path in tagged_paths(node, keys) if is_undo}
    if gone := (columns & tagged) - declares - {name.lower() for name in store.columns(live)}:
        return f"the earlier version has the tagged column {few(sorted(gone))}, which has been removed since"
    had = store.protections(version.relation)
    now, then = set(declassified_paths(node)), version.mark.declassified
    harmless = now.intersection(then or ())
    lacking = [
        protection
        for protection, column in store.protections(live).items()
        if protection not in had
        and (column is None or (column.partition(".")[0].lower() in columns and column.lower() not in harmless))
    ]
    if UNLISTED_POLICIES in lacking:
        raise GovError(
            f"{node.label} cannot be rolled back: the warehouse did not list its masks and row policies, so a rollback "
            "could drop them. Try again. If that fails too, check that dbt's role may list them."
        )
    guarded = {column.lower() for column in had.values() if column}
    # A declassified column may be hashed now. Without a record, a tagged column's name is the only sign of that.
    since = now & tagged if then is None else now - set(then)
    if plain := sorted(path for path in since - guarded if path.partition(".")[0] in columns):
        return f"{few(plain)} is declassified now, and may hold tagged values in the earlier version"
    declared = declared_tags(node) if store.has_policy_tags else {}
    lacking += [
        f"a tag on {p}" for p in declared if p.lower() not in guarded and p.partition(".")[0].lower() in columns
    ]
    return f"the earlier version lacks {few(lacking[:1])}" if lacking else None


def _message(project: Project, node: Node, until: datetime, rows: RowCounts, together: Set[str]) -> str:
    below = (project.nodes[key] for key in sorted(project.with_descendants([node.id])))
    newer = [other.label for other in below if other.is_stored and other.id not in together]
    sentences = (
        f"{node.label} was rolled back to the table that was live until {until:%Y-%m-%d %H:%M:%S} UTC.",
        f"It has {count(rows.after or 0, 'row')}, in place of {rows.before or 0:,}.",
        f"Until they are built again, these keep what they took from the newer rows: {few(newer, 10)}."
        if newer
        else "",
        f"Later builds only add to it, and may not bring back the rows, columns, indexes or constraints added since. "
        f"To build it anew, run `gov build --select {node.label} --full-refresh`. Until then, and for at most "
        f"{DAYS_OF_A_VERSION} days, another rollback undoes this one."
        if node.materialized == "incremental"
        else f"The next build publishes {node.label} again, and another rollback undoes this one.",
    )
    return " ".join(filter(None, sentences))
