"""Edit a YAML file as plain data. Only the text of what changed is rewritten."""

from typing import Any

import yaml

from gov_assets.editing.diff import line_end
from gov_assets.editing.yaml_splice import splice
from gov_assets.editing.yaml_text import YamlLayout
from gov_assets.editing.yaml_tree import Loader, SharedValues, parse, same
from gov_assets.model.errors import GovError


class YamlFile:
    """Change `data` in place, in any way and as often as needed, then call `render` once.

    `data` is what dbt reads before it runs Jinja. Aliases are copies in it, so a change holds for one place only.
    """

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self._text = text
        try:
            # dbt strips a file before it parses it.
            self._root = parse(text.rstrip())
        except yaml.MarkedYAMLError as error:
            line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
            raise GovError(f"{name}{line}: invalid YAML: {error.problem}") from None
        except (yaml.YAMLError, UnicodeError):
            raise GovError(f"{name} holds a character that YAML does not allow. Save it as UTF-8.") from None
        self._original = self._root.value if self._root else {}
        if not isinstance(self._original, dict):
            raise GovError(f"{name}: expected keys such as `models:` at the top level")
        self._copies = SharedValues()
        self.data: dict[Any, Any] = self._copies.of(self._original)

    def render(self) -> str:
        """The text for `data`, proven by reading it back as dbt does."""
        if same(self._original, self.data):
            return self._text
        newline = line_end(self._text)
        body = self._text.rstrip()
        rest = self._text[len(body) :]
        tail = rest.lstrip(" \t")
        body += rest[: len(rest) - len(tail)]
        if self._root:
            edited = splice(body + newline, self._root, self.data, self._copies).removesuffix("\n").removesuffix("\r")
        else:
            edited, tail = newline.join(([body] if body else []) + YamlLayout().block(self.data)), newline
        # Where a removal leaves block text last, an end marker saves its final line break from being stripped.
        for text in (edited + tail, f"{edited}{newline}...{tail}"):
            if self._reads_back(text):
                return text
        raise GovError(f"{self.name}: cannot be edited without changing what it says elsewhere. Edit it by hand.")

    def _reads_back(self, text: str) -> bool:
        try:
            return same(self.data, yaml.load(text.rstrip(), Loader))
        except (yaml.YAMLError, UnicodeError):
            return False
