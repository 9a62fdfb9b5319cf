"""Arrow streams as input, against the model's own answers for the same rows in pandas."""

import subprocess
import sys
import tempfile
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import sparsewire as sw
from sparsewire.data.source.streams import spooled
from support.service import keys, service  # noqa: F401
from support.tables import as_frame, read_table

pytestmark = pytest.mark.usefixtures("scratch")

ROWS = 300
_random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "key": [f"{n:05d}" for n in range(ROWS)],
        "text": [" ".join(_random.choice(["red", "green", "blue"], 4)) for _ in range(ROWS)],
        "city": _random.choice(["Oslo", "Rome"], ROWS),
        "a": _random.random(ROWS),
        "b": _random.integers(0, 9, ROWS),
        "gaps": np.where(np.arange(ROWS) % 7, _random.random(ROWS), np.nan),
        "y": _random.random(ROWS),
    }
)
TABLE = pa.Table.from_pandas(FRAME, preserve_index=False).replace_schema_metadata()
NUMBERS = LinearRegression().fit(FRAME[["a", "b"]], FRAME.y)
TEXT = make_pipeline(TfidfVectorizer(), LinearRegression()).fit(FRAME.text, FRAME.y)
MIXED = make_pipeline(
    make_column_transformer(
        (TfidfVectorizer(), "text"), (OneHotEncoder(), ["city"]), (SimpleImputer(), ["b", "gaps"])
    ),
    LinearRegression(),
).fit(FRAME, FRAME.y)


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    """No test may leave a stream's file behind, even while its error is held."""
    folder = tmp_path_factory.mktemp("t")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.rglob("*.parquet"))


def reader(table=TABLE, rows=50):
    return pa.RecordBatchReader.from_batches(table.schema, table.to_batches(rows))


def relation(table=TABLE):
    return pytest.importorskip("duckdb").connect().from_arrow(table)


def lazy_frame(table=TABLE):
    return pytest.importorskip("polars").from_arrow(table).lazy()


@pytest.fixture
def cursor():
    dbapi = pytest.importorskip("adbc_driver_sqlite.dbapi")
    with dbapi.connect() as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("numbers", TABLE.select(["a", "b"]))
        cursor.execute("select * from numbers")
        yield cursor


STREAMS = {
    "reader": reader,
    "generator": lambda table: (batch for batch in table.to_batches(70)),
    "dataset": ds.dataset,
    "scanner": lambda table: ds.dataset(table).scanner(),
    "relation": relation,
    "lazy frame": lazy_frame,
}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("kind", STREAMS)
def test_each_kind_of_stream_is_read(kind):
    rows = sw.read(STREAMS[kind](TABLE), columns=["b", "a"], id_column="key", label_column="y")
    np.testing.assert_array_equal(rows.X.toarray(), FRAME[["b", "a"]])
    assert (rows.ids.tolist(), rows.labels.tolist()) == (FRAME.key.tolist(), FRAME.y.tolist())


def test_a_table_model_takes_the_types_of_polars():
    pl = pytest.importorskip("polars")
    stream = lazy_frame().with_columns(
        pl.col("city").cast(pl.Categorical),
        price=pl.lit(Decimal("1.10")),
        at=pl.datetime(2024, 5, 1, 12, time_zone="Europe/Oslo"),
        tags=pl.col("text").str.split(" "),
    )
    kept = ["city", "price", "at", "tags"]
    found = sw.transform(MIXED, stream, id_column="key", label_column="y", keep=kept)
    assert_close(found.values, MIXED.predict(FRAME))
    assert found.ids.tolist() == FRAME.key.tolist()
    assert found.kept.to_pylist() == stream.select(kept).collect().to_dicts()


@pytest.mark.parametrize("library", ["duckdb", "polars"])
def test_a_model_gets_dates_and_decimals_as_the_library_gives_them_to_pandas(library):
    table = pa.table({"day": [date(2024, 5, 1), None], "price": [Decimal("1.10"), None]})
    stream = relation(table) if library == "duckdb" else lazy_frame(table)
    expected = stream.df() if library == "duckdb" else stream.collect().to_pandas()
    with spooled(stream) as path:
        found = read_table(path, keep=["day", "price"])
    pd.testing.assert_frame_equal(as_frame(found), expected)
    assert found.kept.to_pylist() == table.to_pylist()


def test_a_text_model_takes_a_query_and_the_caller_s_ids():
    found = sw.transform(TEXT, relation(), text_column="text", ids=range(ROWS))
    assert_close(found.values, TEXT.predict(FRAME.text))
    assert found.ids.tolist() == list(range(ROWS))


def test_a_cursor_is_read_whole_or_refused(cursor):
    assert_close(sw.transform(NUMBERS, cursor).values, NUMBERS.predict(FRAME[["a", "b"]]))
    with pytest.raises(sw.DataError, match="only once"):
        sw.read(cursor)
    cursor.execute("select * from numbers")
    assert len(sw.read(cursor)) == ROWS
    cursor.execute("select * from numbers")
    cursor.fetchone()
    with pytest.raises(sw.DataError, match="rows have been fetched"):
        sw.read(cursor)


def test_write_and_convert_take_a_stream(tmp_path):
    sw.write(reader(TABLE.select(["a", "b"])), tmp_path / "a.rec", ids=FRAME.key)
    sw.convert(reader(), tmp_path / "b.rec", columns=["a", "b"], id_column="key")
    for name in ("a.rec", "b.rec"):
        rows = sw.read(tmp_path / name)
        np.testing.assert_array_equal(rows.X.toarray(), FRAME[["a", "b"]])
        assert rows.ids.tolist() == FRAME.key.tolist()


