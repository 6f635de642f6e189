import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def open_folder():
    """Makes folders that PostgreSQL's server can write to, which runs as another user."""
    with tempfile.TemporaryDirectory() as parent:
        Path(parent).chmod(0o755)

        def make(name):
            (folder := Path(parent, name)).mkdir()
            folder.chmod(0o777)
            return folder

        yield make
