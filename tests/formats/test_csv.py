import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsewire as sw
from sparsewire.batch.signature import Signature
from sparsewire.data.read import iter_file, iter_rows
from sparsewire.data.source.source import iter_chunks, open_source
from sparsewire.formats.csv.syntax import Syntax
from support.reading import marked, refusal, saved

CLEAN = "id,a,b,y\n007,1.5,0,1\nZoë,-2,0.25,0\n"
NAMED = {"id_column": "id", "label_column": "y"}


def read(folder, content, **options):
    return sw.read(saved(folder, content, "data.csv"), **options)


def dense(rows):
    return rows.X.toarray().tolist()


AS_SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'id,a,b,y\n007,"1,5",0,1\nZoë,-2,"0,25",0\n',
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", "|"),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\n  \n"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n"),
    "title": 'Sales, 2024\nfor 5" disks\n\n' + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "letter case": CLEAN.replace("id,a,b,y", "ID,a,b, Y"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing in rows only": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "savetxt": "# " + CLEAN,
    "other spellings": "id,a,b,y\n007,+15E-1,false,1\nZoë,\u22122.,.25,0\n",
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_text_as_people_save_it(tmp_path, form):
    rows = read(tmp_path, AS_SAVED[form], **NAMED)
    assert (dense(rows), rows.feature_names.tolist()) == ([[1.5, 0], [-2, 0.25]], ["a", "b"])
    assert (rows.ids.tolist(), rows.labels.tolist()) == (["007", "Zoë"], [1, 0])
    assert (rows.labels.dtype, rows.layout) == (np.int64, "dense")


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("a,b\n1,2\n3,\n", "line 3, column 'b'.*empty.*missing=", {"missing": 0}, [[1, 2], [3, 0]]),
        ("a,b\nNA,2\n", "line 2, column 'a'.*missing=", {"missing": -1}, [[-1, 2]]),
        ('a\n1\n""\n', "line 3, column 'a'.*empty", {"missing": 7}, [[1], [7]]),
        ("a;b\n1,234;5\n", "line 2, column 'a'.*decimal=", {"decimal": ","}, [[1.234, 5]]),
        ("a;b\n1.234;5\n", "line 2, column 'a'.*decimal=", {"decimal": "."}, [[1.234, 5]]),
        ("a,b\n1,2\n3,x\n", "line 3, column 'b': 'x'.*columns=", {"columns": ["a"]}, [[1], [3]]),
        ("a,b,c\nx,1,y\n", "text: 'a', 'c'.*id_column", {"columns": ["b"]}, [[1]]),
        ("0,1\n5,6\n", "line 1 may be the header.*header=", {"header": 1}, [[5, 6]]),
        ("0,1\n5,6\n", "line 1 may be the header.*header=", {"header": 0}, [[0, 1], [5, 6]]),
        ("2023,2024\n5,6\n", "line 1 may be the header", {"header": 1}, [[5, 6]]),
        ("1,x,3\n4,5,6\n", "line 1 may be the header", {"header": 1}, [[4, 5, 6]]),
        ("Title\n7,5\n4,6\n", "line 1 may be the header", {"header": 2}, [[4, 6]]),
        ("u,v\na,b\n1,2\n", "line 2, column 'u'.*header=", {"header": 2}, [[1, 2]]),
        (",a\n0,5\n1,6\n", "no name.*id_column=''", {"id_column": ""}, [[5], [6]]),
        ('a,b\n"1,234.50",2\n', "line 2.*thousands=", {"thousands": ","}, [[1234.5, 2]]),
        ("a;b\n1.234,5;2\n", "line 2.*thousands=", {"thousands": "."}, [[1234.5, 2]]),
        ("a;b\n1 234,5;2\n", "", {"thousands": "space"}, [[1234.5, 2]]),
        ("a\n9007199254740993\n", "line 2.*2\\^53", {"footer": 1}, []),
        ("a b\n1 2\n", "by spaces.*delimiter=", {"delimiter": " "}, [[1, 2]]),
        (b"\xe9,b\n1,2\n", "line 1 is not UTF-8.*encoding=", {"encoding": "cp1252"}, [[1, 2]]),
        ("a\n1".encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}, [[1]]),
    ],
)
def test_what_is_unclear_names_the_option_that_settles_it(
    tmp_path, content, message, options, expected
):
    with pytest.raises(sw.DataError, match=f"data.csv.*{message}"):
        read(tmp_path, content)
    assert dense(read(tmp_path, content, **options)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,a,y\nx,1,1\nx,2\nx,3,1\n", "line 3: it has 2 cell"),
        ("id,a,y\nx,1,1\nx,2,1,9\nx,3,1\n", "line 3: it has 4 cell"),
        ('id,a,y\nx,1,1\n"x,2,1\nx,3,1\n', "line 3: a quoted cell is not closed"),
        ('id,a,y\nx,1,1\n"x,2,1\n"x",3,1\n', "line 3: a quoted cell is not closed"),
        ('id,a,y\n"x\ny",1,1\nx,1_0,1\n', "line 4, column 'a'"),
        (b"id,a,y\n\xe9,1,1\n", "line 2, column 'id'.*encoding="),
        ("id,a,y\nx,1,1\nx,1,\n", "line 3, column 'y'.*empty"),
        ("id,a,a,y\nx,1,1,1\n", "2 columns are named 'a'"),
        ("id,y\nx,1\n", "no column is left"),
        ("key,a,y\nx,1,1\n", "no column 'id'. The columns are 'key', 'a', 'y'"),
    ],
)
def test_damage(tmp_path, content, message):
    with pytest.raises(sw.DataError, match=message):
        read(tmp_path, content, **NAMED)


