"""A YAML document as nodes that know their value and where they stand in the text."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import yaml

# dbt's own choice of loader, so YAML 1.1.
Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
MERGE = object()

_MAX_DEPTH = 100
# Aliases multiply: nine lines can stand for a billion values.
_MAX_REPEATED_VALUES = 2_000_000


@dataclass(slots=True)
class TextSpan:
    kind: Literal["scalar", "alias", "mapping", "sequence"]
    # The start includes an anchor or a tag.
    start: int
    end: int
    # With aliases and merge keys resolved. It is shared between nodes, so it is never changed.
    value: Any = None
    # The anchor that it defines, or that an alias names.
    anchor: str | None = None
    # A scalar's quote or block indicator; for a collection in flow style, its bracket.
    style: str = ""
    # Where a collection's first key or dash is, or the place after its bracket.
    body: int = 0
    # A sequence's items; a mapping's keys and values in turn.
    children: list["TextSpan"] = field(default_factory=list)
    size: int = 1

    @property
    def pairs(self) -> list[tuple["TextSpan", "TextSpan"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    @property
    def is_block_text(self) -> bool:
        return self.style in ("|", ">")

    @property
    def is_block(self) -> bool:
        return self.kind in ("mapping", "sequence") and not self.style


def parse(text: str) -> TextSpan | None:
    """None where the text holds no value. Raises `yaml.YAMLError`."""
    return _YamlParser(text).document()


def merged(value: Any) -> dict[Any, Any]:
    """The keys that `<<: value` brings in. Of several mappings, the first wins."""
    result: dict[Any, Any] = {}
    for mapping in reversed(value) if isinstance(value, list) else [value]:
        result.update(mapping)
    return result


def same(left: Any, right: Any) -> bool:
    """Equality that tells 1 from true, and takes .nan for .nan."""
    if isinstance(left, dict):
        return (
            isinstance(right, dict)
            and left.keys() == right.keys()
            and all(same(value, right[key]) for key, value in left.items())
        )
    if isinstance(left, list | tuple):
        return isinstance(right, list | tuple) and len(left) == len(right) and all(map(same, left, right))
    return type(left) is type(right) and (left == right or (left != left and right != right))


class SharedValues:
    """Copies in which no two places hold the same object, and what each was copied from."""

    def __init__(self) -> None:
        # The copy is held too, so that its id is not given to another object.
        self._origins: dict[int, tuple[Any, Any]] = {}

    def of(self, value: Any) -> Any:
        if isinstance(value, dict):
            copy: Any = {key: self.of(item) for key, item in value.items()}
        elif isinstance(value, list):
            copy = [self.of(item) for item in value]
        else:
            return value
        self._origins[id(copy)] = value, copy
        return copy

    def origin(self, value: Any) -> Any:
        return self._origins.get(id(value), (value,))[0]


@lru_cache(maxsize=65536)
def scalar_value(text: str, tag: str | None = None) -> Any:
    """What an unquoted or tagged scalar stands for: `no` is false, `1:30` is 90."""
    loader = Loader("")
    tag = tag or loader.resolve(yaml.ScalarNode, text, (True, False))
    if tag == "tag:yaml.org,2002:merge":
        return MERGE
    return loader.construct_object(yaml.ScalarNode(tag, text))


class _YamlParser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.next = Loader(text).get_event
        self.anchors: dict[str, TextSpan] = {}
        self.repeated = 0

    def document(self) -> TextSpan | None:
        self.next()
        if isinstance(self.next(), yaml.StreamEndEvent):
            return None
        root = self.node(self.next(), 0)
        self.next()
        if not isinstance(event := self.next(), yaml.StreamEndEvent):
            raise _problem("dbt reads only one document in a file", event)
        return None if root.start == root.end else root

    def node(self, event: Any, depth: int) -> TextSpan:
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event)
        span = self.scalar(event) if isinstance(event, yaml.ScalarEvent) else self.collection(event, depth)
        if event.anchor:
            if event.anchor in self.anchors:
                raise _problem(f"the anchor &{event.anchor} is defined twice", event)
            span.anchor = event.anchor
            self.anchors[event.anchor] = span
        return span

    def alias(self, event: Any) -> TextSpan:
        target = self.anchors.get(event.anchor)
        if target is None:
            raise _problem(f"*{event.anchor} names no anchor that ends before it", event)
        self.repeated += target.size
        if self.repeated > _MAX_REPEATED_VALUES:
            raise _problem("aliases repeat too many values", event)
        return TextSpan(
            "alias", event.start_mark.index, event.end_mark.index, target.value, event.anchor, size=target.size
        )

    def scalar(self, event: Any) -> TextSpan:
        try:
            is_text = event.style and not event.tag
            value = event.value if is_text else scalar_value(event.value, None if event.tag == "!" else event.tag)
        except (ValueError, KeyError, AttributeError, yaml.YAMLError):
            raise _problem(f"cannot read the value {event.value!r}", event) from None
        span = TextSpan("scalar", event.start_mark.index, event.end_mark.index, value, style=event.style or "")
        if span.is_block_text:
            # The parser's mark lies behind the blank lines that follow. They count only where the value keeps them.
            written = self.text[span.start : span.end]
            if event.value.removesuffix("\n") == event.value.rstrip():
                span.end = span.start + len(written.rstrip())
            else:
                span.end = span.start + len(written.removesuffix("\n").removesuffix("\r"))
        return span

    def collection(self, event: Any, depth: int) -> TextSpan:
        if depth > _MAX_DEPTH:
            raise _problem("it is nested too deeply", event)
        children = []
        while not isinstance(last := self.next(), yaml.CollectionEndEvent):
            children.append(self.node(last, depth + 1))
        span = TextSpan("sequence", event.start_mark.index, children[-1].end if children else 0, children=children)
        span.size += sum(child.size for child in children)
        span.body = event.end_mark.index
        if isinstance(event, yaml.MappingStartEvent):
            span.kind, span.value = "mapping", _mapping(span, event)
        else:
            span.value = [child.value for child in children]
        if not event.flow_style:
            if span.kind == "sequence" and self.text[span.body : span.body + 1] != "-":
                span.body -= 1
        elif last.end_mark.index > last.start_mark.index:  # type: ignore[union-attr]
            span.style, span.end = self.text[span.body - 1], last.end_mark.index  # type: ignore[union-attr]
        else:
            # `[a: b]` holds a mapping without braces.
            span.style = ":"
        return span


def _mapping(span: TextSpan, event: Any) -> dict[Any, Any]:
    inherited: dict[Any, Any] = {}
    own = {}
    try:
        for key, value in span.pairs:
            if key.value is MERGE:
                inherited.update(merged(value.value))
            else:
                own[key.value] = value.value
    except (TypeError, ValueError):
        raise _problem("a key is no plain value, or `<<` merges no mapping", event) from None
    return inherited | own if inherited else own


def _problem(message: str, event: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=event.start_mark)
