import numpy as np
import pytest

from sparsewire import storage
from support.faults import faulty_proxy

DATA = np.random.default_rng(0).bytes(600_000)


@pytest.fixture
def proxy(gcs_bucket, gcs_emulator, monkeypatch):
    storage.write_bytes(f"{gcs_bucket}/a", DATA)
    with faulty_proxy(gcs_emulator[1]) as proxy:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.url)
        yield proxy


@pytest.mark.parametrize("fault", ["cut", 503])
def test_a_read_survives_a_passing_fault(gcs_bucket, proxy, fault):
    proxy.inject(fault, "GET", "alt=media", after=1)
    assert storage.read_bytes(f"{gcs_bucket}/a") == DATA
    assert proxy.injected == [fault]


def test_a_refusal_says_how_to_log_in(gcs_bucket, proxy):
    proxy.inject(403, times=None)
    with pytest.raises(PermissionError, match="gcloud auth"):
        storage.list_inputs(f"{gcs_bucket}/a")


def test_the_preconditions_that_the_emulator_ignores_are_sent(gcs_bucket, proxy):
    storage.read_bytes(f"{gcs_bucket}/a")
    assert f"generation={storage.stat(f'{gcs_bucket}/a').etag}" in "".join(
        request.path for request in proxy.requests if "alt=media" in request.path
    )
    storage.write_bytes(f"{gcs_bucket}/b", b"new")
    assert any("ifGenerationMatch=0" in request.path for request in proxy.requests)


def test_expired_credentials_say_how_to_log_in(monkeypatch):
    from google.auth.exceptions import RefreshError

    def expired():
        raise RefreshError("invalid_grant: Token has been expired or revoked.")

    monkeypatch.setattr("sparsewire.storage.gcs._client", expired)
    with pytest.raises(PermissionError, match=r"expired or revoked.*gcloud auth"):
        storage.stat("gs://bucket/a")
