"""Run as a script: kill a conversion before each of its file operations in turn, then rerun it.

Usage: kill_sweep.py FOLDER DEST [OVERWRITE]. Forking saves a start of Python per kill.
"""

import itertools
import logging
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np

import sparsewire as sw
from sparsewire.data.write import writer as writing
from sparsewire.formats.records import reader as files
from sparsewire.jobs import convert
from sparsewire.worker import cutting

CHANGES = {"os.link", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate"}
NEW, OLD = list(range(24)), [-1, -2, -3]


def killed_before(step, sources, dest, overwrite):
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL), status
        return status != 0
    steps = itertools.count()

    def hook(event, _arguments):
        if event in CHANGES and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    convert.convert(sources, dest, overwrite=overwrite, workers=1)
    os._exit(0)


def ids_in(dest):
    try:
        rows = sw.read(dest)
    except sw.SparsewireError:
        return None
    assert rows.X.toarray()[:, 0].tolist() == rows.ids.tolist()
    return rows.ids.tolist()


def write(ids, uri):
    sw.write(np.array(ids, float)[:, None], uri, ids=ids)


def main(folder, name, overwrite=False):
    logging.disable()
    os.fsync = lambda _: None  # a kill loses no written data, and syncing is most of the time
    files.CHUNK_BYTES = writing.SHARD_BYTES = cutting.MAX_TASK_BYTES = 500
    sources, out = [f"{folder}/a.rec", f"{folder}/b.rec"], Path(folder, "out")
    write(NEW[:14], sources[0])
    write(NEW[14:], sources[1])
    dest = f"{out}/{name}"
    for step in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        if overwrite:
            write(OLD, dest)
        if not killed_before(step, sources, dest, bool(overwrite)):
            break
        left = ids_in(dest)
        assert left in (None, NEW, OLD), (step, left)
        try:
            convert.convert(sources, dest, overwrite=bool(overwrite))
        except FileExistsError:
            assert left == NEW, step  # it was killed while tidying up
        assert ids_in(dest) == NEW, step
        assert not list(out.rglob(".*")), (step, list(out.rglob(".*")))
    print(step)


if __name__ == "__main__":
    main(*sys.argv[1:])
