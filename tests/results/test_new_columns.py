"""A column that no writer knows of reaches every file, reply and frame."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparsewire.errors import DataError
from sparsewire.results.predictions import Column, Predictions, with_failures
from sparsewire.results.replies import CSV, JSON, JSONLINES, NPY, RECORDIO
from sparsewire.results.table import from_arrow, to_arrow, with_kept
from sparsewire.results.writers import write_file, write_part
from support.answers import read_back

NEW = Column("new_score", np.float32([[0.25, 0.75], [1, 0]]), np.array(["ham", "spam"]))
GOOD = Predictions(np.array([1, 0]), further=(NEW,))
EXPECTED = {
    "predicted_label": [1, None, 0],
    "new_score_ham": [0.25, None, 1],
    "new_score_spam": [0.75, None, 0],
    "band": ["high", None, "low"],
    "error": [None, "why", None],
}


def whole():
    return to_arrow(GOOD).append_column("band", pa.array(["high", "low"]))


def with_a_marked_row():
    return [whole().slice(0, 1), to_arrow(with_failures(None, {0: "why"})), whole().slice(1)]


def written(tables, part_type):
    out = io.BytesIO()
    write_part(out, tables, part_type, marking=True)
    return out.getvalue()


def as_lists(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


@pytest.mark.parametrize("read", [pd.read_csv, pd.read_parquet])
def test_files(read, tmp_path):
    file = tmp_path / f"a.{read.__name__.removeprefix('read_')}"
    write_file(with_a_marked_row(), file, marking=True)
    assert list(as_lists(read(file)).items()) == list(EXPECTED.items())


def test_frames_slices_and_notebooks():
    answers = from_arrow(with_a_marked_row())
    assert as_lists(answers.to_pandas()) == EXPECTED
    assert as_lists(from_arrow([to_arrow(answers)]).to_pandas()) == EXPECTED
    assert answers[::-2].to_pandas()["band"].tolist() == ["low", "high"]
    assert "<td>high</td>" in answers._repr_html_()


def test_replies():
    first = {"predicted_label": 1, "new_score": [0.25, 0.75], "band": "high"}
    lines = written(with_a_marked_row(), JSONLINES).splitlines()
    assert list(map(json.loads, lines[:2])) == [first, {"error": "why"}]
    assert json.loads(written([whole()], JSON))["predictions"][0] == first
    assert written(with_a_marked_row(), CSV) == b"1,0.25,0.75,high\n,,,,why\n0,1.0,0.0,low\n"
    assert (
        as_lists(read_back(written(with_a_marked_row(), RECORDIO), RECORDIO).to_pandas())
        == EXPECTED
    )
    array = np.load(io.BytesIO(written([whole()], NPY)))
    assert array["band"].tolist() == ["high", "low"]
    np.testing.assert_array_equal(array["new_score"], NEW.values)


def test_answers_may_be_only_such_columns_and_hold_nulls():
    only = to_arrow(Predictions(further=(Column("n", pa.chunked_array([[2**60, None]])),)))
    assert list(csv.reader(io.StringIO(written([only], CSV).decode()))) == [[str(2**60)], [""]]
    assert written([only], JSONLINES) == b'{"n":%d}\n{"n":null}\n' % 2**60
    assert from_arrow([only]).to_pandas()["n"].tolist() == [2**60, pd.NA]


def test_a_kept_column_gives_way_to_it():
    table = with_kept(whole(), pa.table({"Band": [1, 2], "new_score_ham": [3, 4]}))
    assert list(from_arrow([table]).to_pandas())[:2] == ["input_Band", "input_new_score_ham"]


@pytest.mark.parametrize("name", ["id", "error", "predicted_label", "new_score_ham"])
def test_a_name_that_is_taken_is_refused(name):
    with pytest.raises(DataError, match="Rename"):
        written([whole().append_column(name, pa.array([1, 2]))], "csv")
    with pytest.raises(DataError, match="Rename"):
        written([to_arrow(replace(GOOD, further=(NEW, Column(name, np.ones(2)))))], "csv")
