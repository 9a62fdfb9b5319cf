"""What holds for every format: finding the files, telling the format, and the options."""

import gzip
import io
import pickle
import zlib
from concurrent.futures import ThreadPoolExecutor

import click
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from click.testing import CliRunner

import sparsewire as sw
from sparsewire import storage
from sparsewire.batch.names import select_columns
from sparsewire.batch.reading import Reading, checked_reading
from sparsewire.batch.rows import concat_rows
from sparsewire.batch.signature import Signature
from sparsewire.cli.reading import reading_options
from sparsewire.data.source.source import iter_chunks, open_source
from sparsewire.errors import UsageError
from sparsewire.formats.records import framing
from sparsewire.formats.records.messages import Example
from support.common import assert_same_matrix, random_csr
from support.gcs import gcs_bucket, gcs_emulator  # noqa: F401
from support.reading import marked, refusal, saved

X = random_csr(20, 6, 0.5, np.float64)
FORMATS = ["recordio", "tfrecord", "libsvm", "npz", "npy", "mtx", "csv", "parquet", "pickle"]


def content_in(format):
    import pandas as pd

    frame = pd.DataFrame(X.toarray(), columns=list("abcdef"))
    writers = {
        "npz": lambda out: sp.save_npz(out, X),
        "npy": lambda out: np.save(out, X.toarray()),
        "mtx": lambda out: scipy.io.mmwrite(out, X, precision=17),
        "csv": lambda out: frame.to_csv(out, index=False),
        "parquet": frame.to_parquet,
        "pickle": lambda out: pickle.dump(X, out),
    }
    if format not in writers:
        return sw.encode(X, format)
    buffer = io.BytesIO()
    writers[format](buffer)
    return buffer.getvalue()


@pytest.fixture(params=["local", "bucket", "gcs_bucket"])
def place(request, tmp_path):
    return str(tmp_path) if request.param == "local" else request.getfixturevalue(request.param)


def test_every_format_in_every_place_is_told_by_its_content(place):
    for format in FORMATS:
        for name in ("dt=1/part-2", "dt=1/part-10"):
            storage.write_bytes(f"{place}/{format}/{name}", content_in(format))
        storage.write_bytes(f"{place}/{format}/dt=1/.part-2.crc", b"crc")
        assert open_source(f"{place}/{format}").format.name == format
        assert_same_matrix(sw.read(f"{place}/{format}").X, sp.vstack([X, X]))
    sw.write(X, f"{place}/rows.lmdb")
    assert_same_matrix(sw.read(f"{place}/rows.lmdb").X, X)


@pytest.mark.parametrize("format", [name for name in FORMATS if name != "parquet"])
@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_compression_is_told_by_content(tmp_path, format, compress):
    assert_same_matrix(sw.read(saved(tmp_path, compress(content_in(format)))).X, X)


def test_the_argument_then_the_content_then_the_name(tmp_path):
    path = saved(tmp_path, content_in("recordio"), "x.tfrecord")
    assert_same_matrix(sw.read(path).X, X)
    assert refusal(path, format="tfrecord").record == 0
    assert sw.read(saved(tmp_path, "1\n2\n", "x.csv")).X.shape == (2, 1)
    assert sw.read(saved(tmp_path, "1\n2\n", "x.svm")).labels.tolist() == [1, 2]
    assert "format=" in refusal(saved(tmp_path, "1\n2\n", "x.txt")).cause


@pytest.mark.parametrize("format", FORMATS)
def test_another_width_than_the_models_states_both(tmp_path, format):
    cause = refusal(saved(tmp_path, content_in(format)), n_features=4).cause
    assert "4" in cause and (format == "libsvm" or "6" in cause)


@pytest.mark.parametrize("format", ["recordio", "tfrecord"])
def test_errors_name_the_file_the_record_and_the_byte(tmp_path, format):
    good = sw.encode(X, format) * 4000
    assert len(good) > 4 << 20
    saved(tmp_path, good, "part-1")
    for tail in (sw.encode(X[:1], format)[:-5], sw.encode(sp.csr_array((1, 9)), format)):
        path = saved(tmp_path, good + tail, "part-2")
        error = refusal(tmp_path, n_features=6)
        assert (error.source, error.record, error.offset) == (str(path), 80_000, len(good))


def test_files_that_disagree_are_named(tmp_path):
    saved(tmp_path, sw.encode(X), "1")
    second = saved(tmp_path, sw.encode(X, ids=range(20)), "2")
    assert refusal(tmp_path).source == str(second)


def test_pieces_parse_in_any_order_from_a_pickled_source(tmp_path):
    large = sp.vstack([X] * 5000, format="csr")
    source = pickle.loads(pickle.dumps(open_source(saved(tmp_path, sw.encode(large)))))
    tasks = list(iter_chunks(source, source.files[0]))
    assert len(tasks) > 1
    with ThreadPoolExecutor(2) as pool:
        parts = list(pool.map(lambda task: task(), tasks[::-1]))
    assert_same_matrix(concat_rows(parts[::-1]).X, large)


def examples(*rows):
    payloads = []
    for row in rows:
        example = Example()
        for name, value in row.items():
            values = value if isinstance(value, list) else [value]
            kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
            getattr(example.features.feature[name], kind).value.extend(values)
        payloads.append(example.SerializeToString())
    return framing.frame(payloads, "TFRecord")


