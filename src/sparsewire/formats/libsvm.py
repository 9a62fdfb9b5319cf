"""libsvm text: a line per row, `label[:weight] [qid:n] index:value ... [# comment]`.

Values and labels are read as float64. Weights and qid are passed over. The format has no place
for an id, so we write it as a comment that other readers ignore: `#sw-id="007"`.

A line that starts with `3:0.5` has a label and a weight, or no label. If those labels could be
indices (whole, and each below its row's next index), `labelled` must say which, unless they are all
0 or 1: those are read as labels, with a warning. A space and then a pair always needs `labelled`.
Among rows without labels a blank line is refused, as it could be an all-zero row.
"""

from __future__ import annotations

import codecs
import json
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from sparsewire._native.text import libsvm
from sparsewire.core.columns import as_ids
from sparsewire.core.csr import INT32_MAX, canonical, csr_from_arrays
from sparsewire.core.encoding import decode_text
from sparsewire.core.limits import MAX_WIDTH
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows, concat_rows, with_csr
from sparsewire.errors import DataError
from sparsewire.formats.chunks import File, ReadPlan, Records, salvage
from sparsewire.formats.lines import iter_text

logger = logging.getLogger(__name__)

# A scan steps over bad rows, which the caller may want marked, but not over a file of them.
MOST_BAD_ROWS = 1000

BASE_REMEDY = (
    "Give index_base= (--index-base; SPARSEWIRE_INDEX_BASE for a server): "
    "1 for Spark and LIBSVM, 0 for XGBoost and scikit-learn."
)

_ID_MARK = b"#sw-id="
_NO_LABEL = re.compile(rb"(?:\A|[\r\n])([ \t]++)\d++:")
_ID = re.compile(re.escape(_ID_MARK) + rb"([^\r\n]*)")
_STARTS_WITH_PAIR = re.compile(rb"(?:\s++|#[^\r\n]*+|)*+[^\s:#]++:")
# A label and index:value pairs, below any comments and rows that are only a label.
_SIGNATURE = re.compile(
    r"(?:\s++|#[^\r\n]*+|[-+.\deE]++[ \t]*+(?=[#\r\n])|)*+"
    r"(?:(?:[-+.:\w]++|[\d,]++)[ \t]++)?"
    r"(?:qid|\d++):[-+.\w]++(?:[ \t]++\d++:|[ \t]*+(?:[#\r\n]|\Z))"
)


def is_libsvm(head: bytes) -> bool:
    return _SIGNATURE.match(decode_text(head)) is not None


def check_request(body: Any, reading: Reading) -> tuple[int, int]:
    """The index base and the width, neither of which a body can tell."""
    if reading.index_base is None:
        raise DataError(f"libsvm indices may count from 0 or from 1. {BASE_REMEDY}")
    if reading.n_features is None:
        raise DataError(
            "libsvm does not state its width, and none is known. "
            "Give n_features= (SPARSEWIRE_N_FEATURES for a server)."
        )
    return reading.index_base, reading.n_features


def decode(body: Any, reading: Reading) -> Rows:
    base, width = check_request(body, reading)
    mark = 3 if body[:3] == codecs.BOM_UTF8 else 0
    try:
        return parse(body[mark:], base, width, reading.labelled)
    except DataError as error:
        raise error.within(offset=mark) from None


def parse(
    text: Any, base: int, width: int, labelled: bool | None = None, *, warned: bool = False
) -> Rows:
    """Rows from whole lines. Blank lines and comments are not rows.

    `warned` says that the user has been told that a leading pair is taken for `label:weight`.
    """
    if width > MAX_WIDTH:
        raise DataError(f"a width of {width:,} is beyond the limit of {MAX_WIDTH:,} columns.")
    values, indices, indptr, labels, comments, weighted, unsorted, fault = libsvm.parse(
        text, base, width, labelled is not False
    )
    if fault:
        kind, record, line, field = fault
        raise DataError(_cause(kind, text[field : field + 64], base, width), None, record, line)
    if labelled is None and weighted:
        _refuse_empty_labels(text)
    if labelled is None and 0 < weighted == len(labels) and (labels.max() > 1 or not warned):
        _refuse_if_features(labels, indices, indptr, base)
    if labelled is False:
        _refuse_blank_lines(text)
    X = csr_from_arrays(values, indices, indptr, width)
    if unsorted:
        X.sum_duplicates()
    return Rows(X, _ids(text, comments), None if labelled is False else labels)


