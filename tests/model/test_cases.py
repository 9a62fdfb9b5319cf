"""Models as people really have them, on both runners and behind `sparsewire serve`."""

import json
import subprocess
import tarfile

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import sparsewire as sw
from sparsewire.batch.rows import as_rows
from sparsewire.errors import UsageError
from sparsewire.model import structure
from sparsewire.model.archive import describe, lay_out
from sparsewire.model.facts import facts_of
from sparsewire.model.inputs.checks import check_takes_numbers, order_frame
from sparsewire.model.package.manifest import read_manifest
from sparsewire.model.startup import start_scorer
from support.common import run_cli
from support.models import CLASSES, NAMES, X, assert_same_answers, run_script, score, served, texts
from support.server import RECORDIO, failed_start, running
from support.service import service  # noqa: F401

slow = pytest.mark.slow

TEXTS, TOPICS = texts()
NEW_TEXTS = [*texts(50, seed=1)[0], "", 'w1, "w9"\nw12 née']
STEPS = [("count", CountVectorizer()), ("weigh", TfidfTransformer()), ("svc", LinearSVC())]
READER = Pipeline(STEPS).fit(TEXTS, TOPICS)

FRAME = pd.DataFrame(X.toarray()[:, :4], columns=["age", "unit price", "c", "d"]).assign(
    zone=CLASSES + 2000
)
SHUFFLED = FRAME[FRAME.columns[::-1]].assign(note="spare")


def selecting(zone=("passthrough",)):
    columns = make_column_transformer(
        (StandardScaler(), ["unit price", "age"]),
        (make_pipeline(*zone, OneHotEncoder(handle_unknown="ignore")), ["zone"]),
    )
    return make_pipeline(columns, LogisticRegression())


@pytest.fixture(params=["local", pytest.param("sagemaker", marks=slow)])
def runner(request):
    if request.param == "local":
        return {}
    return {"on": request.getfixturevalue("service").target(), "rehearse": False}


def test_text_goes_through_a_saved_pipeline(runner, tmp_path):
    joblib.dump(READER, tmp_path / "pipeline.joblib")
    given = pd.Series(NEW_TEXTS, index=range(100, 152)) if runner else NEW_TEXTS
    method = "predict,decision_function"
    found = sw.transform(tmp_path / "pipeline.joblib", given, method=method, **runner)
    assert_same_answers(found.labels, READER.predict(NEW_TEXTS))
    assert_same_answers(found.scores, READER.decision_function(NEW_TEXTS))


@slow
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_text_column_of_a_file(kind, tmp_path):
    table = pd.DataFrame({"key": range(52), "body": NEW_TEXTS})
    getattr(table, f"to_{kind}")(tmp_path / f"in.{kind}", index=False)
    found = sw.transform(READER, tmp_path / f"in.{kind}", text_column="body", id_column="key")
    assert_same_answers(found.values, READER.predict(NEW_TEXTS))
    assert list(map(int, found.ids)) == list(range(52))


@slow
def test_a_matrix_enters_only_where_the_user_says(tmp_path):
    weighted, expected = READER[:2].transform(NEW_TEXTS), READER.decision_function(NEW_TEXTS)
    with pytest.raises(sw.ModelError, match=r"from_step='weigh'.*count, weigh, svc"):
        sw.transform(READER, weighted)
    found = sw.transform(READER, weighted, from_step="svc", method="decision_function")
    assert_same_answers(found.values, expected)
    joblib.dump(READER, tmp_path / "pipeline.joblib")
    flags = ("--from-step", "weigh", "--method", "decision_function")
    with served(tmp_path / "pipeline.joblib", *flags) as server:
        reply = server.post(sw.encode(READER[0].transform(NEW_TEXTS)), accept=RECORDIO)
    assert_same_answers(reply.predictions().values, expected)


def test_steps_are_found_in_searches_unions_and_nested_pipelines():
    words = make_union(TfidfVectorizer(), CountVectorizer(analyzer="char"))
    prepare = Pipeline(
        [("clean", FunctionTransformer(list)), ("words", words), ("weigh", TfidfTransformer())]
    )
    pipeline = Pipeline([("prepare", prepare), ("skip", "passthrough"), ("svc", LinearSVC())])
    search = GridSearchCV(pipeline, {"svc__C": [1]}, cv=2).fit(TEXTS, TOPICS)
    assert structure.text_step(search) == "prepare__weigh"
    for from_step in ("prepare__weigh", "svc", "-1"):
        before, rest = structure.split_at(search, from_step)
        rows = NEW_TEXTS
        for step in before:
            rows = step.transform(rows)
        found = score(rest, rows, method="decision_function")
        assert_same_answers(found.values, search.decision_function(NEW_TEXTS))
    with pytest.raises(UsageError, match=r"no step 'clf'.*prepare__clean, prepare__words"):
        structure.split_at(search, "clf")
    with pytest.raises(sw.DataError, match="starts from raw text"):
        start_scorer(search).score(as_rows(X))


