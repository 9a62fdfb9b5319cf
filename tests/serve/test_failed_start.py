"""In a transform job, a server that cannot start passes the ping and refuses every request."""

import os
import signal
import subprocess
import sys
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import flask
import pytest

from sparsewire_serve import stock_relay
from support.server import PATIENCE, failed_start, model_folder, running

MODEL_FN = "import os, sys\ndef model_fn(folder):\n    "
WARM_UP = "return 1\ndef transform_fn(*given): pass\ndef model_warmup_fn(folder, model): 1 / 0"
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("body", "variables", "cause"),
    [
        ("pass", {"SPARSEWIRE_TOP_K": "many"}, "SPARSEWIRE_TOP_K is 'many'"),
        pytest.param("os.kill(os.getpid(), 9)", {}, "killed by signal 9", marks=slow),
        pytest.param("os._exit(0)", {}, "exited with code 0", marks=slow),
        pytest.param(WARM_UP, {}, "ZeroDivisionError", marks=slow),
    ],
)
def test_requests_are_refused_with_the_cause(tmp_path, body, variables, cause):
    folder = model_folder(tmp_path, script=MODEL_FN + body)
    with running(folder, SAGEMAKER_BATCH="true", **variables) as server:
        offered = server.get("/execution-parameters").json()
        assert 50 < offered["MaxConcurrentTransforms"] * offered["MaxPayloadInMB"] <= 100
        for request in (b"", bytes(6 * 2**20), iter([b"in", b"chunks"])):
            answer = server.post(request)
            assert answer.status == 400 and cause in answer.json()["error"]
        assert cause in server.log()
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("batch", ["", "True"], ids=["endpoint", "the SDK's local mode"])
def test_elsewhere_the_start_fails(tmp_path, batch):
    assert "many" in failed_start(tmp_path, SAGEMAKER_BATCH=batch, SPARSEWIRE_TOP_K="many")


@slow
@pytest.mark.parametrize("end", ["signal", "parent gone"])
def test_a_server_that_is_told_to_stop_does_stop(tmp_path, end):
    script = MODEL_FN + "return 1\ndef transform_fn(*given): pass"
    with running(model_folder(tmp_path, script=script), SAGEMAKER_BATCH="true") as server:
        server.process.terminate() if end == "signal" else server.lifeline.close()
        assert server.process.wait(PATIENCE) == 0
        assert "Refusing" not in server.log()


@pytest.fixture
def relay(tmp_path, monkeypatch):
    """The stock image's script, with variables that do not outlast the test."""
    monkeypatch.setattr(os, "environ", {**os.environ, "SAGEMAKER_BASE_DIR": str(tmp_path)})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    failure = SimpleNamespace(returncode=1, stderr="a.whl is not a supported wheel")
    monkeypatch.setattr(subprocess, "run", lambda *command, **options: failure)
    return stock_relay


def test_the_stock_image_names_what_aws_has_changed(relay, capsys):
    os.environ["SAGEMAKER_BATCH"] = "true"
    relay.start_server("wheels", {"Python": "3.1", "pytest": pytest.__version__, "gone": "2"})
    with flask.Flask("image").test_request_context("/invocations", method="POST"):
        reply = relay.transform_fn(None, b"", "text/csv", "text/csv")
    assert reply.status_code == 400
    for said in (reply.json["error"], capsys.readouterr().err):
        assert "not a supported wheel" in said and "pytest" not in said
        assert "instead of 3.1, gone (absent) instead of 2" in said


def test_an_endpoint_on_the_stock_image_exits(relay):
    with pytest.raises(SystemExit, match="not a supported wheel"):
        relay.start_server("wheels", {})


RELAYED = """
import flask
from sparsewire_serve import stock_relay

stock_relay._install = str
stock_relay.start_server("wheels", {"flask": "0.1"})
with flask.Flask("image").test_request_context("/invocations", method="POST", data=b"1"):
    reply = stock_relay.transform_fn(None, b"1", "text/csv", "text/csv")
    print(reply.status_code, reply.get_data(as_text=True))
"""


@slow
def test_the_relay_still_reaches_the_socket_after_gunicorn_has_failed(tmp_path):
    model_folder(tmp_path / "model", script=MODEL_FN + WARM_UP)
    with TemporaryDirectory() as short:  # a socket's path has about 100 bytes
        variables = {"SAGEMAKER_BATCH": "true", "SAGEMAKER_BASE_DIR": tmp_path, "TMPDIR": short}
        variables["SAGEMAKER_MODEL_SERVER_WORKERS"] = "1"
        command = [sys.executable, "-c", RELAYED]
        said = subprocess.check_output(command, env=os.environ | variables, text=True)
    assert said.startswith("400 ") and "ZeroDivisionError" in said and "instead of 0.1" in said
