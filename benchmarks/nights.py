"""A night that adds one file of documents to a table, by the whole command."""

import itertools
import subprocess
import sys

import joblib
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from benchmarks.matrices import fitted
from benchmarks.texts import make_documents
from benchmarks.timing import assert_equal, compare
from sparsewire.workload import COLUMNS, ROWS
from support.common import command

NEW_DOCUMENTS, OLD_FILES = 100_000, 1_000

# The least that a team would write. It knows files by name alone, and a kill leaves half a part.
BY_HAND = """
import os, sys, joblib, pandas as pd
model, source, target = joblib.load(sys.argv[1]), *sys.argv[2:]
os.makedirs(target, exist_ok=True)
for name in set(os.listdir(source)) - set(os.listdir(target)):
    frame = pd.read_parquet(f"{source}/{name}")
    answers = frame[["id"]].assign(predicted_label=model.predict(frame["text"]))
    answers.to_parquet(f"{target}/{name}")
"""


def run(X, folder, rounds):
    scale = X.shape[0] / ROWS
    count, old = round(NEW_DOCUMENTS * scale), round(OLD_FILES * scale)
    training, texts = make_documents(10_000, seed=1), make_documents(count, seed=2)
    words = TfidfVectorizer(ngram_range=(1, 2), max_features=COLUMNS).fit(training)
    model = make_pipeline(words, fitted(words.transform(training[:2000]), 20))
    joblib.dump(model, model_file := folder / "model.joblib")
    rows = pa.table({"id": range(count), "text": texts})
    pq.write_table(rows, new := folder / "new.parquet")

    def start_nights(name, files, by_hand=False):
        """Scores a table of so many small files, and gives a function that runs its next night."""
        source, target, days = folder / name, folder / f"{name}-scores", itertools.count()
        source.mkdir()
        for number in range(files):
            pq.write_table(rows[:10], source / f"old-{number}.parquet")
        arguments = [sys.executable, "-c", BY_HAND, model_file, source, target]
        if not by_hand:
            flags = ["--id-column=id", "--incremental=mirror"]
            arguments = command("transform", model_file, source, target, *flags)
        subprocess.run(arguments, check=True, capture_output=True)

        def night():
            (source / f"new-{next(days)}.parquet").hardlink_to(new)
            subprocess.run(arguments, check=True, capture_output=True)
            return target

        return night

    def same_new_answers(*targets):
        parts = (sorted(target.glob("*new-0.*")) for target in targets)
        assert_equal(*(pq.read_table(each).to_pydict() for each in parts))

    ours, work = start_nights("ours", old), f"A night of {count:,} documents, after {old:,} files"
    for peer, theirs, target in (
        ("a pandas script", start_nights("theirs", old, by_hand=True), None),
        ("after one file", start_nights("young", 1), 1 / 1.5),
    ):
        yield compare(
            work, ours, peer, theirs, check=same_new_answers, rounds=rounds, target=target
        )
