"""Where a node lands, and which layer decided each part of that name."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gov_assets.dbt.layers import Layers, Setting, child, settings_in
from gov_assets.dbt.locate import Locator
from gov_assets.dbt.profile import Target
from gov_assets.model.project import Macro, Node, Project

_SPELLINGS = {"database": ("database", "project", "catalog"), "schema": ("schema", "dataset"), "alias": ("alias",)}
# Weakest first: DuckDB names the database after its file.
_IN_PROFILE = {"database": ("path", "dbname", *_SPELLINGS["database"]), "schema": _SPELLINGS["schema"]}


class NamePart(Struct, frozen=True):
    value: str
    decided_by: Setting
    # What the deciding layer builds on: the arguments of a macro, or the profile's schema as a prefix.
    using: tuple[Setting, ...] = ()
    # Strongest first.
    overridden: tuple[Setting, ...] = ()


class Placement(Struct, frozen=True):
    database: NamePart
    schema: NamePart
    table: NamePart


class _Configured(Struct):
    config: dict[str, Any] | None = None


class _RawNodes(Struct):
    nodes: dict[str, msgspec.Raw]


def resolved_config(manifest: bytes, node_id: str) -> Mapping[str, Any]:
    """A node's config after dbt has run the Jinja of every layer."""
    raw = msgspec.json.decode(manifest, type=_RawNodes).nodes.get(node_id)
    return (msgspec.json.decode(raw, type=_Configured).config or {}) if raw else {}


def naming_macro(project: Project, node: Node, part: str) -> Macro | None:
    """The user's override of `generate_<part>_name` that dbt calls for this node."""
    name = f"generate_{part}_name"
    candidates = [(node.package, name), (project.name, name)]
    candidates += [(project.name, f"{prefix}__{name}") for prefix in (project.adapter, "default")]
    return next(filter(None, (project.macros.get(f"macro.{package}.{macro}") for package, macro in candidates)), None)


class Placer:
    def __init__(self, project: Project, layers: Layers, target: Target, profiles: Path) -> None:
        self._project = project
        self._layers = layers
        self._target = target
        self._profiles = str(profiles)

    def place(self, node: Node, config: Mapping[str, Any]) -> Placement:
        """`config` is the node's `resolved_config`."""
        return Placement(*map(self._shown, self._parts(node, config)))

    def _shown(self, part: NamePart) -> NamePart:
        locator = Locator(self._project)

        def shown(*settings: Setting) -> tuple[Setting, ...]:
            return tuple(replace(setting, path=locator.shown(setting.path or "")) for setting in settings)

        return NamePart(part.value, shown(part.decided_by)[0], shown(*part.using), shown(*part.overridden))

    def _parts(self, node: Node, config: Mapping[str, Any]) -> tuple[NamePart, NamePart, NamePart]:
        database, schema, table = node.relation
        if node.kind == "source":
            return (
                self._of_source(node, database, _SPELLINGS["database"], self._from_profile("database")),
                self._of_source(node, schema, _SPELLINGS["schema"], _default("the source's name", node.source_name)),
                self._of_source(node, table, ("identifier",), _default("the table's name", node.name)),
            )
        name = f"{node.name}_v{node.version.replace('.', '_')}" if node.version else node.name
        return (
            self._of_model(node, "database", database, config, self._from_profile("database")),
            self._of_model(node, "schema", schema, config, self._from_profile("schema")),
            self._of_model(node, "alias", table, config, _default(f"the {node.kind}'s name", name)),
        )

    def _of_source(self, node: Node, value: str, keys: tuple[str, ...], base: Setting) -> NamePart:
        # A package's source has a second file if the root project overrides it.
        paths = dict.fromkeys(filter(None, (node.path, node.yaml_path)))
        written = [
            found for path in paths for found in settings_in(self._layers.entries(node, path), keys, "yaml", path)
        ]
        strongest, *weaker = reversed([base, *(found for found in written if found.value)])
        return NamePart(value, strongest, overridden=tuple(found for found in weaker if found.layer != "default"))

    def _of_model(self, node: Node, part: str, value: str, config: Mapping[str, Any], base: Setting) -> NamePart:
        fixed = config.get(f"target_{part}") if node.kind == "snapshot" else None
        keys = tuple(f"target_{key}" for key in _SPELLINGS[part]) if fixed else _SPELLINGS[part]
        custom = fixed or config.get(part)
        applied = list(_applied(self._layers.settings(node, keys), custom))
        if custom and not applied:
            applied = [Setting(layer="config()", key=part, value=str(custom), path=node.path, computed=True)]
        chosen, overridden = tuple(applied[:1]), tuple(applied[1:])
        macro = None if fixed else naming_macro(self._project, node, part)
        if macro:
            return NamePart(value, self._from_macro(macro), (*chosen, base), overridden)
        # Where a layer sets it back to null, the manifest's config still shows the weaker value.
        if not custom or chosen[0].value is None or not value.endswith(str(custom).strip()):
            return NamePart(value, base, chosen, overridden)
        if part == "schema" and not fixed:
            return NamePart(value, chosen[0], (base,), overridden)
        return NamePart(value, chosen[0], (), (*overridden, base) if base.layer == "profile" else overridden)

    def _from_macro(self, macro: Macro) -> Setting:
        start = re.search(r"\bmacro\b", macro.sql)
        line = self._layers.line_in(macro.path, macro.sql, start.start() if start else 0)
        return Setting(layer="macro", key=macro.name, value=None, path=macro.path, line=line, computed=True)

    def _from_profile(self, part: str) -> Setting:
        output = self._layers.tree(self._profiles)
        for key in (self._target.profile, "outputs", self._target.name):
            output = child(output, key)
        *_, found = (None, *settings_in([output], _IN_PROFILE[part], "profile", self._profiles))
        if found is None:
            line = output.start_mark.line + 1 if output else None
            return Setting(layer="profile", key=part, value=None, path=self._profiles, line=line)
        # After the question mark, a MotherDuck path holds its token.
        return replace(found, value=found.value and re.sub(r"\?.*|://.*@", "", found.value))


def _default(what: str, value: str | None) -> Setting:
    return Setting(layer="default", key=what, value=value)


def _applied(settings: list[Setting], resolved: Any) -> Iterator[Setting]:
    """Strongest first, without the branches of `{% if %}` that this target did not take."""
    is_decided = False
    for setting in reversed(settings):
        if setting.conditional and is_decided:
            continue
        if not setting.conditional or (resolved is not None if setting.computed else setting.value == resolved):
            is_decided = True
            yield setting
