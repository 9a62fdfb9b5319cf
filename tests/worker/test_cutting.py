"""Tasks follow the work, not the files."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsewire import storage
from sparsewire.data.source.source import open_source
from sparsewire.worker.cutting import MAX_TASK_SECONDS, choose_task_bytes, cut_tasks
from sparsewire.worker.receipts import RangeRead
from sparsewire.worker.work import read_range
from support.faults import faulty_s3

MB = 2**20
WRITERS = {
    "parquet": lambda frame: frame.to_parquet(),
    "csv": lambda frame: frame.to_csv(index=False).encode(),
    "csv.gz": lambda frame: gzip.compress(frame.to_csv(index=False).encode()),
    "jsonl.gz": lambda frame: gzip.compress(frame.to_json(orient="records", lines=True).encode()),
}


def write_numbers(path, start, stop):
    numbers = np.arange(start, stop)
    frame = pd.DataFrame({"n": numbers, "x": np.sin(numbers)})
    storage.write_bytes(path, WRITERS[path.name.partition(".")[2]](frame))


def read_tasks(source, cuts):
    """The numbers in each task."""

    def read(each):
        chunks = read_range(source, each, RangeRead())
        return [number for chunk in chunks for number in chunk().X[:, 0]]

    return [[number for each in task.ranges for number in read(each)] for task, _ in cuts]


@pytest.mark.parametrize(
    ("size", "workers", "count"),
    [(5000, 96, 1), (3 * MB, 96, 3), (640 * MB, 4, 32), (64_000 * MB, 4, 1000)],
)
def test_each_worker_gets_many_tasks_of_bounded_size(size, workers, count):
    assert -(-size // choose_task_bytes(size, workers, None)) == count


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_slow_model_gets_tasks_of_minutes_from_any_file(tmp_path, suffix):
    write_numbers(path := tmp_path / f"in.{suffix}", 0, 60_000)
    source, row_seconds = open_source(path), 1 / 7
    cuts = cut_tasks(source, 1, 60_000 * row_seconds / source.files[0].size)
    found = read_tasks(source, cuts)
    assert [number for task in found for number in task] == list(range(60_000))
    assert max(map(len, found)) * row_seconds < 2 * MAX_TASK_SECONDS
    assert len(found) < 60


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("rows", [1, 6])
def test_no_task_is_smaller_than_a_row_that_takes_half_an_hour(tmp_path, suffix, rows):
    write_numbers(path := tmp_path / f"in.{suffix}", 0, rows)
    source = open_source(path)
    found = read_tasks(source, cut_tasks(source, 16, rows * 1800 / source.files[0].size))
    assert [number for task in found for number in task] == list(range(rows))
    assert len(found) <= rows + 1  # a header counts as a record


def test_one_row_group_keeps_every_worker_busy(tmp_path):
    write_numbers(path := tmp_path / "in.parquet", 0, 400_000)
    source = open_source(path)
    assert list(map(len, read_tasks(source, cut_tasks(source, 4)))) == [100_000] * 4


def test_small_files_share_a_task(tmp_path):
    for number in range(200):
        write_numbers(tmp_path / f"{number}.csv", 3 * number, 3 * number + 3)
    source = open_source(tmp_path)
    found = read_tasks(source, cut_tasks(source, 2))
    assert [number for task in found for number in task] == list(range(600))
    assert 2 <= len(found) <= 5


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([1, 2, 40, 900]), min_size=1, max_size=5),
    st.sampled_from(list(WRITERS)),
    st.integers(1, 5),
    st.sampled_from([None, 0.001, 0.1]),
)
def test_every_row_is_in_one_task(tmp_path_factory, counts, suffix, workers, byte_seconds):
    folder, starts = tmp_path_factory.mktemp("in"), np.cumsum([0, *counts])
    for number in range(len(counts)):
        write_numbers(folder / f"{number}.{suffix}", *starts[number : number + 2])
    source = open_source(folder)
    found = read_tasks(source, cut_tasks(source, workers, byte_seconds))
    assert [number for task in found for number in task] == list(range(starts[-1]))


def test_cutting_a_large_file_reads_only_its_head(aws, bucket, monkeypatch):
    storage.write_bytes(f"{bucket}/a.csv", b"a,b\n" + b"1,2\n" * MB)
    source = open_source(f"{bucket}/a.csv")
    with faulty_s3(aws, monkeypatch) as proxy:
        assert len(cut_tasks(source, 8)) == 5
    assert {request.method for request in proxy.requests} == {"GET"}
    assert max(int(request.headers["Range"].split("-")[1]) for request in proxy.requests) < 2**16