def test_errors_name_the_stream_and_its_row():
    with pytest.raises(sw.DataError, match=r"^the stream: there is no column 'b'"):
        sw.transform(NUMBERS, reader(TABLE.select(["a"])))
    bad = pa.table({"a": [1.0] * 205 + [None], "b": [1] * 206})
    with pytest.raises(sw.DataError, match=r"^row 205: "):
        sw.transform(NUMBERS, reader(bad))
    with pytest.raises(sw.DataError, match=r"^the stream, record 205: column 'a' is null"):
        sw.read(reader(pa.table({"a": ["x"] * 205 + [None], "b": [1] * 206})), id_column="a")


def test_a_stream_that_fails_is_no_short_one_then_or_later():
    class Flaky:
        left = TABLE.to_batches(100)

        def __iter__(self):
            return self

        def __next__(self):
            if len(self.left) == 2:
                del self.left[0]
                raise ConnectionError("the server went away")
            return self.left.pop(0) if self.left else next(iter(()))

    stream = pa.RecordBatchReader.from_batches(TABLE.schema, Flaky())
    with pytest.raises(sw.DataError, match=r"failed before its end.*the server went away"):
        sw.read(stream, columns=["a"])
    with pytest.raises(sw.DataError, match="an earlier call has read"):
        sw.read(stream, columns=["a"])


def test_no_rows_are_an_answer_only_from_a_stream_that_cannot_be_used_up():
    found = sw.transform(MIXED, ds.dataset(TABLE[:0]), id_column="key", keep="city")
    assert (len(found), found.kept.column_names) == (0, ["city"])
    (used := reader()).read_all()
    with pytest.raises(sw.DataError, match="as if it had been read already"):
        sw.read(used)


def test_a_model_that_does_not_load_leaves_the_stream_unread(tmp_path):
    stream = reader()
    with pytest.raises(sw.SparsewireError):
        sw.transform(tmp_path / "absent.joblib", stream)
    assert len(sw.read(stream, columns=["a"])) == ROWS


def test_a_named_job_knows_its_stream_by_content(tmp_path):
    job = sw.submit(NUMBERS, reader(rows=50), name="nightly").wait()
    assert not list((tmp_path / "state").rglob("data-*/*"))
    again = sw.submit(NUMBERS, reader(rows=7), name="nightly")
    assert again.folder == job.folder
    assert_close(again.results().values, NUMBERS.predict(FRAME[["a", "b"]]))
    with pytest.raises(sw.JobError, match="its input is not the same"):
        sw.submit(NUMBERS, reader(TABLE[1:]), name="nightly")


@pytest.mark.parametrize("isolated", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_on_sagemaker_the_copy_goes_when_the_job_is_done(service, isolated):  # noqa: F811
    on = service.target(network_isolation=isolated)
    found = sw.transform(MIXED, reader(), on=on, id_column="key")
    assert_close(found.values, MIXED.predict(FRAME))
    assert found.ids.tolist() == FRAME.key.tolist()
    stored = keys(service.workspace)
    assert stored and not [key for key in stored if "/data-" in key or key.endswith(".parquet")]


@pytest.mark.slow
def test_a_failed_job_resumes_from_its_copy_of_the_stream(service):  # noqa: F811
    service.fail = lambda uri: "no"
    with pytest.raises(sw.JobError):
        sw.transform(NUMBERS, reader(), on=service.target(), name="nightly")
    service.fail = lambda uri: None
    found = sw.transform(NUMBERS, reader(rows=7), on=service.target(), name="nightly")
    assert_close(found.values, NUMBERS.predict(FRAME[["a", "b"]]))
    assert len(service.jobs) == 2


@pytest.mark.slow
def test_a_prepared_job_outlives_its_stream(service):  # noqa: F811
    job = sw.prepare(TEXT, reader(), on=service.target(), text_column="text")
    assert_close(job.resume().results().values, TEXT.predict(FRAME.text))


SCORE_A_LONG_STREAM = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
import numpy as np, pyarrow as pa, pyarrow.parquet as pq, sparsewire as sw
from sklearn.linear_model import LinearRegression

count, rows, output = int(sys.argv[1]), 20_000, sys.argv[2]
model = LinearRegression().fit([[0], [1]], [0, 2])
notes = pa.array([f"{n % 100:0400d}" for n in range(rows)])
batches = (
    pa.table({"x": np.arange(rows) + n * rows, "note": pa.concat_arrays([notes])})
    for n in range(count)
)
sw.transform(model, batches, output, columns=["x"])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
assert np.allclose(pq.read_table(output).column(0), 2 * np.arange(count * rows))
"""


@pytest.mark.slow
@pytest.mark.cold
@pytest.mark.skipif(sys.platform != "linux", reason="the cap needs Linux")
def test_a_stream_of_twice_the_memory_takes_no_more_than_a_tenth_of_it(tmp_path):
    def measure_peak_mb(batches):
        output = tmp_path / f"{batches}.parquet"
        command = [sys.executable, "-c", SCORE_A_LONG_STREAM, str(batches), output]
        return int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    assert measure_peak_mb(260) < measure_peak_mb(26) + 100
