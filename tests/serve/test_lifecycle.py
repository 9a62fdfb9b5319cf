"""The server's processes: starting, staying reachable, sharing the work, and ending."""

import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from urllib.request import Request, urlopen

import numpy as np
import psutil
import pytest
from sklearn.svm import LinearSVC

import sparsewire as sw
from support.answers import read_back
from support.common import command, random_csr, run_cli
from support.server import (
    RECORDIO,
    eventually,
    failed_start,
    launched,
    model_folder,
    running,
)

X = random_csr()
MODEL = LinearSVC().fit(X, np.arange(50) % 3)

# A model that works until the test lets it go, so that no test depends on how long things take.
GATED = """
    import os, time
    from pathlib import Path

    def model_fn(folder):
        print("loading")
        Path(folder, "loading").touch()
        while Path(folder, "hold-loading").exists():
            time.sleep(0.01)
        return Path(folder)

    def transform_fn(folder, body, content_type, accept):
        if body == b"wait":
            (folder / f"busy-{os.getpid()}").touch()
            while not (folder / "go").exists():
                time.sleep(0.01)
        return {"pid": os.getpid(), "threads": os.environ["OMP_NUM_THREADS"]}
"""


@pytest.fixture
def gated(tmp_path):
    return model_folder(tmp_path, script=GATED)


@pytest.fixture
def pool():
    pool = ThreadPoolExecutor(32)
    yield pool
    pool.shutdown(wait=False)


def busy(folder):
    return len(list(folder.glob("busy-*")))


def have_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def test_pings_are_answered_while_busy_and_sigterm_finishes_the_work(gated):
    workers = min(2, os.cpu_count())
    with running(gated, SAGEMAKER_MODEL_SERVER_WORKERS=2) as server:
        waiting = []
        while busy(gated) < 2 or len(waiting) < 8:
            connection = server.connect()
            connection.request("GET", "/ping")  # so that a worker has taken the connection
            connection.getresponse().read()
            connection.request("POST", "/invocations", b"wait", {"Content-Type": "a/b"})
            waiting.append(connection)
            eventually(lambda: busy(gated))
        assert server.get("/ping").status == 200
        assert server.get("/execution-parameters").json()["MaxConcurrentTransforms"] == 2
        children = server.workers()
        server.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(1)
        (gated / "go").touch()
        for connection in waiting:
            with closing(connection):
                response = connection.getresponse()
                assert response.status == 200
                threads = int(re.search(rb'"threads": "(\d+)"', response.read())[1])
                assert threads * workers <= os.cpu_count()
        assert server.process.wait(60) == 0
        assert have_ended(children)
        assert server.log().count("loading") == 1


def test_a_sigterm_that_meets_a_worker_as_it_is_forked_still_ends_it(tmp_path):
    script = """
    import signal
    def stop_now():  # in the new worker, before it has signal handlers of its own
        os.kill(os.getpid(), signal.SIGTERM)
        Path(__file__).with_name(f"forked-{os.getpid()}").touch()
    os.register_at_fork(after_in_child=stop_now)
    """
    with launched(model_folder(tmp_path, script=GATED + script)):
        eventually(lambda: len(list(tmp_path.glob("code/forked-*"))) > 1)  # it ended: its successor


def test_sigterm_does_not_wait_for_connections_that_send_nothing(gated):
    with (
        running(gated) as server,
        closing(server.connect()) as used,
        closing(server.connect()) as silent,
    ):
        silent.connect()
        used.request("GET", "/ping")
        used.getresponse().read()
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_two_kept_connections_do_not_stay_with_one_worker(gated):
    with running(gated, SAGEMAKER_MODEL_SERVER_WORKERS=2) as server:
        eventually(lambda: len(server.workers()) == 2)
        other = server.workers()[0]
        other.suspend()
        first, second = server.connect(), server.connect()
        with closing(first), closing(second):
            first.request("POST", "/invocations", b"wait", {"Content-Type": "a/b"})
            eventually(lambda: busy(gated))
            second.request("POST", "/invocations", b"next", {"Content-Type": "a/b"})
            eventually(lambda: server.get("/ping").status == 200)
            (gated / "go").touch()
            assert [c.getresponse().will_close for c in (first, second)] == [False, True]


