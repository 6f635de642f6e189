"""Grants, roles, policies and what tables keep of them, which fakesnow lacks. They are listed, and not enforced.

The sources are Snowflake's pages "Cloning considerations", "CREATE TABLE", "CREATE STREAM", "GET_DDL",
"POLICY_REFERENCES" and "SHOW PARAMETERS".
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

DONE = "select 'Statement executed successfully.' as status"

_PART = r'(?:"(?:[^"]|"")+"|[\w$]+)'
_NAME = rf"{_PART}(?:\.{_PART})*"
_KIND = "(?:table |view |schema |database )?"
_GRANTEE = rf"(?:(role|user|share|database role) )?({_NAME})"
_GRANTS = ("privilege", "granted_to", "grantee_name")
_POLICIES = ("policy_db", "policy_schema", "policy_name", "policy_kind", "ref_column_name", "policy_status", "tag_name")
_RIGHT_TO_SEE = {"MASKING_POLICY": "APPLY MASKING POLICY", "ROW_ACCESS_POLICY": "APPLY ROW ACCESS POLICY"}
_ACCOUNT = ("ACCOUNT",)


class StatementError(Exception):
    code = "002003"


class DeniedError(StatementError):
    code = "003001"


class Account:
    """Each method takes the session's role, and then the groups of its pattern."""

    def __init__(self) -> None:
        # Rows of SHOW GRANTS by object, and of POLICY_REFERENCES by table.
        self._grants: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
        self._future: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
        self._members: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self._policies: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
        self._comments: dict[tuple[str, ...], str] = {}
        self._collations: dict[tuple[str, ...], str] = {}
        self._kinds: dict[tuple[str, ...], str] = {}
        self._created: dict[tuple[str, ...], str] = {}
        # The table of each stream.
        self._streams: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._statements = {
            rf"grant (?:database )?role ({_NAME}) to {_GRANTEE}": self._grant_role,
            rf"grant (\w+) on future (table|view|schema)s in \w+ ({_NAME}) to {_GRANTEE}": self._grant_future,
            rf"(grant|revoke) ([\w ]+?) on {_KIND}({_NAME}) (?:to|from) {_GRANTEE}": self._grant,
            rf"show grants of (?:database )?role ({_NAME})": self._show_members,
            rf"show grants on {_KIND}({_NAME})": self._show_grants,
            rf"show future grants in \w+ ({_NAME})": self._show_future,
            r"select is_role_in_session\('(.*)'\) as held": self._is_in_session,
            rf"alter \w+ ({_NAME}) (?:modify|alter) column ({_PART}) set masking policy ({_NAME})": self._mask,
            rf"alter \w+ ({_NAME}) add row access policy ({_NAME}) on .*": self._limit_rows,
            r"select \* from table\(.*policy_references\(ref_entity_name => '(.*)', .*'(\w+)'\)+": self._show_policies,
            r"select get_ddl\('table', '(.*)'\)": self._show_definition,
            r"select \* from table\(.*tag_references_all_columns\('(.*)', .*": self._show_tags,
            rf"alter \w+ ({_NAME}) (?:modify|alter) column ({_PART}) set tag ({_NAME}) = .*": self._tag,
            rf"create (?:or replace )?(\w+ )?(table|view) (?!if )({_NAME})(.*)": self._replace,
            rf"drop (?:table|view) if exists ({_NAME}).*": self._drop,
            rf"create schema if not exists ({_NAME})": self._create_schema,
            rf"create stream ({_NAME}) on table ({_NAME})": self._create_stream,
            rf"show terse streams in database ({_NAME})": self._show_streams,
            rf"alter (?:table|view) ({_NAME}) rename to ({_NAME})": self._rename,
            rf"show parameters like 'DEFAULT_DDL_COLLATION' in schema ({_NAME})": self._show_collation,
            rf"alter schema ({_NAME}) set default_ddl_collation = '(.*)'": self._set_collation,
            rf"show (objects|tables) like '(.*)' in schema ({_NAME})": self._show_tables,
            rf"comment on (?:table|view) ({_NAME}) is '(.*)'": self._comment,
            r"create row access policy .*": lambda _role: DONE,
            r"select current_role\(\)": lambda role: f"select '{role}'",
        }

    def answer(self, statement: str, role: str) -> str | None:
        """A query that gives the statement's result. None if it is for fakesnow to run."""
        for pattern, method in self._statements.items():
            if match := re.fullmatch(pattern, " ".join(statement.split()), re.IGNORECASE):
                return method(role, *match.groups())
        return None

    def _grant_role(self, _role: str, granted: str, kind: str, name: str) -> str:
        self._members[".".join(_parts(granted))].add(_grantee(kind, name))
        return DONE

    def _grant_future(self, _role: str, privilege: str, on: str, place: str, kind: str, name: str) -> str:
        self._future[_parts(place)].add((privilege.upper(), on.upper(), *_grantee(kind, name)))
        return DONE

    def _grant(self, _role: str, verb: str, privilege: str, on: str, kind: str, name: str) -> str:
        held = self._grants[_parts(on)]
        (held.add if verb.lower() == "grant" else held.discard)((privilege.upper(), *_grantee(kind, name)))
        return DONE

    def _show_members(self, role: str, name: str) -> str:
        name = ".".join(_parts(name))
        if name not in self._roles_of(role) and not self._may(role, "MANAGE GRANTS"):
            raise StatementError(f"Role '{name}' does not exist or not authorized.")
        return _rows(_GRANTS[1:], self._members[name])

    def _show_grants(self, role: str, on: str) -> str:
        if _parts(on) not in self._grants and _parts(on) != _ACCOUNT:
            raise StatementError(f"Object '{on}' does not exist or not authorized.")
        rows = self._grants[_parts(on)]
        own = {row for row in rows if row[2] in self._roles_of(role)}
        sees_all = self._may(role, "MANAGE GRANTS") or any(row[0] == "OWNERSHIP" for row in own)
        return _rows(_GRANTS, rows if sees_all else own)

    def _show_future(self, _role: str, place: str) -> str:
        return _rows(("privilege", "grant_on", "grant_to", "grantee_name"), self._future[_parts(place)])

    def _is_in_session(self, role: str, name: str) -> str:
        return f"select {_unescaped(name) in self._roles_of(role)} as held"

    def _mask(self, _role: str, table: str, column: str, policy: str) -> str:
        self._policies[_parts(table)].add((*_parts(policy), "MASKING_POLICY", *_parts(column), "ACTIVE", ""))
        return DONE

    def _limit_rows(self, _role: str, table: str, policy: str) -> str:
        self._policies[_parts(table)].add((*_parts(policy), "ROW_ACCESS_POLICY", "", "ACTIVE", ""))
        return DONE

    def _tag(self, _role: str, table: str, column: str, tag: str) -> str:
        """Every tag has a masking policy of its own name."""
        self._policies[_parts(table)].add((*_parts(tag), "MASKING_POLICY", *_parts(column), "ACTIVE", _parts(tag)[-1]))
        return DONE

    def _show_tags(self, _role: str, table: str) -> str:
        tagged = ((row[4], row[6], "COLUMN") for row in self._policies[_parts(_unescaped(table))] if row[6])
        return _rows(("column_name", "tag_name", "level"), tagged)

    def _show_policies(self, role: str, table: str, domain: str) -> str:
        name = _parts(_unescaped(table))
        is_misnamed = name not in self._kinds or (self._kinds[name] == "VIEW") != (domain == "view")
        if is_misnamed or not any(self._may(role, right) for right in _RIGHT_TO_SEE.values()):
            raise StatementError(f"Table '{table}' does not exist or not authorized.")
        return _rows(_POLICIES, (row for row in self._policies[name] if self._may(role, _RIGHT_TO_SEE[row[3]])))

    def _show_definition(self, _role: str, table: str) -> str:
        """Only its row access policy, as a role sees it that may not list policies."""
        has_policy = any(row[3] == "ROW_ACCESS_POLICY" for row in self._policies[_parts(_unescaped(table))])
        return f"select 'create or replace TABLE T (){' WITH ROW ACCESS POLICY #unknown_policy' * has_policy};'"

    def masks_of(self, table: str) -> dict[str, str]:
        return {row[4]: ".".join(row[:3]) for row in self._policies[_parts(table)] if row[4]}

    def _replace(self, role: str, modifier: str | None, kind: str, table: str, rest: str) -> None:
        name, clone = _parts(table), re.match(rf"(?i) clone ({_NAME})", rest)
        source = _parts(clone[1]) if clone else name
        if "copy grants" in rest.lower() and source in self._grants:
            # Of the two readings of the docs, this is the one that could lose a grant.
            self._grants[name] = set(self._grants[source])
        else:
            future = self._future[name[:2]] or self._future[name[:1]]
            inherited = {(privilege, *grantee) for privilege, on, *grantee in future if on == kind.upper()}
            self._grants[name] = {("OWNERSHIP", "ROLE", role), *inherited}
        by_tag = {row for row in self._policies[name] if row[6] and "copy tags" in rest.lower()}
        self._policies[name] = by_tag | (self._policies[source] if clone else set())
        self._comments[name] = self._comments.get(source, "") if clone else ""
        self._created[name] = str(time.time_ns())
        self._kinds[name] = "TRANSIENT" if (modifier or "").lower() == "transient " else kind.upper()
        self._streams = {stream: on for stream, on in self._streams.items() if on != name}
        if policy := re.search(rf"(?i)with row access policy ({_NAME})", rest):
            self._limit_rows(role, table, policy[1])

    def _drop(self, _role: str, table: str) -> None:
        for known in (self._grants, self._policies, self._comments, self._kinds, self._created):
            known.pop(_parts(table), None)

    def _create_schema(self, role: str, schema: str) -> None:
        """A database on which nobody has been granted CREATE SCHEMA lets everybody."""
        allowed = {row[2] for row in self._grants.get(_parts(schema)[:1], ()) if row[0] == "CREATE SCHEMA"}
        if allowed and role not in allowed and _parts(schema) not in self._grants:
            raise DeniedError("Insufficient privileges to operate on database.")
        future = {(privilege, *to) for privilege, on, *to in self._future[_parts(schema)[:1]] if on == "SCHEMA"}
        self._grants.setdefault(_parts(schema), {("OWNERSHIP", "ROLE", role), *future})

    def _create_stream(self, _role: str, stream: str, table: str) -> str:
        """As a view of the table, with no offset."""
        self._streams[_parts(stream)] = _parts(table)
        return f"create view {stream} as select * from {table}"

    def _show_streams(self, _role: str, database: str) -> str:
        return _rows(("schema_name", "name"), (name[1:] for name in self._streams if name[:1] == _parts(database)))

    def _show_tables(self, _role: str, what: str, pattern: str, schema: str) -> str:
        def of_each(values: dict[tuple[str, ...], str], otherwise: str) -> str:
            here = ((name[2], value) for name, value in values.items() if len(name) == 3 and name[:2] == _parts(schema))
            cases = " ".join(f"when $${name}$$ then $${value}$$" for name, value in here)
            return f"case name when '' then '' {cases} else {otherwise} end"

        owners = {name: row[2] for name, rows in self._grants.items() for row in rows if row[0] == "OWNERSHIP"}
        kind = of_each(self._kinds, "kind") if what == "tables" else "kind"
        tracking = of_each(dict.fromkeys(self._streams.values(), "ON"), "'OFF'")
        database, name = _parts(schema)
        return f"""
            select {of_each(self._created, "''")} as created_on, name, {kind} as kind,
              {of_each(self._comments, "''")} as "comment", cluster_by,
              (select max(t.estimated_size) from duckdb_tables() as t
               where (t.database_name, t.schema_name, t.table_name) = ($${database}$$, $${name}$$, name)) as "ROWS",
              bytes, {of_each(owners, "owner")} as owner, {tracking} as change_tracking
            from _fs_global._fs_information_schema._fs_show_{what}
            where database_name = $${database}$$ and schema_name = $${name}$$ and name ilike '{pattern}'
        """

    def _comment(self, _role: str, table: str, text: str) -> str:
        self._comments[_parts(table)] = _unescaped(text)
        return DONE

    def _rename(self, _role: str, old: str, new: str) -> None:
        for known in (self._grants, self._policies, self._comments, self._kinds, self._created):
            if _parts(old) in known:
                known[_parts(new)] = known.pop(_parts(old))

    def _show_collation(self, _role: str, schema: str) -> str:
        return _rows(("value",), [(self._collations.get(_parts(schema), ""),)])

    def _set_collation(self, _role: str, schema: str, collation: str) -> str:
        self._collations[_parts(schema)] = collation
        return DONE

    def _roles_of(self, role: str) -> set[str]:
        given = (name for name, members in self._members.items() if ("ROLE", role) in members)
        return {role}.union(*map(self._roles_of, given))

    def _may(self, role: str, privilege: str) -> bool:
        return any((privilege, "ROLE", name) in self._grants[_ACCOUNT] for name in self._roles_of(role))


def _parts(name: str) -> tuple[str, ...]:
    return tuple(p[1:-1].replace('""', '"') if p.startswith('"') else p.upper() for p in re.findall(_PART, name))


def _grantee(kind: str | None, name: str) -> tuple[str, str]:
    return (kind or "role").upper().replace(" ", "_"), ".".join(_parts(name))


def _unescaped(literal: str) -> str:
    return literal.replace("''", "'").replace("\\\\", "\\")


def _rows(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def selected(row: Sequence[str]) -> str:
        return "select " + ", ".join(f'$${value}$$ as "{name}"' for name, value in zip(header, row, strict=True))

    return " union all ".join([f"{selected(header)} where false", *map(selected, sorted(rows))])
