import inspect
import io

import numpy as np
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire import compat
from support.common import assert_same_matrix, random_csr

# What SDK v2 writes for this row in float32, with the label 1.0.
ROW = np.array([[0, 1.5, 0, 2]], dtype=np.float32)
V2_BYTES = bytes.fromhex(
    "0a23d7ce330000000a1d0a0676616c756573121312110a080000c03f00000040120201031a0104"
    "12120a0676616c756573120812060a040000803f00"
)


def written(write, *arguments):
    file = io.BytesIO()
    write(file, *arguments)
    return file.getvalue()


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csr_array, sp.coo_matrix])
def test_writes_what_v2_writes(kind):
    write = compat.write_spmatrix_to_sparse_tensor
    assert written(write, kind(ROW), np.ones(1, np.float32)) == V2_BYTES


def test_reads_what_v2_writes():
    [record] = compat.read_records(io.BytesIO(V2_BYTES))
    tensor = record.features["values"].float32_tensor
    assert (tensor.keys, tensor.values, tensor.shape) == ([1, 3], [1.5, 2], [4])
    assert record.label["values"].float32_tensor.values == [1]
    assert compat.read_records(io.BytesIO()) == []


def test_batches_join_up(monkeypatch):
    monkeypatch.setattr("sparsewire.formats.chunks.CHUNK_BYTES", 500)
    X, labels = random_csr(), np.arange(50.0)
    rows = sw.decode(written(compat.write_spmatrix_to_sparse_tensor, X, labels), "recordio")
    assert_same_matrix(rows.X, X)
    np.testing.assert_array_equal(rows.labels, labels)


@pytest.mark.parametrize(
    "damaged", [V2_BYTES[:-5], V2_BYTES + b"\n", bytes.fromhex("0a23d7ce04000000ffffffff")]
)
def test_damage_is_an_error(damaged):
    with pytest.raises(sw.DataError):
        compat.read_records(io.BytesIO(damaged))


def test_bad_arguments_raise_the_types_that_v2_raises():
    with pytest.raises(TypeError, match="must be sparse"):
        written(compat.write_spmatrix_to_sparse_tensor, ROW)
    with pytest.raises(TypeError, match="must be dense"):
        written(compat.write_numpy_to_dense_tensor, sp.csr_matrix(ROW))
    with pytest.raises(ValueError, match="labels"):  # v2 takes one label per column too
        written(compat.write_spmatrix_to_sparse_tensor, sp.csr_matrix(ROW), np.ones(4))


@pytest.mark.peers
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("label_type", [None, np.float32, np.float64, np.int64])
def test_against_v2(dtype, label_type):
    from sagemaker.amazon import common as v2

    X = random_csr(density=0.05, dtype=dtype)
    labels = label_type and np.arange(50).astype(label_type)
    for name, array in [
        ("write_spmatrix_to_sparse_tensor", X),
        ("write_numpy_to_dense_tensor", X.toarray()),
    ]:
        theirs = written(getattr(v2, name), array, labels)
        assert written(getattr(compat, name), array, labels) == theirs
        ours, expected = (module.read_records(io.BytesIO(theirs)) for module in (compat, v2))
        assert list(map(str, ours)) == list(map(str, expected))


@pytest.mark.peers
def test_signatures_are_those_of_v2():
    from sagemaker.amazon import common as v2

    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    for name in set(compat.__all__) - {"Record"}:
        assert parameters(getattr(compat, name)) == parameters(getattr(v2, name))


def test_integers_too_wide_for_v2_stay_exact():
    X = sp.csr_matrix(np.array([[0, 2**40, 3]]))
    body = written(compat.write_spmatrix_to_sparse_tensor, X)
    assert_same_matrix(sw.decode(body, "recordio").X, X)
