import gc
import io
import os
import pickle
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from sparsewire import SparsewireError, storage
from sparsewire.storage.files import Draft
from support.stores import names

DATA = np.random.default_rng(0).bytes(600_000)


@pytest.mark.parametrize("name", ["a/b.bin", "with space/é ?#%20+[1].bin"])
def test_round_trip(root, name):
    uri = f"{root}/{name}"
    assert storage.stat(uri) is None
    storage.write_bytes(uri, DATA)
    assert storage.read_bytes(uri) == DATA
    assert storage.stat(uri).size == len(DATA)
    assert storage.list_inputs(uri) == storage.list_files(root) == [storage.stat(uri)]
    storage.remove(uri)
    storage.remove(uri)
    assert names(root) == []


def test_empty_file(root):
    storage.write_bytes(f"{root}/a", b"")
    assert storage.read_bytes(f"{root}/a") == b""


def test_seeking(root):
    storage.write_bytes(f"{root}/a", DATA)
    with storage.open_raw(f"{root}/a") as stream:
        stream.seek(-10, os.SEEK_END)
        assert stream.read(99) == DATA[-10:]
        stream.seek(5)
        assert stream.read(300_000) == DATA[5:300_005]
        stream.seek(100_000, os.SEEK_CUR)
        assert stream.read() == DATA[400_005:]
        stream.seek(10**7)
        assert stream.read(1) == b""


def test_missing_file_is_named(root):
    with pytest.raises(FileNotFoundError, match="nothing") as caught:
        storage.open_read(f"{root}/nothing")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, SparsewireError) and str(copy) == str(caught.value)


def test_overwriting_must_be_asked_for(root):
    uri = f"{root}/a"
    storage.write_bytes(uri, b"old")
    before = storage.stat(uri)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        storage.write_bytes(uri, b"new")
    assert storage.read_bytes(uri) == b"old"
    storage.write_bytes(uri, b"newer", overwrite=True)
    assert storage.read_bytes(uri) == b"newer"
    assert storage.stat(uri).etag != before.etag


@pytest.mark.parametrize("size", [10, 9 * 2**20])
def test_an_interrupted_write_leaves_the_old_file(root, size):
    uri = f"{root}/a"
    storage.write_bytes(uri, b"old")
    with pytest.raises(KeyboardInterrupt), storage.atomic_write(uri, overwrite=True) as stream:
        stream.write(bytes(size))
        stream.close()
        raise KeyboardInterrupt
    del stream
    gc.collect()
    assert names(root) == ["a"]
    assert storage.read_bytes(uri) == b"old"


def test_a_forgotten_draft_is_never_published(root):
    Draft(f"{root}/a").write(b"half")
    gc.collect()
    assert names(root) == []


@pytest.mark.parametrize("size", [8 * 2**20, 17 * 2**20])
def test_large_file(root, size):
    data = np.random.default_rng(1).bytes(size)
    with storage.atomic_write(f"{root}/a") as stream:
        stream.write(data[:100])
        stream.write(data[100:])
    assert storage.read_bytes(f"{root}/a") == data


# The GCS emulator ignores preconditions.
@pytest.mark.parametrize("root", ["local", "s3"], indirect=True)
@pytest.mark.parametrize("size", [10, 9 * 2**20])
def test_the_first_of_two_writers_to_finish_wins(root, size):
    with pytest.raises(FileExistsError), storage.atomic_write(f"{root}/a") as slow:
        slow.write(bytes(size))
        storage.write_bytes(f"{root}/a", b"quick")
    assert storage.read_bytes(f"{root}/a") == b"quick"


@pytest.mark.parametrize("overwrite", [False, True])
def test_copy(root, tmp_path, overwrite):
    (tmp_path / "source").write_bytes(DATA)
    storage.copy(tmp_path / "source", f"{root}/a")
    storage.copy(f"{root}/a", f"{root}/b", overwrite=overwrite)
    assert storage.read_bytes(f"{root}/b") == DATA


def test_the_stream_suits_other_libraries(tmp_path):
    with storage.atomic_write(tmp_path / "a.npy") as stream:
        np.save(stream, np.eye(3))
    with (
        storage.atomic_write(tmp_path / "a.zip") as stream,
        zipfile.ZipFile(stream, "w") as archive,
    ):
        archive.writestr("a", "b")
    with storage.atomic_write(tmp_path / "a.tar") as stream, tarfile.open(None, "w", stream) as tar:
        tar.add(tmp_path / "a.npy", "a")
    with storage.atomic_write(tmp_path / "a.txt") as stream, io.TextIOWrapper(stream) as text:
        text.write("text")
    assert np.load(tmp_path / "a.npy").trace() == 3
    assert zipfile.Path(tmp_path / "a.zip", "a").read_text() == "b"
    assert tarfile.is_tarfile(tmp_path / "a.tar")
    assert (tmp_path / "a.txt").read_text() == "text"


def test_overwriting_keeps_a_link_and_the_mode(tmp_path):
    (tmp_path / "real").write_bytes(b"old")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    storage.write_bytes(tmp_path / "link", b"new", overwrite=True)
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_pipe_or_folder_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(storage.StorageError, match="pipe or a device"):
        storage.write_bytes(tmp_path / "pipe", b"", overwrite=True)
    with pytest.raises(storage.StorageError, match="is a folder"):
        storage.write_bytes(tmp_path, b"", overwrite=True)
    assert (tmp_path / "pipe").is_fifo()


def test_a_file_in_place_of_a_folder(tmp_path):
    (tmp_path / "a").write_bytes(b"mine")
    with pytest.raises(storage.StorageError, match="a is a file"):
        storage.write_bytes(tmp_path / "a" / "b", b"")


def test_a_file_system_without_hard_links(tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    storage.write_bytes(tmp_path / "a", b"data")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"data"]


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("", "empty string"),
        (None, "NoneType"),
        ("s3://", "names no bucket"),
        (Path("s3://bucket/key"), "pathlib"),
        ("s3a://bucket/key", "starts with s3://"),
        ("folder/", "is a folder"),
    ],
)
def test_bad_paths(uri, message):
    with pytest.raises(SparsewireError, match=message):
        storage.read_bytes(uri)


def test_local_paths_load_no_cloud_library_and_gcs_names_its_library(tmp_path):
    script = """if True:
        import sys
        from sparsewire import storage
        storage.write_bytes("a", b"1")
        assert storage.list_inputs("a") and "botocore" not in sys.modules
        sys.modules["google.cloud.storage"] = None
        storage.stat("gs://bucket/a")
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stderr.endswith(b"pip install google-cloud-storage\n")
