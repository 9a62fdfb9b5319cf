"""CSV, JSON and JSON Lines bodies, against what the standard library writes."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import sparsewire as sw
from sparsewire.batch.reading import Reading
from sparsewire.formats.registry import FORMATS


def decode(body, format, width=None):
    body = body if isinstance(body, bytes) else body.encode()
    return FORMATS[format].decode(body, Reading(n_features=width))


def sparse_row(keys, values, shape=(3,), **more):
    tensor = {"keys": keys, "values": values, **({"shape": shape} if shape else {})}
    return json.dumps({"data": {"features": tensor}, **more})


@given(arrays(np.float64, array_shapes(min_dims=2, max_dims=2)))
def test_every_float_arrives_exactly(X):
    rows = X.tolist()
    for format, body in {
        "csv": "".join(",".join(map(repr, row)) + "\n" for row in rows),
        "json": json.dumps(rows),
        "jsonlines": "\n".join(json.dumps({"features": row}) for row in rows),
    }.items():
        np.testing.assert_array_equal(decode(body, format, X.shape[1]).X, X, strict=True)


@pytest.mark.parametrize(
    ("format", "body"),
    [
        ("csv", "1,0,2.5"),
        ("csv", "\ufeff1, 0 ,2.5\r\n\r\n"),
        ("csv", '"1","0","2.5"\n  \n'),
        ("json", "[1, 0, 2.5]"),
        ("json", '{"instances": [[1, 0, 2.5]]}'),
        ("json", '{"instances": [{"data": {"features": {"values": [1, 0, 2.5]}}}]}'),
        ("json", sparse_row([0, 2], [1, 2.5])),
        ("jsonlines", "\n[true, false, 2.5]\r\n\n"),
        ("jsonlines", sparse_row([2, 0, 2], [2, 1, 0.5])),
        ("jsonlines", sparse_row([0, 2], [1, 2.5], shape=None)),
    ],
)
def test_one_row_is_a_matrix(format, body):
    assert sw.decode(body.encode(), format, n_features=3).X.toarray().tolist() == [[1, 0, 2.5]]


@pytest.mark.parametrize("ids", [["007", "é\n"], [-(2**63), 2**63 - 1]])
def test_sparse_lines_keep_ids_empty_rows_and_explicit_zeros(ids):
    rows = decode(
        f"{sparse_row([], [], id=ids[0])}\n{sparse_row([1], [0], id=ids[1])}", "jsonlines"
    )
    assert rows.ids.tolist() == ids
    assert (rows.layout, rows.X.shape, rows.X.indptr.tolist()) == ("sparse", (2, 3), [0, 0, 1])
    assert rows.X.indices.dtype == np.int32


@pytest.mark.parametrize(
    ("format", "bad", "cause"),
    [
        ("csv", "1,2", "2 columns, but the model takes 3"),
        ("csv", "1,,3", "column 1 is empty"),
        ("csv", "1,2,secret", "column 2 is not a number"),
        ("csv", "1,2,1_0", "column 2 is not a number"),
        ("csv", '1,2,"3', "column 2 is not a number"),
        ("csv", "#1,2,3", "column 0 is not a number"),
        ("jsonlines", '{"secret', "not valid JSON"),
        ("jsonlines", "[" * 100_000 + "NaN", "not valid JSON"),
        ("jsonlines", '{"a": 1, "secret": 2}', "not a row"),
        ("jsonlines", sparse_row([0], ["secret"]), "not a number"),
        ("jsonlines", sparse_row([0], [None]), "not a number"),
        ("jsonlines", sparse_row([0.5], [1]), "column numbers"),
        ("jsonlines", sparse_row([0, 1], [1]), "2 keys but 1 values"),
        ("jsonlines", sparse_row([3], [1]), "column 3 is outside the 3"),
        ("jsonlines", sparse_row([-1], [1]), "column -1 is outside"),
        ("jsonlines", sparse_row([0], [1], [4]), "4 columns, but the model takes 3"),
        ("jsonlines", sparse_row([0], [1], [2**60]), "width from 1"),
        ("jsonlines", sparse_row([0], [1], id=1.5), "id must be"),
        ("jsonlines", sparse_row([0], [1], id=1), "ids are missing"),
        ("jsonlines", "[1, 2, 3]", "sparse and others dense"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_located_and_not_quoted(format, bad, cause):
    good = "1,2,3\n" if format == "csv" else sparse_row([0], [1]) + "\n"
    with pytest.raises(sw.DataError, match=cause) as caught:
        decode(f"{good}\n{good}{bad}\n{good}", format, 3)
    assert (caught.value.record, caught.value.offset) == (2, 2 * len(good) + 1)
    assert "secret" not in str(caught.value)


def test_a_blank_line_in_a_single_column_is_an_empty_cell():
    with pytest.raises(sw.DataError, match=r"record 1 .* is empty"):
        decode("1\n\n3\n", "csv", 1)


def test_the_width_is_never_taken_from_the_largest_key():
    with pytest.raises(sw.DataError, match="does not state its width"):
        decode(sparse_row([7], [1], shape=None), "jsonlines")


json_values = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["data", "features", "keys", "values", "shape", "id", "instances"]),
            inner,
        )
    ),
    max_leaves=8,
)


@given(
    json_values.map(json.dumps) | st.text('01,."\r\n\x00\x0c e-\ufeff'),
    st.sampled_from(["csv", "json", "jsonlines"]),
    st.sampled_from([None, 1, 2]),
)
def test_anything_decodes_or_raises_data_error(body, format, width):
    try:
        rows = decode(body, format, width)
    except sw.DataError:
        return
    assert len(rows.X.shape) == 2
    assert not len(rows) or width in (None, rows.X.shape[1])
