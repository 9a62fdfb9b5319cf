"""npz, npy and Matrix Market."""

import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import sparsewire as sw
from sparsewire.batch.rows import Rows, as_rows
from sparsewire.data.read import iter_rows
from sparsewire.data.source.source import open_source
from sparsewire.formats.arrays import npy, npz
from support.common import assert_same_matrix, random_csr
from support.reading import refusal, saved


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npz_bytes(**arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


def csr_npz(**changes):
    parts = {"format": b"csr", "shape": [2, 3], "data": [1.0, 2], "indices": [0, 2]}
    return npz_bytes(**parts | {"indptr": [0, 1, 2]} | changes)


def claiming(shape):
    buffer = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    return buffer.getvalue()


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csr_array])
def test_every_npz_that_scipy_writes(tmp_path, layout, kind):
    X = random_csr(12, 8, dtype=np.int16)
    matrix = kind(X).tobsr((2, 2)) if layout == "bsr" else kind(X).asformat(layout)
    sp.save_npz(tmp_path / "x.npz", matrix)
    for rows in (sw.read(tmp_path / "x.npz"), sw.decode((tmp_path / "x.npz").read_bytes(), "npz")):
        assert_same_matrix(rows.X, matrix.tocsr() if layout == "bsr" else X)
        assert rows.X.indices.dtype == np.int32


def test_our_npz_keeps_everything_and_opens_in_scipy(tmp_path):
    X, names = random_csr(3, 2, 0.7), np.array(["b", "a"], dtype=object)
    rows = as_rows(Rows(X.toarray(), feature_names=names), ["007", "a\0", "é\n"], [1.5, 2, 3])
    path = saved(tmp_path, npz.encode(rows), "x.npz")
    assert_same_matrix(sp.load_npz(path), X)
    read = sw.read(path, columns=["a", "b"])
    assert_same_matrix(read.X, X[:, ::-1])
    assert (read.ids.tolist(), read.labels.tolist()) == (["007", "a\0", "é\n"], [1.5, 2, 3])
    assert (read.layout, sw.read(path).feature_names.tolist()) == ("dense", ["b", "a"])


def test_a_gzipped_npz_and_a_dense_one(tmp_path):
    rows = sw.read(saved(tmp_path, gzip.compress(npz_bytes(X=np.eye(2)))))
    assert (rows.X.toarray().tolist(), rows.layout) == ([[1, 0], [0, 1]], "dense")


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "i1", "u8", "?"])
@pytest.mark.parametrize("order", "CF")
def test_npy(tmp_path, dtype, order):
    array = np.asarray(random_csr().toarray(), dtype, order)
    expected = sp.csr_matrix(array.astype(array.dtype.newbyteorder("=")))
    for rows in (sw.read(saved(tmp_path, npy_bytes(array))), sw.decode(npy_bytes(array), "npy")):
        assert_same_matrix(rows.X, expected)
        assert rows.layout == "dense"
    np.testing.assert_array_equal(np.load(io.BytesIO(npy.encode(as_rows(array)))), array)


def test_a_vector_is_one_row_of_a_request_but_not_a_file(tmp_path):
    assert sw.decode(npy_bytes(np.ones(3)), "npy").X.shape == (1, 3)
    assert "reshape" in refusal(saved(tmp_path, npy_bytes(np.ones(3)))).cause


@pytest.mark.parametrize("format", ["npy", "npz"])
def test_large_files_come_in_batches(tmp_path, format):
    array = np.arange(1.0, 1_200_001).reshape(-1, 100)
    content = npy_bytes(array) if format == "npy" else npz.encode(as_rows(sp.csr_array(array)))
    parts = [rows.X for rows in iter_rows(open_source(saved(tmp_path, content)))]
    assert len(parts) > 2
    np.testing.assert_array_equal(sp.vstack(list(map(sp.csr_array, parts))).toarray(), array)


def bomb():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        archive.writestr("x.npy", b"small")
        archive.infolist()[0].file_size = 2**31
    return buffer.getvalue()


