"""A text/csv request, against the same lines in a file and against Python's float."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsewire as sw
from sparsewire.batch.reading import Reading
from sparsewire.formats.registry import FORMATS

CSV = FORMATS["csv"]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("TRUE", 1),
        ("false", 0),
        ("\N{MINUS SIGN}2.5", -2.5),
        (' "3" ', 3),
        ('" 3e1 "', 30),
        ("\t4 ", 4),
        ("\N{NO-BREAK SPACE}5", 5),
        ("", 9),
        ("NA", 9),
        (r"\N", 9),
    ],
)
def test_a_request_takes_the_cells_that_a_file_takes(tmp_path, cell, value):
    body = f"1,7,2\n1,{cell},2\n".encode()
    (tmp_path / "x.csv").write_bytes(body)
    expected = [[1, 7, 2], [1, value, 2]]
    assert sw.read(tmp_path / "x.csv", missing=9, header=0).X.toarray().tolist() == expected
    assert CSV.decode(body, Reading(n_features=3, missing=9)).X.tolist() == expected


def as_float(cell):
    cell = cell.strip()
    try:
        return float(cell[1:-1] if cell[:1] == cell[-1:] == '"' else cell)
    except ValueError:
        return None


CELLS = st.lists(st.sampled_from(["1", "25", ".", "e", "-", '"', " ", "\t", "inf"]), max_size=5)


@given(CELLS.map("".join), st.sampled_from(["\n", "\r\n", "\r", ""]))
def test_a_cell_is_what_float_makes_of_it_or_an_error(cell, end):
    body, value = f"{cell},{cell}{end}".encode(), as_float(cell)
    if value is None:
        with pytest.raises(sw.DataError):
            CSV.decode(body, Reading())
    else:
        assert CSV.decode(body, Reading()).X.tolist() == [[value, value]]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("lines", [["1,2", ",", "3,4"], ["1", "", "3"], ["", "1"], ["1", " "]])
def test_a_line_of_empty_cells_is_never_passed_over(lines, end):
    body, width = "".join(line + end for line in lines).encode(), lines[0].count(",") + 1
    with pytest.raises(sw.DataError, match=r"is empty.*SPARSEWIRE_MISSING"):
        CSV.decode(body, Reading(n_features=width))
    X = CSV.decode(body, Reading(n_features=width, missing=np.nan)).X
    assert np.isnan(X).all(axis=1).tolist() == [not line.strip(", ") for line in lines]


@pytest.mark.parametrize("first", ["a,b", ",a", "true,a", '"a","b"'])
def test_a_header_is_refused(first):
    with pytest.raises(sw.DataError, match="is a header"):
        CSV.infer_request(f"{first}\n1,2\n".encode(), Reading())


@pytest.mark.parametrize("first", ["true,false", "NA,", "1,a"])
def test_a_first_row_is_not_taken_for_a_header(first):
    assert CSV.infer_request(f"{first}\n1,2\n".encode(), Reading()) == Reading()
