"""One call from data to answers on the local runner."""

import csv
import gc
import gzip
import json
import tempfile

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from sparsewire.errors import UsageError
from support.common import random_csr, run_cli
from support.jobs import answers, assert_answers, numbered, toy_model, write_parts

AWKWARD = [
    "a,b",
    'say "hi"',
    "two\nlines",
    "cr\rlf\r\n",
    "007",
    " padded ",
    "",
    "日本語🙂",
    "[red]x",
]


def test_mushrooms_through_the_command(samples, tmp_path):
    from sklearn.datasets import load_svmlight_files
    from sklearn.svm import LinearSVC

    files = [samples / "libsvm" / f"agaricus.txt.{part}" for part in ("train", "test")]
    X_train, y_train, X, _ = load_svmlight_files(files, zero_based=True)
    X_train.indices, X_train.indptr = X_train.indices.astype("i4"), X_train.indptr.astype("i4")
    model = LinearSVC().fit(X_train, y_train)
    joblib.dump(model, tmp_path / "model.joblib")
    sw.write(X, tmp_path / "test.rec")

    done = run_cli("transform", "model.joblib", "test.rec", "out.csv", cwd=tmp_path)

    assert done.stdout == ""
    assert "The answers to 1,611 rows" in done.stderr
    assert (tmp_path / "out.csv").read_text().startswith("predicted_label\n")
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "out.csv", skiprows=1), model.predict(X))


def test_text_stays_text_and_the_folder_gives_the_models_own_types(tmp_path):
    from sklearn.linear_model import LogisticRegression

    X = random_csr(len(AWKWARD) * 4)
    model = LogisticRegression().fit(X, AWKWARD * 4)
    ids = [f"{text}{text}" for text in AWKWARD] * 4

    job = sw.submit(model, X, tmp_path / "raw", ids=ids, method=["predict", "predict_proba"])
    found = job.results()

    np.testing.assert_array_equal(found.labels, model.predict(X), strict=True)
    expected = model.predict_proba(X)
    assert (found.scores.dtype, found.scores.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(found.scores, expected, rtol=1e-5)
    assert (found.ids.tolist(), found.classes.tolist()) == (ids, model.classes_.tolist())
    [raw] = (tmp_path / "raw").iterdir()
    assert [json.loads(line)["id"] for line in raw.read_bytes().splitlines()] == ids
    job.results(tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    assert [row["id"] for row in table] == ids
    assert [row["predicted_label"] for row in table] == model.predict(X).tolist()


def test_formulas_are_inert_unless_the_exact_text_is_asked_for(toy, tmp_path):
    sw.write(numbered(2), tmp_path / "in.tfrecord", ids=["=1+1", "$(touch x)"])

    flags = ("--name", "text", "--no-exact-text")
    done = run_cli("transform", toy, tmp_path / "in.tfrecord", *flags, cwd=tmp_path)
    exact = run_cli("job", "results", "text", "--exact-text")

    assert list(csv.reader(done.stdout.splitlines()[1:])) == [["'=1+1", "0"], ["$(touch x)", "2"]]
    assert "--exact-text" in done.stderr
    assert list(csv.reader(exact.stdout.splitlines()[1:])) == [["=1+1", "0"], ["$(touch x)", "2"]]


def test_partitions_with_repeated_names_and_mixed_compression_are_used_in_place(toy, tmp_path):
    for day in (2, 10, 1):
        start = {1: 0, 2: 10, 10: 20}[day]
        body = sw.encode(numbered(10, start), ids=range(start, start + 10))
        (tmp_path / "in" / f"dt={day}").mkdir(parents=True)
        (tmp_path / "in" / f"dt={day}" / "part").write_bytes(
            gzip.compress(body) if day == 2 else body
        )
    (tmp_path / "in" / "_SUCCESS").touch()
    (tmp_path / "in" / "empty.gz").write_bytes(gzip.compress(b""))

    found = sw.transform(toy, tmp_path / "in", tmp_path / "out")

    assert_answers(found, 30)
    assert found.ids.tolist() == list(range(30))
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        f"0000{number}-part.out" for number in range(3)
    ]


def test_ids_are_dealt_over_a_list_of_files(toy, tmp_path):
    paths = write_parts(tmp_path / "in", suffix=".tfrecord")
    assert sw.transform(toy, paths, ids=range(100, 160)).ids.tolist() == list(range(100, 160))
    for count in (59, 61):
        with pytest.raises(sw.DataError, match=f"{count} ids"):
            sw.transform(toy, paths, ids=range(count))


def test_a_record_above_the_usual_payload(tmp_path):
    wide = toy_model(tmp_path, extra="Toy.n_features_in_ = 2_000_000")
    X = np.ones((2, 2_000_000), np.float32)
    X[:, 0], X[:, 1] = (0, 1), 0
    assert_answers(sw.transform(wide, X), 2)


def test_an_unnamed_job_keeps_its_files_only_while_its_results_need_them(
    toy, tmp_path, monkeypatch
):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setenv("SPARSEWIRE_METHOD", "transform")  # only the job's own variables count

    found = sw.transform(toy, numbered(5), tmp_path / "out.npy")
    gc.collect()

    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), answers(5), strict=True)
    assert_answers(found, 5)
    del found
    gc.collect()
    assert list(scratch.iterdir()) == []
    assert not (tmp_path / "state").exists()


