"""Files that hold one matrix each: their columns, and the order in which their values lie."""

import gzip
import io

import numpy as np
import pytest

import sparsewire as sw
from sparsewire.data.read import iter_rows
from sparsewire.data.source.source import open_source
from support.reading import refusal, saved


@pytest.mark.parametrize("suffix", ["npz", "lmdb"])
def test_named_columns_are_never_joined_by_position(tmp_path, suffix):
    for number, names in enumerate([None, ["a", "b"], ["b", "a"]]):
        sw.write(sw.Rows(np.eye(2), feature_names=names), tmp_path / f"{number}.{suffix}")
    error = refusal(tmp_path)
    assert f"1.{suffix}" in error.source
    assert "cannot be matched" in error.cause


@pytest.mark.parametrize("names", [["a"], [1, 2], "ab"])
def test_feature_names_that_could_not_be_read_back_are_refused(tmp_path, names):
    with pytest.raises(sw.DataError, match="one for each of the 2 columns"):
        sw.write(sw.Rows(np.eye(2), feature_names=names), tmp_path / "a.npz")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("dtype", ["<f8", ">i4"])
def test_an_array_in_fortran_order_is_streamed(tmp_path, monkeypatch, pack, dtype):
    monkeypatch.setattr("sparsewire.formats.arrays.npy.BAND_BYTES", 200)
    X, buffer = np.arange(303).reshape(101, 3).astype(dtype, order="F"), io.BytesIO()
    np.save(buffer, X)
    parts = [rows.X for rows in iter_rows(open_source(saved(tmp_path, pack(buffer.getvalue()))))]
    assert max(part.nbytes for part in parts) <= 200
    np.testing.assert_array_equal(np.concatenate(parts), X)
    assert "is cut" in refusal(saved(tmp_path, pack(buffer.getvalue()[:-1]))).cause
    assert "bytes follow" in refusal(saved(tmp_path, pack(buffer.getvalue() + b"x"))).cause
