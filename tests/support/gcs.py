"""Google Cloud Storage on loopback."""

import socket

import pytest


@pytest.fixture(scope="session")
def gcs_emulator():
    from gcp_storage_emulator.server import create_server

    with socket.socket() as probe:  # the emulator cannot report a port that it chose itself
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with create_server("127.0.0.1", port, in_memory=True, default_bucket="test-bucket") as server:
        yield server, f"http://127.0.0.1:{port}"


@pytest.fixture
def gcs_bucket(gcs_emulator, monkeypatch):
    """The gs:// URI of an empty bucket. With this variable, Google's client is anonymous."""
    server, url = gcs_emulator
    server.wipe(keep_buckets=True)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
    return "gs://test-bucket"
