"""What gathering a job's summary adds to a worker's CPU time, with none of a job's other costs."""

import time

import numpy as np
import pyarrow as pa
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import sparsewire as sw
from benchmarks.matrices import fitted
from benchmarks.texts import make_documents
from benchmarks.timing import Result
from sparsewire.batch.table import Table
from sparsewire.results.replies import RECORDIO
from sparsewire.worker.engine import Engine
from sparsewire.worker.exchange import Exchange
from sparsewire.worker.settings import Settings
from sparsewire.workload import COLUMNS


def run(X, folder, rounds):
    training, texts = make_documents(5000, seed=1), make_documents(X.shape[0] // 10, seed=2)
    words = TfidfVectorizer(ngram_range=(1, 2), max_features=COLUMNS).fit(training)
    model = make_pipeline(words, fitted(words.transform(training[:2000]), 20))
    table = Table(pa.table({"text": texts}), ids=np.arange(len(texts)))

    def score_text(engine):
        engine.encode(engine.score(table), RECORDIO)

    yield overhead("Text into 20 classes", model, score_text, rounds)
    bodies = [sw.encode(X[at : at + 8000], "recordio") for at in range(0, X.shape[0], 8000)]

    def answer_records(engine):
        for body in bodies:
            engine.answer(Exchange(RECORDIO, RECORDIO, body))

    yield overhead("Records into 20 classes", fitted(X[:2000], 20), answer_records, rounds)
    binary, margins = fitted(X[:2000], 2), ("predict", "decision_function")
    yield overhead("Records into 2 classes and a margin", binary, answer_records, rounds, margins)


def overhead(work, model, answer, rounds, method=("predict",)):
    engines = [Engine(model, Settings(statistics=on, method=method)) for on in (True, False)]
    for engine in engines:
        engine.prove()
    pairs = [[cpu_seconds(answer, engine) for engine in engines] for _ in range(15 * rounds)]
    # The difference is smaller than the machine's drift, so each run is set against its neighbour.
    middle = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
    return Result(f"{work}, with a summary", "without", *middle, 1 / 1.05)


def cpu_seconds(answer, engine):
    started = time.process_time()
    answer(engine)
    return time.process_time() - started
