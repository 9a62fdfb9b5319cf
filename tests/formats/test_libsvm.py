import io
import random
import struct
from decimal import Decimal, localcontext

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import sparsewire as sw
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import as_rows, concat_rows
from sparsewire.batch.signature import Signature
from sparsewire.data.read import iter_rows
from sparsewire.data.source.source import find_spans, open_source
from sparsewire.formats.libsvm import lines as libsvm
from sparsewire.formats.libsvm import reader
from sparsewire.formats.registry import FORMATS
from sparsewire.worker.settings import Settings
from support.common import assert_same_matrix, random_csr
from support.reading import marked, refusal, saved
from support.tables import read_span


def decode(text, base=0, width=10, **options):
    body = text.encode() if isinstance(text, str) else text
    return libsvm.decode(body, Reading(n_features=width, index_base=base, **options))


def assert_parsed_as_python_does(numbers):
    parsed = decode("".join(f"0 0:{number}\n" for number in numbers)).X.data
    expected = np.array([float(number) for number in numbers])
    wrong = np.flatnonzero(parsed.view(np.int64) != expected.view(np.int64))
    assert [numbers[at] for at in wrong[:5]] == []


def test_floats_are_exact_at_every_magnitude_and_length():
    rng = np.random.default_rng(0)
    doubles = rng.integers(0, 0x7FF0 << 48, 20_000).view(np.float64).tolist()
    doubles += rng.normal(size=20_000).tolist()
    forms = ["%r", "%.16g", "%.18e", "%.5f", "%.25e", "%.3E"]
    assert_parsed_as_python_does([form % value for value in doubles for form in forms])


def test_floats_on_and_beside_the_midpoint_of_two_doubles():
    rng = random.Random(0)
    numbers = [str(2**power + step) for power in range(53, 64) for step in range(0, 4100, 64)]
    numbers += [str(2**53 + step) for step in range(20)]
    for _ in range(3000):
        bits = rng.randrange(0x7FE0 << 48)
        low, high = (Decimal(x) for x in struct.unpack("2d", struct.pack("2q", bits, bits + 1)))
        with localcontext(prec=1200):
            middle = (low + high) / 2
        digits, exponent = f"{middle:e}".split("e")
        numbers += [f"{digits[:20]}e{exponent}", f"{digits}e{exponent}"]
        numbers.append(f"{digits}{'0' * 800}1e{exponent}")
    assert_parsed_as_python_does(numbers)


def test_floats_at_the_edges():
    edges = """
        0 -0 -0.0 0e999 .5 5. +1 1e400 -1e400 1e-400 4.9e-324 2.4e-324 2.2250738585072011e-308
        1.7976931348623157e308 1.7976931348623159e308 9999999999999999999e280 1e-300 inf -Infinity
        1e99999999999999999999 0.000000000000000000000000000001 00000000000000000000000.5
        18446744073709551616 0.00000000000000000000000 1e23 9007199254740993
    """
    assert_parsed_as_python_does(edges.split())


@pytest.mark.parametrize("zero_based", [True, False])
def test_reads_what_scikit_learn_writes(tmp_path, zero_based):
    X, y = random_csr(dtype=np.float64), np.arange(50) / 4 - 3
    path = str(tmp_path / "rows.txt")
    dump_svmlight_file(X, y, path, zero_based=zero_based, comment="x", query_id=np.arange(50))
    expected, labels = load_svmlight_file(path, zero_based=zero_based)
    rows = sw.read(path, index_base=int(not zero_based))
    assert_same_matrix(rows.X, expected)
    assert rows.X.indices.dtype == np.int32
    np.testing.assert_array_equal(rows.labels, labels)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, bool])
def test_scikit_learn_reads_what_we_write(dtype):
    X, y = random_csr(dtype=dtype), np.arange(50) - 7
    text = libsvm.encode(as_rows(X, ids=np.arange(50), labels=y))
    read, labels = load_svmlight_file(io.BytesIO(text), n_features=40, zero_based=True)
    assert_same_matrix(read, X.astype(np.float64))
    np.testing.assert_array_equal(labels, y)


