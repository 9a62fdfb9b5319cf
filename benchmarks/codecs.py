"""Encoding, decoding and reading files, on one core."""

import gzip
import os

import numpy as np
from sklearn.datasets import load_svmlight_file

import sparsewire as sw
from benchmarks.matrices import text_ids, variations
from benchmarks.timing import compare
from support.common import assert_same_matrix
from support.peers import sdk_decode, sdk_encode, tensorflow_read, tensorflow_write

SDK_READER, SDK_WRITER = "SDK v2 read_records + CSR", "SDK v2 writer"
TF_READERS = {False: "tf.data + SparseFeature", True: "tf.data, tuned"}
TF_WRITERS = {False: "TFRecordWriter + Example", True: "TFRecordWriter, tuned"}


def same_rows(ours, theirs):
    assert_same_matrix(ours.X, theirs)


def run(X, folder, rounds):
    # Before TensorFlow starts its threads, which inherit this.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    yield from recordio(X, "", rounds, targets=(100, 200))
    yield from tfrecord(X, "", folder, rounds, tuned=False, targets=(15, 60))
    yield from tfrecord(X, "", folder, rounds, tuned=True)
    yield libsvm(X[: X.shape[0] // 5], folder, rounds)
    for name, matrix in variations(X).items():
        yield from recordio(matrix, f", {name}", rounds)
        yield from tfrecord(matrix, f", {name}", folder, rounds, tuned=True)
    yield from with_ids_and_gzip(X[: X.shape[0] // 5], folder, rounds)


def recordio(X, variation, rounds, targets=(None, None)):
    written = []

    def check(ours, theirs):
        written.append(theirs)
        assert_same_matrix(sw.decode(ours, "recordio").X, X)
        assert ours == theirs or not X.has_canonical_format

    yield compare(
        f"Encode RecordIO{variation}",
        lambda: sw.encode(X),
        SDK_WRITER,
        lambda: sdk_encode(X),
        check=check,
        rounds=rounds,
        target=targets[1],
    )
    yield compare(
        f"Decode RecordIO{variation}",
        lambda: sw.decode(written[0], "recordio"),
        SDK_READER,
        lambda: sdk_decode(written[0]),
        check=same_rows,
        rounds=rounds,
        target=targets[0],
    )


def tfrecord(X, variation, folder, rounds, tuned, targets=(None, None)):
    path, width = folder / "input.tfrecord", X.shape[1]
    rounded = X.astype(np.float32)  # TensorFlow's side holds no more than this

    def check(ours, _):
        (folder / "ours.tfrecord").write_bytes(ours)
        assert_same_matrix(sw.decode(ours, "tfrecord").X, X)
        for written in (folder / "ours.tfrecord", path):
            assert_same_matrix(tensorflow_read(written, width, True).sorted_indices(), rounded)

    yield compare(
        f"Encode TFRecord{variation}",
        lambda: sw.encode(X, "tfrecord"),
        TF_WRITERS[tuned],
        lambda: tensorflow_write(X, path, tuned),
        check=check,
        rounds=rounds,
        target=targets[1],
    )
    if X.dtype == np.float64:
        path = folder / "ours.tfrecord"
    body = path.read_bytes()
    readers = {"Decode TFRecord": lambda: sw.decode(body, "tfrecord", n_features=width)}
    if tuned and not variation:
        readers["Read a TFRecord file"] = lambda: sw.read(path, n_features=width)
    for work, read in readers.items():
        yield compare(
            work + variation,
            read,
            TF_READERS[tuned],
            lambda: tensorflow_read(path, width, tuned),
            check=lambda ours, theirs: assert_same_matrix(ours.X.astype(np.float32), theirs),
            rounds=rounds,
            target=targets[0],
        )


def libsvm(X, folder, rounds):
    path, width = folder / "input.libsvm", X.shape[1]
    sw.write(X, path)
    return compare(
        "Read libsvm",
        lambda: sw.read(path, index_base=0, n_features=width),
        "load_svmlight_file",
        lambda: load_svmlight_file(str(path), zero_based=True, n_features=width)[0],
        check=same_rows,
        rounds=rounds,
        target=10,
    )


def with_ids_and_gzip(X, folder, rounds):
    ids = text_ids(X.shape[0])
    body = sw.encode(X, ids=ids)

    def check(ours, theirs):
        same_rows(ours, theirs)
        assert ours.ids.tolist() == ids

    yield compare(
        "Decode RecordIO, text ids",
        lambda: sw.decode(body, "recordio"),
        SDK_READER,
        lambda: sdk_decode(body),
        check=check,
        rounds=rounds,
    )
    path = folder / "input.rec.gz"
    path.write_bytes(gzip.compress(body, 6))
    yield compare(
        "Read RecordIO, gzip",
        lambda: sw.read(path),
        f"gzip + {SDK_READER}",
        lambda: sdk_decode(gzip.decompress(path.read_bytes())),
        check=check,
        rounds=rounds,
    )
