"""Helpers for the tests of the readers."""

import pytest

import sparsewire as sw
from sparsewire.data.read import iter_marked
from sparsewire.data.source import open_source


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
        for part in iter_marked(source, file):
            if isinstance(part, sw.DataError):
                found.append(part)
            else:
                found += (part.X.toarray() if hasattr(part.X, "toarray") else part.X).tolist()
    return found
