"""A script as statements. This goes by sqlglot's tokens, so it also reads the blocks and DDL that no parser takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from gov_assets.model.project import Relation
from gov_assets.sql.dialects import dialect_of
from gov_assets.sql.mentions import Part, name_parts
from gov_assets.sql.tokens import Token, tokens, word_set
from gov_assets.sql.writing import writes_in

# The parts of a dotted name, in the letter case in which the warehouse stores them.
Name = tuple[str, ...]


CHANGING_ROWS = word_set("insert update delete merge truncate")
_VERBS = CHANGING_ROWS | word_set("create alter drop grant revoke call execute perform analyze lock copy comment set")
_OPEN_BLOCK = word_set("begin then else loop do")
_BEFORE_TABLE = word_set("join using table only describe")
_ENDS_FROM = word_set("select where group order having qualify window limit set union except intersect returning")
_NOT_BEFORE_CALL = word_set("into table on exists references as view index function procedure insert")
_FOLDS = {"postgres": str.lower, "duckdb": str.lower, "snowflake": str.upper}


@dataclass(frozen=True)
class Statement:
    text: str
    # Empty if the text cannot be read.
    tokens: Sequence[Token]
    dialect: str

    @cached_property
    def keywords(self) -> list[str]:
        """Each token in lower case, and some empty words so that looking ahead is safe."""
        return [*(token.text.lower() for token in self.tokens), "", "", ""]

    @property
    def verb(self) -> str:
        return self.keywords[0]

    @property
    def strings(self) -> list[str]:
        return [token.value for token in self.tokens if token.kind == "string"]

    @cached_property
    def inner(self) -> list["Statement"]:
        """Its strings read as SQL, as `do` and `execute` would run them."""
        return [each for text in self.strings for each in statements(text, self.dialect)]

    @property
    def names(self) -> list[Name]:
        """Of tables, columns and all else."""
        return list(filter(None, map(self.name_at, range(len(self.tokens)))))

    def name_at(self, position: int) -> Name:
        """The parts of the dotted name at this position. Empty if that token is a number, a parameter or a sign."""
        token = self.tokens[position]
        is_name = token.kind == "name" and not (token.text[0].isdigit() or token.text[0] == "$")
        return self._stored(name_parts(token.text)) if is_name else ()

    def _stored(self, parts: Sequence[Part]) -> Name:
        fold = _FOLDS.get(self.dialect, str)
        return tuple(part.text if part.is_quoted else fold(part.text) for part in parts)

    def says(self, *phrase: str) -> bool:
        words = self.keywords
        return any(tuple(words[n : n + len(phrase)]) == phrase for n, word in enumerate(words) if word == phrase[0])

    @cached_property
    def reads(self) -> list[Name]:
        """The tables and views that it names as such, without its own CTEs."""
        words, found = self.keywords, list[Name]()
        ctes = {
            name[0].lower()
            for n in range(len(self.tokens))
            if words[n + 1] == "as" and words[n + 2] in ("(", "materialized", "not") and (name := self.name_at(n))
        }
        # For each open parenthesis: whether it holds a query, and whether that has reached its FROM.
        levels = [(True, False)]
        for n, word in enumerate(words[: len(self.tokens)]):
            before, (is_query, in_from) = words[n - 1], levels[-1]
            if word == "(":
                is_join = in_from and before in ("from", "join", ",", "(")
                levels.append((is_join or words[n + 1] in ("select", "from", "with", *CHANGING_ROWS), is_join))
            elif word == ")":
                levels = levels[:-1] or levels
            elif word == "from":
                levels[-1] = (is_query, is_query and before != "distinct")
            elif word in _ENDS_FROM:
                levels[-1] = (is_query, False)
            elif before in _BEFORE_TABLE or (in_from and before in ("from", ",", "(")):
                name = self.name_at(n) if words[n + 1] != "(" and word not in _BEFORE_TABLE else ()
                found += [name] if name and not (len(name) == 1 and name[0].lower() in ctes) else []
        return found

    @cached_property
    def writes(self) -> list[Name]:
        """The tables and views that it changes, makes or drops. A renamed table counts under its old name."""
        own = (write for write in writes_in(self.tokens) if not (write.is_other_object or write.renamed_from))
        return [self._stored(write.table.parts) for write in own]

    @cached_property
    def calls(self) -> list[Name]:
        """The procedures, and the functions that sqlglot does not know."""
        words, known = self.keywords, dialect_of(self.dialect).parser_class.FUNCTIONS
        return [
            name
            for n, token in enumerate(self.tokens)
            if words[n + 1] == "(" and words[n - 1] not in _NOT_BEFORE_CALL and (name := self.name_at(n))
            if words[n - 1] == "call" or not (token.is_keyword or token.text.upper() in known)
        ]


def depends_on_schema(view_sql: str, dialect: str) -> bool:
    """Whether a view may mean something else in another schema, because it names a table or a function without one.

    DuckDB, for one, looks for such a name in the view's own schema. PostgreSQL only uses its search path.
    """
    names = (name for each in statements(view_sql, dialect) for name in (*each.reads, *each.calls))
    return dialect != "postgres" and any(len(name) == 1 for name in names)


def is_same_table(name: Name, table: Relation | Name) -> bool:
    """A name without a schema counts too, since the search path may lead there."""
    pairs = list(zip(reversed(name), (part for part in reversed(table) if part), strict=False))
    return bool(pairs) and all(written.lower() == stored.lower() for written, stored in pairs)


@lru_cache(maxsize=32)
def statements(script: str, dialect: str) -> Sequence[Statement]:
    """Splits a script into statements, also inside `begin ... end`.

    A script with an unclosed quote becomes one statement without tokens.
    """
    pieces: list[list[Token]] = [[]]
    for token in tokens(script, dialect):
        piece, word = pieces[-1], token.text.lower()
        if word in ("'", '"', "`"):
            return [Statement(script, (), dialect)]
        if word == ";":
            pieces.append([])
        elif word in _VERBS and piece and _opens_block(piece):
            pieces.append([token])
        else:
            piece.append(token)
    return [Statement(script[piece[0].start : piece[-1].end], piece, dialect) for piece in pieces if piece]


def _opens_block(piece: Sequence[Token]) -> bool:
    """Whether its last word starts a block. The `then` of a `merge` does not."""
    return piece[-1].text.lower() in _OPEN_BLOCK and piece[0].text.lower() not in CHANGING_ROWS
