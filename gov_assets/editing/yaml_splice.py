"""Makes YAML text say something else by changing as little of it as possible.

It walks the document beside the wanted value. An anchor whose node changes stays there if its aliases want the
change too. Otherwise it moves, with its old value, to the first alias, so that no edit leaks to another node.
"""

import re
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Any, NamedTuple

from gov_assets.editing.diff import line_end
from gov_assets.editing.yaml_text import Verbatim, YamlLayout, fits_inline, indented, inline
from gov_assets.editing.yaml_tree import MERGE, SharedValues, TextSpan, merged, same

_LINE_END = re.compile(r"\r\n|\r|\n")
_COLON = re.compile(r"(?:\s|#[^\r\n]*+)*+:")
_DASH = re.compile(r"(?:\s|#[^\r\n]*+)*+-")
_COMMENT_LINE = re.compile(r"(?:[ \t]*(?:\r\n|\r|\n))*+( *)#[^\r\n]*(?:\r\n|\r|\n)")
_BLOCK_HEADER = re.compile(r"[|>]\d?([+-]?)")
# A new key goes above these, where a reader sees what it belongs to.
_LONG_LISTS = ("columns", "tables", "versions")
_ABSENT = object()


class _Slot(NamedTuple):
    """Where a value stands: after a colon, after a dash, or in flow style (no indicator)."""

    indicator: str = ""
    # The place after the indicator, and the column of the key or the dash.
    head: int = 0
    column: int = 0


def splice(text: str, root: TextSpan, wanted: Any, copies: SharedValues) -> str:
    """`text` ends in a line break, and `root` is its tree."""
    moving: set[str] = set()
    while True:
        splicer = _Splicer(text, root, copies, moving)
        splicer.patch(root, wanted, _Slot())
        if splicer.must_move <= moving:
            return splicer.result()
        moving = moving | splicer.must_move


