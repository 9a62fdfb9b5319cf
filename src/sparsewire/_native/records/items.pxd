# Arrays on their way out, and their size and bytes as protobuf's repeated fields.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from sparsewire._native.records.lists cimport ABSENT, BYTES, FLOAT32, FLOAT64, INT32, INT64, Kind
from sparsewire._native.common.memory cimport hold
from sparsewire._native.records.wire cimport (
    Cursor,
    cursor_over,
    delimited_size,
    left,
    varint_size,
    write_delimited,
    write_header,
    write_raw,
    write_varint,
)


cdef extern from "keys_out.h" nogil:
    void sw_keys_out_init() noexcept
    size_t sw_keys_size(const int32_t* keys, size_t count) noexcept
    void sw_write_keys(uint8_t* at, uint8_t* end, const int32_t* keys, size_t count) noexcept


cdef struct Items:
    Kind kind
    const uint8_t* start
    const int64_t* ends  # for strings: 0, then where each ends
    size_t count


cdef inline Items as_items(object array, list held) except *:
    """From None, a contiguous array, or a pair of bytes and ends. `held` keeps them in place."""
    if array is None:
        return Items(ABSENT, NULL, NULL, 0)
    if isinstance(array, tuple):
        ends = array[1]
        return Items(BYTES, hold(array[0], held), <int64_t*>hold(ends, held), len(ends) - 1)
    kinds = {"float32": FLOAT32, "float64": FLOAT64, "int32": INT32, "int64": INT64}
    return Items(kinds[array.dtype.name], hold(array, held), NULL, array.size)


cdef inline Items part(Items items, size_t first, size_t count) noexcept nogil:
    if items.kind == BYTES:
        items.ends += first
    elif items.kind != ABSENT:
        items.start += first * (4 if items.kind == FLOAT32 or items.kind == INT32 else 8)
    items.count = 0 if items.kind == ABSENT else count
    return items


cdef inline int64_t integer_at(Items items, size_t index) noexcept nogil:
    if items.kind == INT32:
        return (<int32_t*>items.start)[index]
    return (<int64_t*>items.start)[index]


cdef inline Cursor string_of(Items items, size_t index) noexcept nogil:
    return cursor_over(items.start + items.ends[index], items.ends[index + 1] - items.ends[index])


cdef inline size_t packed_size(Items items) noexcept nogil:
    """The bytes of the numbers alone, or of the strings with their headers."""
    cdef size_t index, size = 0
    if items.kind == FLOAT32 or items.kind == FLOAT64:
        return items.count * (4 if items.kind == FLOAT32 else 8)
    for index in range(items.count):
        if items.kind == BYTES:
            size += delimited_size(left(string_of(items, index)))
        else:
            size += varint_size(<uint64_t>integer_at(items, index))
    return size


cdef inline size_t keys_size(Items keys) noexcept nogil:
    if keys.kind == INT32 and keys.count < 1 << 29:
        return sw_keys_size(<int32_t*>keys.start, keys.count)
    return packed_size(keys)


cdef inline size_t field_size(Kind kind, size_t packed) noexcept nogil:
    """protobuf leaves out a repeated field that is empty."""
    return packed if kind == BYTES or packed == 0 else delimited_size(packed)


cdef inline uint8_t* write_field(uint8_t* at, int number, Items items, size_t size) noexcept nogil:
    """Write a repeated field, whose packed_size is `size`."""
    cdef size_t index
    if items.kind == BYTES:
        for index in range(items.count):
            at = write_delimited(at, number, string_of(items, index))
        return at
    if size == 0:
        return at
    at = write_header(at, number, size)
    if items.kind == FLOAT32 or items.kind == FLOAT64:
        return write_raw(at, items.start, size)
    for index in range(items.count):
        at = write_varint(at, <uint64_t>integer_at(items, index))
    return at


cdef inline uint8_t* write_keys(uint8_t* at, int number, Items keys, size_t size) noexcept nogil:
    """As write_field, but it may write three bytes too many: a shape must follow."""
    if keys.kind != INT32 or size == 0:
        return write_field(at, number, keys, size)
    at = write_header(at, number, size)
    sw_write_keys(at, at + size, <int32_t*>keys.start, keys.count)
    return at + size


cdef inline uint8_t* write_rounded(uint8_t* at, int number, Items doubles) noexcept nogil:
    """Write float64 numbers as a field of float32."""
    cdef size_t index
    cdef float rounded
    if doubles.count:
        at = write_header(at, number, 4 * doubles.count)
    for index in range(doubles.count):
        rounded = <float>(<double*>doubles.start)[index]
        memcpy(at + 4 * index, &rounded, 4)
    return at + 4 * doubles.count
