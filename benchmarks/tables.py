"""CSV into LMDB, and batches out of it: 20 files of 50 numeric columns and a label."""

import shutil

import lmdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import sparsewire as sw
from benchmarks.timing import compare
from sparsewire import convert

FILES, COLUMNS, BATCH = 20, 50, 256


def write_csv_files(folder, rows):
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(FILES):
        count = rows // FILES
        table = {f"x{n}": random.normal(size=count).round(6) for n in range(COLUMNS)}
        table["y"] = random.integers(0, 2, count)
        pyarrow.csv.write_csv(pa.table(table), folder / f"{number:04d}.csv")
    return sorted(folder.iterdir())


def pandas_to_lmdb(files, path):
    shutil.rmtree(path, ignore_errors=True)
    count = 0
    with lmdb.open(str(path), map_size=2**36) as store:
        for file in files:
            with store.begin(write=True) as transaction:
                for row in pd.read_csv(file).to_numpy():
                    transaction.put(count.to_bytes(8, "big"), row.tobytes())
                    count += 1


def parsed_by_pyarrow(files):
    tables = (pyarrow.csv.read_csv(file).drop_columns("y") for file in files)
    return [np.column_stack([column.to_numpy() for column in table.columns]) for table in tables]


def run(X, folder, rounds):
    files = write_csv_files(folder / "csv", 2 * X.shape[0])
    ours, theirs = folder / "ours.lmdb", folder / "theirs.lmdb"

    def convert_files():
        shutil.rmtree(ours, ignore_errors=True)
        convert(folder / "csv", ours, label_column="y")

    def same_rows(*_):
        rows = sw.read(ours)
        with lmdb.open(str(theirs), readonly=True) as store, store.begin() as transaction:
            stored = np.frombuffer(b"".join(transaction.cursor().iternext(keys=False)))
        # pandas' default parser may be off in the last digit.
        np.testing.assert_allclose(
            np.column_stack([rows.X.toarray(), rows.labels]).ravel(), stored, rtol=1e-12
        )

    def same_but_shuffled(batches, blocks):
        shuffled, ordered = np.concatenate(batches), np.concatenate(blocks)
        assert not np.array_equal(shuffled, ordered)
        assert sorted(map(bytes, shuffled + 0.0)) == sorted(map(bytes, ordered + 0.0))

    yield compare(
        "Convert CSV to LMDB",
        convert_files,
        "pandas.read_csv + a put per row",
        lambda: pandas_to_lmdb(files, theirs),
        check=same_rows,
        rounds=rounds,
        target=3,
    )
    yield compare(
        "Shuffled batches from LMDB",
        lambda: [b.X for b in sw.iter_batches(ours, BATCH, shuffle=True, seed=0, dense=True)],
        "pyarrow parsing the CSV",
        lambda: parsed_by_pyarrow(files),
        check=same_but_shuffled,
        rounds=rounds,
        target=3,
    )
