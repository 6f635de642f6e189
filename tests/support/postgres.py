"""A real PostgreSQL, for tests."""

import secrets
from urllib.parse import urlsplit

import psycopg
import pytest

from scripts.postgres import PostgresError, find_programs, running_postgres


@pytest.fixture(scope="session")
def postgres_server():
    try:
        find_programs()
    except PostgresError as error:
        pytest.skip(str(error))
    with running_postgres() as url:
        yield url


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    return new_database(postgres_server)


def new_database(server):
    name = f"test_{secrets.token_hex(4)}"
    execute(server, f"create database {name}")
    return f"{server.rpartition('/')[0]}/{name}"


def profile(url, **settings):
    """The output of a dbt profile that reaches the database."""
    parts = urlsplit(url)
    login = {"user": parts.username, "password": parts.password, "host": parts.hostname, "port": parts.port}
    return {"type": "postgres", **login, "dbname": parts.path[1:], "schema": "shop", "threads": 2} | settings


def rows(url, sql):
    with psycopg.connect(url) as connection:
        return connection.execute(sql).fetchall()


def execute(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql)
