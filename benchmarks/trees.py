"""Tree models through sw.load, beside their own libraries, on one core."""

import os
from functools import partial
from importlib.util import find_spec
from pydoc_data.topics import topics

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from xgboost import DMatrix, XGBClassifier

import sparsewire as sw
from benchmarks.texts import make_documents
from benchmarks.timing import compare
from sparsewire.model.kernels.trees import kernel
from sparsewire.model.kernels.trees.contributions import Contributions
from support.kernels import assert_same_bits

TRAINING_ROWS = 2000


def run(X, folder, rounds):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rounds = min(rounds, 2)  # the libraries are slow, and the cases many
    for work, model, training, rows, target in list_cases(X):
        model.fit(*training)
        yield beside_library(work, model, rows, rounds, target)
        if isinstance(model, LGBMClassifier) and isinstance(rows, np.ndarray):
            yield from beside_compilers(work, model, rows, folder, rounds)
        if "30 dense" in work:
            yield beside_contributions(work, model, rows[:64], rounds)


def list_cases(X):
    count = min(X.shape[0], 3072)
    documents = make_documents(TRAINING_ROWS + count, seed=1)
    words = TfidfVectorizer(min_df=5).fit(documents[:TRAINING_ROWS]).transform(documents)
    made_up = with_labels(words[:TRAINING_ROWS]), words[TRAINING_ROWS:]
    yield "LightGBM, 300 trees, TF-IDF rows", lightgbm(), *made_up, 15
    yield "LightGBM, 300 trees, Python's manual", lightgbm(), *read_manual(count), 15
    forest = partial(RandomForestClassifier, random_state=0)
    yield "RandomForest, full depth, TF-IDF rows", forest(), *made_up, 4
    yield "RandomForest, full depth, Python's manual", forest(), *read_manual(count), 4
    xgboost = XGBClassifier(tree_method="exact", colsample_bytree=0.05, n_jobs=1)  # quick to fit
    yield f"XGBoost, {X.shape[1]:,} sparse columns", xgboost, with_labels(X[:1000]), X[:count], 25

    table = np.random.default_rng(0).normal(size=(TRAINING_ROWS + 3 * count, 30))
    dense = with_labels(table[:TRAINING_ROWS]), table[TRAINING_ROWS:]
    yield "LightGBM, 300 trees, 30 dense columns", lightgbm(), *dense, None
    cells, diagnoses = load_breast_cancer(return_X_y=True)
    cases = cells[np.random.default_rng(0).integers(len(cells), size=3 * count)]
    yield "LightGBM, the breast cancer table", lightgbm(), (cells, diagnoses), cases, None
    yield "XGBoost, 30 dense columns", XGBClassifier(n_jobs=1), *dense, None
    yield "HistGradientBoosting, the same", HistGradientBoostingClassifier(), *dense, None
    yield "RandomForest, full depth, the same", forest(), *dense, None


def lightgbm():
    return LGBMClassifier(
        n_estimators=300, min_child_samples=5, colsample_bytree=0.2, n_jobs=1, verbose=-1
    )


def with_labels(X):
    random = np.random.default_rng(0)
    scores = X @ random.normal(size=X.shape[1])
    noisy = scores + random.normal(0, scores.std() / 2, len(scores))
    return X, (noisy > np.median(scores)).astype(int)


def read_manual(count):
    """Which half of the manual is a paragraph from? Those that are scored were not trained on."""
    prose = list(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    rows = TfidfVectorizer().fit(prose[::2]).transform(prose)
    late = np.arange(len(prose)) > len(prose) // 2
    unseen = np.random.default_rng(0).choice(np.arange(1, len(prose), 2), count)
    return (rows[::2], late[::2]), rows[unseen]


def beside_library(work, model, rows, rounds, target):
    loaded = sw.load(model)
    return compare(
        work,
        lambda: loaded.predict_proba(rows),
        "predict_proba",
        lambda: model.predict_proba(rows),
        check=assert_same_bits,
        rounds=rounds,
        target=target,
    )


def beside_contributions(work, model, rows, rounds):
    contributions, numbers = Contributions(model), kernel.read(model, rows)

    def theirs():
        if isinstance(model, LGBMClassifier):
            return model.predict(rows, pred_contrib=True)
        return model.get_booster().predict(DMatrix(rows), pred_contribs=True)

    return compare(
        f"{work}: TreeSHAP",
        lambda: np.vstack(list(contributions(numbers, 0))),
        "its own contributions",
        theirs,
        check=lambda ours, own: np.testing.assert_allclose(ours, own[:, :-1], atol=1e-4),
        rounds=rounds,
        target=1,
    )


def beside_compilers(work, model, rows, folder, rounds):
    """lleaves needs llvmlite 0.43, and takes a while to compile. It is measured if installed."""
    loaded = sw.load(model)
    peers = [("onnxruntime", with_onnxruntime(model, rows.astype(np.float32)), None)]
    if find_spec("lleaves"):
        peers.append(("lleaves", with_lleaves(model, rows, folder), 2))
    for peer, predict, target in peers:
        yield compare(
            work,
            lambda: loaded.predict_proba(rows)[:, 1],
            peer,
            predict,
            check=lambda ours, theirs: np.testing.assert_array_less(
                np.median(abs(ours - theirs)), 1e-5
            ),
            rounds=rounds,
            target=target,
        )


def with_lleaves(model, rows, folder):
    import lleaves

    model.booster_.save_model(folder / "model.txt")
    compiled = lleaves.Model(str(folder / "model.txt"))
    compiled.compile()
    return lambda: compiled.predict(rows, n_jobs=1)


def with_onnxruntime(model, rows):
    import onnxruntime
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    types = [("rows", FloatTensorType([None, rows.shape[1]]))]
    graph = convert_lightgbm(model, initial_types=types, zipmap=False)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), settings)
    return lambda: session.run(["probabilities"], {"rows": rows})[0][:, 1]
