import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.preprocessing import MaxAbsScaler
from sklearn.svm import LinearSVC

from sparsewire import storage
from sparsewire.batch.rows import as_rows
from sparsewire.errors import ModelError, UsageError
from sparsewire.model.archive import describe, lay_out, package
from sparsewire.model.forms.pickles import needs_joblib
from sparsewire.model.forms.registry import read_traces
from sparsewire.model.loading import load_model
from sparsewire.model.package.manifest import MANIFEST, ModelInfo, read_manifest, write_manifest
from sparsewire.model.package.tarball import unpack
from sparsewire.model.package.user_code import names_a_file
from sparsewire.model.startup import start_scorer
from support.common import run_cli
from support.models import NAMES, X, assert_same_answers, run_script
from support.server import model_folder

MODEL = LinearSVC().fit(X, NAMES)
STORED = Path(__file__).parents[1] / "stored" / "model-v1"

TRAINING = """
    import enum, sys
    import joblib, numpy as np
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer
    from helpers import squash

    SKIPPED = {"w1", "w2", "w3", "w4", "w5"}
    Power = enum.Enum("Power", {"SQUARE": 2})

    def words(text):
        return [word for word in text.split() if word not in SKIPPED]

    class Raise(TransformerMixin, BaseEstimator):
        def fit(self, X, y=None):
            self.n_features_in_ = X.shape[1]
            return self
        def transform(self, X):
            return X.power(Power.SQUARE.value)

    if __name__ == "__main__":
        from sparsewire.model.archive import package
        texts = [f"w{n % 11} w{n % 7 + 9} w{n % 5 + 20}" for n in range(60)]
        model = make_pipeline(
            TfidfVectorizer(analyzer=words), Raise(), FunctionTransformer(squash),
            RandomForestClassifier(3, random_state=0),
        ).fit(texts, np.arange(60) % 3)
        joblib.dump(model, "model.joblib")
        joblib.dump((model[0].transform(texts), model.predict_proba(texts)), "answers.joblib")
        package(model, "model.tar.gz", from_step="raise", load=len(sys.argv) > 1)
        package(joblib.load("model.joblib"), "reloaded.tar.gz", from_step="raise", load=False)
"""
SCORING = """
    import sys, joblib, numpy as np
    from sparsewire.batch.rows import as_rows
    from sparsewire.model.loading import load_model
    from sparsewire.model.startup import start_scorer

    X, expected = joblib.load(sys.argv[1])
    scorer = start_scorer(load_model("model"), "model", method="predict_proba")
    print(np.array_equal(scorer.score(as_rows(X)).values, expected))
"""


def train(folder, *arguments, seed="1"):
    (folder / "helpers.py").write_text("def squash(X):\n    return X.tanh()\n")
    environment = {**os.environ, "PYTHONHASHSEED": seed}
    run_script(folder / "train.py", TRAINING, *arguments, env=environment)
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """What a training script with classes and functions of its own leaves behind."""
    return train(tmp_path_factory.mktemp("trained"), "probe")


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    path = tmp_path_factory.mktemp("packaged") / "model.tar.gz"
    return path, package(MODEL, path)


def assert_scores_elsewhere(archive, trained, folder):
    unpack(archive, folder / "model")
    assert run_script(folder / "score.py", SCORING, trained / "answers.joblib") == "True\n"


def test_the_manifest_describes_the_model(packaged, tmp_path):
    path, info = packaged
    assert (info.n_features, info.classes) == (12, ("007", "a,b", "née", "spam"))
    assert info.methods == ("predict", "decision_function")
    assert f"scikit-learn=={sklearn.__version__}" in info.requirements
    assert describe(path) == info
    write_manifest(tmp_path, info, None)
    assert read_manifest(tmp_path) == (info, None)
    with tarfile.open(path) as archive:
        assert [(m.name, m.mode, m.mtime) for m in archive] == [
            ("model.joblib", 0o644, 0),
            (MANIFEST, 0o644, 0),
        ]
        plain = joblib.load(archive.extractfile("model.joblib"))
    assert_same_answers(plain.predict(X), MODEL.predict(X))


