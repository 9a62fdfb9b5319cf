import tracemalloc

import numpy as np
import pytest
from google.protobuf.json_format import ParseDict

from sparsewire import DataError, iter_batches, ragged, tfrecord
from sparsewire.errors import UsageError

ROWS = 50
COLUMNS = {
    "tokens": [[[n] * (n % 3)] * (n % 4) for n in range(ROWS)],
    "steps": [np.full((n % 3, 2), n / 3) for n in range(ROWS)],
    "words": [["é\0"] * (n // 25) for n in range(ROWS)],
    "number": np.arange(ROWS, dtype=np.int16),
}


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    uri = tmp_path_factory.mktemp("ragged") / "rows@3.gz"
    ragged.write(uri, COLUMNS)
    return uri


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("sparsewire.training.ragged.batches.CHUNK_BYTES", 2000)
    monkeypatch.setattr("sparsewire.training.ragged.batches.SURVEY_RECORDS", 3)


def lists(column):
    return column.to_lists() if isinstance(column, ragged.Ragged) else column.tolist()


def write_examples(path, records):
    messages = [ParseDict({"features": {"feature": each}}, tfrecord.Example()) for each in records]
    tfrecord.write_tfrecords(messages, path)
    return path


def ints(*values):
    return {"int64_list": {"value": list(values)}}


@pytest.mark.parametrize("size", [1, 7, 100])
@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_hold_the_rows_that_read_gives_in_the_same_types(uri, size, shuffle):
    whole, seen = ragged.read(uri), []
    for batch in ragged.iter_batches(uri, size, shuffle=shuffle, seed=0, buffer_size=10):
        assert list(batch) == list(COLUMNS)
        numbers = batch["number"].tolist()
        assert len(numbers) == min(size, ROWS - len(seen))
        for name, column in batch.items():
            assert (column.dtype, column.shape[1:]) == (whole[name].dtype, whole[name].shape[1:])
            assert lists(column) == [lists(whole[name])[n] for n in numbers]
        seen += numbers
    assert sorted(seen) == list(range(ROWS)) and (seen != sorted(seen)) == shuffle


def test_workers_share_the_split_that_a_matrix_would_have(uri):
    options = {"columns": ["number"], "split": (0.5, 1), "shuffle": True, "seed": 1, "workers": 2}
    batches = [each for n in (0, 1) for each in ragged.iter_batches(uri, 4, worker=n, **options)]
    assert all(list(batch) == ["number"] for batch in batches)
    (part,) = iter_batches(np.ones((ROWS, 1)), ROWS, labels=range(ROWS), split=(0.5, 1))
    assert sorted(n for batch in batches for n in batch["number"]) == part.labels.tolist()


def test_a_foreign_feature_keeps_its_type_where_it_is_absent_or_empty(tmp_path):
    empty = {"float_list": {}}
    records = [{"a": ints(1), "b": empty}, *[{"a": empty}] * 5, {"b": ints(2, 3)}, {"b": empty}]
    batches = list(ragged.iter_batches(write_examples(tmp_path / "rows", records), 1))
    assert {column.dtype.name for batch in batches for column in batch.values()} == {"int64"}
    assert [lists(batch["b"])[0] for batch in batches] == [[]] * 6 + [[2, 3], []]


def test_feature_lists_keep_their_rank_where_they_are_absent(tmp_path):
    steps = {"feature_list": {"a": {"feature": [ints(1), ints(2, 3)]}}}
    messages = [
        ParseDict(each, tfrecord.SequenceExample()) for each in ({"feature_lists": steps}, {})
    ]
    tfrecord.write_tfrecords(messages, tmp_path / "rows")
    first, second = (batch["a"] for batch in ragged.iter_batches(tmp_path / "rows", 1))
    assert (lists(first), lists(second), second.ragged_rank) == ([[[1], [2, 3]]], [[]], 2)


def test_a_late_feature_is_an_error_until_the_columns_are_named(tmp_path):
    path = write_examples(tmp_path / "rows", [{"a": ints(1)}] * 6 + [{"late": ints(2)}])
    with pytest.raises(DataError, match=r"rows, record 6: the feature 'late'.*columns="):
        list(ragged.iter_batches(path, 4, shuffle=True))
    (batch,) = ragged.iter_batches(path, 10, columns=["late"])
    assert lists(batch["late"]) == [[]] * 6 + [[2]]
    with pytest.raises(DataError, match=r"no column 'b'\. The columns are 'a', 'late'"):
        ragged.iter_batches(path, 10, columns=["b"])


def test_a_fault_is_placed_in_its_file_even_after_a_shuffle(tmp_path):
    write_examples(tmp_path / "1", [{"a": ints(1)}] * 5)
    write_examples(tmp_path / "2", [{"a": ints(1)}, {"a": {"float_list": {"value": [0.5]}}}])
    with pytest.raises(DataError, match="2, record 1: the feature 'a' is a float_list here"):
        list(ragged.iter_batches(tmp_path, 1, shuffle=True))
    ragged.write(tmp_path / "2", {"a": [[1]]}, overwrite=True)
    with pytest.raises(DataError, match="2, record 0: its columns are not those of the first"):
        list(ragged.iter_batches(tmp_path, 1, shuffle=True))
    (tmp_path / "2").write_bytes((tmp_path / "1").read_bytes()[:-1])
    with pytest.raises(DataError, match="2, record 4"):
        list(ragged.iter_batches(tmp_path, 1, shuffle=True))


@pytest.mark.parametrize("options", [{"dense": True}, {"columns": "number"}])
def test_bad_options_are_refused_at_the_call(uri, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        ragged.iter_batches(uri, 4, **options)


def test_memory_does_not_grow_with_the_file(tmp_path):
    peaks = []
    for rows in (100, 1000):
        ragged.write(tmp_path / str(rows), {"a": [[b"x" * 5000]] * rows})
        tracemalloc.start()
        batches = ragged.iter_batches(tmp_path / str(rows), 10, shuffle=True, buffer_size=40)
        assert sum(len(batch["a"]) for batch in batches) == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
