import gzip
import os
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire import storage
from sparsewire.batch.rows import as_rows
from support.common import assert_same_matrix, random_csr
from support.stores import names

X = random_csr(23, 9)
IDS = [f"row {number}" for number in range(23)]
LABELS = np.arange(23.0)


def batches(size=5):
    return (X[start : start + size] for start in range(0, 23, size))


def assert_holds_all(uri, **reading):
    rows = sw.read(uri, **reading)
    assert_same_matrix(rows.X.astype(X.dtype), X)
    assert rows.ids.tolist() == IDS and rows.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    "name", ["a.rec", "a.tfrecord.gz", "folder/", "a@3.zlib", "a.npz", "a.lmdb"]
)
def test_every_store(root, name):
    written = sw.write(X, f"{root}/{name}", ids=IDS, labels=LABELS)
    assert_holds_all(f"{root}/{name}")
    assert_holds_all(written)
    with pytest.raises(FileExistsError, match="overwrite"):
        sw.write(X[:4], f"{root}/{name}")
    sw.write(X[:4], f"{root}/{name}", overwrite=True)
    assert_same_matrix(sw.read(f"{root}/{name}").X, X[:4])


@pytest.mark.parametrize("format", ["recordio", "tfrecord", "libsvm", "npz"])
@pytest.mark.parametrize("given", [lambda: X, batches, lambda: [X[:0], *batches(20), X[:0]]])
def test_shards_are_contiguous_and_even(tmp_path, format, given):
    written = sw.write(given(), tmp_path, format=format, ids=IDS, labels=LABELS, shards=4)
    reading = {"index_base": 0, "n_features": 9} if format == "libsvm" else {}
    assert [len(sw.read(uri, **reading)) for uri in written] == [6, 6, 6, 5]
    assert [re.sub(r".*/part-\w{8}-|\.\w+$", "", uri) for uri in written] == [
        "00000", "00001", "00002", "00003-last"
    ]  # fmt: skip
    assert_holds_all(tmp_path, **reading)


@pytest.mark.parametrize(
    ("name", "options", "files", "format", "compression"),
    [
        ("a", {}, "a", "recordio", None),
        ("a.TFRecord.gz", {}, r"a\.TFRecord\.gz", "tfrecord", "gzip"),
        ("a.rec", {"format": "tfrecord", "shards": 1}, r"a\.rec", "tfrecord", None),
        ("a.gz", {"compression": "none"}, r"a\.gz", "recordio", None),
        ("a", {"shards": 1, "compression": "ZLIB"}, r"a/.*-last\.rec\.zlib", "recordio", "zlib"),
        ("a.tfr.gz", {"shards": 2}, r"a\.tfr\.gz/part-.*\.tfrecord\.gz", "tfrecord", "gzip"),
        ("a.tfrecord@2.gz", {}, r"a\.tfrecord-0000\d-of-00002\.gz", "tfrecord", "gzip"),
        ("a@2/b", {}, "a@2/b", "recordio", None),
    ],
)
def test_what_a_name_means(tmp_path, name, options, files, format, compression):
    written = sw.write(X, tmp_path / name, **options)
    assert all(re.fullmatch(files, name) for name in names(tmp_path))
    assert {storage.compression_of(uri) for uri in written} == {compression}
    content = b""
    for uri in written:
        with storage.open_read(uri) as stream:
            content += stream.read()
    assert content == sw.encode(X, format)


def test_a_remote_prefix_that_holds_files_is_a_folder(bucket):
    sw.write(X, f"{bucket}/out", shards=3)
    (written,) = sw.write(X[:2], f"{bucket}/out", overwrite=True)
    assert [f"{bucket}/{name}" for name in names(bucket)] == [written]


def test_more_shards_than_rows(tmp_path):
    assert len(sw.write(X[:2], tmp_path / "out", shards=5)) == 2
    for spec in ("a@5", "a@5.gz", "a@5.npz"):
        assert len(sw.write(X[:2], tmp_path / spec)) == 5
        assert_same_matrix(sw.read(tmp_path / spec).X, X[:2])


