"""CSV as a Table, against pandas.read_csv; and in spans, against the whole file."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sparsewire as sw
from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import concat_tables, has_gaps
from sparsewire.data.read import iter_file
from sparsewire.data.source.source import find_spans, iter_chunks, open_source
from sparsewire.data.source.stored import dump_source, load_source
from sparsewire.formats.read_plan import Extent, Span
from sparsewire.formats.registry import FORMATS
from support.reading import saved
from support.tables import iter_marked, read_span, read_table

TEXT, TABLE = Signature("text"), Signature("table")


def opened(folder, content, signature=TABLE, **options):
    source = open_source(saved(folder, content, "x.csv"), signature=signature, **options)
    return load_source(dump_source(source))


def table(folder, content, signature=TABLE, **options):
    source = opened(folder, content, signature, **options)
    return concat_tables(list(iter_marked(source, source.files[0])))


def texts(folder, content, **options):
    return table(folder, content, TEXT, **options).features.column(0).to_pylist()


MIXED = (
    "n,gap,x,flag,word,code\n"
    '1,5,1.5,True,basic,007\n-2,,1e3,False,"a, ""b""\nc",12\n3,NA,nan,True,NA,3\n4,7,2,false,?,4\n'
)


@pytest.mark.parametrize("by_cell", [False, True])
def test_columns_are_as_pandas_reads_them(tmp_path, by_cell):
    found = table(tmp_path, MIXED.replace("\n3,", "\n \n3," if by_cell else "\n3,"))
    pd.testing.assert_frame_equal(
        found.features.to_pandas().fillna(np.nan), pd.read_csv(io.StringIO(MIXED))
    )
    assert [has_gaps(field) for field in found.features.schema][:2] == [False, True]


def test_the_model_tells_the_types_and_only_its_columns_are_read(tmp_path):
    types = {"zip": "category", "land": "category", "note": "text", "at": "timestamp"}
    signature = Signature(
        "table", (*types, "n"), types | {"n": "number"}, missing_words={"land": ("NA",)}
    )
    content = (
        b"junk,N,zip,land,note,at\n\xff,1,007,NA,null,2024-05-01\n,?,NA,,,2024-05-02T03:04:05\n"
    )
    assert table(tmp_path, content, signature).features.to_pydict() == {
        "zip": ["007", None],
        "land": ["NA", None],
        "note": ["null", ""],
        "at": [pd.Timestamp("2024-05-01"), pd.Timestamp("2024-05-02 03:04:05")],
        "n": [1.0, None],
    }


def test_dates_keep_their_zone(tmp_path):
    signature = Signature("table", ("at",), {"at": "timestamp"})
    found = table(tmp_path, "at\n2024-05-01 23:30:00+02:00\n", signature).features.to_pandas()
    assert found["at"].dt.hour.tolist() == [23]


def test_kept_columns_are_the_cells_own_text(tmp_path):
    content = "id,text,zip,n,land\n01,a,007,1.10,NA\n02,b,1,,\n"
    found = table(
        tmp_path, content, TEXT, id_column="id", text_column="text", keep=["zip", "n", "land"]
    )
    assert found.ids.tolist() == ["01", "02"]
    assert found.kept.to_pydict() == {
        "zip": ["007", "1"],
        "n": ["1.10", None],
        "land": ["NA", None],
    }


def test_a_late_misfit_is_a_bad_row_with_its_id_and_kept_columns(tmp_path):
    good = "id,n,shop\n" + f"a,1,{'s' * 100}\n" * 12_000
    content = good + "b,x,t\nc,2,u,v\nd,3.0,w\n"
    signature = Signature("table", ("n",), {"n": "number"})
    options = {"id_column": "id", "keep": "shop"}
    last = table(tmp_path, content, signature, **options)[-3:]
    assert (last.ids.tolist(), list(last.errors)) == (["b", "c", "d"], [0, 1])
    assert last.kept.column(0).to_pylist() == ["t", None, "w"]
    assert last.features.column(0).to_pylist() == [None, None, 3]
    source = opened(tmp_path, content, signature, **options)
    with pytest.raises(sw.DataError, match=r"record 12,000.*line 12,002, column 'n'"):
        list(iter_file(source, source.files[0]))


def test_types_are_settled_over_small_files_however_each_was_saved(tmp_path):
    saved(tmp_path, "a,b\n", "0.csv")
    saved(tmp_path, "a,b\n1,2\n", "1.csv")
    saved(tmp_path, "B ; A\n x ; 1,5\n", "2.csv")
    source = open_source(tmp_path, signature=TABLE)
    found = concat_tables([part for file in source.files for part in iter_file(source, file)])
    assert found.features.to_pydict() == {"a": [1.0, 1.5], "b": ["2", "x"]}


def test_without_a_header_the_columns_are_the_models(tmp_path):
    signature = Signature("table", ("plan", "age"), {"plan": "category"})
    found = table(tmp_path, "u1,basic,3\n", signature, header=0, id_column=0)
    assert found.features.to_pydict() == {"plan": ["basic"], "age": [3]}
    found = table(tmp_path, "3,x,007\n", signature, header=0, columns=[2, 0])
    assert found.features.to_pydict() == {"plan": ["007"], "age": [3]}
    with pytest.raises(sw.DataError, match="3 columns for the 2"):
        table(tmp_path, "u1,basic,3\n", signature, header=0)


def test_a_first_text_is_not_taken_for_a_header(tmp_path):
    with pytest.raises(sw.DataError, match="may be the header"):
        texts(tmp_path, "late goal\nrates rise\n")
    assert texts(tmp_path, "late goal\nrates rise\n", header=0) == ["late goal", "rates rise"]
    assert texts(tmp_path, "text\nrates rise\n") == ["rates rise"]
    assert len(table(tmp_path, "id,predicted_label\nd1,spam\n")) == 1


@pytest.mark.parametrize("kind", ["matrix", "table"])
@pytest.mark.parametrize(("first", "label"), [("spam", "spam"), ("1", 1)])
def test_a_job_is_not_refused_for_its_labels(tmp_path, kind, first, label):
    source = opened(tmp_path, f"a,b,y\n1,2,{first}\n4,5,\n", Signature(kind), label_column="y")
    (batch,) = iter_file(source, source.files[0])
    assert (len(batch), batch.labels.tolist()) == (2, [label, None])


def test_a_matrix_has_kept_columns_and_partitions_and_so_have_its_bad_rows(tmp_path):
    saved(tmp_path, "id,a,shop\nx,1,s\ny,?!,t\nz,3,u\n", "year=2024/0.csv")
    signature = Signature(columns=("year", "a"))
    source = open_source(tmp_path, signature=signature, id_column="id", keep=["shop", "year"])
    (rows,) = iter_marked(source, source.files[0])
    assert (rows[0].X.tolist(), rows[0].kept.to_pylist()) == (
        [[2024, 1]],
        [{"shop": "s", "year": 2024}],
    )
    assert list(rows.errors) == [1]
    assert (rows.ids.tolist(), rows.kept["shop"].to_pylist()) == (list("xyz"), list("stu"))
    source = open_source(tmp_path, id_column="id", columns=["a"])
    assert next(iter_marked(source, source.files[0])).ids.tolist() == list("xyz")


def read_spans(source, spans):
    """The rows of each span, and whether each began where the one before it ended."""
    parts, end, tiled = [], 0, True
    for span in spans:
        extent = Extent()
        try:
            parts += read_span(source, span, extent)
        except sw.DataError:
            assert extent.start != end or not tiled
        tiled, end = tiled and extent.start == end, extent.stop
    return parts, tiled and end == source.files[0].size


CELLS = st.text(st.sampled_from([*'ab,"\n\n ']), max_size=6)


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5), st.integers(1, 2), st.data())
def test_spans_that_tile_give_the_rows_of_the_whole(tmp_path_factory, rows, width, data):
    buffer = io.StringIO()
    for row in [("text", "other"), *rows, ("end", "")]:
        if any(row[:width]):
            csv.writer(buffer, lineterminator="\n").writerow(row[:width])
        else:
            buffer.write("," * (width - 1) + "\n")
    content = buffer.getvalue() + "\n" * 3
    source = opened(tmp_path_factory.getbasetemp(), content, TEXT, text_column="text", quote='"')
    cuts = sorted(data.draw(st.sets(st.integers(1, len(content) - 1), min_size=1, max_size=3)))
    parts, tiled = read_spans(source, map(Span, [0, *cuts], [*cuts, len(content)]))
    if tiled:
        assert concat_tables(parts).features["text"].to_pylist() == [*(a for a, _ in rows), "end"]


def test_a_file_with_cells_of_several_lines_is_cut(tmp_path):
    reviews = [
        f'Review {n}\n\nIt is "good", really,\nand cheap\n'[: 20 + n % 30] for n in range(300)
    ]
    content = pd.DataFrame({"n": range(300), "text": reviews}).to_csv(index=False)
    source = opened(tmp_path, content, TEXT, text_column="text")
    (spans,) = find_spans(source, 200)
    parts, tiled = read_spans(source, spans)
    assert len(spans) > 50 and tiled
    assert concat_tables(parts).features["text"].to_pylist() == reviews


def test_a_cut_inside_a_long_cell_shows_in_the_extents(tmp_path):
    long = "7,like a row\n" * 20_000
    content = "n,text\n" + "1,a\n" * 20 + f'2,"{long}"\n3,c\n'
    source = opened(tmp_path, content, TEXT, text_column="text")
    extent = Extent()
    found = concat_tables(read_span(source, Span(0, 200), extent))
    assert (found.features["text"][-1].as_py(), extent.stop) == (long, len(content) - 4)
    assert not read_spans(source, [Span(0, 200), Span(200, len(content))])[1]


# Read from the second row on, the quote after 32 looks like the end of a cell.
AWKWARD = 'n,text\n1,"a\nb"\n2,good\n\n3\n4,a tv of 32"\n5,"c\n6,d"\r7,e\n8,f\n'


def test_a_span_that_starts_where_another_stopped_is_read_from_there(tmp_path):
    source = opened(tmp_path, AWKWARD, TEXT, text_column="text", quote='"')
    whole = concat_tables(read_span(source, None))
    assert len(whole) == 7
    for cut in range(1, len(AWKWARD)):
        first = read_span(source, Span(0, cut), before := Extent())
        second = read_span(source, Span(before.stop, len(AWKWARD)), after := Extent())
        assert (after.start, after.stop) == (before.stop, len(AWKWARD))
        joined = concat_tables(first + second)
        assert (joined.features, joined.errors) == (whole.features, whole.errors)


def test_a_span_reads_on_to_the_end_of_a_cell_longer_than_a_chunk(tmp_path):
    long = "a line\n" * 700_000
    content = "n,text\n" + "1,a\n" * 20 + f'2,"{long}"\n3,c\n'
    source = opened(tmp_path, content, TEXT, text_column="text")
    found = concat_tables(read_span(source, Span(0, 100), extent := Extent()))
    assert found.features["text"][-1].as_py() == long and extent.stop == len(content) - 4


def test_chunks_are_the_same_each_time_and_are_cut_by_records(tmp_path, monkeypatch):
    monkeypatch.setattr("sparsewire.formats.csv.reader.CHUNK_BYTES", 50)
    monkeypatch.setattr("sparsewire.formats.csv.reader.BYTES_PER_COLUMN", 1)
    records = ['1,"a\nb"\n', "\n", "2,c\r\n", "3\n", '4,"d,""e"""\n'] * 10
    source = opened(tmp_path, "n,text\n" + "".join(records), TEXT, text_column="text")
    chunks, again = (list(iter_chunks(source, source.files[0])) for _ in range(2))
    assert len(chunks) > 3 and [one.data for one in chunks] == [one.data for one in again]
    with monkeypatch.context() as patch:  # counting and cutting parse no cells
        patch.delattr("sparsewire.formats.csv.syntax.Syntax.split")
        patch.delattr("sparsewire.formats.csv.tables.parse_columns")
        singles = [one.cut(n, n + 1) for one in chunks for n in range(one.count_records())]
    assert [one.data.decode() for one in singles] == records
    found = concat_tables([one() for one in singles])
    assert found.features["text"].to_pylist() == ["a\nb", "c", None, 'd,"e"'] * 10


