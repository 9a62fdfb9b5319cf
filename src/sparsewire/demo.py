"""The main job, start to finish, on made-up data: what `sparsewire demo` runs."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
from sklearn.svm import LinearSVC

from sparsewire.data.write import write
from sparsewire.errors import JobError
from sparsewire.jobs.api import transform
from sparsewire.workload import bag_of_words

TRAINING_ROWS = 5_000
FILES = {"RecordIO-protobuf": "input.rec", "TFRecord": "input.tfrecord"}

ON_SAGEMAKER = """
To run the same job on SageMaker, with your own model and data:

  sparsewire image push model.joblib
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
    model = _fitted(sample)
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
            say(f"  Wrote {path.stat().st_size / 1e6:,.0f} MB {_rate(rows, started)}.")
            started = time.perf_counter()
            labels = transform(model_file, path).labels
            say(f"  Started the server and scored the file over HTTP {_rate(rows, started)}.")
            if not np.array_equal(labels, expected):
                raise JobError("the job's answers are not model.predict's. Please report this.")
            say(f"  All {rows:,} predictions equal model.predict(X).")
    say(ON_SAGEMAKER)


def _fitted(sample: Any) -> Any:
    """A model of an arbitrary linear rule, which splits the rows about evenly."""
    rule = sample @ np.random.default_rng(0).normal(size=sample.shape[1])
    return LinearSVC(dual=True, max_iter=5000, random_state=0).fit(sample, rule > np.median(rule))


def _rate(rows: int, started: float) -> str:
    seconds = time.perf_counter() - started
    return f"in {seconds:.2f} s ({rows / seconds:,.0f} rows/s)"
