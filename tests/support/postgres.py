"""A real PostgreSQL, for tests. Import both fixtures into a test module or a conftest.py."""

import secrets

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
    name = f"test_{secrets.token_hex(4)}"
    execute(postgres_server, f"create database {name}")
    return f"{postgres_server.rpartition('/')[0]}/{name}"


def execute(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql)
