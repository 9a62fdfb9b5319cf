"""Files whose rows could be miscounted or misread: each gives the right rows, or says why not."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsewire as sw
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import concat_tables
from sparsewire.data.read import iter_rows
from sparsewire.data.source.source import open_source
from support.reading import refusal, saved
from support.tables import iter_marked, read_in_spans, read_table

IDS = {"id_column": "id"}


def read_texts(folder, content, text_column="text", **options):
    """(id, text) pairs, or texts. Bad rows are marked, so what raises concerns the whole file."""
    path = saved(folder, content, "x.csv")
    source = open_source(path, signature=Signature("text"), text_column=text_column, **options)
    table = concat_tables(list(iter_marked(source, source.files[0])))
    assert not table.errors
    texts = table.features.column(0).to_pylist()
    return texts if table.ids is None else list(zip(table.ids, texts, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "10,20,30\nTrue,False,False\nFalse,True,False\n",
        "0.5,1.5\nTrue,False\nFalse,True\n",
        "10,20,30\n1,0,0\n0,1,0\n",
        "0,2,5\n0.5,1.0,2.5\n1e-07,,3.0\n",
        "7,2\n0.5,1.0\n2.0,3.0\n",
        "0\n0.5\n1.5\n",
    ],
)
def test_a_header_of_numbers(tmp_path, content):
    path = saved(tmp_path, content, "x.csv")
    assert "line 1 may be the header" in refusal(path).cause
    assert len(sw.read(path, header=1, missing=0)) == 2


def test_the_models_names_settle_a_header_of_numbers(tmp_path):
    path = saved(tmp_path, "10,20\n3,4\n", "x.csv")
    (rows,) = iter_rows(open_source(path, signature=Signature(columns=("20", "10"))))
    assert rows.X.tolist() == [[4, 3]]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_a_blank_line_in_one_column_is_a_row_unless_it_is_at_the_end(tmp_path, end):
    content = "text\n\nlate goal\n\nbank cuts rates\n\n \n".replace("\n", end)
    assert read_texts(tmp_path, content) == ["", "late goal", "", "bank cuts rates"]
    path = saved(tmp_path, "a\n1\n\n2\n\n".replace("\n", end), "x.csv")
    assert "line 3, column 'a': the cell is empty" in refusal(path).cause
    assert sw.read(path, missing=9).X.toarray().tolist() == [[1], [9], [2]]


def test_stray_quotes(tmp_path, caplog):
    content = 'id\ttext\nd1\t"great screen\nd2\tlate goal\nd3\tit is 15"\nd4\trates rise\n'
    with pytest.raises(sw.DataError, match=r'line 2: .*look like whole rows.*quote=""'):
        read_texts(tmp_path, content, **IDS)
    rows = read_texts(tmp_path, content, quote="", **IDS)
    assert (len(rows), rows[0], rows[2]) == (4, ("d1", '"great screen'), ("d3", 'it is 15"'))
    assert len(read_texts(tmp_path, content, quote='"', **IDS)) == 2 and not caplog.text


@pytest.mark.parametrize("more", ["", '5,"two\nlines"\n'])
def test_stray_quotes_among_commas(tmp_path, more):
    content = 'id,text\n1,"good tv\n2,bad tv\n3,a tv of 32"\n4,good\n' + more
    with pytest.raises(sw.DataError, match=r'line 2: .*look like whole rows.*quote=""'):
        read_texts(tmp_path, content)
    assert read_texts(tmp_path, 'id,text\n1,"Hello\nthanks, Bob"\n') == ["Hello\nthanks, Bob"]


def test_a_delimiter_inside_the_text(tmp_path):
    content, options = "x,Cup final | BBC\ny,Rates rise | FT\n", {"header": 0, "id_column": 0}
    with pytest.raises(sw.DataError, match=r"'\|' or by ','.*delimiter="):
        read_texts(tmp_path, content, 1, **options)
    assert read_texts(tmp_path, content, 1, delimiter=",", **options)[0] == ("x", "Cup final | BBC")
    for texts in (["Cup final | BBC", "Rates rise | FT"], ["a; b", "c; d", "e; f"]):
        assert read_texts(tmp_path, "\n".join(["text", *texts])) == texts


def test_a_spreadsheets_empty_rows(tmp_path, caplog):
    content = "id,text\nd1,late goal\n,\n,\n"
    assert read_texts(tmp_path, content, **IDS) == [("d1", "late goal")]
    assert read_texts(tmp_path, content + "d2,rates\n,\n") == ["late goal", "", "", "rates"]
    assert caplog.text.count("cells are all empty") == 2
    assert read_texts(tmp_path, content, missing=np.nan) == ["late goal", "", ""]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_files_joined_by_cat(tmp_path, caplog, mark):
    day = mark + "id,text\nd1,late goal\n"
    assert read_texts(tmp_path, day * 2, **IDS) == [("d1", "late goal")] * 2
    assert len(sw.read(saved(tmp_path, f"{mark}a,b\n1,2\n" * 2, "x.csv"))) == 2
    assert caplog.text.count("repeats the header") == 2
    with pytest.raises(sw.DataError, match="line 3: the header comes again, in another order"):
        read_texts(tmp_path, day + mark + "text,id\nrates,d2\n", **IDS)
    with pytest.raises(sw.DataError, match="line 3: it may be the header again"):
        read_texts(tmp_path, f"{mark}text\ngoal\n" * 2)


def test_a_row_with_the_headers_letters_is_a_row(tmp_path):
    content = 'id,text\ndi,txet\nid,next\n"ID", Text\nidte,xt\n'
    assert read_texts(tmp_path, content, **IDS) == [("di", "txet"), ("id", "next"), ("idte", "xt")]


def test_a_row_may_look_like_the_header(tmp_path):
    assert read_texts(tmp_path, "text\ngoal\ntext\n", header=1) == ["goal", "text"]
    assert len(sw.read(saved(tmp_path, "0,1\n0,1\nTrue,1\n", "x.csv"), header=1)) == 2


@pytest.mark.parametrize("signature", [None, Signature("table")])
@pytest.mark.parametrize("again", ["id", "ID"])
def test_a_repeated_header_whose_names_are_numbers(tmp_path, caplog, signature, again):
    day = "id,2023,2024\nd1,1.5,2\n"
    path = saved(tmp_path, day + day.replace("id", again), "x.csv")
    source = open_source(path, signature=signature, **IDS)
    (batch,) = iter_marked(source, source.files[0])
    assert batch.ids.tolist() == ["d1", "d1"] and "repeats the header" in caplog.text


def test_a_row_that_equals_a_header_of_only_numbers_is_warned_of(tmp_path, caplog):
    day = "0,1,2\n10,1,2\n"
    assert len(sw.read(saved(tmp_path, day, "x.csv"), header=1)) == 1 and not caplog.text
    assert len(sw.read(saved(tmp_path, day * 2, "x.csv"), header=1)) == 3
    assert "the same as the header" in caplog.text


@pytest.mark.parametrize(
    "last",
    ["Total,3", "Total (2 rows),3\n", '"GRAND TOTAL:",\r\n,\r\n', "Sum,3\n\nSource: us\n"],
)
def test_a_last_row_of_totals_needs_footer(tmp_path, last):
    rows = [("total", "late goal"), *[("Total recall", "a film" * 50)] * 60]
    content, footer = "id,text\n" + "".join(f"{a},{b}\n" for a, b in rows), len(last.splitlines())
    assert read_texts(tmp_path, content, **IDS) == rows
    with pytest.raises(sw.DataError, match=f"totals.*footer={footer} "):
        read_texts(tmp_path, content + last, **IDS)
    assert read_texts(tmp_path, content + last, footer=footer, **IDS) == rows
    options = {"signature": Signature("text"), **IDS}
    with pytest.raises(sw.DataError, match="totals"):
        read_in_spans(open_source(tmp_path / "x.csv", **options), 3000)
    batches, spans = read_in_spans(open_source(tmp_path / "x.csv", footer=footer, **options), 3000)
    assert sum(map(len, batches)) == len(rows) and spans > 2


def test_totals_below_numbers_name_footer(tmp_path):
    path = saved(tmp_path, "a,b\n1,2\nTotal,2\n", "x.csv")
    with pytest.raises(sw.DataError, match=r"line 3.*totals.*footer= \(--footer\)"):
        sw.read(path)
    assert sw.read(path, footer=1).X.toarray().tolist() == [[1, 2]]


def test_a_footer_has_no_say_in_the_types_and_may_be_no_lines(tmp_path):
    path = saved(tmp_path, 'a,b\n1,2\n3,4\nall,"of it\n', "x.csv")
    found = read_table(path, footer=1).features.to_pydict()
    assert found == {"a": [1, 3], "b": [2, 4]}
    assert len(read_texts(tmp_path, "id,text\na,b\nTotal,c\n", footer=0, **IDS)) == 2
    lines = read_table(saved(tmp_path, "a\nb\nend\n", "x.txt"), Signature("text"), footer=1)
    assert lines.features["text"].to_pylist() == ["a", "b"]


@pytest.mark.parametrize(
    "content",
    [
        '"a"\t"b"\n"1"\t1\t40\n',
        '"a" "b"\n"1" 1 40\n"2" 2 10\n',
        '"a","b"\n"Fiat 128",1,40\n"Volvo",2,10\n',
        "a\tb\nTP53\t1\t40\nEGFR\t2\t10\n",
    ],
)
def test_the_row_names_of_r(tmp_path, content):
    path = saved(tmp_path, content, "x.csv")
    expected = pd.read_csv(path, sep=content.lstrip('"a')[0])
    assert sw.read(path).X.toarray().tolist() == expected.to_numpy().tolist()
    assert sw.read(path, id_column="").ids.tolist() == list(map(str, expected.index))
    found = read_table(path, Signature("table", ("b", "a"))).features
    assert found.to_pydict() == expected.to_dict("list")


def test_a_comma_in_every_text_makes_no_row_names(tmp_path):
    path = saved(tmp_path, "id,text\n1,good, really\n2,bad, sadly\n", "x.csv")
    assert len(read_table(path, Signature("text"), text_column="text").errors) == 2


@pytest.mark.parametrize("mark", "\t,")
def test_a_table_in_a_txt_file(tmp_path, mark):
    def read(content, **options):
        path = saved(tmp_path, content.replace("\t", mark), "d.txt")
        return read_table(path, Signature("text"), **options).features.column(0).to_pylist()

    assert read("id\ttext\n1\tgood tv\n2\tbad tv\n") == ["good tv", "bad tv"]
    for content in ("n\treview\n1\tgood tv\n2\tbad tv\n", "text\ngood\nbad\n"):
        with pytest.raises(sw.DataError, match="format='text'"):
            read(content)
        assert len(read(content, format="text")) == 3
    assert read("good, really\nbad, sadly\n") == ["good, really", "bad, sadly"]


@pytest.mark.parametrize("cell", ["9007199254740992", "9007199254740993.0", "1e30", "inf"])
def test_large_numbers_that_lose_nothing(tmp_path, cell):
    assert sw.read(saved(tmp_path, f"a\n{cell}\n", "x.csv")).X[0, 0] == float(cell)


def test_a_cell_of_a_million_digits_and_a_letter(tmp_path):
    """A pattern that backtracked over the digits would take hours."""
    cell = "1" * 10**6 + "x"
    assert "line 1 may be the header" in refusal(saved(tmp_path, f"{cell},2\n1,2\n", "x.csv")).cause
    for above in ("", "1,2\n"):
        path = saved(tmp_path, f"a,b\n{above}{cell},2\n", "x.csv")
        assert f"column 'a': '{cell[:40]}' is not a number" in refusal(path).cause
    assert sw.read(path, label_column="a").labels.tolist() == ["1", cell]
    assert read_texts(tmp_path, path.read_text(), "a", keep="b") == ["1", cell]
    with pytest.raises(sw.DataError, match="column 0 is not a number"):
        sw.decode(f"{cell},2\n".encode(), "csv")


def test_an_empty_label_is_no_class(tmp_path):
    rows = sw.read(saved(tmp_path, "a,y\n1,1\n2,\n", "x.csv"), label_column="y", missing=0)
    np.testing.assert_array_equal(rows.labels, [1, np.nan])


def test_tags_are_not_decimal_numbers(tmp_path):
    rows = sw.read(saved(tmp_path, 'a,tags\n1,"3,10"\n2,"3,1"\n', "x.csv"), label_column="tags")
    assert rows.labels.tolist() == ["3,10", "3,1"]


def test_sparks_escapes(tmp_path):
    content = 'id,text\nd1,"he said \\"rates rise\\" today"\n'
    with pytest.raises(sw.DataError, match=r"line 2: .*Spark.*escape="):
        read_texts(tmp_path, content, **IDS)
    assert read_texts(tmp_path, content, escape="\\") == ['he said "rates rise" today']
    paths = content + 'd2,C:\\temp\\\\x\nd3,"C:\\\\a, b\\\\"\n'
    assert read_texts(tmp_path, paths, escape="\\")[1:] == ["C:\\temp\\\\x", "C:\\a, b\\"]


TEXTS = st.text(st.sampled_from([*"ab,'\"\\\n"]), max_size=6)
DIALECTS = [
    ({"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"}, {"escape": "\\"}),
    ({"quoting": csv.QUOTE_NONE, "escapechar": "\\"}, {"quote": "", "escape": "\\"}),
    ({"quotechar": "'"}, {"quote": "'"}),
]


@settings(max_examples=100, deadline=None)
@given(st.lists(TEXTS, min_size=1, max_size=4), st.sampled_from(DIALECTS), st.booleans())
def test_each_dialect_gives_what_was_written(tmp_path_factory, texts, dialect, by_cell):
    buffer = io.StringIO()
    rows = [("id", "text"), *(("d", text) for text in texts)]
    csv.writer(buffer, lineterminator="\n", **dialect[0]).writerows(rows)
    content = buffer.getvalue() + " \n" * by_cell
    assert read_texts(tmp_path_factory.getbasetemp(), content, **IDS, **dialect[1]) == rows[1:]


@pytest.mark.parametrize("header", ["", "a b"])
@pytest.mark.parametrize("count", [1, 3])
def test_numpys_spaces(tmp_path, header, count):
    X, path = np.arange(2.0 * count).reshape(-1, 2) + 0.5, tmp_path / "x.csv"
    np.savetxt(path, X, header=header)
    assert "delimiter=' '" in refusal(path).cause
    assert sw.read(path, delimiter="space").X.toarray().tolist() == X.tolist()
    np.savetxt(path, X, fmt="%8.2f")
    assert "runs of spaces" in refusal(path, delimiter=" ", missing=0).cause


def test_spaces_around_empty_cells(tmp_path):
    frame = pd.DataFrame({"a": [np.nan, 1], "b": [np.nan, 2], "c": [3, 4]})
    frame.to_csv(tmp_path / "x.csv", sep=" ", index=False)
    rows = sw.read(tmp_path / "x.csv", delimiter=" ", missing=9)
    assert rows.X.toarray().tolist() == [[9, 9, 3], [1, 2, 4]]


def test_athenas_text_files(tmp_path):
    path = saved(tmp_path, "3\x011.5\n\\N\x012\n", "x.csv")
    assert r"--delimiter '\x01'" in refusal(path).cause
    assert sw.read(path, delimiter=r"\x01", missing=9).X.toarray().tolist() == [[3, 1.5], [9, 2]]


@pytest.mark.parametrize(
    "options", [{"quote": "ab"}, {"escape": "\n"}, {"quote": ";", "delimiter": ";"}]
)
def test_marks_that_cannot_work(tmp_path, options):
    with pytest.raises(sw.SparsewireError, match=r"quote|escape"):
        sw.read(saved(tmp_path, "a\n1\n", "x.csv"), **options)
