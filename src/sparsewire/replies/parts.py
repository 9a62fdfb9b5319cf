"""Parts: the answers to one piece, as replies (a `.out` file) or as a finished file of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple

from sparsewire.core.predictions import Predictions
from sparsewire.core.statistics import Statistics, statistics_of
from sparsewire.replies import JSONLINES, encode_reply, iter_replies, reporting_damage
from sparsewire.replies.files import FILE_TYPES, FileOptions, check_batches
from sparsewire.replies.layout import Layout, blank_predictions, layout_of, read_layout


@dataclass
class Part:
    """What was written, as plain JSON for a receipt. `read_part` needs the layout."""

    rows: int = 0
    marked: int = 0
    layout: Layout = field(default_factory=dict)
    statistics: dict[str, Any] = field(default_factory=dict)


def _read_parquet(stream: Any, layout: Layout) -> Iterator[Predictions]:
    from sparsewire.replies.files import tables

    return tables.read_parquet(stream, layout)


def _read_csv(stream: Any, layout: Layout) -> Iterator[Predictions]:
    from sparsewire.replies.files import tables

    return tables.read_csv(stream, layout)


class PartType(NamedTuple):
    suffix: str
    read: Callable[[Any, Layout], Iterator[Predictions]]


PART_TYPES = {
    "parquet": PartType(".parquet", _read_parquet),
    "csv": PartType(".csv", _read_csv),
    "jsonl": PartType(".jsonl", lambda stream, layout: iter_replies(stream, JSONLINES, layout)),
}


def write_part(
    out: BinaryIO,
    batches: Iterable[Predictions],
    part_type: str,
    *,
    marking: bool = False,
    exact_text: bool = False,
) -> Part:
    """Write the batches as one of PART_TYPES, or as replies of this media type."""
    part, statistics = Part(), Statistics()
    options = FileOptions(marking, exact_text, portable=True)

    def count_batches() -> Iterator[Predictions]:
        for batch in check_batches(batches, marking):
            part.layout = part.layout or layout_of(batch)
            part.rows, part.marked = part.rows + len(batch), part.marked + len(batch.errors)
            statistics.add(statistics_of(batch))
            yield replace(batch, statistics=None)  # they go into the receipt, not the file

    if part_type in PART_TYPES:
        FILE_TYPES[PART_TYPES[part_type].suffix].write(out, count_batches(), options)
    else:
        for batch in count_batches():
            out.write(encode_reply(batch, part_type))
    if options.formulas.count:
        part.layout["apostrophes"] = options.formulas.count
    part.statistics = statistics.to_json()
    return part


def read_part(stream: Any, part_type: str, layout: Layout) -> Iterator[Predictions]:
    """The answers in a part, in at least one batch. A Parquet stream must be seekable."""
    layout = read_layout(layout)
    if part_type in PART_TYPES:
        batches = PART_TYPES[part_type].read(stream, layout)
    else:
        batches = iter_replies(stream, part_type, layout)
    with reporting_damage(f"this is not the {part_type} part that the job wrote"):
        first = next(filter(len, batches), None)
        yield blank_predictions(layout) if first is None else first
        yield from batches
