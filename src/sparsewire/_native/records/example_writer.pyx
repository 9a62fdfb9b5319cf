"""Writes TensorFlow's `Example` message."""

from libc.stdint cimport uint8_t
from libc.string cimport strlen

from sparsewire._native.records.emit cimport Outgoing, emit
from sparsewire._native.records.entries cimport entry_size, write_entry_header
from sparsewire._native.records.frames cimport TFRECORD_HEADER, close_tfrecord, tfrecord_size
from sparsewire._native.records.items cimport (
    Items,
    field_size,
    packed_size,
    sw_keys_out_init,
    write_field,
    write_keys,
    write_rounded,
)
from sparsewire._native.records.lists cimport BYTES, FLOAT32, FLOAT64, INT64, Kind
from sparsewire._native.records.wire cimport (
    Cursor,
    cursor_over,
    delimited_size,
    left,
    write_delimited,
    write_header,
)

sw_keys_out_init()


cdef Cursor name(const char* text) noexcept:
    return cursor_over(text, strlen(text))


cdef Cursor INDICES = name("indices"), SHAPE = name("shape"), ID = name("id")
cdef Cursor VALUES = name("values"), VALUES_FLOAT64 = name("values_float64")
cdef Cursor LABEL = name("label"), LABEL_FLOAT64 = name("label_float64")
cdef Cursor TAG = name("sparsewire")


cdef inline uint8_t* start_feature(uint8_t* at, Cursor key, Kind kind, size_t size) noexcept nogil:
    cdef int number = 1 if kind == BYTES else 2 if kind == FLOAT32 else 3
    return write_entry_header(at, 1, key, number, field_size(kind, size))


cdef inline size_t blob_size(Cursor key, size_t size) noexcept nogil:
    return entry_size(key, delimited_size(size))


cdef inline uint8_t* write_blob(uint8_t* at, Cursor key, Cursor blob) noexcept nogil:
    return write_delimited(start_feature(at, key, BYTES, delimited_size(left(blob))), 1, blob)


cdef inline size_t feature_size(Cursor key, Cursor twin, Items items) noexcept nogil:
    """A feature holds only float32, so float64 goes both rounded and, in a twin, exact."""
    if items.kind != FLOAT64:
        return entry_size(key, field_size(items.kind, packed_size(items)))
    return entry_size(key, field_size(FLOAT32, 4 * items.count)) + blob_size(twin, 8 * items.count)


cdef inline uint8_t* write_feature(
    uint8_t* at, Cursor key, Cursor twin, Items items
) noexcept nogil:
    cdef size_t size = packed_size(items)
    if items.kind != FLOAT64:
        return write_field(start_feature(at, key, items.kind, size), 1, items, size)
    at = write_rounded(start_feature(at, key, FLOAT32, size // 2), 1, items)
    return write_blob(at, twin, cursor_over(items.start, size))


cdef inline size_t features_size(Outgoing* row) noexcept nogil:
    return (
        entry_size(INDICES, field_size(INT64, row.keys_size))
        + feature_size(SHAPE, SHAPE, row.shape)
        + feature_size(VALUES, VALUES_FLOAT64, row.values)
        + (feature_size(ID, ID, row.id) if row.id.count else 0)
        + (feature_size(LABEL, LABEL_FLOAT64, row.label) if row.label.count else 0)
        + (blob_size(TAG, left(row.tag)) if left(row.tag) else 0)
    )


cdef size_t measure(Outgoing* row) noexcept nogil:
    return tfrecord_size(delimited_size(features_size(row)))


cdef uint8_t* write(uint8_t* start, Outgoing* row) noexcept nogil:
    cdef uint8_t* at = write_header(start + TFRECORD_HEADER, 1, features_size(row))
    at = write_keys(start_feature(at, INDICES, INT64, row.keys_size), 1, row.keys, row.keys_size)
    at = write_feature(at, SHAPE, SHAPE, row.shape)
    at = write_feature(at, VALUES, VALUES_FLOAT64, row.values)
    if row.id.count:
        at = write_feature(at, ID, ID, row.id)
    if row.label.count:
        at = write_feature(at, LABEL, LABEL_FLOAT64, row.label)
    if left(row.tag):
        at = write_blob(at, TAG, row.tag)
    return close_tfrecord(start, at - start - TFRECORD_HEADER)


def write_examples(batch):
    return emit(batch, measure, write)
