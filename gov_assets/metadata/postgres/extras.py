"""The PostgreSQL parser and driver are an extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from gov_assets.model.errors import GovError


@contextmanager
def needing_postgres() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        remedy = "Install gov-assets[postgres] or gov-assets-slim[postgres], whichever package you use"
        raise GovError(f"this command needs the packages postgast and psycopg. {remedy} ({error})") from None
