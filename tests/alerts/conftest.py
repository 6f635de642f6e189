import pytest

from tests.support.receivers import MailServer, Webhook


@pytest.fixture
def hook():
    with Webhook() as server:
        yield server


@pytest.fixture
def other_hook():
    with Webhook() as server:
        yield server


@pytest.fixture
def mail():
    with MailServer() as server:
        yield server
