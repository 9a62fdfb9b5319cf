"""Whole pipelines through sw.load, beside scikit-learn and onnxruntime, on one core."""

import os
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import sparsewire as sw
from benchmarks.matrices import fitted
from benchmarks.texts import make_categories, make_documents, make_table
from benchmarks.timing import compare
from sparsewire.batch.rows import as_rows
from sparsewire.model.startup import start_scorer
from sparsewire.workload import COLUMNS
from support.kernels import assert_same_bits

# ONNX has no sparse rows. Each is 740 kB, so it gets few, in small batches.
ONNX_ROWS, ONNX_BATCH = 512, 16


def run(X, folder, rounds):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    count = X.shape[0] // 10
    training, texts = make_documents(min(count, 10_000), seed=1), make_documents(count, seed=2)
    words = TfidfVectorizer(ngram_range=(1, 2), max_features=COLUMNS).fit(training)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), max_features=COLUMNS)
    hashing = HashingVectorizer(ngram_range=(1, 2), n_features=COLUMNS)
    yield vectorize("TF-IDF of word 1-2 grams", words, texts, rounds, 18)
    yield vectorize("The same, from a list", words, texts, rounds, container=list)
    prose = "\n\n".join(topics.values()).split("\n\n")
    real = TfidfVectorizer(ngram_range=(1, 2)).fit(prose[::2])
    yield vectorize("The same, on Python's manual", real, prose, rounds)
    some = texts[: count // 4]
    yield vectorize("TF-IDF of char_wb 2-5 grams", letters.fit(training[:5000]), some, rounds, 15)
    yield vectorize("Hashing of word 1-2 grams", hashing, texts, rounds, 10)
    for name, step in (("Word TF-IDF", words), ("char_wb TF-IDF", letters), ("Hashing", hashing)):
        model = make_pipeline(step, fitted(step.transform(training[:2000]), 20))
        yield from classify_texts(f"{name} into 20 classes", model, some, rounds)
    yield from one_hot(X.shape[0], rounds)
    yield top_tags(X[: X.shape[0] // 5].astype(np.float64), rounds)


def vectorize(work, step, texts, rounds, target=None, container=pa.array):
    loaded, given = sw.load(step), container(texts)
    return compare(
        work,
        lambda: loaded.transform(given),
        type(step).__name__,
        lambda: step.transform(texts),
        check=assert_same_bits,
        rounds=rounds,
        target=target,
    )


def classify_texts(work, model, texts, rounds):
    loaded, column = sw.load(model), pa.array(texts)
    yield compare(
        work,
        lambda: loaded.predict(column),
        "pipeline.predict",
        lambda: model.predict(texts),
        check=assert_same_bits,
        rounds=rounds,
    )
    inputs = {"text": np.array(texts[:ONNX_ROWS], object)[:, None]}
    options = {TfidfVectorizer: {"locale": "C.UTF-8"}}
    yield from beside_onnx(work, model, loaded, column[:ONNX_ROWS], inputs, options, rounds)


def one_hot(rows, rounds):
    categories, work = make_categories(), "Eight string columns, one-hot, binary"
    table = make_table(categories, rows, seed=1)
    frame = table.to_pandas().astype(object)  # which scikit-learn reads fastest
    encoder = OneHotEncoder(categories=list(categories.values()), handle_unknown="ignore")
    model = make_pipeline(encoder, fitted(encoder.fit_transform(frame[:2000]), 2))
    loaded = sw.load(model)
    yield compare(
        work,
        lambda: loaded.predict(table.to_pandas(types_mapper=pd.ArrowDtype)),
        "pipeline.predict",
        lambda: model.predict(frame),
        check=assert_same_bits,
        rounds=rounds,
        target=10,
    )
    inputs = {name: frame[[name]][:ONNX_ROWS].to_numpy() for name in frame}
    yield from beside_onnx(work, model, loaded, table[:ONNX_ROWS], inputs, {}, rounds)


def beside_onnx(work, model, loaded, given, inputs, options, rounds):
    types = [(name, StringTensorType([None, 1])) for name in inputs]
    try:
        graph = convert_sklearn(model, initial_types=types, options={LinearSVC: {}, **options})
    except (NotImplementedError, RuntimeError) as error:
        print(f"| {work} | skl2onnx does not convert it: {type(error).__name__} | | | | |")
        return
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), settings)

    def predict():
        batches = (
            {name: cells[start : start + ONNX_BATCH] for name, cells in inputs.items()}
            for start in range(0, len(given), ONNX_BATCH)
        )
        return np.concatenate([session.run(["label"], batch)[0] for batch in batches])

    differing = (predict() != loaded.predict(given)).sum()
    verdict = f"{differing} of {len(given)} labels differ" if differing else "the labels agree"
    yield compare(
        work,
        lambda: loaded.predict(given),
        f"onnxruntime ({verdict})",
        predict,
        check=lambda ours, theirs: np.testing.assert_equal(ours.shape, theirs.shape),
        rounds=rounds,
    )


def top_tags(X, rounds):
    sample = X[:2000]
    model = OneVsRestClassifier(LinearSVC(dual=True, tol=0.1, random_state=0))
    model.fit(sample, np.arange(sample.shape[0]) % 200)
    scorer, rows = start_scorer(model, top_k=5, in_child=False), as_rows(X)
    return compare(
        "OneVsRest, 200 tags, top 5",
        lambda: scorer.score(rows).labels,
        "decision_function and argsort",
        lambda: model.classes_[np.argsort(-model.decision_function(X), axis=1)[:, :5]],
        check=assert_same_bits,
        rounds=rounds,
        target=4,
    )
