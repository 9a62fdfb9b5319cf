import bz2
import gzip
import io
import lzma
import zlib
from types import SimpleNamespace

import joblib
import numpy as np
import pyarrow
import pytest
from sklearn.datasets import dump_svmlight_file

import sparsewire as sw
from sparsewire import DataError, storage
from sparsewire.formats.records.framing import frame
from sparsewire.storage import compression
from support.cli import invoke
from support.common import assert_same_matrix, random_csr

DATA = np.random.default_rng(0).integers(0, 4, 700_000, np.uint8).tobytes()
ZSTD = SimpleNamespace(
    compress=lambda data: pyarrow.compress(data, "zstd", asbytes=True),
    decompress=lambda data: pyarrow.CompressedInputStream(io.BytesIO(data), "zstd").read(),
)
PEERS = {"gzip": gzip, "zlib": zlib, "bz2": bz2, "xz": lzma}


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
    for peer in (zlib, bz2, lzma, ZSTD):
        assert content(b"".join(map(peer.compress, parts))) == b"".join(parts)


@pytest.mark.parametrize(
    ("pack", "header"),
    [
        (named_gzip, 3),
        (zlib.compress, 2),
        (bz2.compress, 10),
        (lzma.compress, 6),
        (ZSTD.compress, 4),
    ],
)
def test_a_cut_at_any_byte_is_an_error(content, pack, header):
    packed = pack(DATA[:200])
    for size in range(header, len(packed)):
        with pytest.raises(DataError, match=r"file, byte \d+: the \w+ stream is .*cut short"):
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
        spoiled[position] ^= 0x80 if kind == "bz2" else 1  # a bit that is never padding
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


@pytest.mark.parametrize("data", [DATA * 7, b""], ids=len)
def test_arrow_reads_the_zstd_that_we_write(tmp_path, content, data):
    with storage.atomic_write(tmp_path / "a", compression="zstd") as stream:
        stream.writelines([data, data[:5]])
    stored = (tmp_path / "a").read_bytes()
    assert ZSTD.decompress(stored) == content(stored) == data + data[:5]


@pytest.mark.parametrize(("suffix", "peer"), [("bz2", bz2), ("xz", lzma), ("zst", ZSTD)])
def test_data_files_and_shards(tmp_path, suffix, peer):
    X, text, path = random_csr(), io.BytesIO(), tmp_path / f"a.libsvm.{suffix}"
    dump_svmlight_file(X.sign(), np.zeros(X.shape[0]), text)
    path.write_bytes(peer.compress(text.getvalue()))
    assert (X.sign() != sw.read(path, n_features=X.shape[1], index_base=0).X).nnz == 0
    kind = storage.compression_of(path)
    written = sw.write(X, tmp_path / "out", shards=2, compression=kind)
    assert written[-1].endswith(f"-last.rec.{suffix}")
    assert_same_matrix(sw.read(tmp_path / "out").X, X)
    assert invoke("convert", tmp_path / "out", tmp_path / f"b.rec.{suffix}").exit_code == 0
    assert storage.compression_of(tmp_path / f"b.rec.{suffix}") == kind
    assert_same_matrix(sw.read(tmp_path / f"b.rec.{suffix}").X, X)
    storage.remove(written[0])
    with pytest.raises(DataError, match="not one whole set"):
        sw.read(tmp_path / "out")


@pytest.mark.parametrize("suffix", ["bz2", "xz", "lzma"])
def test_what_joblib_compresses(tmp_path, suffix):
    joblib.dump(random_csr(), tmp_path / f"x.pkl.{suffix}")
    assert_same_matrix(sw.read(tmp_path / f"x.pkl.{suffix}").X, random_csr())


@pytest.mark.parametrize("kind", PEERS)
def test_a_damaged_second_stream_is_not_the_end_of_the_file(content, kind):
    packed = PEERS[kind].compress(DATA[:2000])
    with pytest.raises(DataError, match="damaged"):
        content(packed + b"X" + packed[1:])
