"""What a node's earlier statements have set on its connection, as far as that changes what a name means."""

import re

from gov_assets.lineage.names import ANY_SCHEMA
from gov_assets.sql.mentions import Part, is_name, name_parts
from gov_assets.sql.tokens import Token, tokens

Place = tuple[Part, ...]

_PATH_SETTINGS = frozenset({"search_path", "schema", "dataset_id", "current_schema"})
_FILLERS = frozenset({"session", "local", "global", "@", "=", "to", ",", "(", ")"})


def search_path(statement: str, dialect: str) -> list[Place] | None:
    """Where names without a schema are looked for after this statement. None if it does not change that."""
    if not re.match(r"(?is)use\b|(set|reset|pragma|alter|select)\b.{0,60}(search_path|schema|dataset_id)", statement):
        return None
    found = [token for token in tokens(statement, dialect) if token.text.lower() not in _FILLERS]
    words = [*(token.text.lower().strip("'") for token in found), "", ""]
    if words[0] == "use":
        is_other = words[1] in ("role", "warehouse", "secondary")
        values = None if is_other else found[1 + (words[1] in ("schema", "database", "catalog")) :]
    elif words[0] in ("alter", "select"):
        is_setting = words[1] in ("set", "set_config", "pg_catalog.set_config") and words[2] in _PATH_SETTINGS
        values = found[3 : -1 if words[0] == "select" else None] if is_setting else None
    else:
        values = found[2:] if words[1] in _PATH_SETTINGS else None
    if values is None:
        return None
    if any(token.kind == "other" or token.text.lower() in ("select", "identifier") for token in values):
        return [(ANY_SCHEMA,)]
    texts = (token.value if token.kind == "string" else token.text for token in values)
    return [parts for text in texts for name in text.split(",") if (parts := name_parts(name))]


class SessionVariables:
    """Takes the statements of one node in the order in which they are sent."""

    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        # Only those that are set to a name outright.
        self._values: dict[str, str] = {}

    def filled_in(self, sql: str) -> str:
        """The SQL with the name itself in place of `identifier()` or `table()` around a known variable."""
        if self._dialect != "snowflake" or not (self._values or "set" in sql.lower()):
            return sql
        found = tokens(sql, self._dialect)
        words = [*(token.text.lower() for token in found), ";", ";"]
        pieces, done = [], 0
        for position, word in enumerate(words[: len(found)]):
            if word in ("set", "unset") and words[position - 1] == ";":
                self._assign(found[position + 1 : words.index(";", position)])
            elif word in self._values and words[position - 2] in ("identifier", "table") and words[position + 1] == ")":
                pieces += [sql[done : found[position - 2].start], self._values[word]]
                done = found[position + 1].end
        return "".join([*pieces, sql[done:]])

    def _assign(self, statement: list[Token]) -> None:
        """`t = 'a'` or `(t, u) = ('a', 'b')`."""
        words = [token for token in statement if token.text not in ("(", ")", ",")]
        split = next((position for position, token in enumerate(words) if token.text == "="), len(words))
        names, values = [f"${token.text.lower()}" for token in words[:split]], words[split + 1 :]
        for name in names:
            self._values.pop(name, None)
        if len(names) == len(values):
            texts = {name: v.value for name, v in zip(names, values, strict=True) if v.kind == "string"}
            self._values |= {name: text for name, text in texts.items() if is_name(text, self._dialect)}