@pytest.mark.parametrize("kind", [list, iter])
def test_shards_by_size(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("sparsewire.data.write.writer.SHARD_BYTES", 300)
    written = sw.write(kind([X]), tmp_path, ids=IDS, labels=LABELS)
    assert 3 <= len(written) <= 5
    assert written == [file.uri for file in storage.list_inputs(tmp_path)]
    assert_holds_all(tmp_path)


@pytest.mark.parametrize(
    ("name", "shards"), [("a.rec", None), ("a.npy", None), ("a", 2), ("a/", None)]
)
def test_a_stream_may_reuse_its_buffer(tmp_path, name, shards):
    def refilled():
        buffer = np.empty((2, 3))
        for number in range(1, 4):
            buffer[:] = number
            yield buffer

    sw.write(refilled(), f"{tmp_path}/{name}", shards=shards)
    rows = sw.read(f"{tmp_path}/{name}")
    assert rows.layout == "dense" and rows.X.toarray()[:, 0].tolist() == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(("name", "shards"), [("a.rec", None), ("a", 2), ("a/", None)])
def test_a_stream_is_not_held_in_memory(tmp_path, name, shards):
    batch = np.ones((100, 1000))
    sw.write(batch, tmp_path / "imports")
    tracemalloc.start()
    sw.write((batch.copy() for _ in range(50)), f"{tmp_path}/{name}", shards=shards)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * batch.nbytes


def test_pieces_of_a_large_matrix_join_up(tmp_path):
    large = sp.csr_matrix(np.arange(1, 900_001).reshape(3000, 300))
    large.data[-1] = 2**40  # only the last piece needs a wider type on the wire
    (uri,) = sw.write(large, tmp_path / "a.rec.gz", ids=np.arange(3000))
    rows = sw.decode(gzip.decompress(Path(uri).read_bytes()), "recordio")
    assert_same_matrix(rows.X, large)
    assert rows.ids.tolist() == list(range(3000))


@pytest.mark.parametrize("name", ["a.tfrecord", "a.npz", "a.lmdb"])
def test_dtype(tmp_path, name):
    sw.write([X, X.astype(np.float64)], tmp_path / name, dtype="float32")
    assert_same_matrix(sw.read(tmp_path / name).X, sp.vstack([X, X]))


def test_overwriting_leaves_no_stale_shard_and_removes_nothing_else(root):
    sw.write(X, f"{root}/out", shards=5, format="tfrecord")
    storage.write_bytes(f"{root}/out/notes.txt", b"mine")
    written = sw.write(X[:7], f"{root}/out", shards=2, overwrite=True)
    assert names(f"{root}/out") == ["notes.txt", *map(storage.basename, written)]
    assert_same_matrix(sw.read(f"{root}/out").X, X[:7])

    sw.write(X, f"{root}/spec/a@3.gz")
    storage.write_bytes(f"{root}/spec/a-notes.gz", b"mine")
    written = sw.write(X, f"{root}/spec/a@2.gz", overwrite=True)
    assert names(f"{root}/spec") == [*map(storage.basename, written), "a-notes.gz"]


def test_other_data_is_neither_removed_nor_mixed_in(root):
    sw.write(X, f"{root}/out/mine.rec")
    with pytest.raises(FileExistsError, match=r"mine\.rec already exists, and would be mixed"):
        sw.write(X, f"{root}/out", shards=2, overwrite=True)
    with pytest.raises(FileExistsError, match="is a file"):
        sw.write(X, f"{root}/out/mine.rec", shards=2, overwrite=True)
    assert names(root) == ["out/mine.rec"]


@pytest.mark.parametrize("name", ["a.rec", "a/", "a@2"])
def test_rewriting_from_the_same_place(tmp_path, name):
    uri = f"{tmp_path}/{name}"
    sw.write(X, uri, ids=IDS, labels=LABELS)
    sw.write(sw.iter_batches(uri, 5), uri, overwrite=True)
    assert_holds_all(uri)


@pytest.mark.parametrize(("name", "shards"), [("a.rec", None), ("a", 4), ("a@4", None)])
def test_a_failure_in_the_last_row_keeps_the_old_data(root, name, shards):
    sw.write(X, f"{root}/{name}", ids=IDS, labels=LABELS, shards=shards)
    before = names(root)
    with pytest.raises(sw.DataError, match="record 22: the id is not valid Unicode"):
        sw.write(X, f"{root}/{name}", ids=[*IDS[:22], "\ud800"], shards=shards, overwrite=True)
    assert names(root) == before
    assert_holds_all(f"{root}/{name}")


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (X[:0], {}, "no rows"),
        ([], {}, "no rows"),
        ([], {"shards": 2}, "no rows"),
        ([X, X[:, :3]], {}, "batch 1: its width is 3, but it was 9"),
        ([X, X.astype(int)], {}, "its dtype is int64"),
        ([X, X.toarray()], {}, "its layout is dense"),
        ([as_rows(X, IDS), X], {}, "type of id is none"),
        ([X, X], {"ids": IDS}, "at least 46 rows but 23 ids"),
        ([X[:3]], {"labels": LABELS}, "there are 3 rows but 23 labels"),
        ([[1, 2], [3, 4]], {}, "batch 0: expected a 2-D matrix"),
        ("a.rec", {}, r"write\(X, uri\)"),
        (X, {"shards": 0}, "shards must be"),
        (X, {"shards": 2.0}, "shards must be"),
        (X, {"format": "csv"}, "csv cannot be written"),
        (X, {"format": "lmdb", "compression": "gzip"}, "neither compressed nor"),
        (X, {"compression": "lz4"}, "unknown compression"),
        (X, {"kms_key": "key"}, "only to s3://"),
    ],
)
def test_bad_input(tmp_path, given, options, message):
    for form in (given, iter(given)) if isinstance(given, list) else (given,):
        with pytest.raises(sw.SparsewireError, match=message):
            sw.write(form, tmp_path / "a", **options)
        assert not [files for _, _, files in os.walk(tmp_path) if files]


def test_frames_with_their_columns_in_another_order(tmp_path):
    import pandas as pd

    frame = pd.DataFrame({"a": [1.0], "b": [2.0]})
    with pytest.raises(sw.DataError, match="list of columns"):
        sw.write([frame, frame[["b", "a"]]], tmp_path / "a")


@pytest.mark.parametrize("name", ["a.jsonl", "a.NDJSON.gz", "a.txt", "a.xlsx", "a.json.gz"])
def test_records_under_the_name_of_another_format_must_be_asked_for(tmp_path, name):
    sw.write(np.eye(2), tmp_path / name, format="recordio")
    sw.write(np.eye(2), tmp_path / "a.bin")
    with pytest.raises(ValueError, match="named like a format that cannot be written"):
        sw.write(np.eye(2), tmp_path / name, overwrite=True)
    with pytest.raises(ValueError, match="named like a format that cannot be written"):
        sw.convert(tmp_path / "a.bin", tmp_path / name, overwrite=True)
    assert sw.read(tmp_path / name).X.toarray().tolist() == [[1, 0], [0, 1]]
