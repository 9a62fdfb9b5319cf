"""Tables of tickets that change from night to night, as folders, Delta tables and Iceberg tables.

Each kind is changed and read with its own library. `rows` is what it should hold, by id.
"""

import io
import os
import struct
import uuid
import zlib
from contextlib import contextmanager
from functools import cache
from unittest import mock

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sparsewire import storage

deltalake = pytest.importorskip("deltalake")
pytest.importorskip("pyiceberg")

WORDS = ["refund", "invoice", "crash", "error", "password", "login", "late", "parcel"]
SCHEMA = pa.schema([("ticket_id", pa.int64()), ("text", pa.string()), ("dt", pa.string())])
OPTIONS = {"id_column": "ticket_id", "text_column": "text", "method": "predict,predict_proba"}


@cache
def ticket_model(strength=1.0):
    labels = ["billing", "billing", "bug", "bug", "account", "account", "post", "post"]
    return make_pipeline(TfidfVectorizer(), LogisticRegression(C=strength)).fit(WORDS, labels)


def tickets(ids, day, edition=0):
    texts = [f"{WORDS[(n + edition) % 8]} {WORDS[n // 8 % 8]} {WORDS[n // 3 % 8]}" for n in ids]
    return pa.table([list(ids), texts, [day] * len(texts)], schema=SCHEMA)


def expected_answers(rows, model=None):
    """By the model's own predict, as sorted tuples."""
    model, rows = model or ticket_model(), list(rows)
    texts = [row["text"] for row in rows]
    found = zip(rows, model.predict(texts), model.predict_proba(texts), strict=True) if rows else ()
    return sorted((row["ticket_id"], row["dt"], label, p[1]) for row, label, p in found)


def as_answers(frame):
    columns = ("id", "dt", "predicted_label", "score_billing")
    return (
        sorted(zip(*(frame[name].tolist() for name in columns), strict=True)) if len(frame) else []
    )


def delta_options():
    return {"aws_allow_http": "true"} if "AWS_ENDPOINT_URL" in os.environ else None


def read_with_duckdb(uris, folder, *, hive):
    """DuckDB has no extension here for S3, Delta or Iceberg, so it is given copies of the files."""
    duckdb = pytest.importorskip("duckdb")
    copies = [f"{folder}/{uuid.uuid4().hex}/{'/'.join(uri.split('/')[-2:])}" for uri in uris]
    for uri, copy in zip(uris, copies, strict=True):
        storage.copy(uri.removeprefix("file://"), copy)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        query = "from read_parquet(?, hive_partitioning = ?, hive_types_autocast = false)"
        return database.execute(query, [copies, hive]).df() if copies else pd.DataFrame()


class Folder:
    output_format = "parquet"

    def __init__(self, root):
        self.uri, self.rows, self._files = f"{root}/", {}, {}

    def add(self, table):
        self._write(f"{self.uri}dt={table['dt'][0]}/{uuid.uuid4().hex[:6]}.parquet", table)

    def _write(self, uri, table):
        with storage.atomic_write(uri, overwrite=True) as stream:
            pq.write_table(table.drop_columns("dt"), stream)
        self._files[uri] = table
        self.rows |= {row["ticket_id"]: row for row in table.to_pylist()}

    def change(self, ticket):
        uri = next(u for u, t in self._files.items() if ticket in t["ticket_id"].to_pylist())
        rows = self._files[uri].to_pylist()
        rows = [edited(row) if row["ticket_id"] == ticket else row for row in rows]
        self._write(uri, pa.Table.from_pylist(rows, SCHEMA))

    def remove(self, day):
        for uri in [uri for uri in self._files if f"/dt={day}/" in uri]:
            storage.remove(uri)
            del self._files[uri]
        self.rows = {key: row for key, row in self.rows.items() if row["dt"] != day}

    def compact(self):
        for day in sorted({row["dt"] for row in self.rows.values()}):
            rows = [row for row in self.rows.values() if row["dt"] == day]
            self.remove(day)
            self.add(pa.Table.from_pylist(rows, SCHEMA))

    def list_files(self):
        return [file.uri for file in storage.list_files(self.uri) if file.uri.endswith(".parquet")]

    def read(self):
        if not self.list_files():
            return pd.DataFrame()
        if not storage.is_remote(self.uri):
            return pd.read_parquet(self.uri)
        store = pa.fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"])
        return pq.read_table(
            self.uri.removeprefix("s3://").rstrip("/"), filesystem=store
        ).to_pandas()


def edited(row):
    return row | {"text": f"{row['text']} {WORDS[len(row['text']) % 8]}"}