class _Splicer:
    def __init__(self, text: str, root: TextSpan, copies: SharedValues, moving: set[str]) -> None:
        self.text = text
        self.newline = line_end(text)
        self.copies = copies
        self.moving = moving
        self.layout = self._layout(root)
        self.must_move: set[str] = set()
        # What each anchor stands for in the new text, so far.
        self.anchors: dict[str, Any] = {}
        self.changes: list[tuple[int, int, str]] = []
        self.keeps_line_breaks = "|+" in text or ">+" in text
        last = _last_leaf(root)
        # dbt strips a file, so block text at its end has no final line break until something follows it.
        self.final_text = last if last.is_block_text and not text[last.end :].strip() else None

    def result(self) -> str:
        self._keep_final_text()
        parts, position = [], 0
        for start, end, text in sorted(self.changes, key=lambda change: change[:2]):
            parts += [self.text[position:start], text]
            position = max(position, end)
        return "".join(parts) + self.text[position:]

    def patch(self, span: TextSpan, wanted: Any, slot: _Slot) -> None:
        if span.kind == "alias":
            self._alias(span, wanted, slot)
            return
        if span.kind == "mapping" and isinstance(wanted, dict):
            kept = self._mapping(span, wanted, slot)
        elif span.kind == "sequence" and isinstance(wanted, list | tuple):
            kept = self._sequence(span, list(wanted), slot)
        else:
            kept = same(span.value, wanted)
        if not kept:
            self._replace(span, wanted, slot)
        elif span.anchor in self.moving:
            self._drop_anchor(span)
        elif span.anchor:
            self.anchors[span.anchor] = wanted

    def _alias(self, span: TextSpan, wanted: Any, slot: _Slot) -> None:
        name = str(span.anchor)
        current = self.anchors.get(name, _ABSENT)
        if same(current, wanted):
            return
        if same(span.value, wanted):
            if current is not _ABSENT:
                self.must_move.add(name)
            self.anchors[name] = wanted
            self._replace(span, wanted, slot, anchor=f"&{name}")
            return
        is_moving = current is _ABSENT and name in self.moving
        base = span.value if is_moving else current
        if isinstance(base, dict) and isinstance(wanted, dict) and base.keys() <= wanted.keys():
            self.anchors[name] = base
            merge = f"&{name} {inline(base)}" if is_moving else f"*{name}"
            wanted = {Verbatim("<<"): Verbatim(merge)} | _beyond(base, wanted)
        self._replace(span, wanted, slot)

    def _mapping(self, span: TextSpan, wanted: dict[Any, Any], slot: _Slot) -> bool:
        """False where it cannot be edited in place."""
        pairs = span.pairs
        own = {key.value: value for key, value in pairs}
        inherited: dict[Any, Any] = {}
        targets = []
        for key, value in pairs:
            if key.value is MERGE:
                base = self._merge_base(span, value, wanted)
                inherited |= merged(base)
                targets.append(base)
            else:
                # Of a repeated key, the last one counts.
                is_shadowed = key.value in wanted and own[key.value] is not value
                targets.append(value.value if is_shadowed else wanted.get(key.value, _ABSENT))
        if not inherited.keys() <= wanted.keys():
            inherited = {}
            targets = [_ABSENT if key.value is MERGE else item for (key, _), item in zip(pairs, targets, strict=True)]
        added = {key: item for key, item in _beyond(inherited, wanted).items() if key not in own}
        if not self._stays(span, wanted, targets, slot, grows=bool(added)):
            return False
        column = self._column(span.body)
        for (key, value), target in zip(pairs, targets, strict=True):
            if target is _ABSENT:
                self._remove_lines(key.start, value.end)
                continue
            if key.anchor and key.kind == "scalar":
                self.anchors[key.anchor] = key.value
            colon = None if span.style else _COLON.match(self.text, key.end)
            self.patch(value, target, _Slot(":", colon.end(), column) if colon else _Slot())
        if added and span.style:
            self._extend_flow(span, len(span.children), inline(added)[1:-1])
        elif added:
            self._insert_lines(self._place_for_keys(span, column), indented(self.layout.block(added), column))
        return True

    def _merge_base(self, span: TextSpan, merge: TextSpan, wanted: dict[Any, Any]) -> Any:
        """What `<<` is to bring in: the anchor's new value if this mapping loses nothing by it, else the old."""
        current = self.anchors.get(str(merge.anchor)) if merge.kind == "alias" else None
        if not isinstance(current, dict):
            return merge.value
        own = {key.value for key, _ in span.pairs}
        changed = _beyond(merge.value, current).keys() | (merge.value.keys() - current.keys())
        return current if changed <= (own & wanted.keys()) | _beyond(span.value, wanted).keys() else merge.value

    def _sequence(self, span: TextSpan, wanted: list[Any], slot: _Slot) -> bool:
        targets, added = _align(span.value, wanted, self.copies)
        if not self._stays(span, wanted, targets, slot, grows=bool(added)):
            return False
        if span.style:
            for item, target in zip(span.children, targets, strict=True):
                self.patch(item, target, _Slot())
            for index, items in added.items():
                self._extend_flow(span, index, inline(items)[1:-1])
            return True
        if 0 in added and not self._starts_line(span.body):
            return False
        column, position = self._column(span.body), span.body
        is_spaced = False
        for item, target in zip(span.children, targets, strict=True):
            dash = _DASH.match(self.text, position)
            head = dash.end() if dash else item.start
            is_spaced = len(_LINE_END.findall(self.text, position, head)) > 1 and "#" not in self.text[position:head]
            position = item.end
            if target is _ABSENT:
                self._remove_lines(head - 1, item.end)
            else:
                self.patch(item, target, _Slot("-", head, column))
        for index, items in added.items():
            place = self._below(span.children[index - 1].end, column) if index else self._line_start(span.body)
            # A blank line would become part of block text that keeps its line breaks.
            gap = [""] if is_spaced and index and not _last_leaf(span.children[index - 1]).is_block_text else []
            lines = [line for item in items for line in gap + self.layout.item(item)]
            self._insert_lines(place, indented(lines, column))
        return True

    def _stays(self, span: TextSpan, wanted: Any, targets: list[Any], slot: _Slot, grows: bool) -> bool:
        """Whether a collection can keep its text, given what becomes of each entry."""
        if span.is_block:
            return bool(wanted) and (targets[0] is not _ABSENT or self._starts_line(span.body))
        if any(target is _ABSENT for target in targets):
            return False
        if span.style == ":" or any(child.start == child.end for child in span.children):
            return same(span.value, wanted) and not self._mentions_changed_anchor(span)
        # `columns: []` is a placeholder, not a choice of style.
        return bool(span.children) or not (grows and slot.indicator)

    def _mentions_changed_anchor(self, span: TextSpan) -> bool:
        if span.kind == "alias":
            return not same(self.anchors.get(str(span.anchor), _ABSENT), span.value)
        return any(self._mentions_changed_anchor(child) for child in span.children)

    def _replace(self, span: TextSpan, wanted: Any, slot: _Slot, anchor: str = "") -> None:
        was_flow = span.style in ("[", "{") and bool(span.children)
        if not slot.indicator or was_flow or fits_inline(wanted):
            first, below = f"{anchor} {inline(wanted, span.style)}".lstrip(), []
        elif slot.indicator == ":":
            first, below = anchor, indented(self.layout.block(wanted), slot.column + self.layout.indent_of(wanted))
        else:
            first, *rest = ([anchor] if anchor else []) + self.layout.block(wanted)
            below = indented(rest, slot.column + 2)
        if not slot.indicator:
            self.changes.append((span.start, span.end, first))
            return
        head_end = self._line_end(slot.head)
        lead = f" {first}" if first else ""
        if not span.is_block_text and (span.end <= head_end or not (span.is_block or span.start > head_end)):
            self.changes.append((slot.head, max(span.end, slot.head), lead))
        else:
            # A comment beside the key stays.
            comment = re.search(r"\s+#.*", self.text[slot.head : head_end]) if slot.indicator == ":" else None
            self.changes.append((slot.head, self._line_end(span.end), lead + (comment[0] if comment else "")))
        self._insert_lines(self._next_line(max(span.end, slot.head)), below)

    def _drop_anchor(self, span: TextSpan) -> None:
        start = self.text.index(f"&{span.anchor}", span.start)
        end = start + len(f"&{span.anchor}")
        following = len(self.text) - len(self.text[end:].lstrip())
        # `- &name` with its keys below becomes `- key`, unless that line is being changed.
        joins_up = (
            self.text[start - 2 : start] == "- "
            and (following, self._column(following)) == (span.body, self._column(start))
            and not any(end <= change[0] <= following for change in self.changes)
        )
        if joins_up or (following < self._line_end(end)):
            end = following
        elif self.text[start - 1] == " ":
            start -= 1
        self.changes.append((start, end, ""))

    def _extend_flow(self, span: TextSpan, index: int, entries: str) -> None:
        if not index:
            self.changes.append((span.body, span.body, entries + (", " if span.children else "")))
            return
        end = span.children[index - 1].end
        self.changes.append((end, end, f", {entries}"))

    def _place_for_keys(self, span: TextSpan, column: int) -> int:
        for (_, above), (key, value) in pairwise(span.pairs):
            if key.value in _LONG_LISTS or (self.final_text and value.end == self.final_text.end):
                return self._below(above.end, column)
        return self._below(span.end, column)

    def _keep_final_text(self) -> None:
        span = self.final_text
        if span is None or any(start <= span.start < end for start, end, _ in self.changes):
            return
        header = _BLOCK_HEADER.search(self.text, span.start)
        if header and any(start > span.end for start, _, _ in self.changes):
            self.changes.append((*header.span(1), "-"))

    def _layout(self, root: TextSpan) -> YamlLayout:
        found: dict[str, int] = {}
        pending = [root]
        for span in pending:
            nested = [child for child in span.children if child.is_block]
            for child in nested if span.kind == "mapping" else ():
                found.setdefault(child.kind, self._column(child.body) - self._column(span.body))
            if len(found) == 2:
                break
            pending += nested
        return YamlLayout(max(found.get("mapping", 2), 1), max(found.get("sequence", 2), 0))

    def _insert_lines(self, position: int, lines: list[str]) -> None:
        if lines:
            self.changes.append((position, position, "".join(line + self.newline for line in lines)))

    def _remove_lines(self, start: int, end: int) -> None:
        start, end = self._line_start(start), self._below(end, self._column(start))
        # Blank lines would double, or become part of block text above that keeps its line breaks.
        above = self.text[self._line_start(max(start - len(self.newline), 0)) : start]
        drops_blanks = not above.strip() or self.keeps_line_breaks
        while drops_blanks and end < len(self.text) and not self.text[end : self._line_end(end)].strip():
            end = self._next_line(end)
        self.changes.append((start, end, ""))

    def _below(self, end: int, column: int) -> int:
        """The line after a value, and after the comments that are indented as part of it."""
        position = self._next_line(end)
        while (comment := _COMMENT_LINE.match(self.text, position)) and len(comment[1]) > column:
            position = comment.end()
        return position

    def _line_start(self, position: int) -> int:
        start = self.text.rfind("\n", 0, position) + 1
        return self.text.rfind("\r", start, position) + 1 or start

    def _line_end(self, position: int) -> int:
        match = _LINE_END.search(self.text, position)
        return match.start() if match else len(self.text)

    def _next_line(self, position: int) -> int:
        match = _LINE_END.search(self.text, position)
        return match.end() if match else len(self.text)

    def _column(self, position: int) -> int:
        return position - self._line_start(position)

    def _starts_line(self, position: int) -> bool:
        return not self.text[self._line_start(position) : position].strip()


