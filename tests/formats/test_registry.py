"""What every format must do, and what callers ask of it in place of its name."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire.batch.reading import Reading
from sparsewire.formats.registry import FORMATS

FRAMED = [format for format in FORMATS.values() if format.framed]


def test_the_table_loads_no_heavy_library():
    heavy = {"pyarrow", "lmdb", "google.protobuf", "scipy.io", "sparsewire.storage"}
    code = f"import sys, sparsewire.formats.registry; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_a_format_is_pickled_by_its_name():
    assert all(pickle.loads(pickle.dumps(format)) is format for format in FORMATS.values())


@pytest.mark.parametrize("name", [name for name, format in FORMATS.items() if format.writable])
def test_what_is_written_has_its_own_magic_and_no_other(tmp_path, name):
    sw.write(np.eye(3), tmp_path / "rows.mdb", format=name)
    head = (tmp_path / "rows.mdb").read_bytes()
    assert [each.name for each in FORMATS.values() if each.magic and each.magic(head)] == [name]


@pytest.mark.parametrize("format", FRAMED, ids=repr)
@pytest.mark.parametrize("ids", [np.array([7]), np.array(["007"], object), None])
def test_a_placeholder_is_one_bad_record_that_keeps_its_id(format, ids):
    [record] = format.placeholders(1, ids)
    with pytest.raises(sw.DataError, match="differ in length"):
        format.decode(record, Reading())
    assert format.record_ends(record * 2) == [len(record), 2 * len(record)]
    assert format.find_id(record, Reading()) == (None if ids is None else ids[0])


@pytest.mark.parametrize("format", FRAMED, ids=repr)
def test_frames_with_a_damaged_start_are_not_one_bad_record(format):
    body = sw.encode(sp.csr_array(np.eye(3)), format.name)
    assert format.record_ends(b"\xff" * 4 + body[4:]) == []