def test_the_last_span_keeps_lines_that_end_in_a_lone_cr(tmp_path):
    content = "text\na\nb\nc\rd"
    source = opened(tmp_path, content, TEXT)
    parts, tiled = read_spans(source, [Span(0, 6), Span(6, len(content))])
    assert tiled and concat_tables(parts).features["text"].to_pylist() == list("abcd")


def posted(body, signature, content_type="text/csv; header=present"):
    return FORMATS["csv"].decode_table(body, content_type, Reading(), signature)


PLANS = Signature("table", ("plan", "age"), {"plan": "category", "age": "number"})


def test_a_request_with_a_header_is_matched_by_name():
    found = posted(b"age,id,plan\r\n3,01,007\r\n,,\r\nx,03,pro\r\n", PLANS)
    assert found.features.to_pydict() == {"plan": ["007", None, "pro"], "age": [3.0, None, None]}
    assert (found.ids.tolist(), list(found.errors)) == (["01", "", "03"], [2])
    numbers = posted(b"b,a\n1,2\n", Signature(columns=("a", "b")), 'text/csv;Header="present"')
    assert numbers.features.to_pylist() == [{"a": 2.0, "b": 1.0}]


@pytest.mark.parametrize("kind", ["matrix", "table"])
def test_a_row_that_is_posted_as_a_header_reaches_no_cause(kind):
    body = b"ann@example.com,b\n" + b"1,2\n" * 20_000 + b"x,3\n"
    (cause,) = posted(body, Signature(kind)).errors.values()
    assert "column 1" in cause and "ann@" not in cause
    with pytest.raises(sw.DataError, match="no column 'key'") as caught:
        FORMATS["csv"].decode_table(
            body, "text/csv; header=present", Reading(id_column="key"), Signature(kind)
        )
    assert "ann@" not in str(caught.value)


