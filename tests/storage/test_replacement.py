"""The rule for writing over files, for every writer, spelling of an input and moment of failure."""

import itertools
import json
import random
from contextlib import contextmanager

import numpy as np
import pytest

import sparsewire as sw
from sparsewire import convert, ragged, storage, tfrecord
from sparsewire.errors import UsageError
from sparsewire.storage import local
from support.jobs import numbered, toy_model

ROWS, OLD, NEW = 12, 100, 0
SOURCES = ["q@3.rec", "q-*", "q-00001-of-00003.rec", "link.rec", "in", "in/*", "to-in", "one.rec"]
DESTINATIONS = ["one.rec", "link.rec", "q@3.rec", "q@5.rec", "in/", "to-in/", "in/all.rec"]
ELSEWHERE = ["out/x.rec", "out/x@3.rec", "out/x@4.rec", "out/"]


def contents(folder):
    return {file.uri: storage.read_bytes(file) for file in storage.list_files(folder)}


@contextmanager
def failing(monkeypatch, moment, fault):
    """Fail at one change to a store. After a "kill", no other change gets through either."""
    from sparsewire.storage import s3

    count, hit = itertools.count(), []

    def spoil(call):
        def spoiled(*arguments, **options):
            now = next(count)
            if now == moment or (hit and fault == "kill"):
                hit.append(now)
                raise KeyboardInterrupt if fault == "interrupt" else storage.StorageError("broken")
            return call(*arguments, **options)

        return spoiled

    with monkeypatch.context() as patch:
        for owner, name in [
            *itertools.product([local.Upload, s3.Upload], ["write", "commit"]),
            *[(local, "remove"), (s3, "remove"), (s3, "copy"), (local.os, "replace")],
            (s3, "remove_batch"),
        ]:
            patch.setattr(owner, name, spoil(getattr(owner, name)))
        yield hit


def first_column(uri):
    return sw.read(uri, format="recordio").X[:, [0]].toarray().ravel().tolist()


def with_waiting(folder):
    """The folder's files as they are once those that wait in a hidden one are moved up."""
    found = sorted(storage.list_files(folder), key=lambda file: "/_sparsewire-" in file.uri)
    return {storage.basename(file.uri): storage.read_bytes(file) for file in found}


@pytest.mark.parametrize("seed", range(4))
def test_no_input_is_lost_and_the_output_is_old_or_new(tmp_path, bucket, monkeypatch, seed):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    chance, seen = random.Random(seed), set()
    for trial in range(5 if seed == 0 else 30):
        root = f"{bucket if seed == 0 else tmp_path}/{trial}"
        for name, shards in (("q@3.rec", None), ("in/", 2), ("one.rec", None)):
            sw.write(numbered(ROWS), f"{root}/{name}", shards=shards)
        if seed:
            (tmp_path / f"{trial}/link.rec").symlink_to("one.rec")
            (tmp_path / f"{trial}/to-in").symlink_to("in")
        source, target = (
            f"{root}/{chance.choice([n for n in names if seed or n[:3] not in ('lin', 'to-')])}"
            for names in (SOURCES, DESTINATIONS + 2 * ELSEWHERE)
        )
        if "/out/" in target:
            sw.write(numbered(ROWS, OLD), target.replace("@4", "@3"))
        before = target.replace("@4", "@3").replace("@5", "@3")
        old = None if target.endswith("all.rec") else first_column(before)
        inputs = {file.uri: storage.read_bytes(file) for file in storage.list_inputs(source)}
        new, fault = first_column(source), chance.choice(["interrupt", "error", "kill"])

        with failing(monkeypatch, chance.randrange(16), fault) as hit:
            try:
                convert(source, target, overwrite=True, workers=1)
                ending = "done"
            except UsageError:
                ending = "refused"
            except (KeyboardInterrupt, sw.SparsewireError):
                assert hit
                ending = "failed"

        seen.add(ending)
        case = (source, target, fault, hit[:1], ending)
        assert {uri: storage.read_bytes(uri) for uri in inputs} == inputs, case
        assert first_column(source) == new, case
        assert ending != "refused" or "/out/" not in target, case
        if ending == "done":
            assert first_column(target) == new, case
        elif old is not None:
            found = [try_reading(uri) for uri in (before, target)]
            assert all(rows in (old, new, None) for rows in found), case
            assert any(found) or fault == "kill" or target.endswith("/"), case
    assert seed == 0 or seen == {"done", "refused", "failed"}


