"""Text behind a user's function, nearest names and a linear SVC, through sw.load, on one core."""

import os
import re
from pydoc_data.topics import topics

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sp_matmul_rs import sp_matmul_topn

import sparsewire as sw
from benchmarks.beside import beside
from benchmarks.texts import make_documents, make_names
from benchmarks.timing import compare
from support.kernels import assert_same_bits

NAMES, NEAREST = 60_000, 5
FUNCTIONS = {
    "preprocessor": (lambda text: text.lower().replace("<br />", " "), 8),
    "tokenizer": (lambda text: text.split(), 3.5),
}


def run(X, folder, rounds):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    count, manual = min(X.shape[0] // 10, 4000), "\n\n".join(topics.values())
    prose = manual.split("\n\n")
    generated = make_documents(count // 2, seed=1), make_documents(count, seed=2)
    for where, texts in (("", generated), (", on Python's manual", (prose[::2], prose))):
        for stage, (function, target) in FUNCTIONS.items():
            words = TfidfVectorizer(ngram_range=(1, 2), **{stage: function})
            work, model = f"Word 1-2 grams behind a `{stage}`{where}", LogisticRegression()
            yield classify(work, words, model, "predict_proba", *texts, rounds, target)
    work, model = "TF-IDF into a linear SVC, on Python's manual", SVC(kernel="linear")
    yield classify(work, TfidfVectorizer(), model, "predict", prose[::3], prose[1::3], rounds)
    names, queries = make_names(min(X.shape[0], NAMES), seed=1), make_names(count // 4, seed=2)
    yield from match(f"Five nearest of {len(names):,} names", names, queries, rounds, 15)
    lines = sorted(set(re.findall(r"\w.{9,}", manual)))
    work = f"Five nearest of {len(lines[1::2]):,} lines of Python's manual"
    yield from match(work, lines[1::2], lines[::2][: count // 4], rounds)


def classify(work, words, last, method, training, texts, rounds, target=None):
    model = make_pipeline(words, last).fit(training, np.arange(len(training)) % 2)
    return beside(work, model, method, texts, rounds, target)


def match(work, names, queries, rounds, target=None):
    """By character 3-grams. Each side vectorizes the queries, and has indexed the names before."""
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    references = letters.fit_transform(names)
    search = NearestNeighbors(n_neighbors=NEAREST, metric="cosine").fit(references)
    loaded, by_column = sw.load(make_pipeline(letters, search)), references.T.tocsr()
    yield compare(
        work,
        lambda: loaded.kneighbors(queries)[0],
        "kneighbors",
        lambda: search.kneighbors(letters.transform(queries))[0],
        check=assert_same_bits,
        rounds=rounds,
        target=target,
    )
    yield compare(
        work,
        lambda: loaded.kneighbors(queries)[0],
        "sp-matmul-rs",
        lambda: sp_matmul_topn(letters.transform(queries), by_column, NEAREST, sort=True),
        check=lambda ours, cosines: np.testing.assert_allclose(
            1 - ours[:, 0], cosines.max(axis=1).toarray().ravel(), atol=1e-12
        ),
        rounds=rounds,
    )