def test_packaging_an_archive_again_changes_nothing(packaged, bucket):
    path, info = packaged
    storage.copy(path, f"{bucket}/job/output/model.tar.gz")
    assert package(f"{bucket}/job/output/", f"{bucket}/again.tar.gz") == info
    assert storage.read_bytes(f"{bucket}/again.tar.gz") == path.read_bytes()
    with pytest.raises(FileExistsError):
        package(path, f"{bucket}/again.tar.gz")


def test_another_run_of_the_training_script_gives_the_same_bytes(trained, tmp_path):
    train(tmp_path, "probe", seed="2")
    for name in ("model.tar.gz", "reloaded.tar.gz"):
        assert (tmp_path / name).read_bytes() == (trained / name).read_bytes()
    first, reloaded = (
        describe(tmp_path / n, load=False) for n in ("model.tar.gz", "reloaded.tar.gz")
    )
    assert first.fingerprint == reloaded.fingerprint


def test_the_fingerprint_follows_the_weights_and_the_options(packaged):
    other = LinearSVC(C=0.5).fit(X, NAMES)
    same = describe(pickle.loads(pickle.dumps(MODEL)), load=False)
    changed = [describe(other, load=False), describe(MODEL, load=False, input_layout="dense")]
    assert same.fingerprint == packaged[1].fingerprint
    assert len({info.fingerprint for info in (same, *changed)}) == 3


def test_code_of_the_script_and_beside_it_travels_with_an_object(trained, tmp_path):
    assert_scores_elsewhere(trained / "model.tar.gz", trained, tmp_path)


def test_compiled_code_is_refused_under_another_python(trained, tmp_path):
    unpack(trained / "model.tar.gz", tmp_path)
    manifest = json.loads((tmp_path / MANIFEST).read_text())
    (tmp_path / MANIFEST).write_text(json.dumps({**manifest, "python": "3.99"}))
    with pytest.raises(ModelError, match=r"compiled by Python 3\.99.*image build"):
        load_model(tmp_path, allow_version_mismatch=True)


@pytest.mark.slow
def test_what_a_saved_file_lacks_is_named_and_code_supplies_it(trained, tmp_path):
    output = tmp_path / "model.tar.gz"
    command = ["package", "model.joblib", "-o", output, "--from-step", "1"]
    for code, missing in [("helpers.py", "needs words, which"), ("train.py", "module helpers")]:
        done = run_cli(*command, "--code", code, cwd=trained, check=False)
        assert missing in done.stderr and "--code" in done.stderr
        assert done.returncode and not output.exists()
    done = run_cli(*command, "--code", "train.py", "--code", "helpers.py", cwd=trained)
    assert done.stdout == f"{output}\n"
    assert_scores_elsewhere(output, trained, tmp_path)


def test_a_folder_with_its_own_script_is_kept_and_never_loaded(tmp_path):
    script = "import psutil, pytest\nfrom mine import *\ndef model_fn(folder): ...\n"
    folder = model_folder(tmp_path / "given", script=script)
    (folder / "code" / "mine.py").write_text("def output_fn(prediction, accept): ...")
    (folder / "code" / "requirements.txt").write_text("nltk==3.9  # stems\n./wheels/own.whl\n")
    (folder / "weights.bin").write_bytes(b"raw")
    (folder / ".env").write_text("SECRET=1")
    info = lay_out(folder, tmp_path / "laid-out")
    assert (info.model_file, info.hooks) == (None, ("model_fn", "output_fn"))
    assert info.custom_output and info.mismatch is None
    assert {"nltk==3.9", f"pytest=={pytest.__version__}"} <= set(info.requirements)
    assert not any("own.whl" in line for line in info.requirements)
    assert {p.name for p in (tmp_path / "laid-out").iterdir()} == {"code", "weights.bin", MANIFEST}


