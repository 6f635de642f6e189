"""Text and YAML files as people save them."""

import json
import os
import re
import tempfile
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gov_assets.model.errors import GovError

if TYPE_CHECKING:
    import yaml

MAX_YAML_BYTES = 64 * 2**20
MAX_YAML_DEPTH = 100
MAX_YAML_VALUES = 5_000_000
# They look like a space, or like nothing, and YAML takes them for letters.
INVISIBLE = re.compile("[\xa0\xad\u1680\u2000-\u200f\u202a-\u202f\u205f-\u2064\u3000\ufeff]")
# Where YAML needs a real space or none: in the indentation, beside a colon, in a list, and round a one-word value.
_IN_SYNTAX = re.compile(
    rf"(?:[ -]*(?:[\w+.\"'-]+ *(?:: *(?:[\w.-]+ *)?)?)?|[^#]*[\[{{](?:[^#]*[,:])? *)({INVISIBLE.pattern})"
)
_SEARCHED_PER_LINE = 300
_ALIAS = re.compile(rb"[\s\[{,:]\*[\w-]")


def encoding_of(data: bytes) -> str:
    """UTF-8, or the encoding that a byte order mark names."""
    return json.detect_encoding(data)


def decode_text(data: bytes, path: Path) -> str:
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise GovError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            if (size := os.fstat(file.fileno()).st_size) > limit:
                raise GovError(f"{path}: {size >> 20} MiB is over the limit of {limit >> 20} MiB.")
            return file.readall()
    except OSError as error:
        raise GovError(f"{path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path, MAX_YAML_BYTES), path)


def replace_file(path: Path, data: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        Path(name).chmod(0o644)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def load_yaml(path: Path) -> Any:
    """The file as dbt reads it, which is YAML 1.1."""
    return construct_yaml(compose_yaml(read_text(path), path), path)


def compose_yaml(text: str, path: Path) -> "yaml.Node | None":
    """The tree with its line numbers."""
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _require_bounded(yaml.parse(text, loader), path)
        tree: yaml.Node | None = yaml.compose(text, loader)
    except yaml.YAMLError as error:
        raise _yaml_error(error, path, text) from None
    return tree


def require_bounded_aliases(path: Path) -> None:
    """For a file that dbt is about to read, and would expand without end. Any other fault is for dbt to report."""
    if not _ALIAS.search(data := read_bytes(path, MAX_YAML_BYTES)):
        return
    import yaml

    with suppress(yaml.YAMLError):
        _require_bounded(yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), path)


def character_name(character: str) -> str:
    name = unicodedata.name(character).lower()
    return f"{'an' if name[0] in 'aeio' else 'a'} {name} (U+{ord(character):04X})"


def invisible_hint(text: str, line: int) -> str:
    """Names the character nearest to this line that may be the cause of an error there."""
    starts = enumerate((row[:_SEARCHED_PER_LINE] for row in text.split("\n")), 1)
    found = [(number, match[1]) for number, row in starts if INVISIBLE.search(row) and (match := _IN_SYNTAX.match(row))]
    if not found:
        return ""
    at, character = min(found, key=lambda place: abs(place[0] - line))
    return f" Line {at} has {character_name(character)}, which YAML does not read as a space. Retype it."


def construct_yaml(tree: "yaml.Node | None", path: Path) -> Any:
    import yaml

    class Constructor(yaml.constructor.SafeConstructor):
        def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
            try:
                return super().construct_object(node, deep)
            except ValueError as error:
                # A date such as 2027-02-30 fails without a place.
                raise yaml.MarkedYAMLError(problem=str(error), problem_mark=node.start_mark) from None

    try:
        return tree and Constructor().construct_document(tree)
    except yaml.YAMLError as error:
        raise _yaml_error(error, path) from None


def _yaml_error(error: Exception, path: Path, text: str = "") -> GovError:
    # PyYAML's own text quotes the line, which may hold a secret.
    mark = getattr(error, "problem_mark", None)
    problem = getattr(error, "problem", None) or getattr(error, "reason", None) or error
    hint = invisible_hint(text, mark.line + 1) if mark else ""
    return GovError(f"{path}{f':{mark.line + 1}' if mark else ''}: this is not valid YAML: {problem}.{hint}")


def _require_bounded(events: Any, path: Path) -> None:
    """Counts values with aliases expanded, before anything recursive sees the document."""
    import yaml

    total = 0
    open_collections: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            # An alias inside its own anchor never ends.
            anchored[event.anchor] = MAX_YAML_VALUES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchored[anchor] = total - start
        total += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_YAML_DEPTH:
            raise GovError(f"{path}:{event.start_mark.line + 1}: YAML is nested over {MAX_YAML_DEPTH} levels deep.")
        if total > MAX_YAML_VALUES:
            raise GovError(f"{path}:{event.start_mark.line + 1}: YAML expands to over {MAX_YAML_VALUES:,} values.")
