import io
import random

import pytest

import sparsewire as sw
from sparsewire.formats.records.framing import frame, iter_runs, payloads
from support import oracle

FRAMES = {
    "RecordIO": oracle.recordio_frame,
    "TFRecord": oracle.tfrecord_frame,
    "Line": lambda payload: payload.hex().encode() + b"\n",
}
PAYLOADS = [random.Random(size).randbytes(size) for size in (*range(20), 500, 3, 64)]


class Trickle(io.BytesIO):
    """Gives a few bytes at a time, as a socket may."""

    def readinto(self, buffer):
        return super().readinto(buffer[:7])


@pytest.mark.parametrize("split_type", ["RecordIO", "TFRecord"])
def test_frames_equal_an_independent_writers(split_type):
    theirs = b"".join(map(FRAMES[split_type], PAYLOADS))
    assert frame(PAYLOADS, split_type) == theirs
    assert payloads(theirs, split_type) == PAYLOADS


@pytest.mark.parametrize("split_type", FRAMES)
@pytest.mark.parametrize("max_bytes", [1, 40, 100, 10_000])
def test_chunks_are_as_full_as_they_may_be(split_type, max_bytes):
    records = list(map(FRAMES[split_type], PAYLOADS))
    done = 0
    for run in list(iter_runs(Trickle(b"".join(records)), split_type, max_bytes)):
        assert (run.first_record, run.offset) == (done, sum(map(len, records[:done])))
        mine = records[done : done + len(run.ends)]
        done += len(mine)
        assert run.data == b"".join(mine)
        assert len(run.data) <= max_bytes or len(mine) == 1
        assert done == len(records) or len(run.data) + len(records[done]) > max_bytes
    assert done == len(records)


@pytest.mark.parametrize("max_bytes", range(1, 12))
def test_the_last_line_needs_no_line_end(max_bytes):
    runs = list(iter_runs(io.BytesIO(b"a\nbbb\ncc"), "Line", max_bytes))
    assert b"".join(run.data for run in runs) == b"a\nbbb\ncc"
    assert [run.offset + end for run in runs for end in run.ends] == [2, 6, 8]


def test_the_records_before_a_fault_are_delivered():
    runs = iter_runs(io.BytesIO(oracle.recordio_frame(b"good") + b"x" * 9), "RecordIO", 1000)
    assert len(next(runs).ends) == 1
    with pytest.raises(sw.DataError, match=r"record 1 \(byte 12\)"):
        next(runs)