def test_a_frame_is_ordered_by_name_and_rebuilt_with_its_dtypes(runner):
    as_text = FunctionTransformer(pd.DataFrame.astype, kw_args={"dtype": str})  # 2000, not 2000.0
    model = selecting([as_text]).fit(FRAME, NAMES)
    found = sw.transform(model, SHUFFLED, method="predict_proba", **runner)
    assert_same_answers(found.values, model.predict_proba(FRAME))


@pytest.mark.parametrize("named", [True, False])
def test_a_model_that_tells_integers_from_floats_gets_them_from_a_matrix(named, caplog):
    if named:
        as_text = FunctionTransformer(pd.DataFrame.astype, kw_args={"dtype": str})
        model, given = selecting([as_text]), FRAME
    else:
        as_text = FunctionTransformer(np.asarray, kw_args={"dtype": str})
        model = make_pipeline(as_text, OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
        given = FRAME[["zone"]].to_numpy()
    scorer = start_scorer(model.fit(given, NAMES), method="predict_proba")
    found = scorer.score(as_rows(np.asarray(given, float)))
    assert_same_answers(found.values, model.predict_proba(given))
    assert not caplog.text


def named_examples(frame):
    from sparsewire.formats.records.framing import frame as framed
    from sparsewire.tfrecord import Example

    examples = [Example() for _ in range(len(frame))]
    for name, column in frame.items():
        for example, value in zip(examples, column, strict=True):
            example.features.feature[name].float_list.value.append(value)
    return framed([example.SerializeToString() for example in examples], "TFRecord")


@slow
@pytest.mark.parametrize("kind", ["csv", "parquet", "tfrecord", "serve"])
def test_named_files_and_requests_are_ordered_by_name(kind, tmp_path):
    model, path = selecting().fit(FRAME, NAMES), tmp_path / f"in.{kind}"
    if kind == "serve":
        joblib.dump(model, tmp_path / "model.joblib")
        with served(tmp_path / "model.joblib") as server:
            body = named_examples(SHUFFLED.drop(columns="note"))
            found = server.post(body, "application/x-tfrecord", RECORDIO).predictions()
            lacking = server.post(
                named_examples(FRAME.drop(columns="age")), "application/x-tfrecord"
            )
        assert lacking.status == 400 and "age" in lacking.json()["error"]
    else:
        if kind == "tfrecord":
            path.write_bytes(named_examples(SHUFFLED.drop(columns="note")))
        else:
            getattr(SHUFFLED, f"to_{kind}")(path, index=False)
        found = sw.transform(model, path)
    assert_same_answers(found.values, model.predict(FRAME))


def test_missing_and_repeated_names_are_refused():
    model = LogisticRegression(max_iter=5000).fit(FRAME[["age", "c"]], NAMES)
    info = facts_of(model)
    with pytest.raises(sw.DataError, match="lacks: 'age'"):
        order_frame(info, FRAME.rename(columns={"age": "Age"}))
    with pytest.raises(sw.DataError, match="several columns named 'c'"):
        order_frame(info, FRAME.rename(columns={"d": "c"}))
    found = score(model, as_rows(FRAME[["d", "c", "age"]]))
    assert_same_answers(found.values, model.predict(FRAME[["age", "c"]]))


@pytest.mark.parametrize(
    "encoder",
    [
        (OneHotEncoder(), ["body"]),
        (make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder()), [5]),
        (TfidfVectorizer(), "body"),
    ],
)
def test_a_matrix_for_text_columns_is_refused_by_name(encoder):
    frame = FRAME.assign(body=TEXTS[:120])
    columns = make_column_transformer(encoder, (StandardScaler(), ["age"]))
    model = make_pipeline(columns, LinearSVC()).fit(frame, NAMES)
    with pytest.raises(sw.ModelError, match=r"expects text in 'body', .*from_step"):
        check_takes_numbers(facts_of(model))
    check_takes_numbers(facts_of(model, "linearsvc"))


