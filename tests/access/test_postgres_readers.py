"""What `gov access` says of a real PostgreSQL, against what each role can really select."""

import random
from pathlib import Path

import psycopg
import pytest

from gov_assets.explain.access.formats import as_rows, as_text
from gov_assets.explain.access.survey import Surveyor
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.table import LiveColumn, LiveTable, MissingTable
from gov_assets.warehouses.names import quoted
from tests.support.factories import model, project
from tests.support.postgres import execute, profile
from tests.support.warehouses import open_warehouse

pytestmark = pytest.mark.slow

COLUMNS = ("id", "email", "Pay")
ROLES = ("ann", "Ann", 'o"brien', "it's; --", "jo@acme.example", "staff")
SCHEMAS = ("shop", "side")
WORLDS = 45


def table(url, name, schema="shop"):
    database = url.rpartition("/")[2]
    return model(name, database=database, schema=schema, relation_name=quoted([database, schema, name]))


def warehouse(url, **settings):
    return open_warehouse("postgres", profile(url, **settings), Path())


def survey(url, nodes, who=None, **settings):
    surveyor = Surveyor(project(*nodes, adapter="postgres"), Config(), warehouse(url, **settings))
    return surveyor.survey(nodes, "dev", who)


class World:
    """Random roles, memberships, grants and views around the table shop.t. A view selects some columns as they are."""

    def __init__(self, seed, connection):
        self.chance, self.connection = random.Random(seed), connection
        self.roles = [quoted([f"{name}{seed}"]) for name in ROLES]
        self.relations = {"shop.t": COLUMNS}
        for schema in SCHEMAS:
            self.run(f"drop schema if exists {schema} cascade; create schema {schema}")
        self.run(f"create table shop.t as select 1 as id, 2 as email, 3 as {quoted(['Pay'])}")
        self.add_roles()
        for number in range(self.chance.randrange(4)):
            self.add_view(f"{self.chance.choice(SCHEMAS)}.v{number}")
        for name in self.relations:
            if self.chance.random() < 0.35:
                self.run(f"alter table {name} owner to {self.chance.choice(self.roles)}")
        for _ in range(self.chance.randrange(2, 7)):
            name, columns = self.chance.choice(list(self.relations.items()))
            listed = f"({self.some(columns)[1]})" if self.chance.random() < 0.4 else ""
            self.run(
                f"grant {self.chance.choice(['select'] * 4 + ['all', 'update'])} {listed} on {name} to {self.anyone()}"
            )

    def add_roles(self):
        chance, has_options = self.chance, self.connection.info.server_version >= 160000
        for position, role in enumerate(self.roles):
            self.run(f"create role {role} {chance.choice(['inherit'] * 6 + ['noinherit'] * 5 + ['superuser'])}")
            for other in (*self.roles[:position], "pg_read_all_data"):
                options = chance.choice(["", "with inherit false", "with set false"]) if has_options else ""
                if chance.random() < (0.03 if other.startswith("pg_") else 0.25):
                    self.run(f"grant {other} to {role} {options}")
        for schema in SCHEMAS * 3:
            self.run(f"grant usage on schema {schema} to {self.anyone(public=0.2)}")

    def add_view(self, name):
        below, columns = self.chance.choice(list(self.relations.items()))
        self.relations[name], selected = self.some(columns)
        kind = self.chance.choice(["view {}"] * 2 + ["view {} with (security_invoker)", "materialized view {}"])
        self.run(f"create {kind.format(name)} as select {selected} from {below}")

    def some(self, columns):
        chosen = self.chance.sample(columns, self.chance.randint(1, len(columns)))
        return chosen, ", ".join(quoted([column]) for column in chosen)

    def anyone(self, public=0.08):
        return "public" if self.chance.random() < public else self.chance.choice(self.roles)

    def run(self, sql):
        self.connection.execute(sql)

    def works(self, sql):
        try:
            self.run(sql)
        except psycopg.errors.InsufficientPrivilege:
            return False
        return True

    def selectable(self, user):
        """By trying, as the user and as each role that it may become: the relations and columns."""
        self.run(f"set session authorization {user}")
        found = {
            (name, column)
            for role in (*self.roles, "pg_read_all_data")
            if self.works(f"set role {role}")
            for name, columns in self.relations.items()
            for column in columns
            if self.works(f"select {quoted([column])} from {name}")
        }
        self.run("reset session authorization")
        return found