def test_without_a_header_columns_go_by_position(tmp_path):
    rows = read(tmp_path, "1,2,3\n0,5,6\n", label_column=0)
    assert (dense(rows), rows.labels.tolist()) == ([[2, 3], [5, 6]], [1, 0])
    assert rows.feature_names is None
    assert read(tmp_path, "u1,2,3\nu2,5,6\n", id_column="0").ids.tolist() == ["u1", "u2"]


def test_rows_of_only_gaps_are_kept_once_gaps_have_a_meaning(tmp_path):
    with pytest.raises(sw.DataError, match=r"line 3.*missing="):
        read(tmp_path, "a,b\n1,2\n,\n3,4\n")
    assert dense(read(tmp_path, "a,b\n1,2\n,\n3,4\n", missing=9)) == [[1, 2], [9, 9], [3, 4]]


def test_columns_are_matched_by_name_across_files(tmp_path):
    saved(tmp_path, "a,b,y\n", "dt=1/0.csv")
    saved(tmp_path, "a,b,y\n1,2,cat\n", "dt=1/1.csv")
    saved(tmp_path, "Y;B;A\n5;4;3\n", "dt=2/1.csv")
    saved(tmp_path, "not data", "dt=2/_metadata")
    rows = sw.read(tmp_path, label_column="y")
    assert (dense(rows), rows.labels.tolist()) == ([[1, 2], [3, 4]], ["cat", "5"])
    extra = saved(tmp_path, "a,b,c,y\n5,6,7,x\n", "dt=3/1.csv")
    error = refusal(tmp_path, label_column="y")
    assert error.source == str(extra) and "lacks: 'c'" in error.cause
    assert dense(sw.read(tmp_path, columns=["b", "a"])) == [[2, 1], [4, 3], [6, 5]]
    extra.write_text("a,y\n5,x\n")
    assert "no column 'b'" in refusal(tmp_path, label_column="y").cause


def test_files_with_and_without_headers_are_not_mixed(tmp_path):
    paths = [saved(tmp_path, "7,2\n", "bare.csv"), saved(tmp_path, "b,a\n1,2\n", "named.csv")]
    assert "has none" in refusal(paths).cause
    assert "No header was found" in refusal(paths[::-1]).cause


def test_a_models_columns_are_picked_only_from_named_input(tmp_path):
    source = open_source(
        saved(tmp_path, "note,B,a\nx,1,2\n"), signature=Signature(columns=("a", "b"))
    )
    (rows,) = iter_rows(source)
    assert (rows.X.tolist(), rows.feature_names.tolist()) == ([[2, 1]], ["a", "b"])
    assert (
        open_source(saved(tmp_path, "7,2\n"), signature=Signature(columns=("a", "b"))).feature_names
        is None
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("1 -2", [1, -2]), ("1 2.5", [1.0, 2.5]), ("1 007", ["1", "007"]), ("True x", ["True", "x"])],
)
def test_the_type_of_labels(tmp_path, cells, expected):
    content = "a,y\n" + "".join(f"1,{cell}\n" for cell in cells.split())
    assert repr(read(tmp_path, content, label_column="y").labels.tolist()) == repr(expected)


