"""Whole commands, start-up included: their time, their memory, and how both grow."""

import contextlib
import statistics
import subprocess
import sys
import time

import joblib
import numpy as np
import psutil
from sklearn.svm import LinearSVC

import sparsewire as sw
from benchmarks.matrices import fitted
from benchmarks.tables import FILES, write_csv_files
from benchmarks.timing import Result, assert_equal, compare
from sparsewire.workload import COLUMNS, ROWS
from support.common import command
from support.server import model_folder, running

BY_HAND = """
import sys, joblib
from support.peers import sdk_decode
labels = joblib.load(sys.argv[1]).predict(sdk_decode(open(sys.argv[2], "rb").read()))
open(sys.argv[3], "w").write("".join(f"{label}\\n" for label in labels.tolist()))
"""


def run(X, folder, rounds):
    model, model_file = fitted(X, 2), folder / "model.joblib"
    joblib.dump(model, model_file)
    out = folder / "out.csv"
    sw.write(X, folder / "once.rec")
    sw.write([X] * 10, folder / "tenfold.rec")

    def transform(name):
        return command("transform", model_file, folder / f"{name}.rec", out, "--overwrite")

    def labels_from(arguments, header):
        subprocess.run(arguments, check=True, capture_output=True)
        return out.read_bytes().split(b"\n", header)[-1]

    by_hand = [sys.executable, "-c", BY_HAND, model_file, folder / "once.rec", out]
    yield compare(
        "sparsewire transform, start to finish",
        lambda: labels_from(transform("once"), header=1),
        "a script on SDK v2's reader",
        lambda: labels_from(by_hand, header=0),
        check=assert_equal,
        rounds=rounds,
    )
    yield from growth("transform", transform, rounds)
    assert_equal(list(map(int, out.read_text().split()[1:])), model.predict(X).tolist() * 10)

    files = write_csv_files(folder / "once", X.shape[0])
    (folder / "tenfold").mkdir()
    for number, file in enumerate(files * 10):
        (folder / "tenfold" / f"{number:04d}.csv").hardlink_to(file)
    store = folder / "out.lmdb"
    yield from growth(
        "convert", lambda name: command("convert", folder / name, store, "--overwrite"), rounds
    )
    assert_equal(sum(map(len, sw.iter_batches(store, 10_000))), X.shape[0] // FILES * FILES * 10)
    yield second_worker(X, folder)


def growth(name, arguments, rounds, memory="VmHWM"):
    runs = [[watch(arguments(size), memory) for size in ("once", "tenfold")] for _ in range(rounds)]
    once, tenfold = (list(map(statistics.median, zip(*side))) for side in zip(*runs))  # noqa: B905
    yield Result(f"{name}, ten times the rows", "once", tenfold[0], once[0], 1 / 11)
    yield Result(f"{name}, ten times the rows", "once", tenfold[1], once[1], 1 / 1.2, "MB")


def watch(arguments, memory):
    """The seconds that a command takes, and the peak memory of its largest process."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError):
            for member in (process, *process.children(recursive=True)):
                with open(f"/proc/{member.pid}/status") as status:
                    marks = [int(line.split()[1]) for line in status if line.startswith(memory)]
                peak = max([peak, *marks])
        time.sleep(0.05)
    assert process.returncode == 0, arguments
    return time.perf_counter() - started, peak * 1024 / 1e6


def second_worker(X, folder):
    """What a second worker adds to the server's proportional set size, once both have scored."""
    classes = max(3, round(500e6 / (8 * COLUMNS) * X.shape[0] / ROWS))
    model = LinearSVC()
    model.coef_ = np.random.default_rng(0).normal(size=(classes, COLUMNS))
    model.intercept_, model.classes_ = np.zeros(classes), np.arange(classes)
    model.n_features_in_ = COLUMNS
    folder, part = model_folder(folder / "large", model), X[:2000]
    body, expected = sw.encode(part), model.predict(part).tolist()
    sizes = []
    for workers in (1, 2):
        with running(folder, SAGEMAKER_MODEL_SERVER_WORKERS=workers) as server:
            for _ in range(20):
                labels = server.post(body, accept="application/json").json()
                assert_equal(labels, expected)
            members = [psutil.Process(server.process.pid), *server.workers()]
            sizes.append(sum(member.memory_full_info().pss for member in members) / 1e6)
    added = max(sizes[1] - sizes[0], 0.1)
    return Result(
        "A second worker", "a copy of the model", added, model.coef_.nbytes / 1e6, 1, "MB"
    )