class Delta:
    output_format = "delta"

    def __init__(self, root):
        self.uri, self.rows = f"{root}/", {}

    @property
    def table(self):
        return deltalake.DeltaTable(self.uri, storage_options=delta_options())

    def add(self, table, **options):
        options = {"mode": "append", "partition_by": ["dt"], **options}
        deltalake.write_deltalake(self.uri, table, storage_options=delta_options(), **options)
        self.rows |= {row["ticket_id"]: row for row in table.to_pylist()}

    def change(self, ticket):
        row = self.rows[ticket] = edited(self.rows[ticket])
        self.table.update(new_values={"text": row["text"]}, predicate=f"ticket_id = {ticket}")

    def remove(self, day):
        self.table.delete(f"dt = '{day}'")
        self.rows = {key: row for key, row in self.rows.items() if row["dt"] != day}

    def compact(self):
        self.table.optimize.compact()

    def expire(self):
        """Leave only a checkpoint of the latest version."""
        table = self.table
        table.create_checkpoint()
        log = storage.list_files(f"{self.uri}_delta_log/")
        names = {file.uri: storage.basename(file.uri)[:20] for file in log}
        storage.remove_many(u for u, n in names.items() if n.isdigit() and int(n) < table.version())

    def hide_rows(self, positions):
        """Give the first file without one a deletion vector, which deltalake cannot write."""
        import json

        from pyroaring import BitMap

        table = self.table
        adds = pa.table(table.get_add_actions()).sort_by("path").to_pylist()
        add = next(
            a for a in adds if not a["deletion_vector"] and a["num_records"] > max(positions)
        )
        bits = struct.pack("<iqi", 1681511377, 1, 0) + BitMap(positions).serialize()
        place = f"{self.uri}vector-{uuid.uuid4().hex}.bin"
        framed = struct.pack(">bi", 1, len(bits)) + bits + struct.pack(">I", zlib.crc32(bits))
        storage.write_bytes(place, framed)
        names = {
            f.name: f.metadata.get("delta.columnMapping.physicalName", f.name)
            for f in table.schema().fields
        }
        file = {"path": add["path"], "dataChange": True, "size": add["size_bytes"]}
        file["partitionValues"] = {
            names[name]: str(value) for name, value in (add.get("partition") or {}).items()
        }
        vector = {"storageType": "p", "pathOrInlineDv": f"file://{place}", "offset": 1}
        vector |= {"sizeInBytes": len(bits), "cardinality": len(positions)}
        stats = json.dumps({"numRecords": add["num_records"]})
        actions = [
            {"commitInfo": {"operation": "DELETE", "timestamp": 1}},
            {"remove": file},
            {"add": file | {"modificationTime": 1, "deletionVector": vector, "stats": stats}},
        ]
        log = f"{self.uri}_delta_log/{table.version() + 1:020d}.json"
        storage.write_bytes(log, "\n".join(map(json.dumps, actions)).encode())
        self.rows = {row["ticket_id"]: row for row in self.read_arrow().to_pylist()}

    def list_files(self):
        return self.table.file_uris() if self.exists() else []

    def exists(self):
        return deltalake.DeltaTable.is_deltatable(self.uri, delta_options())

    def read_arrow(self):
        # pyarrow lets go of the GIL while it reads, which moto in this process needs.
        return pa.RecordBatchReader.from_stream(self.table.scan()).read_all()

    def read(self):
        return self.read_arrow().to_pandas() if self.exists() else pd.DataFrame()


def configure_catalog(monkeypatch, name="lake", **properties):
    """As a user would, by variables, which pyiceberg reads once as it is imported."""
    from pyiceberg import catalog
    from pyiceberg.utils.config import Config

    for key, value in properties.items():
        key = key.upper().replace(".", "__").replace("-", "_")
        monkeypatch.setenv(f"PYICEBERG_CATALOG__{name.upper()}__{key}", value)
    monkeypatch.setattr(catalog, "_ENV_CONFIG", Config())
    return catalog.load_catalog(name)


def sql_catalog(monkeypatch, folder):
    place = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}/warehouse"}
    catalog = configure_catalog(monkeypatch, type="sql", **place)
    catalog.create_namespace("db")
    return catalog


def glue_catalog(monkeypatch, bucket):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    store = {"s3.endpoint": endpoint, "s3.region": "us-east-1", "s3.resolve-region": "false"}
    catalog = configure_catalog(monkeypatch, type="glue", warehouse=f"{bucket}/warehouse", **store)
    catalog.create_namespace("db")
    return catalog