def test_a_late_label_is_never_stripped_of_its_zeros(tmp_path):
    content = "a,y\n" + "1,10\n" * 20_000 + "1,007\n"
    with pytest.raises(sw.DataError, match=r"line 20,002, column 'y'.*text_labels"):
        read(tmp_path, content, label_column="y")
    assert read(tmp_path, content, label_column="y", text_labels=True).labels[-1] == "007"


@pytest.mark.parametrize("way", ["plain", "quoted", "untidy"])
def test_each_parser_gives_what_pandas_wrote(tmp_path, way):
    import pandas as pd

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 5)) * 10.0 ** rng.integers(-30, 30, (200, 5)))
    frame = frame.add_prefix("c").assign(id=[f"{n:04}" for n in range(200)], y=rng.random(200))
    frame.iloc[0, :2] = np.inf, -np.inf
    text = frame.to_csv(index=False, quoting=csv.QUOTE_ALL if way == "quoted" else 0)
    rows = read(tmp_path, text + " \n" * (way == "untidy"), **NAMED)
    np.testing.assert_array_equal(rows.X.toarray(), frame.iloc[:, :5])
    assert (rows.ids.tolist(), rows.labels.tolist()) == (list(frame.id), list(frame.y))


def test_booleans_and_gaps_as_pandas_writes_them(tmp_path):
    rows = read(tmp_path, "a,b\nTrue,\nFalse,2\n", missing=np.nan)
    np.testing.assert_array_equal(dense(rows), [[1, np.nan], [0, 2]])


TEXTS = st.text(st.sampled_from([*'ab,;\t"\n\r 0é\u2028']), max_size=6)


@settings(max_examples=150, deadline=None)
@given(st.lists(st.tuples(TEXTS, TEXTS).filter(any), min_size=1, max_size=5))
def test_ids_and_texts_survive_exactly(tmp_path_factory, pairs):
    buffer = io.StringIO()
    csv.writer(buffer).writerows([("id", "text"), *pairs])
    path = saved(tmp_path_factory.getbasetemp(), buffer.getvalue(), "texts.csv")
    options = {"id_column": "id", "text_column": "text", "quote": '"'}
    source = open_source(path, signature=Signature("text"), **options)
    (table,) = iter_file(source, source.files[0])
    assert list(zip(table.ids, table.features["text"].to_pylist(), strict=True)) == pairs


@settings(max_examples=200, deadline=None)
@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=4))
def test_a_cut_anywhere_falls_back_to_the_end_of_a_record(pairs):
    buffer, ends = io.BytesIO(), [0]
    for pair in pairs:
        line = io.StringIO()
        csv.writer(line).writerow(pair)
        buffer.write(line.getvalue().encode())
        ends.append(buffer.tell())
    for cut in range(ends[-1] + 1):
        assert Syntax(",").last_end(buffer.getvalue()[:cut]) == max(e for e in ends if e <= cut)


@settings(max_examples=200, deadline=None)
@given(st.lists(st.lists(st.text('ab,"\n\r', max_size=20), max_size=6), max_size=4))
def test_the_scan_finds_the_records_that_were_written(records):
    lines = []
    for cells in records:
        csv.writer(line := io.StringIO()).writerow(cells)
        lines.append(line.getvalue().encode())
    index = Syntax(",").scan(b"".join(lines))
    assert np.diff(index.bounds).tolist() == list(map(len, lines))
    assert index.widths.tolist() == list(map(len, records))
    assert list(map(Syntax(",").split, lines)) == records


NUMBERS = {"1": 1, "-2.5e3": -2500, "inf": np.inf, " 4": 4, '"7"': 7, "true": 1, "\u22121": -1}
CELLS = st.sampled_from([*NUMBERS, "", "NA", "x", "1e", "1,2"])


