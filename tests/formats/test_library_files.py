"""Arrow and ORC files, JSON arrays and zip archives, against what pandas reads from them."""

import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import orc

import sparsewire as sw
from sparsewire import storage
from sparsewire.batch.table import concat_tables
from sparsewire.data.inspect import inspect
from sparsewire.data.source.source import open_source
from sparsewire.formats.json import arrays
from support.stores import root  # noqa: F401
from support.tables import TABLE, TEXT, as_frame, read_in_spans, read_table

ROWS = 3000
_random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "key": [f"k{n:05d}" for n in range(ROWS)],
        "text": _random.choice(['say "hi", [a]', "back\\", "{é}\n"], ROWS),
        "a.b": _random.integers(0, 4096, ROWS) / 16,
        "n": _random.integers(0, 9, ROWS),
    }
)
NUMBERS = ["n", "a.b"]


def as_ipc(frame, new=pa.ipc.new_file):
    table = pa.table(frame)
    with new(out := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, 400)
    return out.getvalue()


def as_orc(frame):
    orc.write_table(pa.table(frame), out := io.BytesIO(), stripe_size=1, batch_size=400)
    return out.getvalue()


def as_feather(frame):
    frame.to_feather(out := io.BytesIO(), chunksize=400)
    return out.getvalue()


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return out.getvalue()


