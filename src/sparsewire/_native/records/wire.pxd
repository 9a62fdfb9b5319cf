# Protocol Buffers' wire format. Every read goes through a Cursor, which never passes its end:
# a function that cannot read what it is asked for returns False. Writers trust their caller to
# have measured first, with the matching *_size function.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy


cdef enum:
    VARINT = 0
    FIXED64 = 1
    LENGTH = 2
    GROUP_START = 3
    GROUP_END = 4
    FIXED32 = 5
    MAX_GROUP_DEPTH = 32


cdef struct Cursor:
    const uint8_t* at
    const uint8_t* end


cdef struct Field:
    uint32_t number
    int wire_type
    Cursor body  # the value's own bytes, without tag or length


cdef inline Cursor cursor_over(const void* start, size_t size) noexcept nogil:
    cdef Cursor cursor
    cursor.at = <const uint8_t*>start
    cursor.end = cursor.at + size
    return cursor


cdef inline size_t left(Cursor cursor) noexcept nogil:
    return cursor.end - cursor.at


cdef inline bint same_bytes(Cursor first, Cursor second) noexcept nogil:
    cdef size_t size = left(first)
    if size != left(second):
        return False
    # Two overlapping words cover the usual feature names, without a call.
    if 4 <= size <= 8:
        return not (
            memcmp(first.at, second.at, 4) or memcmp(first.end - 4, second.end - 4, 4)
        )
    return size == 0 or memcmp(first.at, second.at, size) == 0


cdef inline bint take(Cursor* cursor, uint64_t size, Cursor* taken) noexcept nogil:
    if size > left(cursor[0]):
        return False
    taken[0] = cursor_over(cursor.at, size)
    cursor.at += size
    return True


cdef inline bint read_fixed(Cursor* cursor, void* value, size_t size) noexcept nogil:
    if size > left(cursor[0]):
        return False
    memcpy(value, cursor.at, size)
    cursor.at += size
    return True


cdef inline bint read_varint(Cursor* cursor, uint64_t* value) noexcept nogil:
    cdef uint64_t result = 0
    cdef uint64_t byte
    cdef int shift = 0
    while cursor.at < cursor.end and shift < 64:
        byte = cursor.at[0]
        cursor.at += 1
        result |= (byte & 127) << shift
        if byte < 128:
            value[0] = result
            return shift < 63 or byte < 2
        shift += 7
    return False


cdef inline bint read_short_varint(Cursor* cursor, uint64_t* value) noexcept nogil:
    """A tag or a length, which protobuf limits to five bytes."""
    cdef const uint8_t* start = cursor.at
    if start < cursor.end and start[0] < 128:
        value[0] = start[0]
        cursor.at += 1
        return True
    if cursor.end - start >= 2 and start[1] < 128:
        value[0] = start[0] - 128 | <uint64_t>start[1] << 7
        cursor.at += 2
        return True
    return read_varint(cursor, value) and cursor.at - start <= 5 and value[0] >> 32 == 0


cdef inline bint read_delimited(Cursor* cursor, Cursor* body) noexcept nogil:
    cdef uint64_t size = 0
    return read_short_varint(cursor, &size) and take(cursor, size, body)


cdef inline bint read_tag(Cursor* cursor, Field* field) noexcept nogil:
    cdef uint64_t tag = 0
    if not read_short_varint(cursor, &tag):
        return False
    field.number = <uint32_t>(tag >> 3)
    field.wire_type = tag & 7
    return field.number != 0


cdef inline bint read_body(Cursor* cursor, Field* field, int depth) noexcept nogil:
    cdef uint64_t ignored
    cdef Field inner
    cdef bint whole
    if field.wire_type == LENGTH:
        return read_delimited(cursor, &field.body)
    if field.wire_type == FIXED32 or field.wire_type == FIXED64:
        return take(cursor, 4 if field.wire_type == FIXED32 else 8, &field.body)
    field.body = cursor_over(cursor.at, 0)
    if field.wire_type == VARINT:
        whole = read_varint(cursor, &ignored)
        field.body.end = cursor.at
        return whole
    if field.wire_type != GROUP_START or depth >= MAX_GROUP_DEPTH:
        return False
    while read_tag(cursor, &inner):
        if inner.wire_type == GROUP_END:
            return inner.number == field.number
        if not read_body(cursor, &inner, depth + 1):
            break
    return False


cdef inline bint read_field(Cursor* cursor, Field* field) noexcept nogil:
    """The next field of a message, known or not. Call it while `left(cursor)` is not 0."""
    if not read_tag(cursor, field):
        return False
    if field.wire_type == LENGTH:
        return read_delimited(cursor, &field.body)
    return read_body(cursor, field, 0)


cdef inline bint is_delimited(Field* field, uint32_t number) noexcept nogil:
    return field.number == number and field.wire_type == LENGTH


cdef inline size_t varint_size(uint64_t value) noexcept nogil:
    cdef size_t size = 1
    while value >= 128:
        value >>= 7
        size += 1
    return size


cdef inline size_t delimited_size(size_t body_size) noexcept nogil:
    """The bytes of a length-delimited field whose number is below 16."""
    return 1 + varint_size(body_size) + body_size


cdef inline uint8_t* write_varint(uint8_t* at, uint64_t value) noexcept nogil:
    while value >= 128:
        at[0] = <uint8_t>(value | 128)
        at += 1
        value >>= 7
    at[0] = <uint8_t>value
    return at + 1


cdef inline uint8_t* write_raw(uint8_t* at, const void* source, size_t size) noexcept nogil:
    if size:
        memcpy(at, source, size)
    return at + size


cdef inline uint8_t* write_header(uint8_t* at, int number, size_t body_size) noexcept nogil:
    """Start a length-delimited field whose number is below 16."""
    at[0] = <uint8_t>(number << 3 | LENGTH)
    return write_varint(at + 1, body_size)


cdef inline uint8_t* write_delimited(uint8_t* at, int number, Cursor body) noexcept nogil:
    return write_raw(write_header(at, number, left(body)), body.at, left(body))


cdef inline size_t decimal_size(int64_t value) noexcept nogil:
    cdef size_t size = 2 if value < 0 else 1
    while value >= 10 or value <= -10:
        value //= 10
        size += 1
    return size


cdef inline uint8_t* write_decimal(uint8_t* at, int64_t value) noexcept nogil:
    cdef uint8_t* end = at + decimal_size(value)
    cdef uint8_t* digit = end
    cdef uint64_t rest = 0 - <uint64_t>value if value < 0 else <uint64_t>value
    if value < 0:
        at[0] = ord("-")
        at += 1
    while digit > at:
        digit -= 1
        digit[0] = <uint8_t>(ord("0") + rest % 10)
        rest //= 10
    return end
