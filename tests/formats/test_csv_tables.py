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
from sparsewire.core.reading import Reading
from sparsewire.core.table import concat_tables, has_gaps
from sparsewire.core.takes import Takes
from sparsewire.data.read import iter_file, iter_marked
from sparsewire.data.source import find_spans, open_source
from sparsewire.data.source.stored import dump_source, load_source
from sparsewire.formats.read_plan import Extent, Span
from sparsewire.formats.table import FORMATS
from support.reading import saved
from support.tables import read_span

TEXT, TABLE = Takes("text"), Takes("table")


def opened(folder, content, takes=TABLE, **options):
    source = open_source(saved(folder, content, "x.csv"), takes=takes, **options)
    return load_source(dump_source(source))


def table(folder, content, takes=TABLE, **options):
    source = opened(folder, content, takes, **options)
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
    takes = Takes("table", (*types, "n"), types | {"n": "number"}, missing_words={"land": ("NA",)})
    content = (
        b"junk,N,zip,land,note,at\n\xff,1,007,NA,null,2024-05-01\n,?,NA,,,2024-05-02T03:04:05\n"
    )
    assert table(tmp_path, content, takes).features.to_pydict() == {
        "zip": ["007", None],
        "land": ["NA", None],
        "note": ["null", ""],
        "at": [pd.Timestamp("2024-05-01"), pd.Timestamp("2024-05-02 03:04:05")],
        "n": [1.0, None],
    }


def test_dates_keep_their_zone(tmp_path):
    takes = Takes("table", ("at",), {"at": "timestamp"})
    found = table(tmp_path, "at\n2024-05-01 23:30:00+02:00\n", takes).features.to_pandas()
    assert found["at"].dt.hour.tolist() == [23]


def test_kept_columns_have_their_types_and_lose_nothing(tmp_path):
    content = "id,text,zip,n,land\n01,a,007,1,NA\n02,b,1,,\n"
    found = table(
        tmp_path, content, TEXT, id_column="id", text_column="text", keep=["zip", "n", "land"]
    )
    assert found.ids.tolist() == ["01", "02"]
    assert found.kept.to_pydict() == {"zip": ["007", "1"], "n": [1, None], "land": ["NA", None]}


def test_a_late_misfit_is_a_bad_row_with_its_id_and_kept_columns(tmp_path):
    good = "id,n,shop\n" + f"a,1,{'s' * 100}\n" * 12_000
    content = good + "b,1.5,t\nc,2,u,v\nd,3.0,w\n"
    takes, options = Takes("table", ("n",)), {"id_column": "id", "keep": "shop"}
    last = table(tmp_path, content, takes, **options)[-3:]
    assert (last.ids.tolist(), list(last.errors)) == (["b", "c", "d"], [0, 1])
    assert last.kept.column(0).to_pylist() == ["t", None, "w"]
    assert last.features.column(0).to_pylist() == [None, None, 3]
    source = opened(tmp_path, content, takes, **options)
    with pytest.raises(sw.DataError, match=r"record 12,000.*line 12,002, column 'n'"):
        list(iter_file(source, source.files[0]))


def test_types_are_settled_over_small_files_however_each_was_saved(tmp_path):
    saved(tmp_path, "a,b\n", "0.csv")
    saved(tmp_path, "a,b\n1,2\n", "1.csv")
    saved(tmp_path, "B ; A\n x ; 1,5\n", "2.csv")
    source = open_source(tmp_path, takes=TABLE)
    found = concat_tables([part for file in source.files for part in iter_file(source, file)])
    assert found.features.to_pydict() == {"a": [1.0, 1.5], "b": ["2", "x"]}


def test_without_a_header_the_columns_are_the_models(tmp_path):
    takes = Takes("table", ("plan", "age"), {"plan": "category"})
    found = table(tmp_path, "u1,basic,3\n", takes, header=0, id_column=0)
    assert found.features.to_pydict() == {"plan": ["basic"], "age": [3]}
    found = table(tmp_path, "3,x,007\n", takes, header=0, columns=[2, 0])
    assert found.features.to_pydict() == {"plan": ["007"], "age": [3]}
    with pytest.raises(sw.DataError, match="3 columns for the 2"):
        table(tmp_path, "u1,basic,3\n", takes, header=0)


