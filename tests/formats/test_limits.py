"""Input past each limit is refused in a process that has 1 GB, and very wide rows work there."""

import gzip
import io
import json
import pickle
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import scipy.sparse as sp

from sparsewire.formats.records.framing import RECORDIO_MAGIC, frame
from sparsewire.formats.records.messages import Example, Record

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap needs Linux")

CAPPED = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))\n"

REFUSE_EACH = """
import json, pathlib, sys
import sparsewire as sw

def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "accepted"

found = {}
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    format, _, name = path.name.partition(" ")
    found[path.name] = [refusal(sw.read, path, format=format)]
    if not name.endswith(".gz") and format != "pickle":
        options = {"index_base": 0, "n_features": 9} if format == "libsvm" else {}
        found[path.name].append(refusal(sw.decode, path.read_bytes(), format, **options))
print(json.dumps(found))
"""

WIDE = """
import pickle
import numpy as np, scipy.io, scipy.sparse as sp
import sparsewire as sw
from sparsewire import convert
from sparsewire.data.inspect import inspect

columns = np.arange(10) * 111_111_111
X = sp.csr_array((np.arange(1.0, 11), columns, np.arange(11)), shape=(10, 10**9))

def check(rows):
    assert rows.X.shape == X.shape
    assert (rows.X.indices == columns).all() and (rows.X.data == X.data).all()

for format in ("recordio", "tfrecord"):
    check(sw.decode(sw.encode(X, format), format))
names = ["a.rec", "a.tfrecord", "a.npz", "a.libsvm", "a.lmdb"]
for name in names:
    sw.write(X, name)
scipy.io.mmwrite("a.mtx", X)
with open("a.pkl", "wb") as file:
    pickle.dump(X, file)
for name in [*names, "a.mtx", "a.pkl"]:
    check(sw.read(name))
    check(next(sw.iter_batches(name, 10)))
    assert inspect(name)["width"] == 10**9
    convert(name, "b.rec", overwrite=True, workers=1)
    check(sw.read("b.rec"))
"""


def run_capped(script, folder):
    command = [sys.executable, "-c", CAPPED + script, str(folder)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def bomb(start, filler):
    """A gzip file of 2 GiB, made of members of 1 MiB."""
    return gzip.compress(start) + gzip.compress(filler * (2**20 // len(filler))) * 2048


def npy_header(shape, fortran_order=False):
    buffer = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": fortran_order, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    return buffer.getvalue()


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def npz_that_claims(size):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", npy_header((size // 8, 1)))
        archive.infolist()[0].file_size = size
    return buffer.getvalue()


def hostile():
    """Each file's format and name, its content, and what the refusal says."""
    record, example = Record(), Example()
    tensor = record.features["values"].float32_tensor
    tensor.keys.append(0), tensor.values.append(1), tensor.shape.append(2**60)
    features = example.features.feature
    features["indices"].int64_list.value.append(0)
    features["values"].float_list.value.append(1)
    features["shape"].int64_list.value.append(2**60)
    empty = {"format": b"coo", "data": np.ones(0), "row": np.ones(0, int), "col": np.ones(0, int)}
    tall = sp.coo_array((10**9, 2))
    tall.padding = bytes(2**26)  # so that its size, once decompressed, would allow the rows
    banner = b"%%MatrixMarket matrix coordinate real general\n"
    return {
        "recordio 500 MB": (RECORDIO_MAGIC + struct.pack("<I12x", 500 * 10**6), "the limit is"),
        "recordio 250 MB": (RECORDIO_MAGIC + struct.pack("<I12x", 250 * 10**6), "cut short"),
        "recordio wide": (frame([record.SerializeToString()], "RecordIO"), "the limit of"),
        "tfrecord wide": (frame([example.SerializeToString()], "TFRecord"), "the limit of"),
        "tfrecord nested": (frame([b"\x7b" * 10**5], "TFRecord"), "not a well-formed"),
        "libsvm wide": (b"1 0:1 %d:1\n" % 2**60, "index"),
        "libsvm line.gz": (bomb(b"1 ", b"0"), "does not end within"),
        "csv line.gz": (bomb(b"1,", b"0"), "does not end within"),
        "csv blank.gz": (bomb(b"", b"\n"), "blank lines"),
        "npy tall": (npy_header((2**40, 2)), "is cut"),
        "npy tall by columns": (npy_header((2**40, 2), True), "is cut"),
        "npy row.gz": (bomb(npy_header((1, 2**28)), b"\0"), "beyond the limit"),
        "npy flat.gz": (bomb(npy_header((2**28,)), b"\0"), "2-D"),
        "npz inflated": (npz_that_claims(2**31), "decompresses to"),
        "npz inflated.gz": (bomb(b"PK\3\4", b"\0"), "decompresses to"),
        "npz members": (npz(**{f"a{number}": 1 for number in range(101)}), "101 members"),
        "npz tall": (npz(shape=[10**9, 2], **empty), "claims 1,000,000,000 rows"),
        "npz wide": (npz(shape=[2, 2**60], **empty), "beyond the limit"),
        "pickle inflated.gz": (bomb(b"\x80\4", b"\0"), "decompresses to"),
        "pickle tall.gz": (gzip.compress(pickle.dumps(tall)), "claims 1,000,000,000 rows"),
        "mtx tall": (banner + b"1000000000 2 0\n", "claims 1,000,000,000 rows"),
        "mtx entries": (banner + b"2 2 1000000000\n", "claims 1,000,000,000 entries"),
        "mtx inflated.gz": (bomb(banner, b" " * (2**16 - 1) + b"\n"), "decompresses to"),
    }


@pytest.mark.slow
def test_input_past_each_limit_is_refused(tmp_path):
    cases = hostile()
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    found = json.loads(run_capped(REFUSE_EACH, tmp_path))
    wrong = [
        (name, said)
        for name, (_, expected) in cases.items()
        for said in found[name]
        if not (said.startswith("DataError") and expected in said)
    ]
    assert not wrong


def test_ten_rows_of_a_billion_columns(tmp_path):
    run_capped(WIDE, tmp_path)
    assert (tmp_path / "b.rec").stat().st_size < 1000
