import json
import os
import shutil
import struct
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire.batch.rows import as_rows
from sparsewire.data.lmdb.database import Writer, write_rows
from sparsewire.data.lmdb.store import iter_rows, open_store
from sparsewire.formats.lmdb import layout
from support.common import assert_same_matrix, random_csr

STORED = Path(__file__).parents[1] / "stored" / "rows-v1.lmdb"
TEXTS = ["", "007", 'a,"b"', "line\nbreak", "=1+1", "naïve 日本 🙂", "nul\0", "\ud800"]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "rows.lmdb")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_BYTES", 700)
    monkeypatch.setattr(layout, "RUN_BYTES", 5000)


def edit(path, change):
    """Change the entries of a store through the lmdb library alone."""
    import lmdb

    with lmdb.open(str(path), lock=False) as env, env.begin(write=True) as transaction:
        change(transaction)


def put(transaction, key, content):
    transaction.put(key, content + zlib.crc32(key + content).to_bytes(4, "little"))


def edit_meta(path, **changes):
    def change(transaction):
        meta = json.loads(transaction.get(b"sparsewire")[:-4])
        put(transaction, b"sparsewire", json.dumps(meta | changes).encode())

    edit(path, change)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", "f4", "f8"])
@pytest.mark.parametrize("form", ["sparse", "dense"])
def test_values_keep_their_dtype_and_layout(path, small_blocks, dtype, form):
    X = random_csr(300, dtype=dtype)
    assert sw.write(X.toarray() if form == "dense" else X, path) == [path]
    rows = sw.read(path)
    assert_same_matrix(rows.X, X)
    assert (rows.layout, rows.ids, rows.labels, rows.feature_names) == (form, None, None, None)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(
    ("ids", "labels"),
    [
        (np.array(TEXTS * 25, object), np.array(TEXTS[::-1] * 25, object)),
        (np.arange(200) - 2**62, np.arange(200, dtype=np.float32) / 3),
        (None, np.arange(600, dtype=np.int16).reshape(200, 3)),
        (np.array([""] * 200, object), np.array(TEXTS * 50, object).reshape(200, 2)),
    ],
)
def test_any_rows_come_back_with_their_ids_and_labels(path, small_blocks, dense, ids, labels):
    X = random_csr(200, density=0.05)
    sw.write(X.toarray() if dense else X, path, ids=ids, labels=labels)
    numbers = np.random.default_rng(0).permutation(200)[:150]
    with open_store(path) as store:
        rows = store.take(numbers)
    assert_same_matrix(sp.csr_array(rows.X), X[numbers])
    np.testing.assert_array_equal(rows.labels, labels[numbers], strict=True)
    np.testing.assert_array_equal(rows.ids, None if ids is None else ids[numbers], strict=True)


def test_feature_names_are_kept_and_select_columns(path):
    import pandas as pd

    frame = pd.DataFrame({"a,b": [1.0, 2.0], "größe": [3.0, 4.0]})
    sw.write(frame, path)
    assert sw.read(path).feature_names.tolist() == ["a,b", "größe"]
    (batch,) = sw.iter_batches(path, 5, columns=["größe"], dense=True)
    assert batch.X.tolist() == [[3.0], [4.0]]


def test_dense_rows_cost_no_indices(path):
    X = np.random.default_rng(0).random((4000, 100), dtype=np.float32)
    sw.write(sw.decode(sw.encode(X), "recordio"), path)  # CSR that remembers it was dense
    assert os.path.getsize(f"{path}/data.mdb") < 1.1 * X.nbytes


def test_unsorted_entries_explicit_zeros_and_a_huge_width(path):
    X = sp.csr_array(([1.0, 0.0, 2.0, 4.0], [2**40, 3, 7, 7], [0, 4, 4]), shape=(2, 2**41))
    sw.write(X, path)
    back = sw.read(path).X
    assert (back.indices.tolist(), back.data.tolist()) == ([3, 7, 2**40], [0.0, 6.0, 1.0])
    assert X.indices.tolist() == [2**40, 3, 7, 7]


@pytest.mark.parametrize("X", [sp.csr_array((5, 7)), np.zeros((3, 0))])
def test_matrices_with_nothing_in_them(path, X):
    sw.write(X, path)
    assert sw.read(path).X.shape == X.shape


