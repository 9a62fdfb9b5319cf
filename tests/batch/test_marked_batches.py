"""A bad row keeps its place in a batch, however the batch is read, cut or joined."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire.batch.batch import can_concat, concat_batches, insert_bad_rows, without_errors
from sparsewire.batch.rows import as_given
from sparsewire.batch.table import Table
from sparsewire.data.read import empty_batch
from sparsewire.data.source.source import iter_chunks, open_source
from sparsewire.formats.chunks import place_row, read_batch
from sparsewire.formats.columns import roles
from sparsewire.formats.records.framing import frame
from sparsewire.formats.registry import FORMATS
from sparsewire.jobs.inputs.record_stream import EncodedRecords
from support.reading import refusal, saved
from support.tables import written

X = np.array([[1, 2], [3, 4]], np.float32)
KEPT = pa.table({"shop": pa.array(["a", "b"]).dictionary_encode()})
GOOD = {
    "dense": sw.Rows(X, np.array([10, 12]), np.array([0, 1]), kept=KEPT),
    "sparse": sw.Rows(sp.csr_array(X), np.array([10, 12]), np.array([0, 1]), kept=KEPT),
    "table": Table(pa.table({"a": [1, 3], "b": [2, 4]}), np.array([10, 12]), kept=KEPT),
}


def cells(batch):
    if isinstance(batch, Table):
        return [list(row.values()) for row in batch.features.to_pylist()]
    return sp.csr_array(batch.X).toarray().tolist()


def read(path, **options):
    source = open_source(path, **options)
    [chunk] = iter_chunks(source, source.files[0])
    return chunk, read_batch(chunk, empty_batch(source))


@pytest.mark.parametrize("kind", GOOD)
def test_bad_rows_survive_cutting_and_joining(kind):
    batch = insert_bad_rows(GOOD[kind], {1: "x", 3: "y"}, [11, "of another type"])
    assert batch.ids.tolist() == [10, 11, 12, None]
    assert batch.kept["shop"].to_pylist() == ["a", None, "b", None]
    assert cells(batch)[::2] == cells(without_errors(batch)) == X.tolist()
    joined = concat_batches([batch[2:], batch[:0], batch[:2], batch[1:2]])
    assert joined.errors == {1: "y", 3: "x", 4: "x"}
    assert joined.ids.tolist() == [12, None, 10, 11, 11]
    assert cells(without_errors(joined)) == X[::-1].tolist()


def test_many_blank_dense_rows_take_little_memory():
    wide = np.ones((1, 100_000))
    batch = insert_bad_rows(sw.Rows(wide), dict.fromkeys(range(100_000), "x"))
    assert batch.X.nnz == wide.size
    np.testing.assert_array_equal(as_given(without_errors(batch)), wide, strict=True)


def test_only_batches_that_reach_the_model_alike_can_be_joined():
    alike = [
        *(sw.Rows(each) for each in (X, X.astype(float), X[:, :1], sp.csr_array(X))),
        sw.Rows(X, np.array([1, 2])),
        sw.Rows(X, np.array(["1", "2"], object)),
        sw.Rows(X, feature_names=np.array(["a", "b"], object)),
        *(Table(pa.table({"a": column})) for column in ([1, 2], [1, None], [1.0], ["x"])),
        *(Table(pa.table({"a": pa.array([name]).dictionary_encode()})) for name in "xy"),
    ]
    for first in alike:
        assert [can_concat(first, other[:]) for other in alike] == [o is first for o in alike]


def test_blanks_are_never_written(tmp_path):
    batch = insert_bad_rows(sw.Rows(X), {1: "it is broken."})
    with pytest.raises(sw.DataError, match="record 1: it is broken"):
        sw.write(batch, tmp_path / "out.rec")


def test_rows_that_were_pickled_without_errors_have_none():
    rows = sw.Rows(X)
    del vars(rows)["errors"]
    assert pickle.loads(pickle.dumps(rows))[:1].errors == {}


def records(format, split_type):
    one = [sw.encode(row[None], format, ids=[n]) for n, row in enumerate([X[0], X[0, :1], X[1]])]
    return b"".join([*one, frame([b"\xff\xff\xff"], split_type)])


LINES = [json.dumps({"id": n, "features": row}) for n, row in enumerate([[1, 2], [1], [3, 4]])]
FILES = {
    "a.rec": (records("recordio", "RecordIO"), {}),
    "a.tfrecord": (records("tfrecord", "TFRecord"), {}),
    "a.jsonl": ("\n\n".join([*LINES, "{\n"]), {}),
    "a.libsvm": ("0 0:1 1:2\n# no row\n0 0:x\n\n0 0:3 1:4\n0 7:1\n", {"index_base": 0}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_marked_row_is_placed_as_strict_reading_places_it(tmp_path, name):
    content, options = FILES[name]
    path = saved(tmp_path, content, name)
    chunk, batch = read(path, n_features=2, **options)
    assert (list(batch.errors), cells(batch)[::2]) == ([1, 3], X.tolist())
    assert name == "a.libsvm" or batch.ids.tolist() == [0, 1, 2, None]
    placed = place_row(chunk, 1, batch.errors[1], 0)
    assert str(placed) == str(refusal(path, n_features=2, **options))
    assert place_row(chunk, 2, "the model rejects it.", 0).record == 2


def test_bad_vectors_are_marked_in_one_pass_and_never_trained_on(tmp_path, monkeypatch):
    path = written(
        tmp_path, {"v": [[1.0, 2.0], None, [3.0, 4.0], [5.0]] * 250, "k": range(1000)}, "a.parquet"
    )
    casts, cast = [], roles.cast_cells
    monkeypatch.setattr(roles, "cast_cells", lambda *given: casts.append(1) or cast(*given))
    _, batch = read(path, features_column="v", id_column="k", n_features=2)
    assert (list(batch.errors), len(casts)) == (list(range(1, 1000, 2)), 1)
    assert batch.ids.tolist() == list(range(1000))
    assert refusal(path, features_column="v", n_features=2).record == 1
    with pytest.raises(sw.DataError, match="record 1: column 'v' is null"):
        list(sw.iter_batches(path, 10, features_column="v", n_features=2))


@pytest.mark.parametrize("format", ["recordio", "tfrecord"])
def test_a_block_carries_its_errors_and_kept_columns(tmp_path, format):
    batch = insert_bad_rows(GOOD["sparse"], {1: "x", 3: "y"}, [11, None])
    [block] = EncodedRecords(FORMATS[format], batches=lambda: [(0, batch)]).blocks()
    first, rest = block.split(2)
    assert (first.errors, rest.errors) == ({1: "x"}, {1: "y"})
    assert rest.kept["shop"].to_pylist() == ["b", None]
    _, sent = read(saved(tmp_path, bytes(first.data) + bytes(rest.data)), format=format)
    assert (list(sent.errors), sent.ids.tolist()) == ([1, 3], [10, 11, 12, None])
    assert cells(without_errors(sent)) == X.tolist()
