"""Writes SageMaker's `Record` message, field for field as the protobuf library would."""

from libc.stdint cimport uint8_t

from sparsewire._native.records.emit cimport Outgoing, emit
from sparsewire._native.records.entries cimport entry_size, write_entry_header
from sparsewire._native.records.frames cimport RECORDIO_HEADER, close_recordio, recordio_size
from sparsewire._native.records.items cimport (
    field_size,
    integer_at,
    packed_size,
    string_of,
    sw_keys_out_init,
    write_field,
    write_keys,
)
from sparsewire._native.records.lists cimport BYTES, FLOAT32, FLOAT64, INT32, INT64, Kind
from sparsewire._native.records.wire cimport (
    Cursor,
    cursor_over,
    decimal_size,
    delimited_size,
    left,
    write_decimal,
    write_delimited,
    write_header,
)

sw_keys_out_init()

cdef Cursor KEY = cursor_over(<const char*>"values", 6)


cdef inline int number_of(Kind kind) noexcept nogil:
    return 2 if kind == FLOAT32 else 3 if kind == FLOAT64 else 7 if kind == INT32 else 9


cdef inline size_t tensor_size(Outgoing* row) noexcept nogil:
    return (
        field_size(row.values.kind, row.values_size)
        + field_size(INT64, row.keys_size)
        + field_size(INT64, packed_size(row.shape))
    )


cdef inline size_t uid_size(Outgoing* row) noexcept nogil:
    if row.id.kind == BYTES:
        return left(string_of(row.id, 0))
    return decimal_size(integer_at(row.id, 0))


cdef size_t measure(Outgoing* row) noexcept nogil:
    cdef size_t size = entry_size(KEY, tensor_size(row))
    if row.label.count:
        size += entry_size(KEY, field_size(row.label.kind, packed_size(row.label)))
    if row.id.count:
        size += delimited_size(uid_size(row))
    if left(row.tag):
        size += delimited_size(left(row.tag))
    return recordio_size(size)


cdef uint8_t* write(uint8_t* start, Outgoing* row) noexcept nogil:
    cdef uint8_t* at = start + RECORDIO_HEADER
    cdef size_t size
    at = write_entry_header(at, 1, KEY, number_of(row.values.kind), tensor_size(row))
    at = write_field(at, 1, row.values, row.values_size)
    at = write_keys(at, 2, row.keys, row.keys_size)
    at = write_field(at, 3, row.shape, packed_size(row.shape))
    if row.label.count:
        size = packed_size(row.label)
        at = write_entry_header(
            at, 2, KEY, number_of(row.label.kind), field_size(row.label.kind, size)
        )
        at = write_field(at, 1, row.label, size)
    if row.id.kind == BYTES:
        at = write_delimited(at, 3, string_of(row.id, 0))
    elif row.id.count:
        at = write_decimal(write_header(at, 3, uid_size(row)), integer_at(row.id, 0))
    if left(row.tag):
        at = write_delimited(at, 4, row.tag)
    return close_recordio(start, at - start - RECORDIO_HEADER)


def write_records(batch):
    return emit(batch, measure, write)