def test_special_values_and_ids_survive():
    X = sp.csr_matrix(([np.nan, np.inf, -np.inf, 0.0, 1e300, 5e-324], range(6), [0, 6, 6, 6]))
    ids = ["007", 'a,"b"\n#\r', "\u2028é\0"]
    rows = decode(libsvm.encode(as_rows(X, ids=ids, labels=[np.nan, -np.inf, 2])), width=6)
    assert_same_matrix(rows.X, X)
    assert rows.ids.tolist() == ids
    np.testing.assert_array_equal(rows.labels, [np.nan, -np.inf, 2])
    assert libsvm.encode(as_rows(X[:0])) == b""


def test_what_cannot_be_written_exactly_is_refused():
    with pytest.raises(sw.DataError, match="cannot hold these int64 values"):
        libsvm.encode(as_rows(np.array([[2**53 + 1]])))
    with pytest.raises(sw.DataError, match="one number a row"):
        libsvm.encode(as_rows(np.ones((1, 1)), labels=["cat"]))


def test_comments_qid_weights_and_repeats():
    rows = decode("\ufeff# a: b\n\n+1:0.5 qid:7\t3:1 0:2 3:4 # 9:9\r\n-1\r  \n2 1:0#x")
    assert rows.X.toarray()[:, :4].tolist() == [[2, 0, 0, 5], [0] * 4, [0] * 4]
    assert (rows.labels.tolist(), rows.X.indices.tolist()) == ([1, -1, 2], [0, 3, 1])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cat 1:1", "numeric label"),
        ("1 1:", "index 1 is not a number"),
        ("1 1:2,5", "index 1 is not a number"),
        ("1 1:1e", "index 1 is not a number"),
        ("1 1:2:3", "index 1 is not a number"),
        ("1 1:0x10", "index 1 is not a number"),
        ("1 -1:2", "not index:value"),
        ("1 1.5:2", "not index:value"),
        ("1 7", "not index:value"),
        ("1 0:1", "cannot count from 1"),
        ("1 11:1", "index 11 is outside the 10 features"),
        ("1 18446744073709551617:1", "outside the 10 features"),
    ],
)
def test_a_bad_line_is_placed(tmp_path, line, cause):
    path = saved(tmp_path, f"# top\n1 1:1\n\n{line}\n1 2:1\n")
    error = refusal(path, index_base=1, n_features=10)
    assert (error.source, error.record, error.offset) == (str(path), 1, 13)
    assert error.cause.startswith("line 4: ") and cause in error.cause


def test_a_request_never_has_its_base_or_width_guessed():
    with pytest.raises(sw.DataError, match="SPARSEWIRE_INDEX_BASE"):
        decode("1 0:1", base=None)
    with pytest.raises(sw.DataError, match="n_features"):
        decode("1 0:1", width=None)


def test_rows_without_labels_do_not_lose_their_first_entry(tmp_path):
    path = saved(tmp_path, "3:0.5 4:1\n0:2 2:1\n")
    assert "label:weight or index:value" in refusal(path, index_base=0).cause
    rows = sw.read(path, labelled=False)
    assert (rows.X.toarray().tolist(), rows.labels) == ([[0, 0, 0, 0.5, 1], [2, 0, 1, 0, 0]], None)
    assert sw.read(path, labelled=True, index_base=0).labels.tolist() == [3, 0]


@pytest.mark.parametrize("text", ["0:5 1:1\n1:7 2:1\n", "5:1 2:1\n"])
@pytest.mark.parametrize("options", [{}, {"n_features": 9}])
def test_a_first_pair_that_could_be_a_feature_is_asked_about(tmp_path, text, options):
    error = refusal(saved(tmp_path, text), index_base=0, **options)
    assert "label:weight or index:value" in error.cause


