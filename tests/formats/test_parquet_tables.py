"""Parquet as Tables: what pandas would give, in one schema and in bounded batches."""

import datetime
import json
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import concat_tables, has_gaps
from sparsewire.data.read import iter_file
from sparsewire.data.source.source import iter_chunks, open_source
from sparsewire.data.source.stored import dump_source, load_source
from sparsewire.formats.chunks import CHUNK_BYTES, place_row
from sparsewire.formats.parquet import batches
from sparsewire.formats.read_plan import Span
from support.reading import refusal
from support.tables import TABLE, TEXT, as_frame, iter_marked, read_in_spans, read_table, written

FRAME = pd.DataFrame(
    {
        "code": ["007", None, "é"],
        "n": pd.array([1, None, 3], "Int16"),
        "flag": [True, False, True],
        "size": pd.Categorical(["l", "s", None], ["s", "m", "l"], ordered=True),
        "at": pd.to_datetime(["2024-05-01 10:00", None, "2024-05-03 00:00"], utc=True),
        "day": [datetime.date(2024, 5, n) for n in (1, 2, 3)],
    }
)


def test_a_frame_comes_back_as_pandas_reads_it(tmp_path):
    FRAME.set_axis([9, 4, 7]).to_parquet(path := tmp_path / "a", row_group_size=2)
    found = read_table(path).features.to_pandas()
    pd.testing.assert_frame_equal(found, pd.read_parquet(path).reset_index(drop=True))


def test_a_source_survives_json(tmp_path):
    (tmp_path / "shop=a").mkdir()
    FRAME.to_parquet(tmp_path / "shop=a" / "0")
    signature = Signature("table", ("size", "n"), {"n": "number"})
    source = open_source(tmp_path, signature=signature, keep=["at", "shop"], missing=np.nan)
    loaded = load_source(json.loads(json.dumps(dump_source(source), allow_nan=False)))
    assert repr(loaded) == repr(source)
    (table,) = iter_file(loaded, loaded.files[0])
    pd.testing.assert_frame_equal(table.features.to_pandas(), FRAME[["size", "n"]])
    assert table.kept["shop"].to_pylist() == ["a"] * 3
    with pytest.raises(sw.DataError, match="damaged"):
        load_source(dump_source(source) | {"schema": ["AAAA"]})


def test_files_that_differ_harmlessly_have_one_schema(tmp_path):
    one = {
        "i": pa.array([1], pa.int32()),
        "x": [1],
        "t": [None],
        "c": pa.array(["a"]).dictionary_encode(),
    }
    other = {"T": [b"b"], "c": ["b"], "x": [0.5], "i": pa.array([None], pa.int64()), "new": [1]}
    written(tmp_path, one, "1")
    written(tmp_path, other, "2")
    features = read_table(tmp_path).features
    assert features.to_pydict() == {
        "i": [1, None],
        "x": [1, 0.5],
        "t": [None, "b"],
        "c": ["a", "b"],
    }
    assert [has_gaps(features.field(name)) for name in "ix"] == [True, False]
    written(tmp_path, other | {"x": ["0.5"]}, "3")
    with pytest.raises(sw.DataError, match=r"/3: column 'x' holds string, but double in .*/1"):
        read_table(tmp_path)
    assert read_table(tmp_path, columns=["i"], missing=-1).features["i"].to_pylist() == [1, -1, -1]


def test_partition_values_are_columns(tmp_path):
    root = tmp_path / "run=1"
    for folder in ("shop=007/n=1", "shop=a%2Fb%20c/n=20", "shop=b/n=__HIVE_DEFAULT_PARTITION__"):
        written(root, {"x": [1.5]}, f"{folder}/part")
    assert read_table(root).features.to_pydict() == {
        "x": [1.5] * 3,
        "shop": ["007", "a/b c", "b"],
        "n": [1, 20, None],
    }
    as_text = Signature("table", ("n",), {"n": "category"})
    table = read_table(root, as_text, id_column="shop", keep=["run", "n"])
    assert (table.features["n"].to_pylist(), table.ids[0]) == (["1", "20", None], "007")
    assert table.kept.to_pydict() == {"run": [1] * 3, "n": [1, 20, None]}
    assert sw.read(root).X.shape == (3, 1)
    assert sw.read(root, columns=["n", "x"], missing=0).X.toarray()[:, 0].tolist() == [1, 20, 0]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pa.array([UUID(int=7).bytes], pa.binary(16)), [str(UUID(int=7))]),
        (pa.array([Decimal(7)], pa.decimal128(10, 0)), [7]),
        (pa.array([Decimal(10**30)], pa.decimal128(38, 0)), [str(10**30)]),
        (pa.array([b"007"]), ["007"]),
    ],
)
def test_ids_of_other_types(tmp_path, ids, expected):
    assert (
        sw.read(written(tmp_path, {"id": ids, "a": [1]}), id_column="id").ids.tolist() == expected
    )


