import pickle
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from itertools import islice

import numpy as np
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire.errors import UsageError
from sparsewire.training.shuffling import Permutation
from support.common import assert_same_matrix, random_csr
from support.gcs import gcs_bucket, gcs_emulator  # noqa: F401

ROWS = 1003
# The first column numbers the rows, from 1.
X = sp.hstack([np.arange(1.0, ROWS + 1)[:, None], random_csr(ROWS, 9)], format="csr")
SOURCES = ["rows.lmdb", "dense.lmdb", "rows.pkl", "rows.rec", "shards", "rows.csv", "matrix"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for name in ("rows.lmdb", "rows.rec"):
        sw.write(X, folder / name)
    sw.write(X.toarray(), folder / "dense.lmdb")
    sw.write(X, folder / "shards", format="tfrecord", shards=7)
    (folder / "rows.pkl").write_bytes(pickle.dumps(X))
    header = ",".join("abcdefghij")
    np.savetxt(folder / "rows.csv", X.toarray(), delimiter=",", header=header, comments="")
    return folder


@pytest.fixture(params=SOURCES)
def uri(request, folder, monkeypatch):
    monkeypatch.setattr("sparsewire.formats.records.reader.CHUNK_BYTES", 5000)
    for module in ("batcher", "shuffling"):
        monkeypatch.setattr(f"sparsewire.training.{module}.WINDOW_BYTES", 5000)
    return X if request.param == "matrix" else folder / request.param


def numbers(batches):
    return [int(n) - 1 for batch in batches for n in sp.csr_array(batch.X).toarray()[:, 0]]


def test_batches_are_the_rows_in_order_sparse_or_dense(uri):
    batches = list(sw.iter_batches(uri, 100))
    assert [len(batch) for batch in batches] == [100] * 10 + [3]
    for start, batch in zip(range(0, ROWS, 100), batches, strict=True):
        assert isinstance(batch.X, sp.csr_array)
        assert_same_matrix(batch.X, X[start : start + 100])
    dense = [batch.X for batch in sw.iter_batches(uri, 100, dense=True, drop_last=True)]
    assert all(type(array) is np.ndarray and array.flags.c_contiguous for array in dense)
    np.testing.assert_array_equal(np.concatenate(dense), X[:1000].toarray())


def test_each_epoch_is_a_new_order_of_every_row_and_the_seed_repeats_it(uri):
    def order(seed):
        return numbers(sw.iter_batches(uri, 64, shuffle=True, seed=seed, epochs=2, buffer_size=200))

    both = order(1)
    first, second = both[:ROWS], both[ROWS:]
    assert sorted(first) == sorted(second) == list(range(ROWS))
    assert first != second and np.mean(np.diff(first) == 1) < 0.05
    assert both == order(1) != order(2)
    assert order(None) != order(None)


@pytest.mark.parametrize("workers", [3, 8])
@pytest.mark.parametrize("shuffle", [False, True])
def test_workers_share_out_the_rows_and_given_labels_follow_them(uri, workers, shuffle):
    options = {"shuffle": shuffle, "seed": 5, "labels": np.arange(ROWS), "buffer_size": 100}
    seen = []
    for worker in range(workers):
        batches = list(sw.iter_batches(uri, 32, worker=worker, workers=workers, **options))
        share = numbers(batches)
        assert share == np.concatenate([batch.labels for batch in batches]).tolist()
        assert str(uri).endswith("shards") or abs(len(share) - ROWS / workers) < 1
        seen += share
    assert sorted(seen) == list(range(ROWS))


def test_an_epoch_can_be_asked_for_by_its_number(uri):
    options = {"shuffle": True, "seed": 1, "buffer_size": 200}
    three = numbers(sw.iter_batches(uri, 64, epochs=3, **options))
    assert numbers(sw.iter_batches(uri, 64, epoch=1, epochs=2, **options)) == three[ROWS:]


# The first and the last rows that version 0.1.0 gave: alone, and as the second of two workers.
RELEASED_ORDERS = {
    "rows.lmdb": ([17, 55, 26, 56, 38, 1, 23, 16], [9, 31, 40, 6, 38, 1, 23, 16]),
    "rows.rec": ([38, 17, 51, 0, 20, 55, 36, 48], [59, 55, 7, 21, 39, 31, 13, 49]),
    "shards": ([45, 52, 57, 49, 32, 33, 31, 35], [52, 11, 17, 56, 53, 4, 1, 5]),
    "stores": ([48, 52, 56, 50, 54, 51, 8, 53], [37, 27, 24, 20, 21, 29, 27, 34]),
}


@pytest.mark.parametrize("name", RELEASED_ORDERS)
def test_a_seed_keeps_its_order_from_release_to_release(tmp_path, name):
    if name == "stores":
        for number in range(3):
            sw.write(X[20 * number : 20 * number + 20], tmp_path / name / f"{number}.mdb")
    else:
        sharded = {"format": "tfrecord", "shards": 7} if name == "shards" else {}
        sw.write(X[:60], tmp_path / name, **sharded)
    options = {"shuffle": True, "seed": 3, "epochs": 2, "buffer_size": 16}
    for worker, ends in enumerate(RELEASED_ORDERS[name]):
        batches = sw.iter_batches(tmp_path / name, 8, worker=worker, workers=worker + 1, **options)
        order = numbers(batches)
        assert order[:4] + order[-4:] == ends


def test_a_table_in_memory_takes_columns_and_refuses_what_is_for_files():
    import pandas as pd

    frame = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]})
    (batch,) = sw.iter_batches(frame, 5, columns=["b"], labels=frame["a"], dense=True)
    assert (batch.X.tolist(), batch.labels.tolist()) == ([[4], [5], [6]], [1, 2, 3])
    assert batch.feature_names.tolist() == ["b"]
    with pytest.raises(UsageError, match="label_column is for files"):
        sw.iter_batches(frame, 5, label_column="a")
    assert list(sw.iter_batches(X[:0], 5, shuffle=True, split=(0, 0.5))) == []


