"""Plain text: each line is a row. So is a blank line, except at the end of a file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from sparsewire.batch.limits import MAX_TABLE_REQUEST_ROWS
from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import Table
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa, pc
from sparsewire.formats.chunks import Chunk
from sparsewire.formats.columns.casting import cast_cells
from sparsewire.formats.columns.roles import Partition, add_errors, build_table
from sparsewire.formats.columns.schema import infer_schema, plan_request
from sparsewire.formats.columns.selection import name_text_column
from sparsewire.formats.encoding import find_encoding
from sparsewire.formats.read_plan import File, Head, ReadPlan
from sparsewire.formats.text.lines import (
    BLANKS,
    ENCODING_REMEDY,
    drop_footer,
    drop_last_blanks,
    stripped_length,
)
from sparsewire.formats.text.spans import count_footer, find_line_ends, iter_lines, rows_follow

_CHARSET = re.compile(r';\s*charset="?([\w.:-]{1,40})', re.I)


def read_names(files: Iterator[File], plan: ReadPlan) -> list[str]:
    return ["text"]


def infer(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    if plan.signature is None or not plan.is_table:
        raise DataError(
            "this is plain text, which only a model that starts from text can take. If it holds "
            "numbers, give format= (--format), and for CSV its delimiter= (--delimiter).",
            plan.first_uri,
        )
    head = _make_head(plan.first_uri, plan.reading, plan.signature)
    plan = infer_schema(plan, [head])
    return replace(plan, schema=plan.schema._replace(stored=head.schema))


def _make_head(uri: str, reading: Reading, signature: Signature) -> Head:
    return Head(uri, pa.schema([(name_text_column(reading, signature), pa.string())]))


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    parse = partial(_parse, plan, plan.schema.stored.names[0], file.partition, ENCODING_REMEDY)
    texts = drop_footer(iter_lines(file, plan.reading.encoding), count_footer(file, plan))
    for text in drop_last_blanks(texts, _find_rows_end, partial(rows_follow, file, BLANKS)):
        yield text.as_chunk(file.uri, parse, find_line_ends)


def _find_rows_end(data: bytes) -> int:
    last = stripped_length(data, BLANKS)
    return last and (data.find(b"\n", last) + 1 or len(data))


def _parse(plan: ReadPlan, name: str, partition: Partition, remedy: str, data: bytes) -> Table:
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    lines = pc.split_pattern(pa.array([data], pa.binary()), b"\n").values
    texts, bad = cast_cells(lines[:-1] if data[-1:] in b"\n" else lines, pa.string())
    table = build_table(plan, pa.table({name: texts}), partition)
    return add_errors(table, dict.fromkeys(bad, f"the text is not UTF-8. {remedy}"))


def decode_table(body: bytes, content_type: str, reading: Reading, signature: Signature) -> Table:
    """Every line is a row, as SageMaker may end a request at any of them."""
    if signature.kind == "matrix":
        raise DataError("the model takes numbers, not text. Send them as text/csv.")
    charset = _CHARSET.search(content_type)
    encoding, start = find_encoding(body, charset and charset[1].lower())
    try:
        body = body[start:] if encoding == "utf-8" else body[start:].decode(encoding).encode()
    except (UnicodeError, LookupError):
        raise DataError(f"the body is not {encoding} text. Send it as UTF-8.") from None
    if body.count(b"\n") > MAX_TABLE_REQUEST_ROWS:
        raise DataError(f"the body has over {MAX_TABLE_REQUEST_ROWS:,} lines. Send fewer at once.")
    head = _make_head("", reading, signature)
    remedy = "Send UTF-8, or name the charset in Content-Type."
    return _parse(plan_request(reading, signature, head), head.schema.names[0], {}, remedy, body)