@pytest.mark.slow
def test_a_pickle_that_only_another_script_understands_is_kept(tmp_path):
    folder = model_folder(tmp_path, {"model": MODEL})
    with pytest.raises(ModelError, match=r"(?s)is a dict.*model\.joblib:model INPUT"):
        describe(folder)
    (folder / "inference.py").write_text("def model_fn(folder): ...")
    with pytest.raises(ModelError, match="not in its code/ folder"):
        describe(folder)
    (folder / "serve.py").write_text("def model_fn(folder): ...")
    assert describe(folder, code=folder / "serve.py").methods is None


def test_an_archive_left_in_the_folder_is_not_packed_into_the_next(tmp_path):
    folder = model_folder(tmp_path, MODEL)
    first, second = (
        package(folder, folder / "model.tar.gz", overwrite=True, load=False) for _ in "12"
    )
    assert first == second


def test_requirements_are_read_as_people_save_them(tmp_path):
    (tmp_path / "base.txt").write_text("nltk>=3 \\\n  --hash=sha256:00\n")
    (tmp_path / "all.txt").write_text("# ours\r\n-r base.txt\r\nregex\r\n", encoding="utf-16")
    info = describe(MODEL, requirements=tmp_path / "all.txt", load=False)
    assert info.extra_requirements == ("nltk>=3", "regex")
    (tmp_path / "all.txt").write_text("-e .\n")
    with pytest.raises(UsageError, match=r"cannot reach '-e \.'"):
        describe(MODEL, requirements=tmp_path / "all.txt", load=False)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["svc"], "svc"),
        (["encoder.pkl", "model.pkl"], "model.pkl"),
        (["best.sav", "checkpoints/model.pkl", "._best.sav"], "best.sav"),
        (["a.pkl", "b.pkl"], None),
    ],
)
def test_the_model_of_a_plain_folder_is_chosen_only_if_that_is_clear(names, chosen, tmp_path):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(pickle.dumps(MODEL if name == chosen else None))
    (tmp_path / "metrics.json").write_text("{}")
    if chosen:
        assert_same_answers(load_model(tmp_path).coef_, MODEL.coef_)
    else:
        with pytest.raises(ModelError, match=r"could be the model: a\.pkl, b\.pkl"):
            load_model(tmp_path)


def test_what_is_no_model_is_refused(tmp_path):
    with pytest.raises(ModelError, match="is a dict, which has none of predict"):
        describe({"model": MODEL})
    with pytest.raises(ModelError, match="no model at"):
        describe(tmp_path / "absent.joblib")
    with pytest.raises(ModelError, match="not fitted"):
        start_scorer(LinearSVC())
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(MODEL)[:-200])
    with pytest.raises(ModelError, match=r"model\.pkl cannot be loaded"):
        load_model(tmp_path)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("compress", [0, "zlib", "gzip", "bz2", "lzma", "xz"])
def test_the_version_is_read_from_any_pickle(compress, protocol, tmp_path):
    joblib.dump(MODEL, tmp_path / "model", compress=compress, protocol=protocol)
    assert read_traces(tmp_path / "model").versions == {"scikit-learn": sklearn.__version__}
    assert read_traces(tmp_path / "model").kind in ("LinearSVC", *[None] * (protocol < 2))


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("the pickle was run",)


def test_a_pickle_of_another_version_is_described_without_running_it(tmp_path, caplog):
    state = {"first": Tripwire(), "padding": bytes(1 << 20), "_sklearn_version": "1.3.2"}
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(state))
    info = describe(tmp_path)
    assert (info.python, info.methods) == ("3.11", None)
    assert info.requirements == ("scikit-learn==1.3.2", "numpy<2", "scipy<1.12")
    assert "1.3.2" in info.mismatch and "No probes are recorded" in caplog.text
    both = rf"1\.3\.2, but this is {sklearn.__version__}.*SPARSEWIRE_ALLOW_VERSION_MISMATCH"
    with pytest.raises(ModelError, match=both):
        load_model(tmp_path)


