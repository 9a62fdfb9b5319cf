"""`write` in real processes that are killed, run out of space, or race each other."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.storage import local
from sparsewire.storage.files import Draft
from support.cli import invoke
from support.faults import full_disk
from support.stores import names

ROWS = 4000
DESTINATIONS = ["out.rec", "out/", "out@12.rec"]
FORK = multiprocessing.get_context("fork")  # a new interpreter would mostly import libraries

local_and_s3 = pytest.mark.parametrize("root", ["local", "s3"], indirect=True)


class Writer:
    """Another process. It warms up, waits for the others at `start`, and writes twelve shards."""

    def __init__(self, uri, value, overwrite, start, prepare=lambda: None):
        self._errors, errors = FORK.Pipe(duplex=False)

        def run():
            X = np.full((ROWS, 200), float(value))
            sw.write(X[:1], f"{uri[: uri.rindex('/place/')]}/warm-up-{value}.rec", overwrite=True)
            prepare()
            start.wait(120)
            try:
                sw.write(X, uri, shards=12 if uri.endswith("/") else None, overwrite=overwrite)
            except sw.SparsewireError as error:
                errors.send(str(error))

        self.process = FORK.Process(target=run, daemon=True)
        self.process.start()
        errors.close()

    def finish(self):
        """Its error, or None if it succeeded."""
        self.process.join()
        assert self.process.exitcode == 0
        with suppress(EOFError):
            return self._errors.recv()


def write(uri, value, **options):
    shards = 3 if uri.endswith("/") else None
    return sw.write(np.full((ROWS, 200), float(value)), uri, shards=shards, **options)


def outcome(uri):
    """The value that one whole run wrote, or None if the reader refuses what is there."""
    try:
        X = sw.read(uri).X
    except sw.SparsewireError:
        return None
    assert X.shape[0] == ROWS and X.data.min() == X.data.max()
    return X.data[0]


@pytest.mark.slow
@local_and_s3
@pytest.mark.parametrize("name", DESTINATIONS)
def test_killed_at_random_points_then_rerun(root, tmp_path, name):
    uri, kills = f"{root}/place/{name}", 0
    write(uri, 1)
    for seed in range(3):
        within = 0.012 * seed * (20 if storage.is_remote(uri) else 1)
        process = Writer(uri, 2, True, start := FORK.Barrier(2)).process
        start.wait(120)
        time.sleep(random.Random(seed).uniform(0, within))
        process.kill()
        process.join()
        kills += process.exitcode == -signal.SIGKILL
        assert outcome(uri) in ((1, 2) if name == "out.rec" else (1, 2, None))
        written = write(uri, 1, overwrite=True)
        assert outcome(uri) == 1
        assert [file.uri for file in storage.list_files(f"{root}/place")] == written
    assert kills
    assert not list(tmp_path.rglob(".*"))


@local_and_s3
def test_an_overwrite_clears_up_after_one_that_had_only_removed_the_old_shards(root, monkeypatch):
    def fail(*_, **__):
        raise storage.StorageError("it failed.")

    uri = f"{root}/place/out@2.rec"
    sw.write(np.eye(2), uri)
    with monkeypatch.context() as patch, pytest.raises(storage.StorageError, match="still in"):
        patch.setattr("sparsewire.storage.replacement.Replacement._place", fail)
        sw.write(np.eye(2), uri, overwrite=True)
    written = sw.write(np.eye(2), uri, overwrite=True)
    assert [file.uri for file in storage.list_files(f"{root}/place")] == written


def test_an_overwrite_removes_the_drafts_of_a_killed_one(tmp_path):
    uri = f"{tmp_path}/[place]/out@3.rec"
    written = write(uri, 1)
    dying = """if True:
        import os, sys, numpy, sparsewire
        os.fsync = lambda descriptor: os._exit(9)
        sparsewire.write(numpy.ones((9, 2)), sys.argv[1], overwrite=True)
    """
    assert subprocess.run([sys.executable, "-c", dying, uri]).returncode == 9
    assert list(tmp_path.rglob(".*"))
    write(uri, 2, overwrite=True)
    assert sorted(map(str, (tmp_path / "[place]").iterdir())) == written


@pytest.mark.parametrize("name", ["out/", "out@3.rec"])
def test_no_moment_of_an_overwrite_shows_a_mixture(tmp_path, monkeypatch, name):
    uri, seen = f"{tmp_path}/{name}", []
    write(uri, 1)

    def watched(change):
        def watching(*arguments):
            change(*arguments)
            seen.append(outcome(uri))

        return watching

    for change in ("link", "replace", "unlink"):
        monkeypatch.setattr(os, change, watched(getattr(os, change)))
    write(uri, 2, overwrite=True)
    assert None in seen and seen[-1] == 2


@pytest.mark.parametrize("name", DESTINATIONS)
def test_a_full_disk_keeps_the_old_data(tmp_path, name):
    uri = f"{tmp_path}/place/{name}"
    written = write(uri, 1)
    run = Writer(uri, 2, True, FORK.Barrier(1), full_disk(100_000)["preexec_fn"])
    assert run.finish().startswith(f"cannot write {tmp_path}/place/out")
    assert sorted(str(path) for path in tmp_path.glob("place/**/*.*")) == written
    assert outcome(uri) == 1


def test_no_space_is_explained(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(
        storage.StorageError, match=r"out\.rec: No space left on device\. Free some"
    ):
        write(f"{tmp_path}/out.rec", 1)
    assert os.listdir(tmp_path) == []


@pytest.mark.slow
@local_and_s3
@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", DESTINATIONS)
def test_two_processes_at_one_output(root, name, overwrite):
    uri, start = f"{root}/place/{name}", FORK.Barrier(2)
    runs = {value: Writer(uri, value, overwrite, start) for value in (1, 2)}
    errors = {value: run.finish() for value, run in runs.items()}
    winners = [value for value, error in errors.items() if error is None]
    for value in runs.keys() - winners:
        assert "another run" in errors[value] or "already exists" in errors[value]
    assert overwrite or len(winners) < 2
    assert outcome(uri) in (winners or [None])


@pytest.mark.parametrize("root", ["local", "s3"], indirect=True)
@pytest.mark.parametrize("name", ["out/", "out@3.rec"])
@pytest.mark.parametrize("commits", [0, 1, 2])
def test_a_run_that_is_overtaken_withdraws(root, monkeypatch, name, commits):
    uri, commit, done, quick = f"{root}/{name}", Draft.commit, [], []

    def overtaken(draft):
        done.append(draft)
        if len(done) == commits + 1:
            quick.extend(write(uri, 2, overwrite=True))
        return commit(draft)

    monkeypatch.setattr(Draft, "commit", overtaken)
    with pytest.raises(FileExistsError, match="another run"):
        write(uri, 1)
    assert outcome(uri) == 2
    assert [f"{root}/{name}" for name in names(root)] == quick


def test_only_a_large_write_searches_all_of_a_large_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "NAMES_TO_SEARCH", 5)
    monkeypatch.setattr(local, "LARGE_BYTES", 100)
    for number in range(20):
        (tmp_path / f".sparsewire-{number:016x}.tmp").touch()
    storage.write_bytes(tmp_path / "a", bytes(99))
    assert len(list(tmp_path.glob(".*"))) == 15
    storage.write_bytes(tmp_path / "b", bytes(100))
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]


def test_the_longest_names(tmp_path):
    first, second = (tmp_path / f"{letter * 251}.rec" for letter in "ab")
    sw.write(np.eye(3), first)
    done = invoke("convert", first, second)
    assert done.exit_code == 0, done.output
    assert sw.read(second).X.toarray().tolist() == np.eye(3).tolist()
