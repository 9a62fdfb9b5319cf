"""Which files are used in place, and what new shards look like."""

import gzip
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsewire as sw
from sparsewire import storage
from sparsewire.core.rows import as_rows
from sparsewire.formats.table import FORMATS
from sparsewire.jobs.delivery.as_records import FilesInPlace, split_records
from sparsewire.jobs.inputs.record_stream import EncodedRecords, FileRecords
from sparsewire.jobs.runners.lookup import choose_runner
from support.common import assert_same_matrix
from support.jobs import numbered


def staged(records, folder, instances, reaches=True):
    runner = choose_runner(sw.SageMaker(instance_count=instances))
    runner.reaches = lambda uri: reaches
    folders = {"staging_folder": f"{folder}/input-a0000000/", "output_folder": f"{folder}/out/"}
    request = SimpleNamespace(runner=runner, run="a0000000", preflight=True, **folders)
    delivery = split_records(request, records)
    written = delivery.write(None)
    assert [s.uri for s in written.shards] == [s.uri for s in delivery.inventory.shards]
    for shard in written.shards:
        assert len(sw.read(shard.uri)) == shard.rows > 0
        assert storage.stat(shard.uri) == (shard.uri, shard.size, shard.etag)
    return delivery, written


@settings(max_examples=25, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([0, 1, 5, 900]), min_size=1, max_size=30),
    st.integers(1, 3),
    st.integers(1, 9),
)
def test_shards_are_contiguous_and_never_empty(tmp_path_factory, lengths, instances, batch):
    X = sp.csr_matrix(np.arange(900) < np.array(lengths)[:, None], dtype=np.float32)
    rows = as_rows(X, ids=range(len(lengths)))
    batches = [(0, rows[start : start + batch]) for start in range(0, len(rows), batch)]
    folder = tmp_path_factory.mktemp("job")
    records = EncodedRecords(FORMATS["recordio"], batches=lambda: batches)

    _, written = staged(records, folder, instances)

    assert len(written.shards) == min(4 * instances, len(lengths))
    whole = sw.read(folder / "input-a0000000")
    assert_same_matrix(whole.X, X)
    assert whole.ids.tolist() == list(range(len(lengths)))


@pytest.mark.parametrize(
    ("files", "reaches", "in_place"),
    [
        ({"a": 100, "b": 120}, True, True),
        ({"a.gz": 100, "b.gz": 120}, True, True),
        ({"a": 100, "b": 120}, False, False),
        ({"huge": 220}, True, False),
        ({"a": 210, "b": 10}, True, False),
        ({"a": 100, "b.gz": 120}, True, False),
        ({"1/part": 100, "2/part": 120}, True, False),
    ],
)
def test_files_are_used_in_place_only_if_they_suit(tmp_path, files, reaches, in_place):
    start = 0
    for name, count in files.items():
        body = sw.encode(numbered(count, start))
        storage.write_bytes(tmp_path / "in" / name, gzip.compress(body) if ".gz" in name else body)
        start += count
    records = FileRecords(FORMATS["recordio"], storage.list_inputs(tmp_path / "in"))

    delivery, written = staged(records, tmp_path / "job", 2, reaches)

    assert isinstance(delivery, FilesInPlace) == in_place
    assert written.compression == ("Gzip" if "a.gz" in files else "None")
    assert [source.rows for source in written.sources] == list(files.values())
    assert_same_matrix(sw.read([shard.uri for shard in written.shards]).X, numbered(220))
    if not in_place:
        counts = [shard.rows for shard in written.shards]
        assert (len(counts), max(counts) - min(counts)) == (8, 1)
