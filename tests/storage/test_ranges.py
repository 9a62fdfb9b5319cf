"""A file opened as it was listed: pinned to that version, and fetched only where it is read."""

import gzip
import os
import random

import pytest

from sparsewire import storage
from sparsewire.storage import remote
from support.faults import faulty_s3

DATA = random.Random(0).randbytes(300_000)


def listed(folder, data=DATA):
    storage.write_bytes(f"{folder}/a", data)
    return storage.stat(f"{folder}/a")


def ranges(proxy):
    return [(request.method, request.headers.get("Range")) for request in proxy.requests]


@pytest.mark.parametrize("seed", range(20))
def test_any_reads_and_seeks_give_the_right_bytes(monkeypatch, seed):
    import io

    monkeypatch.setattr(remote, "KEPT_BYTES", 16)
    info, chance, data = storage.FileInfo("a", 500, ""), random.Random(seed), DATA[:500]
    raw = remote.RemoteReader(info, lambda start, stop: io.BytesIO(data[start:stop]))
    ours, theirs = remote.RangeReader(raw, info), io.BytesIO(data)
    for _ in range(200):
        if chance.random() < 0.2:
            at = chance.choice([0, 5, max(0, theirs.tell() - 9), chance.randrange(520)])
            assert ours.seek(at) == theirs.seek(at)
        size = chance.choice([0, 1, 7, 7, 7, 40])
        assert (ours.read(size), ours.tell()) == (theirs.read(size), theirs.tell())


def test_only_what_is_read_is_fetched(aws, bucket, monkeypatch):
    file = listed(bucket)
    with faulty_s3(aws, monkeypatch) as proxy, storage.open_read(file) as stream:
        assert stream.read(2000) == DATA[:2000]
        stream.seek(-100, os.SEEK_END)
        assert stream.read() == DATA[-100:]
        stream.seek(-8, os.SEEK_END)
        assert stream.read(4) == DATA[-8:-4]
        stream.seek(0)
        assert stream.read(4) == DATA[:4]
    spans = ["0-1023", "1024-1999", "299900-299999"]
    assert ranges(proxy) == [("GET", f"bytes={span}") for span in spans]


def test_streaming_in_small_reads_takes_few_requests_and_survives_a_cut(aws, bucket, monkeypatch):
    file = listed(bucket)
    with faulty_s3(aws, monkeypatch) as proxy, storage.open_read(file) as stream:
        proxy.inject("cut", "GET", after=7)
        assert b"".join(iter(lambda: stream.read(1000), b"")) == DATA
    assert proxy.injected and len(proxy.requests) < 15


def test_a_compressed_file_is_read_whole(root):
    with storage.open_read(listed(root, gzip.compress(DATA))) as stream:
        assert stream.read() == DATA


@pytest.mark.parametrize("root", ["local", "s3"], indirect=True)  # our GCS has no versions
@pytest.mark.parametrize("data", [DATA[:100], DATA + b"more"], ids=["shorter", "longer"])
def test_a_file_that_was_replaced_since_the_listing_is_refused(root, data):
    file = listed(root)
    storage.write_bytes(file.uri, data, overwrite=True)
    with pytest.raises(storage.Changed, match="/a was changed"):
        storage.read_bytes(file)


def test_a_local_file_that_is_cut_while_it_is_read_does_not_just_end(tmp_path):
    with storage.open_read(listed(tmp_path)) as stream:
        stream.read(10)
        os.truncate(tmp_path / "a", 10)
        with pytest.raises(storage.Changed):
            stream.read()
