"""What happens to a model, decided before its first statement. It changes nothing in the warehouse."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gov_assets.model.project import Hook, Node, Relation
from gov_assets.sql.definitions import Definitions
from gov_assets.sql.effects import Effect, commits, effects_of, is_repeatable, policies_made_by
from gov_assets.sql.reversals import is_undone
from gov_assets.sql.statement import Name, Statement, is_same_table, statements

_OWN = frozenset({Effect.ROWS, Effect.DEFINITION, Effect.PROTECTION})
_SETTINGS = frozenset({Effect.SESSION, Effect.LOCAL_SETTING})
_SPEAKS_OF_CHANGE = re.compile(
    r"(?i)(?<![.\w])(?:update\s|delete\s|merge\s+into|truncate\s|add\s+column|drop\s+column)"
)
_SPLIT = "put those statements in hooks of their own"
_USE_THIS = "write the change as a plain statement on `{{ this }}`, in a hook"
_LEFT_AFTER_REJECTION = "makes a change that a post-hook undoes, and post-hooks do not run after a failed test"
_BOTH_AFTERWARDS = "move that change into the post-hook if the model's query does not need it"
_BOUND_TO_TRANSACTION = {
    Effect.ROLE: ("changes the role", "set `role` in the profile instead"),
    Effect.LOCK: ("takes a lock, which would end before the table is changed", "remove the lock"),
    Effect.LOCAL_TABLE: ("makes a table that ends with its transaction", "leave out `on commit`"),
    Effect.UNKNOWN: ("may change the table in a way that cannot be tried first", _USE_THIS),
}


class InPlace(NamedTuple):
    """Why a model goes live before its tests, and what would change that."""

    reason: str
    remedy: str


@dataclass(frozen=True)
class Situation:
    """What the run knows about a model, besides its own code."""

    live: Relation
    dialect: str
    # It adds to a table that exists, and does not replace it.
    is_increment: bool = False
    batch_count: int = 1
    # What its Jinja has sent while it was compiled.
    sent_by_jinja: Sequence[str] = ()
    definitions: Definitions = field(default_factory=Definitions)


@dataclass(frozen=True)
class Plan:
    """Each hook is given by its position among the model's pre-hooks, or among its post-hooks."""

    in_place: InPlace | None = None
    pre_in_stage: tuple[int, ...] = ()
    pre_in_preview: tuple[int, ...] = ()
    pre_in_apply: tuple[int, ...] = ()
    # All post-hooks run in Apply. These run on the stand-in too.
    post_in_preview: tuple[int, ...] = ()
    # They only set masks or row policies, so they can run before a copy goes live.
    post_protecting: tuple[int, ...] = ()
    # A hook changes the table, so that any of its rows may be touched.
    hooks_change_rows: bool = False
    hooks_change_table: bool = False
    # The tables and views that post-hooks write, and whether there may be others.
    written_afterwards: tuple[Name, ...] = ()
    has_unread_hooks: bool = False
    hooks_commit: bool = False
    policies_of_hooks: frozenset[str] = frozenset()


class _ReadHook(NamedTuple):
    position: int
    hook: Hook
    statements: Sequence[Statement]
    effects: set[Effect]

    @property
    def writes(self) -> list[Name]:
        return [name for each in self.statements for name in each.writes]


