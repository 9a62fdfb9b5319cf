"""The options that say how to read data. They are the same wherever data is read."""

from __future__ import annotations

import codecs
import re
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

from sparsewire.batch.limits import MAX_WIDTH
from sparsewire.errors import DataError, UsageError


@dataclass(frozen=True)
class Reading:
    """How to turn bytes into rows. Every field is optional.

    Attributes
    ----------
    n_features : the width that rows must have, and that they get if they do not state one.
    index_base : 0 or 1, what libsvm indices count from.
    id_column, label_column : the column or tf.Example feature that holds the id, or the label.
    features_column : Spark ML's vector column in Parquet, or several that make one row.
    columns : the columns or tf.Example features that the model gets, in order.
    keep : columns that are carried beside the rows, with their types.
    text_column : the column of raw text for a pipeline that starts with a vectorizer.
    indices_feature, values_feature, shape_feature : where a record keeps its sparse row.
    missing : the number that an empty cell, a null or an absent named feature stands for.
    text_labels : whether a CSV file's labels are text even though they look like numbers.
    header : the line, from 1, that names a CSV file's columns; 0 if there is none.
    delimiter, decimal : what separates a CSV file's cells, and its decimal mark.
    quote : what encloses a CSV cell, if not `"`; "" if nothing does.
    escape : what stands before a quote inside a CSV cell, such as Spark's backslash.
    footer : how many lines to drop at the end of each CSV or text file, blank ones included.
    thousands : the mark that groups digits in CSV, as in 1,234.50.
    date_format : how dates in text are written, in strptime's codes, such as "%d/%m/%Y".
    encoding : that of a text file without a byte-order mark, if it is not UTF-8.
    sheet : a workbook's sheet: its name, or its position from 0.
    labelled : whether libsvm lines start with a label, where `3:0.5` could be label and weight.
    """

    n_features: int | None = None
    index_base: int | None = None
    id_column: str | None = None
    label_column: str | None = None
    features_column: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    text_column: str | None = None
    indices_feature: str = "indices"
    values_feature: str = "values"
    shape_feature: str = "shape"
    missing: float | None = None
    text_labels: bool = False
    header: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    labelled: bool | None = None
    keep: Sequence[str] | None = None
    quote: str | None = None
    escape: str | None = None
    footer: int | None = None
    thousands: str | None = None
    date_format: str | None = None
    sheet: str | int | None = None


def check_width(width: int, n_features: int | None) -> None:
    """Refuse a matrix that states another width than the one it must have."""
    if n_features is not None and width != n_features:
        raise DataError(
            f"the rows have {width:,} columns, but {n_features:,} features are expected. "
            "Was the data made in the same way as the model's training data?"
        )


def check_option_names(options: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in options.keys() - known:
        close = get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The options are: {', '.join(known)}."
        raise UsageError(f"unknown option {name!r}. {hint}")


def checked_reading(**options: Any) -> Reading:
    """A Reading from a caller's keywords. None stands for an option that was not given."""
    check_option_names(options, [field.name for field in fields(Reading)])
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(given.get("keep"), list | tuple) and not given["keep"]:
        del given["keep"]
    for name, value in given.items():
        convert, expected = _CONVERTERS.get(name, (_name, "a name, as text"))
        try:
            given[name] = convert(value)
        except (TypeError, ValueError, LookupError, re.error):
            raise UsageError(f"{name} must be {expected}, not {value!r}.") from None
    matrices = [name for name in ("columns", "features_column", "text_column") if name in given]
    if len(matrices) > 1:
        raise UsageError(f"{' and '.join(matrices)} each say where the rows are. Give only one.")
    if "delimiter" in given and given["delimiter"] in (given.get("quote"), given.get("escape")):
        raise UsageError("the delimiter cannot also be the quote or the escape.")
    if given.get("thousands") in (".", ","):
        given.setdefault("decimal", "," if given["thousands"] == "." else ".")
    if "decimal" in given and given["decimal"] == given.get("thousands"):
        raise UsageError("decimal and thousands cannot be the same mark.")
    return Reading(**given)


def _require(value: Any, holds: bool) -> Any:
    if not holds:
        raise ValueError(value)
    return value


def _name(value: Any) -> str:
    # Without a header, columns are named by their position.
    return str(_require(value, isinstance(value, str | Integral)))


def _names(value: Any) -> tuple[str, ...]:
    names = tuple(map(_name, _require(value, not isinstance(value, str | bytes | set))))
    return tuple(_require(names, max(Counter(names).values()) == 1))


def _one_or_more(value: Any) -> tuple[str, ...]:
    return _names([value] if isinstance(value, str | Integral) else value)


def _whole(value: Any, most: int = 2**63 - 1) -> int:
    return int(_require(value, isinstance(value, Integral) and 0 <= int(value) <= most))


def _delimiter(value: Any) -> str:
    mark = _SPELLED.get(value) or _name(value)
    return str(_require(mark, len(mark.encode()) == 1 and mark not in '"\r\n\0'))


def _mark(value: Any) -> str:
    return str(_require(value, value in ("", *string.punctuation)))


def _thousands(value: Any) -> str:
    mark = _SPELLED.get(value, value)
    return str(_require(mark, mark in (",", ".", "'", "\u2019", " ", "\xa0", "\u202f", "_")))


def _date_format(value: Any) -> str:
    datetime.strptime(datetime(2024, 1, 31, tzinfo=UTC).strftime(value), value)
    return str(_require(value, re.search("%[Yy]", value) is not None))


def _encoding(value: Any) -> str:
    "".encode(value)  # refuses codecs, such as zlib, that are not for text
    return codecs.lookup(value).name


# Delimiters that are hard to type in a shell.
_SPELLED = {"tab": "\t", r"\t": "\t", "space": " ", r"\x01": "\x01", r"\001": "\x01"}

_CONVERTERS: dict[str, tuple[Any, str]] = {
    "n_features": (
        lambda value: _whole(value, MAX_WIDTH),
        f"a whole number from 0 to {MAX_WIDTH:,}",
    ),
    "index_base": (lambda value: _whole(value, 1), "0 or 1"),
    "columns": (_names, "a list of names, none of them repeated"),
    "keep": (_one_or_more, "a list of names, none of them repeated"),
    "features_column": (_one_or_more, "a name, or a list of names"),
    "id_column": (_name, "one name (to carry more columns to the output, use keep=)"),
    "missing": (lambda value: float(_require(value, isinstance(value, Real))), "a number or NaN"),
    "text_labels": (bool, "True or False"),
    "labelled": (bool, "True or False"),
    "header": (_whole, "the header's line number, or 0 if there is none"),
    "delimiter": (_delimiter, "one ASCII character, or 'tab'"),
    "quote": (_mark, "one punctuation mark, or '' for none"),
    "escape": (_mark, "one punctuation mark, such as a backslash"),
    "decimal": (lambda value: _require(value, value in (".", ",")), "'.' or ','"),
    "sheet": (
        lambda value: value if isinstance(value, str) else _whole(value),
        "a name, or 0, 1...",
    ),
    "footer": (_whole, "a number of lines"),
    "thousands": (_thousands, "a comma, a point, an apostrophe or 'space'"),
    "date_format": (_date_format, "a format with a year, such as '%d/%m/%Y'"),
    "encoding": (_encoding, "a text encoding, such as 'cp1252'"),
}