def _cause(kind: str, field: Any, base: int, width: int) -> str:
    # Messages reach logs and error replies, so they quote no value from the row.
    if kind == "label":
        if re.match(rb"\d+(,\d+)+\s", field):
            return "the line has several labels, which cannot be read. Keep one label a line."
        return "the line does not start with a numeric label. Is this libsvm?"
    digits = re.match(rb"(\d+):", field)
    if digits is None:
        return "a field is not index:value, with a whole number from 0 as the index."
    index = int(digits[1])
    if kind == "pair":
        return f"the value at index {index:,} is not a number. The decimal mark must be a point."
    if index < base:
        return f"there is an index 0, so the indices cannot count from 1. {BASE_REMEDY}"
    if width == MAX_WIDTH:
        return f"index {index:,} is beyond the limit of {MAX_WIDTH:,} columns."
    hint = (
        "Do the indices count from 1 (index_base=1)?"
        if index == width
        else "Was the data made with the vectorizer that the model was trained with?"
    )
    return f"index {index:,} is outside the {width:,} features, counted from {base}. {hint}"


def _refuse_if_features(
    labels: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], base: int
) -> None:
    """Taking a row's first entry for `label:weight` would drop it without a trace."""
    filled = np.diff(indptr) > 0
    like_indices = (labels >= 0) & (labels == np.floor(labels))
    ascending = labels[filled] < indices[indptr[:-1][filled]] + base
    if like_indices.all() and ascending.all():
        raise DataError(
            "the lines start with a pair that could be label:weight or index:value. Put a plain "
            "label, such as 0, before each row, or give labelled=True or False (--labelled, "
            "--unlabelled; SPARSEWIRE_LABELLED for a server).",
            record=0,
        )


def _refuse_empty_labels(text: Any) -> None:
    """scikit-learn leaves just a space for a row that has none of several labels."""
    if found := _NO_LABEL.search(text):
        above = bytes(text[: found.start(1)]).splitlines()
        raise DataError(
            "the line has a space where its label should be, and then a pair that could be "
            "index:value. Give it a label, or give labelled=True or False (--labelled, "
            "--unlabelled; SPARSEWIRE_LABELLED for a server).",
            record=sum(line.strip()[:1] not in (b"", b"#") for line in above),
            offset=found.start(1),
        )


def _refuse_blank_lines(text: Any) -> None:
    """Without labels, an all-zero row is a blank line, and passing over it would shift the rest."""
    offset = record = 0
    for line in bytes(text).splitlines(keepends=True):
        if not line.strip():
            raise DataError(
                "the line is blank, which among rows without labels could be an all-zero row. "
                "Remove it, or write such a row as 1:0.",
                record=record,
                offset=offset,
            )
        offset += len(line)
        record += not line.lstrip().startswith(b"#")


def _ids(text: Any, comments: NDArray[Any]) -> NDArray[Any] | None:
    found = [_ID.match(text, offset) for offset in comments[comments >= 0].tolist()]
    written = [match[1] for match in found if match]
    if not written:
        return None
    try:
        ids = [orjson.loads(one) for one in written]
    except ValueError:
        raise DataError(f"a {_ID_MARK.decode()} comment is damaged.") from None
    return as_ids(ids, len(comments))


def encode(rows: Rows, index_base: int = 0) -> bytes:
    """Lines that read back exactly. Rows without labels get the label 0."""
    X = canonical(with_csr(rows).X)
    labels = np.zeros(len(rows)) if rows.labels is None else rows.labels
    if labels.dtype == object or labels.ndim != 1:
        raise DataError("libsvm takes one number a row as its label. Use recordio for these.")
    indices = X.indices.astype(np.int64) + index_base
    indptr = X.indptr.astype(np.int64)
    text = libsvm.join(*_listed(labels, "labels"), *_listed(X.data, "values"), indices, indptr)
    if rows.ids is None:
        return text
    return b"".join(
        b"%s %s%s\n" % (line, _ID_MARK, json.dumps(row_id).encode())
        for line, row_id in zip(text.splitlines(), rows.ids.tolist(), strict=True)
    )