class Iceberg:
    output_format = None

    def __init__(self, catalog, name):
        self.catalog, self.name, self.rows = catalog, f"db.{name}", {}
        self.uri = f"iceberg://{catalog.name}/{self.name}"

    @property
    def table(self):
        return self.catalog.load_table(self.name)

    def add(self, table):
        if not self.exists():
            with self.catalog.create_table(self.name, table.schema).update_spec() as spec:
                spec.add_identity("dt")
        self.table.append(table)
        self.rows |= {row["ticket_id"]: row for row in table.to_pylist()}

    def change(self, ticket):
        row = self.rows[ticket] = edited(self.rows[ticket])
        self.table.overwrite(pa.Table.from_pylist([row], SCHEMA), f"ticket_id = {ticket}")

    def remove(self, day):
        if any(row["dt"] == day for row in self.rows.values()):
            self.table.delete(f"dt = '{day}'")
        self.rows = {key: row for key, row in self.rows.items() if row["dt"] != day}

    def compact(self):
        """As Spark and Athena do, in a snapshot of the kind "replace", which pyiceberg lacks."""
        from pyiceberg.io.pyarrow import _dataframe_to_data_files
        from pyiceberg.table.snapshots import Operation, Summary

        table = self.table
        if not (tasks := list(table.scan().plan_files())):
            return
        with table.transaction() as change, change.update_snapshot().overwrite() as snapshot:
            summary = Summary(Operation.REPLACE)
            snapshot._summary = lambda *_: summary
            for task in tasks:
                snapshot.delete_data_file(task.file)
            for file in _dataframe_to_data_files(table.metadata, table.scan().to_arrow(), table.io):
                snapshot.append_data_file(file)

    def expire(self):
        table = self.table
        old = [each.snapshot_id for each in table.snapshots()[:-1]]
        table.maintenance.expire_snapshots().by_ids(old).commit()

    def hide_rows(self, positions):
        """Give the first file a file of position deletes, which pyiceberg cannot write either."""
        from pyiceberg import manifest

        table = self.table
        data = min((task.file for task in table.scan().plan_files()), key=lambda f: f.file_path)
        place = f"{table.location()}/data/deletes-{uuid.uuid4().hex}.parquet"
        deletes = pa.table({"file_path": [data.file_path] * len(positions), "pos": positions})
        pq.write_table(deletes, out := io.BytesIO())
        storage.write_bytes(place, out.getvalue())
        file = manifest.DataFile.from_args(
            content=manifest.DataFileContent.POSITION_DELETES,
            file_path=place,
            file_format=manifest.FileFormat.PARQUET,
            partition=data.partition,
            record_count=len(positions),
            file_size_in_bytes=out.tell(),
        )
        file.spec_id = data.spec_id
        kind = mock.patch.object(
            manifest.ManifestWriterV2, "content", lambda _: manifest.ManifestContent.DELETES
        )
        with table.transaction() as change, kind, change.update_snapshot().overwrite() as snapshot:
            snapshot.append_data_file(file)
        self.rows = {row["ticket_id"]: row for row in self.read_arrow().to_pylist()}

    def exists(self):
        return self.catalog.table_exists(self.name)

    def list_files(self):
        tasks = self.table.scan().plan_files() if self.exists() else ()
        return [task.file.file_path for task in tasks]

    def read_arrow(self):
        return self.table.scan().to_arrow()

    def read(self):
        return self.read_arrow().to_pandas() if self.exists() else pd.DataFrame()


def make_lake(kind, root, name, catalog):
    if kind == "iceberg":
        return Iceberg(catalog, name)
    return {"folder": Folder, "delta": Delta}[kind](f"{root}/{name}")


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step, folder):
    """The change with this number to a table or its folder never happens, nor does any later one.

    Yields a list of those that did. So unlike an exception, it leaves no chance to clear up.
    """
    from pyiceberg.table import Table

    from sparsewire.storage import files, local

    made = []

    def guard(function, place=None):
        def guarded(*arguments, **options):
            if place is None or str(place(*arguments)).startswith(str(folder)):
                if len(made) >= step:
                    raise Killed
                made.append(function.__name__)
            return function(*arguments, **options)

        return guarded

    changes = [
        (files.Draft, "commit", lambda draft: draft.uri),
        (local, "link", lambda source, path, overwrite: path),
        (local, "remove", lambda path: path),
        (os, "replace", lambda source, path: path if source.endswith(".draft") else ""),
        (deltalake.DeltaTable, "create_write_transaction", None),
        (deltalake.transaction, "create_table_with_add_actions", None),
        (Table, "_do_commit", None),
    ]
    with pytest.MonkeyPatch.context() as patch:
        for owner, name, place in changes:
            patch.setattr(owner, name, guard(getattr(owner, name), place))
        try:
            yield made
        except Killed:
            made.append("killed")