def test_a_jobs_refusal_of_a_column_of_text_quotes_no_cell(tmp_path):
    with pytest.raises(sw.DataError, match="these hold text: 'a'") as caught:
        opened(tmp_path, "a,b\nann@example.com,1\n", Signature(columns=("a", "b")))
    assert "ann@" not in str(caught.value)


def test_a_request_without_a_header_goes_by_position():
    assert posted(b"007,3\n", PLANS, "text/csv").features.to_pylist() == [{"plan": "007", "age": 3}]
    assert posted(b'a\n"b, c"\n', TEXT, "text/csv").features.column(0).to_pylist() == ["a", "b, c"]
    for signature in (Signature(), TABLE, TEXT):
        assert posted(b"1,2\n", signature, "text/csv") is None
    for body, signature in ((b"age,plan\n3,pro\n", PLANS), (b"b, c\n", TEXT)):
        with pytest.raises(sw.DataError, match="header=present"):
            posted(body, signature, "text/csv")


def test_a_request_that_is_part_of_a_file_keeps_its_last_blank_lines():
    assert posted(b"a\n\nb\n\n", TEXT, "text/csv").features.column(0).to_pylist() == [
        "a",
        "",
        "b",
        "",
    ]
    assert len(posted(b"text\na\n\nb\n\n", TEXT)) == 3