def test_named_features(tmp_path):
    content = examples({"a": 1, "b": 0.5, "k": b"007", "y": 1}, {"A": 2, "k": b"x", "y": 0})
    path, options = saved(tmp_path, content), {"columns": ["b", "a"], "id_column": "k"}
    rows = sw.read(path, label_column="y", missing=-1, **options)
    assert rows.X.toarray().tolist() == [[0.5, 1], [-1, 2]]
    assert (rows.ids.tolist(), rows.labels.tolist()) == (["007", "x"], [1, 0])
    error = refusal(path, **options)
    assert (error.record, "no value for 'b'" in error.cause) == (1, True)
    assert error.offset == framing.record_ends(content, "TFRecord")[0]


@pytest.mark.parametrize("missing", [None, 0])
def test_a_name_that_no_record_has_is_not_a_gap(tmp_path, missing):
    path = saved(tmp_path, examples({"a": 1}, {"b": 2}))
    cause = refusal(path, columns=["a", "b", "c"], missing=missing).cause
    assert cause == "there is no feature 'c'. The features are 'a', 'b'."


def test_a_bad_record_is_marked_but_a_bad_checksum_is_not(tmp_path):
    content = examples({"a": 1}, {"a": [1, 2]}, {"a": 3})
    first, error, last = marked(saved(tmp_path, content), columns=["a"])
    assert (first, error.record, last) == ([1], 1, [3])
    with pytest.raises(sw.DataError, match=r"record 2.*checksum"):
        marked(saved(tmp_path, content[:-1] + bytes([content[-1] ^ 1])), columns=["a"])


def test_sparse_records_ignore_a_models_columns(tmp_path):
    path = saved(tmp_path, content_in("tfrecord"))
    assert open_source(path, signature=Signature(columns=tuple("abcdef"))).feature_names is None


@pytest.mark.parametrize("matrix", [X, X.toarray()])
def test_select_columns(matrix):
    rows = sw.Rows(matrix, feature_names=np.array(list("abcdeE"), dtype=object))
    chosen = select_columns(rows, ["E", "C", "a"])
    assert_same_matrix(sp.csr_matrix(chosen.X), X[:, [5, 2, 0]])
    assert chosen.feature_names.tolist() == ["E", "C", "a"]
    with pytest.raises(sw.DataError, match="no column 'x', 'A'"):
        select_columns(rows, ["x", "a", "A"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_col": "y"}, "Did you mean label_column"),
        ({"index_base": 2}, "0 or 1"),
        ({"n_features": -1}, "whole number"),
        ({"columns": "abc"}, "a list of names"),
        ({"columns": ["a", "a"]}, "none of them repeated"),
        ({"columns": []}, "a list of names"),
        ({"columns": ["a"], "features_column": "v"}, "only one"),
        ({"delimiter": ",,"}, "one ASCII character"),
        ({"encoding": "zlib"}, "text encoding"),
        ({"missing": "zero"}, "a number"),
        ({"sheet": "May"}, "sheet has no meaning"),
        ({"label_column": "y"}, "label_column has no meaning"),
    ],
)
def test_options_that_cannot_work(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        sw.read(saved(tmp_path, pickle.dumps(X)), **options)


def test_the_flags_become_the_options():
    seen = []

    @click.command()
    @reading_options
    def command(**reading):
        seen.append(checked_reading(**reading))

    flags = ["--columns", 'a, "b,c"', "--unlabelled", "--delimiter", "tab", "--missing", "0"]
    for arguments in ([], flags):
        CliRunner().invoke(command, arguments, catch_exceptions=False)
    given = Reading(columns=("a", "b,c"), labelled=False, delimiter="\t", missing=0)
    assert seen == [Reading(), given]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((f"a.{end}", b"") for end in ("rec", "csv", "libsvm", "jsonl", "parquet", "npy", "x")),
        *((f"a{end}.gz", gzip.compress(b"")) for end in (".rec", ".csv", ".libsvm", "")),
        ("a.csv", b"a,b,c\n"),
        ("a.libsvm", b"# nothing today\n"),
    ],
)
def test_files_without_rows_give_none_and_a_notice(tmp_path, caplog, name, content):
    (tmp_path / name).write_bytes(content)
    assert sw.read(tmp_path, n_features=3).X.shape == (0, 3)
    assert list(sw.iter_batches(tmp_path, 2, shuffle=True, epochs=2)) == []
    assert caplog.messages == ["The input holds no rows."] * 2
    with pytest.raises(FileNotFoundError):
        sw.read(tmp_path / "b*")


def test_no_rows_keep_their_width_ids_and_labels(tmp_path):
    sp.save_npz(tmp_path / "a.npz", sp.csr_matrix((0, 7)))
    assert sw.read(tmp_path / "a.npz").X.shape == (0, 7)
    for content in ("id,a,y\n", ""):
        (tmp_path / "a.csv").write_text(content)
        rows = sw.read(tmp_path / "a.csv", id_column="id", label_column="y")
        assert rows.ids.tolist() == rows.labels.tolist() == []


def test_the_format_is_told_by_the_first_file_with_content(tmp_path, caplog):
    (tmp_path / "part-0.gz").write_bytes(gzip.compress(b""))
    (tmp_path / "part-1.gz").write_bytes(gzip.compress(b"1,2\n3,4.5\n"))
    assert sw.read(tmp_path, header=0).X.toarray().tolist() == [[1, 2], [3, 4.5]]
    assert list(sw.iter_batches(tmp_path, 3, drop_last=True, header=0)) == []
    assert not caplog.messages


def test_an_lmdb_without_rows_takes_options(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n")
    sw.convert(tmp_path / "a.csv", tmp_path / "a.lmdb")
    assert list(sw.iter_batches(tmp_path / "a.lmdb", 2, n_features=2)) == []
