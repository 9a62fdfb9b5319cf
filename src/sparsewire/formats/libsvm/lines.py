"""libsvm text: a line per row, `label[:weight] [qid:n] index:value ... [# comment]`.

Values and labels are read as float64. Weights and qid are passed over. The format has no place
for an id or the columns' names, so they end the line as comments: `#sw-id="007" #sw-columns=...`.

A line that starts with `3:0.5` has a label and a weight, or no label. If those labels could be
indices, or a pair is indented, `labelled` must say which.
Among rows without labels a blank line is refused, as it could be an all-zero row.

A multi-label line starts with `3,10`, or with one space if it has no label. Such labels are read as
a sparse matrix. We write its width as a comment, and extreme-classification files state it in a
first line of "rows features labels".
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import orjson
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire._native.text import libsvm
from sparsewire.batch.csr import canonical, csr_from_arrays
from sparsewire.batch.ids import as_ids
from sparsewire.batch.limits import MAX_WIDTH
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Rows, with_csr
from sparsewire.common.documents import load_json
from sparsewire.errors import DataError
from sparsewire.formats.column_names import MIXED, Stamp, complete_stamp, stamp_of, with_names
from sparsewire.formats.encoding import decode_text
from sparsewire.formats.label_lists import format_lists, parse_lists

BASE_REMEDY = (
    "Give index_base= (--index-base; SPARSEWIRE_INDEX_BASE for a server): "
    "1 for Spark and LIBSVM, 0 for XGBoost, and for scikit-learn unless zero_based=False."
)

_ID_MARK = b"#sw-id="
_ID = re.compile(re.escape(_ID_MARK) + rb'("(?:[^"\\\r\n]++|\\.)*+"(?!\S)|\S*)')
_COLUMNS_MARK = b"#sw-columns="
# The digest and any names. An id may hold the same mark, but not at the end of a line.
_COLUMNS = re.compile(_COLUMNS_MARK + rb"([0-9a-f]{12})(\[\S*\])?(?=[\r\n]|\Z)")
# So that the names are one word, in which no other parser finds a pair.
_NAME_ESCAPES = str.maketrans({mark: f"\\u{ord(mark):04x}" for mark in " :#"})
_INDENTED_PAIR = re.compile(rb"\n[ \t]++\d++:")
_SEVERAL_LABELS = re.compile(rb"\n(?:\d++,\d| (?:\d++|qid):)")
# Each line's labels, and what follows them. A line of one space is a row that has nothing.
_LABELLED_LINE = re.compile(
    rb"(?:( )(?=\d++:|qid:|#sw-(?:id|columns)=|[\r\n])|[ \t]*+([^\s#]*+))([^\r\n]*+)\r?\n?"
)
_SIZES = re.compile(rb"(\d{1,14}) +(\d{1,14}) +(\d{1,14})[ \t]*+(?:\r\n?|\n|\Z)")
_COMMENTS = re.compile(rb"(?:\s*+#[^\r\n]*+|)*+")
_STATED_BASE = re.compile(rb"# Column indices are (zero|one)-based")
_STATED_LABELS = re.compile(rb"#sw-labels=(\d{1,14})")
# A label and index:value pairs, below any sizes, comments and rows that are only labels.
_SIGNATURE = re.compile(
    r"(?:\d++ \d++ \d++(?=\s*?[\r\n]))?"
    r"(?:\s++|#[^\r\n]*+|[-+.,\deE]++[ \t]*+(?=[#\r\n])|)*+"
    r"(?:(?:[-+.:\w]++|[\d,]++)[ \t]++)?"
    r"(?:qid|\d++):[-+.\w]++(?:[ \t]++\d++:|[ \t]*+(?:[#\r\n]|\Z))"
)


class Preamble(NamedTuple):
    """What a file states above its rows."""

    end: int = 0  # of the line of sizes
    base: int | None = None
    rows: int | None = None
    width: int | None = None
    n_labels: int | None = None


def read_preamble(text: Any) -> Preamble:
    if sizes := _SIZES.match(text):
        return Preamble(sizes.end(), 0, *map(int, sizes.groups()))
    comments = _COMMENTS.match(text)
    assert comments is not None, "the pattern may match nothing"
    base, labels = _STATED_BASE.search(comments[0]), _STATED_LABELS.search(comments[0])
    return Preamble(
        base=int(base[1] == b"one") if base else None, n_labels=int(labels[1]) if labels else None
    )


def read_stamp(text: Any) -> Stamp | None:
    """What the first row says of its columns, or else the first that says anything."""
    if not (found := _COLUMNS.search(text)):
        return None
    try:
        names = tuple(load_json(found[2], list[str])) if found[2] else None
    except ValueError:
        raise DataError("its #sw-columns comment is damaged.") from None
    return Stamp(found[1].decode(), names)


def check_stamps(text: bytes, stamp: Stamp | None) -> None:
    """Refuse lines that state other columns than these."""
    if b"#" not in text:
        return
    alike = text.count(_COLUMNS_MARK + stamp.digest.encode()) if stamp else 0
    if text.count(_COLUMNS_MARK) > alike and any(
        not stamp or found[1].decode() != stamp.digest for found in _COLUMNS.finditer(text)
    ):
        raise DataError(MIXED)


def match_columns(body: bytes, reading: Reading, columns: Sequence[str]) -> Reading:
    stamp = complete_stamp(read_stamp(body), columns)
    return replace(reading, n_features=len(stamp.names)) if stamp and stamp.names else reading


def count_rows(text: bytes) -> int:
    return len(_find_rows(text))


def _find_rows(text: Any) -> list[re.Match[bytes]]:
    lines = _LABELLED_LINE.finditer(text)
    return [line for line in lines if line[1] or line[2] or line[3][:1] not in b"#"]


def has_label_lists(text: Any) -> bool:
    return _find_line(_SEVERAL_LABELS, text) is not None


def _find_line(pattern: re.Pattern[bytes], text: Any) -> int | None:
    """Where the first line that matches starts. A pattern that opens with a plain newline is
    searched for 40 times as fast as one that opens with a choice."""
    found = pattern.search(b"\n" + bytes(text).replace(b"\r", b"\n"))
    return found.start() if found else None


def is_libsvm(head: bytes) -> bool:
    return _SIGNATURE.match(decode_text(head)) is not None


def check_request(body: Any, reading: Reading) -> tuple[int, int]:
    """The index base and the width, neither of which plain libsvm states."""
    if stamp := read_stamp(body):  # we wrote it
        width = len(stamp.names) if stamp.names else reading.n_features
        reading = replace(reading, index_base=0, n_features=width)
    if reading.index_base is None:
        raise DataError(f"libsvm indices may count from 0 or from 1. {BASE_REMEDY}")
    if reading.n_features is None:
        raise DataError(
            "libsvm does not state its width, and none is known. "
            "Give n_features= (SPARSEWIRE_N_FEATURES for a server)."
        )
    return reading.index_base, reading.n_features


def decode(body: Any, reading: Reading, *, labels: bool = True) -> Rows:
    base, width = check_request(body, reading)
    start = 3 if body[:3] == codecs.BOM_UTF8 else 0
    stated = read_preamble(memoryview(body)[start:])
    start += stated.end
    if stamp := read_stamp(body):
        check_stamps(bytes(body), stamp)
    try:
        rows = parse(
            body[start:], base, width, reading.labelled, n_labels=stated.n_labels, lists=labels
        )
    except DataError as error:
        raise error.within(offset=start) from None
    return with_names(rows, stamp)


def parse(
    text: Any,
    base: int,
    width: int,
    labelled: bool | None = None,
    *,
    n_labels: int | None = None,
    lists: bool = True,
) -> Rows:
    """Rows from whole lines. Blank lines and comments are not rows.

    `n_labels` says that the lines are multi-label: that many, or 0 if only the lines can tell.
    Without `lists`, such labels are masked rather than read.
    """
    if width > MAX_WIDTH:
        raise DataError(f"a width of {width:,} is beyond the limit of {MAX_WIDTH:,} columns.")
    if n_labels is not None and labelled is not False:
        return _parse_multilabel(text, base, width, n_labels or None, lists)
    values, indices, indptr, labels, comments, weighted, unsorted, fault = libsvm.parse(
        text, base, width, labelled is not False
    )
    if (weighted or (fault and fault[0] == "label")) and has_label_lists(text):
        return _parse_multilabel(text, base, width, None, lists)
    if fault:
        kind, record, line, field = fault
        raise DataError(
            _describe_fault(kind, text[field : field + 64], base, width), None, record, line
        )
    if labelled is None and weighted:
        _refuse_indented_pairs(text)
    if labelled is None and 0 < weighted == len(labels) and b"qid:" not in bytes(text):
        _refuse_if_features(labels)
    if labelled is False:
        _refuse_blank_lines(text)
    X = csr_from_arrays(values, indices, indptr, width)
    if unsorted:
        X.sum_duplicates()
    return Rows(X, _read_ids(text, comments), None if labelled is False else labels)


def _parse_multilabel(text: Any, base: int, width: int, n_labels: int | None, lists: bool) -> Rows:
    """The native parser gets each line with a plain label in place of its list."""
    lines = _find_rows(text)
    fields = [(line[2] or b"").decode("latin-1") for line in lines]
    try:
        for row, field in enumerate(fields):
            if ":" in field:
                raise DataError(
                    "the line starts with a pair, where others have a list of labels or a space "
                    "for none. If no line has labels, give labelled=False (--unlabelled).",
                    record=row,
                )
        rows = parse(b"".join(b"0 %s\n" % line[3] for line in lines), base, width, True)
        labels = parse_lists(fields, n_labels) if lists else np.ma.array(rows.labels, mask=True)
    except DataError as error:
        offset = None if error.record is None else lines[error.record].start()
        raise DataError(error.cause, None, error.record, offset) from None
    return replace(rows, labels=labels)


def _describe_fault(kind: str, field: Any, base: int, width: int) -> str:
    # Messages reach logs and error replies, so they quote no value from the row.
    if kind == "label":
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


def _refuse_if_features(labels: NDArray[Any]) -> None:
    """Taking a row's first entry for `label:weight` would drop it without a trace."""
    if ((labels >= 0) & (labels == np.floor(labels))).all():
        raise DataError(
            "the lines start with a pair that could be label:weight or index:value. Put a plain "
            "label, such as 0, before each row, or give labelled=True or False (--labelled, "
            "--unlabelled; SPARSEWIRE_LABELLED for a server).",
            record=0,
        )


