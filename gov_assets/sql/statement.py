"""A script as statements. This goes by sqlglot's tokens, so it also reads the blocks and DDL that no parser takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from gov_assets.model.project import Relation
from gov_assets.sql.dialects import dialect_of, tokenizer_of
from gov_assets.sql.tokens import word_set

# The parts of a dotted name, in the letter case in which the warehouse stores them.
Name = tuple[str, ...]


CHANGING_ROWS = word_set("insert update delete merge truncate")
_VERBS = CHANGING_ROWS | word_set("create alter drop grant revoke call execute perform analyze lock copy comment set")
_OPEN_BLOCK = word_set("begin then else loop do")
# As in `create stream s on table t`, which does not make that table.
_BEFORE_OTHER_TABLE = word_set("for on add drop set as returns")
_BEFORE_TARGET = word_set("into from only overwrite table or replace ignore if not exists")
_BEFORE_TABLE = word_set("join using table only describe")
_ENDS_FROM = word_set("select where group order having qualify window limit set union except intersect returning")
_NOT_BEFORE_CALL = word_set("into table on exists references as view index function procedure insert")
_FOLDS = {"postgres": str.lower, "duckdb": str.lower, "snowflake": str.upper}


class Word(NamedTuple):
    """A keyword, a sign, a string or a whole dotted name."""

    # In lower case. Empty for a string, and for a name that is dotted or quoted.
    text: str
    name: Name = ()
    string: str | None = None
    # sqlglot knows no keyword of this spelling.
    is_free: bool = False


@dataclass(frozen=True)
class Statement:
    text: str
    words: tuple[Word, ...]
    dialect: str

    @cached_property
    def keywords(self) -> list[str]:
        """The text of each word, and some empty ones so that looking ahead is safe."""
        return [*(word.text for word in self.words), "", "", ""]

    @property
    def verb(self) -> str:
        return self.keywords[0]

    @property
    def strings(self) -> list[str]:
        return [word.string for word in self.words if word.string is not None]

    @property
    def names(self) -> list[Name]:
        """Of tables, columns and all else."""
        return [word.name for word in self.words if word.name]

    def says(self, *phrase: str) -> bool:
        words = self.keywords
        return any(tuple(words[n : n + len(phrase)]) == phrase for n, word in enumerate(words) if word == phrase[0])

    @cached_property
    def reads(self) -> list[Name]:
        """The tables and views that it names as such, without its own CTEs."""
        words, found = self.keywords, list[Name]()
        ctes = {
            word.name[0].lower()
            for n, word in enumerate(self.words)
            if word.name and words[n + 1] == "as" and words[n + 2] in ("(", "materialized", "not")
        }
        # For each open parenthesis: whether it holds a query, and whether that has reached its FROM.
        levels = [(True, False)]
        for n, word in enumerate(self.words):
            before, (is_query, in_from) = words[n - 1] if n else "", levels[-1]
            if word.text == "(":
                is_join = in_from and before in ("from", "join", ",", "(")
                levels.append((is_join or words[n + 1] in ("select", "from", "with", *CHANGING_ROWS), is_join))
            elif word.text == ")":
                levels = levels[:-1] or levels
            elif word.text == "from":
                levels[-1] = (is_query, is_query and before != "distinct")
            elif word.text in _ENDS_FROM:
                levels[-1] = (is_query, False)
            elif word.name and words[n + 1] != "(" and word.text not in _BEFORE_TABLE:
                is_table = before in _BEFORE_TABLE or (in_from and before in ("from", ",", "("))
                found += [word.name] if is_table and not (len(word.name) == 1 and word.name[0].lower() in ctes) else []
        return found

    @cached_property
    def writes(self) -> list[Name]:
        """The tables and views that it changes, makes or drops."""
        words = self.keywords
        starts = [n for n, word in enumerate(words) if word in CHANGING_ROWS and (n == 0 or words[n - 1] in ("(", ")"))]
        if self.verb in ("create", "alter", "drop"):
            first = [n for n, word in enumerate(words[:6]) if word in ("table", "view")][:1]
            starts += [n for n in first if n == 1 or words[n - 1] not in _BEFORE_OTHER_TABLE]
        elif self.verb == "copy" and "to" not in words:
            starts.append(0)
        elif self.verb == "select" and "into" in words:
            starts.append(words.index("into"))
        return [name for start in starts for name in self._names_after(start)]

    def _names_after(self, position: int) -> Iterator[Name]:
        words = self.keywords
        position += 1
        while words[position] in _BEFORE_TARGET:
            position += 1
        while position < len(self.words) and self.words[position].name and words[position] != "set":
            yield self.words[position].name
            if words[position + 1] != ",":
                return
            position += 2

    @cached_property
    def calls(self) -> list[Name]:
        """The procedures, and the functions that sqlglot does not know."""
        words, known = self.keywords, dialect_of(self.dialect).parser_class.FUNCTIONS
        return [
            word.name
            for n, word in enumerate(self.words)
            if word.name and words[n + 1] == "(" and words[n - 1] not in _NOT_BEFORE_CALL
            if words[n - 1] == "call" or (word.is_free and word.text.upper() not in known)
        ]


def is_same_table(name: Name, table: Relation | Name) -> bool:
    """A name without a schema counts too, since the search path may lead there."""
    pairs = list(zip(reversed(name), (part for part in reversed(table) if part), strict=False))
    # BigQuery's project ids may have dashes, after which a name without quotes starts anew.
    is_same_place = all(stored.lower().endswith(written.lower()) for written, stored in pairs[2:])
    return bool(pairs) and is_same_place and all(written.lower() == stored.lower() for written, stored in pairs[:2])


@lru_cache(maxsize=32)
def statements(script: str, dialect: str) -> Sequence[Statement]:
    """A block gives the statements in it. Text that cannot be read is one statement without words."""
    try:
        tokens = tokenizer_of(dialect).tokenize(script)
    except TokenError:
        return [Statement(script, (), dialect)]
    pieces: list[list[Token]] = [[]]
    for token in tokens:
        piece = pieces[-1]
        is_in_block = piece and _keyword(piece[-1]) in _OPEN_BLOCK and _keyword(piece[0]) not in CHANGING_ROWS
        if token.token_type is TokenType.SEMICOLON:
            pieces.append([])
        elif is_in_block and _keyword(token) in _VERBS:
            pieces.append([token])
        else:
            piece.append(token)
    return [Statement(script[p[0].start : p[-1].end + 1], _words(p, dialect), dialect) for p in pieces if p]


def _keyword(token: Token) -> str:
    return "" if token.token_type is TokenType.IDENTIFIER or _is_string(token) else token.text.lower()


def _is_string(token: Token) -> bool:
    return token.token_type.name.endswith("STRING")


def _words(tokens: Sequence[Token], dialect: str) -> tuple[Word, ...]:
    fold, words = _FOLDS.get(dialect, str), list[Word]()
    for token in tokens:
        is_quoted = token.token_type is TokenType.IDENTIFIER
        if _is_string(token):
            words.append(Word("", string=token.text))
        elif not (is_quoted or token.text[:1].isidentifier()):
            words.append(Word(token.text))
        else:
            quoted = token.text.split(".") if dialect == "bigquery" else [token.text]
            # sqlglot makes one token of `group by`.
            for name in [tuple(quoted)] if is_quoted else [(fold(part),) for part in token.text.split()]:
                if len(words) > 1 and words[-1].text == "." and words[-2].name:
                    words[-2:] = [Word("", (*words[-2].name, *name), is_free=True)]
                else:
                    is_free = is_quoted or token.token_type is TokenType.VAR
                    words.append(Word("" if is_quoted else name[0].lower(), name, is_free=is_free))
    return tuple(words)