@pytest.mark.parametrize("index", [pd.RangeIndex(7, 10), pd.Index([9, 7, 8])])
def test_ids_from_an_index(tmp_path, index):
    pd.DataFrame({"a": [1, 2, 3]}, index.rename("id")).to_parquet(tmp_path / "a", row_group_size=2)
    assert sw.read(tmp_path, id_column="id").ids.tolist() == index.tolist()
    assert sw.read(tmp_path).feature_names.tolist() == ["a"]


def test_a_column_of_nulls_and_text_without_its_mark(tmp_path):
    path = written(tmp_path, {"a": pa.nulls(3), "t": [b"goal", b"\xff", None], "k": [1, 2, 3]})
    assert np.isnan(sw.read(path, columns=["a"]).X.toarray()).all()
    table = read_table(path, TEXT, id_column="k")
    assert (table.features["t"].to_pylist(), list(table.errors)) == (["goal", None, None], [1])
    assert table.ids.tolist() == [1, 2, 3]


def test_which_text_is_meant_is_not_guessed(tmp_path):
    path = written(tmp_path, {"title": ["a"], "body": ["b"]})
    with pytest.raises(sw.DataError, match="text_column="):
        read_table(path, TEXT)
    assert read_table(path, TEXT, id_column="title").features.column_names == ["body"]


def test_a_bad_row_of_a_matrix_keeps_its_id_and_kept_columns(tmp_path):
    path = written(tmp_path, {"v": [[1.0], None, [3.0]], "k": [5, 6, 7], "day": FRAME["day"]})
    source = open_source(path, features_column="v", id_column="k", keep="day")
    (rows,) = iter_marked(source, source.files[0])
    assert (list(rows.errors), rows.ids.tolist()) == ([1], [5, 6, 7])
    assert rows.kept["day"].to_pylist() == list(FRAME.day)


def test_a_job_does_without_its_labels(tmp_path):
    path = written(tmp_path, {"a": [1, 2], "y": ["spam", None], "z": [[1], [2]]})
    assert "'y' is null" in refusal(path, columns=["a"], label_column="y").cause
    for label, expected in (("y", ["spam", None]), ("z", None)):
        source = open_source(path, signature=Signature(columns=("a",)), label_column=label)
        (rows,) = iter_file(source, source.files[0])
        assert (len(rows), rows.labels if expected is None else rows.labels.tolist()) == (
            2,
            expected,
        )


def test_names_in_which_the_model_wrote_underscores(tmp_path):
    path = written(tmp_path, {"bill": [1], "body mass": [2]})
    signature = Signature(columns=("body_mass", "bill"), underscores=True)
    assert open_source(path, signature=signature).feature_names == ("body mass", "bill")


def test_columns_and_no_rows(tmp_path):
    FRAME[:0].to_parquet(tmp_path / "a")
    source = open_source(tmp_path, signature=TABLE)
    assert source.plan.schema.features.names == list(FRAME)
    assert list(iter_file(source, source.files[0])) == []
    rows = sw.read(tmp_path, columns=["n"], keep="at")
    assert (rows.X.shape, rows.kept.shape) == ((0, 1), (0, 1))


@pytest.mark.parametrize("blind", [False, True])
def test_spans_deal_every_row_group_once(tmp_path, monkeypatch, blind):
    path = written(tmp_path, {"a": np.arange(100)}, row_group_size=7)
    source = open_source(path, signature=TABLE)
    if blind:  # as when the budget for footers is spent
        monkeypatch.setattr("sparsewire.data.source.source.look_into", lambda *_: [None])
    for size in (50, 400, 1500):
        found, spans = read_in_spans(source, size)
        assert spans > 1 and concat_tables(found).features["a"].to_pylist() == list(range(100))


def test_an_error_in_a_span_has_its_record_in_the_file(tmp_path):
    path = written(tmp_path, {"a": [0] * 4, "k": [1, 2, 3, None]}, row_group_size=2)
    source = open_source(path, signature=TABLE, id_column="k")
    *_, chunk = iter_chunks(source, source.files[0], Span(1, source.files[0].size))
    ((row, cause),) = chunk().errors.items()
    assert "record 3: column 'k' is null" in str(place_row(chunk, row, cause, None))


