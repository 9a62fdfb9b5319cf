import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsewire import DataError, ragged, tfrecord
from sparsewire.ragged import Ragged
from sparsewire.training.ragged import parsing

SCHEMA = "sparsewire/ragged"
LEAVES = [st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.binary(), st.text()]


@st.composite
def nested_lists(draw):
    lists = draw(st.sampled_from(LEAVES))
    for _ in range(draw(st.integers(1, 4))):
        lists = st.lists(lists, max_size=3)
    return draw(st.lists(lists, min_size=1, max_size=4))


@settings(deadline=None, max_examples=150, derandomize=True, database=None)
@given(nested_lists())
def test_any_nested_lists_come_back(tmp_path_factory, rows):
    uri = tmp_path_factory.getbasetemp() / "lists.tfrecord"
    column = Ragged.from_lists(rows)
    ragged.write(uri, {"a": column}, overwrite=True)
    back = ragged.read(uri)["a"]
    assert back == column and back.dtype == column.dtype
    assert back.to_lists() == rows


def test_rows_of_two_shapes_as_one_tensor(root):
    rng = np.random.default_rng(0)
    rows = [rng.random((size, 1), np.float32) for size in [3] * 10 + [4] * 10]
    written = ragged.write(f"{root}/a@3.gz", {"x": Ragged.from_lists(rows), "y": np.arange(20)})
    assert [len(list(tfrecord.Reader(uri))) for uri in written] == [7, 7, 6]
    back = ragged.read(f"{root}/a@3.gz")
    assert (back["x"].shape, back["x"].dtype) == ((20, None, 1), np.float32)
    assert back["x"].to_lists() == [row.tolist() for row in rows]
    assert back["y"].tolist() == list(range(20))
    with pytest.raises(FileExistsError):
        ragged.write(f"{root}/a@3.gz", back)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "u4", "u8", ">i4", "f2", "f4", "f8", ">f8"])
def test_dtypes_and_inner_shapes(tmp_path, dtype):
    values = (np.arange(24).reshape(4, 3, 2) / 3).astype(dtype)
    column = Ragged(values, [[0, 2, 2, 3, 3], [0, 1, 1, 4]])
    ragged.write(tmp_path / "a", {"ragged": column, "dense": values})
    back = ragged.read(tmp_path / "a")
    assert list(back) == ["ragged", "dense"]
    assert back["ragged"] == column and np.array_equal(back["dense"], values)
    assert back["ragged"].dtype.name == back["dense"].dtype.name == values.dtype.name


def test_floats_that_float32_cannot_hold(tmp_path):
    values = np.array([np.nan, -np.inf, 1e300, 5e-324, -0.0])
    ragged.write(tmp_path / "a", {"a": values})
    assert ragged.read(tmp_path / "a")["a"].tobytes() == values.tobytes()


def test_pandas_columns(tmp_path):
    import pandas as pd

    frame = pd.DataFrame({"tokens": [["a"], []], "name": ["x", "y"], "n": [1, 2]})
    ragged.write(tmp_path / "a", dict(frame.items()))
    back = ragged.read(tmp_path / "a")
    assert back["tokens"].to_lists() == [["a"], []]
    assert (back["name"].tolist(), back["n"].tolist()) == (["x", "y"], [1, 2])


@pytest.mark.parametrize(
    ("rows", "rank", "shape", "dtype"),
    [
        ([[[1], [2]], [[3]]], None, (2, None, 1), "int64"),
        ([[[1], [2]], [[3]]], 2, (2, None, None), "int64"),
        ([[[1, 2.5], [2]], []], None, (2, None, None), "float64"),
        ([np.ones((2, 3), "i1"), []], None, (2, None, 3), "int8"),
        ([np.ones((2, 3), "i1"), np.ones((1, 2), "i1")], None, (2, None, None), "int8"),
        ([np.ones((2, 3, 4), "f4")], 2, (1, None, None, 4), "float32"),
        ([np.ones((0, 3), "f4")], None, (1, None, 3), "float32"),
        ([np.array([1]), np.array([])], None, (2, None), "int64"),
        ([[], []], 3, (2, None, None, None), "float64"),
        ([], None, (0, None), "float64"),
    ],
)
def test_shapes(rows, rank, shape, dtype):
    column = Ragged.from_lists(rows, ragged_rank=rank)
    assert (column.shape, column.dtype) == (shape, dtype)
    assert column.to_lists() == [row if isinstance(row, list) else row.tolist() for row in rows]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ragged.from_lists([[1], 2]), "deeper than others"),
        (lambda: Ragged.from_lists([[1, "a"]]), "int, str"),
        (lambda: Ragged.from_lists([[None]]), "NoneType"),
        (lambda: Ragged.from_lists([[2**63, -1]]), "too large"),
        (lambda: Ragged.from_lists([1, 2]), "single values"),
        (lambda: Ragged.from_lists([[[1], [2, 3]]], ragged_rank=1), "these rows need 2"),
        (lambda: Ragged.from_lists([[1.5]], dtype=int), "int64 cannot hold"),
        (lambda: Ragged([1, 2], [0, 2]), "list of integer arrays"),
        (lambda: Ragged([1, 2], [[0, 3]]), "end at 2"),
        (lambda: Ragged([1, 2], [[1, 2]]), "start at 0"),
        (lambda: Ragged([1, 2], [[0, 3, 2]]), "never decrease"),
        (lambda: Ragged(np.ones(1, complex), [[0, 1]]), "complex128"),
    ],
)
def test_bad_values(make, message):
    with pytest.raises(DataError, match=message):
        make()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no rows"),
        ([[1]], "must be a dict"),
        ({"a": 1}, "column 'a': expected an array"),
        ({"a": [[1]], "b": [1, 2]}, "'a' has 1, 'b' has 2"),
        ({"a": [0.1], "a/float64": [1]}, "needed twice"),
        ({"a": np.array([2**63], np.uint64)}, "too large for int64"),
        ({"a": np.ones((1, 0))}, "inner shape"),
        ({"a": ["\ud800"]}, "not valid Unicode"),
    ],
)
def test_bad_columns(tmp_path, columns, message):
    with pytest.raises(ValueError, match=message):
        ragged.write(tmp_path / "a", columns)
    assert not list(tmp_path.iterdir())