def try_reading(uri):
    try:
        return first_column(uri)
    except sw.SparsewireError:
        return None


def write_matrix(folder, start):
    sw.write(numbered(ROWS, start), f"{folder}/x@3.rec", overwrite=True)


def write_ragged(folder, start):
    ragged.write(f"{folder}/x@3", {"a": np.arange(start, start + ROWS)}, overwrite=True)


def write_messages(folder, start):
    class Number(int):
        def SerializeToString(self):
            return json.dumps(self).encode()

    tfrecord.write_tfrecords(map(Number, range(start, start + ROWS)), f"{folder}/x@3")


@pytest.fixture(scope="module")
def collect_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    sw.write(numbered(ROWS), f"{folder}/in@3.rec")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder))
        jobs = {n: sw.submit(toy_model(folder, offset=n), f"{folder}/in@3.rec") for n in (OLD, NEW)}
        for job in jobs.values():
            job.wait()
    return lambda folder, start: jobs[start].results(f"{folder}/", overwrite=True)


@pytest.mark.parametrize("fault", ["interrupt", "error", "kill"])
@pytest.mark.parametrize("write", [write_matrix, write_ragged, write_messages, "collect_job"])
def test_every_moment_leaves_one_whole_set(tmp_path, monkeypatch, request, write, fault):
    write = request.getfixturevalue(write) if isinstance(write, str) else write
    sets = {}
    for start in (OLD, NEW):
        write(tmp_path / str(start), start)
        sets[start] = with_waiting(tmp_path / str(start))
    for moment in itertools.count():
        folder = tmp_path / f"at-{moment}"
        write(folder, OLD)
        with failing(monkeypatch, moment, fault) as hit:
            try:
                write(folder, NEW)
                done = True
            except (KeyboardInterrupt, storage.StorageError):
                done = False
        placed = {path.name: path.read_bytes() for path in folder.glob("[!_]*")}
        assert any(placed.items() <= each.items() for each in sets.values()), "they are mixed"
        if done:
            assert placed == sets[NEW]
        elif fault == "kill":
            assert placed == sets[OLD] or sets[NEW].items() <= with_waiting(folder).items()
        else:
            assert placed in sets.values()
            assert not list(folder.glob("_sparsewire*"))
        write(folder, NEW)
        assert with_waiting(folder) == sets[NEW]
        if not hit:
            break
    assert moment > 10


def test_a_failure_among_many_shards_keeps_the_old_ones(tmp_path, monkeypatch):
    uri = f"{tmp_path}/x@140.rec"
    sw.write(numbered(140, OLD), uri)
    before = contents(tmp_path)
    with failing(monkeypatch, 2 * 135, "error"), pytest.raises(storage.StorageError):
        sw.write(numbered(140), uri, overwrite=True)
    assert contents(tmp_path) == before


def test_the_shards_behind_an_iterator_are_not_removed_for_another_count(root):
    sw.write(numbered(ROWS), f"{root}/q@4.rec")
    before = contents(root)
    batches = (rows[:1] for rows in sw.iter_batches(f"{root}/q@4.rec", 5))
    with pytest.raises(UsageError, match=r"q-00000-of-00004\.rec is an input"):
        sw.write(batches, f"{root}/q@8.rec", overwrite=True)
    with pytest.raises(UsageError, match="both read and written"):
        convert(f"{root}/q@4.rec", f"{root}/q@8.rec", overwrite=True)
    assert contents(root) == before


def test_a_model_is_not_packaged_over_itself(tmp_path):
    from sparsewire.model.archive import package

    (tmp_path / "model.pkl").write_bytes(b"mine")
    with pytest.raises(UsageError, match="is an input"):
        package(tmp_path / "model.pkl", f"{tmp_path}/./model.pkl", overwrite=True)
