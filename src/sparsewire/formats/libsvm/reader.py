"""libsvm files. They need not state their index base, their width or their number of labels."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from typing import Any, cast

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.batch import without_errors
from sparsewire.batch.csr import INT32_MAX, csr_from_arrays
from sparsewire.batch.limits import MAX_WIDTH
from sparsewire.batch.reading import check_width
from sparsewire.batch.rows import Rows, concat_rows
from sparsewire.errors import DataError
from sparsewire.formats.chunks import Records, place_row, read_batch
from sparsewire.formats.column_names import Stamp, fit_stamped, stamp_for_file
from sparsewire.formats.label_lists import parse_lists
from sparsewire.formats.libsvm.lines import (
    BASE_REMEDY,
    Preamble,
    check_stamps,
    count_rows,
    has_label_lists,
    parse,
    read_preamble,
    read_stamp,
)
from sparsewire.formats.read_plan import Extent, File, ReadPlan, Span
from sparsewire.formats.text.lines import Text
from sparsewire.formats.text.spans import cut_lines, iter_span

logger = logging.getLogger(__name__)

# A scan steps over bad rows, which the caller may want marked, but not over a file of them.
MOST_BAD_ROWS = 1000
# A job looks no further for proof of the base. Its workers refuse any index that contradicts it.
MOST_JOB_SCAN_BYTES = 16 << 20
MOST_JOB_SCAN_FILES = 64

_WEIGHT_OR_QID = re.compile(rb"\n[^\s:#]++(?::|[ \t]++qid:)")
_SIZES_BYTES = 64  # hold a first line of sizes
_FIRST_ROW_BYTES = 1 << 14


@dataclass
class _IndexRange:
    """The range of the indices so far, as written, and the number of labels if there are lists."""

    least: int = MAX_WIDTH
    greatest: int = -1
    n_labels: int | None = None
    greatest_label: int = -1

    def add(self, rows: Rows) -> None:
        if rows.X.nnz:
            self.least = min(self.least, int(rows.X.indices.min()))
            self.greatest = max(self.greatest, int(rows.X.indices.max()))
        labels: Any = rows.labels
        if sp.issparse(labels):
            self.n_labels = max(self.n_labels or 0, labels.shape[1])
        elif labels is not None and len(labels) and not np.ma.isMaskedArray(labels):
            self.greatest_label = max(self.greatest_label, int(np.nan_to_num(labels.max())))

    def count_labels(self) -> int | None:
        """A run of lines with one label each is part of a multi-label file too."""
        return None if self.n_labels is None else max(self.n_labels, self.greatest_label + 1)

    def require_index_zero(self, plan: ReadPlan, files: int, whole: bool = True) -> None:
        if self.least > 0 and (self.greatest >= 0 or not whole):
            found = f"indices run from {self.least:,} to {self.greatest:,}"
            raise DataError(
                f"its {found if whole else 'first rows have no index 0'}, so they may count from 0 "
                f"or from 1, and a wrong guess would shift every column. {BASE_REMEDY}",
                plan.first_uri + (" and the files after it" if files > 1 else ""),
            )


def read_names(files: Iterator[File], plan: ReadPlan) -> Sequence[str] | None:
    for file in files:
        if stamp := _read_first_stamp(file, plan):
            return stamp.names
        if file.size:
            break
    return None


def _read_first_stamp(file: File, plan: ReadPlan) -> Stamp | None:
    texts = iter_span(file, plan.reading.encoding, size=_FIRST_ROW_BYTES)
    # The first text may end above a long first row, after the comment that counts the labels.
    return next((read_stamp(text.data) for text in texts if count_rows(text.data)), None)


def find_cuts(file: File, plan: ReadPlan, size: int) -> list[int]:
    """A file that states its number of rows is read whole, so that they can be counted."""
    stated = read_preamble(file.stream.read(_SIZES_BYTES))
    return cut_lines(file, plan, size) if stated.rows is None else []


def check_conversion(chunk: Any, plan: ReadPlan) -> None:
    if plan.reading.labelled is not False and _WEIGHT_OR_QID.search(b"\n" + chunk.data):
        raise DataError(
            "its lines have weights or a qid, which a conversion would drop. To drop them, call "
            "sparsewire.write(sparsewire.read(source), destination). If the lines have no "
            "labels, give labelled=False (--unlabelled).",
            chunk.uri,
        )


def infer(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    """Decide the base, the width and the labels once, from as much of the input as that takes."""
    texts = ((file, *found) for file in files for found in _iter_texts(file, plan))
    if first := next(texts, None):
        plan = _with_names(_with_preamble(plan, *first[1:]), read_stamp(first[2].data))
    base, width, for_job = (
        plan.reading.index_base,
        plan.reading.n_features,
        plan.signature is not None,
    )
    whole = width is None or (plan.n_labels == 0 and not for_job)
    if plan.feature_names or (base is not None and not whole):
        return plan
    seen, uris, size = _IndexRange(), set(), 0
    bad_rows, first_error, blank = 0, None, Rows(sp.csr_array((0, 0)))
    for file, _, text in chain([first] if first else [], texts):
        uris.add(file.uri)
        chunk = _as_chunk(file, text, plan, 0, MAX_WIDTH if width is None else width + 1)
        before = 0 if text.line in (1, 2) else None
        rows = cast(Rows, read_batch(chunk, blank, before, most_errors=MOST_BAD_ROWS + 1))
        if rows.errors:
            first_error = first_error or place_row(chunk, *min(rows.errors.items()), before)
            if (bad_rows := bad_rows + len(rows.errors)) > MOST_BAD_ROWS:
                raise first_error
        seen.add(without_errors(rows))
        if base is None and (seen.least == 0 or seen.greatest == width):
            base = int(seen.least > 0)
            plan = replace(plan, reading=replace(plan.reading, index_base=base), proven_base=True)
        if width is None and size < MOST_JOB_SCAN_BYTES <= size + len(text.data):
            logger.info(
                "%s: reading all the rows to find their width. To save that, give n_features= "
                "(--n-features).",
                plan.first_uri,
            )
        size += len(text.data)
        if base is not None and not whole:
            return plan
        if (
            for_job
            and not whole
            and (size >= MOST_JOB_SCAN_BYTES or len(uris) > MOST_JOB_SCAN_FILES)
        ):
            seen.require_index_zero(plan, len(uris), whole=False)
    if first_error and (base is None or (width is None and seen.greatest < 0)):
        raise first_error
    if base is None:
        seen.require_index_zero(plan, len(uris))
        base = 0
    width = max(0, seen.greatest + 1 - base) if width is None else width
    reading = replace(plan.reading, index_base=base, n_features=width)
    return replace(plan, reading=reading, n_labels=plan.n_labels or seen.count_labels())


def _with_names(plan: ReadPlan, stamp: Stamp | None) -> ReadPlan:
    """The plan with the columns of the first file, whose names also tell its base and width."""
    reading = plan.reading
    names = reading.columns or (stamp and stamp.names)
    if not names:
        return plan
    check_width(len(names), reading.n_features)
    reading = replace(reading, index_base=0, n_features=len(names))
    return replace(plan, reading=reading, feature_names=tuple(names))


def _find_stamp(file: File, text: Text, plan: ReadPlan) -> Stamp | None:
    """The stamp of the file's first row, given the first text that is read of it."""
    stamp = read_stamp(text.data)
    if stamp and text.line is None:  # a later span
        position = file.stream.tell()
        stamp = _read_first_stamp(replace(file, span=Span(0, file.size), extent=Extent()), plan)
        file.stream.seek(position)
    return (
        stamp_for_file(stamp, plan) if stamp or count_rows(text.data[:_FIRST_ROW_BYTES]) else None
    )


