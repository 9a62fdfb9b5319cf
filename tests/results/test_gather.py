"""The gathered files, read back with pandas, pyarrow, NumPy and the csv module."""

import csv
import gzip
import io
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp

from sparsewire import storage
from sparsewire.errors import DataError, JobError, UsageError
from sparsewire.results.predictions import Predictions, with_failures
from sparsewire.results.replies import CSV, JSONLINES, NPY, encode_reply
from sparsewire.results.table import to_arrow
from sparsewire.results.writers import check_output, is_gathered
from support.answers import KINDS, ROWS, answers, assert_same_output, marked, write_predictions
from support.faults import full_disk

SUFFIXES = [".csv", ".jsonl", ".parquet", ".npy"]


def batches(predictions):
    return [predictions[:1], predictions[1:1], predictions[1:5], predictions[5:]]


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("kind", KINDS)
def test_text_files_are_the_replies_in_one_piece(kind, tmp_path):
    sent = answers(kind, "text ids")
    assert write_predictions(batches(sent), tmp_path / "a.jsonl") == ROWS
    assert (tmp_path / "a.jsonl").read_bytes() == encode_reply(sent, JSONLINES)
    write_predictions(batches(sent), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes().partition(b"\n")[2] == encode_reply(sent, CSV)
    assert read_csv(tmp_path / "a.csv")[0] == list(sent.to_pandas().columns)


@pytest.mark.parametrize(
    ("kind", "header"),
    [
        ("int64", ["predicted_label"]),
        ("float32", ["score"]),
        ("probabilities", ["score_no", "score_yes, sir", "score_é"]),
        ("top-k", ["predicted_label_0", "predicted_label_1", "score_0", "score_1"]),
        ("ragged list", ["score_0_no", "score_0_yes, sir", "score_0_é", "score_1_0", "score_1_1"]),
    ],
)
def test_csv_columns_and_marked_rows(kind, header, tmp_path):
    sent = marked(kind, "integer ids")
    lost = with_failures(None, {0: "all of this batch"})
    write_predictions([lost, *batches(sent)], tmp_path / "a.csv", marking=True)
    names, *lines = read_csv(tmp_path / "a.csv")
    assert names == ["id", *header, "error"]
    assert {len(line) for line in lines} == {len(names)}
    assert lines[0] == [*[""] * (len(names) - 1), "all of this batch"]
    assert lines[6] == ["3", *[""] * len(header), sent.errors[5]]
    assert {row: line[-1] for row, line in enumerate(lines[1:]) if line[-1]} == sent.errors


def test_a_job_in_which_every_row_failed(tmp_path):
    lost = with_failures(None, {0: "a", 1: "b"}, np.array([4, 5]))
    write_predictions([lost], tmp_path / "a.csv", marking=True)
    assert (tmp_path / "a.csv").read_text() == "id,score,error\n4,,a\n5,,b\n"


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"mixed objects", "ragged list"}))
def test_npy_is_the_reply_in_one_piece(kind, tmp_path):
    write_predictions(batches(KINDS[kind]), tmp_path / "a.npy")
    expected = np.load(io.BytesIO(encode_reply(KINDS[kind], NPY)))
    assert_same_output(
        np.load(tmp_path / "a.npy"), expected.astype(expected.dtype.newbyteorder("="))
    )


def test_npy_says_that_it_leaves_the_ids_out(tmp_path, caplog):
    write_predictions([answers("int64", "text ids")], tmp_path / "a.npy")
    assert "no place for ids" in caplog.text


