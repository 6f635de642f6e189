"""The PostgreSQL parser and driver are an extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from gov_assets.model.errors import GovError


@contextmanager
def needing_postgres() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise GovError(f"this command needs an extra: pip install 'gov-assets[postgres]' ({error})") from None