def _iter_texts(file: File, plan: ReadPlan) -> Iterator[tuple[Preamble, Text]]:
    """Runs of lines. The first comes with what the file states above them."""
    promised, rows = None, 0
    for text in iter_span(file, plan.reading.encoding):
        stated = read_preamble(text.data) if text.line == 1 else Preamble()
        if stated.end:
            text, promised = text.split(stated.end)[1]._replace(line=2), stated.rows
        rows += 0 if promised is None else count_rows(text.data)
        yield stated, text
    if promised not in (None, rows) and (file.span is None or file.span.stop >= file.size):
        raise DataError(
            f"its first line says that it has {promised:,} rows, but it has {rows:,}. If it was "
            "not cut short, correct that line."
        )


def _with_preamble(plan: ReadPlan, stated: Preamble, text: Text) -> ReadPlan:
    """The plan with what a file states. The caller's base wins: column 0 may be left empty."""
    reading = plan.reading
    if stated.base is not None and reading.index_base is None:
        plan, reading = replace(plan, proven_base=True), replace(reading, index_base=stated.base)
    if plan.proven_base and stated.base not in (None, reading.index_base):
        raise DataError(
            f"it says that its indices count from {stated.base}, but those before it count from "
            f"{reading.index_base}. Read the files apart."
        )
    if stated.width is not None:
        check_width(stated.width, reading.n_features)
        reading = replace(reading, n_features=stated.width)
    n_labels = stated.n_labels if plan.n_labels is None else plan.n_labels
    if n_labels is None and reading.labelled is not False and has_label_lists(text.data[: 1 << 20]):
        n_labels = 0
    return replace(plan, reading=reading, n_labels=n_labels)


