"""Finds what a statement that does not parse may read, by its words and its strings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gov_assets.lineage.dynamic_sql import COMPUTED
from gov_assets.lineage.names import is_statistics
from gov_assets.lineage.pieces import Piece, Read, TracedStatement
from gov_assets.lineage.resolver import Resolver
from gov_assets.lineage.result import ANY_STATISTICS, COMPUTED_NAME, WHOLE_DATABASE
from gov_assets.model.table import Definition
from gov_assets.sql.mentions import Mention, Part, is_name, mentions, name_parts
from gov_assets.sql.steps import Role
from gov_assets.sql.tokens import tokens


@dataclass(frozen=True)
class WordSearch:
    _node_id: str
    _adapter: str
    _names: Resolver
    # These parse the definition of a view, and those of the routines that have a name.
    _view: Callable[[Definition], Piece]
    _routine: Callable[[Mention, str], Read]

    def search(self, statement: TracedStatement, how: str) -> str | None:
        """Notes what it reads and calls. Returns how it reads a table that it does not name, if it does."""
        sql, adapter, names = statement.step.sql, self._adapter, self._names
        found = tokens(sql, adapter)
        words = ["", *(token.text.lower() for token in found), ""]
        is_call = statement.is_unknown and words[1] in ("call", "exec", "execute")
        is_open = statement.is_unknown or bool(statement.writes or statement.fills)
        strings = [token.value for token in found if token.kind == "string"] if is_open else []
        # In another language's code, double quotes hold text too.
        strings += [token.text[1:-1] for token in found if is_open and token.text[0] == '"' and " " in token.text]
        # Alone, a `*` is rather part of a schedule or a list of columns.
        paths = [text for text in strings if text.strip("*/ ")]
        named, written = list(mentions(sql, adapter)), {write.table.written for write in statement.writes}
        routines: list[Piece] = []
        for before, token, after in zip(words, found, words[2:], strict=False):
            if token.kind != "name" or not (parts := name_parts(token.text)):
                continue
            if after == "(" and token.text not in written:
                routines += self._routine(Mention(token.text, parts), how).definitions
            elif statement.is_unknown and before in ("clone", "schema", "from") and "schema" in words:
                statement.reads.update(names.read(Mention(token.text, (*parts, Part("*", True))), how))
            elif statement.is_unknown and (len(parts) > 1 or before == "on"):
                named.append(Mention(token.text, parts))
        if statement.fills.get(()) == "" and words[1] == "copy" and found[1].kind == "name":
            named.append(Mention(found[1].text, name_parts(found[1].text)))
        named = [mention for mention in named if mention.written not in written or sql.count(mention.written) > 1]
        views = [d for m in named if not names.resolve(m) for d in names.definitions(m, False)]
        statement.reads |= names.search(named, how) | set(names.files(paths))
        statement.passes |= statement.reads
        statement.calls += ((routine, None) for routine in routines)
        statement.reads.update(*(p.reads for p in (*routines, *map(self._view, views))))
        if is_call and routines:
            statement.is_unknown = False
        else:
            is_own_read = self._node_id in statement.reads
            self.search_texts(statement, strings, how)
            # A procedure that is given the model's own name mostly logs it, or sets its policies.
            statement.reads -= {self._node_id} if is_call and not is_own_read else set()
        if is_open and any(word.endswith("database") for word in words[1:5]):
            return WHOLE_DATABASE
        if any(COMPUTED in table.written for table in named) or (is_open and COMPUTED in sql):
            return COMPUTED_NAME
        is_kept = is_open or statement.step.role is Role.REMEMBERS
        return ANY_STATISTICS if is_kept and any(is_statistics(table.parts) for table in named) else None

    def search_texts(self, statement: TracedStatement, texts: Iterable[str], how: str) -> None:
        for text in texts:
            parts = name_parts(text) if is_name(text, self._adapter) else ()
            named = [Mention(text, parts)] if len(parts) > 1 else list(mentions(text, self._adapter))
            views = [d for m in named if not self._names.resolve(m) for d in self._names.definitions(m, False)]
            statement.reads.update(self._names.search(named, how), *(self._view(v).reads for v in views))
