"""What is kept in the candidate schemas, and for how long: rejected tables, saved increments and earlier versions."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Sequence, Set
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Project, Relation
from gov_assets.publish.names import Names, TableRole, without_time, working
from gov_assets.warehouses.candidates import KeptTable, Listed, Mark
from gov_assets.warehouses.store import Standing, Store

DAYS_OF_A_VERSION = 7
# Where runs take no turns, a younger table may belong to a build that is still under way.
_SECONDS_OF_LONGEST_BUILD = 24 * 3600
# Through such a table, an earlier release took turns at a model.
_TURN = "__turn"


class Kept:
    """This project's part of the candidate schemas. Any thread may call it."""

    def __init__(self, project: Project, names: Names) -> None:
        self.names = names
        self._project = project
        self._listed: dict[Relation, Listed] = {}
        self._by_node: dict[str, dict[Relation, KeptTable]] = {}
        self._lock = threading.Lock()

    def note_listing(self, listed: Iterable[Listed], node: Node | None = None) -> None:
        """Notes which tables the candidate schemas have. With a node, it replaces what was known of that node alone."""
        if node:
            known: list[KeptTable | Listed] = [*self._of(node.id), *self.leftovers(node.id)]
            # Rows that were saved before the model moved to another schema may not be in the listing.
            own = (each.relation for each in known if each.relation.schema == self.names.schema(node).schema)
            self._forget([self.names.candidate(node), *own])
        for entry in map(self._with_heir, listed):
            if node is None or self._concerns(entry, node):
                self._note(entry)

    def _concerns(self, entry: Listed, node: Node) -> bool:
        mark, named = entry.mark, working(entry.relation)
        is_its_own = (mark and mark.node == node.id) or (named and named.key == self.names.key(node.id))
        return bool(is_its_own) or entry.relation == self.names.candidate(node)

    def _with_heir(self, entry: Listed) -> Listed:
        """Renaming a model changes its dbt id. Saved rows and versions pass to the model that now builds that table."""
        mark = entry.mark
        if mark and mark.node not in self._project.nodes and (heir := self._heirs.get(without_time(entry.relation))):
            return entry._replace(comment=replace(mark, node=heir).as_comment())
        return entry

    @cached_property
    def _heirs(self) -> dict[Relation, str]:
        now, nodes = datetime.now(UTC), [node for node in self._project.of_kind("model", "seed") if node.is_stored]
        return {without_time(name(n, now)): n.id for n in nodes for name in (self.names.saved, self.names.version)}

    def _note(self, entry: Listed) -> None:
        with self._lock:
            self._listed[entry.relation] = entry
            if (mark := entry.mark) and mark.owner == self.names.owner:
                self._by_node.setdefault(mark.node, {})[entry.relation] = KeptTable(entry.relation, entry.is_view, mark)

    def add(self, kept: KeptTable) -> None:
        self._note(Listed(kept.relation, kept.is_view, kept.mark.as_comment()))

    def change_mark(self, store: Store, table: KeptTable, **changes: Any) -> KeptTable:
        """Rewrites the comment on a kept table, and remembers the new one."""
        changed = table._replace(mark=replace(table.mark, **changes))
        store.mark(changed)
        self.add(changed)
        return changed

    def _forget(self, relations: Iterable[Relation]) -> None:
        with self._lock:
            for entry in filter(None, (self._listed.pop(relation, None) for relation in relations)):
                self._by_node.get(entry.mark.node if entry.mark else "", {}).pop(entry.relation, None)

    def drop(self, store: Store, tables: Sequence[Listed | KeptTable]) -> None:
        store.drop(*sorted(tables, key=lambda table: not table.is_view))
        self._forget(table.relation for table in tables)

    def is_free(self, relation: Relation) -> bool:
        return relation not in self._listed

    def _of(self, node_id: str) -> list[KeptTable]:
        with self._lock:
            return sorted(self._by_node.get(node_id, {}).values(), key=lambda kept: kept.relation)

    def rejected(self, node_id: str) -> list[KeptTable]:
        return [kept for kept in self._of(node_id) if not (kept.mark.is_unpublished or kept.mark.replaced_at)]

    def saved(self, node_id: str) -> list[KeptTable]:
        """The oldest first."""
        return [kept for kept in self._of(node_id) if kept.mark.is_unpublished]

    def versions(self, node_id: str) -> list[KeptTable]:
        """The oldest first."""
        versions = (kept for kept in self._of(node_id) if kept.mark.replaced_at and not _is_leftover(kept))
        return sorted(versions, key=lambda kept: kept.mark.replaced_at or "")

    def node_ids(self) -> set[str]:
        return set(self._by_node)

    def leftovers(self, node_id: str | None = None) -> list[Listed]:
        """The tables of a build that was killed, or that is under way."""
        with self._lock:
            left = list(filter(_is_leftover, self._listed.values()))
        key = self.names.key(node_id) if node_id and left else None
        return [entry for entry in left if (named := working(entry.relation)) and key in (None, named.key)]

    def left_increments(self, node_id: str) -> list[Listed]:
        return [entry for entry in self.leftovers(node_id) if _is_increment(entry)]

    def mark(self, node: Node) -> Mark:
        return Mark(self.names.owner, node.id)

    def stopped_mark(self, node_id: str) -> Mark:
        return Mark(self.names.owner, node_id, is_unpublished=True, may_be_live=True)

    def free_name(self, name_at: Callable[[datetime], Relation], time: datetime | None = None) -> Relation:
        """Two builds may end within one second."""
        start = time or datetime.now(UTC)
        names = (name_at(start + timedelta(seconds=later)) for later in range(len(self._listed) + 1))
        return next(name for name in names if self.is_free(name))

    def keep(self, store: Store, table: KeptTable, name: Relation) -> KeptTable:
        """Marks one of a build's tables, and gives it the name if that can be had."""
        store.mark(table)
        return self._give_name(store, table, name)

    def name_version(self, store: Store, node: Node, version: KeptTable) -> KeptTable:
        """Renames the copy of a table to `<model>__version_<time>`. Call it once that table has been replaced."""
        if not working(version.relation):
            return version
        name = self.free_name(lambda time: self.names.version(node, time), version.live_until)
        return self._give_name(store, version, name)

    def _give_name(self, store: Store, table: KeptTable, name: Relation) -> KeptTable:
        """Renames a kept table. If the name is taken or the warehouse refuses, it is kept under its old name."""
        with contextlib.suppress(GovError):
            if self.is_free(name):
                store.rename(table, name)
                self._forget([table.relation])
                table = table._replace(relation=name)
        self.add(table)
        return table

    def adopt(self, store: Store, node: Node, entry: Listed, tagged: tuple[str, ...]) -> KeptTable:
        """Saves the increment of a killed build. `tagged` are the model's tagged columns."""
        mark, named = replace(self.stopped_mark(node.id), tagged=tagged), working(entry.relation)
        started = datetime.fromtimestamp(named.started, UTC) if named else None
        name = self.free_name(lambda time: self.names.saved(node, time), started)
        return self.keep(store, KeptTable(entry.relation, False, mark), name)

    def clear(self, store: Store, node: Node, is_alone: bool) -> list[Listed]:
        """Drops what earlier builds of the model have left, except for their increments, which it returns."""
        left = [entry for entry in self.leftovers(node.id) if is_alone or _is_old(entry)]
        increments = [entry for entry in left if _is_increment(entry)]
        self.drop(store, [*self.rejected(node.id), *(entry for entry in left if entry not in increments)])
        return increments

    def set_aside_needless_copies(self, store: Store, node_id: str, live: Standing | None) -> None:
        """Stops counting a copy as a version if its run has not replaced the live table.

        Call it before that table changes. The copy stays for a day, since its run may still be going.
        """
        last_change = live and live.last_change
        for each in self.versions(node_id):
            if last_change and working(each.relation) and each.mark.copied_at_change == last_change:
                self.change_mark(store, each, is_set_aside=True)

    def note_build_after_stopped_rollback(self, store: Store, node_id: str) -> None:
        """Notes that a build follows an unfinished rollback, so that a retry keeps a copy of the newly built rows."""
        for newest in self.versions(node_id)[-1:]:
            if newest.mark.restoring and not newest.mark.is_outdated:
                self.change_mark(store, newest, is_outdated=True)

    def versions_of_table(self, node: Node) -> list[KeptTable]:
        """The model's versions, oldest first, less those from when it had another alias or schema."""

        def place(relation: Relation) -> list[str]:
            return [part.lower() for part in without_time(relation)[1:]]

        own = place(self.names.version(node, datetime.now(UTC)))
        return [each for each in self.versions(node.id) if working(each.relation) or place(each.relation) == own]

    def new_version(self, store: Store, node: Node, live: Standing | None) -> KeptTable:
        """The name and the mark under which the live table will be kept once it is replaced.

        A live table carries no list of its declassified columns, so that is read from the latest kept version. If the
        list there is of another table, as after a build by plain dbt, no column counts as declassified.
        """
        now = datetime.now(UTC)
        mark = Mark(self.names.owner, node.id, replaced_at=now.isoformat(), declassified_next=())
        # A seed that is reloaded with as many rows looks unchanged in Snowflake's catalog, so its copy always counts.
        if live and not (node.kind == "seed" and store.refills_seeds):
            mark = replace(mark, copied_at_change=live.last_change)
        with contextlib.suppress(GovError):
            mark = replace(mark, definition=store.definition(self.names.live(node)))
        if earlier := self.versions(node.id):
            last = earlier[-1].mark
            is_of_live = live and last.next_table in (None, live.identity)
            mark = replace(mark, not_before=last.gap_until or last.replaced_at)
            mark = replace(mark, declassified=last.declassified_next if is_of_live else ())
        return KeptTable(self.free_name(lambda time: self.names.version(node, time), now), False, mark)

    def note_table_not_kept(self, store: Store, node_id: str) -> None:
        """Notes that a table was replaced and not kept, so that `gov rollback --to` refuses a time when it was live."""
        for newest in self.versions(node_id)[-1:]:
            with contextlib.suppress(GovError):
                self.change_mark(store, newest, gap_until=datetime.now(UTC).isoformat())

    def note_declassified(
        self, store: Store, node: Node, version: KeptTable, columns: tuple[str, ...] | None
    ) -> KeptTable:
        """Records on the latest version which columns of the live table are declassified, for a later rollback.

        Call it only once that table is live, or a killed build would leave the record of a table that never was.
        """
        if columns == version.mark.declassified_next == ():
            return version
        with contextlib.suppress(GovError):
            stored, live = version._replace(mark=store.mark_of(version)), store.look(self.names.live(node))
            if live:
                return self.change_mark(store, stored, declassified_next=columns, next_table=live.identity)
        return version

    def narrow_declassified(self, store: Store, node_id: str, columns: tuple[str, ...]) -> None:
        """Call it before an increment. A column that is no longer declassified may get tagged values from now on."""
        for version in self.versions(node_id)[-1:]:
            listed = version.mark.declassified_next
            if listed and (left := tuple(column for column in listed if column in columns)) != listed:
                with contextlib.suppress(GovError):
                    self.change_mark(store, version, declassified_next=left)

    def push_out_versions(self, store: Store, node_id: str, wanted: int) -> None:
        """Drops the oldest versions until `wanted` are left. One that an unfinished rollback needs is spared."""
        versions = self.versions(node_id)
        needed = versions[-1].mark.restoring if versions and wanted else None
        oldest = versions[: max(len(versions) - wanted, 0)]
        self.drop(store, [each for each in oldest if each.mark.replaced_at != needed])

    def drop_abandoned(self, store: Store, built_in_place: Set[str]) -> None:
        """What no build would drop. Saved increments stay even if their model is gone."""
        project, oldest = self._project, (datetime.now(UTC) - timedelta(DAYS_OF_A_VERSION)).isoformat()
        gone = self.node_ids() - project.nodes.keys() - project.disabled.keys()
        tables: list[Listed | KeptTable] = [kept for key in {*gone, *built_in_place} for kept in self.rejected(key)]
        tables += (k for key in self.node_ids() for k in self.versions(key) if (k.mark.replaced_at or "") < oldest)
        tables += (entry for entry in self.leftovers() if _is_old(entry) and not _is_increment(entry))
        if turns := [entry for entry in self._listed.values() if entry.relation.table.endswith(_TURN)]:
            known = {self.names.candidate(node) for node in project.of_kind("model")}
            tables += (e for e in turns if e.relation._replace(table=e.relation.table.removesuffix(_TURN)) in known)
        self.drop(store, tables)


def _is_leftover(table: Listed | KeptTable) -> bool:
    return bool(working(table.relation)) and (table.mark is None or table.mark.is_set_aside)


def _is_increment(entry: Listed) -> bool:
    named = working(entry.relation)
    return bool(named and named.role == TableRole.INCREMENT and "__dbt_" not in entry.relation.table.lower())


def _is_old(entry: Listed) -> bool:
    named = working(entry.relation)
    return bool(named and time.time() - named.started > _SECONDS_OF_LONGEST_BUILD)