@pytest.mark.parametrize("text", ["1:2.5 qid:7 0:1\n", "1 0:1\n1 qid:7 0:1\n", "-1:2 0:1\n"])
@pytest.mark.parametrize("name", ["out.libsvm", "out.rec"])
def test_a_conversion_drops_no_weight_or_qid(tmp_path, text, name):
    with pytest.raises(sw.DataError, match="weights or a qid"):
        sw.convert(saved(tmp_path, text), tmp_path / name)
    sw.write(sw.read(saved(tmp_path, text)), tmp_path / name)
    assert sw.read(tmp_path / name).X.sum() == text.count("0:1")


def test_a_request_that_may_have_no_labels_is_never_guessed():
    body = b"1:0.5 2:1\n1:3 2:4\n"
    with pytest.raises(sw.DataError, match="SPARSEWIRE_LABELLED"):
        sw.decode(body, "libsvm", n_features=2, index_base=1)
    for labelled, expected in (("false", [[0.5, 1], [3, 4]]), ("true", [[0, 1], [0, 4]])):
        environ = {"SPARSEWIRE_LABELLED": labelled, "SPARSEWIRE_INDEX_BASE": "1"}
        rows = libsvm.decode(body, Settings.from_environ(environ).reading(2))
        assert rows.X.toarray().tolist() == expected


def test_a_blank_line_among_rows_without_labels_is_not_dropped(tmp_path):
    error = refusal(saved(tmp_path, "# rows\n0:1\n\n1:1\n"), labelled=False)
    assert (error.record, error.offset, "all-zero row" in error.cause) == (1, 11, True)


def test_a_qid_cannot_swallow_an_entry():
    with pytest.raises(sw.DataError, match="not index:value"):
        decode("1 qid:3,5:1")


def streamed(uri, **options):
    return concat_rows(list(iter_rows(open_source(uri, **options))))


@pytest.mark.parametrize("read", [sw.read, streamed])
@pytest.mark.parametrize(
    ("last", "options", "expected"),
    [
        ("1 0:7", {}, [[0, 5, 6], [7, 0, 0]]),
        ("1 0:7", {"n_features": 4}, [[0, 5, 6, 0], [7, 0, 0, 0]]),
        ("1 3:7", {"n_features": 3}, [[5, 6, 0], [0, 0, 7]]),
        ("1 3:7", {"index_base": 1}, [[5, 6, 0], [0, 0, 7]]),
        ("1 3:7", {}, "run from 1 to 3.*index_base"),
        ("1 3:7", {"n_features": 4}, "run from 1 to 3.*index_base"),
        ("1 0:1 3:7", {"n_features": 3}, "index 3 is outside"),
    ],
)
def test_the_base_is_proven_once_for_all_files(tmp_path, read, last, options, expected):
    saved(tmp_path, "1 1:5 2:6\n", "part-2")
    saved(tmp_path, last, "part-10")
    if isinstance(expected, str):
        with pytest.raises(sw.DataError, match=expected):
            read(tmp_path, **options)
    else:
        assert read(tmp_path, **options).X.toarray().tolist() == expected


@pytest.mark.parametrize("read", [sw.read, streamed])
def test_indices_beyond_32_bits(tmp_path, read):
    X = read(saved(tmp_path, "1 0:1 5000000000:2\n")).X
    assert (X.shape, X.indices.tolist()) == ((1, 5_000_000_001), [0, 5_000_000_000])


def test_an_error_deep_in_a_large_file_is_placed(tmp_path):
    good = "1 0:0.123456789 5:1\n\n" * 300_000
    error = refusal(saved(tmp_path, good + "1 2:x\n"), index_base=0)
    assert (error.record, error.offset) == (300_000, len(good))
    assert "line 600,001" in error.cause


