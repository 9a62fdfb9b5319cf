"""Models and data for the tests of packaging and scoring."""

import re
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.rows import as_rows
from sparsewire.model.scoring.scorer import Scorer
from support.common import command, random_csr
from support.server import Server, eventually

X = random_csr(120, 12, density=0.5, dtype=np.float64)
_SIGNAL = X @ np.random.default_rng(1).normal(size=(12, 4))
CLASSES = _SIGNAL.argmax(axis=1)
NAMES = np.array(["007", "a,b", "née", "spam"])[CLASSES]
NUMBERS = _SIGNAL[:, 0]
TARGETS = _SIGNAL[:, :3]
FLAGS = (_SIGNAL[:, :3] > np.median(_SIGNAL[:, :3], axis=0)).astype(int)


def texts(count=200, seed=0):
    """Documents on three topics with many words in common, and their topics."""
    random = np.random.default_rng(seed)
    topics = random.integers(3, size=count)
    words = [random.zipf(1.3, random.integers(3, 25)) % 60 for _ in topics]
    documents = [
        " ".join(f"w{word + 7 * topic * (word > 2)}" for word in row)
        for row, topic in zip(words, topics, strict=True)
    ]
    return documents, np.array(["news", "sport", "tech"])[topics]


def score(model, rows=X, **options):
    return Scorer(model, **options).score(as_rows(rows))


def assert_same_answers(actual, expected):
    """Equal in type, dtype and shape, and in value but for rounding."""
    if isinstance(expected, list):
        assert isinstance(actual, list)
        for one, other in zip(actual, expected, strict=True):
            assert_same_answers(one, other)
        return
    assert sp.issparse(actual) == sp.issparse(expected)
    if sp.issparse(expected):
        actual, expected = actual.toarray(), expected.toarray()
    if hasattr(actual, "columns"):
        assert list(actual.columns) == list(expected.columns)
        actual = actual.to_numpy()
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        rounding = np.finfo(expected.dtype).eps ** 0.5
        np.testing.assert_allclose(actual, expected, rtol=rounding, atol=rounding)
    else:
        np.testing.assert_array_equal(actual, expected)


def run_script(path, text, *arguments, python=sys.executable, **options):
    """Save a script and run it in its folder. Returns what it prints."""
    path.write_text(textwrap.dedent(text))
    command = [python, path.name, *map(str, arguments)]
    done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def served(model, *flags):
    """`sparsewire serve`, on a free port of loopback."""
    log = Path(f"{model}.log")
    with log.open("wb") as file:
        process = subprocess.Popen(command("serve", model, "--port", 0, *flags), stderr=file)
    try:
        address = r"127\.0\.0\.1:(\d+)"
        eventually(lambda: re.search(address, log.read_text()) or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield Server(int(re.search(address, log.read_text())[1]), process, log)
    finally:
        process.terminate()
        process.wait()
