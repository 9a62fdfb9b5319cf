"""Jobs on text in Parquet: the whole command, a second worker, and the client before a launch.

SageMaker is moto here, which only records a job, so the client is timed up to the launch.
"""

import io
import logging
import os
import statistics
import subprocess
import sys
import time

import joblib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from botocore.client import BaseClient
from moto.server import ThreadedMotoServer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import sparsewire as sw
from benchmarks.commands import growth
from benchmarks.matrices import fitted
from benchmarks.texts import make_documents
from benchmarks.timing import Result, assert_equal, compare, seconds
from sparsewire import storage
from sparsewire.model.archive import package
from sparsewire.workload import COLUMNS, ROWS
from support.common import command
from support.service import ROLE, push_image

DOCUMENTS, FILES, DISTINCT = 500_000, 3_000, 50_000
GROUP_ROWS = 5_000

BY_HAND = """
import sys, joblib, numpy as np, pandas as pd
model, frame = joblib.load(sys.argv[1]), pd.read_parquet(sys.argv[2])
if (workers := int(sys.argv[4])) == 1:
    labels = model.predict(frame["text"])
else:
    parts = np.array_split(frame["text"].to_numpy(), workers)
    labels = np.concatenate(joblib.Parallel(workers)(map(joblib.delayed(model.predict), parts)))
frame[["id"]].assign(predicted_label=labels).to_parquet(sys.argv[3])
"""


def run(X, folder, rounds):
    scale = X.shape[0] / ROWS
    count = round(DOCUMENTS * scale)
    training, texts = make_documents(10_000, seed=1), make_documents(min(count, DISTINCT), seed=2)
    words = TfidfVectorizer(ngram_range=(1, 2), max_features=COLUMNS).fit(training)
    model = make_pipeline(words, fitted(words.transform(training[:2000]), 20))
    joblib.dump(model, model_file := folder / "model.joblib")
    for name, rows in (("tenth", count // 10), ("once", count), ("tenfold", count * 10)):
        write_table(folder / f"{name}.parquet", texts, rows)
    out = folder / "out.parquet"

    def transform(name, *flags):
        data = folder / f"{name}.parquet"
        return command("transform", model_file, data, out, "--id-column=id", "--overwrite", *flags)

    def answers_of(arguments):
        subprocess.run(arguments, check=True, capture_output=True)
        return pq.read_table(out, columns=["id", "predicted_label"]).replace_schema_metadata()

    by_hand = [sys.executable, "-c", BY_HAND, model_file, folder / "once.parquet", out]
    for workers, peer, target in ((1, "a pandas script", 10), (2, "that script on joblib", None)):
        yield compare(
            f"transform, {count:,} documents, Parquet to Parquet",
            lambda: answers_of(transform("once")),
            peer,
            lambda: answers_of([*by_hand, str(workers)]),  # noqa: B023
            check=assert_equal,
            rounds=rounds,
            target=target,
        )

    def time_on(workers):
        arguments = transform("tenfold", "--env", f"SAGEMAKER_MODEL_SERVER_WORKERS={workers}")
        return statistics.median(seconds(lambda: answers_of(arguments)) for _ in range(rounds))

    alone = time_on(1)
    yield Result("One file on two workers", "one worker", time_on(2), alone, 1.7)
    sizes = {"once": "tenth", "tenfold": "once"}
    yield from growth("transform of text", lambda name: transform(sizes[name]), rounds)
    yield from before_launch(model, folder, texts, max(2, round(FILES * scale)), rounds)
    rate = (folder / "tenfold.parquet").stat().st_size / alone
    minutes = 1e12 / rate / (20 * 48) / 60
    print(
        f"\nOne core scored {rate / 1e6:.1f} MB of Parquet a second. As an estimate, not a "
        f"measurement: a terabyte on 20 instances of 48 cores takes {minutes:.1f} min.\n"
    )


def write_table(path, texts, count):
    """The texts, repeated as need be. No row group repeats one, so no dictionary shrinks them."""
    column = pa.array(texts)
    with pq.ParquetWriter(path, pa.schema({"id": pa.int64(), "text": pa.string()})) as writer:
        for start in range(0, count, step := min(GROUP_ROWS, len(texts))):
            ids = np.arange(start, min(count, start + step))
            writer.write_table(pa.table({"id": ids, "text": column.take(ids % len(texts))}))


def before_launch(model, folder, texts, files, rounds):
    logging.getLogger("werkzeug").disabled = True  # moto has no quotas, and says so at length
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    os.environ["AWS_ENDPOINT_URL"] = "http://{}:{}".format(*server.get_host_and_port())
    storage.aws.client("s3").create_bucket(Bucket="benchmark")
    on = sw.SageMaker(ROLE, push_image(), "s3://benchmark/work", instance_count=2)
    package(model, archive := folder / "model.tar.gz")
    write_table(small := io.BytesIO(), texts, 100)
    # moto goes through a whole object for each range, so the data grows by files of one size.
    tenth = (folder / "tenth.parquet").read_bytes()
    inputs = {"once": [tenth] * 2, "tenfold": [tenth] * 20, "many": [small.getvalue()] * files}
    found = {}
    for name, bodies in inputs.items():
        for number, body in enumerate(bodies):
            storage.write_bytes(f"s3://benchmark/{name}/{number}.parquet", body, overwrite=True)
        runs = [submit(archive, f"s3://benchmark/{name}/", on) for _ in range(rounds)]
        found[name] = list(map(statistics.median, zip(*runs, strict=True)))
    server.stop()
    work = "The client before launch, ten times the data"
    yield Result(work, "once", found["tenfold"][0], found["once"][0], 1 / 1.5)
    yield Result(work, "once", found["tenfold"][1], found["once"][1], 1 / 1.5, "MB")
    work = f"The client before launch, {files:,} files"
    yield Result(work, "2 files", found["many"][0], found["once"][0])
    yield Result(work, "32 MB and 64 KB a file", found["many"][1], 32 + 0.064 * files, 1, "MB")


def submit(archive, data, on):
    """The seconds up to the launch, and the MB that were asked of S3."""
    sizes, make_call = [], BaseClient._make_api_call

    def counted(self, operation, request):
        reply = make_call(self, operation, request)
        sizes.append(reply["ContentLength"] if operation == "GetObject" else 0)
        return reply

    BaseClient._make_api_call, started = counted, time.perf_counter()
    try:
        sw.submit(archive, data, id_column="id", on=on)
    finally:
        BaseClient._make_api_call = make_call
    return time.perf_counter() - started, sum(sizes) / 1e6
