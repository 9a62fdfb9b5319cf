"""Scoring over HTTP: 6 MB requests to two workers, from a client on the same machine."""

import io
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from benchmarks.matrices import fitted, text_ids, variations
from benchmarks.timing import assert_equal, compare
from sparsewire.formats.records.framing import iter_runs
from sparsewire.results.replies import CSV, JSONLINES, RECORDIO
from sparsewire.sdk import PredictionsDeserializer
from support.peers import sdk_encode
from support.server import Server, eventually, model_folder, running

WORKERS = 2
FLASK = "Flask + SDK v2"


def run(X, folder, rounds):
    yield from binary(X, model_folder(folder / "binary", fitted(X, 2)), rounds)
    model = fitted(X, 20)
    with ours(model_folder(folder / "many", model)) as server:
        yield against_predict("Serve, 20 classes", server, model, X, rounds, target=1)
        for name, matrix in variations(X).items():
            yield against_predict(f"Serve, 20 classes, {name}", server, model, matrix, rounds)
    yield from replies(X, folder, rounds)


def ours(folder, **settings):
    return running(folder, SAGEMAKER_MODEL_SERVER_WORKERS=WORKERS, **settings)


@contextmanager
def flask_with_the_sdk(folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload --workers {WORKERS} --timeout 600 --bind fd://{listener.fileno()}"
        process = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options.split(), "benchmarks.peer_server:app"],
            env={**os.environ, "MODEL_FILE": str(folder / "model.joblib")},
            pass_fds=[listener.fileno()],
            stderr=subprocess.DEVNULL,
        )
        server = Server(listener.getsockname()[1], process, None)
    try:
        eventually(lambda: server.is_up() or process.poll() is not None)
        yield server
    finally:
        process.terminate()
        process.wait()


def requests(X, ids=None):
    # Our writer would sort unsorted rows, and so spare the server that work.
    body = sw.encode(X, ids=ids) if X.has_canonical_format else sdk_encode(X)
    return [bytes(chunk.data) for chunk in iter_runs(io.BytesIO(body), "RecordIO", 6 * 2**20)]


def post_all(server, bodies, accept=CSV, path="/invocations"):
    def post(body):
        answer = server.request("POST", path, body, {"Content-Type": RECORDIO, "Accept": accept})
        assert answer.status == 200, answer.body
        return answer.body

    with ThreadPoolExecutor(WORKERS) as pool:
        return b"".join(pool.map(post, bodies))


def binary(X, folder, rounds):
    bodies, one_row = requests(X), [sw.encode(X[:1])]
    with ours(folder) as server, flask_with_the_sdk(folder) as peer:
        yield compare(
            "Serve, binary LinearSVC",
            lambda: post_all(server, bodies),
            FLASK,
            lambda: post_all(peer, bodies),
            check=assert_equal,
            rounds=rounds,
            target=12,
        )
        sizes = "".join(str(len(body)) for body in bodies).encode()
        yield compare(
            "Serve, binary LinearSVC",
            lambda: post_all(server, bodies),
            "the limit: an empty Flask handler",
            lambda: post_all(peer, bodies, path="/empty"),
            check=lambda _, received: assert_equal(received, sizes),
            rounds=rounds,
        )
        yield compare(
            "Serve one row",
            lambda: server.post(one_row[0], RECORDIO, CSV).body,
            FLASK,
            lambda: peer.post(one_row[0], RECORDIO, CSV).body,
            check=assert_equal,
            rounds=20 * rounds,
        )


def against_predict(work, server, model, X, rounds, target=None):
    bodies = requests(X)
    return compare(
        work,
        lambda: post_all(server, bodies),
        "model.predict in memory",
        lambda: model.predict(X),
        check=lambda text, labels: assert_equal(list(map(int, text.split())), labels.tolist()),
        rounds=rounds,
        target=target,
    )


def replies(X, folder, rounds):
    model, ids = fitted(X, 20, LogisticRegression), text_ids(X.shape[0])
    folder = model_folder(folder / "probabilities", model)
    bodies = requests(X, ids)

    def top_three():
        return -np.sort(-model.predict_proba(X))[:, :3]

    cases = {
        "labels": ({}, "predict", lambda: model.predict(X)),
        "probabilities": (
            {"SPARSEWIRE_METHOD": "predict_proba"},
            "predict_proba",
            lambda: model.predict_proba(X),
        ),
        "top 3": ({"SPARSEWIRE_TOP_K": 3}, "predict_proba + sort", top_three),
    }
    for name, (settings, method, direct) in cases.items():
        with ours(folder, **settings) as server:
            yield from one_reply(name, server, bodies, ids, method, direct, rounds)


def one_reply(name, server, bodies, ids, method, direct, rounds):
    def check(body, accept, expected):
        found = PredictionsDeserializer().deserialize(io.BytesIO(body), accept)
        assert found.ids.tolist() == ids
        values = found.labels if method == "predict" else found.scores
        np.testing.assert_array_equal(values.astype(expected.dtype), expected)

    for title, accept in (("JSON Lines", JSONLINES), ("RecordIO", RECORDIO)):
        yield compare(
            f"Serve {name} with ids as {title}",
            lambda accept=accept: post_all(server, bodies, accept),
            f"model.{method} in memory",
            direct,
            check=lambda body, expected, accept=accept: check(body, accept, expected),
            rounds=rounds,
        )
