"""A model that starts fast and misbehaves on request, and rows whose answers tell their place."""

import os
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import scipy.sparse as sp

import sparsewire as sw

WIDTH = 6
# A row whose last column holds one of these makes the model do something.
WAIT, DIE_ONCE, DIE, KILL_SERVER = 1, 2, 3, 4
# Of two requests in flight, the later can reach a worker first, and hold up the other as it waits.
ONE_AT_A_TIME = {"SAGEMAKER_MAX_CONCURRENT_TRANSFORMS": "1"}

SCRIPT = f"""
import os, pathlib, signal, time
import numpy as np

class Toy:
    n_features_in_ = {WIDTH}

    def __init__(self, signals):
        self.signals = pathlib.Path(signals)

    def predict(self, X):
        X = X.toarray() if hasattr(X, "toarray") else X
        if np.isnan(X).any():
            raise ValueError("Input X contains NaN.")
        if (X[:, 1] == 1).all() and not (self.signals / "go").exists():
            self.misbehave(set(X[:, -1]))
        return (2 * X[:, 0] + OFFSET).astype(np.int32)

    def misbehave(self, orders):
        if {WAIT} in orders:
            (self.signals / "waiting").touch()
            while not (self.signals / "go").exists():
                time.sleep(0.01)
        if {DIE_ONCE} in orders:
            (self.signals / "go").touch()
        if {KILL_SERVER} in orders:
            os.kill(os.getppid(), signal.SIGKILL)
        if orders & {{{DIE_ONCE}, {DIE}, {KILL_SERVER}}}:
            os.kill(os.getpid(), signal.SIGKILL)

def model_fn(folder):
    return Toy(SIGNALS)
"""


def toy_model(folder, *, offset=0, extra=""):
    """A model that needs no scikit-learn. `folder` also takes the files `waiting` and `go`."""
    code = Path(folder, f"toy{offset}", "code")
    code.mkdir(parents=True, exist_ok=True)
    settings = f"SIGNALS = {str(folder)!r}\nOFFSET = {offset}\n"
    (code / "inference.py").write_text(settings + SCRIPT + extra)
    return code.parent


def numbered(count, start=0, orders=None):
    """Rows that hold their own numbers. `orders` maps a row's number to its last column."""
    X = np.zeros((count, WIDTH), np.float32)
    X[:, 0], X[:, 1] = np.arange(start, start + count), 1
    for row, order in (orders or {}).items():
        if start <= row < start + count:
            X[row - start, -1] = order
    return sp.csr_matrix(X)


def answers(count, offset=0):
    return 2 * np.arange(count, dtype=np.int32) + offset


def write_parts(folder, parts=3, each=20, orders=None, suffix=".rec", ids=False):
    """Files of consecutive numbered rows."""
    paths = [f"{folder}/rows-{part}{suffix}" for part in range(parts)]
    for part, path in enumerate(paths):
        names = [f"id{row}" for row in range(part * each, (part + 1) * each)] if ids else None
        sw.write(numbered(each, part * each, orders), path, ids=names, overwrite=True)
    return paths


def assert_answers(predictions, count, offset=0):
    np.testing.assert_array_equal(predictions.values, answers(count, offset), strict=True)


def csv_answers(path):
    return np.loadtxt(path, np.int32, delimiter=",", skiprows=1, usecols=-1)


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def tagged(tag):
    """An environment by which `survivors` knows a command and all that it starts."""
    return {**os.environ, "TEST_TAG": str(tag)}


def survivors(tag):
    return [process for process in psutil.process_iter() if _tag_of(process) == str(tag)]


def _tag_of(process):
    with suppress(psutil.Error):
        # In the middle of exec, Linux shows neither variables nor a command. Nor has a kernel
        # thread any, but it has no memory either.
        while not process.environ() and not process.cmdline() and process.memory_info().vms:
            time.sleep(0.001)
        return process.environ().get("TEST_TAG")