WRITERS = {
    "feather": as_feather,
    "arrow stream": lambda frame: as_ipc(frame, pa.ipc.new_stream),
    "orc": as_orc,
    "json": lambda frame: frame.to_json(orient="records").encode(),
    "indented json": lambda frame: frame.to_json(orient="records", indent=2).encode("utf-16"),
    "zipped csv": lambda frame: zipped(
        {"d/": "", "d/a.csv": frame.to_csv(index=False), "__MACOSX/d/._a.csv": "?"}
    ),
    "zipped parquet": lambda frame: zipped({"a.parquet": frame.to_parquet(index=False)}),
    "gzipped orc": lambda frame: gzip.compress(as_orc(frame)),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_folder_of_files_is_told_by_content_and_read_in_order(root, kind):  # noqa: F811
    for name, part in (("a", FRAME[:2000]), ("b", FRAME[2000:])):
        storage.write_bytes(f"{root}/in/{name}", WRITERS[kind](part.reset_index(drop=True)))
    table = read_table(f"{root}/in/", id_column="key")
    pd.testing.assert_frame_equal(as_frame(table), FRAME.drop(columns="key"))
    assert table.ids.tolist() == FRAME.key.tolist()
    np.testing.assert_array_equal(
        sw.read(f"{root}/in/", columns=NUMBERS).X.toarray(), FRAME[NUMBERS]
    )
    report = inspect(f"{root}/in/")
    assert (report["rows"], report["problems"]) == (ROWS, [])


@pytest.mark.parametrize("write", [as_feather, as_orc])
def test_spans_tile_a_file_and_a_late_null_makes_floats_of_every_batch(tmp_path, write):
    frame = FRAME.assign(n=pd.array([*FRAME.n[:-1], None], "Int64"))
    table = pa.table(frame).replace_schema_metadata()
    (path := tmp_path / "data").write_bytes((as_ipc if write is as_feather else write)(table))
    source = open_source(path, signature=TABLE)
    for size in (1, 9_000, 20_000):
        batches, spans = read_in_spans(source, size)
        assert spans > 1
        pd.testing.assert_frame_equal(as_frame(concat_tables(batches)), table.to_pandas())
        assert as_frame(batches[0]).n.dtype == np.float64


@pytest.mark.parametrize("write", [as_ipc, as_orc])
def test_where_a_null_lies_changes_no_row_s_spelling(root, write):  # noqa: F811
    for at in (0, ROWS - 1):
        table = pa.table({"n": [None if row == at else 7 for row in range(ROWS)]})
        storage.write_bytes(uri := storage.join(root, f"data-{at}"), write(table))
        assert str(as_frame(read_table(uri)[1:2]).n[0]) == str(table.to_pandas().n[1]) == "7.0"


def test_feather_keeps_pandas_types_and_its_index_is_no_feature(tmp_path):
    frame = FRAME.assign(
        text=FRAME.text.astype("category"),
        n=FRAME.n.astype("Int8"),
        at=pd.Timestamp("2024-05-01", tz="Europe/Oslo"),
    ).set_index("key")
    frame.to_feather(path := tmp_path / "a.feather", chunksize=700)
    expected = pd.read_feather(path).reset_index(drop=True)
    pd.testing.assert_frame_equal(as_frame(read_table(path)), expected)


def test_a_file_of_polars_is_read(tmp_path):
    pl = pytest.importorskip("polars")
    frame = pl.from_pandas(FRAME).with_columns(pl.col("key").cast(pl.Categorical))
    frame.write_ipc(path := tmp_path / "a.arrow")
    table = read_table(path, TEXT, text_column="text", keep="key")
    assert table.features["text"].to_pylist() == FRAME.text.tolist()
    assert table.kept["key"].to_pylist() == FRAME.key.tolist()


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_that_was_cut_short_is_refused(tmp_path, kind):
    data = WRITERS[kind](FRAME)
    for cut in (8, 9, 100, len(data) // 2):
        (path := tmp_path / "data").write_bytes(data[:-cut])
        with pytest.raises(sw.DataError):
            sw.read(path, columns=NUMBERS)


@pytest.mark.parametrize("kind", ["feather", "arrow stream", "orc", "json"])
def test_a_file_without_rows_gives_none(tmp_path, kind):
    (path := tmp_path / "data").write_bytes(WRITERS[kind](FRAME[NUMBERS][:0]))
    assert len(sw.read(path)) == 0


def test_the_store_s_failure_is_not_taken_for_a_damaged_file(tmp_path):
    from sparsewire.formats.columnar import ORC
    from sparsewire.formats.read_plan import File

    class Replaced(io.BytesIO):
        def read(self, size=-1):
            raise storage.Changed("it has changed")

    with pytest.raises(storage.Changed):
        ORC.count_rows(File(Replaced(data := as_orc(FRAME)), "a.orc", len(data), None))


@pytest.mark.parametrize("block", [1, 2, 3, 7])
def test_a_json_array_may_be_cut_at_any_byte(tmp_path, monkeypatch, block):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", block)
    texts = ["\\", '\\"', '",', "\\\\],", "[{", "é\n", ""]
    (path := tmp_path / "a.json").write_text(f" \n{json.dumps(texts, indent=1)}\r\n ")
    assert read_table(path, TEXT).features[0].to_pylist() == texts


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": 1}]\n[{"a": 2}]', "not one JSON array"),
        ('[{"a": 1}, {"a": 2}}', "not one JSON array"),
        ('[{"a": 1},\n{"a": "2},\n{"a": "3}]', "quote is not closed"),
        ('[\n{"a": 1},\n{"a": 2},\n{"a": 3,,}]', r"a\.json, record 2: (?!line)"),
    ],
)
def test_a_broken_json_array_is_refused(tmp_path, text, message):
    (path := tmp_path / "a.json").write_text(text)
    with pytest.raises(sw.DataError, match=message):
        sw.read(path)


def test_the_name_in_a_zip_archive_tells_the_format(tmp_path):
    (path := tmp_path / "archive.zip").write_bytes(zipped({"notes.txt": "one\ntwo\n"}))
    assert read_table(path, TEXT).features["text"].to_pylist() == ["one", "two"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (
            {"a.csv": "1,2", "b.csv": "3,4"},
            "must hold one file, but this one holds 'a.csv', 'b.csv'",
        ),
        ({"a.zip": zipped({"a.csv": "1,2"})}, "it holds a zip archive"),
        ({"mimetype": "application/vnd.oasis"}, "OpenDocument"),
    ],
)
def test_other_zip_archives_are_refused(tmp_path, members, message):
    (path := tmp_path / "a.zip").write_bytes(zipped(members))
    with pytest.raises(sw.DataError, match=message):
        sw.read(path)


def test_a_file_that_must_be_unpacked_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("sparsewire.formats.arrays.allowance.FILE_ALLOWANCE_BYTES", 1 << 20)
    (path := tmp_path / "a.zip").write_bytes(zipped({"a.parquet": b"PAR1" + bytes(9 << 20)}))
    with pytest.raises(sw.DataError, match="decompresses to more than"):
        sw.read(path)
