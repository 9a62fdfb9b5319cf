"""The stored list of tasks, and the proof from their receipts."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from msgspec.structs import replace as changed

import sparsewire as sw
from sparsewire import storage
from sparsewire.data.source.source import open_source
from sparsewire.worker.cutting import mend_cuts
from sparsewire.worker.receipts import (
    Fault,
    check_receipts,
    find_fault,
    find_pending,
    load_receipts,
)
from sparsewire.worker.tasks import Range, Task, decode_number, load_tasks, save_tasks
from sparsewire.worker.work import do_task
from support.tasks import list_files, make_list


def copy_numbers(work):
    out = work.create("part")
    for position, chunk in work.read_chunks():
        numbers = chunk().X[:, 0]
        out.write("".join(f"{number:.0f}\n" for number in numbers).encode())
        work.reads[position].rows += len(numbers)
    return {"rows": sum(read.rows for read in work.reads)}


def read_numbers(tasks):
    return list(map(int, b"".join(map(storage.read_bytes, list_files(tasks, "part"))).split()))


def with_read(receipt, **changes):
    return changed(receipt, reads=[replace(receipt.reads[0], **changes)])


@pytest.fixture
def listed(tmp_path):
    """Two files of 300 rows, in three tasks each."""
    for name, first in (("a", 1000), ("b", 1300)):
        rows = "".join(f"{n},1\n" for n in range(first, first + 300))
        storage.write_bytes(tmp_path / "in" / f"{name}.csv", f"n,x\n{rows}".encode())
    return make_list(open_source(tmp_path / "in"), tmp_path, "csv", size=800)


@pytest.fixture
def receipts(listed):
    for number in reversed(range(6)):
        do_task(listed, number, copy_numbers)
    return load_receipts(listed)


def test_the_parts_hold_every_row_once_and_the_receipts_prove_it(listed, receipts):
    check_receipts(listed, receipts)
    assert find_pending(listed, receipts) == []
    assert read_numbers(listed) == list(range(1000, 1600))


@pytest.mark.parametrize(
    ("number", "change", "message"),
    [
        (1, {"rows": 3}, r"task 1, of \S*a.csv, gave 100 rows for 3"),
        (0, {"start": 4}, "task 0, .* did not begin at the start"),
        (4, {"start": 9}, r"task 4, of \S*b.csv, did not begin where"),
        (5, {"stop": 2000}, "task 5, .* ended at byte 2,000 of 2,104"),
    ],
)
def test_receipts_that_do_not_add_up_are_refused(listed, receipts, number, change, message):
    with pytest.raises(sw.JobError, match=message):
        check_receipts(listed, receipts | {number: with_read(receipts[number], **change)})


def test_ranges_of_records_must_meet(listed):
    ranges = [Range(0, None, 0, 100), Range(0, None, 100, 900), Range(0, None, 900), Range(1)]
    listed = replace(listed, tasks=[Task(ranges[:1]), Task(ranges[1:2]), Task(ranges[2:])])
    receipts = {number: do_task(listed, number, copy_numbers) for number in range(3)}
    check_receipts(listed, receipts)
    assert [receipt.rows for receipt in receipts.values()] == [100, 200, 300]
    assert read_numbers(listed) == list(range(1000, 1600))
    with pytest.raises(sw.JobError, match=r"task 1, .* did not begin where"):
        check_receipts(listed, receipts | {1: with_read(receipts[1], skipped=99)})


def test_a_receipt_speaks_only_of_its_own_task_and_files(listed, receipts):
    first, second = listed.files
    for other in (second._replace(etag="newer"), second._replace(uri="other.csv")):
        assert sorted(load_receipts(replace(listed, files=[first, other]))) == [0, 1, 2]
    os.replace(listed.uri("receipt", 0), listed.uri("receipt", 3))
    assert find_pending(listed, load_receipts(listed)) == [0, 3]


def test_a_task_is_pending_again_if_its_receipt_or_part_is_gone_or_spoilt(listed, receipts):
    parts = list_files(listed, "part")
    os.remove(listed.uri("receipt", 0))
    os.truncate(listed.uri("receipt", 1), 30)
    os.remove(parts[2])
    storage.write_bytes(parts[3], storage.read_bytes(parts[3])[::-1], overwrite=True)
    os.utime(parts[4], ns=(0, 0))  # the same bytes at another ETag, as from a second try
    assert find_pending(listed, load_receipts(listed)) == [0, 1, 2, 3]


def test_a_fault_is_placed_by_the_rows_before_it_once_those_are_known(listed, receipts):
    listed = replace(listed, files=[file._replace(uri="mine.csv") for file in listed.files])
    receipts[5] = changed(receipts[5], part=None, fault=Fault("bad.", 0, row=2, offset=9))
    record = receipts[3].rows + receipts[4].rows + 2
    with pytest.raises(sw.DataError, match=rf"mine.csv, record {record} \(byte 9\): bad"):
        check_receipts(listed, receipts)
    assert mend_cuts(listed, receipts) is None
    del receipts[4]
    assert find_fault(listed, receipts) is None
    assert find_pending(listed, receipts) == [4, 5]


def test_tasks_that_disagree_on_a_cut_are_joined_and_keep_their_numbers(listed, receipts, tmp_path):
    late = with_read(receipts[1], start=receipts[1].reads[0].start + 1)
    receipts[1] = changed(late, fault=Fault("false", 0, 0))
    assert find_fault(listed, receipts) is None
    save_tasks(mend_cuts(listed, receipts), uri := f"{tmp_path}/tasks.json")
    mended = load_tasks(uri)
    assert find_pending(mended, load_receipts(mended)) == [0, 1]
    for number in (0, 1):
        do_task(mended, number, copy_numbers)
    check_receipts(mended, load_receipts(mended))
    assert read_numbers(mended) == list(range(1000, 1600))


def test_a_wrong_cut_is_mended_in_all_the_ranges_of_its_spans(listed, tmp_path):
    spans = [task.ranges[0] for task in listed]
    halves = [[each._replace(stop=50), each._replace(first=50)] for each in spans]
    listed = replace(listed, tasks=[Task([each]) for pair in halves for each in pair])
    receipts = {number: do_task(listed, number, copy_numbers) for number in range(12)}
    receipts[1] = with_read(receipts[1], stop=receipts[1].reads[0].stop + 1)
    save_tasks(mend_cuts(listed, receipts), uri := f"{tmp_path}/tasks.json")
    mended = load_tasks(uri)
    for number in find_pending(mended, load_receipts(mended)):
        do_task(mended, number, copy_numbers)
    check_receipts(mended, load_receipts(mended))
    assert read_numbers(mended) == list(range(1000, 1600))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda stored: stored.update(tasks=stored["tasks"][:3]),
        lambda stored: stored["tasks"].reverse(),
        lambda stored: stored["tasks"][5]["ranges"][0].__setitem__(3, 50),
        lambda stored: stored["tasks"][0].update(output="../a.out"),
        lambda stored: stored["source"]["files"].pop(),
        lambda stored: stored.pop("folder"),
    ],
)
def test_a_damaged_list_is_refused(listed, tmp_path, spoil):
    save_tasks(listed, uri := f"{tmp_path}/tasks.json")
    assert load_tasks(uri).tasks[1].ranges == listed.tasks[1].ranges
    spoil(stored := json.loads(Path(uri).read_text()))
    Path(uri).write_text(json.dumps(stored))
    with pytest.raises(sw.DataError, match=r"tasks\.json is damaged"):
        load_tasks(uri)


@pytest.mark.parametrize("body", [b"6", b"-1", b"1 2", b"in/a.csv", b"1.0", b"9" * 5000, b"\n"])
def test_a_request_holds_one_listed_number_and_nothing_else(listed, body):
    with pytest.raises(sw.DataError, match="a task's number, from 0 to 5"):
        decode_number(body, listed)
