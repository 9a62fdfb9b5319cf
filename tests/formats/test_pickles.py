import os
import pickle
import subprocess
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire.formats.arrays import pickled
from support.common import assert_same_matrix, random_csr
from support.reading import refusal, saved

LAYOUTS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]
X = random_csr(7, 5, 0.4)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csr_array])
def test_every_layout_in_every_protocol_and_in_joblib(tmp_path, layout, kind):
    matrix = kind(X).asformat(layout)
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        assert_same_matrix(sw.read(saved(tmp_path, pickle.dumps(matrix, protocol))).X, X)
    joblib.dump(matrix, tmp_path / "data")
    assert_same_matrix(sw.read(tmp_path / "data").X, X)


@pytest.mark.parametrize("compress", ["zlib", "gzip", "bz2", "xz", "lzma"])
def test_compressed_joblib(tmp_path, compress):
    joblib.dump(X, tmp_path / "x.joblib", compress=(compress, 3))
    assert_same_matrix(sw.read(tmp_path / "x.joblib").X, X)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [np.array, np.asfortranarray, np.asmatrix, lambda array: array.astype(">f4")],
)
def test_dense_arrays(tmp_path, make):
    array = make(X.toarray())
    joblib.dump(array, tmp_path / "x.joblib")
    paths = [saved(tmp_path, pickle.dumps(array, n), f"{n}.pkl") for n in (0, 2, 5)]
    for path in [*paths, tmp_path / "x.joblib"]:
        rows = sw.read(path)
        assert_same_matrix(rows.X, X)
        assert rows.layout == "dense"


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_matrix_without_entries(tmp_path, protocol):
    for layout in LAYOUTS:
        content = pickle.dumps(sp.csr_matrix((3, 4)).asformat(layout), protocol)
        assert_same_matrix(sw.read(saved(tmp_path, content)).X, sp.csr_matrix((3, 4)))


@pytest.mark.parametrize("version", ["0.17.1", "1.2.3"])
def test_files_from_python_2(tmp_path, version):
    folder = Path(__file__).with_name("old_pickles")
    with zipfile.ZipFile(folder / f"python2-scipy-{version}.zip") as archive:
        archive.extractall(tmp_path)
    paths = sorted(tmp_path.iterdir())
    assert len(paths) == 40
    for path in paths:
        dense = sw.read(path).X.toarray().tolist()
        assert dense == [[0, 1.5, 0, -2], [0, 0, 0, 0], [0.1, 0, 0, 255]], path.name


@pytest.mark.slow
def test_between_numpy_1_and_2(tmp_path, old_python):
    for layout in LAYOUTS:
        joblib.dump(X.asformat(layout), tmp_path / f"new-{layout}.pkl")
    script = """
import glob, joblib, sparsewire as sw
for name in glob.glob("new-*"):
    joblib.dump(sw.read(name).X.asformat(name[4:7]), "old" + name[3:])
"""
    subprocess.run([old_python, "-c", script], cwd=tmp_path, check=True)
    assert_same_matrix(sw.read(tmp_path / "old-*").X, sp.vstack([X] * len(LAYOUTS)))


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("dump", [joblib.dump, lambda x, path: path.write_bytes(pickle.dumps(x))])
@pytest.mark.parametrize("hidden", [False, True])
def test_code_is_refused_by_name_and_never_runs(tmp_path, dump, hidden):
    content = Calls(os.mkdir, (str(tmp_path / "ran"),))
    # joblib hands an array of objects to a second, unrestricted unpickler.
    dump(np.array([[content]]) if hidden else content, tmp_path / "x.pkl")
    assert "mkdir" in refusal(tmp_path / "x.pkl").cause
    assert not (tmp_path / "ran").exists()


def with_changed(name, value):
    matrix = X.copy()
    setattr(matrix, name, value)
    return pickle.dumps(matrix)