def test_a_file_without_a_header_may_hold_the_columns_that_the_model_drops(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((4, 3)), columns=list("abc"))
    scale = make_column_transformer((StandardScaler(), ["c", "a"]))
    model = make_pipeline(scale, LinearRegression()).fit(frame, [1, 2, 3, 5])
    frame.to_csv(tmp_path / "x.csv", header=False, index=False)
    np.testing.assert_allclose(sw.transform(model, tmp_path / "x.csv").scores, model.predict(frame))


def test_quotes_after_padding_are_not_part_of_a_cell(tmp_path):
    content = 'id, n, word\nx, "1", "a"\ny, 2, b\n'
    expected = pd.read_csv(io.StringIO(content), skipinitialspace=True)
    assert table(tmp_path, content).features.to_pydict() == expected.to_dict("list")


def test_to_keep_a_column_does_not_change_it_for_the_model(tmp_path):
    for keep in (None, "n"):
        found = table(tmp_path, "n,a\n007,1\n", keep=keep)
        assert found.features["n"].to_pylist() == [7]
    assert found.kept["n"].to_pylist() == ["007"]


ODD_CELLS = {
    "n": ["1.5", "02134", "", "1e3", "NA", "-7"],
    "gap": ["3.5", "4", "NA"],
    "at": ["2024/01/31", "31 Jan 2024", "04/03/2024", "2024-02-30", ""],
    "price": ["1.10", "1,234.50", "free", "3"],
    "zip": ["02134", "AB1 2CD", "1.10", "NA", "True"],
}


