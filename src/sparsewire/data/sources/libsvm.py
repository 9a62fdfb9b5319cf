"""libsvm files. Their index base and width are decided once, from the whole input."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from sparsewire.core.csr import INT32_MAX, csr_from_arrays
from sparsewire.core.limits import MAX_WIDTH
from sparsewire.core.rows import Rows, concat_rows
from sparsewire.errors import DataError
from sparsewire.formats import libsvm
from sparsewire.formats.chunks import Records, Source, salvage
from sparsewire.formats.lines import iter_text
from sparsewire.storage import FileInfo

logger = logging.getLogger(__name__)

# A scan steps over bad rows, which the caller may want marked, but not over a file of them.
MOST_BAD_ROWS = 1000

_STARTS_WITH_PAIR = re.compile(rb"(?:\s++|#[^\r\n]*+|)*+[^\s:#]++:")


def has_names(source: Source) -> bool:
    return False


def settle(source: Source) -> Source:
    base, width = source.reading.index_base, source.reading.n_features
    if base is None or width is None:
        least, greatest, errors = _scan(source)
        if base is None:
            if errors and not (least == 0 or greatest == width):
                raise errors[0]
            base = _proven_base(source, least, greatest)
        width = max(0, greatest + 1 - base) if width is None else width
    return replace(source, reading=replace(source.reading, index_base=base, n_features=width))


def _scan(source: Source) -> tuple[int, int, list[DataError]]:
    """The least and the greatest index, or as soon as they prove the base of a known width."""
    width = source.reading.n_features
    least, greatest = MAX_WIDTH, -1
    errors: list[DataError] = []
    for file in source.files:
        done = 0
        for piece in _iter_pieces(source, file, 0, MAX_WIDTH if width is None else width + 1):
            for part in salvage(piece, done):
                done += 1 if isinstance(part, DataError) else len(part)
                if isinstance(part, DataError):
                    errors.append(part)
                elif part.X.nnz:
                    least = min(least, int(part.X.indices.min()))
                    greatest = max(greatest, int(part.X.indices.max()))
                if width is not None and (least == 0 or greatest == width):
                    return least, greatest, errors
                if len(errors) > MOST_BAD_ROWS:
                    raise errors[0]
    return least, greatest, errors


def _proven_base(source: Source, least: int, greatest: int) -> int:
    if least == 0 or greatest < 0:
        return 0
    if greatest == source.reading.n_features:
        return 1
    raise DataError(
        f"its indices run from {least:,} to {greatest:,}, so they may count from 0 or from 1, and "
        f"a wrong guess would shift every column. {libsvm.BASE_REMEDY}",
        source.files[0].uri + (" and the files after it" if len(source.files) > 1 else ""),
    )


def iter_pieces(source: Source, file: FileInfo) -> Iterator[Records]:
    base, width = source.reading.index_base, source.reading.n_features
    assert base is not None and width is not None, "the source has not been settled"
    return _noting_weights(source, _iter_pieces(source, file, base, width))


def _decoder(source: Source, base: int, width: int) -> Callable[[bytes], Rows]:
    return partial(
        libsvm.parse, base=base, width=width, labelled=source.reading.labelled, warned=True
    )


def _iter_pieces(source: Source, file: FileInfo, base: int, width: int) -> Iterator[Records]:
    decode = _decoder(source, base, width)
    for text in iter_text(file.uri, source.reading.encoding):
        yield Records(text.data, decode, _line_ends, file.uri, text.offset, line=text.line)


def _noting_weights(source: Source, pieces: Iterator[Records]) -> Iterator[Records]:
    for piece in pieces:
        unsaid = piece.line == 1 and source.reading.labelled is None
        if unsaid and _STARTS_WITH_PAIR.match(piece.data):
            logger.warning(
                "%s: taking the first pair of each line for label:weight. If the rows have "
                "no labels, give labelled=False (--unlabelled).",
                piece.uri,
            )
        yield piece


def _line_ends(data: Any) -> list[int]:
    return list(accumulate(map(len, data.splitlines(keepends=True))))


def read_whole(source: Source) -> Rows:
    """All the rows, in one pass even if the width is not known until its end."""
    if source.reading.n_features is not None:
        source = settle(source)
    base, width = source.reading.index_base, source.reading.n_features
    parts = [libsvm.parse(b"", 0, 0, source.reading.labelled)]
    for file in source.files:
        done = 0
        pieces = _iter_pieces(source, file, base or 0, INT32_MAX if width is None else width)
        for piece in _noting_weights(source, pieces):
            parts.append(
                piece(done) if width is not None else _parse_any_width(source, piece, done)
            )
            done += len(parts[-1])
    if width is None:
        used = [part.X.indices for part in parts if part.X.nnz]
        width = max((int(indices.max()) + 1 for indices in used), default=0)
        if base is None:
            _proven_base(source, min((int(each.min()) for each in used), default=0), width - 1)
    return concat_rows([_with_width(part, width) for part in parts])


def _parse_any_width(source: Source, piece: Records, rows_before: int) -> Rows:
    try:
        return piece(rows_before)
    except DataError:
        # 32-bit indices are tried first, as they are faster and nearly always enough.
        decode = _decoder(source, source.reading.index_base or 0, MAX_WIDTH)
        return replace(piece, decode=decode)(rows_before)


def _with_width(rows: Rows, width: int) -> Rows:
    return replace(rows, X=csr_from_arrays(rows.X.data, rows.X.indices, rows.X.indptr, width))
