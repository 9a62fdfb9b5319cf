"""libsvm files. They need not state their index base, their width or their number of labels."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.core.csr import INT32_MAX, csr_from_arrays
from sparsewire.core.limits import MAX_WIDTH
from sparsewire.core.reading import check_width
from sparsewire.core.rows import Rows, concat_rows
from sparsewire.errors import DataError
from sparsewire.formats.chunks import Records, salvage
from sparsewire.formats.label_lists import parse_lists
from sparsewire.formats.libsvm.lines import (
    BASE_REMEDY,
    Preamble,
    has_label_lists,
    parse,
    read_preamble,
)
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.text.lines import Text
from sparsewire.formats.text.spans import iter_span

logger = logging.getLogger(__name__)

# A scan steps over bad rows, which the caller may want marked, but not over a file of them.
MOST_BAD_ROWS = 1000
# A job looks no further for proof of the base. Its workers refuse any index that contradicts it.
MOST_JOB_SCAN_BYTES = 16 << 20
MOST_JOB_SCAN_FILES = 64

_STARTS_WITH_PAIR = re.compile(rb"(?:\s*?[\r\n]|[ \t]*+#[^\r\n]*+|)*+(?! \d)[ \t]*+[^\s:#]++:")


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


def settle(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    """Decide the base, the width and the labels once, from as much of the input as that takes."""
    texts = ((file, *found) for file in files for found in _iter_texts(file, plan))
    if first := next(texts, None):
        plan = _with_preamble(plan, *first[1:])
    base, width, for_job = plan.reading.index_base, plan.reading.n_features, plan.takes is not None
    whole = width is None or (plan.n_labels == 0 and not for_job)
    if base is not None and not whole:
        return plan
    seen, errors, uris, size = _IndexRange(), list[DataError](), set(), 0
    for file, _, text in chain([first] if first else [], texts):
        uris.add(file.uri)
        chunk = _as_chunk(file, text, plan, 0, MAX_WIDTH if width is None else width + 1)
        for part in salvage([chunk], 0 if text.line in (1, 2) else None):
            if isinstance(part, DataError):
                errors.append(part)
            else:
                seen.add(part)
            if len(errors) > MOST_BAD_ROWS:
                raise errors[0]
            if base is None and (seen.least == 0 or seen.greatest == width):
                base = int(seen.least > 0)
                plan = replace(
                    plan, reading=replace(plan.reading, index_base=base), proven_base=True
                )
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
    if base is None:
        if errors:
            raise errors[0]
        seen.require_index_zero(plan, len(uris))
        base = 0
    width = max(0, seen.greatest + 1 - base) if width is None else width
    reading = replace(plan.reading, index_base=base, n_features=width)
    return replace(plan, reading=reading, n_labels=plan.n_labels or seen.count_labels())


def _iter_texts(file: File, plan: ReadPlan) -> Iterator[tuple[Preamble, Text]]:
    """Runs of lines. The first comes with what the file states above them."""
    for text in iter_span(file, plan.reading.encoding):
        stated = read_preamble(text.data) if text.line == 1 else Preamble()
        yield stated, text.split(stated.end)[1]._replace(line=2) if stated.end else text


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
        warned=True,
        n_labels=plan.n_labels,
        lists=plan.takes is None,
    )
    return text.as_chunk(file.uri, decode, _find_line_ends)


def _find_line_ends(data: bytes) -> list[int]:
    return list(accumulate(map(len, data.splitlines(keepends=True))))


def _warn_of_doubts(file: File, text: Text, plan: ReadPlan) -> None:
    if text.line == 1 and plan.reading.labelled is None and _STARTS_WITH_PAIR.match(text.data):
        logger.warning(
            "%s: taking the first pair of each line for label:weight. If the rows have "
            "no labels, give labelled=False (--unlabelled).",
            file.uri,
        )
    if text.data[-1:] not in b"\r\n":
        logger.warning("%s does not end in a newline. Was it cut in its last line?", file.uri)


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Records]:
    base, width = plan.reading.index_base, plan.reading.n_features
    assert base is not None and width is not None, "they are settled"
    for stated, text in _iter_texts(file, plan):
        _with_preamble(plan, stated, text._replace(data=b""))  # it must agree with the first file
        _warn_of_doubts(file, text, plan)
        chunk = _as_chunk(file, text, plan, base, width)
        yield replace(chunk, decode=partial(_parse_as_settled, chunk.decode, plan))


def _parse_as_settled(decode: Any, plan: ReadPlan, data: bytes) -> Rows:
    rows: Rows = decode(data)
    if plan.n_labels is None and sp.issparse(rows.labels):
        raise DataError(
            "it has lines with several labels or none, where the first lines have one each. Leave "
            "out n_features= (--n-features), so that all the lines are looked at first."
        )
    return rows if plan.n_labels is None or plan.takes is None else replace(rows, labels=None)


def read_whole(files: Iterator[File], plan: ReadPlan) -> Rows:
    """All the rows in one pass. The plan need be settled only if it has a width."""
    parts, seen, count = [parse(b"", 0, 0, plan.reading.labelled)], _IndexRange(), 0
    for file in files:
        count, done, promised = count + 1, 0, None
        for stated, text in _iter_texts(file, plan):
            unbased = plan.reading.index_base is None and seen.greatest >= 0
            if unbased and stated.base:  # what came before was read as if from 0
                seen.require_index_zero(plan, count)
                plan = replace(plan, reading=replace(plan.reading, index_base=0), proven_base=True)
            plan = _with_preamble(plan, stated, text)
            promised = promised or stated.rows
            _warn_of_doubts(file, text, plan)
            parts.append(_parse_whole(file, text, plan, done))
            seen.add(parts[-1])
            done += len(parts[-1])
        if promised not in (None, done):
            logger.warning("%s says that it has %d rows, but has %d.", file.uri, promised, done)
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
