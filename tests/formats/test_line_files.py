"""JSON Lines and plain text, as files."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

import sparsewire as sw
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import OBJECTS, concat_tables, has_gaps
from sparsewire.data.read import iter_file
from sparsewire.data.source.source import find_spans, open_source
from sparsewire.formats import arrow
from support.reading import refusal, saved
from support.tables import DICTS, TEXT, as_frame, read_in_spans, read_table

ROWS = [
    {"id": "007", "n": 1, "x": 2, "b": True, "t": "é\n", "tags": ["a"]},
    {"id": "008", "x": 0.5, "b": False, "t": None, "tags": []},
]
SAVINGS = [
    str.encode,
    lambda text: text.rstrip("\n").encode(),
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r").encode(),
    lambda text: (text + "\n\n").encode("utf-16"),
    lambda text: gzip.compress(text.encode()),
]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("save", SAVINGS)
def test_json_lines_are_what_pandas_makes_of_the_rows(tmp_path, save):
    table = read_table(saved(tmp_path, save(lines(ROWS))), id_column="id", keep=["n"])
    expected = pd.DataFrame(ROWS).drop(columns="id")
    pd.testing.assert_frame_equal(table.features.to_pandas().iloc[:, :4], expected.iloc[:, :4])
    assert as_frame(table)["tags"].tolist() == [["a"], []]
    assert (table.ids.tolist(), table.kept.to_pydict()) == (["007", "008"], {"n": [1, None]})
    assert list(map(has_gaps, table.features.schema)) == [True, False, False, True, False]


@pytest.mark.parametrize("save", SAVINGS)
def test_text_has_a_row_on_each_line(tmp_path, save):
    path = saved(tmp_path, save('1:2 3:4\n\n"a, 5\n é\u2028 \n'), "a.txt")
    assert read_table(path, TEXT).features["text"].to_pylist() == [
        "1:2 3:4",
        "",
        '"a, 5',
        " é\u2028 ",
    ]


def test_lines_of_spaces_are_rows_except_at_the_end(tmp_path):
    source = open_source(saved(tmp_path, "a\n \n\t\nb \n  \n\n \t", "a.txt"), signature=TEXT)
    for size in (1, 3, 100):
        table = concat_tables(read_in_spans(source, size)[0])
        assert table.features["text"].to_pylist() == ["a", " ", "\t", "b "]


def test_endless_blank_lines_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("sparsewire.formats.text.lines.MAX_RECORD_BYTES", 1 << 20)
    for name in ("a.txt", "a.csv"):
        with pytest.raises(sw.DataError, match="over 1 MiB of blank lines"):
            read_table(saved(tmp_path, "text\n" + f"{' ' * 99}\n" * 11_000, name), TEXT)


def test_a_lone_cr_among_lfs_makes_no_row(tmp_path):
    path = saved(tmp_path, "a\rb\nc\n", "a.txt")
    assert read_table(path, TEXT).features["text"].to_pylist() == ["a\rb", "c"]


def test_a_txt_file_is_what_the_options_and_the_model_make_it(tmp_path):
    path = saved(tmp_path, "id\ttext\n1\tgoal\n", "a.txt")
    assert read_table(path, TEXT, text_column="text").features.to_pydict() == {"text": ["goal"]}
    assert sw.read(saved(tmp_path, "1,2\n3,4\n", "b.txt")).X.shape == (2, 2)
    assert "plain text" in refusal(saved(tmp_path, "late goal\n", "c.txt")).cause


def test_a_misfit_beyond_the_search_for_types_is_a_bad_row(tmp_path, monkeypatch):
    monkeypatch.setattr("sparsewire.formats.json.reader.HEAD_BYTES", 16)
    monkeypatch.setattr("sparsewire.formats.json.reader.TYPE_SEARCH_BYTES", 0)
    saved(tmp_path, lines([{"k": 0, "n": 1, "x": 1, "d": "2024-05-01T10:00:00"}]), "1.jsonl")
    later = [{"k": 1, "n": 2.0, "x": 0.5}, {"k": 2, "n": 2.5}, {"k": 3, "d": "soon"}, {"K": 4}]
    saved(tmp_path, lines(later[:3]), "2.jsonl")
    saved(tmp_path, lines(later[3:]), "3.jsonl")
    signature = Signature("table", ("n", "x", "d"), {"x": "number", "d": "timestamp"})
    table = read_table(tmp_path, signature, id_column="k")
    assert list(map(str, table.features.schema.types)) == ["int64", "double", "timestamp[us]"]
    assert table.features["n"].to_pylist() == [1, 2, None, None, None]
    assert (table.ids.tolist(), list(table.errors)) == ([0, 1, 2, 3, 4], [2, 3])


@pytest.mark.parametrize("line", ['{"t": "a"} {"t": "b"}', "null", '{"t": "\udcff"}', '{"t":'])
def test_a_damaged_line_is_one_bad_row(tmp_path, line):
    content = f'{{"t": "x"}}\n{line}\n{{"t": "y"}}\n'.encode(errors="surrogateescape")
    table = read_table(saved(tmp_path, content), TEXT)
    assert (table.features["t"].to_pylist(), list(table.errors)) == (["x", None, "y"], [1])


def test_a_file_that_respells_a_key_need_not_have_it_on_its_first_line(tmp_path, monkeypatch):
    monkeypatch.setattr("sparsewire.formats.json.reader.HEAD_BYTES", 16)
    saved(tmp_path, lines([{"k": 0, "age": 30, "town": "Rye"}]), "1.jsonl")
    saved(tmp_path, lines([{"k": 1}, {"k": 2, "Age": 40}]), "2.jsonl")
    assert read_table(tmp_path).features["age"].to_pylist() == [30, None, 40]


def test_dicts_may_each_have_their_own_keys(tmp_path):
    rows = [{"k": n, f"word{n}": 1} for n in range(3)]
    table = read_table(saved(tmp_path, lines(rows)), DICTS, id_column="k")
    found = list(map(json.loads, table.features[OBJECTS].to_pylist()))
    assert (found, table.ids.tolist()) == ([{f"word{n}": 1} for n in range(3)], [0, 1, 2])


def test_json_lines_as_a_matrix(tmp_path):
    keyed = saved(tmp_path, lines([{"a": 1, "b": True, "y": "u"}, {"b": False, "y": "v"}]), "k")
    rows = sw.read(keyed, format="jsonl", label_column="y", missing=7)
    assert (rows.X.toarray().tolist(), rows.labels.tolist()) == ([[1, 1], [7, 0]], ["u", "v"])
    assert "these are not: 'y'" in refusal(keyed).cause
    tensors = [{"id": n, "day": "mon", "features": [n, 2]} for n in range(2)]
    rows = sw.read(saved(tmp_path, lines(tensors), "t"), keep="day")
    assert (rows.X.toarray().tolist(), rows.ids.tolist()) == ([[0, 2], [1, 2]], [0, 1])
    assert rows.kept.to_pydict() == {"day": ["mon", "mon"]}
    np.testing.assert_array_equal(
        sw.read(saved(tmp_path, "[1, 2]\n[3, 4]")).X.toarray(), [[1, 2], [3, 4]]
    )


@pytest.mark.parametrize(
    "text", [json.dumps({"rows": ROWS}, indent=2), '{"a":{"0":1,"1":2},"b":{"0":3,"1":4}}']
)
def test_one_json_object_is_named(tmp_path, text):
    assert 'orient="records"' in refusal(saved(tmp_path, text)).cause


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffone\r\n\n\n\ufefftwo\n\nthree, a longer line\né\n\n\n"),
        ("a.jsonl", '{"text": "one"}\n\n{"text": 2}\r\n"three"\n{"text": "é"}'),
    ],
)
def test_spans_of_every_size_give_the_same_rows(tmp_path, name, content):
    whole = read_table(path := saved(tmp_path, content, name), TEXT)
    source = open_source(path, signature=TEXT)
    for size in range(1, len(content), 2):
        batches, spans = read_in_spans(source, size)
        table = concat_tables(batches)
        assert spans > 1 and (table.features, table.errors) == (whole.features, whole.errors)


@pytest.mark.parametrize("save", SAVINGS[4:])
def test_packed_and_transcoded_text_is_not_cut(tmp_path, save):
    source = open_source(saved(tmp_path, save("a\n" * 50), "a.txt"), signature=TEXT)
    assert find_spans(source, 10) == [[None]]


def test_an_error_names_its_line(tmp_path):
    path = saved(tmp_path, '{"t": "a"}\n' * 6 + '\n{"t": "b"}\n{"t": 1}\n')
    source = open_source(path, signature=TEXT)
    (file,) = source.files
    with pytest.raises(sw.DataError, match="line 9, column 't'") as caught:
        list(iter_file(source, file))
    assert (caught.value.source, caught.value.record, caught.value.offset) == (file.uri, 7, 78)


def test_numbers_in_quotes_are_numbers_where_the_model_saw_numbers(tmp_path):
    path = saved(
        tmp_path, lines([{"n": "1", "c": "1"}, {"n": 2, "c": "2"}, {"n": "03", "c": "03"}])
    )
    table = read_table(path, Signature("table", ("n", "c"), {"n": "integer", "c": "category"}))
    assert table.features.to_pydict() == {"n": [1, 2, None], "c": ["1", "2", "03"]}
    assert list(table.errors) == [2]


def test_dates_that_pandas_wrote_as_numbers_are_asked_about(tmp_path):
    path = saved(tmp_path, lines([{"wait_time": 30, "created_at": 1709334000000, "t": "a"}]))
    table = read_table(path, Signature("table", types={"created_at": "number"}))
    assert table.features["created_at"].to_pylist() == [1709334000000]
    assert len(read_table(path, Signature("table", any_cell=True))) == 1  # as `inspect` reads
    with pytest.raises(sw.DataError, match=r"'created_at' could be numbers, or dates.*iso"):
        read_table(path)


@pytest.fixture
def short_head(monkeypatch):
    monkeypatch.setattr("sparsewire.formats.json.reader.HEAD_BYTES", 16)


# What most rows of a column hold, and what one of them does.
SURPRISES = [
    (10, 10.99),
    (None, 3),
    ({"price": 10}, {"price": 10.99}),
    ({"red": 1}, {"big": 1}),
    (["red"], []),
    ([1], [0.5, "a", {"$": None}]),
]
KEPT_SURPRISES = [(94110, "AB1"), (7, "7"), (0.5, 2**53 + 1), ("a", {"b": 1}), (1, 2**63)]


@pytest.mark.parametrize("seed", range(len(SURPRISES + KEPT_SURPRISES)))
def test_a_row_is_the_same_wherever_it_is(tmp_path, short_head, seed):
    rng = np.random.default_rng(seed)
    x, k = SURPRISES[rng.integers(len(SURPRISES))], (SURPRISES + KEPT_SURPRISES)[seed]
    rows = [{"id": at, "x": x[at == 0], "k": k[at == 0]} for at in range(5)]
    results = []
    for moved in [None, *rows]:
        rest, last = lines(row for row in rows if row is not moved), lines([moved] if moved else [])
        for texts in ((rest + last, ""), (rest, last)):
            for name, text in zip(("1.jsonl", "2.jsonl"), texts, strict=True):
                saved(tmp_path, text, name)
            table = read_table(tmp_path, Signature("table", ("x",)), id_column="id", keep="k")
            order = np.argsort(table.ids)
            cells = [None if cell != cell else cell for cell in as_frame(table[order])["x"]]
            assert (cells, table.errors) == ([row["x"] for row in rows], {})
            results.append(table[order].kept["k"].to_pylist())
    assert all(kept == results[0] for kept in results)
    for cell, row in zip(results[0], rows, strict=True):
        assert cell == row["k"] or json.loads(cell) == row["k"]


def test_a_kept_value_is_never_changed_to_fit(tmp_path, short_head, monkeypatch):
    monkeypatch.setattr("sparsewire.formats.json.reader.TYPE_SEARCH_BYTES", 0)
    values = [{"price": 10}, {"price": 10.99}, {}, {"price": 1, "tax": 2}]
    table = read_table(saved(tmp_path, lines({"t": "a", "k": v} for v in values)), TEXT, keep="k")
    assert (table.kept["k"][0].as_py(), list(table.errors)) == (values[0], [1, 2, 3])


def test_a_key_that_first_appears_late(tmp_path, short_head):
    path = saved(tmp_path, lines([{"a": 1}] * 9 + [{"a": 2, "b": 3}]))
    assert "key 'b', which the first rows lack" in refusal(path).cause
    assert sw.read(path, columns=["a"]).X.shape == (10, 1)
    assert sw.read(path, columns=["a", "b"], missing=0).X.toarray()[8:].tolist() == [[1, 0], [2, 3]]
    for optional in (False, True):
        table = read_table(path, Signature("table", ("b", "a"), optional=optional))
        assert table.features["b"].to_pylist() == [None] * 9 + [3]


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("columns", [None, ("age",)])
def test_a_key_in_two_spellings(tmp_path, monkeypatch, count, columns):
    monkeypatch.setattr("sparsewire.formats.json.reader.HEAD_BYTES", 40)
    path = saved(tmp_path, lines([{"age": 30}] * count + [{"Age": 90}]))
    table = read_table(path, Signature("table", columns))
    assert table.features.to_pydict() == {"age": [30] * count + [90]}
    path = saved(tmp_path, lines([{"age": 30, "Age": 1}, {"Age": 2}]))
    assert read_table(path, Signature("table", columns)).features["age"].to_pylist() == [30, None]


def test_objects_that_firehose_joined_are_named(tmp_path):
    assert "Firehose" in refusal(saved(tmp_path, '{"text":"a"}{"text":"b"}')).cause


def test_a_pyarrow_that_refuses_this_numpy_is_explained(monkeypatch):
    def refuse(name):
        raise ImportError("pyarrow requires NumPy 2.0 or newer, found 1.26.4")

    monkeypatch.setattr("sparsewire.formats.arrow.import_module", refuse)
    with pytest.raises(sw.SparsewireError, match=r"found 1\.26\.4.*pip install 'pyarrow<26'"):
        _ = arrow.pa.not_yet_imported
