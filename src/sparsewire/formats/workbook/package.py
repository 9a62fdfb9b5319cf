"""A workbook as the zip archive that it is: telling one, and refusing one that is too large.

fastexcel holds every cell of a sheet, and ends the process if memory runs out. So we look first.
"""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from typing import IO

from sparsewire.batch.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES
from sparsewire.errors import DataError

is_workbook = re.compile(
    rb"PK\x03\x04.{26}(?:\[Content_Types\]|\[trash\]/|_rels/|doc(?:Props|Metadata)/|customXml/|xl/)",
    re.S,
).match

_FILLED = rb'"[^<>]*+(?<!/)>'  # the rest of a cell's tag, unless it has only a style
_LAST_ROW = re.compile(rb'.* r="[A-Z]+(\d{1,10})' + _FILLED, re.S)
_FAR_COLUMN = re.compile(rb' r="([A-Z]{2,7})\d+' + _FILLED)
_SHARED = re.compile(rb't="s"[^<>]*+>\s*+<(?:\w+:)?v>(\d{1,10})')
_TOO_LARGE = (
    f"it unpacks to over {MAX_WORKBOOK_BYTES >> 20} MiB, the limit for a workbook, which is held "
    "whole. Save the sheet as CSV."
)


def read_package(stream: IO[bytes]) -> bytes:
    """The workbook's bytes, once they are known to be within the limits."""
    if len(data := stream.read(MAX_WORKBOOK_BYTES + 1)) > MAX_WORKBOOK_BYTES:
        raise DataError(_TOO_LARGE)
    try:
        _check_size(zipfile.ZipFile(io.BytesIO(data)))
    except DataError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise DataError(f"this is not a workbook, or it is damaged: {error}") from None
    return data


def _check_size(archive: zipfile.ZipFile) -> None:
    if "xl/workbook.xml" not in archive.namelist():
        raise DataError("this is not an .xlsx workbook. Save it as one, or as CSV.")
    if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
        raise DataError(_TOO_LARGE)

    def read(member: zipfile.ZipInfo) -> bytes:
        with archive.open(member) as content:  # more than it claims fails the CRC
            return content.read(member.file_size + 1)

    shared = [each for each in archive.infolist() if "sharedstrings" in each.filename.lower()]
    ends = [
        0,
        *(
            m.end()
            for each in shared[:1]
            for m in re.finditer(rb"</(?:\w+:)?si>|<si/>", read(each))
        ),
    ]
    longest = max(map(int.__sub__, ends[1:], ends), default=0)
    for member in archive.infolist():
        if b"sheetData" not in (xml := read(member)):
            continue
        rows = int(last[1]) if (last := _LAST_ROW.match(xml)) else 0
        far = {found[1] for found in _FAR_COLUMN.finditer(xml)} | {b"Z"}
        column = max(far, key=lambda letters: (len(letters), letters))
        if (
            rows * sum((code - 64) * 26**at for at, code in enumerate(column[::-1]))
            > MAX_SHEET_CELLS
        ):
            raise DataError(
                f"a sheet has values as far as row {rows:,} and column {column.decode()}, which is "
                f"over {MAX_SHEET_CELLS:,} cells. Delete any stray ones, or save the sheet as CSV."
            )
        if longest * xml.count(b't="s"') > MAX_WORKBOOK_BYTES:
            used = (int(found[1]) for found in _SHARED.finditer(xml))
            if (
                sum(ends[at + 1] - ends[at] for at in used if at + 1 < len(ends))
                > MAX_WORKBOOK_BYTES
            ):
                raise DataError(_TOO_LARGE)
