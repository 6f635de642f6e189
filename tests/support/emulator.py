"""The BigQuery emulator, for tests."""

import urllib.request

import pytest

from scripts.emulator import NoPythonError, install, running_emulator


@pytest.fixture(scope="session")
def emulator_server():
    try:
        install()
    except NoPythonError as error:
        pytest.skip(str(error))
    with running_emulator() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def emulator(emulator_server):
    """The endpoint's URL. Tests share the emulator, so each takes a project or dataset of its own."""
    urllib.request.urlopen(f"{emulator_server}/unload", b"").close()
    return emulator_server


def profile(endpoint, project="acme"):
    """The output of a dbt profile that reaches a local server with a dummy token."""
    return {
        "type": "bigquery",
        "method": "oauth-secrets",
        "token": "dummy",
        "project": project,
        "dataset": "shop",
        "api_endpoint": endpoint,
        "job_retries": 0,
    }


def client(endpoint, project="acme"):
    """Google's client, to set up and inspect tables."""
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.bigquery import Client

    return Client(project, AnonymousCredentials(), client_options={"api_endpoint": endpoint})
