"""How much of an input on S3 is fetched to plan a job, and to read some of its columns."""

from collections import Counter

import numpy as np
import pytest

from sparsewire import storage
from sparsewire.batch.signature import Signature
from sparsewire.data.read import iter_file
from sparsewire.data.source import heads
from sparsewire.data.source.source import find_spans, open_source
from sparsewire.errors import DataError
from support.tables import TEXT, written


@pytest.fixture
def fetched(monkeypatch):
    """The key and the length of every GET, as botocore sees them."""
    from botocore.client import BaseClient

    gets, call = [], BaseClient._make_api_call

    def counted(client, operation, arguments):
        reply = call(client, operation, arguments)
        if operation == "GetObject":
            gets.append((arguments["Key"], reply["ContentLength"]))
        return reply

    monkeypatch.setattr(BaseClient, "_make_api_call", counted)
    return gets


def upload(bucket, contents):
    for number, content in enumerate(contents):
        storage.write_bytes(f"{bucket}/in/{number}", content)
    return f"{bucket}/in"


def test_only_footers_and_the_used_columns_are_fetched(bucket, tmp_path, fetched):
    noise = np.random.default_rng(0).random((10, 10_000))
    columns = {f"c{at}": column for at, column in enumerate(noise)}
    content = written(tmp_path, columns, row_group_size=5000, use_dictionary=False).read_bytes()
    source = open_source(
        upload(bucket, [content] * 3), signature=Signature("table", ("c3",)), keep="c7"
    )
    assert [len(spans) for spans in find_spans(source, 300_000)] == [2, 2, 2]
    later = [(key, size) for key, size in fetched if key != "in/0"]
    assert max(Counter(key for key, _ in later).values()) <= 3
    assert sum(size for _, size in later) < 2 * 40_000
    fetched.clear()
    tables = list(iter_file(source, source.files[1]))
    np.testing.assert_array_equal(np.concatenate([each.kept["c7"] for each in tables]), noise[7])
    assert sum(size for _, size in fetched) < 2 * 80_000 + 20_000


def test_large_footers_are_read_only_as_far_as_the_budget_goes(
    bucket, tmp_path, fetched, monkeypatch
):
    monkeypatch.setattr(heads, "SHARED_BYTES", 100_000)
    small = written(tmp_path, {"a": [1]}).read_bytes()
    large = written(tmp_path, {"a": range(1000)}, row_group_size=1).read_bytes()
    source = open_source(upload(bucket, [small, *[large] * 6]), signature=Signature("table"))
    assert sum(size for _, size in fetched) < 100_000 + 7 * heads.BYTES_PER_FILE
    assert sum(map(len, iter_file(source, source.files[-1]))) == 1000


@pytest.mark.parametrize(
    ("header", "line", "options", "most"),
    [
        (b"", b'{"text": "%s"}\n', {"signature": TEXT}, 2.4e6),
        (b"n,text\n", b'1,"%s"\n', {"signature": TEXT}, 2.4e6),
        (
            b"",
            b"1 0:1 # %s\n",
            {"signature": Signature(), "n_features": 9, "format": "libsvm"},
            4.5e6,
        ),
    ],
)
def test_lines_are_planned_from_their_start(bucket, fetched, header, line, options, most):
    content = header + line % (b"word " * 200) * 6000
    source = open_source(upload(bucket, [content] * 2), **options)
    assert [len(spans) for spans in find_spans(source, 1 << 20)] == [6, 6]
    assert sum(size for key, size in fetched if key == "in/0") < most
    assert sum(size for key, size in fetched if key == "in/1") < heads.BYTES_PER_FILE


def test_a_file_beyond_the_budget_is_held_to_the_same_types(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(heads, "SHARED_BYTES", 0)
    monkeypatch.setattr(heads, "BYTES_PER_FILE", 0)
    columns = [[1], np.array([1], np.int8), np.array([1], "M8[ms]")]
    files = [written(tmp_path, {"a": column}).read_bytes() for column in columns]
    source = open_source(upload(bucket, files), signature=Signature("table"))
    assert next(iter_file(source, source.files[1])).features["a"].to_pylist() == [1]
    with pytest.raises(DataError, match=r"holds timestamp.*but int64"):
        list(iter_file(source, source.files[2]))
