"""Reading governance.yml."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from gov_assets.model.alert_config import RUN_CODES, require_known
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.section import expand_variables
from gov_assets.settings.files import INVISIBLE, character_name, compose_yaml, construct_yaml, invisible_hint, read_text

CONFIG_NAME = "governance.yml"
_EXPANDED_ON_USE = ("alerts", "metadata")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_WORDS = {
    "`str`": "text",
    "`array`": "a list",
    "`object`": "a mapping",
    "`bool`": "true or false",
    "`null`": "nothing",
    "Object missing required field": "this needs the key",
    "Invalid RFC3339 encoded date": "write it as YYYY-MM-DD",
}

Place = tuple[str | int, ...]
Section = TypeVar("Section")


class _InvalidError(Exception):
    def __init__(self, place: Place, problem: str) -> None:
        self.place = place
        self.problem = problem


def find_config(folder: Path) -> Path | None:
    """A file under a name that differs only in case or ending counts, so that its rules are not silently lost."""
    found = sorted(path for path in folder.iterdir() if path.name.lower() in (CONFIG_NAME, "governance.yaml"))
    if len(found) > 1:
        raise GovError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None


def load_config(path: Path | None, environ: Mapping[str, str] = os.environ) -> Config:
    if path is None:
        return Config()
    tree = compose_yaml(read_text(path), path)
    _refuse_lost_entries(tree, path)
    try:
        return _convert(construct_yaml(tree, path) or {}, environ)
    except _InvalidError as error:
        raise error_at(path, error.place, error.problem) from None


def require_known_codes(path: Path, config: Config, codes: Mapping[str, str]) -> None:
    """`codes` are the finding codes with their checks. They are known only once the project's rules are loaded."""
    named: list[tuple[Place, str]] = [(("severity", code), code) for code in config.severity]
    named += [(("waivers", index), waiver.code) for index, waiver in enumerate(config.waivers)]
    for place, code in named:
        if code not in codes:
            raise error_at(path, place, f"'{code}' is no finding code.{suggestion(code, codes)}")
    alerted = {**codes, **RUN_CODES}
    matches = {"routes": [r.match for r in config.alerts.routes], "silences": [s.match for s in config.alerts.silences]}
    for section, listed in matches.items():
        for index, match in enumerate(listed):
            try:
                require_known("check", match.check, set(alerted.values()))
                require_known("code", match.code, set(alerted))
            except ValueError as error:
                raise error_at(path, ("alerts", section, index, "match"), str(error)) from None


def error_at(path: Path, place: Place, problem: str) -> GovError:
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(".")
    line = _line(compose_yaml(text := read_text(path), path), place)
    return GovError(f"{path}:{line}: {f'{where}: ' if where else ''}{problem}{invisible_hint(text, line)}")


def _convert(data: Any, environ: Mapping[str, str]) -> Config:
    if isinstance(data, dict) and data.get("version", 1) not in (1, "1"):
        raise _InvalidError(("version",), "this release reads version 1. Upgrade gov_assets.")
    return _section(_prepare(data, msgspec.inspect.type_info(Config), (), environ), Config, ())


def _section(data: Any, kind: type[Section], place: Place) -> Section:
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$")
        place += tuple(name or int(index) for name, index in _STEP.findall(where.partition("[...]")[0]))
        for word, plain in _WORDS.items():
            problem = problem.replace(word, plain)
        raise _InvalidError(place, problem) from None


def _prepare(value: Any, kind: msgspec.inspect.Type, place: Place, environ: Mapping[str, str]) -> Any:
    """Checks keys and choices, which msgspec reports without a suggestion, and expands variables."""
    types = msgspec.inspect
    if isinstance(kind, types.UnionType):
        is_nested = isinstance(value, dict | list)
        nested = (types.StructType, types.DictType, types.VarTupleType, types.ListType)
        kind = next((option for option in kind.types if isinstance(option, nested) == is_nested), kind)
    if isinstance(value, dict) and isinstance(kind, types.StructType):
        fields = {field.encode_name: field.type for field in kind.fields}
        for key in value:
            if key not in fields and "://" in str(key):
                # It is not shown, since a receiver's URL is a secret.
                raise _InvalidError(place, "a URL stands where a key should. Put a list of URLs in square brackets.")
            if key not in fields:
                hint = suggestion(str(key), fields) or f" The keys here are {', '.join(fields)}."
                raise _InvalidError((*place, str(key)), f"unknown key.{hint}")
        # A key with nothing after it is a section that was commented out.
        present = {key: item for key, item in value.items() if item is not None}
        prepared = {key: _prepare(item, fields[key], (*place, key), environ) for key, item in present.items()}
        return _section(prepared, kind.cls, place)
    if isinstance(value, dict) and isinstance(kind, types.DictType):
        return {str(key): _prepare(item, kind.value_type, (*place, str(key)), environ) for key, item in value.items()}
    if isinstance(kind, types.VarTupleType | types.ListType):
        listed = value if isinstance(value, list) else [value]
        return [_prepare(item, kind.item_type, (*place, index), environ) for index, item in enumerate(listed)]
    if isinstance(value, str) and place and place[0] not in _EXPANDED_ON_USE:
        try:
            value = expand_variables(value, environ)
        except GovError as error:
            raise _InvalidError(place, f"{error}.") from None
    if isinstance(kind, types.LiteralType) and isinstance(kind.values[0], str):
        # YAML 1.1 reads a bare `off` as false.
        choice = "off" if value is False else str(value).lower()
        if choice not in kind.values:
            raise _InvalidError(place, f"'{value}' is not one of {', '.join(map(str, kind.values))}.")
        return choice
    return value


def _refuse_lost_entries(tree: Any, path: Path) -> None:
    """YAML keeps the last of two equal keys, and a name with an invisible character silently matches nothing."""
    if tree is None or tree.id == "scalar":
        return
    seen = set()
    for item in tree.value:
        name = item[0] if tree.id == "mapping" else item
        is_bare = name.id == "scalar" and not name.style
        if is_bare and (odd := INVISIBLE.search(name.value if name is not item else name.value[:1] + name.value[-1:])):
            problem = f"this line has {character_name(odd[0])}, which YAML does not read as a space. Retype it."
            raise GovError(f"{path}:{name.start_mark.line + 1}: {problem}")
        if tree.id == "mapping":
            key, item = item
            if key.id == "scalar" and key.value in seen:
                raise GovError(f"{path}:{key.start_mark.line + 1}: the key '{key.value}' is there twice.")
            seen.add(str(key.value))
        _refuse_lost_entries(item, path)


def _line(tree: Any, place: Place) -> int:
    from gov_assets.settings.yaml_tree import entry, line_of

    line = line_of(tree)
    for step in place:
        if isinstance(step, int) and tree.id == "sequence":
            tree = tree.value[step]
            line = line_of(tree)
        elif isinstance(step, str) and (found := entry(tree, step)):
            line, tree = line_of(found[0]), found[1]
    return line
