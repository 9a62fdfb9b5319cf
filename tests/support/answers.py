"""Every kind of output that a model can give, and an exact comparison of predictions."""

import io

import numpy as np
import scipy.sparse as sp

from sparsewire.results.predictions import Predictions, concat_predictions, with_failures
from sparsewire.results.table import to_arrow
from sparsewire.results.writers import write_file
from sparsewire.stored.replies import read_answers
from support.common import random_csr

TEXTS = [
    "007",
    'a","b',
    "two\nlines\r\n",
    "",
    " ",
    "null",
    "naïve 日本語 🙂\u2028\x85",
    "back\\slash\\",
    "[1],{2}",
    "\ufeffmark",
    "100%b",
    "NaN",
]
ROWS = len(TEXTS)
ODD_FLOATS = [np.nan, np.inf, -np.inf, -0.0, 5e-324, 1.7976931348623157e308, 0.1, 1e16, 1e22, 3.0]


def _kinds():
    rng = np.random.default_rng(0)
    texts = np.array(TEXTS, object)
    classes = np.array(["no", "yes, sir", "é"])
    proba = rng.dirichlet([1, 1, 1], ROWS)
    picks = rng.integers(0, 3, (ROWS, 2))
    sparse = random_csr(ROWS, 9, 0.12, np.float64)
    assert 0 in np.diff(sparse.indptr)
    return {
        "int64": Predictions(picks[:, 0] - 1),
        "int8": Predictions(picks[:, 0].astype(np.int8) - 1),
        "beyond int32": Predictions(picks[:, 0] + 2**40),
        "beyond float64": Predictions(-(2**62) - picks[:, 0]),
        "uint64": Predictions(np.array([0, 2**64 - 1] * (ROWS // 2), np.uint64)),
        "bool": Predictions(picks[:, 0] > 0),
        "float labels": Predictions(picks[:, 0].astype(float)),
        "unicode": Predictions(np.array(TEXTS)),
        "objects": Predictions(texts),
        "mixed objects": Predictions(np.array([[1, "a"], [2.5, "b"], [True, "c"]] * 4, object)),
        "bytes": Predictions(np.array([b"a", "café,".encode()] * (ROWS // 2))),
        "dates": Predictions(np.datetime64("2020-01-01") + picks[:, 0]),
        "multi-label": Predictions(picks > 0),
        "multi-output": Predictions(picks),
        "sparse labels": Predictions(sp.csc_matrix(picks // 2)),
        "float32": Predictions(scores=proba[:, 0].astype(np.float32)),
        "float16": Predictions(scores=proba.astype(np.float16)),
        "big-endian": Predictions(scores=proba.astype(">f8")),
        "odd floats": Predictions(scores=np.array([*ODD_FLOATS, 1, 2])),
        "odd rows": Predictions(scores=np.array([[*ODD_FLOATS, 1, 2]] * 2).T),
        "one column": Predictions(scores=proba[:, :1]),
        "probabilities": Predictions(scores=proba, classes=classes),
        "3-D": Predictions(scores=rng.random((ROWS, 2, 3))),
        "even list": Predictions(scores=[proba, proba[::-1]], classes=[classes, np.arange(3)]),
        "ragged list": Predictions(scores=[proba, proba[:, :2]], classes=[classes, np.arange(2)]),
        "sparse matrix": Predictions(scores=sparse),
        "sparse array": Predictions(scores=sp.csr_array(sparse.astype(np.float32))),
        "sparse counts": Predictions(scores=-sparse.astype(np.int64)),
        "top-k": Predictions(texts[rng.integers(0, ROWS, (ROWS, 2))], proba[:, :2]),
        "two methods": Predictions(classes[picks[:, 0]], proba, classes=classes),
    }


KINDS = _kinds()
IDS = {
    "no ids": None,
    "integer ids": np.array([-(2**63), 2**63 - 1, *range(ROWS - 2)]),
    "text ids": np.array([*TEXTS[:-1], "nul\0"], object),
}


def answers(kind, ids="no ids"):
    return with_failures(KINDS[kind], {}, IDS[ids])


def marked(kind, ids="no ids"):
    """Rows 0, 5 and 11 have failed, and row 0 has lost its id."""
    known = IDS[ids] if IDS[ids] is None else np.ma.array(IDS[ids], mask=np.arange(ROWS) == 0)
    errors = {0: "cut", 5: 'a "NaN",\nsay', 11: "né"}
    return with_failures(KINDS[kind][: ROWS - 3], errors, known)


def write_predictions(batches, uri, **options):
    return write_file(map(to_arrow, batches), uri, **options)


def read_back(body, part_type, layout=None):
    return concat_predictions(read_answers(io.BytesIO(body), part_type, layout))


def assert_same_output(actual, expected):
    if expected is None or isinstance(expected, list):
        assert type(actual) is type(expected)
        for found, wanted in zip(actual or [], expected or [], strict=True):
            assert_same_output(found, wanted)
        return
    if sp.issparse(expected):
        assert type(actual) is type(expected.tocsr())
        actual, expected = actual.toarray(), expected.toarray()
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    # The repr tells -0.0 from 0.0 and 1 from True, equates NaNs, and shows masks as None.
    assert repr(actual.tolist()) == repr(expected.tolist())


def assert_same_predictions(actual, expected):
    assert (len(actual), actual.errors) == (len(expected), expected.errors)
    for name in ("labels", "scores", "ids", "classes"):
        assert_same_output(getattr(actual, name), getattr(expected, name))
