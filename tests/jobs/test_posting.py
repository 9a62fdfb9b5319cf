"""Which files are used in place, and what new requests look like."""

import gzip
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsewire as sw
from sparsewire import storage
from sparsewire.batch.rows import as_rows
from sparsewire.formats.registry import FORMATS
from sparsewire.jobs.delivery.record_files import plan_record_files
from sparsewire.jobs.delivery.staging import stage_records
from sparsewire.jobs.inputs.record_stream import EncodedRecords, FileRecords
from sparsewire.jobs.request import Workspace
from sparsewire.jobs.runner import Machines
from support.common import assert_same_matrix
from support.jobs import numbered


def staged(records, folder, instances, reaches=True):
    class Remote(Machines):
        def reach(self, uri):
            return reaches

    space = Workspace(str(folder), "a0000000", Remote(4, instances, remote=True))
    plan = plan_record_files if records.files else stage_records
    delivery = plan(SimpleNamespace(space=space, preflight=True), records, None)
    written = delivery.write() if delivery.write else delivery
    assert [t.request.uri for t in written.tasks] == [t.request.uri for t in delivery.tasks]
    for task in written.tasks:
        assert len(sw.read(task.request.uri)) == task.rows > 0
        assert storage.stat(task.request.uri) == task.request
    return delivery, written


@settings(max_examples=25, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([0, 1, 5, 900]), min_size=1, max_size=30),
    st.integers(1, 3),
    st.integers(1, 9),
)
def test_requests_are_contiguous_and_never_empty(tmp_path_factory, lengths, instances, batch):
    X = sp.csr_matrix(np.arange(900) < np.array(lengths)[:, None], dtype=np.float32)
    rows = as_rows(X, ids=range(len(lengths)))
    batches = [(0, rows[start : start + batch]) for start in range(0, len(rows), batch)]
    folder = tmp_path_factory.mktemp("job")
    records = EncodedRecords(FORMATS["recordio"], batches=lambda: batches)

    _, written = staged(records, folder, instances)

    assert len(written.tasks) == min(4 * instances, len(lengths))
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

    assert (delivery.write is None) == in_place
    assert written.compression == ("Gzip" if "a.gz" in files else "None")
    ends = {file: stop or task.rows for task in written.tasks for file, _, _, stop in task.ranges}
    assert list(ends.values()) == list(files.values())
    assert_same_matrix(sw.read([task.request.uri for task in written.tasks]).X, numbered(220))
    if not in_place:
        counts = [task.rows for task in written.tasks]
        assert (len(counts), max(counts) - min(counts)) == (8, 1)
