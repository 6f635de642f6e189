"""An explanation as text, and as a Mermaid graph."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gov_assets.dbt.layers import Setting
from gov_assets.explain.column import ColumnStory
from gov_assets.explain.edges import Edge
from gov_assets.explain.explain import Explanation
from gov_assets.explain.flow import FlowField
from gov_assets.explain.outlets import Outlet
from gov_assets.explain.placement import NamePart, Placement
from gov_assets.report.terminal import at, plain

_LAYER_NAMES = {"profile": "the profile", "yaml": "its YAML"}
# Mermaid reads labels as Markdown and HTML. Inside a word, dots, dashes and underscores mean nothing to either.
_MERMAID_SPECIAL = re.compile(r"(?<=[^\W_])[._-]+(?=[^\W_])|([^\w ]|_)")


def as_text(explanation: Explanation) -> str:
    words = _Words(explanation)
    lines = words.column(explanation.column) if explanation.column else words.node()
    return "".join(plain(line).rstrip() + "\n" for line in lines)


def as_mermaid(explanation: Explanation) -> str:
    words, story = _Words(explanation), explanation.column
    boxes: dict[str, str] = {}

    def box(label: str) -> str:
        return boxes.setdefault(label, f"n{len(boxes)}")

    if story:
        steps = (*story.comes_from, *story.flows)
        fields = (field for step in steps for field in (step.source, step.into))
        own = [field for field in fields if field.node == explanation.node] or [FlowField(explanation.node, story.name)]
        chosen = [box(words.annotated(field)) for field in dict.fromkeys(own)]
        arrows = [
            f"{box(words.annotated(step.source))} {'-->' if step.copied else '-->|computed|'} "
            f"{box(words.annotated(step.into))}"
            for step in steps
        ]
        arrows += [
            f"{box(words.annotated(source))} -.->|{'stopped' if item.is_stopped else item.kind}| {box(_place(item))}"
            for item in story.outlets
            for source in item.sources
        ]
    else:
        chosen = [box(words.label(explanation.node))]
        edges = (*explanation.access.reads, *explanation.access.read_by)
        arrows = [f"{box(words.label(edge.read))} {_arrow(edge)} {box(words.label(edge.reader))}" for edge in edges]
    declared = [f'{name}["{_mermaid_text(label)}"]' for label, name in boxes.items()]
    styles = [f"style {name} stroke-width:3px" for name in chosen]
    return "flowchart LR\n" + "".join(f"  {line}\n" for line in (*declared, *arrows, *styles))


def _place(outlet: Outlet) -> str:
    return f"{outlet.place} ({outlet.column})" if outlet.column else outlet.place


def _arrow(edge: Edge) -> str:
    notes = ", ".join(["hidden"] * edge.hidden + [edge.state] * (edge.state != "admitted"))
    return f"-.->|{notes}|" if notes else "-->"


def _mermaid_text(text: str) -> str:
    return _MERMAID_SPECIAL.sub(lambda found: f"#{ord(found[1])};" if found[1] else found[0], plain(text))


class _Words:
    def __init__(self, explanation: Explanation) -> None:
        self._it = explanation
        self._notes: dict[FlowField, list[str]] = defaultdict(list)
        if explanation.column:
            for field in explanation.column.tagged:
                self._notes[FlowField(field.node, field.column.lower())].append(f"{field.tag}, {field.state}")
            for ended in explanation.column.declassified:
                self._notes[FlowField(ended.node, ended.column.lower())].append(f"declassified: {ended.reason}")

    def label(self, node_id: str) -> str:
        return self._it.labels.get(node_id, node_id)

    def name(self, field: FlowField) -> str:
        return f"{self.label(field.node)}.{field.column}"

    def annotated(self, field: FlowField) -> str:
        notes = self._notes.get(FlowField(field.node, field.column.lower()))
        return self.name(field) + (f" ({'; '.join(notes)})" if notes else "")

    def node(self) -> Iterator[str]:
        it, access = self._it, self._it.access
        settings = filter(None, (it.kind, access.access, access.group and f"group {access.group}"))
        yield f"{self.label(it.node)}  ({', '.join(settings)})  {it.path or ''}"
        yield ""
        elsewhere = f"The project {it.project} builds it." if it.project else "It has no table of its own."
        yield from self._placement(it.lands) if it.lands else [elsewhere]
        yield from _section("How it is published", it.publishing)
        if access.rules:
            yield from _section(f"Who may read it  {at(access.path, access.line)}", [access.who_may_read])
            yield from _section("Its rules", access.rules)
            yield from _section(
                "Who reads it", [self._edge(edge.reader, edge) for edge in access.read_by] or ["nobody"]
            )
            if not access.compiled:
                yield "  Add --compile to also find the models that name its table without ref() or source()."
        yield from _section("What it reads", [self._edge(edge.read, edge) for edge in access.reads])

    def _placement(self, lands: Placement) -> Iterator[str]:
        parts = {"database": lands.database, "schema": lands.schema, "table": lands.table}
        relation = ".".join(part.value for part in parts.values() if part.value)
        is_source = self._it.kind == "source"
        yield f"On the target {self._it.target} it {'is read from' if is_source else 'lands in'} {relation}"
        for name, part in parts.items():
            yield f"  {name:<9} {part.value}"
            yield from (f"    {line}" for line in _reasons(part))
        if is_source:
            yield "  generate_database_name and generate_schema_name never apply to a source."

    def _edge(self, other: str, edge: Edge) -> str:
        state = "admitted" if edge.state == "admitted" else f"not admitted ({edge.state})"
        return f"{self.label(other)}: {state}{', without ref()' if edge.hidden else ''}  {at(edge.path, edge.line)}"

    def column(self, story: ColumnStory) -> Iterator[str]:
        yield self.name(FlowField(self._it.node, story.name))
        chains = [
            f"{tag.tag}, {tag.state}: {' -> '.join(map(self.name, chain))}"
            for tag in story.tags
            for chain in tag.chains
        ]
        chains += [f"unknown: it may hold {tag}" for tag in story.may_hold]
        yield from _section("Policy tag", chains or ["none"])
        upstream = [(step.into, step.source, step.copied) for step in story.comes_from]
        downstream = [(step.source, step.into, step.copied) for step in story.flows]
        yield from _section("Comes from", self._tree(upstream, "<-") or ["no other column"])
        yield from _section("Flows to", self._tree(downstream, "->") or ["no other column"])
        outlets = [f"{_place(item)} <- {', '.join(map(self.name, item.sources))}: {item.why}" for item in story.outlets]
        yield from _section("Leaves the project's tables", outlets)
        yield from _section("Cannot be followed", [f"{self.label(node)}: {why}" for node, why in story.unknown.items()])

    def _tree(self, steps: Iterable[tuple[FlowField, FlowField, bool]], arrow: str) -> list[str]:
        """A field that is reached twice is unfolded once."""
        branches: dict[FlowField, list[tuple[FlowField, bool]]] = defaultdict(list)
        for near, far, copied in steps:
            branches[near].append((far, copied))
        pending = [(field, True, 0) for field in reversed(branches) if field.node == self._it.node]
        lines, seen = [], set()
        while pending:
            field, copied, depth = pending.pop()
            notes = ("" if copied else " [computed]") + (" [see above]" if field in seen and field in branches else "")
            lines.append(f"{'  ' * depth}{arrow + ' ' if depth else ''}{self.annotated(field)}{notes}")
            if field not in seen:
                pending += [(far, is_copy, depth + 1) for far, is_copy in reversed(branches.get(field, []))]
            seen.add(field)
        return lines


def _section(title: str, lines: Iterable[str]) -> list[str]:
    body = [f"  {line}" for line in lines]
    return ["", title, *body] if body else []


def _reasons(part: NamePart) -> Iterator[str]:
    yield f"decided by {_setting(part.decided_by)}"
    joiner = "appended to" if part.decided_by.layer not in ("macro", "profile", "default") else "given"
    yield from (f"{joiner} {_setting(setting)}" for setting in part.using)
    yield from (f"overrides {_setting(setting)}" for setting in part.overridden)


def _setting(setting: Setting) -> str:
    if setting.layer == "default":
        return setting.key
    place = at(setting.path, setting.line)
    if setting.layer == "macro":
        return f"the macro {setting.key}  {place}"
    value = "null" if setting.value is None else setting.value
    return f"{_LAYER_NAMES.get(setting.layer, setting.layer)} ({setting.key}: {value})  {place}"
