"""What the comments of one PostgreSQL table change in its BigQuery resource."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from gov_assets.checks.policy_tags.ranking import Ranking
from gov_assets.metadata.lake.limits import TABLE_DESCRIPTION_LIMIT, plain_name, shortened
from gov_assets.metadata.postgres.comments import NO_TAG, Comment, invalid_policy, read_comment
from gov_assets.model.config import Config
from gov_assets.model.finding import Finding, finding
from gov_assets.model.tags import same_tag, tag_label
from gov_assets.warehouses.bigquery import COLUMN_DESCRIPTION_LIMIT
from gov_assets.warehouses.bigquery.schema import Resource, is_leaf, set_tag, tag_of, walk_fields

if TYPE_CHECKING:
    from gov_assets.metadata.postgres.live import CommentedTable


class TableChange(NamedTuple):
    what: str
    old: str | None
    new: str | None


class TableComments:
    def __init__(self, table: CommentedTable, config: Config, allow_untag: bool) -> None:
        self._name = str(table)
        self._config = config
        self._allow_untag = allow_untag
        self._table = read_comment(table.comment, config, on_table=True)
        self._columns = {column: self._merged(table, column) for column in table.columns}
        self.invalid = [
            invalid_policy(self._name, column, comment.problem, config)
            for column, comment in [(None, self._table), *self._columns.items()]
            if comment.problem
        ]

    def apply(self, resource: Resource) -> tuple[list[TableChange], list[Finding]]:
        results = list(self._apply(resource))
        return [r for r in results if isinstance(r, TableChange)], [r for r in results if isinstance(r, Finding)]

    def not_covered_by(self, parent: CommentedTable) -> Iterator[Finding]:
        """For a partition whose rows are in the lake's table of this parent."""
        tags = self._config.policy_tags
        for column, comment in self._columns.items():
            own, parents = (tags.names.get(each.policy or "") for each in (comment, self._merged(parent, column)))
            if own and not Ranking(tags).satisfies(parents, (own,)):
                message = (
                    f"{self._name}.{column} has the policy {comment.policy}, which its parent {parent} does not cover. "
                    "The lake has only the parent's table."
                )
                advice = f"give {parent}.{column} that policy, or one that ranks as high under policy_tags.precedence."
                yield finding("metadata-conflict", self._name, message, advice, column=column)

    def _merged(self, table: CommentedTable, column: str) -> Comment:
        """The nearest description and the nearest policy, each on its own."""
        comments = [read_comment(text, self._config) for text in table.comments_on(column)]
        decisive = next((comment for comment in comments if comment.policy or comment.problem), Comment())
        return decisive._replace(description=next((c.description for c in comments if c.description), ""))

    def _apply(self, resource: Resource) -> Iterator[TableChange | Finding]:
        yield from self._describe(resource, None, self._table.description)
        fields = dict(walk_fields(resource))
        paths = self._lake_columns([path for path in fields if "." not in path])
        for column, comment in self._columns.items():
            if column in paths:
                yield from self._describe(fields[paths[column]], column, comment.description)
                for path in fields if comment.policy else ():
                    if path.partition(".")[0] == paths[column] and is_leaf(fields[path]):
                        yield from self._tag(fields[path], path, comment.policy or "")
            elif comment != Comment():
                yield not_in_lake(self._name, column, f"{self._name}.{column} is not replicated yet.")

    def _lake_columns(self, names: list[str]) -> dict[str, str]:
        """The lake's name for each column. The closest spelling wins, and no lake column is taken twice."""
        matched: dict[str, str] = {}
        for spell in (str, str.lower, lambda name: plain_name(name).lower()):
            taken = set(matched.values())
            free = {spell(name): name for name in names if name not in taken}
            for column in self._columns:
                if column not in matched and spell(column) in free:
                    matched[column] = free.pop(spell(column))
        return matched

    def _describe(self, target: Resource, column: str | None, description: str) -> Iterator[TableChange | Finding]:
        limit = COLUMN_DESCRIPTION_LIMIT if column else TABLE_DESCRIPTION_LIMIT
        text = shortened(description, limit)
        if text != description:
            message = f"The description of {self._name}{f'.{column}' if column else ''} is cut to {limit:,} characters."
            advice = "shorten the comment: BigQuery holds no more."
            yield finding("shortened-description", self._name, message, advice, severity="warn", column=column)
        if text and text != target.get("description"):
            yield TableChange(
                f"{target['name']} description" if column else "description", target.get("description"), text
            )
            target["description"] = text

    def _tag(self, field: Resource, path: str, policy: str) -> Iterator[TableChange | Finding]:
        tags = self._config.policy_tags
        old, new = tag_of(field), None if policy == NO_TAG else tags.names[policy]
        if same_tag(old or "", new or ""):
            return
        if old and not new and not self._allow_untag:
            message = f"{self._name}.{path} keeps its tag {tag_label(old, tags)}, though its comment says {NO_TAG}."
            advice = "run `gov metadata push --write --allow-untag` to remove it."
            yield finding("metadata-conflict", self._name, message, advice, severity="warn", column=path)
        else:
            yield TableChange(f"{path} policy tag", old and tag_label(old, tags), new and policy)
            set_tag(field, new)


def not_in_lake(table: str, column: str | None, message: str) -> Finding:
    advice = "push again once it is replicated. A table that never will be belongs in metadata.exclude."
    return finding("not-in-lake", table, message, advice, severity="warn", column=column)
