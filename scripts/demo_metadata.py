"""Follows one new column from a PostgreSQL migration to a mart, on a copy of the example.

It starts a PostgreSQL and a BigQuery emulator on loopback ports, and stops them at the end.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import psycopg
from emulator import EmulatorError, running_emulator
from google.auth.credentials import AnonymousCredentials
from google.cloud.bigquery import Client
from postgres import PostgresError, running_postgres

from gov_assets.cli.example import copy_example

COLUMN = "alter table raw.users add column nickname text;\n"
COMMENT = """comment on column raw.users.nickname is 'What the customer likes to be called.
%kw_meta_v1%{"mask_policy": "pii"}';
"""


class DemoError(Exception):
    pass


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def run(program: str, *arguments: str, status: int = 0) -> None:
    command = " ".join([program, *arguments])
    print(f"$ {command}", flush=True)
    if (actual := subprocess.call([Path(sys.executable).with_name(program), *arguments])) != status:
        raise DemoError(f"`{command}` exited with {actual}, not {status}")


def edit(model: str, old: str, new: str) -> None:
    path = Path("models", model)
    path.write_text(path.read_text().replace(old, new, 1))


def migrate(database: str) -> None:
    say("A migration adds a text column and forgets its policy.")
    migration = Path("migrations/004_nickname.sql")
    migration.write_text(COLUMN)
    run("gov", "metadata", "lint", "migrations", status=1)
    say(f"With a comment it passes, and is applied.\n{COMMENT.strip()}")
    migration.write_text(COLUMN + COMMENT)
    run("gov", "metadata", "lint", "migrations")
    with psycopg.connect(database) as connection:
        for file in sorted(Path("migrations").glob("*.sql")):
            connection.execute(file.read_bytes())


def replicate(bigquery: Client) -> None:
    say("In place of Datastream, the lake is loaded and gains the column, without a tag.")
    run("dbt", "run-operation", "load_shop_data", "--quiet")
    bigquery.query("alter table raw.users add column nickname string").result()


def carry(bigquery: Client) -> None:
    say("The comments go to the lake, and from there into sources.yml.")
    run("gov", "metadata", "push", "--write")
    run("gov", "metadata", "pull", "--write")
    say("An analyst uses the column: users.nickname -> stg_users.short_name -> dim_customers.salutation.")
    edit("staging/stg_users.sql", "select\n", "select\n    nickname as short_name,\n")
    edit("marts/marketing/dim_customers.sql", "select\n", "select\n    users.short_name as salutation,\n")
    edit("marts/marketing/dim_customers.sql", "group by ", "group by users.short_name, ")
    run("gov", "metadata", "propagate", "--write")
    run("gov", "build", "--select", "+dim_customers")
    live = next(field for field in bigquery.get_table("shop_marts.dim_customers").schema if field.name == "salutation")
    if not (live.policy_tags and live.policy_tags.names and live.description):
        raise DemoError("dim_customers.salutation lacks its tag or its description")
    say(f"Live on dim_customers.salutation:\n{live.description}\n{live.policy_tags.names[0]}")


def main() -> None:
    with (
        tempfile.TemporaryDirectory(prefix="shop-") as folder,
        running_postgres() as database,
        running_emulator() as endpoint,
        chdir(folder),
    ):
        copy_example(Path(folder))
        os.environ.pop("DAGSTER_HOME", None)
        os.environ.update(DBT_PROJECT_DIR=folder, DBT_PROFILES_DIR=folder, DBT_TARGET="emulator")
        os.environ.update(SHOP_DATABASE_URL=database, BIGQUERY_ENDPOINT=endpoint, NO_GCE_CHECK="true", DO_NOT_TRACK="1")
        bigquery = Client("shop-dev", AnonymousCredentials(), client_options={"api_endpoint": endpoint})
        migrate(database)
        replicate(bigquery)
        carry(bigquery)


if __name__ == "__main__":
    try:
        main()
    except (DemoError, EmulatorError, PostgresError) as error:
        sys.exit(f"error: {error}")
