"""Detecting a file's format: by its content, and failing that by its name."""

from __future__ import annotations

import re
from collections.abc import Sequence

from sparsewire import storage
from sparsewire.batch.names import folded, has_column
from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature
from sparsewire.errors import DataError
from sparsewire.formats.csv.layout import OWN_NAMES, is_word
from sparsewire.formats.csv.syntax import Syntax, strip_cell
from sparsewire.formats.encoding import decode_text
from sparsewire.formats.json.arrays import is_array
from sparsewire.formats.json.reader import is_json
from sparsewire.formats.registry import FORMATS, Format, format_by_suffix
from sparsewire.storage import FileInfo, compression

HEAD_BYTES = 1 << 16
EMPTY_FORMAT = FORMATS["recordio"]  # for files without content: its reader finds no rows in them

_DELIMITER = re.compile(r"[,;\t|\x01]")
_NUMBERS = re.compile(r"(?:#[^\n]*+|[-+.\d\s]++|[eE]|nan?|inf?)++")
_AS_PARQUET = "Save it as Parquet or CSV."
_AS_XLSX = "Save it as .xlsx, without a password, or as CSV."
# How files start that people take for data, what they are, and the way out. The first match holds.
_UNREAD = [
    (rb"PK\x03\x04.{26}mimetype", "an OpenDocument file", _AS_XLSX),
    (rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "an old or encrypted Office file", _AS_XLSX),
    (rb".{257}ustar[\0 ]", "a tar archive", "Unpack it, and name the files that were in it."),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", "Unpack it, and name the files that were in it."),
    (rb"FEA1\0", "a Feather file of version 1", "Save it again, or as Parquet."),
    (rb"Obj\x01", "an Avro file", _AS_PARQUET),
    (rb"\x89HDF\r\n", "an HDF5 file", _AS_PARQUET),
    (rb"SQLite format 3\0", "an SQLite database", "Export the table as Parquet or CSV."),
    (rb"%PDF-\d", "a PDF", "Extract its text, a row on each line."),
]


def detect_format(
    files: Sequence[FileInfo], reading: Reading, signature: Signature | None = None
) -> Format:
    """That of the first file that has any content, or a name that tells it."""
    for file in files:
        with storage.open_read(file) as stream:
            head = stream.read(HEAD_BYTES)
            named = format_by_suffix(compression.member_name(stream) or file.uri, reading=True)
        if head or named:
            return _detect_from_head(head, file.uri, named, reading, signature)
    return EMPTY_FORMAT


def _detect_from_head(
    head: bytes, uri: str, named: Format | None, reading: Reading, signature: Signature | None
) -> Format:
    """A .txt file may hold anything, so there the options and the model have a say."""
    text = decode_text(head)
    signed = next((each for each in FORMATS.values() if each.magic and each.magic(head)), None)
    if not (signed and signed is named):
        _refuse_unread(head, uri)
    is_txt = named is FORMATS["text"]
    if is_txt and signature and signature.kind == "text" and "\0" not in text:
        is_table = _names_columns(text, reading) or _has_header(text, uri, signature)
        return FORMATS["csv" if is_table else "text"]
    if not signed and named in (None, FORMATS["text"], FORMATS["jsonlines"]) and is_array(text):
        return FORMATS["json"]
    if found := signed or (None if is_txt else named):
        return found
    if is_json(head):
        return FORMATS["jsonlines"]
    if "\0" not in text and not text.lstrip().startswith(("{", "[")):
        delimited = [line for line in text.splitlines()[:20] if _DELIMITER.search(line)]
        if any(map(str.isdigit, "".join(delimited))) or reading.delimiter:
            return FORMATS["csv"]
    if is_txt:  # numbers between spaces, as numpy.savetxt writes them, are a matrix
        return FORMATS["csv" if " " in text and _NUMBERS.fullmatch(text) else "text"]
    raise DataError(
        "neither its content nor its name tells the format. If it is data, give format= "
        "(--format). If not, leave it out with a glob such as 'folder/*.csv'.",
        uri,
    )


def _refuse_unread(head: bytes, uri: str) -> None:
    if compression.sniff(head) == "zip":
        raise DataError("it holds a zip archive. Unpack it, and name the file in that.", uri)
    for start, what, remedy in _UNREAD:
        if re.match(start, head, re.S):
            raise DataError(f"this is {what}, which sparsewire does not read. {remedy}", uri)


def _has_header(text: str, uri: str, signature: Signature) -> bool:
    """Whether lines of text are a table under known names. If they may be a table, it asks."""
    lines = [line for line in text.splitlines()[:21] if line.strip()]
    lines = lines[:-1] if len(lines) > 2 else lines  # the head may end within the last one
    known = OWN_NAMES | set(map(folded, signature.columns or ()))
    doubtful = len(lines) > 1 and folded(strip_cell(lines[0])) in known
    for delimiter in "\t,;|" if len(lines) > 1 else "":
        first, *rows = (Syntax(delimiter).split(line.encode(errors="replace")) for line in lines)
        if len(first) < 2:
            continue
        regular = all(len(row) == len(first) for row in rows)
        if not known.isdisjoint(map(folded, first)) and len(rows[0]) >= len(first):
            return True
        # Prose may have a comma on each line, but seldom a tab, or a column of numbers.
        numbers = (all(cells) and not any(map(is_word, cells)) for cells in zip(*rows, strict=True))
        doubtful |= regular and (delimiter == "\t" or any(numbers))
    if doubtful:
        raise DataError(
            "this may be a table, or a text on each line. Give format='csv' (--format csv) or "
            "format='text' (--format text).",
            uri,
        )
    return False


def _names_columns(text: str, reading: Reading) -> bool:
    """Whether the options speak of a table's columns, not of the one that lines of text make."""
    if any(value is not None for value in (reading.delimiter, reading.header, reading.id_column)):
        return True
    if reading.label_column is not None or reading.text_column not in (None, "text"):
        return True
    first = _DELIMITER.split(next(iter(text.splitlines()), "").replace('"', ""))
    return any(
        has_column(name, first) for name in (reading.text_column, *(reading.keep or ())) if name
    )
