"""Models that strain a server: OpenMP users, huge ones, very wide ones, and named columns."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import sparsewire as sw
from sparsewire.formats.records import framing
from support.common import random_csr
from support.server import JSONLINES, RECORDIO, TFRECORD, eventually, model_folder, running

MB = 2**20
ONE_GB = ("bash", "-c", 'ulimit -d 1048576; exec "$@"', "capped")
linux = pytest.mark.skipif(sys.platform != "linux", reason="measures memory as Linux reports it")


def linear_model(classes, width):
    model = LinearSVC()
    model.coef_ = np.random.default_rng(0).random((classes, width))
    model.intercept_, model.classes_ = np.zeros(classes), np.arange(classes)
    model.n_features_in_ = width
    return model


def peak_bytes(process):
    with open(f"/proc/{process.pid}/status") as status:
        return 1024 * int(next(line for line in status if line.startswith("VmHWM")).split()[1])


PREDICTS_WHILE_LOADING = """
    import joblib, numpy
    def model_fn(folder):
        model = joblib.load(f"{folder}/model.joblib")
        model.predict(numpy.ones((2000, 40)))
        return model
"""


@pytest.mark.parametrize(
    ("model", "script"),
    [
        pytest.param(KMeans(4, n_init=1, random_state=0), None, marks=pytest.mark.slow),
        pytest.param(HistGradientBoostingClassifier(max_iter=5), None, marks=pytest.mark.slow),
        (HistGradientBoostingClassifier(max_iter=5), PREDICTS_WHILE_LOADING),
    ],
    ids=["KMeans", "boosting", "boosting that model_fn warms up"],
)
def test_openmp_models_answer_in_every_worker(tmp_path, model, script):
    X = random_csr(rows=2000, dtype=np.float64)
    expected = model.fit(X.toarray(), np.arange(2000) % 3).predict(X.toarray()).tolist()
    folder = model_folder(tmp_path, model, script)
    with running(folder, SAGEMAKER_MODEL_SERVER_WORKERS=3, OMP_NUM_THREADS=2) as server:
        eventually(lambda: len(server.workers()) == 3)
        for worker in server.workers():
            worker.suspend()
        for worker in server.workers():  # each in turn is the only one that can answer
            worker.resume()
            assert server.post(sw.encode(X)).json() == expected
            worker.suspend()


def test_a_dataframe_model_takes_named_features_in_any_order(tmp_path):
    import pandas as pd

    from sparsewire.formats.records.messages import Example

    frame = pd.DataFrame(random_csr(columns=3, density=0.9).toarray(), columns=["z", "a", "m"])
    model = LogisticRegression().fit(frame, frame["z"] > frame["a"])
    expected = model.predict(frame).tolist()

    def examples(frame):
        for row in frame.to_dict("records"):
            example = Example()
            example.features.feature["note"].bytes_list.value.append(b"not a column")
            for name, value in row.items():
                example.features.feature[name].float_list.value.append(value)
            yield example.SerializeToString()

    with running(model_folder(tmp_path, model)) as server:
        reordered = frame[["a", "m", "z"]]
        assert (
            server.post(framing.frame(examples(reordered), "TFRecord"), TFRECORD).json() == expected
        )
        assert server.post(next(examples(reordered)), TFRECORD).json() == expected[:1]
        assert server.post(sw.encode(frame, "tfrecord"), TFRECORD).json() == expected
        assert server.post(frame.to_csv(index=False, header=False), "text/csv").json() == expected
        objects = json.dumps(reordered.to_dict("records"))
        assert server.post(objects, "application/json").json() == expected
        for body, kind, words in [
            (framing.frame(examples(frame[["a", "z"]]), "TFRecord"), TFRECORD, "'m'"),
            (reordered.to_csv(index=False), "text/csv", "sparsewire transform"),
            (reordered.to_csv(), "text/csv", "sparsewire transform"),
            (json.dumps([{"b": 1}]), "application/json", "order of the model"),
        ]:
            answer = server.post(body, kind)
            assert (answer.status, words in answer.json()["error"]) == (400, True), answer.body


@linux
def test_under_a_memory_cap_wide_rows_work_and_false_claims_are_refused(tmp_path):
    width = 10**9
    X = sp.csr_matrix((np.arange(10.0) - 4, width - 1 - np.arange(10), np.arange(11)), (10, width))
    script = """
        import numpy
        class Sum:  # a linear model of this width would itself take 8 GB
            n_features_in_ = 10**9
            def predict(self, X):
                return numpy.asarray(X.sum(axis=1)).ravel()
        def model_fn(folder):
            return Sum()
    """
    with running(model_folder(tmp_path, script=script), prefix=ONE_GB) as server:
        for kind in (RECORDIO, TFRECORD):
            assert server.post(sw.encode(X, kind), kind).json() == X.data.tolist()
        huge = b"\x80" * 8 + b"\x10"  # 2**60
        tensor = b"\x1a\x09" + huge
        npy_header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (100000, 1000000)}\n"
        for body, kind in [
            (framing.RECORDIO_MAGIC + (500 * MB).to_bytes(4, "little") + bytes(12), RECORDIO),
            (b"\x0a\x17\x0a\x06values\x12\x0d\x12\x0b" + tensor, RECORDIO),
            (json.dumps({"features": {"keys": [], "shape": [2**60]}}), JSONLINES),
            (b"\x93NUMPY\x01\x00%c\x00%s" % (len(npy_header), npy_header), "application/x-npy"),
            ("[" * 6 * MB, "application/json"),
            ("[" + "[]," * 3 * MB + "[]]", "application/json"),
            ("," * 11 * MB, "text/csv"),
        ]:
            assert server.post(body, kind).status == 400
        assert server.post(b"", headers={"Content-Length": str(2**40)}).status == 413
        assert peak_bytes(server.workers()[0]) < 600 * MB


@linux
def test_large_requests_reuse_their_memory_even_when_they_fail(tmp_path):
    X = random_csr(rows=2000, columns=500)
    with_nan = X.copy()
    with_nan.data[-1] = np.nan
    good = sw.encode(X) * 5
    bodies = {good: 200, good[:-1]: 400, good + sw.encode(with_nan): 400}
    with running(model_folder(tmp_path, linear_model(3, 500))) as server:
        [worker] = server.workers()

        def faults_after(rounds):
            for body in [*bodies] * rounds:
                assert server.post(body).status == bodies[body]
            with open(f"/proc/{worker.pid}/stat") as stat:
                return int(stat.read().split()[9])

        warm = faults_after(4)
        # Thirty requests touch fewer new pages than three of their bodies hold.
        assert faults_after(10) - warm < 3 * len(good) / 4096


@linux
@pytest.mark.slow
def test_many_tiny_rows_and_a_thousand_classes(tmp_path):
    model = linear_model(1000, 20)
    few = sp.identity(20, np.float32, "csr")
    with running(model_folder(tmp_path / "labels", model), prefix=ONE_GB) as server:
        answer = server.post(sw.encode(few) * 11_250)
        assert answer.json() == model.predict(few).tolist() * 11_250
        assert peak_bytes(server.workers()[0]) < 400 * MB
    with running(tmp_path / "labels", SPARSEWIRE_METHOD="decision_function") as server:
        body = sw.encode(few) * 2500  # 400 MB of scores
        scores = server.post(body, accept=RECORDIO).predictions().scores
        assert (scores.reshape(2500, 20, 1000) == model.decision_function(few)).all()
        assert peak_bytes(server.workers()[0]) < 400 * MB
        refused = server.post(body, accept="application/json")
        assert refused.status == 413
        assert JSONLINES in refused.json()["error"]


@linux
@pytest.mark.slow
@pytest.mark.cold
def test_workers_share_a_large_model(tmp_path):
    model = linear_model(100, 655_360)  # 500 MB
    X = sp.random(2000, 655_360, 1e-4, "csr", random_state=np.random.default_rng(0))
    expected = model.predict(X).tolist()
    with running(model_folder(tmp_path, model), SAGEMAKER_MODEL_SERVER_WORKERS=2) as server:
        (tmp_path / "model.joblib").unlink()
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(server.post, [sw.encode(X)] * 8))
        assert all(answer.json() == expected for answer in answers)
        for worker in server.workers():
            assert worker.memory_full_info().uss < 100 * MB
            assert (
                peak_bytes(worker) < psutil.Process(server.process.pid).memory_info().rss + 100 * MB
            )