def make_plan(node: Node, situation: Situation) -> Plan:
    """`node` has its SQL and its hooks as rendered. The plan is whole also if it says to build in place."""
    if not (node.hooks or situation.sent_by_jinja or situation.batch_count > 1):
        return Plan()
    header, pre, post = (_read(node, when, situation) for when in ("header", "pre", "post"))
    sent_afterwards = [each for hook in post for each in hook.statements]
    through_routines = situation.definitions.behind(each for each in sent_afterwards if each.calls)
    changing = [hook for hook in post if Effect.ROWS in hook.effects]
    own = [hook for hook in pre if hook.effects & _OWN]
    changing_first = [hook for hook in own if Effect.ROWS in hook.effects and situation.is_increment]
    repeated = [hook for hook in pre if hook.effects == {Effect.LOCAL_SETTING}]
    obstacles = (
        *_obstacles_before(node, header, pre, sent_afterwards, situation),
        *_obstacles_after(node, post, situation),
        *_obstacles_in_query(node, pre, situation),
    )
    return Plan(
        in_place=next(iter(obstacles), None),
        pre_in_stage=_positions(hook for hook in pre if hook not in own),
        pre_in_preview=_positions([*repeated, *changing_first]),
        pre_in_apply=_positions([*repeated, *own]),
        post_in_preview=_positions(changing),
        post_protecting=() if changing else _positions(h for h in post if h.effects == {Effect.PROTECTION}),
        hooks_change_rows=bool(changing or changing_first),
        hooks_change_table=any(hook.effects & {Effect.ROWS, Effect.PROTECTION} for hook in (*pre, *post)),
        written_afterwards=tuple(
            name
            for each in (*sent_afterwards, *through_routines)
            for name in each.writes
            if not is_same_table(name, situation.live)
        ),
        has_unread_hooks=any(hook.hook.unrendered for hook in post),
        hooks_commit=commits(each for hook in post if hook.hook.in_transaction for each in hook.statements),
        policies_of_hooks=frozenset(policies_made_by([*sent_afterwards, *through_routines])),
    )


def words_of_unread_hooks(node: Node) -> set[str]:
    """The words, in lower case, of post-hooks whose Jinja needs the warehouse. Any may be a table that they write."""
    texts = (hook.unrendered or "" for hook in node.hooks if hook.when == "post")
    return set(re.findall(r"\w+", " ".join(texts).lower()))


def _positions(hooks: Iterable[_ReadHook]) -> tuple[int, ...]:
    return tuple(sorted({hook.position for hook in hooks}))


def _read(node: Node, when: str, situation: Situation) -> list[_ReadHook]:
    """In the order in which dbt runs them: those outside the transaction come before it and after it."""
    found = []
    for position, hook in enumerate(hook for hook in node.hooks if hook.when == when):
        parsed = _parsed(hook.sent, situation)
        found.append(_ReadHook(position, hook, parsed, effects_of(parsed, situation.live, situation.definitions)))
    return sorted(found, key=lambda each: each.hook.in_transaction == (when == "pre"))


def _parsed(scripts: Iterable[str], situation: Situation) -> list[Statement]:
    return [each for script in scripts for each in statements(script, situation.dialect)]


def _obstacles_before(
    node: Node, header: list[_ReadHook], pre: list[_ReadHook], sent_afterwards: list[Statement], situation: Situation
) -> Iterator[InPlace]:
    sent_by_jinja = _parsed(situation.sent_by_jinja, situation)
    jinja = effects_of(sent_by_jinja, situation.live, situation.definitions)
    if jinja & {Effect.ROWS, Effect.LOCAL_SETTING}:
        yield InPlace("its Jinja changes its table, or a setting of its transaction", "move that to a pre-hook")
    if is_undone(sent_by_jinja, sent_afterwards, situation.definitions):
        yield InPlace(f"its Jinja {_LEFT_AFTER_REJECTION}", _BOTH_AFTERWARDS)
    for who, effects in (("its Jinja", jinja), *(("a pre-hook", hook.effects) for hook in (*header, *pre))):
        found = (why for effect, why in _BOUND_TO_TRANSACTION.items() if effect in effects)
        yield from (InPlace(f"{who} {reason}", remedy) for reason, remedy in found)
    if any(hook.effects - _SETTINGS or not all(map(is_repeatable, hook.statements)) for hook in header):
        yield InPlace("its sql_header writes, and each step would repeat that", "move that statement to a pre-hook")
    for index, hook in enumerate(pre):
        is_own, earlier_own = bool(hook.effects & _OWN), [other for other in pre[:index] if other.effects & _OWN]
        if hook.hook.unrendered:
            yield InPlace("a pre-hook needs the warehouse to be rendered", "move its queries into the model's Jinja")
        elif is_own and hook.effects - _OWN - {Effect.LOCAL_SETTING}:
            yield InPlace("one pre-hook changes both the model's table and something else", _SPLIT)
        elif not is_own and Effect.LOCAL_SETTING in hook.effects and len(hook.effects) > 1:
            yield InPlace("one pre-hook both changes a setting and writes", _SPLIT)
        elif Effect.ROWS in hook.effects and _spells_name(node, hook):
            yield InPlace("a pre-hook spells out the table's name", "write `{{ this }}` for it")
        elif not is_own and any(
            _uses(hook, o.writes, situation) or _uses(o, hook.writes, situation) for o in earlier_own
        ):
            yield InPlace("a pre-hook depends on an earlier one that changes the table", "make it a post-hook")
        elif not is_own and is_undone(hook.statements, sent_afterwards, situation.definitions):
            yield InPlace(f"a pre-hook {_LEFT_AFTER_REJECTION}", _BOTH_AFTERWARDS)
        elif situation.batch_count > 1 and Effect.SESSION in hook.effects:
            yield InPlace("a pre-hook changes the session of the first batch alone", "move that to `sql_header`")


