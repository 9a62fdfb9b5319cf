"""Delta and Iceberg tables as input, against what their own libraries read."""

import datetime
import decimal
import json
import os
import sys
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import sparsewire as sw
from sparsewire.batch.signature import Signature
from sparsewire.data.inspect import inspect
from sparsewire.data.lakehouse.listing import fetch_files, list_data
from sparsewire.data.read import iter_file
from sparsewire.data.source.source import open_source
from sparsewire.errors import UsageError
from support import lakes
from support.lakes import tickets


def read_table(uri, **options):
    source = open_source(uri, signature=Signature("table", any_cell=True), **options)
    tables = (each.features for file in source.files for each in iter_file(source, file))
    return [row for table in tables for row in table.to_pylist()]


def assert_same(lake):
    """The same columns in the same order, and the same values of the same types."""
    ours, theirs = (
        sorted(map(repr, rows)) for rows in (read_table(lake.uri), lake.read_arrow().to_pylist())
    )
    assert ours == theirs and ours


def count_copies(uri, columns=None):
    listing = fetch_files(list_data(uri), columns)
    return len(set(listing.files) - set(listing.origins))


@pytest.fixture
def delta(tmp_path):
    return lakes.Delta(tmp_path / "t")


@pytest.fixture
def iceberg(tmp_path, monkeypatch):
    return lakes.Iceberg(lakes.sql_catalog(monkeypatch, tmp_path), "t")


@pytest.fixture(params=["delta", "iceberg"])
def lake(request):
    return request.getfixturevalue(request.param)


def test_one_snapshot_is_read_in_place_after_its_history_has_expired(lake):
    for number, day in enumerate(["a b/é%:", "2", None, "2"]):
        lake.add(tickets(range(10 * number, 10 * number + 4), day))
    lake.change(11)
    lake.compact()
    lake.expire()
    assert_same(lake)
    assert len(read_table(lake.uri)) == 16 and count_copies(lake.uri) == 0
    assert inspect(lake.uri)["rows"] == 16


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_deletion_vectors_and_column_mapping(delta, mapping):
    settings = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": mapping}
    rows = tickets(range(20_000), "a b%")
    rows = rows.append_column("more", pa.array([{"inner": [{"x": n}]} for n in range(20_000)]))
    delta.add(rows, configuration=settings)
    delta.add(rows[:3].set_column(2, "dt", pa.array(["z"] * 3)))
    delta.hide_rows([0, 2, 9000])
    assert_same(delta)
    assert len(read_table(delta.uri)) == 20_000
    assert count_copies(delta.uri) == (1 if mapping == "none" else 2)


def test_position_deletes(iceberg):
    iceberg.add(tickets(range(5), "1"))
    iceberg.add(tickets(range(5, 9), "2"))
    iceberg.hide_rows([1, 3])
    assert_same(iceberg)
    assert len(read_table(iceberg.uri)) == 7 and count_copies(iceberg.uri) == 1


def test_a_column_that_was_added_is_null_in_older_files(delta):
    delta.add(tickets(range(3), "1"))
    delta.add(tickets([4], "1").append_column("age", pa.array([7])), schema_mode="merge")
    assert_same(delta)
    assert (count_copies(delta.uri), count_copies(delta.uri, ["TEXT", "dt"])) == (1, 0)


def test_iceberg_columns_are_followed_by_id(iceberg):
    rows = tickets(range(3), "1").append_column("old", pa.array(list("abc")))
    iceberg.add(rows.append_column("n", pa.array([1, 2, 3], pa.int32())))
    with iceberg.table.update_schema() as update:
        update.rename_column("text", "body").delete_column("old")
    with iceberg.table.update_schema() as update:
        types = sys.modules["pyiceberg.types"]
        update.add_column("text", types.StringType()).update_column("n", types.LongType())
    assert_same(iceberg)
    assert read_table(iceberg.uri, columns=["text"]) == [{"text": None}] * 3
    with pytest.raises(sw.DataError, match="old"):
        read_table(iceberg.uri, columns=["old"])
    assert count_copies(iceberg.uri, ["ticket_id"]) == 0


@pytest.mark.parametrize(
    "value",
    [
        pa.scalar("007"),
        pa.scalar(7, pa.int32()),
        pa.scalar(True),
        pa.scalar(datetime.date(2026, 1, 2)),
        pa.scalar(datetime.datetime(2026, 1, 2, 3, 4, 5, 6)),
        pa.scalar(datetime.datetime(2026, 1, 2, 3), pa.timestamp("us", "UTC")),
        pa.scalar(decimal.Decimal("1.50")),
    ],
    ids=lambda value: str(value.type),
)
def test_a_partition_has_the_type_and_the_place_of_its_column(lake, value):
    lake.add(pa.table({"dt": pa.array([value.as_py(), None], value.type), "ticket_id": [1, 2]}))
    assert_same(lake)