@pytest.mark.parametrize("kind", KINDS)
def test_parquet(kind, tmp_path, monkeypatch):
    import pyarrow.parquet as pq

    monkeypatch.setattr("sparsewire.results.parquet.ROW_GROUP_ROWS", 3)
    sent = marked(kind, "text ids")
    write_predictions(batches(sent), tmp_path / "a.parquet", marking=True)
    assert pq.read_metadata(tmp_path / "a.parquet").num_row_groups == 2
    rows = pq.read_table(tmp_path / "a.parquet").to_pylist()
    lines = map(json.loads, encode_reply(sent, JSONLINES).splitlines())
    for row, line in zip(rows, lines, strict=True):
        assert (row.pop("id"), row.pop("error")) == (line.pop("id", None), line.pop("error", None))
        expected = leaves(list(line.values())) or [None] * len(row)
        assert list(map(str, row.values())) == list(map(str, expected))


def leaves(value):
    return [leaf for part in value for leaf in leaves(part)] if isinstance(value, list) else [value]


def test_parquet_keeps_the_models_types(tmp_path):
    import pyarrow.parquet as pq

    sent = Predictions(np.int8([1]), np.float32([[0.1, 0.9]]), np.array([7]), np.int8([0, 1]))
    write_predictions([sent], tmp_path / "a.parquet")
    types = {field.name: str(field.type) for field in pq.read_schema(tmp_path / "a.parquet")}
    assert types == {
        "id": "int64",
        "predicted_label": "int8",
        "score_0": "float",
        "score_1": "float",
    }


def test_wide_answers_become_columns_once_a_row_group(tmp_path, monkeypatch):
    import pyarrow.parquet as pq

    from sparsewire.results import parquet

    made, column = [], parquet._arrow_column
    monkeypatch.setattr(parquet, "_arrow_column", lambda *of: made.append(1) or column(*of))
    scores = np.random.default_rng(0).random((40, 500))
    parts = [Predictions(None, rows, None, np.arange(500)) for rows in np.split(scores, 20)]
    write_predictions(parts, tmp_path / "a.parquet")
    assert len(made) == 500
    assert np.array_equal(pq.read_table(tmp_path / "a.parquet").to_pandas(), scores)


def test_parquet_never_rounds_later_answers_to_the_first_type(tmp_path):
    parts = [Predictions(scores=np.zeros(2**17, np.float32)), Predictions(scores=np.array([0.1]))]
    with pytest.raises(DataError, match="wider type"):
        write_predictions(parts, tmp_path / "a.parquet")


FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t1", "\r=1", "  =1", "\u00a0=1", "\uff1d1", "-1\n"]
PLAIN = ["-5", "+1.5", "-1e-3", "-.5", "-", "a=b", "'quoted", "é", " a", ""]


def test_formulas_are_made_inert_with_a_notice(tmp_path, caplog):
    texts = np.array(FORMULAS + PLAIN, object)
    sent = Predictions(texts.astype(str), -np.ones(len(texts)), texts)
    write_predictions(batches(sent), tmp_path / "a.csv", exact_text=False)
    expected = [f"'{text}" for text in FORMULAS] + PLAIN
    assert read_csv(tmp_path / "a.csv")[1:] == [[text, text, "-1.0"] for text in expected]
    assert "20 of the CSV file's cells" in caplog.text
    assert "--exact-text" in caplog.text
    assert sent.ids.tolist() == FORMULAS + PLAIN

    caplog.clear()
    write_predictions([sent], tmp_path / "b.csv", exact_text=True)
    assert [line[0] for line in read_csv(tmp_path / "b.csv")[1:]] == FORMULAS + PLAIN
    assert not caplog.text


def test_ids_and_classes_are_never_changed_unasked(tmp_path):
    plain, odd = np.array(["a"], object), np.array(["-Nx3k_Zq"], object)
    for sent in (Predictions(odd, ids=plain), Predictions(plain, ids=odd)):
        with pytest.raises(UsageError, match=r"--exact-text.*--no-exact-text"):
            write_predictions([sent], tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())
    write_predictions([Predictions(plain, kept=pa.table({"note": ["=x"]}))], tmp_path / "a.csv")
    assert read_csv(tmp_path / "a.csv")[1] == ["'=x", "a"]


