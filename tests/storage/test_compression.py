import gzip
import io
import zlib

import numpy as np
import pytest

from sparsewire import DataError, storage
from sparsewire.formats.records.framing import frame
from sparsewire.storage import compression

DATA = np.random.default_rng(0).integers(0, 4, 700_000, np.uint8).tobytes()
PEERS = {"gzip": gzip, "zlib": zlib}


@pytest.fixture
def content(tmp_path):
    def read(stored):
        (tmp_path / "file").write_bytes(stored)
        with storage.open_read(tmp_path / "file") as stream:
            return stream.read()

    return read


def named_gzip(data):
    packed = io.BytesIO()
    with gzip.GzipFile("a-name-in-the-header", "wb", fileobj=packed) as file:
        file.write(data)
    return packed.getvalue()


@pytest.mark.parametrize("kind", PEERS)
@pytest.mark.parametrize("data", [DATA, b"a", b""], ids=len)
def test_the_standard_library_reads_what_we_write(tmp_path, content, kind, data):
    with storage.atomic_write(tmp_path / "a", compression=kind) as stream:
        stream.write(data)
    assert PEERS[kind].decompress((tmp_path / "a").read_bytes()) == data
    assert storage.compression_of(tmp_path / "a") == kind
    assert content((tmp_path / "a").read_bytes()) == data


@pytest.mark.parametrize("level", [0, 1, 2, 6, 9])
@pytest.mark.parametrize("bits", [9, 12, 15, 31])
def test_we_read_every_level_and_window(content, level, bits):
    for data in (DATA[:50_000], b"1 2:3\n" * 500, b"a" * 50_000):
        assert content(zlib.compress(data, level, bits)) == data


@pytest.mark.parametrize("block", [1, 7, 2**18])
def test_several_members(content, monkeypatch, block):
    monkeypatch.setattr(compression, "_BLOCK_BYTES", block)
    parts = [DATA[:3000], b"", b"x", DATA[3000:9000]]
    assert content(b"".join(map(named_gzip, parts)) + bytes(5)) == b"".join(parts)
    assert content(b"".join(map(zlib.compress, parts))) == b"".join(parts)


@pytest.mark.parametrize(("pack", "header"), [(named_gzip, 3), (zlib.compress, 2)])
def test_a_cut_at_any_byte_is_an_error(content, pack, header):
    packed = pack(DATA[:200])
    for size in range(header, len(packed)):
        with pytest.raises(DataError, match=r"file, byte \d+: the \w+ stream is cut short"):
            content(packed[:size])
    for size in range(1, len(packed)):
        with pytest.raises(DataError, match="cut short"):
            content(packed + packed[:size])


@pytest.mark.parametrize("kind", PEERS)
@pytest.mark.parametrize("data", [DATA, DATA[:100]], ids=len)
def test_damage(content, kind, data):
    packed = PEERS[kind].compress(data)
    for position in (len(packed) // 2, -5, -1):
        spoiled = bytearray(packed)
        spoiled[position] ^= 1
        with pytest.raises(DataError, match=f"the {kind} stream"):
            content(spoiled)
    for extra in (b"x", b"trailing bytes that are not a stream"):
        with pytest.raises(DataError, match=f"the {kind} stream"):
            content(packed + extra)


@pytest.mark.parametrize(
    "header", [b"\x78\x01", b"\x78\x9c", b"\x78\xda", b"\x08\x1d", b"\x1f\x8b\x08"]
)
def test_a_tfrecord_whose_length_looks_like_a_header(content, header):
    stored = frame([bytes(int.from_bytes(header, "little"))], "TFRecord")
    assert stored.startswith(header)
    assert content(stored) == stored


@pytest.mark.parametrize(
    "text", [b"x^2,y\n1,2\n", b"HK,US\n1,2\n", b"80 1:2\n", b"hC", b"XG\n" * 999]
)
def test_text_that_looks_like_a_zlib_header(content, text):
    assert int.from_bytes(text[:2]) % 31 == 0
    assert content(text) == text
