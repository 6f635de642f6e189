"""A column that Jinja has named after a tagged value. Its name is data, so no finding may show it."""

import re
from functools import cached_property

from msgspec.structs import replace

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.lineage.result import FieldRef, Lineage
from gov_assets.model.finding import Finding
from gov_assets.model.project import Project

_INSTEAD = "<a fetched value>"


class Concealer:
    def __init__(self, project: Project, facts: Facts) -> None:
        self._project = project
        self._facts = facts
        self._lineage = facts.lineage or Lineage({})
        # The fields from which each such name was fetched, tagged or not.
        self._names: dict[str, frozenset[FieldRef]] = {}
        self._seen = 0

    def concealed(self, item: Finding) -> Finding:
        message = self.in_text(item.message)
        if message == item.message:
            return item
        column = item.column and self.in_text(item.column)
        return replace(item, message=message, help=self.in_text(item.help), column=column)

    def in_text(self, text: str) -> str:
        traced, self._seen = self._lineage.traced[self._seen :], len(self._lineage.traced)
        for node_id in traced:
            for name, fields in self._lineage.of(node_id).pasted_names.items():
                self._names[name] = fields | self._names.get(name, fields)
        for name in sorted((name for name in self._names if name in text), key=len, reverse=True):
            self._flow.catch_up()
            if any(map(self._flow.tags_of, self._names[name])):
                text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", _INSTEAD, text)
        return text

    @cached_property
    def _flow(self) -> TagFlow:
        return TagFlow(self._project, self._facts, self._lineage)