def test_the_stored_manifest_opens_and_its_probes_replay(tmp_path):
    """Its model is a few lines of NumPy, so that no new scikit-learn can outdate it."""
    folder = shutil.copytree(STORED, tmp_path / "model")
    info, probes = read_manifest(folder)
    assert (info.n_features, info.classes, info.input_layout) == (3, ("no", "yes"), "sparse")
    assert list(probes["answers"]) == ["predict", "decision_function"]
    model = load_model(folder)
    answers = start_scorer(model, folder).score(as_rows(np.eye(3)))
    assert answers.labels.tolist() == ["yes", "no", "yes"]
    model.weights[2] += 0.01
    with pytest.raises(ModelError, match="decision_function differs"):
        start_scorer(model, folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format_version": 3}', "format version 3.*Upgrade"), ('{"format_vers', "is damaged")],
)
def test_a_newer_or_damaged_manifest_is_refused(text, message, tmp_path):
    (model_folder(tmp_path, MODEL) / MANIFEST).write_text(text)
    for opener in (describe, load_model):
        with pytest.raises(ModelError, match=message):
            opener(tmp_path)


@pytest.mark.parametrize(
    ("change", "place"),
    [({"n_features": "3"}, "n_features"), ({"probes": {"rows": {}, "answers": {}}}, "probes.rows")],
)
def test_a_manifest_with_a_wrong_type_names_the_field(change, place, tmp_path):
    stored = json.loads((STORED / MANIFEST).read_text())
    (tmp_path / MANIFEST).write_text(json.dumps(stored | change))
    with pytest.raises(ModelError, match=f"is damaged.*{place}"):
        read_manifest(tmp_path)


def test_a_manifest_keeps_what_strict_json_cannot_hold(tmp_path):
    info = ModelInfo(classes=(float("inf"), 2**70), feature_names=("caf\udce9",))
    write_manifest(tmp_path, info, None)
    assert read_manifest(tmp_path) == (info, None)


def test_which_requirements_name_a_file():
    local = [".", "./lib", "lib/a", "~/a", "a-1-py3-none-any.whl", "a.tar.gz", "-e .", "-c c.txt"]
    local += ["a @ file:///a.whl", "file:a", "a.whl[x]"]
    others = ["a", "a[b]>=1; os_name == 'a/b'", "a @ https://example.org/a.whl", "--pre"]
    others += ["git+https://example.org/a", "-e git+https://example.org/a", "a=1.0"]
    assert list(filter(names_a_file, local + others)) == local


@pytest.mark.parametrize(
    ("save", "by_joblib"),
    [
        (lambda model, path: path.write_bytes(pickle.dumps(model, 2)), False),
        (lambda model, path: path.write_bytes(pickle.dumps(model, 5)), False),
        (lambda model, path: path.write_bytes(pickle.dumps(model, 0)), True),
        (joblib.dump, True),
        (lambda model, path: joblib.dump(model, path, protocol=2), True),
        (lambda model, path: joblib.dump(model, path, compress=3), True),
    ],
)
def test_only_files_that_need_joblib_are_left_to_it(save, by_joblib, tmp_path):
    save(MODEL, path := tmp_path / "model.joblib")
    assert needs_joblib(path) == by_joblib
    assert np.array_equal(load_model(tmp_path).decision_function(X), MODEL.decision_function(X))


def contents_of(archive):
    with tarfile.open(archive) as members:
        return {member.name: members.extractfile(member).read() for member in members}


def test_a_folder_with_a_fitted_step_beside_the_model_asks(tmp_path):
    joblib.dump(MODEL, tmp_path / "model.joblib")
    joblib.dump(MaxAbsScaler().fit(X), tmp_path / "scaler.joblib")
    command = f"transform {tmp_path}/model.joblib INPUT OUTPUT --before {tmp_path}/scaler.joblib\n"
    for opener in (describe, load_model):
        with pytest.raises(ModelError, match=r"scaler.joblib \(MaxAbsScaler\)") as refusal:
            opener(tmp_path)
        assert command in str(refusal.value)