@pytest.mark.parametrize("seed", range(12))
def test_a_row_is_read_the_same_at_the_top_at_the_end_and_in_a_later_file(
    tmp_path, monkeypatch, seed
):
    for name in ("CHUNK_BYTES", "TYPE_SAMPLE_BYTES", "SAMPLE_BYTES"):
        monkeypatch.setattr(f"sparsewire.formats.csv.reader.{name}", 4000)
    rng = np.random.default_rng(seed)
    rows = [[f"r{n}", n, "", "2024-05-01", 10, 94110] for n in range(600)]
    odd = ["odd", *(rng.choice(cells) for cells in ODD_CELLS.values())]
    signature = Signature(
        "table", ("n", "gap", "at", "price"), {"at": "timestamp", "price": "number"}
    )

    def read(name, *files):
        for number, part in enumerate(files):
            content = pd.DataFrame(part, columns=["id", *ODD_CELLS]).to_csv(index=False)
            saved(tmp_path, content, f"{name}/{number}.csv")
        options = {"id_column": "id", "keep": ["zip", "price", "n"]}
        source = open_source(tmp_path / name, signature=signature, **options)
        return {
            key: (cells, kept, part.errors.get(row))
            for file in source.files
            for part in iter_marked(source, file)
            for row, (key, cells, kept) in enumerate(
                zip(part.ids, part.features.to_pylist(), part.kept.to_pylist(), strict=True)
            )
        }

    top = read("top", [odd, *rows])
    assert top["odd"][1] == {"zip": odd[5], "price": odd[4], "n": odd[1] or None}
    assert top == read("end", [*rows, odd]) == read("later", rows, [odd])


@pytest.mark.parametrize(
    ("head", "late"), [("1", "AB1"), ("1", "0x1F"), ("1", "9" * 30), ("True", "1")]
)
def test_a_late_cell_of_another_kind_is_refused_and_not_changed(tmp_path, head, late):
    """Not marked: at the top, it would have changed what the model gets in every other row."""
    with pytest.raises(sw.DataError, match=r"line 252.*top of the first file"):
        table(tmp_path, "n,pad\n" + f"{head},{'.' * 5000}\n" * 250 + f"{late},.\n")


@pytest.mark.parametrize("signature", [None, TABLE])
def test_a_late_comma_that_may_group_thousands_is_asked_about(tmp_path, signature):
    def read(late, **options):
        path = saved(tmp_path, "a;b\n" + "1000;2000\n" * 8000 + late, "x.csv")
        if signature:
            return read_table(path, signature, **options).features["a"][8000].as_py()
        return sw.read(path, **options).X[8000, 0]

    with pytest.raises(sw.DataError, match=r"'a'.*decimal=.*thousands="):
        read("1,234;2\n")
    assert read("1,234;2\n", thousands=",") == 1234
    assert read("1,234;2\n", decimal=",") == read("1,234;2\n3;0,5\n") == 1.234


