"""Inference scripts as people wrote them for the stock container and for sagemaker-inference."""

import io
import json
import sys
import tarfile
import textwrap
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from support.common import random_csr
from support.server import JSONLINES, RECORDIO, TFRECORD, failed_start, model_folder, running

X = random_csr(columns=3, density=0.8)
MODEL = LogisticRegression().fit(X, np.arange(50) % 3)
EXPECTED = MODEL.predict(X).tolist()
CSV = "".join(",".join(map(repr, row)) + "\n" for row in X.toarray().tolist())
IDS = list(range(100, 150))
MODEL_FN = """
import os, joblib
def model_fn(model_dir):
    return joblib.load(os.path.join(model_dir, "model.joblib"))
"""
ECHO = """
def model_fn(model_dir):
    return None
def transform_fn(model, body, content_type, accept):
    return body, content_type
"""


def with_model_fn(tmp_path, rest=""):
    return model_folder(tmp_path, MODEL, MODEL_FN + textwrap.dedent(rest))


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def labelled(ids, labels):
    return [{"id": n, "predicted_label": label} for n, label in zip(ids, labels, strict=True)]


def test_a_model_fn_alone_gains_the_sparse_formats(tmp_path):
    with running(with_model_fn(tmp_path), SAGEMAKER_BATCH="true") as server:
        for kind in (RECORDIO, TFRECORD):
            assert server.post(sw.encode(X, kind, ids=IDS), kind).lines() == labelled(IDS, EXPECTED)
        assert server.post(CSV, "text/csv").json() == EXPECTED
        assert server.post(CSV.splitlines()[0], "text/csv").json() == EXPECTED[:1]
        assert server.post(npy(X.toarray()), "application/x-npy").json() == EXPECTED
        assert server.post(json.dumps(X.toarray().tolist()), None).json() == EXPECTED
        assert server.post("[1, 2]", "application/json").status == 400
        assert server.post("[[1, 2, 3], [1]]", "application/json").status == 400


def test_predict_fn_gets_stock_arrays_and_whole_sparse_requests(tmp_path):
    script = """
        import numpy as np
        def model_fn(model_dir):
            return "anything"
        def predict_fn(data, model):
            if data.shape == (4,):
                raise ValueError(f"Expected 2D array, got {data}")
            if type(data).__name__ == "csr_matrix":
                return np.full(2 if data.shape[0] == 3 else data.shape[0], float(data.shape[0]))
            return {"shape": data.shape, "dtype": data.dtype.str}
    """
    with running(model_folder(tmp_path, script=script)) as server:
        for body, kind, shape, dtype in [
            (CSV, "text/csv", [50, 3], "<f4"),
            ("1,2,3\n", "text/csv", [3], "<f4"),
            ("1,2,3,4\n", "text/csv; charset=utf-8", [1, 4], "<f4"),
            ("[[[1, 2]]]", "application/json", [1, 1, 2], "<f4"),
            ('["some", "text"]', "application/json", [2], "<U4"),
            (npy(np.arange(5)), "application/x-npy", [5], "<i8"),
        ]:
            assert server.post(body, kind).json() == {"shape": shape, "dtype": dtype}
        assert server.post(npy(np.array([{}])), "application/x-npy").status == 400

        many = X[np.arange(20_000) % 50]
        lines = server.post(sw.encode(many, ids=np.arange(20_000)), accept=JSONLINES).lines()
        assert lines == [{"id": n, "score": 20_000} for n in range(20_000)]
        for accept in (JSONLINES, "application/json"):
            short = server.post(sw.encode(X[:3]), accept=accept)
            assert short.status == 500
            assert "2 answers for 3 rows" in short.json()["error"]


