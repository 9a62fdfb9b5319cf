"""Helpers for the tests that read files as Tables."""

import pyarrow as pa
import pyarrow.parquet as pq

from sparsewire.batch.signature import Signature
from sparsewire.batch.table import concat_tables
from sparsewire.data.read import empty_batch, iter_file
from sparsewire.data.source.source import find_spans, iter_chunks, open_source
from sparsewire.formats.chunks import read_batch
from sparsewire.formats.read_plan import Extent
from sparsewire.model.inputs.arguments import build_argument
from sparsewire.model.inputs.usage import Usage

TEXT, TABLE, DICTS = Signature("text"), Signature("table"), Signature("dicts")


def written(folder, columns, name="data", **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / name, **options)
    return folder / name


def read_table(path, signature=TABLE, **options):
    """All of it, with bad rows marked. Batches only join if they have one schema."""
    source = open_source(path, signature=signature, **options)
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
    return [batch for chunk in chunks if len(batch := read_batch(chunk, empty_batch(source)))]


def iter_marked(source, file):
    return iter_file(source, file, mark=True)


def as_frame(table):
    """The features as a model that states nothing gets them."""
    return build_argument("frame", Usage(TABLE, {}), table.features)
