"""Helpers for the tests of the readers."""

import pytest

import sparsewire as sw
from sparsewire.data.read import empty_batch
from sparsewire.data.source.source import iter_chunks, open_source
from sparsewire.formats.chunks import place_row, read_batch


def refusal(path, **options):
    """The DataError that reading raises. It always names a file."""
    with pytest.raises(sw.DataError) as caught:
        sw.read(path, **options)
    assert caught.value.source
    return caught.value


def saved(folder, content, name="data"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def marked(path, **options):
    """Each row as a list, or the error that stands in its place."""
    source = open_source(path, **options)
    found = []
    for file in source.files:
        done = 0
        for chunk in iter_chunks(source, file):
            batch = read_batch(chunk, empty_batch(source), done)
            rows = (batch.X.toarray() if hasattr(batch.X, "toarray") else batch.X).tolist()
            for row, cause in batch.errors.items():
                rows[row] = place_row(chunk, row, cause, done)
            found += rows
            done += len(batch)
    return found