def test_a_hidden_partition_is_a_column_only_if_it_is_named(iceberg):
    from pyiceberg.transforms import DayTransform

    rows = pa.table({"at": [datetime.datetime(2026, 1, 2, 3)]})
    with iceberg.catalog.create_table(iceberg.name, rows.schema).update_spec() as spec:
        spec.add_field("at", DayTransform(), "at_day")
    iceberg.table.append(rows)
    assert_same(iceberg)
    assert read_table(iceberg.uri, columns=["at_day"]) == [{"at_day": datetime.date(2026, 1, 2)}]


@pytest.mark.parametrize("root", ["local", "s3"], indirect=True)
def test_any_path_into_a_delta_table_gives_its_current_files(root):
    table = lakes.Delta(f"{root}/lake/t")
    table.add(tickets([1, 2], "a"))
    (old,) = table.list_files()
    table.add(tickets([5, 6], "a"), mode="overwrite")
    lakes.Folder(f"{root}/lake/t").add(tickets([9], "c"))  # as a writer that failed leaves it

    def read(path):
        return sw.read(path, columns=["ticket_id"]).X.toarray()[:, 0].tolist()

    for name in ("lake/t", "lake/", "lake/t/dt=a", "lake/t/*/*.parquet", "lake/**/*.parquet"):
        assert read(f"{root}/{name}") == [5, 6]
    assert read(old) == [1, 2]
    with pytest.raises(sw.DataError, match="no current files"):
        read(f"{root}/lake/t/dt=c")


def test_a_table_without_rows_still_has_columns(lake):
    lake.add(tickets([1], "1"))
    lake.remove("1")
    assert sw.read(lake.uri, columns=["ticket_id"]).X.shape == (0, 1)


def test_a_job_takes_partitions_as_features_and_leaves_no_copy(delta, tmp_path, monkeypatch):
    frame = pd.DataFrame({"dt": list("abab"), "x": [1.0, 2, 3, 5], "ticket_id": range(4)})
    features = frame[["dt", "x"]].to_numpy()  # so the model knows them only by position
    steps = make_column_transformer((OneHotEncoder(), [0]), remainder="passthrough")
    model = make_pipeline(steps, Ridge()).fit(features, [1, 5, 2, 9])
    delta.add(pa.table(frame), configuration={"delta.enableDeletionVectors": "true"})
    delta.hide_rows([0])
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    job = sw.submit(model, delta.uri, id_column="ticket_id", name="copies")
    found = job.results()
    assert found.ids.tolist() == [2, 1, 3]
    np.testing.assert_allclose(found.values, model.predict(features[[2, 1, 3]]))
    assert found.summary["input"] == {"name": "t", "files": 2, "snapshot": "Delta version 1"}
    assert not list(scratch.rglob("*.parquet"))
    assert not [
        name
        for name in os.listdir(job.folder)
        if name.startswith("data-") and os.listdir(f"{job.folder}/{name}")
    ]
    delta.hide_rows([1])
    with pytest.raises(sw.JobError, match="input is not the same"):
        sw.submit(model, delta.uri, id_column="ticket_id", name="copies")


def test_faults_name_the_table_and_the_way_out(delta, iceberg, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"iceberg://lake/db\.t does not exist"):
        sw.read(iceberg.uri)
    with pytest.raises(UsageError, match="PYICEBERG_CATALOG__OTHER__TYPE"):
        sw.read("iceberg://other/db.t")
    with pytest.raises(UsageError, match=r"CATALOG/database\.table"):
        sw.read("iceberg://db.t")
    iceberg.add(tickets([1], "1"))
    with pytest.raises(sw.DataError, match=r"Iceberg.*Give it as iceberg://CATALOG"):
        sw.read(iceberg.table.location())
    delta.add(tickets([1], "1"))
    os.remove(delta.list_files()[0])
    with pytest.raises(FileNotFoundError, match="is missing, but Delta version 0"):
        sw.read(delta.uri)
    future = {"minReaderVersion": 3, "minWriterVersion": 7}
    future |= {"readerFeatures": ["new"], "writerFeatures": ["new"]}
    with open(f"{delta.uri}_delta_log/{1:020d}.json", "w") as log:
        json.dump({"protocol": future}, log)
    with pytest.raises(sw.DataError, match=r"(?s)t/: cannot read this table.*new"):
        sw.read(delta.uri)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(UsageError, match="pip install deltalake"):
        sw.read(delta.uri)


def test_a_table_object_is_read_as_it_stands(lake):
    lake.add(tickets([1, 2], "1"))
    table = lake.table
    lake.add(tickets([3], "1"))
    assert sw.read(table, columns=["ticket_id"]).X.shape == (2, 1)