BANNER = b"%%MatrixMarket matrix coordinate real general\n"
BAD = {
    "never unpickled": ("npy", npy_bytes(np.array([[print]]))),
    "Python objects": ("npz", csr_npz(data=np.array([print, print]))),
    "claims more values": ("npy", claiming((2**30, 2**10))),
    "no columns": ("npy", claiming((2**40, 0))),
    "not one of sizes": ("npy", claiming((-1, 2))),
    "bytes follow": ("npy", npy_bytes(np.eye(2)) * 2),
    "complex128": ("npy", npy_bytes(np.eye(2) * 1j)),
    "2-D": ("npy", npy_bytes(np.ones((1, 1, 1)))),
    "header is damaged": ("npy", b"\x93NUMPY\x02\0\xff\xff\xff\xff" + b"(" * 500),
    "decompresses to 2,147,483,648": ("npz", bomb()),
    "damaged or cut": ("npz", csr_npz()[:-9]),
    "index 3 is outside": ("npz", csr_npz(indices=[0, 3])),
    "index -1 is outside": ("npz", csr_npz(indices=[0, -1])),
    "index 4,294,967,296 is outside": ("npz", csr_npz(indices=[0, 2**32])),
    "indptr does not fit": ("npz", csr_npz(indptr=[0, 9, 2])),
    "not integers": ("npz", csr_npz(indices=[0.5, 1])),
    "beyond the limit": ("npz", csr_npz(shape=[2, 2**60])),
    "claims 1,099,511,627,776 rows": ("npz", csr_npz(format=b"csc", shape=[2**40, 2])),
    "'lil' is unknown": ("npz", csr_npz(format=b"lil")),
    "'X', 'y'": ("npz", npz_bytes(X=np.eye(2), y=[0, 1])),
    "version 3": ("npz", csr_npz(sparsewire=b'{"version": 3}')),
    "claims 9,000,000,000 entries": ("mtx", BANNER + b"2 2 9000000000\n1 1 1\n"),
    "but there are 2": ("mtx", BANNER + b"2 2 1\n1 1 1\n2 2 1"),
    "claims 9,000,000,000 rows": ("mtx", BANNER + b"9000000000 2 0\n"),
    "line 4 is not an entry": ("mtx", BANNER + b"2 2 2\n1 1 1\n2 2 1,5\n"),
    "text is damaged": ("mtx", BANNER + b"2 2 1\n3 1 1\n"),
    "banner": ("mtx", b"2 2 1\n1 1 1\n"),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_input_is_refused_without_allocating_what_it_claims(tmp_path, cause):
    format, content = BAD[cause]
    tracemalloc.start()
    try:
        assert cause in refusal(saved(tmp_path, content), format=format).cause
        with pytest.raises(sw.DataError, match=cause):
            sw.decode(content, format)
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("format", "content"), [("npz", csr_npz()), ("npy", npy_bytes(np.eye(2)))])
def test_any_damage_gives_a_valid_matrix_or_a_data_error(format, content):
    refused = 0
    for at in range(len(content)):
        for byte in (b"", b"\xff", bytes([content[at] ^ 1])):
            try:
                sw.decode(content[:at] + byte + content[at + 1 :], format).X.check_format()
            except sw.DataError:
                refused += 1
    assert refused > len(content)


def test_a_request_cannot_grow_by_its_indices():
    body = npz_bytes(format=b"dia", shape=[1, 2**25], offsets=[0], data=np.ones((1, 2**25), "i1"))
    with pytest.raises(sw.DataError, match="too many entries"):
        sw.decode(body, "npz")


def test_ten_rows_of_width_a_billion():
    body = csr_npz(shape=[10, 10**9], indices=[0, 10**9 - 1], indptr=[0] * 10 + [2])
    assert sw.decode(body, "npz").X.shape == (10, 10**9)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_matrix_market_as_scipy_writes_it(tmp_path, symmetry, dense, dtype):
    X = random_csr(6, 6, 0.4, dtype)
    X = {"general": X, "symmetric": X + X.T, "skew-symmetric": X - X.T}[symmetry]
    given = X.toarray() if dense else X
    # By default SciPy 1.11 writes 16 digits, one too few for a float64.
    scipy.io.mmwrite(tmp_path / "x.mtx", given, symmetry=symmetry, precision=17)
    rows = sw.read(tmp_path / "x.mtx")
    assert_same_matrix(rows.X, X)
    assert rows.layout == ("dense" if dense else "sparse")


def test_matrix_market_patterns_in_utf_16(tmp_path):
    text = BANNER.decode().replace("real", "pattern") + "2 2 1\r\n2 1"
    assert sw.read(saved(tmp_path, text.encode("utf-16"))).X.toarray().tolist() == [[0, 0], [1, 0]]
