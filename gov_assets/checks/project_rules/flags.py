"""Declarations that promise more than they do, and those that are missing."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.project_rules.safeguards import Safeguard
from gov_assets.checks.project_rules.thresholds import reads_the_clock
from gov_assets.dbt.introspection import data_dependent
from gov_assets.dbt.layers import Layers
from gov_assets.lineage.result import FieldRef, Lineage
from gov_assets.model.config import Config
from gov_assets.model.project import BUILT_KINDS, Node, Project, reachable
from gov_assets.model.tags import declared_tags
from gov_assets.model.types import unquote
from gov_assets.model.wording import few
from gov_assets.warehouses.kinds import kind_of

_PLACEHOLDER = re.compile(
    r"(?i)\W*(|todo\b.*|tbd\b.*|tba|fixme\b.*|x{2,}|n/?a|none|null|unknown|unassigned|no ?(body|one)|someone|owner|name"
    r"|test|dummy|foo|bar|example|sample|placeholder|change[ _-]?me|your[ _-]?\w*|(john|jane)[ .]doe|no-?reply|<.*>)\W*"
)
_PLACEHOLDER_HOST = re.compile(
    r"(?i)(.*\.)?(example(\.\w+)?|invalid|localhost|test|(your|my)-?(company|domain|org)\.\w+)"
)
_EVERYONE = re.compile(
    r"(?i)(?:(?:specialGroup|iamMember|group|role)[: ])?[`\"']?"
    r"(public|allUsers|allAuthenticatedUsers|account users|domain:.+|principalSet://goog/public:all)[`\"']?"
)


class Flag(Struct, frozen=True, kw_only=True):
    code: str
    node: str
    column: str | None = None
    message: str
    path: str | None = None
    line: int | None = None


def _flag(code: str, node: Node, message: str, column: str | None = None) -> Flag:
    return Flag(code=code, node=node.id, column=column, message=message)


class Flagger:
    def __init__(self, project: Project, config: Config, lineage: Lineage, layers: Layers) -> None:
        self._project = project
        self._lineage = lineage
        self._layers = layers
        self._authorizer = Authorizer(project, config)

    def of(self, node: Node, safeguards: Sequence[Safeguard], holds_tags: bool) -> Iterator[Flag]:
        yield from self._warnings(node, safeguards)
        if node.kind == "source":
            yield from self._freshness(node)
            # A source cannot be in a group, so it is not asked for one.
            yield from (flag for flag in self._owner(node) if flag.code != "missing-owner")
        if node.kind not in BUILT_KINDS:
            return
        yield from self._owner(node)
        yield from self._grants(node, holds_tags or bool(declared_tags(node)))
        if node.kind == "model":
            yield from self._access(node)
        if node.id in self._data_dependent:
            effect = "its contract stops the build" if node.contracted else "nothing holds them still"
            message = f"Its SQL asks the warehouse as it compiles, so its columns can change with the data; {effect}."
            yield _flag("data-dependent-columns", node, message)

    def _owner(self, node: Node) -> Iterator[Flag]:
        group = self._project.groups.get(node.group or "")
        written = [group.owner_name, *group.owner_emails] if group else [node.meta.get("owner")]
        names = [str(name) for name in written if name]
        if placeholders := [name for name in names if _is_placeholder(name)]:
            yield _flag("placeholder-owner", node, f"Its owner is {few(map(repr, placeholders))}.")
        elif not group:
            extra = f" meta.owner says {names[0]!r}, but nothing reads that." if names else ""
            yield _flag("missing-owner", node, f"It is in no group.{extra}")
        elif not names:
            yield _flag("missing-owner", node, f"Its group {group.name} names no owner.")
        if group and self._layers.in_project_file(node, ["group"]):
            setting = self._layers.settings(node, ["group"])[-1]
            # `+group` under the model's own name is a choice for that model.
            folders_only = self._layers.in_project_file(replace(node, fqn=_folders(node)), ["group"])
            if setting in folders_only:
                message = f"It is in {group.name} only because of {setting.path}:{setting.line}."
                yield _flag("inherited-group", node, message)

    def _access(self, node: Node) -> Iterator[Flag]:
        if node.is_public and not node.contracted:
            yield _flag("public-without-contract", node, "Others may depend on it, and it promises them no columns.")
        if node.access in ("private", "public"):
            return
        counts = self._access_by_folder[PurePosixPath(node.path).parent]
        neighbours = counts.total() - 1
        for access in ("private", "public"):
            if counts[access] * 2 > neighbours and not self._layers.settings(node, ["access"]):
                message = (
                    f"It sets no access, while {counts[access]} of {neighbours} others in its folder are {access}."
                )
                yield _flag("access-unlike-neighbours", node, message)

    def _grants(self, node: Node, is_tagged: bool) -> Iterator[Flag]:
        is_protected = self._authorizer.is_protected(node) or node.access == "private"
        if node.is_ephemeral or not (is_tagged or is_protected):
            return
        state = "holds tagged columns" if is_tagged else "is protected"
        grantees = [who for value in node.grants.values() for who in (value if isinstance(value, list) else [value])]
        if everyone := [str(who) for who in grantees if _EVERYONE.fullmatch(str(who).strip())]:
            yield _flag("granted-to-everyone", node, f"It {state}, and is granted to {few(everyone)}.")
        elif not node.grants and kind_of(self._project.adapter).has_grants:
            yield _flag("missing-grants", node, f"It {state}, and whoever can read its schema can query it.")

    def _freshness(self, source: Node) -> Iterator[Flag]:
        if source.freshness is None:
            yield _flag("missing-freshness", source, "It can stop loading, and nothing will tell.")
        elif doubt := _freshness_doubt(source, source.freshness.loaded_at, self._project.adapter):
            yield _flag("untrusted-freshness", source, doubt)

    def _warnings(self, node: Node, safeguards: Sequence[Safeguard]) -> Iterator[Flag]:
        if unheard := [f"{item.kind} ({item.name})" for item in safeguards if item.unheard]:
            yield _flag("warning-without-receiver", node, f"Only the log hears of: {few(unheard)}.")
        for item in safeguards:
            settings = self._project.nodes[item.test].test if item.test and item.kind == "test" else None
            if settings is None:
                continue
            if item.receivers and not settings.stores_failures:
                message = f"The test {item.name} alerts {few(item.receivers)}, and keeps no failing rows."
                yield _flag("unstored-failures", node, message, item.column)
            key = FieldRef(node.id, unquote(item.column or "").lower())
            if settings.severity == "warn" and (users := self._key_users.get(key)):
                labels = few(sorted(map(self._project.label, users)))
                message = f"The test {item.name} only warns, and the column is joined or grouped on in {labels}."
                yield _flag("warn-test-on-key", node, message, item.column)

    @cached_property
    def _data_dependent(self) -> set[str]:
        return data_dependent(self._project)

    @cached_property
    def _access_by_folder(self) -> dict[PurePosixPath, Counter[str | None]]:
        counts: dict[PurePosixPath, Counter[str | None]] = defaultdict(Counter)
        for model in self._project.of_kind("model"):
            counts[PurePosixPath(model.path).parent][model.access] += 1
        return counts

    @cached_property
    def _key_users(self) -> dict[FieldRef, set[str]]:
        """The models that join or group on a field, under any later name. Paths are in lower case."""
        copies = {node_id: self._lineage.copies(node_id) for node_id in self._lineage.scope}

        def origin(field: FieldRef) -> list[FieldRef]:
            copied = copies.get(field.node, {}).get(field.path)
            return [copied] if copied else []

        users = defaultdict(set)
        for model in self._project.of_kind("model", "snapshot"):
            for field in reachable(self._lineage.keys(model.id), origin):
                if field.node != model.id:
                    users[FieldRef(field.node, field.path.lower())].add(model.id)
        return users


def _folders(node: Node) -> tuple[str, ...]:
    return node.fqn[: -2 if node.version else -1]


def _is_placeholder(owner: str) -> bool:
    local, at, host = owner.strip().partition("@")
    if at and local:
        return bool(_PLACEHOLDER.fullmatch(local) or _PLACEHOLDER_HOST.fullmatch(host))
    return bool(_PLACEHOLDER.fullmatch(owner))


def _freshness_doubt(source: Node, loaded_at: str | None, adapter: str) -> str | None:
    if loaded_at:
        is_clock = reads_the_clock(source.freshness, adapter)
        return f"Its age is measured by {loaded_at}, so it always looks fresh." if is_clock else None
    if "*" in source.relation.table:
        return "It is a wildcard table without loaded_at_field, so it always looks fresh."
    if not kind_of(adapter).knows_modification_time:
        return "It has no loaded_at_field, and this warehouse keeps no modification time to use instead."
    return "Its age is the table's modification time, which a change of metadata alone also moves."
