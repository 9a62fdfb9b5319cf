import os
import signal
from pathlib import Path

import pytest

from support.isolation import isolate

ROOT = Path(__file__).resolve().parents[1]

isolate()  # before anything imports boto3

pytest_plugins = ["support.gcs", "support.stores"]

# A shell's background job ignores these, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture(scope="session")
def samples():
    """Files written by other tools. They are kept beside the checkout, not in it."""
    folder = ROOT.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the sample files are not here")
    return folder


@pytest.fixture(scope="session")
def old_python():
    """A Python with scikit-learn 1.2, NumPy 1.x and protobuf 3.20, for tests marked slow."""
    python = ROOT / ".venvs" / "old" / "bin" / "python"
    assert python.exists(), "run `scripts/env old` first"
    return str(python)


@pytest.fixture(scope="session")
def moto_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def aws(moto_endpoint, monkeypatch):
    """An empty moto on loopback, which boto3 uses here and in child processes."""
    from urllib.request import Request, urlopen

    urlopen(Request(f"{moto_endpoint}/moto-api/reset", method="POST")).close()
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_endpoint)
    return moto_endpoint


@pytest.fixture
def bucket(aws):
    """The s3:// URI of an empty bucket."""
    import boto3

    boto3.Session().client("s3").create_bucket(Bucket="test-bucket")
    return "s3://test-bucket"


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    """Keep the tests' named jobs out of the user's own."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