@pytest.mark.parametrize("rows", [5, 20])
def test_a_file_that_changed_after_the_count_never_shifts_the_labels(tmp_path, rows):
    sw.write(X[:10], tmp_path / "rows.rec")
    batches = sw.iter_batches(tmp_path / "rows.rec", 100, labels=range(10))
    sw.write(X[:rows], tmp_path / "rows.rec", overwrite=True)
    with pytest.raises(sw.SparsewireError, match=r"rows\.rec was changed"):
        next(batches)


def test_the_wrong_number_of_labels_is_refused_before_any_batch(uri):
    with pytest.raises(sw.DataError, match="1,003 rows but 1,002 labels"):
        sw.iter_batches(uri, 8, labels=np.zeros(ROWS - 1))


def test_changing_a_batch_does_not_change_the_next_epoch(uri):
    labels, sums = np.ones(ROWS), []
    for batch in sw.iter_batches(uri, ROWS, epochs=2, labels=labels):
        sums.append((batch.X.sum(), batch.labels.sum()))
        batch.X.data[:] = batch.labels[:] = 0
    assert sums[0] == sums[1]


def test_a_width_that_is_not_the_expected_one_is_refused(uri):
    with pytest.raises(sw.DataError, match="11"):
        next(sw.iter_batches(uri, 8, n_features=11))


def test_endless_epochs_go_on_but_never_spin(folder):
    assert len(numbers(islice(sw.iter_batches(folder / "rows.rec", ROWS, epochs=None), 5))) == 5015
    with pytest.raises(UsageError, match="for ever"):
        next(sw.iter_batches(folder / "rows.rec", ROWS + 1, epochs=None, drop_last=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"epochs": -1}, "epochs"),
        ({"worker": 2, "workers": 2}, "counts from 0"),
        ({"shuffle": True, "workers": 2}, "one seed"),
        ({"seed": "x"}, "seed"),
        ({"shufle": True}, "shufle"),
        ({"epoch": -1}, "epoch must"),
        *(({"split": bad}, "split must") for bad in (0.9, (0.9, 0.1), (0, 90), (0.5, 0.5), "01")),
    ],
)
def test_bad_options_are_refused_at_the_call(folder, options, message):
    with pytest.raises(UsageError, match=message):
        sw.iter_batches(folder / "rows.rec", **{"batch_size": 8, **options})


@pytest.mark.parametrize("size", [0, 1, 2, 3, 16, 17, 1000, 65_537])
def test_a_permutation_holds_every_number_once(size):
    order = Permutation(size, np.random.default_rng(0)).at(np.arange(size))
    np.testing.assert_array_equal(np.sort(order), np.arange(size))


def test_a_permutation_is_even_handed_and_needs_no_table_of_rows():
    random = np.random.default_rng(0)
    orders = Counter(tuple(Permutation(4, random).at(np.arange(4))) for _ in range(2400))
    assert len(orders) == 24 and 60 < min(orders.values()) <= max(orders.values()) < 140
    first = Permutation(10**10, random).at(np.arange(10_000))
    assert np.bincount(first // 10**9).min() > 850
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.05


FORKING = """
import os, sys, numpy as np, sparsewire as sw
def total(batches):
    return sum(batch.X[:, 0].sum() for batch in batches)
uri, whole = sys.argv[1], sum(range(30_000))
sw.write(np.arange(30_000.0)[:, None] + np.zeros(50), uri)  # three pieces
batches = sw.iter_batches(uri, 100, dense=True)
seen = total([next(batches)])
children = []
for _ in range(2):
    if not (pid := os.fork()):
        fresh = total(sw.iter_batches(uri, 100, dense=True, shuffle=True))
        rest = total(batches)
        again = total(sw.iter_batches(uri, 99, dense=True))
        sys.exit(not seen + rest == fresh == again == whole)
    children.append(pid)
assert seen + total(batches) == whole
assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0]
"""


@pytest.mark.parametrize("name", ["rows.lmdb", "rows.rec.gz"])
@pytest.mark.parametrize("remote", [False, True])
def test_an_iterator_under_way_goes_on_in_the_parent_and_in_its_children(
    request, tmp_path, name, remote
):
    root = request.getfixturevalue("bucket") if remote else tmp_path
    subprocess.run([sys.executable, "-c", FORKING, f"{root}/{name}"], check=True)


@pytest.mark.skipif(find_spec("torch") is not None, reason="PyTorch is installed")
def test_without_pytorch_it_says_what_to_do():
    with pytest.raises(sw.SparsewireError, match="pip install torch"):
        sw.torch.dataset(X, 8)


def test_a_pickle_on_gcs(gcs_bucket):  # noqa: F811
    from sparsewire import storage

    storage.write_bytes(f"{gcs_bucket}/tfidf.pkl", pickle.dumps(X))
    batches = sw.iter_batches(f"{gcs_bucket}/tfidf.pkl", 50, shuffle=True, labels=range(ROWS))
    assert all(numbers([batch]) == batch.labels.tolist() for batch in batches)
