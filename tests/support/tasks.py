"""A job's list of tasks, made by hand as a client would, and the answers in its results."""

from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from sparsewire import storage
from sparsewire.batch.signature import Signature
from sparsewire.common.documents import dump_stored, read_stored
from sparsewire.data.source.source import find_spans, open_source
from sparsewire.errors import DataError, JobError
from sparsewire.formats.read_plan import Span
from sparsewire.results.frames import read_frames
from sparsewire.results.table import from_arrow
from sparsewire.worker.cutting import mend_cuts
from sparsewire.worker.receipts import Fault, RangeRead, Receipt, check_receipts, load_receipts
from sparsewire.worker.settings import TASK_TYPE
from sparsewire.worker.tasks import Range, Task, TaskList, encode_number, load_tasks, save_tasks


def make_list(source, root, part_type="parquet", size=2000, cuts=None):
    """Tasks of about `size` bytes, or the one file cut at `cuts`."""
    if cuts is None:
        spans = find_spans(source, size)
    else:
        spans = [[Span(*ends) for ends in pairwise([0, *cuts, source.files[0].size])]]
    tasks = [Task([Range(file, span)]) for file, of_file in enumerate(spans) for span in of_file]
    return TaskList(tasks, source.files, f"{root}/out/", source, part_type)


def store_list(tasks, root):
    """The variables of a server for these tasks."""
    save_tasks(tasks, f"{root}/tasks.json")
    return {"SPARSEWIRE_TASKS": f"{root}/tasks.json"}


def post_task(server, number):
    return server.post(encode_number(number), TASK_TYPE)


def list_files(tasks, kind):
    return [tasks.uri(kind, number) for number in range(len(tasks))]


def proven_answers(tasks):
    check_receipts(tasks, load_receipts(tasks))
    tables = []
    for uri in list_files(tasks, "result"):
        with storage.open_raw(uri) as stream:
            tables += read_frames(stream)
    return from_arrow(tables)


def check_tasks(data):
    """For the fuzzer: a list, then its receipts, a line each. What passes must really tile."""
    stored, *lines = data.split(b"\n")
    with TemporaryDirectory() as folder, suppress(DataError, JobError):
        Path(uri := f"{folder}/tasks.json").write_bytes(stored)
        tasks = load_tasks(uri)
        receipts = {n: read_stored(line, {1: Receipt}, "", "") for n, line in enumerate(lines)}
        for each in filter(None, (tasks, mend_cuts(tasks, receipts))):
            save_tasks(each, uri)
            assert load_tasks(uri).tasks == each.tasks
        check_receipts(tasks, receipts)
        if tasks.source and not any(each.stop for task in tasks for each in task.ranges):
            reads = [read for number in range(len(tasks)) for read in receipts[number].reads]
            taken = sum(read.stop - read.start for read in reads)
            assert taken == sum(file.size for file in tasks.source.files)
        assert not any(receipts[number].fault for number in range(len(tasks)))


@cache
def task_seeds():
    with TemporaryDirectory() as folder:
        storage.write_bytes(f"{folder}/a.csv", b"id,text\n" + b"1,late goal\n" * 9)
        source = open_source(f"{folder}/a.csv", signature=Signature(kind="text"), id_column="id")
        tasks = make_list(source, "job", cuts=[40, 80])
        stored = storage.read_bytes(store_list(tasks, folder)["SPARSEWIRE_TASKS"])
    seeds = []
    for start, fault in ((80, None), (81, None), (80, Fault("bad", 0, 1, None, 90))):
        reads = [RangeRead(0, 40, 3), RangeRead(40, 80, 3), RangeRead(start, 116, 3)]
        receipts = [Receipt(task="", reads=[read], rows=3) for read in reads[:2]]
        receipts.append(Receipt(task="", reads=reads[2:], rows=3, fault=fault))
        seeds.append(b"\n".join([stored, *(dump_stored(receipt, 1) for receipt in receipts)]))
    return seeds
