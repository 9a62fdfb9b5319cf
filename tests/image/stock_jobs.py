"""Jobs on the stock image's own serving stack. scripts/test-stock runs these."""

import csv
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import joblib
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from sparsewire import storage
from sparsewire.worker.settings import TASK_TYPE
from support.common import random_csr, run_cli
from support.service import ROLE, service  # noqa: F401
from support.stock import as_on_a_mac, containers  # noqa: F401

pytestmark = pytest.mark.usefixtures("containers")

ROOT = Path(__file__).parents[2]
X = random_csr(300, 40)
LABELS = np.array(["ham", "spam", "eggs"])[np.arange(300) % 3]
MODEL = LogisticRegression().fit(X, LABELS)


def post(container, body, content_type):
    request = Request(f"{container.url}/invocations", body, {"Content-Type": content_type})
    try:
        with urlopen(request) as reply:
            return reply.status, reply.read()
    except HTTPError as error:
        return error.code, error.read()


def test_first_job(service, containers, tmp_path):  # noqa: F811
    joblib.dump(MODEL, tmp_path / "model.joblib")
    sw.write(X, "s3://test-bucket/in/", format="libsvm", shards=3)
    arguments = ["model.joblib", "s3://test-bucket/in/", "out.csv", "--sagemaker", "--role", ROLE]
    said = run_cli("transform", *arguments, cwd=tmp_path).stderr

    assert "runs on AWS's stock scikit-learn image" in said
    image = service.models[0]["PrimaryContainer"]["Image"]
    assert image.startswith("683313688378.") and image.endswith("scikit-learn:1.9-0-cpu-py3")
    with (tmp_path / "out.csv").open() as out:
        assert [row["predicted_label"] for row in csv.DictReader(out)] == list(MODEL.predict(X))

    assert service.jobs[0]["TransformInput"]["ContentType"] == TASK_TYPE
    [container] = containers.started
    log = container.log.read_text()
    assert "is native" in log and "AWS has changed" not in log
    assert "proxy_read_timeout 3660s" in log
    with urlopen(f"{container.url}/execution-parameters") as reply:
        # Tasks on S3 get a spare worker for every four cores.
        assert json.load(reply)["MaxConcurrentTransforms"] == math.ceil(joblib.cpu_count() * 1.25)
    status, body = post(container, sw.encode(random_csr(2, 41)), "application/x-recordio-protobuf")
    assert status == 400 and "41" in json.loads(body)["error"]


@pytest.mark.usefixtures("as_on_a_mac")
def test_from_a_mac_with_the_linux_wheel(service, containers, tmp_path):  # noqa: F811
    subprocess.run([ROOT / "scripts/dist", tmp_path], check=True)
    [wheel] = tmp_path.glob("*manylinux*.whl")
    with pytest.raises(sw.JobError, match="wheel="):
        sw.transform(MODEL, X, on=service.target(image="stock"))
    answers = sw.transform(MODEL, X, on=service.target(image=None, wheel=wheel))
    assert list(answers.labels) == list(MODEL.predict(X))
    assert "is native" in containers.started[0].log.read_text()


def test_marked_rows(service):  # noqa: F811
    rows = X.copy()
    rows.data[rows.indptr[150]] = np.nan
    on = service.target(image="stock")
    answers = sw.transform(MODEL, rows, on=on, on_error="mark", method="predict_proba")
    assert list(answers.errors) == [150] and "NaN" in answers.errors[150]
    good = np.arange(300) != 150
    np.testing.assert_allclose(answers.values[good], MODEL.predict_proba(X[good]), rtol=1e-6)


def test_a_table_with_text_and_kept_columns(service):  # noqa: F811
    import pandas as pd
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    frame = pd.DataFrame({"text": [f"{word} and more" for word in LABELS], "shop": LABELS[::-1]})
    columns = make_column_transformer((TfidfVectorizer(), "text"), (OneHotEncoder(), ["shop"]))
    model = make_pipeline(columns, LogisticRegression()).fit(frame, LABELS)
    on = service.target(image="stock")
    answers = sw.transform(model, frame, on=on, keep="shop", method="predict_proba")
    np.testing.assert_allclose(answers.values, model.predict_proba(frame))
    assert answers.kept["shop"].to_pylist() == list(frame["shop"])


def test_a_model_saved_in_parts(service, tmp_path):  # noqa: F811
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import LabelEncoder

    texts = [f"{word[::-1]} and more" for word in LABELS]
    cleaned = [text[::-1] for text in texts]
    vectorizer, encoder = TfidfVectorizer().fit(cleaned), LabelEncoder().fit(LABELS)
    model = LogisticRegression().fit(vectorizer.transform(cleaned), encoder.transform(LABELS))
    joblib.dump({"model": model, "vectorizer": vectorizer}, bundle := tmp_path / "bundle.pkl")
    (tmp_path / "cleaning.py").write_text("def clean(text):\n    return text[::-1]\n")
    before = [f"{tmp_path}/cleaning.py:clean", f"{bundle}:vectorizer"]
    on = service.target(image="stock")
    answers = sw.transform(f"{bundle}:model", texts, on=on, before=before, class_names=encoder)
    expected = encoder.inverse_transform(model.predict(vectorizer.transform(cleaned)))
    assert list(answers.labels) == list(expected)