def test_bad_rows_are_marked_in_place(tmp_path):
    rows = marked(saved(tmp_path, "1 1:1\n# c\n1 1:x\n\n1 9:1\n1 0:4"), n_features=2)
    assert (rows[0], rows[3], len(rows)) == ([0, 1], [4, 0], 4)
    assert [(error.record, error.cause[:6]) for error in rows[1:3]] == [
        (1, "line 3"),
        (2, "line 5"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_text_with_a_byte_order_mark(tmp_path, encoding):
    rows = sw.read(saved(tmp_path, "1 0:2\r\n0 1:3\r\n".encode(encoding)))
    assert rows.X.toarray().tolist() == [[2, 0], [0, 3]]


@settings(max_examples=500, deadline=None)
@given(st.lists(st.sampled_from([*"0123456789 :::..e-+#\n\n\r\t", "qid:", "nan", "12345678"])))
def test_any_text_parses_to_a_valid_matrix_or_is_refused(parts):
    try:
        rows = decode("".join(parts), width=100)
    except sw.DataError:
        return
    rows.X.check_format(full_check=True)
    assert rows.labels.shape[0] == len(rows)


TAGS = np.array([[1, 0, 0], [0, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 1]])
VALUES = np.array([[1.5, 0], [2, 3], [0, 4], [0, 0], [0, 0]])


@pytest.mark.parametrize("read", [sw.read, streamed])
@pytest.mark.parametrize("options", [{}, {"labelled": True}, {"n_features": 2, "index_base": 0}])
def test_several_labels_or_none_as_scikit_learn_writes_them(tmp_path, read, options):
    dump_svmlight_file(VALUES, TAGS, str(tmp_path / "a"), multilabel=True)
    rows = read(tmp_path / "a", **options)
    assert rows.X.toarray().tolist() == VALUES.tolist()
    assert rows.labels.toarray().tolist() == TAGS.tolist()


@pytest.mark.parametrize("read", [sw.read, streamed])
def test_a_row_without_a_label_does_not_lose_its_first_entry(tmp_path, read):
    rows = read(saved(tmp_path, " 1:1.5\n"), labelled=True, index_base=0)
    assert (rows.X.toarray().tolist(), rows.labels.nnz) == ([[0, 1.5]], 0)
    assert "line 2: the line is indented" in refusal(saved(tmp_path, "1 0:1\n  1:2\n")).cause


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lists_of_labels_and_indents_are_seen_after_any_line_end(end):
    assert decode(f"1 0:1{end}0,2 1:1{end}").labels.toarray().tolist() == [[0, 1, 0], [1, 0, 1]]
    with pytest.raises(sw.DataError, match="indented") as caught:
        decode(f"1 0:1{end}  1:2{end}")
    assert (caught.value.record, caught.value.offset) == (1, 5 + len(end))


@pytest.mark.parametrize("read", [sw.read, streamed])
def test_the_sizes_line_of_extreme_classification(tmp_path, read, caplog):
    rows = read(saved(tmp_path, "2 5 9\n3 1:1\n7 2:1\n"))
    assert (rows.X.shape, rows.X.indices.tolist()) == ((2, 5), [1, 2])
    assert (rows.labels.shape, rows.labels.indices.tolist(), caplog.text) == ((2, 9), [3, 7], "")
    error = refusal(saved(tmp_path, "2 5 9\n3 1:1\n1,9 2:1\n"))
    assert (error.record, error.cause[:26]) == (1, "line 3: label 9 is outside")
    assert "5 columns, but 6" in refusal(tmp_path / "data", n_features=6).cause
    with pytest.raises(sw.DataError, match="has 4 rows, but it has 2"):
        read(saved(tmp_path, "4 5 9\n3 1:1\n7 2:1\n"))
    source = open_source(tmp_path / "data", signature=Signature())
    assert find_spans(source, 4) == [[None]]


def test_lists_of_labels_that_start_late(tmp_path):
    saved(tmp_path, "4 0:1\n", "1")
    saved(tmp_path, "0,2 1:1\n", "2")
    for read in (sw.read, streamed):
        assert read(tmp_path).labels.toarray().tolist() == [[0, 0, 0, 0, 1], [1, 0, 1, 0, 0]]
    with pytest.raises(sw.DataError, match=r"several labels.*n_features"):
        streamed(tmp_path, n_features=2)
    assert streamed(tmp_path, n_features=2, signature=Signature()).labels.tolist() == [4, None]


def test_scoring_needs_no_sound_lists():
    reading = Reading(n_features=2, index_base=0)
    rows = FORMATS["libsvm"].decode(b"1,2 0:1\n 1:2\n-1,x 1:3\n", reading, labels=False)
    assert rows.X.toarray().tolist() == [[1, 0], [0, 2], [0, 3]]


@pytest.mark.parametrize("name", ["x.libsvm", "x.rec", "x.tfrecord", "x.npz", "x.lmdb"])
@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_labels_are_written_and_read(tmp_path, name, weighted):
    labels = sp.csr_array(np.c_[TAGS, np.zeros(5, int)] * (np.float32(0.1) if weighted else 1))
    X, path = sp.csr_array(VALUES), tmp_path / name
    if weighted and name == "x.libsvm":
        with pytest.raises(sw.DataError, match="must be 1"):
            sw.write(X, path, labels=labels)
        return
    sw.write(iter([X[:2], X[2:]]), path, ids=list("abcde"), labels=labels)
    rows = sw.read(path)
    assert_same_matrix(rows.labels, labels)
    assert (rows.labels.dtype, rows.ids.tolist()) == (labels.dtype, list("abcde"))
    assert_same_matrix(rows.X, X)
    batches = list(sw.iter_batches(path, 2, shuffle=True, seed=0))
    found = concat_rows(batches)
    assert_same_matrix(found.labels[np.argsort(found.ids)], labels)


def test_scikit_learn_reads_our_lists_of_labels():
    text = libsvm.encode(as_rows(VALUES[:3], labels=sp.csr_array(TAGS[:3])))
    X, labels = load_svmlight_file(io.BytesIO(text), multilabel=True, zero_based=True)
    assert (X.toarray().tolist(), labels) == (VALUES[:3].tolist(), [(0,), (), (1, 2)])


@pytest.mark.parametrize("read", [sw.read, streamed])
def test_a_comment_may_state_the_base(tmp_path, read):
    X = np.array([[0, 1.5, 2]])
    dump_svmlight_file(X, [1], str(tmp_path / "1"), zero_based=False, comment="x")
    assert read(tmp_path).X.toarray().tolist() == X.tolist()
    assert read(tmp_path, index_base=0).X.toarray().tolist() == [[0, 0, 1.5, 2]]
    dump_svmlight_file(X, [1], str(tmp_path / "2"), zero_based=True, comment="x")
    with pytest.raises(sw.DataError, match="count from 0, but those before it count from 1"):
        read(tmp_path)


@pytest.mark.parametrize("read", [sw.read, streamed])
def test_a_file_that_may_be_cut_is_warned_of(tmp_path, read, caplog):
    assert len(read(saved(tmp_path, "1 0:1\n0 1:0.2"))) == 2
    assert caplog.text.count("does not end in a newline") == 1


def test_a_job_looks_for_the_base_only_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MOST_JOB_SCAN_BYTES", 5)
    saved(tmp_path, "1 1:1\n", "1")
    saved(tmp_path, "1 0:1\n", "2")
    with pytest.raises(sw.DataError, match=r"first rows have no index 0.*index_base"):
        open_source(tmp_path, n_features=3, signature=Signature())
    saved(tmp_path, "1 3:1\n", "1")
    source = open_source(tmp_path, n_features=3, signature=Signature())
    with pytest.raises(sw.DataError, match="cannot count from 1"):
        list(iter_rows(source))


def test_spans_give_the_rows_of_the_whole(tmp_path):
    path = saved(tmp_path, "#sw-labels=9\n1,2 0:1\n \n 1:2\r\n# c\n3 2:3\n")
    source = open_source(path, n_features=3, signature=Signature())
    for size in range(1, 30):
        (spans,) = find_spans(source, size)
        parts = [rows for span in spans for rows in read_span(source, span)]
        assert concat_rows(parts).X.toarray().tolist() == [[1, 0, 0], [0] * 3, [0, 2, 0], [0, 0, 3]]
