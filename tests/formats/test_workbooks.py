"""Workbooks as people save them. openpyxl writes them, and pandas reads them for comparison."""

import datetime as dt
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import sparsewire as sw
from sparsewire import storage
from sparsewire.batch.signature import Signature
from sparsewire.formats.workbook import package
from support.cli import invoke
from support.service import service  # noqa: F401
from support.tables import TEXT, as_frame, read_table

openpyxl = pytest.importorskip("openpyxl")
pytest.importorskip("fastexcel")

HEADER = ["key", "text", "city", "x", "n", "day", "flag"]
ROWS = [
    ["007", "red fox", "Oslo", 1.23456789012e-12, 1, dt.datetime(2024, 1, 2), True],
    ["010", "blue fox", "Rome", 0.123456789012345, None, dt.datetime(2024, 1, 3, 4, 5), False],
    [12, "red hen", "NA", "#DIV/0!", 3, None, True],
    [13, "hen", "Oslo", 4, "n/a", dt.datetime(2023, 12, 31), False],
]


@pytest.fixture
def save(tmp_path):
    def save(rows, name="a.xlsx", **others):
        book = openpyxl.Workbook()
        book.active.title = "Data"
        for title, cells in {"Data": rows, **others}.items():
            sheet = book[title] if title in book else book.create_sheet(title)
            for row in cells:
                sheet.append(row)
        book.save(tmp_path / name)
        return tmp_path / name

    return save