def test_a_first_text_is_not_taken_for_a_header(tmp_path):
    with pytest.raises(sw.DataError, match="may be the header"):
        texts(tmp_path, "late goal\nrates rise\n")
    assert texts(tmp_path, "late goal\nrates rise\n", header=0) == ["late goal", "rates rise"]
    assert texts(tmp_path, "text\nrates rise\n") == ["rates rise"]
    assert len(table(tmp_path, "id,predicted_label\nd1,spam\n")) == 1


@pytest.mark.parametrize("kind", ["matrix", "table"])
@pytest.mark.parametrize(("first", "label"), [("spam", "spam"), ("1", 1)])
def test_a_job_is_not_refused_for_its_labels(tmp_path, kind, first, label):
    source = opened(tmp_path, f"a,b,y\n1,2,{first}\n4,5,\n", Takes(kind), label_column="y")
    (batch,) = iter_file(source, source.files[0])
    assert (len(batch), batch.labels.tolist()) == (2, [label, None])


def test_a_matrix_has_kept_columns_and_partitions_and_so_have_its_bad_rows(tmp_path):
    saved(tmp_path, "id,a,shop\nx,1,s\ny,?!,t\nz,3,u\n", "year=2024/0.csv")
    takes = Takes(columns=("year", "a"))
    source = open_source(tmp_path, takes=takes, id_column="id", keep=["shop", "year"])
    first, bad, _ = iter_marked(source, source.files[0])
    assert (first.X.tolist(), first.kept.to_pylist()) == (
        [[2024, 1]],
        [{"shop": "s", "year": 2024}],
    )
    assert (bad.sides.ids.tolist(), bad.sides.kept["shop"].to_pylist()) == (["y"], ["t"])
    source = open_source(tmp_path, id_column="id", columns=["a"])
    assert list(iter_marked(source, source.files[0]))[1].sides.ids.tolist() == ["y"]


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
    source = opened(tmp_path_factory.getbasetemp(), content, TEXT, text_column="text")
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


def test_the_last_span_keeps_lines_that_end_in_a_lone_cr(tmp_path):
    content = "text\na\nb\nc\rd"
    source = opened(tmp_path, content, TEXT)
    parts, tiled = read_spans(source, [Span(0, 6), Span(6, len(content))])
    assert tiled and concat_tables(parts).features["text"].to_pylist() == list("abcd")


def posted(body, takes, content_type="text/csv; header=present"):
    return FORMATS["csv"].decode_table(body, content_type, Reading(), takes)


PLANS = Takes("table", ("plan", "age"), {"plan": "category", "age": "number"})


def test_a_request_with_a_header_is_matched_by_name():
    found = posted(b"age,id,plan\r\n3,01,007\r\n,,\r\nx,03,pro\r\n", PLANS)
    assert found.features.to_pydict() == {"plan": ["007", None, "pro"], "age": [3.0, None, None]}
    assert (found.ids.tolist(), list(found.errors)) == (["01", "", "03"], [2])
    numbers = posted(b"b,a\n1,2\n", Takes(columns=("a", "b")), 'text/csv;Header="present"')
    assert numbers.features.to_pylist() == [{"a": 2.0, "b": 1.0}]


def test_a_request_without_a_header_goes_by_position():
    assert posted(b"007,3\n", PLANS, "text/csv").features.to_pylist() == [{"plan": "007", "age": 3}]
    assert posted(b'a\n"b, c"\n', TEXT, "text/csv").features.column(0).to_pylist() == ["a", "b, c"]
    for takes in (Takes(), TABLE, TEXT):
        assert posted(b"1,2\n", takes, "text/csv") is None
    for body, takes in ((b"age,plan\n3,pro\n", PLANS), (b"b, c\n", TEXT)):
        with pytest.raises(sw.DataError, match="header=present"):
            posted(body, takes, "text/csv")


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
        assert table(tmp_path, "n,a\n007,1\n", keep=keep).features["n"].to_pylist() == [7]


def test_long_integers_and_times_keep_their_last_digits(tmp_path):
    content = "n,at\n1234567890123456789,2024-05-01 10:00:00.1234567\n"
    found = table(tmp_path, content, Takes("table", types={"at": "timestamp"})).features
    assert found["n"].to_pylist() == [1234567890123456789]
    assert found.to_pandas()["at"].tolist() == [pd.Timestamp("2024-05-01 10:00:00.1234567")]