TRAIN = """
import joblib, numpy, scipy.sparse, sklearn.ensemble
X, y = scipy.sparse.load_npz("X.npz"), numpy.load("y.npy")
model = sklearn.ensemble.RandomForestClassifier(5, random_state=0).fit(X, y)
joblib.dump(model, "model.joblib")
numpy.save("expected.npy", model.predict_proba(X))
"""


@pytest.mark.parametrize(
    "libraries", [["scikit-learn==1.10.*"], ["scikit-learn==1.4.2", "numpy<2", "scipy<1.14"]]
)
def test_another_scikit_learn(service, libraries, tmp_path):  # noqa: F811
    import scipy.sparse as sp

    sp.save_npz(tmp_path / "X.npz", X)
    np.save(tmp_path / "y.npy", LABELS)
    run = [ROOT / "scripts/uv", "run", "--quiet", "--no-project", "--isolated", "--python", "3.12"]
    run += [f"--with={library}" for library in libraries]
    subprocess.run([*run, "python", "-c", TRAIN], cwd=tmp_path, check=True)
    sw.write(X, "s3://test-bucket/in.libsvm")

    on = service.target(image="stock")
    model, data = tmp_path / "model.joblib", "s3://test-bucket/in.libsvm"
    answers = sw.transform(model, data, on=on, method="predict_proba")
    np.testing.assert_array_equal(answers.values, np.load(tmp_path / "expected.npy"))


TRAIN_BOOSTER = """
import numpy, scipy.sparse, xgboost
X, y = scipy.sparse.load_npz("X.npz"), numpy.arange(300) % 3
model = xgboost.XGBClassifier(n_estimators=5).fit(X, y)
model.save_model("model.ubj")
numpy.save("expected.npy", model.predict_proba(X))
"""


def test_a_boosters_own_file(service, tmp_path):  # noqa: F811
    import scipy.sparse as sp

    sp.save_npz(tmp_path / "X.npz", X)
    run = [ROOT / "scripts/uv", "run", "--quiet", "--no-project", "--isolated"]
    run += ["--with=xgboost-cpu", "--with=scikit-learn"]
    subprocess.run([*run, "python", "-c", TRAIN_BOOSTER], cwd=tmp_path, check=True)
    on = service.target(image="stock")
    answers = sw.transform(tmp_path / "model.ubj", X, on=on, method="predict_proba")
    np.testing.assert_array_equal(answers.values, np.load(tmp_path / "expected.npy"))


def test_failed_probes_end_the_job_with_the_reason(service, containers, tmp_path):  # noqa: F811
    from sparsewire.model.archive import lay_out

    lay_out(MODEL, tmp_path)
    joblib.dump(LogisticRegression().fit(X, np.roll(LABELS, 1)), tmp_path / "model.joblib")
    with pytest.raises(sw.JobError, match="does not answer as it did when it was packaged"):
        sw.transform(tmp_path, X, on=service.target(image="stock"), rehearse=False)
    assert containers.started[0].process.poll() is None  # the job did not depend on an exit


SCRIPT = """
import os, pathlib, time

def model_fn(folder):
    return pathlib.Path(os.environ["TMPDIR"])

def transform_fn(folder, body, content_type, accept):
    if body == b"die":
        os._exit(1)
    if body == b"meet":  # it takes two workers at once, and holds the GIL meanwhile
        (folder / f"met-{os.getpid()}").touch()
        end = time.time() + 20
        while len(list(folder.glob("met-*"))) < 2 and time.time() < end:
            pass
        return str(len(list(folder.glob("met-*")))), "text/csv"
    return body, "text/csv"
"""


def test_the_users_own_script_and_variables(service, containers, tmp_path):  # noqa: F811
    (tmp_path / "model/code").mkdir(parents=True)
    (tmp_path / "model/code/mine.py").write_text(SCRIPT)
    (tmp_path / "model/code/inference.py").write_text(SCRIPT.replace("return body", "return 1 / 0"))
    (tmp_path / "in.csv").write_text("1,2\n3,4\n")
    environment = {"SAGEMAKER_PROGRAM": "mine.py", "SAGEMAKER_MODEL_SERVER_WORKERS": "2"}
    sw.submit(
        tmp_path / "model",
        tmp_path / "in.csv",
        "s3://test-bucket/out/",
        on=service.target(image="stock"),
        environment=environment,
        wire_format="csv",
        rehearse=False,
    ).results()
    outputs = storage.list_files("s3://test-bucket/out/")
    assert b"".join(storage.read_bytes(file.uri) for file in outputs) == b"1,2\n3,4\n"

    [container] = containers.started
    large = bytes(range(256)) * 20_000
    assert post(container, large, "application/octet-stream") == (200, large)
    # The image's own server would replace the byte, and hide that the text is not UTF-8.
    assert post(container, b"caf\xe9", "text/csv")[0] == 400
    with ThreadPoolExecutor() as pool:
        first = pool.submit(post, container, b"meet", "application/octet-stream")
        while not list(container.log.parent.glob("met-*")):
            urlopen(f"{container.url}/ping").close()
        assert post(container, b"meet", "application/octet-stream") == first.result() == (200, b"2")
    status, body = post(container, b"die", "application/octet-stream")
    assert status == 502 and "enough memory" in json.loads(body)["error"]


def test_the_smoke_script(service):  # noqa: F811
    command = [sys.executable, ROOT / "scripts/smoke-aws", "--role", ROLE]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Predictions: equal to the model's own" in done.stdout and "S3: yes" in done.stdout