def test_the_map_grows_from_batches_that_reuse_one_array(path):
    def batches():
        reused = np.empty((1000, 100))
        for number in range(40):  # 32 MB, three times LMDB's default map
            reused[:] = number
            yield reused

    sw.write(batches(), path)
    firsts = np.concatenate([rows.X[:, 0] for rows in iter_rows(path)])
    np.testing.assert_array_equal(firsts, np.repeat(np.arange(40), 1000))


def test_a_dtype_that_widens_midway_gives_every_batch_the_wider_one(path, monkeypatch):
    monkeypatch.setattr("sparsewire.data.lmdb.database.BATCH_BYTES", 1)
    monkeypatch.setattr("sparsewire.data.lmdb.store.CHUNK_BYTES", 1)
    first = sw.Rows(np.array([[1, 2]], np.int32), labels=np.array([1]))
    second = sw.Rows(sp.csr_array([[0.5, 0]]), labels=np.array([2.5]))
    write_rows([first, second, first], path)
    batches = list(iter_rows(path))
    assert [(rows.X.dtype, rows.labels.dtype) for rows in batches] == [(float, float)] * 3
    with open_store(path) as store:
        rows = store.take(np.array([2, 1, 0]))
    assert rows.X.toarray().tolist() == [[1, 2], [0.5, 0], [1, 2]]
    assert rows.labels.tolist() == [1, 2.5, 1]


def test_a_failed_write_leaves_the_old_store_and_nothing_else(path, tmp_path):
    sw.write(np.ones((2, 3)), path)
    with pytest.raises(FileExistsError, match="overwrite"):
        sw.write(np.ones((4, 3)), path)
    with pytest.raises(sw.DataError, match="width"):
        sw.write([np.ones((4, 3)), np.ones((4, 5))], path, overwrite=True)
    assert len(sw.read(path)) == 2
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["data.mdb", "rows.lmdb"]


def test_an_open_reader_keeps_its_rows_when_the_store_is_replaced(path):
    sw.write(np.full((10, 2), 1), path)
    old = sw.iter_batches(path, 10, epochs=2)
    next(old)
    sw.write(np.full((4, 2), 2), path, overwrite=True)
    assert (sw.read(path).X.sum(), next(old).X.sum()) == (16, 20)


