"""Kept columns and reasons through every reply type, part and file."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from sparsewire.errors import DataError, UsageError
from sparsewire.results.layout import layout_of
from sparsewire.results.predictions import Predictions
from sparsewire.results.replies import CSV, JSON, JSONLINES, NPY, RECORDIO, encode_reply
from sparsewire.results.table import to_arrow
from sparsewire.results.writers import check_output, write_part
from support.answers import read_back, write_predictions
from support.kept import IDS, KEPT, REASONS, answers

READABLE = [RECORDIO, JSONLINES, "parquet", "csv", "jsonl"]


def through(batches, part_type):
    out = io.BytesIO()
    apostrophes = write_part(out, map(to_arrow, batches), part_type, marking=True).count
    layout = json.loads(json.dumps({**layout_of(batches[0]), "apostrophes": apostrophes}))
    back = read_back(out.getvalue(), part_type, layout)
    return out.getvalue(), back


@pytest.mark.parametrize("part_type", READABLE)
@pytest.mark.parametrize(
    "rows", [slice(None), slice(1, 2), slice(0)], ids=["all", "marked", "none"]
)
def test_a_part_gives_back_all_that_was_written(part_type, rows, monkeypatch):
    monkeypatch.setattr("sparsewire.results.recordio.CHUNK_BYTES", 64)
    whole = answers()[rows]
    _, back = through([whole[:2], whole[2:]], part_type)
    assert len(back) == len(whole)
    assert back.kept.schema == KEPT.schema and back.kept.to_pylist() == KEPT[rows].to_pylist()
    assert back.reasons == REASONS[rows] and back.errors == whole.errors
    assert back.scores.dtype == np.float32 and back.labels.dtype == whole.labels.dtype
    pd.testing.assert_frame_equal(back.to_pandas(), whole.to_pandas())


@pytest.mark.parametrize("part_type", READABLE)
def test_other_shapes_of_answer_come_back(part_type):
    X = sp.csr_array(np.array([[0, 1.5], [0, 0]]))
    back = through([Predictions(scores=X, ids=np.array([7, 8]))], part_type)[1]
    assert type(back.scores) is sp.csr_array and (back.scores != X).nnz == 0
    assert back.ids.tolist() == [7, 8]
    several = [np.eye(2), np.ones((2, 3))]
    back = through([Predictions(np.array([[True, False]] * 2), several)], part_type)[1]
    assert back.labels.tolist() == [[True, False]] * 2
    assert [part.tolist() for part in back.scores] == [part.tolist() for part in several]


def test_parquet_parts_are_one_table_that_spark_and_athena_accept(tmp_path):
    whole = answers()
    wider = replace(whole, scores=whole.scores.astype(np.float64))
    for number, batch in enumerate([whole[:0], whole[1:2], whole, wider]):
        (tmp_path / f"part-{number}.parquet").write_bytes(through([batch], "parquet")[0])
    first, *others = map(pq.read_schema, sorted(tmp_path.iterdir()))
    assert all(schema == first for schema in others)
    ours = ["predicted_label", "score_Spam", "score_not_spam", "score_spam_", "reasons", "error"]
    assert first.names == ["id", *KEPT.column_names, *ours]
    assert first.field("moment").type == pa.timestamp("us")
    assert first.field("time").type == first.field("nothing").type == pa.string()
    assert pd.read_parquet(tmp_path)["id"].tolist() == ["b", *IDS, *IDS]


def test_nanoseconds_are_never_dropped_in_silence():
    fine = pa.table({"at": pa.array([1, 2, 3], pa.timestamp("ns"))})
    with pytest.raises(DataError, match="'at' has times finer than a microsecond"):
        through([answers(fine)], "parquet")
    assert through([answers(fine)], "jsonl")[1].kept == fine


def test_a_marked_row_keeps_its_id_and_kept_columns_in_every_reply():
    whole = answers(KEPT.select(["shop", "day", "flag"]))
    first, marked, _ = map(json.loads, encode_reply(whole, JSONLINES).splitlines())
    assert list(first) == ["id", "shop", "day", "flag", "predicted_label", "score", "reasons"]
    assert first["day"] == "2024-02-29" and first["reasons"] == REASONS[0]
    assert marked == {"id": "b", "shop": "", "day": None, "flag": None, "error": "no text"}
    assert json.loads(encode_reply(whole[:1], JSON)) == {"predictions": [first]}
    rows = list(csv.reader(io.StringIO(encode_reply(whole, CSV).decode())))
    assert rows[0][:5] == ["007", '=a, "b"\n', "2024-02-29", "True", "not spam"]
    assert json.loads(rows[0][-1]) == REASONS[0] and rows[1] == ["b", *[""] * 8, "no text"]
    with pytest.raises(UsageError, match="no place for kept columns or reasons"):
        encode_reply(whole[:1], NPY)
    with pytest.raises(UsageError, match="no place for kept columns or reasons"):
        check_output("scores.npy", extras=True)


def test_kept_text_and_names_stay_text_in_a_spreadsheet(tmp_path):
    kept = pa.table({"=name": ["=1+1", "@x", "-5"], "n": [-1, 2, 3]})
    write_predictions([answers(kept)], tmp_path / "a.csv", marking=True)
    with open(tmp_path / "a.csv") as file:
        cells = [row[1:3] for row in csv.reader(file)]
    assert cells == [["'=name", "n"], ["'=1+1", "-1"], ["'@x", "2"], ["-5", "3"]]


@pytest.mark.parametrize("texts", [["=x", "'=x", "''=x"], ["=x", "'tis", "'-5"]])
def test_text_with_an_apostrophe_of_its_own_comes_back_as_it_was(texts):
    kept = pa.table({"text": texts})
    assert through([answers(kept)], "csv")[1].kept == kept


@pytest.mark.parametrize("part_type", READABLE)
def test_a_kept_name_that_is_taken_gets_a_prefix(part_type):
    names = ["ID", "score", "input_score", "score_spam", "error", "reasons", "score_x"]
    kept = pa.table({name: [1, 2, 3] for name in names})
    back = through([answers(kept)], part_type)[1]
    assert back.kept == kept
    assert list(back.to_pandas())[1:8] == [
        *["input_ID", "input_input_score", "input_score", "input_score_spam"],
        *["input_error", "input_reasons", "score_x"],
    ]
    free = Predictions(np.array([1, 0, 1]), kept=kept.rename_columns(["id", *names[1:]]))
    back = through([free], part_type)[1]
    assert (back.ids, back.scores, back.reasons) == (None, None, None) and back.kept == free.kept
    assert list(back.to_pandas())[:2] == ["id", "score"]


@pytest.mark.parametrize("read", [pd.read_csv, pd.read_parquet])
def test_no_rows_still_have_their_columns(tmp_path, read):
    file = tmp_path / f"a.{read.__name__.removeprefix('read_')}"
    write_predictions([answers()[:0]], file)
    assert list(read(file)) == list(answers()[:1].to_pandas()) and read(file).empty


def test_to_pandas_keeps_types_and_the_index():
    whole = replace(answers(), index=pd.Index([30, 10, 10]))
    frame = whole.to_pandas(index=True)
    assert frame.index.tolist() == [30, 10, 10] and frame["id"].tolist() == IDS.tolist()
    assert frame.iloc[0, 2] == 2**63 - 1 and frame["flag"].dtype == "boolean"
    assert frame["size"].cat.categories.tolist() == ["S", "M", "L"]
    assert frame["reasons"].tolist() == [REASONS[0], None, []]
    assert whole[::-2].to_pandas(index=True)["id"].to_dict() == {10: "c", 30: "007"}
    assert whole.to_pandas().index.tolist() == [0, 1, 2]
    with pytest.raises(UsageError, match="set_axis"):
        answers().to_pandas(index=True)