def test_a_script_on_sagemaker_containers(tmp_path):
    script = """
        import json
        from sagemaker_containers.beta.framework import (
            content_types, encoders, env, modules, transformer, worker, server)

        def model_fn(model_dir):
            return 2
        def input_fn(body, content_type):
            assert isinstance(body, str) == (content_type in content_types.UTF8_TYPES)
            return encoders.decode(body, content_type)
        def predict_fn(data, model):
            return data * model
        def output_fn(prediction, accept):
            if accept == "text/plain":
                return worker.Response("made", accept, 201, {"X-Own": "yes"}, mimetype=accept)
            return worker.Response(encoders.encode(prediction, accept), mimetype=accept)
        def execution_parameters_fn():
            return worker.Response(json.dumps({"MaxPayloadInMB": 20}))
    """
    with running(model_folder(tmp_path, script=script), SAGEMAKER_BATCH="true") as server:
        answer = server.post("1,2\n3,4\n", "text/csv")
        assert (answer.headers["Content-Type"], answer.body) == (
            "application/json",
            b"[[2.0, 4.0], [6.0, 8.0]]",
        )
        assert server.post("[1, 2]", "application/json", "text/csv").body == b"2\n4\n"
        own = server.post("[1]", "application/json", "text/plain")
        assert (own.status, own.headers["X-Own"], own.body) == (201, "yes", b"made")
        assert server.post("x", "image/png").status == 415
        assert server.post("[1]", "application/json", "image/png").status == 406
        assert server.post(npy(np.array([{}])), "application/x-npy").status == 400

        assert server.get("/execution-parameters").json() == {"MaxPayloadInMB": 20}
        large = np.ones(20 * 2**20, np.uint8)
        answer = server.post(npy(large), "application/x-npy", "application/x-npy")
        assert answer.body == npy(2 * large)
    assert find_spec("sagemaker_containers") is None


def test_a_script_on_the_toolkit(tmp_path):
    script = """
        from sagemaker_inference import decoder, encoder, errors
        calls = []

        def pre_model_fn(model_dir):
            calls.append("pre")
        def model_fn(model_dir, context):
            assert context.system_properties.get("model_dir") == model_dir
            calls.append("load")
            return 3
        def model_warmup_fn(model_dir, model):
            calls.append("warm")
        def input_fn(body, content_type, scale=10):
            if body == "teapot":
                raise errors.GenericInferenceToolkitError(418, "short and stout")
            if content_type == "text/plain":
                return float(body)
            return decoder.decode(body, content_type) * scale
        def predict_fn(data, model, context=None):
            asked = context.request_processor[0].get_request_properties()
            return calls if "X-Calls" in asked else data * model
        def output_fn(prediction, accept, context):
            context.set_response_header(0, "X-Seen", context.get_request_header(0, "Content-Type"))
            return encoder.encode(prediction, accept)
    """
    folder = model_folder(tmp_path, script=script)
    with running(folder, SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT="text/csv") as server:
        answer = server.post("[[1, 2]]", "application/json")
        assert (answer.body, answer.headers["Content-Type"]) == (b"30,60\n", "text/csv")
        assert answer.headers["X-Seen"] == "application/json"
        calls = server.post("1", "text/csv", "application/json", {"X-Calls": "1"})
        assert calls.json() == ["pre", "load", "warm"]
        teapot = server.post("teapot", "text/csv")
        assert (teapot.status, teapot.json()["error"]) == (418, "short and stout")
        assert server.post("x", "image/png").status == 415
        assert server.post("1", "text/csv", "image/png").status == 406
        assert server.post(npy(np.array([1], object)), "application/x-npy").status == 400
        assert server.post(b"\xff", "text/csv").status == 400
        failed = server.post("secret", "text/plain")
        assert failed.status == 500
        assert "input_fn (inference.py, line 17) raised ValueError" in failed.json()["error"]
        assert "secret" not in failed.body.decode() + server.log()


def test_an_input_fn_that_wraps_ours_keeps_the_ids(tmp_path):
    folder = with_model_fn(
        tmp_path,
        """
        import json, numpy, sparsewire_serve
        def input_fn(body, content_type):
            if content_type == "application/json":
                return numpy.array(json.loads(body)["rows"])
            return -sparsewire_serve.input_fn(body, content_type)
        """,
    )
    with running(folder, SAGEMAKER_BATCH="true") as server:
        assert server.post(sw.encode(-X, ids=IDS)).lines() == labelled(IDS, EXPECTED)
        body = json.dumps({"rows": X.toarray().tolist()})
        assert server.post(body, "application/json").json() == EXPECTED
        assert server.post(sw.encode(X)[:-1]).json()["record"] == 49