def _refuse_indented_pairs(text: Any) -> None:
    if (offset := _find_line(_INDENTED_PAIR, text)) is not None:
        above = bytes(text[:offset]).splitlines()
        raise DataError(
            "the line is indented, and starts with a pair that could be label:weight or "
            "index:value. Give it a label, or give labelled=True or False (--labelled, "
            "--unlabelled; SPARSEWIRE_LABELLED for a server).",
            record=sum(line.strip()[:1] not in (b"", b"#") for line in above),
            offset=offset,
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


def _read_ids(text: Any, comments: NDArray[Any]) -> NDArray[Any] | None:
    if (comments < 0).all() or not _ID.search(text):
        return None
    found = [_ID.match(text, offset) for offset in comments[comments >= 0].tolist()]
    written = [match[1] for match in found if match]
    if not written:
        return None
    try:
        ids = [orjson.loads(one) for one in written]
    except ValueError:
        raise DataError(f"a {_ID_MARK.decode()} comment is damaged.") from None
    return as_ids(ids, len(comments))


def encode(rows: Rows) -> bytes:
    """Lines that read back exactly, with indices from 0. Rows without labels get the label 0."""
    X = canonical(with_csr(rows).X)
    several = sp.issparse(rows.labels)
    labels = np.zeros(len(rows)) if rows.labels is None or several else rows.labels
    if labels.dtype == object or labels.ndim != 1:
        raise DataError(
            "libsvm takes one number a row as its label, or a sparse matrix of ones. "
            "Use recordio for these."
        )
    indices, indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    text = libsvm.join(
        *_spell_numbers(labels, "labels"), *_spell_numbers(X.data, "values"), indices, indptr
    )
    if rows.ids is not None:
        text = b"".join(
            b"%s %s%s\n" % (line, _ID_MARK, json.dumps(row_id).encode())
            for line, row_id in zip(text.splitlines(), rows.ids.tolist(), strict=True)
        )
    if stamp := stamp_of(rows):
        names = json.dumps(stamp.names, separators=(",", ":")).translate(_NAME_ESCAPES)
        text = text.replace(b"\n", b" %s%s\n" % (_COLUMNS_MARK, stamp.digest.encode()))
        text = text.replace(b"\n", names.encode() + b"\n", 1)
    return _with_lists(text, rows.labels) if several else text


def _with_lists(text: bytes, labels: Any) -> bytes:
    """Lines with the label 0, given these labels in its place."""
    if (canonical(labels).data != 1).any():
        raise DataError("libsvm lists a row's labels, so their values must be 1. Use recordio.")
    lines = zip(format_lists(labels), text.splitlines(), strict=True)
    return b"#sw-labels=%d\n" % labels.shape[1] + b"".join(
        b"%s %s\n" % (listed.encode(), line[2:]) for listed, line in lines
    )


def _spell_numbers(numbers: NDArray[Any], name: str) -> tuple[NDArray[np.float64], bytes]:
    doubles = np.ascontiguousarray(numbers, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        if not np.array_equal(doubles.astype(numbers.dtype), numbers, equal_nan=True):
            raise DataError(
                f"libsvm is read as float64, which cannot hold these {numbers.dtype} {name} "
                "exactly. Use npz, or round them first."
            )
    return doubles, orjson.dumps(doubles, option=orjson.OPT_SERIALIZE_NUMPY)
