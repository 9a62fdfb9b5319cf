"""A Parquet file as a request's body. A few bytes can stand for gigabytes, so all is bounded."""

from __future__ import annotations

import io
from collections.abc import Sequence

from sparsewire.batch.limits import MAX_INFLATED_REQUEST_BYTES, MAX_TABLE_REQUEST_ROWS
from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import ERRORS_KEY, Table, concat_tables
from sparsewire.common.documents import load_json
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.formats.columns.roles import add_errors, build_table, find_used
from sparsewire.formats.columns.schema import plan_request
from sparsewire.formats.parquet.batches import decoded_bytes, iter_batches
from sparsewire.formats.parquet.footer import Footer, chunk_bytes, explaining_damage
from sparsewire.formats.parquet.thrift import iter_pages
from sparsewire.formats.read_plan import Head

GROWTH = 4  # of a body that is large already
PAGE_COST_BYTES = 1 << 10  # so that a body of empty pages is bounded too


def decode_table(body: bytes, content_type: str, reading: Reading, signature: Signature) -> Table:
    limit = max(MAX_INFLATED_REQUEST_BYTES, GROWTH * len(body))
    with explaining_damage():
        stream = io.BytesIO(body)
        footer = Footer(stream, len(body))
        plan = plan_request(reading, signature, Head("", footer.schema, tuple(footer.index)))
        names = footer.schema.names
        used = [names[at] for at in find_used(plan, names)]
        stored = footer.select_stored(used)
        groups = range(footer.metadata.num_row_groups)
        claimed = sum(abs(footer.metadata.row_group(at).num_rows) for at in groups)
        if claimed > MAX_TABLE_REQUEST_ROWS:
            raise DataError(
                f"the body has over {MAX_TABLE_REQUEST_ROWS:,} rows. Send fewer at once."
            )
        longest = _check_pages(body, footer, stored, limit)
        batches, size, rows = [], 0, 0
        for group in groups:
            for batch in iter_batches(stream, footer, group, stored, longest, limit):
                batches.append(footer.with_ranges(batch, used, rows))
                rows += len(batch)
                if (size := size + decoded_bytes(batch)) > limit:
                    raise _too_large(limit)
        if rows != footer.metadata.num_rows:
            raise DataError("this Parquet is damaged: rows are missing.")
        empty = pa.schema(map(footer.schema.field, used)).empty_table()
        table = concat_tables([build_table(plan, batch, {}) for batch in batches or [empty]])
    return _with_noted_errors(table, (footer.schema.metadata or {}).get(ERRORS_KEY, b"{}"))


def _with_noted_errors(table: Table, note: bytes) -> Table:
    """A job's client names the rows that it could not read, so that they are marked in place."""
    try:
        noted = load_json(note, dict[int, str])
    except ValueError:
        raise DataError(f"its {ERRORS_KEY.decode()} metadata is damaged.") from None
    return add_errors(table, {row: noted[row] for row in noted if 0 <= row < len(table)})


def _check_pages(body: bytes, footer: Footer, names: Sequence[str], limit: int) -> int:
    """Refuse pages that would not fit, and bound the text of a row that no dictionary shows."""
    size, longest = 0, dict.fromkeys(names, 0)
    widths = {name: footer.fixed_width(name) for name in names}
    for group in range(footer.metadata.num_row_groups):
        if footer.metadata.row_group(group).num_rows <= 0:
            continue
        for name, chunks in footer.column_chunks(group, names).items():
            for chunk in chunks:
                for page in iter_pages(body, *chunk_bytes(chunk)):
                    size += PAGE_COST_BYTES + max(page.size, widths[name] * page.values)
                    if size > limit:
                        raise _too_large(limit)
                    if page.shared and chunk.physical_type == "BYTE_ARRAY":
                        longest[name] = max(longest[name], page.size)
    return sum(longest.values())


def _too_large(limit: int) -> DataError:
    return DataError(f"the body decodes to more than {limit:,} bytes. Send fewer rows at once.")
