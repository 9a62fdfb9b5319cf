"""Files of text and of mixed columns as Tables, against Arrow's own readers on one thread."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

from benchmarks.texts import make_categories, make_documents, make_table
from benchmarks.timing import compare
from sparsewire.batch.signature import Signature
from sparsewire.data.read import iter_file
from sparsewire.data.source.source import open_source


def make_frames(rows):
    random = np.random.default_rng(0)
    mixed = make_table(make_categories(), 2 * rows, 0).to_pandas()
    mixed["visits"] = random.integers(0, 1000, len(mixed))
    mixed["spent"] = random.gamma(2, 50, len(mixed)).round(2)
    texts = pd.DataFrame({"stars": random.integers(1, 6, rows), "text": make_documents(rows, 0)})
    return {"text": texts, "mixed columns": mixed}


def read_ours(path):
    """It includes finding the file's layout and settling its types."""
    source = open_source(path, signature=Signature("table"))
    return pa.concat_tables(table.features for table in iter_file(source, source.files[0]))


def read_csv(path):
    return pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(use_threads=False),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
    )


def read_json(path):
    return pyarrow.json.read_json(path, pyarrow.json.ReadOptions(use_threads=False))


def assert_same(ours, theirs):
    assert ours.equals(theirs)


def run(X, folder, rounds):
    for name, frame in make_frames(X.shape[0]).items():
        frame.to_csv(folder / "rows.csv", index=False)
        frame.to_json(folder / "rows.jsonl", orient="records", lines=True)
        for kind, path, peer in (
            ("CSV", folder / "rows.csv", read_csv),
            ("JSON Lines", folder / "rows.jsonl", read_json),
        ):
            yield compare(
                f"Read {kind} of {name}",
                lambda path=path: read_ours(path),
                "pyarrow, one thread",
                lambda path=path, peer=peer: peer(path),
                check=assert_same,
                rounds=rounds,
            )