def _listed(numbers: NDArray[Any], name: str) -> tuple[NDArray[np.float64], bytes]:
    doubles = np.ascontiguousarray(numbers, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        if not np.array_equal(doubles.astype(numbers.dtype), numbers, equal_nan=True):
            raise DataError(
                f"libsvm is read as float64, which cannot hold these {numbers.dtype} {name} "
                "exactly. Use npz, or round them first."
            )
    return doubles, orjson.dumps(doubles, option=orjson.OPT_SERIALIZE_NUMPY)


def settle(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    """Decide the index base and the width once, from as much of the input as that takes."""
    base, width = plan.reading.index_base, plan.reading.n_features
    if base is not None and width is not None:
        return plan
    least, greatest, count = MAX_WIDTH, -1, 0
    errors: list[DataError] = []
    for file in files:
        count += 1
        for part in salvage(_cut(file, plan, 0, MAX_WIDTH if width is None else width + 1)):
            if isinstance(part, DataError):
                errors.append(part)
            elif part.X.nnz:
                least = min(least, int(part.X.indices.min()))
                greatest = max(greatest, int(part.X.indices.max()))
            if width is not None and (least == 0 or greatest == width):
                return replace(plan, reading=replace(plan.reading, index_base=int(least > 0)))
            if len(errors) > MOST_BAD_ROWS:
                raise errors[0]
    if base is None:
        if errors and least > 0:
            raise errors[0]
        _require_index_zero(plan, count, least, greatest)
        base = 0
    width = max(0, greatest + 1 - base) if width is None else width
    return replace(plan, reading=replace(plan.reading, index_base=base, n_features=width))


def _require_index_zero(plan: ReadPlan, files: int, least: int, greatest: int) -> None:
    if least > 0 and greatest >= 0:
        raise DataError(
            f"its indices run from {least:,} to {greatest:,}, so they may count from 0 or from 1, "
            f"and a wrong guess would shift every column. {BASE_REMEDY}",
            plan.first_uri + (" and the files after it" if files > 1 else ""),
        )


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Records]:
    base, width = plan.reading.index_base, plan.reading.n_features
    for chunk in _cut(file, plan, base or 0, INT32_MAX if width is None else width):
        unsaid = chunk.line == 1 and plan.reading.labelled is None
        if unsaid and _STARTS_WITH_PAIR.match(chunk.data):
            logger.warning(
                "%s: taking the first pair of each line for label:weight. If the rows have "
                "no labels, give labelled=False (--unlabelled).",
                file.uri,
            )
        yield chunk


def _cut(file: File, plan: ReadPlan, base: int, width: int) -> Iterator[Records]:
    decode = partial(parse, base=base, width=width, labelled=plan.reading.labelled, warned=True)
    for text in iter_text(file.stream.read, plan.reading.encoding):
        yield Records(text.data, decode, _line_ends, file.uri, text.offset, line=text.line)


def _line_ends(data: bytes) -> list[int]:
    return list(accumulate(map(len, data.splitlines(keepends=True))))


def read_whole(files: Iterator[File], plan: ReadPlan) -> Rows:
    """All the rows in one pass. The plan need be settled only if it has a width."""
    base, width = plan.reading.index_base, plan.reading.n_features
    parts, count = [parse(b"", 0, 0, plan.reading.labelled)], 0
    for file in files:
        count, done = count + 1, 0
        for chunk in read_chunks(file, plan):
            try:
                parts.append(chunk(done))
            except DataError:
                if width is not None:
                    raise
                # 32-bit indices are tried first, as they are faster and nearly always enough.
                parts.append(replace(chunk, decode=partial(chunk.decode, width=MAX_WIDTH))(done))
            done += len(parts[-1])
    if width is None:
        used = [part.X.indices for part in parts if part.X.nnz]
        width = max((int(indices.max()) + 1 for indices in used), default=0)
        if base is None:
            least = min((int(indices.min()) for indices in used), default=0)
            _require_index_zero(plan, count, least, width - 1)
    return concat_rows([_with_width(part, width) for part in parts])


def _with_width(rows: Rows, width: int) -> Rows:
    return replace(rows, X=csr_from_arrays(rows.X.data, rows.X.indices, rows.X.indptr, width))