LAYOUTS = {
    "clean": [HEADER, *ROWS],
    "title": [["Sales, May"], [], ["Made by", "finance"], HEADER, *ROWS],
    "empty rows": [[], [], HEADER, [], *ROWS[:2], [], [None, " "], *ROWS[2:], [], [""]],
    "indented": [["Sales"], *([None, None, *row] for row in [HEADER, *ROWS])],
    "pandas' index": [[None, *HEADER], *([n, *row] for n, row in enumerate(ROWS))],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_what_pandas_reads_from_a_clean_sheet(save, layout):
    expected = pd.read_excel(save(LAYOUTS["clean"], "clean.xlsx")).drop(columns="key")
    table = read_table(save(LAYOUTS[layout], Empty=[]), id_column="key")
    expected["day"] = expected.day.astype("datetime64[us]")
    pd.testing.assert_frame_equal(as_frame(table), expected, check_exact=True)
    assert (table.ids.tolist(), table.errors) == (["007", "010", "12", "13"], {})


def test_kept_cells_are_not_changed_by_the_types_of_the_first_rows(save):
    last = {
        "whole": 2.5,
        "mixed": "see note",
        "code": "007",
        "version": "1.10",
        "long": "123456789012345678901",
    }
    rows = [["x", *last], *[[1] * 6] * 1500, [1, *last.values()]]
    kept = read_table(save(rows), columns=["x"], keep=list(last)).kept
    assert kept[1500:].to_pylist() == [last]
    assert kept[:1].to_pylist() == [dict.fromkeys(last, "1") | {"whole": 1.0}]


def test_text_that_looks_like_a_date_stays_text_and_a_time_gets_no_date(save):
    path = save([["x", "a", "b"], [1, "2024-01-02 00:00:00", dt.time(3, 4)]])
    kept = read_table(path, columns=["x"], keep=["a", "b"]).kept
    assert kept.to_pylist() == [{"a": "2024-01-02 00:00:00", "b": "03:04:00"}]


def test_a_duration_is_no_date_and_an_old_date_no_duration(save):
    spans = [dt.timedelta(hours=hours) for hours in (3, 25, 1452, -3, 9600.0005)]
    rows = [[None, 1, span, dt.datetime(1900, 1, 5)] for span in [*spans, None, "open"]]
    path = save([[], ["Hours"], [None, "x", "took", "born"], *rows])
    kept = read_table(path, columns=["x"], keep=["took", "born"]).kept.to_pydict()
    spelled = ["03:00:00", "25:00:00", "1452:00:00", "-03:00:00", "9600:00:01.800"]
    assert kept["took"][:5] == spelled and list(pd.to_timedelta(spelled)) == spans
    assert kept["took"][6] == "open" and kept["born"] == [dt.datetime(1900, 1, 5)] * 7


def test_files_agree_on_types_and_excel_s_lock_file_is_passed_over(save, tmp_path):
    save([["key", "x"], [1, 1]], "a.xlsx")
    save([["X", "Key"], [0.5, "007"]], "b.xlsx")
    (tmp_path / "~$a.xlsx").write_bytes(b"\x05Alice")
    rows = sw.read(tmp_path, id_column="key")
    assert (rows.ids.tolist(), rows.X.toarray().tolist()) == (["1", "007"], [[1], [0.5]])


def test_a_word_among_numbers_is_named_by_its_row(save):
    path = save([["Title"], ["a", "b"], [1, 2], [], [3, "tbd"], [5, 6]])
    with pytest.raises(sw.DataError, match="record 1: row 5 of the sheet: column 'b' is not a"):
        sw.read(path)
    table = read_table(path, Signature("table", ("a", "b"), {"b": "number"}))
    assert (list(table.errors), table.features["b"].to_pylist()) == ([1], [2, None, 6])


def test_a_row_of_errors_and_an_empty_text_keep_their_places(save):
    path = save([["a", "b"], [1, 2], ["#N/A", "#REF!"], [3, 4]])
    assert read_table(path).features["a"].to_pylist() == [1, None, 3]
    path = save([["text"], ["null"], [], [5], []])
    assert read_table(path, TEXT).features["text"].to_pylist() == ["null", "", "5"]


def test_marks_in_numbers_are_refused_and_not_ignored(save):
    with pytest.raises(ValueError, match="do not apply to a workbook"):
        sw.read(save([["a"], ["1.234"]]), thousands=".")


def test_totals_need_a_footer(save):
    path = save([["key", "x"], ["a", 1], ["b", 2], ["Total", 3], [], ["Source: us"]])
    with pytest.raises(sw.DataError, match=r"totals.*footer=3"):
        sw.read(path, id_column="key")
    assert sw.read(path, id_column="key", footer=3).ids.tolist() == ["a", "b"]


def test_several_sheets_need_a_choice(save):
    path = save([["a"], [1]], Other=[["b"], [2]])
    with pytest.raises(sw.DataError, match=r"several sheets have data: 'Data', 'Other'.*--sheet"):
        sw.read(path)
    assert [sw.read(path, sheet=sheet).X.sum() for sheet in ("other", 0, 1)] == [2, 1, 2]
    with pytest.raises(sw.DataError, match=r"no sheet 'May'\. The sheets are 'Data', 'Other'"):
        sw.read(path, sheet="May")
    assert "feature names  b" in invoke("inspect", path, "--sheet", "Other").output


def test_workbooks_beyond_the_limits_are_refused(save, monkeypatch):
    book = openpyxl.load_workbook(path := save([["a"], [1]]))
    book.active["XFD1048576"].number_format = "0.00"  # a style alone takes no memory
    book.save(path)
    assert len(sw.read(path)) == 1
    book.active["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(sw.DataError, match="as far as row 1,048,576 and column XFD"):
        sw.read(path)
    monkeypatch.setattr(package, "MAX_WORKBOOK_BYTES", 1 << 20)
    with zipfile.ZipFile(save([["a"], [1]]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/large.xml", bytes(2 << 20))
    with pytest.raises(sw.DataError, match="the limit for a workbook"):
        sw.read(path)
    with zipfile.ZipFile(path, "w") as archive:  # one long text, which many cells refer to
        archive.writestr("xl/workbook.xml", "")
        archive.writestr("xl/sharedStrings.xml", f"<si><t>{'x' * 30_000}</t></si>")
        archive.writestr("xl/sheet.xml", "<sheetData>" + '<c t="s"><v>0</v></c>' * 50)
    with pytest.raises(sw.DataError, match="the limit for a workbook"):
        sw.read(path)


def test_a_damaged_workbook_is_refused(save):
    data = (path := save([HEADER, *ROWS])).read_bytes()
    path.write_bytes(data[:-40])
    with pytest.raises(sw.DataError, match=r"a\.xlsx: this is not a workbook, or it is damaged"):
        sw.read(path)


def test_jobs_give_the_model_s_own_answers_here_and_on_sagemaker(save, service, tmp_path):  # noqa: F811
    frame = pd.read_excel(save(LAYOUTS["clean"], "clean.xlsx"))
    steps = (TfidfVectorizer(), "text"), (OneHotEncoder(), ["city"]), (SimpleImputer(), ["x", "n"])
    model = make_pipeline(make_column_transformer(*steps), LinearRegression()).fit(frame, range(4))
    storage.copy(path := save(LAYOUTS["title"]), uri := "s3://test-bucket/in/a.xlsx")
    for data, on in ((path, None), (uri, service.target())):
        found = sw.transform(model, data, on=on, id_column="key", keep="day")
        np.testing.assert_allclose(found.values, model.predict(frame), atol=1e-12)
        assert found.ids.tolist() == ["007", "010", "12", "13"]
        assert found.kept["day"].to_pylist() == [row[5] for row in ROWS]
    # The workers have no fastexcel, so they are sent rows and not the workbook.
    assert service.jobs[0]["TransformInput"]["ContentType"] == "application/x-parquet"
    with pytest.raises(ValueError, match="no reader of xlsx"):
        sw.convert(uri, "s3://test-bucket/out/", columns=["n"], on=service.target())