@slow
def test_a_model_that_depends_on_chance_runs_with_a_warning(runner, caplog):
    model = DummyClassifier(strategy="uniform").fit(X, NAMES)
    found = sw.transform(model, X, method="predict,predict_proba", **runner)
    assert "depend on chance" in caplog.text
    assert_same_answers(found.scores, model.predict_proba(X))
    assert set(found.labels) == set(NAMES)


OLD_TRAINING = """
    import json, sys, joblib, scipy.sparse as sp
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import Pipeline
    from sklearn.svm import LinearSVC

    texts, topics, new = json.loads(sys.argv[1])
    model = Pipeline([("tfidf", TfidfVectorizer()), ("svc", LinearSVC())]).fit(texts, topics)
    joblib.dump(model, "model.joblib")
    sp.save_npz("rows.npz", model[0].transform(new))
    print(json.dumps(model.predict(new).tolist()))
"""


@pytest.fixture(scope="module")
def old_version(old_python):
    """Which scikit-learn 1.2 the old environment has."""
    program = "from importlib.metadata import version; print(version('scikit-learn'))"
    return subprocess.check_output([old_python, "-c", program], text=True).strip()


@pytest.fixture(scope="module")
def old(old_python, tmp_path_factory):
    """A training job's archive from scikit-learn 1.2, rows for it, and its labels there."""
    folder = tmp_path_factory.mktemp("old")
    given = json.dumps([TEXTS, TOPICS.tolist(), NEW_TEXTS])
    labels = json.loads(run_script(folder / "train.py", OLD_TRAINING, given, python=old_python))
    with tarfile.open(folder / "model.tar.gz", "w:gz") as archive:
        archive.add(folder / "model.joblib", "./model.joblib")
    return folder / "model.tar.gz", sw.read(folder / "rows.npz").X, labels


@slow
def test_an_old_artifact_is_served_only_under_its_own_versions(
    old, old_python, old_version, tmp_path
):
    archive, rows, labels = old
    info = lay_out(archive, tmp_path, from_step="svc")
    assert (info.python, read_manifest(tmp_path)[1]) == ("3.11", None)
    assert info.requirements == (f"scikit-learn=={old_version}", "numpy<2", "scipy<1.12")
    log = failed_start(tmp_path)
    assert f"{old_version}, but this is {sklearn.__version__}" in log and "image build" in log
    with running(tmp_path, python=old_python) as server:
        assert server.post(sw.encode(rows), accept=RECORDIO).predictions().values.tolist() == labels


@slow
def test_an_old_artifact_is_not_run_here_unless_the_user_insists(old, old_version):
    archive, rows, labels = old
    with pytest.raises(sw.ModelError, match=f"saved with scikit-learn {old_version}"):
        sw.transform(archive, NEW_TEXTS)
    assert (
        "SPARSEWIRE_ALLOW_VERSION_MISMATCH"
        in run_cli("serve", archive, "--port", 0, check=False).stderr
    )
    override = {"SPARSEWIRE_ALLOW_VERSION_MISMATCH": "1"}
    found = sw.transform(archive, rows, from_step="svc", environment=override)
    assert found.values.tolist() == labels


@slow
def test_an_old_artifact_goes_to_sagemaker_unrehearsed(
    old, old_python, request, monkeypatch, caplog
):
    target = request.getfixturevalue("service").target()
    archive, rows, labels = old
    monkeypatch.setattr("sys.executable", old_python)  # the image, which has the model's versions
    found = sw.transform(archive, rows, from_step="svc", on=target)
    assert found.values.tolist() == labels
    assert "not rehearsed" in caplog.text and "No probes are recorded" in caplog.text


@slow
def test_probes_catch_the_weighting_that_a_new_version_silently_drops(
    old_python, old_version, tmp_path
):
    script = """
        import numpy as np, scipy.sparse as sp
        from sklearn.feature_extraction.text import TfidfTransformer
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import LinearSVC
        from sparsewire.model.archive import lay_out

        X = sp.random(90, 30, 0.2, "csr", random_state=0)
        lay_out(make_pipeline(TfidfTransformer(), LinearSVC()).fit(X, np.arange(90) % 3), "model")
    """
    run_script(tmp_path / "train.py", script, python=old_python)
    assert describe(tmp_path / "model").versions["numpy"].startswith("1.")
    log = failed_start(tmp_path / "model")
    assert "does not answer as it did" in log and f"scikit-learn {old_version}" in log
