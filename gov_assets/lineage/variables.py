"""Snowflake's session variables, where one names a table: `set t = 'raw.users'`, then `from identifier($t)`."""

from gov_assets.lineage.text import Token, is_name, tokens, unquoted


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
            texts = {name: unquoted(v.text) for name, v in zip(names, values, strict=True) if v.kind == "string"}
            self._values |= {name: text for name, text in texts.items() if is_name(text, self._dialect)}