@pytest.mark.parametrize("coded", [False, True])
def test_batches_are_sized_by_their_decoded_bytes(tmp_path, coded):
    repeats = pa.DictionaryArray.from_arrays(pa.repeat(0, 6000), ["word " * 1920])
    source = open_source(written(tmp_path, {"t": repeats}, store_schema=coded), signature=TEXT)
    sizes = [table.features.nbytes for table in iter_file(source, source.files[0])]
    assert sum(sizes) > 6000 * 9600 and max(sizes) < 5 * CHUNK_BYTES


def test_a_wide_row_group_is_read_in_bands(tmp_path, monkeypatch):
    for name in ("MOST_PAGES_BYTES", "BAND_BYTES", "MOST_FETCHED_BYTES"):
        monkeypatch.setattr(batches, name, 150)
    monkeypatch.setattr(batches, "MOST_ROWS", 2)
    FRAME.to_parquet(tmp_path / "a")
    found = read_table(tmp_path).features.to_pandas()
    pd.testing.assert_frame_equal(found, pd.read_parquet(tmp_path / "a"))


@pytest.mark.parametrize(
    ("narrow", "wide", "value"),
    [("Float32", "Float64", 0.1), ("Int64", "Float64", 0.5), ("Int8", "Int64", 2**40)],
)
def test_the_model_gets_the_wider_type_whichever_file_has_it(tmp_path, narrow, wide, value):
    for first, second in ("ab", "ba"):
        pd.DataFrame({"x": pd.array([1], narrow)}).to_parquet(tmp_path / first)
        pd.DataFrame({"x": pd.array([value], wide)}).to_parquet(tmp_path / second)
        column = as_frame(read_table(tmp_path))["x"]
        assert (column.dtype, set(column)) == (wide, {1, value})


@pytest.mark.parametrize("seed", range(3))
def test_a_row_is_the_same_in_any_file(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = [{"id": at, "x": at, "k": at} for at in range(6)]
    for row in rng.choice(rows, 2, replace=False):
        row[rng.choice(["x", "k"])] = [0.1, 2**40, None][rng.integers(3)]
    for moved in rows:
        for name, part in (("1", [row for row in rows if row is not moved]), ("2", [moved])):
            frame = pd.DataFrame(part).convert_dtypes()
            frame.apply(pd.to_numeric, downcast="integer").to_parquet(tmp_path / name)
        table = read_table(tmp_path, columns=["x"], id_column="id", keep="k")
        cells = [None if pd.isna(cell) else cell for cell in as_frame(table)["x"]]
        found = zip(table.ids.tolist(), cells, table.kept["k"].to_pylist(), strict=True)
        assert sorted(found) == [tuple(row.values()) for row in rows]


def test_nothing_is_rounded_to_fit_another_file(tmp_path):
    written(tmp_path, {"x": pa.array([1], pa.float32()), "k": [0.5]}, "1")
    source = open_source(tmp_path, signature=TABLE)
    written(tmp_path, {"x": [0.1], "k": [2**53 + 1]}, "2")
    with pytest.raises(sw.DataError, match="'x' holds double, but float"):
        list(iter_file(source, storage.stat(tmp_path / "2")))  # as if its footer were unseen
    assert list(read_table(tmp_path, columns=["x"], keep="k").errors) == [1]


def test_int96_times_do_not_wrap_around(tmp_path):
    times = [datetime.datetime(2024, 5, 1, 0, 0, 0, 7), datetime.datetime(9999, 12, 31)]
    path = written(tmp_path, {"x": [1, 2], "t": times}, use_deprecated_int96_timestamps=True)
    assert sw.read(path, keep="t").kept["t"].to_pylist() == times
    table = read_table(path)
    assert (table.features["t"].type, list(table.errors)) == (pa.timestamp("ns"), [1])


def test_the_file_whose_ids_are_floats_is_named(tmp_path):
    written(tmp_path, {"id": [1], "x": [1]}, "1")
    second = written(tmp_path, {"id": [2.0], "x": [1]}, "2")
    assert refusal(tmp_path, id_column="id").source == str(second)


def test_a_damaged_statistic_is_an_error(tmp_path):
    data = (path := written(tmp_path, {"a": [0x1111111111111111, None]})).read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = data[start:-8].replace(b"\x08" + b"\x11" * 8, b"\x03" + b"\x11" * 3)
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    with pytest.raises(sw.DataError, match=f"{path}: the statistics"):
        read_table(path)
