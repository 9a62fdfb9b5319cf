"""Bodies of JSON, plain text and Parquet, as Tables."""

import io
import json
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparsewire as sw
from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import OBJECTS
from sparsewire.formats.columns.matrix import table_as_rows
from sparsewire.formats.registry import format_named
from support.tables import DICTS, TABLE, TEXT

JSON, LINES, PARQUET = "application/json", "application/jsonlines", "application/x-parquet"
SHOP = Signature("table", ("plan", "age"), {"plan": "category", "age": "number"})


def decoded(body, kind, signature, **reading):
    body = body.encode() if isinstance(body, str) else body
    return format_named(kind).decode_table(body, kind, Reading(**reading), signature)


def parquet(columns, **options):
    pq.write_table(pa.table(columns), body := io.BytesIO(), **options)
    return body.getvalue()


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ('["a b", "", "é"]', JSON),
        ('{"instances": [{"body": "a b"}, {"body": ""}, {"body": "é"}]}', JSON),
        ('"a b"\n\n""\r\n{"text": "é"}', LINES),
        ("a b\r\n\né\n", "text/plain"),
        ("a b\n\né".encode("cp1252"), "text/plain; charset=CP1252"),
        ("a b\n\né".encode("utf-16"), "text/plain"),
        (parquet({"n": [1, 2, 3], "body": ["a b", "", "é"]}), "application/vnd.apache.parquet"),
    ],
)
def test_text(body, kind):
    table = decoded(body, kind, TEXT)
    assert (table.features.column(0).to_pylist(), table.errors) == (["a b", "", "é"], {})


@pytest.mark.parametrize(("body", "kind"), [("[]", JSON), ("", LINES), ("", "text/plain")])
def test_no_rows(body, kind):
    assert len(decoded(body, kind, TEXT)) == 0


def test_a_row_that_does_not_fit_stays_in_place_with_its_id():
    rows = [
        '{"id": 1, "plan": 7, "age": 30, "other": [1]}',
        '{"id": 2, "age": 1.5, "plan": "007"}',
        "{oops",
        '{"id": 4, "plan": NaN}',
        '{"id": 5, "plan": "a", "age": "old"}',
    ]
    table = decoded("\n".join(rows), LINES, SHOP)
    assert table.features.to_pydict() == {
        "plan": [None, "007", None, None, "a"],
        "age": [30, 1.5, None, None, None],
    }
    assert table.ids.tolist() == [1, 2, None, 4, 5]
    assert list(table.errors) == [0, 2, 4]
    assert "'plan'" in table.errors[0] and "not valid JSON" in table.errors[2]
    assert "old" not in table.errors[4]


def test_types_do_not_depend_on_the_request():
    one, other = ('{"plan": null, "age": 3}', '{"plan": "a", "age": null}')
    assert decoded(one, JSON, SHOP).features.schema == decoded(other, JSON, SHOP).features.schema


@pytest.mark.parametrize("kind", ["matrix", "table"])
@pytest.mark.parametrize(
    "body",
    [
        "[1, 2]",
        "[true, false]",
        '{"features": [1, 2]}',
        '{"id": 7, "features": [1, 2]}',
        '{"id": "a", "data": {"features": {"keys": [], "shape": [2], "values": []}}}',
        '{"id": 1, "features": "damaged"}\n{"id": 2, "features": [1, 2]}',
        '{"neither": 1}',
    ],
)
def test_a_matrix_stays_one_whatever_the_model_calls_its_columns(body, kind):
    assert decoded(body, LINES, Signature(kind, ("features", "id"))) is None


def test_columns_named_features_and_id_can_be_keys():
    table = decoded('{"id": 7, "features": 0.5}', JSON, Signature("matrix", ("features", "id")))
    rows = table_as_rows(table, Reading())
    assert (rows.X.tolist(), rows.ids) == ([[0.5, 7]], None)


def test_telling_a_matrix_needs_no_pyarrow():
    code = """
import sys
from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature
from sparsewire.formats.registry import FORMATS
for name in ("json", "jsonlines"):
    for body in (b"[1]", b'{"id": 1, "features": [1]}', b"[true]"):
        assert not FORMATS[name].decode_table(body, "", Reading(), Signature(columns=("a",)))
assert "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_dicts_stay_whole_but_for_their_id():
    table = decoded('[{"id": "a", "x": 1, "tags": ["u"]}, {"id": "b", "x": "one"}, 5]', JSON, DICTS)
    found = list(map(json.loads, table.features[OBJECTS].to_pylist()))
    assert found[:2] == [{"x": 1, "tags": ["u"]}, {"x": "one"}]
    assert (table.ids.tolist(), list(table.errors)) == (["a", "b", None], [2])


def test_bytes_that_are_not_utf8_spoil_one_line():
    table = decoded(b"a\n\xff\nc", "text/plain", TEXT)
    assert (table.features["text"].to_pylist(), list(table.errors)) == (["a", None, "c"], [1])


def test_parquet_gives_back_the_frame():
    frame = pd.DataFrame(
        {"n": pd.array([1, None]), "c": pd.Categorical(["b", "b"], ["c", "b"]), "w": [["a"], []]}
    )
    table = decoded(
        frame.assign(k=[0.5, 1]).to_parquet(),
        PARQUET,
        Signature("table", ("n", "c", "w")),
        keep=("k",),
    )
    pd.testing.assert_frame_equal(table.features.to_pandas(), frame)
    assert table.kept.to_pydict() == {"k": [0.5, 1]}


def repeats(count):
    return pa.DictionaryArray.from_arrays(pa.repeat(0, count), ["x" * 100_000])


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (lambda: repeats(50_000), {}),
        (lambda: repeats(50_000), {"store_schema": False}),
        (lambda: pa.ListArray.from_arrays([0, 50_000], repeats(50_000)), {"store_schema": False}),
        (lambda: pa.nulls(5_000_000), {}),
        (
            lambda: ["x" * 100_000] * 300,
            {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
        ),
        (lambda: ["x" * 3_000_000], {"use_dictionary": False}),
    ],
)
def test_a_small_parquet_body_cannot_inflate(monkeypatch, column, options):
    monkeypatch.setattr("sparsewire.formats.parquet.requests.MAX_INFLATED_REQUEST_BYTES", 2 << 20)
    body = parquet({"a": column()}, compression="zstd", **options)
    assert len(body) < 100_000
    with pytest.raises(sw.DataError, match=r"decode|rows\. Send fewer"):
        decoded(body, PARQUET, TABLE)


def test_no_damage_to_a_footer_ends_the_process():
    body = parquet({"a": [1, None]}, store_schema=False)
    footer, refused = int.from_bytes(body[-8:-4], "little"), 0
    for at in range(len(body) - footer - 8, len(body)):
        for byte in (0, body[at] ^ 2, body[at] ^ 16):
            try:
                decoded(body[:at] + bytes([byte]) + body[at + 1 :], PARQUET, TABLE)
            except sw.DataError:
                refused += 1
    assert refused > footer
