"""Data in memory comes back from a job's Parquet file as the user had it."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from sparsewire.batch.frames import as_indexable, as_table, is_tabular
from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature
from sparsewire.errors import DataError
from sparsewire.model.inputs.arguments import build_argument, forms_for
from sparsewire.model.inputs.usage import Usage

DAYS = pd.to_datetime(["2024-02-29 01:02:03", None, "1969-01-01 00:00:00"])
TEXT, TABLE = Signature("text"), Signature("table")


def objects(*cells):
    return pd.Series(list(cells), dtype=object)


COLUMNS = {
    **{kind: pd.Series([0, 1, 1], dtype=kind) for kind in ("bool", "int8", "uint32", "float16")},
    "large": pd.Series([2**63 + 1, 0, 1], dtype="uint64"),
    "floats": pd.Series([np.nan, -np.inf, 0.1], dtype="float32"),
    **{kind: pd.Series([1, None, 0], dtype=kind) for kind in ("Int16", "Float64", "boolean")},
    "str": pd.Series(["007", np.nan, ""]),
    **{
        kind: pd.Series(["a", None, "NA"], dtype=kind)
        for kind in ("string[python]", "string[pyarrow]")
    },
    "arrow": pd.Series([1, None, 3], dtype="int32[pyarrow]"),
    "none": objects("a", None, "b"),
    "nan": objects("a", np.nan, "b"),
    "na": objects("a", pd.NA, "b"),
    "every null": objects(None, np.nan, pd.NA),
    "nothing": objects(None, None, None),
    "mixed": objects(1, "1", 1.0),
    "flags": objects(True, None, False),
    "surrogate": objects("\ud800", "a", "\0"),
    "nested": objects(["a", ("b", 1)], {1: {2}, "$": b"\xff"}, {"$": 10**30}),
    "others": objects(datetime.date(2024, 2, 29), Decimal("1.10"), DAYS[0]),
    "dates": pd.Series(DAYS),
    "seconds": pd.Series(DAYS.to_numpy().astype("datetime64[s]")),
    "zoned": pd.Series(DAYS.tz_localize("Europe/Paris")),
    "spans": pd.Series(DAYS - DAYS[0]),
    "months": pd.Series(DAYS.to_period("M")),
    "sparse": pd.Series(pd.arrays.SparseArray([0, 2.5, 0], fill_value=0)),
    "category": pd.Series(pd.Categorical(["b", None, "a"], ["z", "b", "a"], ordered=True)),
    "numbered": pd.Series(pd.Categorical([3, 1, None], [3, 2, 1])),
    "mixed category": pd.Series(pd.Categorical([1, "1", None], ["1", 1])),
    "no category": pd.Series(pd.Categorical([None] * 3)),
    "bins": pd.Series(pd.cut([1, 5, 99], [0, 2, 9])),
}


def brought_back(data, signature, rows=slice(None), **reading):
    buffer = io.BytesIO()
    pq.write_table(as_table(data, signature, Reading(**reading)).features, buffer, row_group_size=2)
    features, usage = pq.read_table(buffer)[rows], Usage(signature, {}, opaque=True)
    return build_argument(forms_for(usage, features)[0], usage, features)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_comes_back_exactly_in_any_batch(name):
    frame = pd.DataFrame({name: COLUMNS[name], 7: 0.5})
    for rows in (slice(None), slice(1), slice(1, 2)):
        found, expected = brought_back(frame, TABLE, rows), frame[rows].reset_index(drop=True)
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
        assert list(map(repr, found[name])) == list(map(repr, expected[name]))


def test_each_container_comes_back_as_itself():
    texts = ["a", None, "b\n"]
    assert brought_back(texts, TEXT) == texts
    assert brought_back(np.array(texts), TEXT).tolist() == texts
    series = pd.Series(texts, name="body")
    pd.testing.assert_series_equal(brought_back(series, TEXT), series)
    rows = [{"a": 1, "b": None}, {}, {"a": "x", 3: ["y"], "id": 5}]
    assert brought_back(rows, Signature("dicts")) == rows
    array = np.array([["007", 1], [None, 2.5]], object)
    assert brought_back(array, Signature("table", by_position=True)).tolist() == array.tolist()


@pytest.mark.parametrize("make", [pd.DataFrame, pa.Table.from_pylist, list])
def test_columns_play_their_parts(make):
    data = make(
        [
            {"n": 5, "y": "spam", "day": datetime.date(2024, 1, 2), "b": "x", "a": 1},
            {"n": 6, "y": None, "day": None, "b": "y", "a": 2},
        ]
    )
    reading = Reading(id_column="n", label_column="y", keep=["day", "a"])
    table = as_table(data, Signature("table", ("a", "b")), reading)
    assert table.features.to_pydict() == {"a": [1, 2], "b": ["x", "y"]}
    assert (table.ids.tolist(), table.labels.tolist()) == ([5, 6], ["spam", None])
    assert table.kept.to_pydict() == {"day": [datetime.date(2024, 1, 2), None], "a": [1, 2]}
    assert as_table(data, TEXT, reading).features.to_pydict() == {"b": ["x", "y"]}


@pytest.mark.parametrize(
    ("data", "signature", "reading", "message"),
    [
        (pd.DataFrame({"a": [1]}), Signature("table", ("a", "b")), {}, "lacks: 'b'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), TABLE, {}, "several columns named 'a'"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), TEXT, {}, "text_column="),
        (pd.DataFrame({"a": ["x"]}), TEXT, {"keep": ["c"]}, "no column 'c'"),
        (pd.DataFrame({"a": [object()]}), TABLE, {}, "column 'a' holds a object"),
        (pd.DataFrame({"a": [1, "x"]}), TABLE, {"keep": ["a"]}, "'a' cannot be kept"),
        ([], TEXT, {}, "no rows"),
    ],
)
def test_what_cannot_be_sent_is_named(data, signature, reading, message):
    with pytest.raises(DataError, match=message):
        as_table(data, signature, Reading(**reading))


def test_matrices_stay_matrices():
    numbers = pd.DataFrame({"a": [1.0], "b": [True]})
    sparse = numbers[["a"]].astype(pd.SparseDtype(float, 0))
    for data in (sparse, sp.eye(2), np.eye(2), [[1, 2]]):
        assert not is_tabular(data, TABLE)
    assert not is_tabular(numbers, None) and not is_tabular(numbers.assign(c="x"), Signature())
    assert is_tabular(numbers, TABLE) and is_tabular(numbers.assign(c="x"), None)


@pytest.mark.parametrize("note", [b"{", b"[]", b'{"dtype": "category"}', b'{"dtype": 5}'])
def test_a_damaged_note_is_bad_data(note):
    schema = pa.schema([pa.field("a", pa.int64(), metadata={b"sparsewire.pandas": note})])
    with pytest.raises(DataError, match="noted"):
        build_argument("frame", Usage(TABLE, {}), pa.table({"a": [1]}, schema))


def test_generators_and_views_become_lists_unless_they_hold_matrices():
    assert as_indexable(word for word in ("a", "b")) == ["a", "b"]
    assert as_indexable({7: {"a": 1}}.values()) == [{"a": 1}]
    assert as_indexable(iter(())) == []
    matrices = (sp.eye(2) for _ in range(3))
    assert as_indexable(matrices) is matrices


def test_polars_columns_keep_their_names():
    class DataFrame:  # all that we ask of Polars, which is not installed for the tests
        __module__ = "polars.dataframe.frame"

        def to_arrow(self):
            return pa.table({"b": [2], "a": [1]})

    frame = as_indexable(DataFrame())
    assert as_table(frame, Signature("matrix", ("a", "b"))).features.to_pydict() == {
        "a": [1],
        "b": [2],
    }


@pytest.mark.parametrize("cell", [np.timedelta64(5, "ns"), np.timedelta64(5, "s"), np.complex64(1)])
def test_a_numpy_scalar_that_is_no_plain_number_is_refused(cell):
    with pytest.raises(DataError, match=f"holds a {type(cell).__name__}, which cannot be sent"):
        as_table(["a", cell], None)


def test_text_that_starts_with_many_nulls_is_not_passed_over_for_another_column():
    frame = pd.DataFrame({"body": [None] * 1000 + ["late"], "shop": "a", "blank": None})
    with pytest.raises(DataError, match=r"text_column=.*'body', 'shop'"):
        as_table(frame, Signature("text"))
    assert as_table(frame[["shop", "blank"]], Signature("text")).features.column_names == ["shop"]