def _last_leaf(span: TextSpan) -> TextSpan:
    return _last_leaf(span.children[-1]) if span.is_block else span


def _beyond(base: dict[Any, Any], wanted: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in wanted.items() if key not in base or not same(base[key], value)}


def _align(old: list[Any], new: list[Any], copies: SharedValues) -> tuple[list[Any], dict[int, list[Any]]]:
    """What becomes of each old item, and the new items by the index that they go before."""
    before, after = [_identity(item) for item in old], [_identity(copies.origin(item)) for item in new]
    if after[: len(before)] == before:
        return new[: len(old)], {len(old): new[len(old) :]} if len(new) > len(old) else {}
    targets: list[Any] = [_ABSENT] * len(old)
    added = {}
    for _, start, end, new_start, new_end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        count = min(end - start, new_end - new_start)
        # An entry with another name is another entry, and does not take over the comments of this one.
        if count and before[start] != after[new_start] and before[start].startswith("name="):
            count = 0
        targets[start : start + count] = new[new_start : new_start + count]
        if new_start + count < new_end:
            added[end] = new[new_start + count : new_end]
    return targets, added


def _identity(item: Any) -> str:
    if isinstance(item, dict) and ("name" in item or "v" in item):
        return f"name={item.get('name', item.get('v'))!r}"
    return repr(item)