def _as_chunk(file: File, text: Text, plan: ReadPlan, base: int, width: int) -> Records:
    decode = partial(
        parse,
        base=base,
        width=width,
        labelled=plan.reading.labelled,
        n_labels=plan.n_labels,
        lists=plan.signature is None,
    )
    return text.as_chunk(file.uri, decode, _find_line_ends)


def _find_line_ends(data: bytes) -> list[int]:
    return list(accumulate(map(len, data.splitlines(keepends=True))))


def _warn_if_cut(file: File, text: Text) -> None:
    if text.data[-1:] not in b"\r\n":
        logger.warning("%s does not end in a newline. Was it cut in its last line?", file.uri)


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Records]:
    base, width = plan.reading.index_base, plan.reading.n_features
    assert base is not None and width is not None, "infer has set them"
    stamp = None
    for number, (stated, text) in enumerate(_iter_texts(file, plan)):
        _with_preamble(plan, stated, text._replace(data=b""))  # it must agree with the first file
        _warn_if_cut(file, text)
        if not number and (stamp := _find_stamp(file, text, plan)) and stamp.names:
            base, width = 0, len(stamp.names)
        check_stamps(text.data, stamp)
        chunk = _as_chunk(file, text, plan, base, width)
        yield replace(chunk, decode=partial(_parse_as_inferred, chunk.decode, plan, stamp))


def _parse_as_inferred(decode: Any, plan: ReadPlan, stamp: Stamp | None, data: bytes) -> Rows:
    rows = fit_stamped(decode(data), stamp, plan)
    if plan.n_labels is None and sp.issparse(rows.labels):
        raise DataError(
            "it has lines with several labels or none, where the first lines have one each. Leave "
            "out n_features= (--n-features), so that all the lines are looked at first."
        )
    return rows if plan.n_labels is None or plan.signature is None else replace(rows, labels=None)


def read_whole(files: Iterator[File], plan: ReadPlan) -> Rows:
    """All the rows in one pass. `infer` must come first only if the plan has a width."""
    parts, seen, count = [parse(b"", 0, 0, plan.reading.labelled)], _IndexRange(), 0
    stamp = None
    for file in files:
        count, done = count + 1, 0
        for stated, text in _iter_texts(file, plan):
            unbased = plan.reading.index_base is None and seen.greatest >= 0
            if unbased and stated.base:  # what came before was read as if from 0
                seen.require_index_zero(plan, count)
                plan = replace(plan, reading=replace(plan.reading, index_base=0), proven_base=True)
            plan = _with_preamble(plan, stated, text)
            _warn_if_cut(file, text)
            stamp = read_stamp(text.data) if len(parts) == 1 else stamp
            check_stamps(text.data, stamp)
            parts.append(_parse_whole(file, text, plan, done))
            seen.add(parts[-1])
            done += len(parts[-1])
    if (width := plan.reading.n_features) is None:
        width = seen.greatest + 1
        if plan.reading.index_base is None:
            seen.require_index_zero(plan, count)
    n_labels = seen.count_labels()
    return concat_rows([_with_sizes(part, width, n_labels) for part in parts])


def _parse_whole(file: File, text: Text, plan: ReadPlan, done: int) -> Rows:
    base, width = plan.reading.index_base or 0, plan.reading.n_features
    try:
        # 32-bit indices are tried first, as they are faster and nearly always enough.
        rows = _as_chunk(file, text, plan, base, INT32_MAX if width is None else width)(done)
    except DataError:
        if width is not None:
            raise
        rows = _as_chunk(file, text, plan, base, MAX_WIDTH)(done)
    assert isinstance(rows, Rows)
    return rows


def _with_sizes(rows: Rows, width: int, n_labels: int | None) -> Rows:
    labels: Any = rows.labels
    if n_labels is not None:
        if not sp.issparse(labels):
            labels = parse_lists([f"{label:.17g}" for label in labels.tolist()])
        labels = _with_width(labels, n_labels)
    return replace(rows, X=_with_width(rows.X, width), labels=labels)


def _with_width(X: Any, width: int) -> Any:
    return csr_from_arrays(X.data, X.indices, X.indptr, width)