BAD = {
    "numpy.load": pickle.dumps(Calls(np.load, ("x",))),
    "holds a tuple": pickle.dumps((X, np.ones(7), X)),
    "7 rows but 3 labels": pickle.dumps((X, X[:3])),
    "holds a ndarray|damaged": pickle.dumps(Calls(np.ndarray, ((1, 1), "O", b"A" * 8))),
    "Python objects": pickle.dumps(np.array([["a"]], dtype=object)),
    "does not hold numbers": pickle.dumps(np.array([["a"]])),
    "outside an axis": with_changed("indices", X.indices + 5),
    "indptr does not fit": with_changed("indptr", X.indptr[::-1]),
    "beyond the limit": with_changed("_shape", (7, 2**60)),
    "several objects": pickle.dumps(X) * 2,
    "or cut": b"\x80\x05\x96" + (2**40).to_bytes(8, "little"),
    "damaged or": b"\x80\x04})" + b"\x85" * 500_000 + b"Ns.",
    "holds a NoneType": b"\x80\x04Nr\xff\xff\xff\x7f.",
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_pickles(tmp_path, cause):
    with pytest.raises(sw.DataError, match=cause):
        sw.read(saved(tmp_path, BAD[cause]))


FRAME = pd.DataFrame(
    {
        "a": [1.5, 2],
        "key": ["007", "é"],
        "b": [True, False],
        "y": pd.Categorical(["v", "u"]),
        "c": pd.array([1, None], "Int64"),
        "old": pd.Series(["x", "y"], dtype=object),
        "d": [3.0, 4],
    }
)
DUMPS = [joblib.dump, pd.to_pickle, lambda x, path: path.write_bytes(pickle.dumps(x, 2))]


@pytest.mark.parametrize("dump", DUMPS)
def test_a_data_frame(tmp_path, dump):
    dump(FRAME, path := tmp_path / "x.pkl")
    rows = sw.read(path, id_column="key", label_column="y", columns=["d", "a", "b", "c"])
    np.testing.assert_array_equal(rows.X.toarray(), [[3, 1.5, 1, 1], [4, 2, 0, np.nan]])
    assert (rows.ids.tolist(), rows.labels.tolist()) == (["007", "é"], ["v", "u"])
    assert "'key', 'y', 'old'" in refusal(path).cause and "to_parquet" in refusal(path).cause
    dump(FRAME.set_index("old")[["a", "d"]][1:], path)
    rows = sw.read(path, id_column="old")
    assert (rows.X.toarray().tolist(), rows.ids.tolist()) == ([[2, 4]], ["y"])
    assert (rows.feature_names.tolist(), rows.layout) == (["a", "d"], "dense")


def test_dates_in_a_data_frame_matter_only_if_they_are_used(tmp_path):
    FRAME.assign(at=pd.Timestamp(2024, 1, 1)).to_pickle(path := tmp_path / "x.pkl")
    assert sw.read(path, columns=["a"]).X.toarray().tolist() == [[1.5], [2]]
    assert "to_parquet" in refusal(path, columns=["at"]).cause


@pytest.mark.parametrize("dump", DUMPS)
@pytest.mark.parametrize("make_x", [sp.csr_array, np.array, pd.DataFrame])
@pytest.mark.parametrize("y", [np.array([3, 4]), pd.Series(["a", "b"]), [0.5, 1.0]])
def test_a_pair_of_rows_and_labels(tmp_path, dump, make_x, y):
    dump((make_x(np.array([[1, 0, 2], [0, 3, 0]])), y), tmp_path / "x.pkl")
    rows = sw.read(tmp_path / "x.pkl")
    assert (rows.X.toarray().tolist(), rows.labels.tolist()) == ([[1, 0, 2], [0, 3, 0]], list(y))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("layout", ["csr", "coo", "lil"])
def test_any_damage_gives_a_valid_matrix_or_a_data_error(layout):
    content = pickle.dumps(X[:2].asformat(layout), 4)
    refused = 0
    for at in range(len(content)):
        for byte in (b"\xff", b"\0", bytes([content[at] ^ 1])):
            try:
                pickled.load(content[:at] + byte + content[at + 1 :]).X.check_format()
            except sw.DataError:
                refused += 1
    assert refused > len(content)
