"""Tagged columns that somebody outside `access.tags` can read, or could once the node is built."""

import re
from collections.abc import Iterable, Iterator, Mapping

from gov_assets.checks.access.declared import Declared
from gov_assets.checks.access.grants import in_words
from gov_assets.checks.policy_tags.ranking import Tags
from gov_assets.lineage.names import is_own_table
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node
from gov_assets.model.readers import Grant, Readers
from gov_assets.model.types import unquote
from gov_assets.sql.mentions import name_parts
from gov_assets.sql.tokens import tokens

_THIS = re.compile(r"\{\{-?\s*this\s*-?\}\}")
_GRANT = re.compile(r"(?is)grant (.+?) on (?:table |view )?(.+?) to (.+?)(?: with grant option| granted by .*)?")
_REVOKE = re.compile(
    r"(?is)revoke (?:all(?: privileges)?|(?:\w+ , )*select(?: , \w+)*) on (?:table |view )?(.+?) from (.+?)"
    r"(?: cascade| restrict)?"
)
_WHOLE_SCHEMA = re.compile(r"(?is)all (?:tables|views) in schema (\S+)")
_LISTED = re.compile(r'(?:"[^"]*"|[^,"])+')


def by_declared_grants(node: Node, columns: Mapping[str, Tags], declared: Declared) -> Iterator[Finding]:
    """By name alone, so that a look without a connection and a build agree."""
    hooked = (grant for pair in granted_after(node, declared.kind.adapter) for grant in declared.grant(node, *pair))
    yield from _exposed(node, columns, declared.grants(node), Readers(), declared, "would read", "its grants")
    yield from _exposed(node, columns, hooked, Readers(), declared, "would read", "its post-hook")


def by_default_grants(node: Node, columns: Mapping[str, Tags], live: Readers, declared: Declared) -> Iterator[Finding]:
    """dbt leaves these on a table that it has just made, whatever its `grants` say."""
    revoked = set(map(declared.rules.principal, revoked_after(node, declared.kind.adapter)))
    grants = (grant for grant in live.grants if grant.grantee not in revoked)
    return _exposed(node, columns, grants, live, declared, "would read")


def by_live_grants(node: Node, columns: Mapping[str, Tags], live: Readers, declared: Declared) -> Iterator[Finding]:
    grants = (grant for grant in live.grants if not declared.is_through_project(grant))
    return _exposed(node, columns, grants, live, declared, "can read")


def _exposed(
    node: Node,
    columns: Mapping[str, Tags],
    grants: Iterable[Grant],
    live: Readers,
    declared: Declared,
    verb: str,
    origin: str = "",
) -> Iterator[Finding]:
    for grant in grants if columns else ():
        name = declared.rules.spelled(grant.grantee)
        for path in filter(grant.opens, columns):
            closed = (tag for tag in columns[path] if declared.outsiders(grant, declared.readers_of_tag(tag), live))
            if tag := next(map(declared.tag_name, closed), None):
                message = f"{name} {verb} {node.label}.{path}, which holds {tag}, by {origin or in_words(grant)}."
                undo = f"take {name} out of {origin}" if origin else "revoke that"
                remedy = f"{undo}, or list the reader for {tag} under access.tags in governance.yml."
                yield finding("exposed-column", node.id, message, remedy, related=name, column=unquote(path))


def statements_after(node: Node, adapter: str) -> list[str]:
    """Without comments, and with one space between words. A hook that needs no macro is known from the manifest."""
    raw = (_THIS.sub(lambda _: node.relation_name or "", hook) for hook in node.raw_hooks[node.raw_setup_count :])
    plain = (hook for hook in raw if "{" not in hook)
    statements: list[list[str]] = []
    for script in dict.fromkeys((*node.hook_sql, *plain, *node.opaque_hooks)):
        statements.append([])
        for token in tokens(script, adapter):
            if token.text == ";":
                statements.append([])
            else:
                statements[-1].append(token.text)
    return [" ".join(words) for words in statements if words]


def granted_after(node: Node, adapter: str) -> Iterator[tuple[str, str]]:
    """Each privilege and grantee of a GRANT on its own table."""
    for match in filter(None, map(_GRANT.fullmatch, statements_after(node, adapter))):
        if _covers(match[2], node):
            yield from ((match[1], name) for name in _LISTED.findall(match[3]))


def revoked_after(node: Node, adapter: str) -> list[str]:
    """Those from whom a REVOKE takes the right to read all of its own table."""
    matches = filter(None, map(_REVOKE.fullmatch, statements_after(node, adapter)))
    return [name for match in matches if _covers(match[1], node) for name in _LISTED.findall(match[2])]


def _covers(target: str, node: Node) -> bool:
    """Whether what stands after ON takes in the node's table."""
    if schema := _WHOLE_SCHEMA.fullmatch(target):
        return is_own_table(name_parts(f'{schema[1]}."{node.relation.table}"'), node)
    return any(is_own_table(name_parts(name.strip()), node) for name in _LISTED.findall(target))
