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
import re
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from sparsewire._native.text import libsvm as _libsvm
from sparsewire.core.columns import as_ids
from sparsewire.core.csr import canonical, csr_from_arrays
from sparsewire.core.limits import MAX_WIDTH
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows, with_csr
from sparsewire.errors import DataError

BASE_REMEDY = (
    "Give index_base= (--index-base; SPARSEWIRE_INDEX_BASE for a server): "
    "1 for Spark and LIBSVM, 0 for XGBoost and scikit-learn."
)

_ID_MARK = b"#sw-id="
_NO_LABEL = re.compile(rb"(?:\A|[\r\n])([ \t]++)\d++:")
_ID = re.compile(re.escape(_ID_MARK) + rb"([^\r\n]*)")


def decode(body: Any, reading: Reading) -> Rows:
    if reading.index_base is None:
        raise DataError(f"libsvm indices may count from 0 or from 1. {BASE_REMEDY}")
    if reading.n_features is None:
        raise DataError("libsvm does not state its width, and none is known. Give n_features.")
    mark = 3 if body[:3] == codecs.BOM_UTF8 else 0
    try:
        return parse(body[mark:], reading.index_base, reading.n_features, reading.labelled)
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
    values, indices, indptr, labels, comments, weighted, unsorted, fault = _libsvm.parse(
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
    text = _libsvm.join(*_listed(labels, "labels"), *_listed(X.data, "values"), indices, indptr)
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