def test_a_folder_of_other_files_is_not_taken_over(path):
    os.mkdir(path)
    Path(path, "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="folder of its own"):
        sw.write(np.ones((1, 1)), path, overwrite=True)


def test_a_name_ending_in_mdb_is_a_single_file(tmp_path):
    sw.write(np.ones((2, 3)), tmp_path / "rows.mdb")
    assert (tmp_path / "rows.mdb").is_file()
    assert sw.read(tmp_path / "rows.mdb").X.shape == (2, 3)


def test_an_unfinished_store_is_refused(tmp_path):
    writer = Writer(tmp_path / "data.mdb", "unused")
    writer.append(list(layout.encode_runs(as_rows(np.ones((5, 2))))))
    writer.close()
    with pytest.raises(sw.DataError, match="never finished"):
        sw.read(tmp_path)


def test_someone_elses_lmdb_is_refused(samples):
    for uri in (samples / "lmdb", samples / "lmdb" / "data.mdb"):
        with pytest.raises(sw.DataError, match=r"10 entries\) was not written by sparsewire"):
            sw.read(uri)


def test_a_cut_file_is_refused_before_it_is_touched(path):
    sw.write(random_csr(2000), path)
    size = os.path.getsize(f"{path}/data.mdb")
    for length in (size - 1, size // 2, 8192, 5000, 100):
        os.truncate(f"{path}/data.mdb", length)
        with pytest.raises(sw.DataError, match=r"data\.mdb: this LMDB is damaged"):
            sw.read(path)


def test_a_flipped_bit_is_located(path, small_blocks):
    X = np.arange(1000.0).reshape(100, 10)
    sw.write(X, path)
    file = Path(path, "data.mdb")
    data = bytearray(file.read_bytes())
    data[data.index(X[20].tobytes())] ^= 1
    file.write_bytes(data)
    with pytest.raises(sw.DataError, match="checksum") as caught:
        sw.read(path)
    assert (caught.value.source, caught.value.record) == (str(file), 16)  # 8 rows a block


@pytest.mark.parametrize("key", [b"sparsewire", b"r" + bytes(8), b"b" + bytes(8)])
def test_no_entry_passes_for_another(path, small_blocks, key):
    sw.write(np.ones((100, 10)), path)
    edit(path, lambda entries: entries.put(key, entries.get(b"b" + (1).to_bytes(8))))
    with pytest.raises(sw.DataError, match="checksum"):
        sw.read(path)


def run_entry(fields, rows=50, rows_per_block=50):
    return layout.Run(rows, rows_per_block, fields).pack()


@pytest.mark.parametrize(
    ("prefix", "value", "message"),
    [
        (b"b", None, "is missing"),
        (b"b", b"", "too short"),
        (b"r", None, "does not cover"),
        (b"r", b"junk", "cannot be read"),
        (b"r", run_entry([["values", "|O", [40]]]), "cannot be read"),
        (b"r", run_entry([["values", "<f4", [2**40]]]), "cannot be read"),
        (b"r", run_entry([["values", "<f4", [2**25]]]), "more rows than the file"),
        (b"r", run_entry([["values", "<f4", [3]]]), "width"),
        (b"r", run_entry([["values", "<f4", [40]]], rows_per_block=0), "empty entry"),
        (b"r", run_entry([["indices", "<i8", None], ["values", "<f4", None]]), "differ in number"),
    ],
)
def test_entries_that_lie_are_refused(path, prefix, value, message):
    sw.write(random_csr(), path)
    key = prefix + bytes(8)
    edit(path, lambda entries: entries.delete(key) if value is None else put(entries, key, value))
    with pytest.raises(sw.DataError, match=message):
        sw.read(path)


def test_an_index_outside_the_width_never_reaches_scipy(path):
    sw.write(random_csr(), path)
    edit_meta(path, width=5)
    with pytest.raises(sw.DataError, match="outside"):
        sw.read(path)


def test_threads_and_nested_readers_share_a_store(path, small_blocks):
    sw.write(np.arange(3000.0).reshape(-1, 3), path)
    sums = []

    def read(shuffle):
        batches = sw.iter_batches(path, 7, shuffle=shuffle, epochs=3, dense=True)
        sums.append(sum(batch.X.sum() for batch in batches))

    threads = [threading.Thread(target=read, args=(number % 2,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == [3 * sum(range(3000))] * 4


def test_a_store_on_s3_is_downloaded_once_and_again_when_it_changes(bucket, monkeypatch):
    from sparsewire.data.lmdb import store

    downloads, download = [], store._download
    monkeypatch.setattr(store, "_download", lambda uri: downloads.append(uri) or download(uri))
    uri, X = f"{bucket}/train.lmdb", random_csr()
    sw.write(X, uri)
    assert_same_matrix(sw.read(uri).X, X)
    assert sum(map(len, sw.iter_batches(uri, 8, shuffle=True, epochs=2))) == 100
    assert len(downloads) == 1
    with pytest.raises(FileExistsError):
        sw.write(X, uri)
    sw.write(X[:3], uri, overwrite=True)
    assert_same_matrix(sw.read(uri).X, X[:3])


def test_the_stored_example_of_version_1_opens():
    rows = sw.read(STORED)
    assert rows.X.toarray().tolist() == [[0, 1.5, 0, 2], [0, 0, 0, 0], [-3, 0, 0, 0]]
    assert (rows.X.dtype, rows.layout) == (np.float32, "sparse")
    assert rows.ids.tolist() == ["a", "007", "é"]
    assert rows.labels.tolist() == [1, 0, 2]
    assert rows.feature_names.tolist() == ["w", "x", "y", "z"]
    assert os.listdir(STORED) == ["data.mdb"]


def test_a_block_can_be_read_from_the_specification_alone(path):
    import lmdb

    sw.write(np.array([[31, 1.8], [45, 1.6]]), path, labels=[0, 1])
    with lmdb.open(str(path), readonly=True, lock=False) as env, env.begin() as entries:
        run, block = entries.get(b"r" + bytes(8)), entries.get(b"b" + bytes(8))
    _, rows_per_block = struct.unpack_from("<II", run)
    head = np.dtype([(name, kind, tuple(shape)) for name, kind, shape in json.loads(run[8:-4])])
    first = np.frombuffer(block, head, rows_per_block)
    assert first["values"][1].tolist() == [45, 1.6] and first["labels"][1] == 1


def test_a_newer_version_is_refused_by_name(path):
    shutil.copytree(STORED, path)
    edit_meta(path, version=3)
    with pytest.raises(sw.DataError, match=r"format version 3.*Upgrade sparsewire"):
        sw.read(path)
