"""Text for an image of sparsewire 0.1, which takes only numbers: this machine vectorises it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparsewire.core.rows import Rows, as_rows
from sparsewire.core.table import Table
from sparsewire.errors import JobError, ModelError
from sparsewire.formats.chunks import BadRow
from sparsewire.jobs.inputs.opening import Input
from sparsewire.jobs.inputs.record_stream import Batches, EncodedRecords
from sparsewire.jobs.inputs.table_stream import TableStream
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.model import structure
from sparsewire.model.loaded import load
from sparsewire.model.package import archive

TEXTS_PER_BATCH = 4096


def suit_old_image(
    request: Request, package: Package, opened: Input, scratch: Path
) -> tuple[Package, Input]:
    """If the image needs it: the model from after its vectorizer, and the rows that enter there."""
    if not (request.runner.reads_only_records and isinstance(opened, TableStream)):
        return package, opened
    if request.earlier is not None and request.earlier.version == 1:
        return package, opened  # its rows are staged, and are only to be recognised
    from_step = package.from_step or package.info.text_step
    if not (request.dataset.is_text and from_step):
        raise JobError(
            f"{request.runner.reads_only_records}, so it cannot take this input. Leave image= out, "
            "and make a new one with: sparsewire image build MODEL && sparsewire image push MODEL"
        )
    steps = structure.split_at(load(package.folder).__wrapped__, from_step)[0]
    folder = str(scratch / "vectorized")
    options: dict[str, Any] = {**request.model_options, "from_step": from_step}
    info = archive.stage(request.model, folder, **options)
    records = EncodedRecords(
        opened.format,
        opened.files,
        kept=opened.kept,
        batches=lambda: _vectorize_stream(opened, steps, request.marking),
    )
    return replace(package, folder=folder, info=info), records


def _vectorize_stream(opened: TableStream, steps: list[Any], marking: bool) -> Batches:
    rows_read: dict[int, int] = {}
    for source, table in opened.tables():
        uri, before = opened.files[source].uri if opened.files else None, rows_read.get(source, 0)
        for first, part in _split_at_bad_rows(table):
            if not part.errors:
                yield source, _vectorize(part, steps)
                continue
            bad = BadRow(part.errors[0], uri, before + first)
            if not marking:
                raise bad
            bad.sides = part
            yield source, bad
        rows_read[source] = before + len(table)


def _split_at_bad_rows(table: Table) -> Iterator[tuple[int, Table]]:
    """Runs of text and single bad rows, each with the number of its first row."""
    texts = table.features.column(0).to_pylist()
    absent = {row: "the text is missing" for row, text in enumerate(texts) if text is None}
    errors, table = absent | table.errors, replace(table, errors={})
    start = 0
    for stop in [*sorted(errors), len(table)]:
        for first in range(start, stop, TEXTS_PER_BATCH):
            yield first, table[first : min(first + TEXTS_PER_BATCH, stop)]
        if stop in errors:
            yield stop, replace(table[stop], errors={0: errors[stop]})
        start = stop + 1


def _vectorize(table: Table, steps: list[Any]) -> Rows:
    X = table.features.column(0).to_pylist()
    for step in steps:
        try:
            X = step.transform(X)
        except Exception as error:
            raise ModelError(
                f"the pipeline's {type(step).__name__} fails on the text, with {error!r:.300}. The "
                "steps before from_step (--from-step) must turn any list of strings into numbers."
            ) from error
    rows = as_rows(X)
    if len(rows) != len(table):
        raise ModelError(f"the pipeline made {len(rows):,} rows of {len(table):,} texts.")
    return replace(rows, ids=table.ids)
