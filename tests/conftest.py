import gc
import os
import signal
from functools import cache
from pathlib import Path
from urllib.request import Request, urlopen

import hypothesis
import pytest

from support import warm
from support.isolation import isolate

ROOT = Path(__file__).resolve().parents[1]

isolate()  # before anything imports boto3
# Idle threads of NumPy and OpenMP would spin, on cores that other tests need.
os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="passive")
warm.install()
gc.set_threshold(50_000)  # by default, collecting takes much of the time of imports and of moto

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")

pytest_plugins = ["support.gcs", "support.stores"]

# A shell's background job ignores these, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _cold_processes(request, monkeypatch):
    if request.node.get_closest_marker("cold"):
        monkeypatch.setattr(warm, "enabled", False)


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
    import botocore.session
    from moto import backends
    from moto.server import ThreadedMotoServer

    # moto lists its own folder twice for each request, which is a third of what one costs.
    modules = list(backends.list_of_moto_modules())
    backends.list_of_moto_modules = lambda: modules
    # Each new boto3 session would parse the descriptions of its services again.
    botocore.session.create_loader = cache(botocore.session.create_loader)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def aws(moto_endpoint, monkeypatch):
    """An empty moto on loopback, which boto3 uses here and in child processes."""
    urlopen(Request(f"{moto_endpoint}/moto-api/reset", method="POST")).close()
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_endpoint)
    return moto_endpoint


@pytest.fixture
def bucket(aws):
    """The s3:// URI of an empty bucket."""
    urlopen(Request(f"{aws}/test-bucket", method="PUT")).close()
    return "s3://test-bucket"


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    """Keep the tests' named jobs out of the user's own."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