def test_marked_rows_are_inert_too(tmp_path):
    ids = np.ma.array(np.array([None, "=b", "=c"], object), mask=[True, False, False])
    sent = with_failures(Predictions(np.array(["=x"], object)), {0: "=why", 1: "no"}, ids)
    write_predictions([sent], tmp_path / "a.csv", marking=True, exact_text=False)
    expected = [["", "", "'=why"], ["'=b", "", "no"], ["'=c", "'=x", ""]]
    assert read_csv(tmp_path / "a.csv")[1:] == expected


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_leaves_no_file_and_keeps_the_old_one(suffix, tmp_path):
    def failing():
        yield Predictions(np.arange(300_000))
        yield Predictions(np.arange(1))
        raise JobError("short shard")

    path = tmp_path / f"a{suffix}"
    path.write_text("old")
    with pytest.raises(storage.AlreadyExists):
        write_predictions([KINDS["int64"]], path)
    with pytest.raises(JobError, match="short shard"):
        write_predictions(failing(), path, overwrite=True)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


WRITE = """
import sys, numpy as np, sparsewire as sw
from sparsewire.results.writers import write_file
from sparsewire.results.table import to_arrow
try:
    write_file([to_arrow(sw.Predictions(scores=np.arange(2e5)))] * 2, sys.argv[1])
except sw.SparsewireError as error:
    sys.exit(f"refused: {error}")
"""


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_is_one_message_and_no_file(suffix, tmp_path):
    command = [sys.executable, "-c", WRITE, tmp_path / f"a{suffix}"]
    done = subprocess.run(command, capture_output=True, text=True, **full_disk(100_000))
    assert done.stderr.startswith("refused: "), done.stderr
    assert (len(done.stderr.splitlines()), list(tmp_path.iterdir())) == (1, [])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_batches_make_a_file_with_no_rows(suffix, tmp_path):
    assert write_predictions([], tmp_path / f"a{suffix}") == 0
    assert (tmp_path / f"a{suffix}").exists()


@pytest.mark.parametrize("other", [answers("int64", "text ids"), KINDS["unicode"], KINDS["top-k"]])
def test_batches_that_differ_are_refused(other, tmp_path):
    with pytest.raises(DataError, match="mixed"):
        write_predictions([KINDS["int64"], other], tmp_path / "a.csv")


def test_early_refusals(tmp_path):
    wide = to_arrow(Predictions(scores=sp.csr_matrix((1, 10**9))))
    for name, options, message in [
        ("a.npy", {"marking": True}, "no place for a marked row"),
        ("a.npy", {"sample": to_arrow(KINDS["ragged list"])}, "different numbers of classes"),
        ("a.csv", {"sample": wide}, "would hold every zero"),
        ("a.txt", {}, "must end in one of"),
    ]:
        with pytest.raises(UsageError, match=message):
            check_output(tmp_path / name, **options)
    check_output(tmp_path / "a.parquet", sample=wide)
    assert not list(tmp_path.iterdir())
    assert [is_gathered(name) for name in ("A.CSV", "a.csv/", "out")] == [True, False, False]


def test_gzip_on_s3(bucket):
    write_predictions(batches(KINDS["top-k"]), f"{bucket}/a.jsonl.gz")
    stored = storage.read_bytes(f"{bucket}/a.jsonl.gz")
    assert gzip.decompress(stored) == encode_reply(KINDS["top-k"], JSONLINES)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".npy"])
def test_memory_does_not_follow_the_row_count(suffix, tmp_path):
    def peak(count):
        tracemalloc.start()
        parts = (Predictions(scores=np.full((2000, 5), 0.5)) for _ in range(count))
        write_predictions(parts, tmp_path / f"{count}{suffix}", overwrite=True)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # tracemalloc also counts other threads, such as moto's, so one quiet run is what counts.
    assert min(peak(100) for _ in range(3)) < 2 * peak(10)
