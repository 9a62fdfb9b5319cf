"""Helpers for the tests that read files as Tables."""

import pyarrow as pa
import pyarrow.parquet as pq

from sparsewire.core.table import concat_tables
from sparsewire.core.takes import Takes
from sparsewire.data.read import iter_marked
from sparsewire.data.source import find_spans, iter_chunks, open_source
from sparsewire.formats.chunks import salvage
from sparsewire.formats.read_plan import Extent

TEXT, TABLE, DICTS = Takes("text"), Takes("table"), Takes("dicts")


def written(folder, columns, name="data", **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / name, **options)
    return folder / name


def read_table(path, takes=TABLE, **options):
    """All of it, with bad rows marked. Batches only join if they have one schema."""
    source = open_source(path, takes=takes, **options)
    return concat_tables([part for file in source.files for part in iter_marked(source, file)])


def read_in_spans(source, size):
    """One file's batches and its number of spans, having checked that they tile it."""
    (file,), (spans,) = source.files, find_spans(source, size)
    batches, reached = [], 0
    for span in spans:
        batches += read_span(source, span, extent := Extent())
        assert extent.start == reached
        reached = extent.stop
    assert reached == file.size
    return batches, len(spans)


def read_span(source, span, extent=None):
    """Part of the first file, with bad rows marked, as a worker reads it."""
    chunks = iter_chunks(source, source.files[0], span, extent)
    return list(salvage(chunks, None if span and span.start else 0))