def test_nesting_limit(tmp_path):
    def nested(depth):
        rows = 1
        for _ in range(depth):
            rows = [rows]
        return rows

    for rank in (1, 31):
        ragged.write(tmp_path / f"{rank}", {"a": Ragged.from_lists(nested(32), ragged_rank=rank)})
        assert ragged.read(tmp_path / f"{rank}")["a"].to_lists() == nested(32)
    endless = []
    endless += [endless] * 4
    for rows in (nested(33), nested(100_000), endless, [[np.ones((1,) * 32)]]):
        with pytest.raises(DataError, match="limit of 32 dimensions"):
            Ragged.from_lists(rows)


@pytest.mark.parametrize(
    ("key", "kind", "values", "message"),
    [
        ("a", "float_list", [9.0, 9.0], "'a' is missing or does not fit"),
        ("a", "float_list", [], "does not fit"),
        ("a/float64", "bytes_list", [b"short"], "'a/float64'"),
        ("a/row_lengths_1", "int64_list", [2], "row_lengths_1"),
        ("a/row_lengths_1", "int64_list", [2, -1], "row_lengths_1"),
        ("a/row_lengths_1", "int64_list", [2**62] * 4 + [1], "row_lengths_1"),
        ("b", "int64_list", [300], "'b'"),
        ("b", "int64_list", [1, 2], "'b'"),
        ("b", "float_list", [1], "is a float_list here"),
        (SCHEMA, "bytes_list", [b"{}"], "two data sets"),
    ],
)
def test_an_edited_record_is_located(tmp_path, key, kind, values, message):
    columns = {"a": Ragged(np.ones((4, 2)), [range(5), range(5)]), "b": np.ones(4, np.int8)}
    last = ragged.write(tmp_path / "a@2", columns)[1]
    examples = list(tfrecord.Reader(last))
    getattr(examples[1].features.feature[key], kind).value[:] = values
    tfrecord.write_tfrecords(examples, last)
    with pytest.raises(DataError, match=f"a-00001-of-00002, record 1: .*{message}"):
        ragged.read(tmp_path / "a@2")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (b'{"version":2}', "format version 2.*Upgrade"),
        (b'{"version":1,"columns":{"a":["int64",1000000000000,[]]}}', "limit of 32"),
        (b'{"version":1,"columns":{"a":["int64",1,[1152921504606846976]]}}', "inner shape"),
        (b'{"version":1,"columns":{"a":["int64",1,[]]}}', "'a' is missing"),
        (b'{"version":1,"columns":{"a":["O",1,[]]}}', "damaged"),
        (b'{"version":1,"columns":{"a":["int64",1,[-1,-1]]}}', "damaged"),
        (b"[" * 100_000, "damaged"),
    ],
    ids=range(7),
)
def test_bad_schemas(tmp_path, schema, message):
    example = tfrecord.Example()
    example.features.feature[SCHEMA].bytes_list.value.append(schema)
    tfrecord.write_tfrecords([example], tmp_path / "a")
    with pytest.raises(DataError, match=message):
        ragged.read(tmp_path / "a")


def test_anyones_sequence_examples(tmp_path):
    messages = [tfrecord.SequenceExample() for _ in range(3)]
    messages[0].context.feature["a"].float_list.SetInParent()
    messages[2].context.feature["a"].bytes_list.value.append(b"x\0")
    steps = messages[1].feature_lists.feature_list["a"].feature
    steps.add().int64_list.value.extend([1, 2])
    steps.add()
    messages[0].feature_lists.feature_list.get_or_create("none")
    tfrecord.write_tfrecords(messages, tmp_path / "a")
    assert {name: column.to_lists() for name, column in ragged.read(tmp_path / "a").items()} == {
        "a": [[], [], [b"x\0"]],
        "feature_lists/a": [[], [[1, 2], []], []],
        "none": [[], [], []],
    }


def test_ever_new_feature_names_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "MAX_ABSENT_FEATURES", 100)
    examples = [tfrecord.Example() for _ in range(200)]
    for number, example in enumerate(examples):
        example.features.feature.get_or_create(str(number))
    tfrecord.write_tfrecords(examples, tmp_path / "a")
    with pytest.raises(DataError, match="too many for a column each"):
        ragged.read(tmp_path / "a")


def test_sample_files(samples):
    taxi = samples / "tfrecord" / "taxi" / "data_tfrecord@12.gz"
    columns, examples = ragged.read(taxi), list(tfrecord.read_tfrecords(taxi))
    assert columns.keys() == set().union(*(example.features.feature for example in examples))
    for name, column in columns.items():
        found = [example.features.feature[name] for example in examples]
        expected = [[*f.float_list.value, *f.int64_list.value, *f.bytes_list.value] for f in found]
        assert column.to_lists() == expected and len(column) == 2459
    assert [len(c) for c in ragged.read(samples / "tfrecord" / "penguin").values()] == [100] * 5
    with pytest.raises(DataError, match="record 0"):
        ragged.read(samples / "tfrecord" / "test_features.gff.tfrecord")