@pytest.mark.slow
def test_an_output_fn_alone_gets_the_chosen_methods_array(tmp_path):
    script = "def output_fn(prediction, accept):\n    return {'p': prediction, 'as': accept}"
    with running(
        model_folder(tmp_path, MODEL, script), SPARSEWIRE_METHOD="predict_proba"
    ) as server:
        answer = server.post(sw.encode(X), accept="*/*").json()
        assert answer["as"] == "application/json"
        np.testing.assert_allclose(answer["p"], MODEL.predict_proba(X), rtol=1e-5)


@pytest.mark.parametrize(
    "place", ["folder", "repacked", pytest.param("s3", marks=pytest.mark.slow)]
)
def test_program_and_submit_directory(tmp_path, request, place):
    model = model_folder(tmp_path / "model")
    code = model / "code" if place == "repacked" else tmp_path / "source"
    code.mkdir()
    (code / "serve_me.py").write_text("from beside import model_fn, transform_fn")
    (code / "beside.py").write_text(ECHO)
    directory = {"folder": code, "repacked": "/opt/ml/model/code"}.get(place)
    if place == "s3":
        import boto3

        directory = f"{request.getfixturevalue('bucket')}/sourcedir.tar.gz"
        with tarfile.open(tmp_path / "sourcedir.tar.gz", "w:gz") as archive:
            archive.add(code, ".")
        s3 = boto3.Session().client("s3")
        s3.upload_file(str(tmp_path / "sourcedir.tar.gz"), "test-bucket", "sourcedir.tar.gz")
    variables = {"SAGEMAKER_PROGRAM": "serve_me.py", "SAGEMAKER_SUBMIT_DIRECTORY": directory}
    with running(model, TMPDIR=tmp_path, **variables) as server:
        answer = server.post(b"\x00\xff", "any/thing")
        assert (answer.body, answer.headers["Content-Type"]) == (b"\x00\xff", "any/thing")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "variables", "words"),
    [
        (ECHO, {"SAGEMAKER_PROGRAM": "typo.py"}, "SAGEMAKER_PROGRAM is 'typo.py'"),
        (ECHO + "def input_fn(a, b): pass", {}, "transform_fn as well as"),
        ("def model_fn(folder):\n    1 / 0", {}, "(inference.py, line 2) raised ZeroDivisionError"),
        (ECHO, {"SPARSEWIRE_METHOD": "predict_proba"}, "SPARSEWIRE_METHOD"),
        (ECHO, {"SPARSEWIRE_ON_ERROR": "mark"}, "cannot be marked"),
        ("def model_fn(folder) pass", {}, "SyntaxError"),
        (ECHO + "def model_warmup_fn(a, b): raise OSError('cold')", {}, "OSError: cold"),
    ],
    ids=["missing", "both", "raises", "method", "mark", "syntax", "warm-up"],
)
def test_a_script_that_cannot_work_stops_the_start(tmp_path, script, variables, words):
    assert words in failed_start(model_folder(tmp_path, script=script), **variables)


@pytest.mark.slow
def test_requirements_are_installed_only_in_the_image(tmp_path):
    ensurepip = pytest.importorskip("ensurepip")
    folder = model_folder(tmp_path / "model", script=f"import tiny_dependency\n{ECHO}")
    wheel = folder / "code" / "tiny_dependency-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("tiny_dependency.py", "")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: tiny-dependency\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            files.writestr(f"tiny_dependency-1.dist-info/{name}", text)
    (folder / "code" / "requirements.txt").write_text(f"./{wheel.name}\n")
    # A real pip, which the test environment lacks, aimed at a folder of this test's own.
    bundled = sorted(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))
    if not bundled:
        pytest.skip(f"{sys.executable} carries no pip")
    target = tmp_path / "site"
    target.mkdir()
    pip = {"PYTHONPATH": f"{bundled[-1]}:{target}", "PIP_TARGET": target, "PIP_NO_INDEX": 1}
    assert "requirements.txt" in failed_start(folder, **pip)
    assert not list(target.iterdir())
    with running(folder, SPARSEWIRE_IN_IMAGE=1, **pip) as server:
        assert server.post("hello", "text/plain").body == b"hello"
    wheel.unlink()
    assert "pip could not install" in failed_start(folder, SPARSEWIRE_IN_IMAGE=1, **pip)
