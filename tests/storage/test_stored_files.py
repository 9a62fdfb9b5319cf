"""Files that release 0.1 wrote. Never write them again: every later release must read them."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import sparsewire as sw
from support.common import assert_same_matrix

STORED = Path(__file__).parents[1] / "stored"
MATRIX = sp.csr_matrix([[0, 0.1, 0, 2], [0, 0, 0, 0], [-3, 0, 0, 1e-300]])


@pytest.mark.parametrize(
    ("name", "matrix", "ids", "labels"),
    [
        ("shards-recordio-v1", MATRIX.astype(np.int16), [7, -1, 2**40], [1.5, 0.0, -1.0]),
        ("shards-tfrecord-v1", MATRIX, ["007", "é", ""], ["yes", "no", "yes"]),
    ],
)
def test_shards(name, matrix, ids, labels):
    rows = sw.read(STORED / name)
    assert_same_matrix(rows.X, matrix)
    assert (rows.ids.tolist(), rows.labels.tolist()) == (ids, labels)


def test_ragged_file():
    columns = sw.ragged.read(STORED / "ragged-v1.tfrecord")
    assert {name: (column.shape, column.dtype) for name, column in columns.items()} == {
        "points": ((2, None, 2), np.float64),
        "words": ((2, None, None), object),
        "label": ((2,), np.int8),
    }
    assert columns["points"].to_lists() == [[[0.1, 0.2], [0.3, 0.4]], []]
    assert columns["words"].to_lists() == [[["a", "é"], []], [["c"]]]
    assert columns["label"].tolist() == [1, -1]