def test_only_what_the_model_may_need_is_packaged(tmp_path, caplog):
    caplog.set_level("INFO", "sparsewire")
    folder, archive = model_folder(tmp_path / "given", MODEL), tmp_path / "model.tar.gz"
    for name in (".env.local", ".netrc", "customers.csv", "rates.csv", "words.txt", "../secret"):
        (folder / name).write_text("private")
    for name, target in {"out": "../secret", "up": "..", "login": ".netrc", "no": "no"}.items():
        (folder / name).symlink_to(target)
    package(folder, archive, load=False)
    assert set(contents_of(archive)) == {"model.joblib", MANIFEST}
    assert "names them: customers.csv, rates.csv, words.txt" in caplog.text

    (tmp_path / "inference.py").write_text("def model_fn(folder): open(folder + '/rates.csv')")
    package(folder, archive, code=tmp_path / "inference.py", overwrite=True)
    others = {"code/inference.py", "rates.csv", "words.txt"}
    assert set(contents_of(archive)) == {"model.joblib", MANIFEST, *others}
    assert "may need them: rates.csv, words.txt" in caplog.text

    (folder / "scaler.pkl").symlink_to("../secret")
    with pytest.raises(ModelError, match=r"scaler\.pkl is a link that leads outside"):
        describe(folder)


def test_credentials_in_requirements_are_stored_nowhere(tmp_path):
    folder = model_folder(tmp_path / "given", MODEL, script="")
    (folder / "code").mkdir(exist_ok=True)
    (folder / "code" / "requirements.txt").write_text("a @ https://example.org/a.whl?sig=TOKEN\n")
    index, by_variable = "-i https://me:TOKEN@example.org/simple", "-f https://me:${T}@example.org"
    (tmp_path / "pip.txt").write_text(f"{index}\n{by_variable}\n")
    info = package(folder, tmp_path / "out.tar.gz", requirements=tmp_path / "pip.txt", load=False)
    bare = ("-i https://example.org/simple", by_variable, "a @ https://example.org/a.whl")
    assert info.extra_requirements == bare and info.credentials[bare[0]] == index
    assert "TOKEN" not in repr([info, contents_of(tmp_path / "out.tar.gz")])


def test_the_copy_of_a_killed_package_command_is_removed_by_the_next(tmp_path, monkeypatch):
    folder, temporary = model_folder(tmp_path / "given", MODEL), tmp_path / "tmp"
    temporary.mkdir()
    script = (
        "import os, sys; from sparsewire.model import archive\n"
        "archive.pack = lambda *_, **__: os.kill(os.getpid(), 9)\n"
        "archive.package(*sys.argv[1:], load=False)"
    )
    command = [sys.executable, "-c", script, folder, tmp_path / "out.tar.gz"]
    subprocess.run(command, env={**os.environ, "TMPDIR": str(temporary)}, check=False)
    [copy] = temporary.glob("*/model.joblib")
    os.utime(copy.parent, (0, 0))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    package(folder, tmp_path / "out.tar.gz", load=False)
    assert not list(temporary.iterdir())


def test_any_library_of_a_manifest_without_probes_must_match(tmp_path):
    write_manifest(model_folder(tmp_path, MODEL), ModelInfo(versions={"pandas": "0.9.1"}), None)
    with pytest.raises(ModelError, match=r"pandas 0\.9\.1, but this is \d"):
        load_model(tmp_path)


@pytest.mark.peers
def test_a_pickle_of_another_xgboost_is_refused(tmp_path):
    import xgboost

    saved = pickle.dumps(xgboost.XGBRegressor(n_estimators=1).fit(X, np.arange(X.shape[0])))
    (path := tmp_path / "model.pkl").write_bytes(saved)
    assert read_traces(path).versions["xgboost"] == xgboost.__version__
    mark = b"version[#L" + bytes(7) + b"\x03i"
    path.write_bytes(saved.replace(mark + bytes([int(xgboost.__version__[0])]), mark + b"\x09"))
    assert describe(path).versions["xgboost"].startswith("9.")
    with pytest.raises(ModelError, match=rf"xgboost 9\..*but this is {xgboost.__version__}"):
        load_model(tmp_path)
