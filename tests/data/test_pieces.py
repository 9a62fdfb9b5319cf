"""Cutting an input into pieces, their stored list, and the proof from their receipts."""

import json
import os
from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

import sparsewire as sw
from sparsewire import storage
from sparsewire.data import pieces as cutting
from sparsewire.data.pieces import cut_pieces, dump_list, load_list, requested_piece
from sparsewire.data.pieces.receipts import (
    Fault,
    check_receipts,
    count_receipts,
    find_row,
    load_receipts,
    mend_cuts,
    pending_pieces,
    raise_fault,
    receipt_uri,
)
from sparsewire.data.pieces.work import do_piece
from sparsewire.data.source import open_source
from sparsewire.storage import FileInfo
from support.faults import faulty_s3
from support.pieces import make_list

MB = 2**20


def copy_numbers(chunks, out):
    numbers = [int(number) for chunk in chunks for number in chunk().X[:, 0]]
    out.write("".join(f"{number}\n" for number in numbers).encode())
    return {"rows_in": len(numbers), "rows_out": len(numbers)}


@pytest.fixture
def listed(tmp_path):
    """Two files of 300 rows, in three pieces each."""
    for name, first in (("a", 1000), ("b", 1300)):
        rows = "".join(f"{n},1\n" for n in range(first, first + 300))
        storage.write_bytes(tmp_path / "in" / f"{name}.csv", f"n,x\n{rows}".encode())
    return make_list(open_source(tmp_path / "in"), tmp_path, "csv", size=800)


@pytest.fixture
def receipts(listed):
    for number in reversed(range(6)):
        do_piece(listed, number, copy_numbers)
    return load_receipts(listed)


@pytest.mark.parametrize(
    ("size", "workers", "count"),
    [(5000, 96, 1), (3 * MB, 96, 3), (640 * MB, 4, 32), (64_000 * MB, 4, 1000)],
)
def test_each_worker_gets_many_pieces_of_bounded_size(listed, monkeypatch, size, workers, count):
    asked = []
    monkeypatch.setattr(cutting, "find_spans", lambda _, size: asked.append(size) or [])
    cut_pieces(replace(listed.source, files=[FileInfo("a", size, "")]), workers)
    assert -(-size // asked[0]) == count


def test_cutting_a_large_file_reads_only_its_head(aws, bucket, monkeypatch):
    storage.write_bytes(f"{bucket}/a.csv", b"a,b\n" + b"1,2\n" * MB)
    source = open_source(f"{bucket}/a.csv")
    with faulty_s3(aws, monkeypatch) as proxy:
        assert len(cut_pieces(source, 8)) == 5
    assert {request.method for request in proxy.requests} == {"GET"}
    assert max(int(request.headers["Range"].split("-")[1]) for request in proxy.requests) < 2**16


def test_the_parts_hold_every_row_once_and_the_receipts_prove_it(listed, receipts):
    check_receipts(listed, receipts)
    assert (count_receipts(listed), pending_pieces(listed, receipts)) == (6, [])
    numbers = b"".join(map(storage.read_bytes, listed.parts)).split()
    assert list(map(int, numbers)) == list(range(1000, 1600))
    first = int(storage.read_bytes(listed.parts[5]).split()[0])
    assert find_row(listed, receipts, 5, 7) == (listed.source.files[1].uri, first - 1300 + 7)


@pytest.mark.parametrize(
    ("number", "change", "message"),
    [
        (1, {"rows_out": 3}, "a.csv is not all done: piece 1 gave 3 rows"),
        (0, {"start": 4}, "piece 0 began at byte 4, not 0"),
        (4, {"start": 9}, "b.csv is not all done: piece 4 began at byte 9"),
        (5, {"stop": 2000}, "piece 5 ended at byte 2,000 of 2,104"),
        (3, {"file_etag": "older"}, "piece 3 has no receipt"),
        (3, {"number": 0}, "piece 3 has no receipt"),
        (2, {"file_uri": "b.csv"}, "piece 2 has no receipt"),
    ],
)
def test_receipts_that_do_not_add_up_are_refused(listed, receipts, number, change, message):
    with pytest.raises(sw.JobError, match=message):
        check_receipts(listed, receipts | {number: changed(receipts[number], **change)})


def test_a_piece_is_pending_again_if_its_receipt_or_part_is_gone_or_spoilt(listed, receipts):
    os.remove(receipt_uri(listed, 0))
    os.truncate(receipt_uri(listed, 1), 30)
    os.remove(listed.parts[2])
    storage.write_bytes(listed.parts[3], storage.read_bytes(listed.parts[3])[::-1], overwrite=True)
    os.utime(listed.parts[4], ns=(0, 0))  # the same bytes at another ETag, as from a second try
    assert pending_pieces(listed, load_receipts(listed)) == [0, 1, 2, 3]


def test_a_fault_is_placed_by_the_rows_before_it_once_those_are_known(listed, receipts):
    listed = replace(listed, origins=["mine/a.csv", "mine/b.csv"])
    receipts[5] = changed(receipts[5], part=None, fault=Fault("bad.", row=2, offset=9))
    record = receipts[3].rows_in + receipts[4].rows_in + 2
    with pytest.raises(sw.DataError, match=rf"mine/b.csv, record {record} \(byte 9\): bad"):
        check_receipts(listed, receipts)
    assert mend_cuts(listed, receipts) is None
    del receipts[4]
    raise_fault(listed, receipts)
    assert pending_pieces(listed, receipts) == [4, 5]


def test_pieces_that_disagree_on_a_cut_are_joined_and_keep_their_numbers(listed, receipts):
    receipts[1] = changed(receipts[1], start=receipts[1].start + 1, fault=Fault("false", 0))
    raise_fault(listed, receipts)
    mended = load_list(dump_list(mend_cuts(listed, receipts)))
    assert pending_pieces(mended, load_receipts(mended)) == [0, 1]
    for number in (0, 1):
        do_piece(mended, number, copy_numbers)
    check_receipts(mended, load_receipts(mended))
    numbers = b"".join(map(storage.read_bytes, mended.parts)).split()
    assert list(map(int, numbers)) == list(range(1000, 1600))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda stored: stored["pieces"].pop(1),
        lambda stored: stored["pieces"].reverse(),
        lambda stored: stored["parts"].__setitem__(1, stored["parts"][0]),
        lambda stored: stored["source"]["files"].pop(),
        lambda stored: stored.pop("receipts"),
    ],
)
def test_a_damaged_list_is_refused(listed, spoil):
    stored = json.loads(dump_list(listed))
    assert load_list(json.dumps(stored).encode()).pieces == listed.pieces
    spoil(stored)
    with pytest.raises(sw.DataError, match="pieces is damaged"):
        load_list(json.dumps(stored).encode())


@pytest.mark.parametrize("body", [b"6", b"-1", b"1 2", b"in/a.csv", b"1.0", b"9" * 5000, b"\n"])
def test_a_request_holds_one_listed_number_and_nothing_else(listed, body):
    with pytest.raises(sw.DataError, match="a piece's number, from 0 to 5"):
        requested_piece(body, listed)