def test_a_request_over_the_timeout_gets_504_and_a_new_worker(gated):
    with running(gated, SAGEMAKER_MODEL_SERVER_TIMEOUT=2) as server:
        [stuck] = server.workers()
        answer = server.post("wait", "a/b")
        assert answer.status == 504
        assert "SAGEMAKER_MODEL_SERVER_TIMEOUT" in answer.json()["error"]
        eventually(lambda: have_ended([stuck]))
        assert server.post("again", "a/b").json()["pid"] != stuck.pid


@pytest.mark.slow
def test_only_an_endpoint_has_a_timeout_by_default(gated, pool):
    with running(gated, SAGEMAKER_BATCH="true") as batch:
        in_batch = pool.submit(batch.post, "wait", "a/b")
        eventually(lambda: busy(gated))
        with running(gated) as endpoint:
            assert "60 s" in endpoint.post("wait", "a/b").json()["error"]
        (gated / "go").touch()
        assert in_batch.result().status == 200


@pytest.mark.parametrize("end", ["master killed", "parent gone"])
def test_no_busy_worker_is_left_behind(gated, pool, end):
    with running(gated, SAGEMAKER_MODEL_SERVER_WORKERS=2) as server:
        pool.submit(server.post, "wait", "a/b")
        eventually(lambda: busy(gated) and len(server.workers()) == 2)
        everyone = [psutil.Process(server.process.pid), *server.workers()]
        server.process.kill() if end == "master killed" else server.lifeline.close()
        eventually(lambda: have_ended(everyone))


def test_no_ping_is_answered_while_loading_and_the_parent_can_still_leave(gated):
    (gated / "hold-loading").touch()
    with launched(gated) as server:
        eventually((gated / "loading").exists)
        with pytest.raises(TimeoutError):
            urlopen(f"{server.url}/ping", timeout=0.5)
        server.lifeline.close()
        assert server.process.wait(60) != 0


def test_a_model_that_cannot_serve_stops_the_start(tmp_path):
    assert "no model folder" in failed_start(tmp_path / "nowhere")
    assert "SPARSEWIRE_TOP_K is 'few'" in failed_start(tmp_path, SPARSEWIRE_TOP_K="few")
    (tmp_path / "model.joblib").write_bytes(b"\x80\x04junk")
    assert "model.joblib" in failed_start(tmp_path)
    log = failed_start(model_folder(tmp_path, MODEL), SPARSEWIRE_METHOD="predict_proba")
    assert re.search(r"predict_proba.*decision_function", log)


@pytest.mark.parametrize(
    ("stop", "code"),
    [
        (signal.SIGTERM, 0),
        pytest.param(signal.SIGINT, 0, marks=pytest.mark.slow),
        pytest.param(signal.SIGKILL, -9, marks=pytest.mark.slow),
    ],
)
def test_the_serve_command(tmp_path, stop, code):
    model = model_folder(tmp_path, MODEL) / "model.joblib"
    with subprocess.Popen(
        command("serve", model, "--port", 0, "--workers", 1, "--top-k", 2),
        env={**os.environ, "SAGEMAKER_BATCH": "true", "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            ready = next(line for line in process.stderr if "Serving" in line)
            url = re.search(r"http://127\.0\.0\.1:\d+", ready)[0]
            headers = {"Content-Type": RECORDIO, "Accept": RECORDIO}
            with urlopen(Request(f"{url}/invocations", sw.encode(X), headers)) as reply:
                body = reply.read()
            family = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(stop)
            assert process.wait(60) == code
            eventually(lambda: have_ended(family))
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()
    best = np.argsort(-MODEL.decision_function(X), axis=1)[:, :2]
    np.testing.assert_array_equal(read_back(body, RECORDIO).labels, best)


def test_a_port_in_use_is_said_at_once(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run_cli("serve", tmp_path, "--port", taken.getsockname()[1], check=False)
    assert done.returncode == 1
    assert "--port" in done.stderr