def test_a_scripts_own_replies_are_offered_only_raw(tmp_path):
    hooks = (
        "def input_fn(body, content_type):\n"
        "    assert content_type == 'text/csv'\n"
        "    return np.loadtxt(body.splitlines(), delimiter=',', ndmin=2)\n"
        "def output_fn(prediction, accept):\n"
        "    return f'{accept} {prediction.tolist()}'\n"
    )
    model = toy_model(tmp_path, extra=hooks)
    (tmp_path / "in.csv").write_text("1,0,0,0,0,0\n2,0,0,0,0,0")
    with pytest.raises(UsageError, match="only the raw"):
        sw.transform(model, tmp_path / "in.csv", tmp_path / "out.csv", wire_format="csv")

    found = sw.transform(
        model, tmp_path / "in.csv", tmp_path / "out", wire_format="csv", accept="a/b"
    )

    assert (tmp_path / "out" / "in.csv.out").read_text() == "a/b [2, 4]"
    with pytest.raises(UsageError, match="only the raw"):
        _ = found.values


def test_a_model_that_cannot_serve_says_why(toy):
    with pytest.raises(sw.ModelError, match=r"predict_proba.*predict") as caught:
        sw.transform(toy, numbered(3), method="predict_proba")
    assert "Traceback" not in str(caught.value)


def test_a_dry_run_rehearses_and_creates_nothing(toy, tmp_path, capsys):
    before = set(tmp_path.iterdir())
    assert sw.submit(toy, numbered(7), tmp_path / "out", name="dry", dry_run=True) is None
    plan = capsys.readouterr().out
    assert "7 rows" in plan
    assert "Rehearsal: passed" in plan
    assert plan.endswith(" s of scoring\n")
    sw.submit(toy, numbered(0), dry_run=True)
    assert capsys.readouterr().out.endswith("none, as there is nothing to score\n")
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "out.txt"}, "cannot tell what to write"),
        ({"output": "out.npy", "on_error": "mark"}, "no place for a marked row"),
        ({"output": "out.csv", "accept": "text/csv"}, "Give a folder"),
        ({"output": "out", "accept": "application/json", "on_error": "mark"}, "no place for a"),
        ({"on_error": "skip"}, "'fail' or 'mark'"),
        ({"top_k": 0}, "top_k is 0"),
        ({"method": 3}, "method is 3"),
        ({"name": "../up"}, "letters, digits"),
        ({"on": "sagemaker"}, "sw.SageMaker"),
        ({"wire_format": "npz"}, "wire_format"),
        ({"wire_format": "csv"}, "lines of files"),
        ({"index_base": 1}, "data is in memory"),
        ({"index_bass": 1}, "Did you mean index_base"),
        ({"environment": {"SPARSEWIRE_ON_ERROR": "mark"}}, "Use on_error"),
        ({"environment": {"SAGEMAKER_MODEL_SERVER_WORKERS": "many"}}, "whole number"),
    ],
)
def test_bad_arguments_are_refused_at_once(toy, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        sw.transform(toy, numbered(3), **options)


@pytest.mark.slow
def test_a_matrix_of_another_width_is_refused_rather_than_marked(tmp_path):
    from sklearn.linear_model import Ridge

    model = Ridge().fit(np.eye(3), [1, 2, 3])
    joblib.dump(model, tmp_path / "model.joblib")
    for given in (model, tmp_path / "model.joblib"):
        with pytest.raises(sw.DataError, match=r"6 columns.*3 features"):
            sw.submit(given, numbered(3), on_error="mark")


def test_no_rows_in_memory_give_an_empty_output(toy, tmp_path, caplog):
    assert len(sw.transform(toy, sp.csr_matrix((0, 6)))) == 0
    frame = pd.DataFrame(columns=["id", "day", *"abcdef"])  # untyped, as a query may give it
    options = {"id_column": "id", "keep": ["day"]}
    model = LogisticRegression().fit(np.eye(6), [0, 1] * 3)
    assert len(sw.transform(model, frame, tmp_path / "out.csv", **options)) == 0
    assert (tmp_path / "out.csv").read_text() == "id,day,predicted_label\n"
    assert caplog.text.count("holds no rows") == 2
    with pytest.raises(sw.DataError, match="the list is empty"):
        sw.submit(toy, [])


@pytest.mark.parametrize("output", ["in/out.csv", "in/raw/", "in/"])
def test_answers_are_not_put_among_the_inputs(toy, tmp_path, output):
    write_parts(tmp_path / "in")
    with pytest.raises(UsageError, match="inside the input"):
        sw.transform(toy, tmp_path / "in", f"{tmp_path}/{output}")
