"""The main job, start to finish, on made-up data: what `sparsewire demo` runs."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import joblib
import numpy as np
import pyarrow as pa
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sparsewire.data.write.writer import write
from sparsewire.errors import JobError
from sparsewire.jobs.api import transform
from sparsewire.workload import bag_of_words

TRAINING_ROWS = 5_000
FILES = {"RecordIO-protobuf": "input.rec", "TFRecord": "input.tfrecord"}
TICKETS = 20_000
TOPICS = {
    "billing": "invoice charged refund card payment twice receipt",
    "delivery": "parcel late courier tracking address arrived missing",
    "account": "password login locked email reset profile code",
    "product": "broken size colour manual battery faulty screen",
}
COMMON_WORDS = "my the order please help today again still is not was thanks"

ON_SAGEMAKER = """
To run the same job on SageMaker, with your own model and data:

  sparsewire transform model.joblib input.rec predictions.csv \\
      --sagemaker --role arn:aws:iam::ACCOUNT:role/ROLE --instances 4"""


def run_demo(rows: int, say: Callable[[str], None]) -> None:
    X = bag_of_words(rows)
    sparse_mb = (X.data.nbytes + X.indices.nbytes + X.indptr.nbytes) / 1e6
    dense_gb = X.shape[0] * X.shape[1] * 8 / 1e9
    say(
        f"Made a {X.shape[0]:,} x {X.shape[1]:,} matrix with {X.nnz:,} non-zeros: "
        f"{sparse_mb:,.0f} MB, or {dense_gb:,.0f} GB if it were dense."
    )
    sample = X[:TRAINING_ROWS]
    model = _fit_model(sample)
    expected = model.predict(X)
    say(f"Fitted a LinearSVC on its first {sample.shape[0]:,} rows.")

    with TemporaryDirectory(prefix="sparsewire-demo-") as folder:
        model_file = Path(folder, "model.joblib")
        joblib.dump(model, model_file)
        for title, name in FILES.items():
            say(f"\n{title}")
            path = Path(folder, name)
            started = time.perf_counter()
            write(X, path)
            say(f"  Wrote {path.stat().st_size / 1e6:,.0f} MB {_as_rate(rows, started)}.")
            started = time.perf_counter()
            labels = transform(model_file, path).labels
            say(f"  Started the server and scored the file over HTTP {_as_rate(rows, started)}.")
            if not np.array_equal(labels, expected):
                raise JobError("the job's answers are not model.predict's. Please report this.")
            say(f"  All {rows:,} predictions equal model.predict(X).")
    say(ON_SAGEMAKER)
    _sort_tickets(min(rows, TICKETS), say)


def _sort_tickets(rows: int, say: Callable[[str], None]) -> None:
    say(f"\nText works the same way. Here are {rows:,} made-up support tickets, sorted by topic:")
    texts, topics = _make_tickets(rows + TRAINING_ROWS)
    model = make_pipeline(TfidfVectorizer(), MultinomialNB()).fit(texts[rows:], topics[rows:])
    given = [None if row % 4000 == 7 else text for row, text in enumerate(texts[:rows])]
    ids = [f"T{row:05d}" for row in range(rows)]
    report = Path(mkdtemp(prefix="sparsewire-demo-"), "report.html")
    found = transform(
        model,
        pa.table({"ticket": ids, "text": given, "topic": topics[:rows]}),
        text_column="text",
        id_column="ticket",
        label_column="topic",
        method=["predict", "predict_proba"],
        explain=2,
        on_error="mark",
        report=report,
    )
    surest = int(found.scores.max(axis=1).argmax())
    why = " and ".join(repr(each["feature"]) for each in (found.reasons or [])[surest])
    say(f"{texts[surest]!r} is about {found.labels[surest]}, because of {why}.")
    say(f"\nOpen the report in a browser: {report.as_uri()}")


def _make_tickets(rows: int) -> tuple[list[str], list[str]]:
    """Mostly common words, some of the ticket's own topic, and a few of any topic."""
    random = np.random.default_rng(0)
    words = np.array([each.split() for each in TOPICS.values()])
    topics = random.choice(len(words), rows, p=[0.4, 0.3, 0.2, 0.1])
    own = words[topics[:, None], random.integers(words.shape[1], size=(rows, 8))]
    others = (random.choice(each, (rows, 8)) for each in (COMMON_WORDS.split(), words.ravel()))
    chosen = random.choice(3, (rows, 8), p=[0.4, 0.45, 0.15]).choose([own, *others])
    return list(map(" ".join, chosen.tolist())), np.array(list(TOPICS))[topics].tolist()


def _fit_model(sample: Any) -> Any:
    """A model of an arbitrary linear rule, which splits the rows about evenly."""
    rule = sample @ np.random.default_rng(0).normal(size=sample.shape[1])
    return LinearSVC(dual=True, max_iter=5000, random_state=0).fit(sample, rule > np.median(rule))


def _as_rate(rows: int, started: float) -> str:
    seconds = time.perf_counter() - started
    return f"in {seconds:.2f} s ({rows / seconds:,.0f} rows/s)"