@settings(max_examples=200, deadline=None)
@given(
    st.lists(st.tuples(CELLS, CELLS, st.sampled_from(["\n", "\r\n", "\r", "\n\n"])), max_size=4),
    st.sampled_from([None, 9]),
)
def test_a_row_is_read_the_same_whatever_its_neighbours(tmp_path_factory, lines, missing):
    """They decide which parser reads it."""
    content = "id,a,b\nfirst,1,2\n" + "".join(f"r,{a},{b}{end}" for a, b, end in lines)
    path = saved(tmp_path_factory.getbasetemp(), content, "agree.csv")
    values = NUMBERS | ({} if missing is None else {"": missing, "NA": missing})
    expected = [
        [1, 2] if (a, b) == ("1,2", "") else [values.get(a), values.get(b)] for a, b, _ in lines
    ]
    found = marked(path, id_column="id", missing=missing)[1:]
    assert [None if isinstance(row, sw.DataError) else row for row in found] == [
        None if None in row else row for row in expected
    ]


def test_one_column_of_text(tmp_path):
    path = saved(tmp_path, 'text\na; b\n""\n"c, d"\n12\n', "x.csv")
    source = open_source(path, signature=Signature("text"), text_column="text")
    (table,) = iter_file(source, source.files[0])
    assert (table.features["text"].to_pylist(), table.ids) == (["a; b", "", "c, d", "12"], None)


def test_a_large_file_is_streamed_and_its_errors_are_placed(tmp_path):
    good = "Title\nid,a,y\n" + f'"two\nlines{"." * 200}",1,0\n' * 30_000
    parts = list(iter_rows(open_source(saved(tmp_path, good, "x.csv"), **NAMED)))
    assert len(parts) > 1 and sum(map(len, parts)) == 30_000
    error = refusal(saved(tmp_path, good + "x,?!,0\n", "x.csv"), **NAMED)
    assert (error.record, error.offset) == (30_000, len(good))
    assert error.cause.startswith("line 60,003, column 'a'")


def test_bad_rows_are_marked_in_place(tmp_path):
    rows = marked(saved(tmp_path, "a,b\n1,2\n\n3,x\n4\n5,6\n", "x.csv"))
    assert (rows[0], rows[3], len(rows)) == ([1, 2], [5, 6], 4)
    assert [(error.record, error.cause[:6]) for error in rows[1:3]] == [
        (1, "line 4"),
        (2, "line 5"),
    ]


def test_bad_rows_of_a_matrix_are_marked_in_one_parse(tmp_path):
    kinds = ["{},1.5,2,1", "{},x,2,1", "{},1,,1", "{},1", "{},1,2,", "{},1,2,1,9"]
    content = "id,a,b,y\n" + "".join(kinds[n % 6].format(n) + "\n" for n in range(6000))
    source = open_source(saved(tmp_path, content, "x.csv"), **NAMED)
    (chunk,) = iter_chunks(source, source.files[0])
    rows = chunk()
    assert list(rows.errors) == [n for n in range(6000) if n % 6]
    assert rows.ids.tolist() == list(map(str, range(6000)))
    assert rows.X.tolist() == [[1.5, 2], *[[0, 0]] * 5] * 1000
    assert rows.labels.tolist() == [1, *[None] * 5] * 1000
    causes = [", column 'a'", ", column 'b'", ": it has 2", ", column 'y'", ": it has 5"]
    for row, cause in rows.errors.items():
        assert cause.startswith(f"line {row + 2:,}{causes[row % 6 - 1]}")
    assert refusal(tmp_path / "x.csv", **NAMED).cause.startswith("line 3, column 'a'")


def test_a_header_alone_is_no_rows(tmp_path):
    rows = read(tmp_path, "a,b\n")
    assert (rows.X.shape, rows.feature_names.tolist()) == ((0, 2), ["a", "b"])


def test_a_first_row_is_not_lost_as_a_header(tmp_path):
    assert dense(read(tmp_path, "Infinity,-Infinity\n1,2\n")) == [[np.inf, -np.inf], [1, 2]]
    error = refusal(saved(tmp_path, "#DIV/0!,#VALUE!,3\n1,2,3\n", "x.csv"))
    assert "line 1 may be the header" in error.cause


def test_a_position_is_not_taken_for_a_name_in_the_first_row(tmp_path):
    path = saved(tmp_path, "ann,red,cat,3\nbob,blue,dog,4\n", "x.csv")
    assert "line 1 may be the header" in refusal(path, columns=[3]).cause
    assert dense(sw.read(path, columns=[3], header=0)) == [[3], [4]]
