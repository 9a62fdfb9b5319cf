from decimal import Decimal

import numpy as np
import pytest

import sparsewire as sw
from sparsewire.data.read import iter_rows
from sparsewire.data.source.source import open_source
from support.reading import marked, refusal, saved
from support.tables import TEXT, read_table, written


def spark_vectors(*vectors):
    """VectorUDT's storage type. A sparse vector is given as (size, indices, values)."""
    import pyarrow as pa

    kind = pa.struct(
        [
            pa.field("type", pa.int8(), nullable=False),
            ("size", pa.int32()),
            ("indices", pa.list_(pa.field("element", pa.int32(), nullable=False))),
            ("values", pa.list_(pa.field("element", pa.float64(), nullable=False))),
        ]
    )

    def cell(vector):
        if isinstance(vector, tuple):
            return dict(zip(["type", "size", "indices", "values"], (0, *vector), strict=True))
        return vector and {"type": 1, "values": vector}

    return pa.array(map(cell, vectors), kind)


def test_a_data_frame_comes_back_as_its_own_matrix(tmp_path):
    import pandas as pd

    numbers = pd.DataFrame({"a.x": np.float32([0.1, np.nan]), "b": np.int8([0, 2]), "c": True})
    frame = numbers.assign(id=["007", "é\n"], y=pd.Categorical(["u", "v"])).set_axis([9, 2])
    frame.to_parquet(tmp_path / "data", index=True)
    rows = sw.read(tmp_path / "data", id_column="ID", label_column="y")
    np.testing.assert_array_equal(rows.X.toarray(), numbers.to_numpy(np.float32), strict=True)
    assert (rows.ids.tolist(), rows.labels.tolist()) == (["007", "é\n"], ["u", "v"])
    assert (rows.feature_names.tolist(), rows.layout) == (["a.x", "b", "c"], "dense")


def test_nulls_are_nan_unless_told_otherwise(tmp_path):
    columns = {"a": [1, None], "b": [None, True], "c": [Decimal("0.1"), Decimal("1234.5678")]}
    path = written(tmp_path, columns | {"id": [2**60 + 1, 2]})
    rows = sw.read(path, id_column="id")
    np.testing.assert_array_equal(rows.X.toarray(), [[1, np.nan, 0.1], [np.nan, 1, 1234.5678]])
    assert rows.ids.tolist() == [2**60 + 1, 2]
    assert sw.read(path, columns=["b", "a"], missing=-1).X.toarray().tolist() == [[-1, 1], [1, -1]]


def test_columns_are_matched_by_name_across_files(tmp_path):
    written(tmp_path, {"a": [1], "b": [2]}, "part-2")
    written(tmp_path, {"B": [4], "a": [3]}, "part-10")
    assert sw.read(tmp_path).X.toarray().tolist() == [[1, 2], [3, 4]]


def test_spark_vectors(tmp_path):
    vectors = spark_vectors((3, [2, 0], [5.0, 6]), [7.0, 0, 8], (3, [], []), (3, [1], [9.0]))
    path = written(tmp_path, {"features": vectors, "label": [1.0, 0, 1, 0], "note": list("abcd")})
    rows = sw.read(path, features_column="features", label_column="label")
    assert rows.X.toarray().tolist() == [[6, 0, 5], [7, 0, 8], [0, 0, 0], [0, 9, 0]]
    assert (rows.X.indices.dtype, rows.X.has_canonical_format) == (np.int32, True)
    assert (rows.labels.tolist(), rows.feature_names) == ([1, 0, 1, 0], None)
    assert "features_column='features'" in refusal(path).cause


@pytest.mark.parametrize(
    ("vector", "cause"),
    [
        ((2, [2], [1.0]), "index 2 is outside"),
        ((2, [-1], [1.0]), "index -1 is outside"),
        ((2, [0, 1], [1.0]), "differ in length"),
        ((5, [0], [1.0]), "5 columns, but 2"),
        ([1.0], "1 columns, but 2"),
        (None, "is null"),
    ],
)
def test_a_bad_vector_is_placed_and_can_be_marked(tmp_path, vector, cause):
    good = (2, [1], [3.0])
    path = written(tmp_path, {"v": spark_vectors(*[good] * 4, vector, good)}, row_group_size=3)
    error = refusal(path, features_column="v")
    assert error.record == 4 and cause in error.cause
    rows = marked(path, features_column="v", n_features=2)
    assert (rows.pop(4).record, rows) == (4, [[0, 3]] * 5)


def test_several_vector_columns_make_one_row(tmp_path):
    words = spark_vectors((3, [2], [5.0]), (3, [], []))
    path = written(tmp_path, {"words": words, "sizes": [[1.0, 0], [2, 3]]})
    rows = sw.read(path, features_column=["sizes", "words"])
    assert rows.X.toarray().tolist() == [[1, 0, 0, 0, 5], [2, 3, 0, 0, 0]]
    assert (
        "5 columns, but 4" in refusal(path, features_column=["sizes", "words"], n_features=4).cause
    )


def test_lists_of_numbers(tmp_path):
    rows = sw.read(written(tmp_path, {"v": [[1.0, 0], [2, 3]]}), features_column="v")
    assert (rows.X.toarray().tolist(), rows.layout) == ([[1, 0], [2, 3]], "dense")


def test_text(tmp_path):
    path = written(tmp_path, {"t": ["a b", ""], "k": [1, 2], "f": [0.5, None]})
    table = read_table(path, TEXT, text_column="t", id_column="k")
    assert (table.features["t"].to_pylist(), table.ids.tolist()) == (["a b", ""], [1, 2])
    assert "these are not: 't'" in refusal(path).cause
    assert "'f' holds double, not text or" in refusal(path, columns=["k"], id_column="f").cause
    with pytest.raises(sw.DataError, match="'k' holds int64, not text"):
        open_source(path, signature=TEXT, text_column="k")
    with pytest.raises(sw.DataError, match="takes numbers, not text"):
        open_source(path, text_column="t")


def test_one_large_row_group_is_streamed(tmp_path):
    column = np.arange(50_000.0)
    path = written(tmp_path, {f"c{n}": column for n in range(40)})
    parts = [rows.X[:, -1] for rows in iter_rows(open_source(path))]
    assert len(parts) > 1
    np.testing.assert_array_equal(np.concatenate(parts), column)


def test_damage(tmp_path):
    content = written(tmp_path, {"a": np.arange(1000.0)}, write_page_checksum=True).read_bytes()
    for damaged in (content[:-20], content[:2000] + b"\xff" * 8 + content[2008:]):
        assert "damaged" in refusal(saved(tmp_path, damaged)).cause