DATES = Signature("table", ("at",), {"at": "timestamp"})
PLAIN_DATES = [
    "2024/01/31",
    "31 Jan 2024",
    "January 31st, 2024",
    "31-JAN-2024",
    "2024.1.31",
    "20240131",
]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_dates_are_read_if_they_are_plain_or_their_format_is_given(tmp_path, suffix):
    cells = [*PLAIN_DATES, "Jan 31, 2024 1:05 PM", "31/01/2024", "04/03/2024", "2024/31/01", "now"]
    frame, path = pd.DataFrame({"at": cells}), tmp_path / f"x.{suffix}"
    frame.to_csv(path, index=False) if suffix == "csv" else frame.to_json(
        path, orient="records", lines=True
    )
    day = pd.Timestamp("2024-01-31")
    plain = [day] * len(PLAIN_DATES) + [pd.Timestamp("2024-01-31 13:05")]
    found = read_table(path, DATES)
    assert found.features["at"].to_pylist() == plain + [None] * 4
    assert len(found.errors) == 4 and all(
        "date_format=" in cause for cause in found.errors.values()
    )
    found = read_table(path, DATES, date_format="%d/%m/%Y").features["at"].to_pylist()
    assert found == [*plain, day, pd.Timestamp("2024-03-04"), None, None]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_late_time_is_not_moved_to_the_offset_of_the_first_rows(tmp_path, suffix):
    def read(name, *files):
        for number, cell in enumerate(files):
            line = f"at\n{cell}\n" if suffix == "csv" else f'{{"at": "{cell}"}}\n'
            saved(tmp_path, line, f"{name}/{number}.{suffix}")
        source = open_source(tmp_path / name / f"0.{suffix}", signature=DATES)
        last = open_source(tmp_path / name, signature=DATES).files[-1]
        return next(iter_marked(source, last)).features["at"].to_pandas().dt.hour.tolist()

    assert read("same", "2024-01-01T09:00:00+01:00", "2024-01-02 10:00+0100") == [10]
    with pytest.raises(sw.DataError, match="another UTC offset"):
        read("other", "2024-01-01T09:00:00+01:00", "2024-07-01T10:00:00+02:00")


def test_a_format_comes_before_iso_and_zones_are_not_made_up(tmp_path):
    found = table(tmp_path, "at\n2024-03-04\n", DATES, date_format="%Y-%d-%m")
    assert found.features["at"].to_pylist() == [pd.Timestamp("2024-04-03")]
    found = table(tmp_path, "at\n2024-03-04 10:00:00 UTC\n2024-03-04 10:00:00\n", DATES)
    assert found.features["at"].to_pylist() == [pd.Timestamp("2024-03-04 10:00Z"), None]


def test_thousands_in_a_table(tmp_path):
    content, signature = (
        'n,m\n"1,234.50","2,000"\n"1,2",3\n',
        Signature("table", types={"n": "number"}),
    )
    assert "thousands=" in table(tmp_path, content, signature, decimal=".").errors[0]
    found = table(tmp_path, content, signature, thousands=",", keep="n")
    assert found.features.to_pydict() == {"n": [1234.5, None], "m": [2000, 3]}
    assert (list(found.errors), found.kept["n"][0].as_py()) == ([1], "1,234.50")


@pytest.mark.parametrize("signature", [PLANS, TEXT, TABLE, Signature(columns=("a", "b"))])
def test_a_row_that_is_posted_as_a_header_is_not_quoted(signature):
    with pytest.raises(sw.DataError) as caught:
        posted(b"secret,secret,4111\nx,y,1\n", signature)
    assert "secret" not in str(caught.value) and "4111" not in str(caught.value)


def test_long_integers_and_times_keep_their_last_digits(tmp_path):
    content = "n,at\n1234567890123456789,2024-05-01 10:00:00.1234567\n"
    found = table(tmp_path, content, Signature("table", types={"at": "timestamp"})).features
    assert found["n"].to_pylist() == [1234567890123456789]
    assert found.to_pandas()["at"].tolist() == [pd.Timestamp("2024-05-01 10:00:00.1234567")]
