"""Impute, scale and one-hot into boosted trees: the whole command, and sw.load on one core."""

import os
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from lightgbm import LGBMClassifier
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.beside import beside
from benchmarks.timing import Result, seconds
from sparsewire.workload import ROWS
from support.common import command

COMMAND_ROWS, DISTINCT_ROWS, TRAINING_ROWS, TREES = 5_000_000, 250_000, 10_000, 100
NUMBERS, CATEGORIES = 8, (2, 5, 12, 20)

BY_HAND = """
import sys, joblib, pandas as pd
model, frame = joblib.load(sys.argv[1]), pd.read_parquet(sys.argv[2])
scores = model.predict_proba(frame)
frame[["id"]].assign(score_0=scores[:, 0], score_1=scores[:, 1]).to_parquet(sys.argv[3])
"""


def make_customers(rows, seed):
    """Numbers and strings, a twentieth of them missing, and a label that depends on most."""
    random, columns = np.random.default_rng(seed), {}
    score = random.normal(size=rows)
    for n in range(NUMBERS):
        values = random.normal(size=rows)
        score += np.sin(values * (1 + n % 3))
        columns[f"amount{n}"] = (100 * np.exp(values)).round(2)
    for n, count in enumerate(CATEGORIES):
        codes = random.integers(count, size=rows)
        score += np.cos(codes + n)
        columns[f"kind{n}"] = np.array([f"category {code}" for code in range(count)])[codes]
    frame = pd.DataFrame(columns)
    return frame.mask(random.random(frame.shape) < 0.05), (score > 0).astype(int)


def make_tumours(rows, seed):
    """Rows drawn from scikit-learn's breast cancer table, with four columns cut into grades."""
    frame, y = load_breast_cancer(return_X_y=True, as_frame=True)
    for name in frame.columns[:4]:
        frame[name] = pd.qcut(frame[name], 5, list("ABCDE")).astype(str)
    chosen = np.random.default_rng(seed).integers(len(frame), size=rows)
    return frame.iloc[chosen].reset_index(drop=True), y.to_numpy()[chosen]


def fit(last, frame, y):
    numbers = list(frame.select_dtypes("number"))
    encoder = OneHotEncoder(handle_unknown="ignore")
    branches = [
        ("numbers", make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        (
            "strings",
            make_pipeline(SimpleImputer(strategy="most_frequent"), encoder),
            [name for name in frame if name not in numbers],
        ),
    ]
    dense = isinstance(last, HistGradientBoostingClassifier)
    columns = ColumnTransformer(branches, sparse_threshold=0 if dense else 0.3)
    return make_pipeline(columns, last).fit(frame, y)


def lightgbm():
    return LGBMClassifier(n_estimators=TREES, verbose=-1)


def run(X, folder, rounds):
    yield whole_command(round(COMMAND_ROWS * X.shape[0] / ROWS), folder)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with threadpool_limits(1):
        yield from in_process(max(100, X.shape[0] // 8), rounds)


def in_process(rows, rounds):
    for data, make in (("generated", make_customers), ("real", make_tumours)):
        training, frame = make(TRAINING_ROWS, 1), make(rows, 2)[0]
        for name, last, target in (
            ("LightGBM", lightgbm().set_params(n_jobs=1), 8),
            ("HistGradientBoosting", HistGradientBoostingClassifier(early_stopping=False), 8),
            ("LogisticRegression", LogisticRegression(), None),
        ):
            work = f"Impute, scale and one-hot into {name}, {data} table"
            yield beside(work, fit(last, *training), "predict_proba", frame, rounds, target)
    records = make_customers(rows // 4, 2)[0].dropna().to_dict("records")
    for step in (DictVectorizer().fit(records), FeatureHasher()):
        yield beside(f"{type(step).__name__}, 12 keys", step, "transform", records, rounds)


def write_job(rows, folder):
    """The model's file, and a Parquet file in which the same rows repeat with new ids."""
    joblib.dump(
        fit(lightgbm(), *make_customers(TRAINING_ROWS, 1)), model := folder / "model.joblib"
    )
    some = pa.table(make_customers(min(rows, DISTINCT_ROWS), 2)[0])
    table = pa.concat_tables([some] * -(-rows // len(some)))[:rows]
    table = table.append_column("id", [np.arange(rows)]).replace_schema_metadata()
    pq.write_table(table, data := folder / "table.parquet", len(some))
    return model, data


def whole_command(rows, folder):
    """Each side runs once, as the script takes long."""
    model, data = write_job(rows, folder)
    ours, theirs = folder / "ours.parquet", folder / "theirs.parquet"
    commands = (
        command("transform", model, data, ours, "--id-column=id", "--method=predict_proba"),
        [sys.executable, "-c", BY_HAND, model, data, theirs],
    )
    times = [
        seconds(lambda: subprocess.run(each, check=True, capture_output=True))  # noqa: B023
        for each in commands
    ]
    expected = pq.read_table(theirs).replace_schema_metadata()
    assert pq.read_table(ours, columns=expected.column_names).columns == expected.columns
    return Result(f"transform, {rows:,} table rows into LightGBM", "a pandas script", *times, 4)