def test_it_agrees_with_what_each_role_can_select(postgres):
    seen = set()
    with psycopg.connect(postgres, autocommit=True, prepare_threshold=None) as connection:
        for seed in range(WORLDS):
            world = World(seed, connection)
            for role in world.roles:
                real, ways = world.selectable(role), survey(postgres, [table(postgres, "t")], role).grants
                direct = {column for way in ways if way.kind != "view" for column in way.columns or COLUMNS}
                by_view = {way.on.partition(".")[2]: way.columns for way in ways if way.kind == "view"}
                real_views = {name for name, _ in real} - {"shop.t"}
                case = f"seed {seed}, {role}"

                assert direct == {column for name, column in real if name == "shop.t"}, case
                assert by_view.keys() <= real_views, case
                # A superuser and pg_read_all_data need no grant on a view.
                assert by_view.keys() == real_views or {w.kind for w in ways} & {"administrator", "all-data"}, case
                assert {column for _, column in real} <= {c for way in ways for c in way.columns or COLUMNS}, case
                seen |= {way.kind for way in ways} or {"nothing"}
            world.run(f"drop owned by {', '.join(world.roles)} cascade; drop role {', '.join(world.roles)}")

    assert seen == {"table", "column", "view", "owner", "administrator", "all-data", "nothing"}


def test_it_says_to_whom_the_row_policies_do_not_apply(postgres):
    seen = set()
    with psycopg.connect(postgres, autocommit=True) as connection:
        run = connection.execute
        owner, plain, free = roles = [f"{name}_{postgres.rpartition('_')[2]}" for name in ("owner", "plain", "free")]
        run(f"""
            create role {owner}; create role {plain}; create role {free} bypassrls;
            create schema shop authorization {owner}; grant usage on schema shop to public; set role {owner};
            create table shop.t as select 1 as id; alter table shop.t enable row level security;
            create view shop.v as table shop.t; create view shop.i with (security_invoker) as table shop.t;
            create view shop.above as table shop.i; grant select on all tables in schema shop to {plain}, {free}""")
        for force in ("no force", "force"):
            run(f"reset role; alter table shop.t {force} row level security")
            for role in roles:
                for way in survey(postgres, [table(postgres, "t")], role).grants:
                    run(f"set role {role}")
                    has_rows = bool(run(f"table {way.on}").fetchall())
                    assert ("row policies do not apply" in way.note) == has_rows, (force, role, way.on)
                    seen.add((way.kind, has_rows))

    assert seen == {(kind, has_rows) for kind in ("owner", "table", "view") for has_rows in (True, False)}


@pytest.fixture
def odd(postgres):
    """A table, a grantee and a member whose names need quotes, and a role that has no privilege at all."""
    suffix = postgres.rpartition("_")[2]
    execute(
        postgres,
        f"""
        create schema shop; create table shop."a""b'; --%s" (id int, "E mail" varchar(20), pay numeric(8, 2));
        create role "=Sum(1)\x1b{suffix}"; create role ann{suffix} in role "=Sum(1)\x1b{suffix}";
        create role auditor{suffix} login password 'only-looking';
        grant usage on schema shop to "=Sum(1)\x1b{suffix}";
        grant select ("E mail") on shop."a""b'; --%s" to "=Sum(1)\x1b{suffix}";
        """,
    )
    return table(postgres, "a\"b'; --%s"), suffix


def test_a_role_without_privileges_sees_every_grant_and_odd_names_stay_text(postgres, odd):
    node, suffix = odd

    found = survey(postgres, [node], f"ANN{suffix}", user=f"auditor{suffix}", password="only-looking")

    assert [(way.kind, way.columns) for way in found.grants] == [("column", ("E mail",))]
    assert found.grants[0].grantee == f"=Sum(1)\x1b{suffix}"
    assert "\x1b" not in as_text(found)
    assert ",=Sum" not in as_rows(found)


def test_a_role_that_does_not_exist_is_an_error_and_not_an_empty_answer(postgres, odd):
    node, suffix = odd

    with pytest.raises(GovError, match=f"has no role an{suffix}. Did you mean 'ann{suffix}'"):
        survey(postgres, [node], f"an{suffix}")


def test_live_columns_and_those_of_a_query_have_their_whole_types(postgres, odd):
    node, live = odd[0], warehouse(postgres)
    columns = (LiveColumn("id", "integer"), LiveColumn("E mail", "character varying(20)"))
    columns += (LiveColumn("pay", "numeric(8,2)"),)

    assert list(live.read_tables([node, table(postgres, "gone")]).values()) == [LiveTable(columns), MissingTable()]
    assert live.describe(f"select * from {node.relation_name};") == columns


def test_describing_a_query_cannot_write(postgres):
    with pytest.raises(GovError, match="read-only"):
        warehouse(postgres).describe("select 1) as a; create table public.made as select * from (select 1")


def test_a_refused_password_is_a_gap_that_does_not_show_it(postgres):
    found = survey(postgres, [table(postgres, "t")], password="not-the-password", retries=0)

    assert (found.grants, found.not_seen[0].failed) == ((), True)
    assert "authentication failed" in as_text(found)
    assert "not-the-password" not in as_text(found)
