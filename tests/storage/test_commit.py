"""What readers see of a `Replacement`, and removing and copying many files."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.dataset
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.storage import files
from sparsewire.storage.listing import visible_files
from sparsewire.storage.replacement import Replacement
from support.faults import faulty_s3
from support.stores import names


def replacing(folder, **options):
    find = partial(visible_files, f"{folder}/")
    return Replacement(f"{folder}/", find(), find, **options)


def add(replacement, name, content=b"new"):
    draft = replacement.open(name)
    draft.write(content)
    replacement.finish(draft)


def test_nothing_shows_until_the_block_ends(root):
    storage.write_bytes(f"{root}/job/draft", b"copied")
    with replacing(f"{root}/out") as new, ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(add, new), "dcba"))
        new.copy([f"{root}/job/draft"], ["e"])
        assert visible_files(f"{root}/out") == []
    assert names(f"{root}/out") == list("abcde")
    assert storage.read_bytes(f"{root}/out/e") == storage.read_bytes(f"{root}/job/draft")


def test_other_tools_see_no_shard_of_an_unfinished_write(tmp_path, monkeypatch):
    monkeypatch.setattr("sparsewire.data.write.writer.SHARD_BYTES", 100)
    seen = []

    def batches():
        for _ in range(6):
            yield np.eye(3)
            seen.extend(pyarrow.dataset.dataset(tmp_path, schema=pyarrow.schema([])).files)
        assert names(str(tmp_path))

    assert len(sw.write(batches(), f"{tmp_path}/")) > 1
    assert seen == []


def test_a_killed_run_is_not_in_the_way_and_is_cleared_up(root):
    add(replacing(root), "old")
    with replacing(root) as new:
        add(new, "a")
    assert names(root) == ["a"]


def test_a_run_that_is_swapping_keeps_others_out(root, monkeypatch):
    first, second, swap = replacing(root), replacing(root), Replacement._swap

    def late(replacement):
        assert replacement is first
        with pytest.raises(FileExistsError, match="another run wrote"), second:
            add(second, "a", b"second")
        with pytest.raises(FileExistsError, match="another run is writing"):
            replacing(root)
        swap(replacement)

    monkeypatch.setattr(Replacement, "_swap", late)
    with first:
        add(first, "a", b"first")
    assert (names(root), storage.read_bytes(f"{root}/a")) == (["a"], b"first")


@pytest.mark.parametrize("name", ["out/", "out@3.rec"])
def test_private_shards_stay_private(tmp_path, name):
    write = partial(sw.write, np.eye(6), f"{tmp_path}/{name}", shards=3 if "/" in name else None)
    for path in write():
        os.chmod(path, 0o600)
    assert [os.stat(path).st_mode & 0o777 for path in write(overwrite=True)] == [0o600] * 3


@pytest.mark.parametrize("link", [False, True])
def test_a_copy_is_a_link_only_if_asked(tmp_path, link):
    (tmp_path / "draft").write_text("a")
    with replacing(tmp_path / "out") as new:
        new.copy([f"{tmp_path}/draft"], ["a"], link=link)
    assert Path(tmp_path, "out/a").samefile(tmp_path / "draft") == link


def test_s3_copies_each_file_once_and_side_by_side(bucket, monkeypatch):
    from sparsewire.storage import s3

    sources = [f"{bucket}/job/{number}" for number in range(17)]
    for uri in sources:
        storage.write_bytes(uri, b"a")
    together, copy, copied = threading.Barrier(16), s3.copy, []

    def watched(source, *rest):
        if source != sources[-1]:
            together.wait(60)
        copy(source, *rest)
        copied.append(source)

    monkeypatch.setattr(s3, "copy", watched)
    with replacing(f"{bucket}/out") as new:
        new.copy(sources, sources)
    assert sorted(copied) == sorted(sources) and copied[-1] == sources[-1]


def test_a_swap_that_fails_in_a_new_folder_is_undone(bucket):
    storage.write_bytes(f"{bucket}/draft", b"a")
    with pytest.raises(FileNotFoundError, match="lost"), replacing(f"{bucket}/out") as new:
        new.copy([f"{bucket}/draft", f"{bucket}/lost"], ["a", "b"])
    assert names(bucket) == ["draft"]


def test_remove_many(root):
    for name in ("a", "b&<c", "d", "kept"):
        storage.write_bytes(f"{root}/{name}", b"")
    storage.remove_many(f"{root}/{name}" for name in ("a", "absent", "b&<c", "d"))
    storage.remove_many([])
    assert names(root) == ["kept"]


def test_s3_removes_in_batches(aws, bucket, monkeypatch):
    monkeypatch.setattr(files, "KEYS_PER_DELETE", 3)
    uris = [f"{bucket}/{name}" for name in ("a", "b", "bell\a", "c", "d", "e")]
    for uri in uris:
        storage.write_bytes(uri, b"")
    with faulty_s3(aws, monkeypatch) as proxy:
        storage.remove_many(uris)
    assert sorted(request.method for request in proxy.requests) == ["DELETE", "POST", "POST"]
    assert names(bucket) == []


def test_each_key_that_s3_keeps_is_reported_or_tried_again(bucket, monkeypatch):
    codes = dict.fromkeys("abcdefg", "AccessDenied") | {"h": "InternalError"}
    reply = {"Errors": [{"Key": key, "Code": code, "Message": "No"} for key, code in codes.items()]}
    storage.write_bytes(f"{bucket}/h", b"")
    monkeypatch.setattr(storage.aws.client("s3"), "delete_objects", lambda **_: reply)
    with pytest.raises(PermissionError, match=r"(?s)/a: .*AccessDenied.*/e: .*2 more"):
        storage.remove_many(f"{bucket}/{key}" for key in codes)
    assert names(bucket) == []


def test_one_failure_does_not_keep_the_other_files(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(storage.StorageError, match=r"cannot remove .*folder"):
        storage.remove_many([tmp_path / "folder", tmp_path / "file"])
    assert os.listdir(tmp_path) == ["folder"]
