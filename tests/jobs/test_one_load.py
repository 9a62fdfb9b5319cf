"""A job's model is loaded by one process, once, whatever the input and the options."""

import os
import sys

import joblib
import numpy as np
import psutil
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire.model.archive import package
from support.service import service  # noqa: F401

COUNTING = """
import os
from sklearn.pipeline import Pipeline

def _restore(steps):
    with open(os.environ["LOADS"], "a") as file:  # only the job's environment has this
        print(os.getpid(), file=file)
    return Pipeline(steps)
"""
LAZY = """
from pathlib import Path

def shift(X):
    if (large := X >= 1000).any():  # only with the job's own rows
        import later
        return X + large * (later.ONE + int(Path(__file__).with_name("two.txt").read_text()))
    return X
"""
TEXTS = ["good fine", "bad awful", "fine", "awful"] * 5
LABELS = [1, 0, 1, 0] * 5


class Counted:
    """Pickles as a pipeline whose every load adds a line to a file."""

    def __init__(self, pipeline):
        self.steps = pipeline.steps

    def __reduce__(self):
        return sys.modules["counting"]._restore, (self.steps,)


@pytest.fixture
def case(tmp_path, monkeypatch):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import Pipeline

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "code")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/counting.py").write_text(COUNTING)
    __import__("counting")
    steps = [("words", TfidfVectorizer()), ("model", LogisticRegression())]
    pipeline = Pipeline(steps).fit(TEXTS, LABELS)
    joblib.dump(Counted(pipeline), "model.joblib")
    del sys.modules["counting"]
    (tmp_path / "in.csv").write_text("\n".join(["text", *TEXTS]))
    sw.write(pipeline[0].transform(TEXTS), "in.libsvm")
    return pipeline


def run(data, *output, model="model.joblib", code="code", **options):
    environment = {"LOADS": os.path.abspath("loads")}
    found = sw.submit(model, data, *output, code=code, environment=environment, **options).results()
    with open("loads") as file:
        return found.values.tolist(), len(file.readlines())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["in.csv"], {}),
        (["in.csv"], {"on_error": "mark"}),
        (["in.csv", "out/"], {}),
        (["in.csv"], {"explain": 1}),
        ([["in.csv"]], {"format": "csv"}),
        (["in.libsvm"], {"from_step": "model"}),
        (["in.libsvm"], {"from_step": "model", "explain": 1}),
        ([TEXTS], {"from_step": "model"}),
    ],
    ids=repr,
)
def test_one_load(case, arguments, options):
    assert run(*arguments, **options) == (case.predict(TEXTS).tolist(), 1)


def test_strings_that_could_be_files_are_text_for_a_text_model(case):
    texts = ["in.csv", *TEXTS]
    assert run(texts) == (case.predict(texts).tolist(), 1)


@pytest.mark.slow
def test_a_packaged_model_that_must_explain(case, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("LOADS", os.devnull)
        package("model.joblib", "model.tar.gz", code="code")
    found = run("in.csv", model="model.tar.gz", code=None, explain=1)
    assert found == (case.predict(TEXTS).tolist(), 1)


@pytest.mark.slow
def test_the_rehearsal_uses_the_model_that_was_examined(case, service):  # noqa: F811
    assert run("in.csv", on=service.target()) == (case.predict(TEXTS).tolist(), 2)  # and the job


@pytest.mark.slow
def test_a_pre_model_fn_runs_before_the_only_load(case, tmp_path):
    (tmp_path / "code/inference.py").write_text(
        "import os\nloads = os.environ.pop('LOADS')\n"
        "def pre_model_fn(folder):\n    os.environ['LOADS'] = loads\n"
    )
    assert run("in.csv") == (case.predict(TEXTS).tolist(), 1)


@pytest.mark.slow
def test_code_finds_its_files_after_the_submission_has_ended(tmp_path, monkeypatch):
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    for name, text in {"lazy.py": LAZY, "later.py": "ONE = 1", "two.txt": "2"}.items():
        (tmp_path / "code").mkdir(exist_ok=True)
        (tmp_path / "code" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "code")
    X = np.arange(2468.0).reshape(-1, 2)
    model = make_pipeline(FunctionTransformer(__import__("lazy").shift), Ridge())
    model.fit(X[:9], X[:9, 0])
    joblib.dump(model, tmp_path / "model.joblib")
    del sys.modules["lazy"]
    one = {"SAGEMAKER_MODEL_SERVER_WORKERS": "1"}

    job = sw.submit(tmp_path / "model.joblib", X, code=tmp_path / "code", environment=one)

    np.testing.assert_allclose(job.results().values, model[-1].predict(X + 3 * (X >= 1000)))


def test_a_refused_job_leaves_no_server(case):
    def servers():
        return {
            child.pid for child in psutil.Process().children() if os.getsid(child.pid) == child.pid
        }

    before = servers()
    with pytest.raises(sw.SparsewireError) as refusal:
        run(sp.eye(3, format="csr"))
    assert "text" in str(refusal.value)
    assert servers() <= before