def _obstacles_after(node: Node, post: list[_ReadHook], situation: Situation) -> Iterator[InPlace]:
    for index, hook in enumerate(post):
        if Effect.UNKNOWN in hook.effects or _SPEAKS_OF_CHANGE.search(hook.hook.unrendered or ""):
            yield InPlace("a post-hook may change the table in a way that cannot be tried first", _USE_THIS)
        if Effect.ROWS not in hook.effects:
            continue
        skipped = [other for other in post[:index] if Effect.ROWS not in other.effects]
        if hook.effects - {Effect.ROWS, Effect.LOCAL_SETTING}:
            yield InPlace("one post-hook both changes the table's rows and does something else", _SPLIT)
        elif _spells_name(node, hook) or node.materialized == "view":
            yield InPlace("a post-hook changes the table by another name than `this`", "write `{{ this }}` for it")
        elif any(
            other.effects & {*_SETTINGS, Effect.ROLE, Effect.LOCAL_TABLE} or _uses(hook, other.writes, situation)
            for other in skipped
            if not other.effects <= _OWN
        ):
            reason = "a post-hook that changes the table depends on an earlier one, which must not run twice"
            yield InPlace(reason, "make the earlier one a pre-hook, or the change a part of the model's query")


def _obstacles_in_query(node: Node, pre: list[_ReadHook], situation: Situation) -> Iterator[InPlace]:
    is_changed_first, has_batches = any(Effect.ROWS in hook.effects for hook in pre), situation.batch_count > 1
    if not (is_changed_first or has_batches):
        return
    # The first build of an incremental model has one more branch to come, in its second batch.
    texts = [node.compiled_sql or "", *(node.branch_sql if has_batches or situation.is_increment else ())]
    query = _parsed(texts, situation)
    reads_itself = "dbt.this" in node.raw_sql or _names(
        [*query, *situation.definitions.behind(query)], [situation.live]
    )
    if reads_itself and is_changed_first and (situation.is_increment or node.materialized != "incremental"):
        yield InPlace("its query reads its own table, which a pre-hook changes first", "use a `unique_key` instead")
    elif has_batches and (reads_itself or (node.branch_sql and not situation.is_increment)):
        yield InPlace("each batch depends on the one before it", "leave `this` and `is_incremental()` out of its query")


def _spells_name(node: Node, hook: _ReadHook) -> bool:
    """Such a hook would change the live table when it is run for the stand-in."""
    words = set(re.findall(r"\w+", hook.hook.raw.lower()))
    return "this" not in words and node.relation.table.lower() in words


def _uses(hook: _ReadHook, tables: Sequence[Name], situation: Situation) -> bool:
    return bool(tables) and _names([*hook.statements, *situation.definitions.behind(hook.statements)], tables)


def _names(given: Iterable[Statement], tables: Sequence[Name]) -> bool:
    return any(is_same_table(name, table) for each in given for name in (*each.reads, *each.writes) for table in tables)
