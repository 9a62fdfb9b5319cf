# The repeated fields of one record, found but not yet decoded. Both message types parse to a Row.
#
# A packed field's bytes are its unpacked values end to end. So however a writer split a field,
# its pieces are joined and read as one; the usual single piece is read where it lies.

from libc.stdint cimport int64_t, uint64_t

from sparsewire._native.common.fault cimport Fault, malformed, no_memory
from sparsewire._native.common.memory cimport Vector, append
from sparsewire._native.records.wire cimport (
    FIXED32,
    FIXED64,
    LENGTH,
    VARINT,
    Cursor,
    Field,
    cursor_over,
    left,
    read_varint,
)


cdef enum Kind:
    ABSENT = 0
    NO_KIND  # the feature is there, but none of its lists is set
    FLOAT32
    FLOAT64
    INT32
    INT64
    BYTES  # the list's bytes are an array of Cursors


# A RecordIO tensor fills three slots in a row: values, keys, shape.
cdef enum Slot:
    VALUES = 0
    KEYS
    SHAPE
    LABEL
    LABEL_KEYS
    LABEL_SHAPE
    UNUSED
    UNUSED_KEYS
    UNUSED_SHAPE
    VALUES_FLOAT64
    LABEL_FLOAT64
    ID
    TAG
    SLOTS


cdef struct List:
    Kind kind
    Cursor bytes
    Vector joined


cdef struct Row:
    List lists[<int>SLOTS]
    Cursor names[<int>SLOTS]  # the feature that fills each slot; NULL where none does
    Vector payload  # a multi-part record, joined
    size_t unknown_fields


cdef inline bint holds_varints(List* items) noexcept nogil:
    return items.kind == INT32 or items.kind == INT64


cdef inline int64_t count_varints(Cursor cursor) noexcept nogil:
    """Their number, or -1 if one is malformed."""
    cdef uint64_t value
    cdef int64_t count = 0
    while left(cursor):
        if not read_varint(&cursor, &value):
            return -1
        count += 1
    return count


cdef inline void clear(List* items) noexcept nogil:
    items.kind = ABSENT
    items.bytes = Cursor(NULL, NULL)


cdef inline bint discard(List* lists, int count, Fault* fault) noexcept nogil:
    """Clear lists that nobody will read. They must still be well formed, as protobuf requires."""
    cdef int index
    cdef bint sound = True
    for index in range(count):
        if lists[index].kind != ABSENT:
            if holds_varints(&lists[index]) and count_varints(lists[index].bytes) < 0:
                sound = malformed(fault)
            clear(&lists[index])
    return sound


cdef inline bint join(List* items, Cursor piece) noexcept nogil:
    if items.bytes.at != items.joined.start or items.joined.start == NULL:
        items.joined.size = 0
        if not append(&items.joined, items.bytes):
            return False
    if not append(&items.joined, piece):
        return False
    items.bytes = cursor_over(items.joined.start, items.joined.size)
    return True


cdef inline bint add_field(Row* row, List* items, Field* field, Fault* fault) noexcept nogil:
    """Add one occurrence of a repeated field, packed or not, to a list whose kind is set."""
    cdef Cursor piece = field.body
    cdef size_t size = 4 if items.kind == FLOAT32 else 8 if items.kind == FLOAT64 else 0
    cdef int unpacked = FIXED32 if size == 4 else FIXED64 if size == 8 else VARINT
    if field.wire_type != LENGTH and (field.wire_type != unpacked or items.kind == BYTES):
        row.unknown_fields += 1
        return True
    if items.kind == BYTES:
        return join(items, cursor_over(&piece, sizeof(Cursor))) or no_memory(fault)
    if not left(piece):
        return True
    if (left(piece) & (size - 1) if size else piece.at[left(piece) - 1] & 128) != 0:
        return malformed(fault)
    if left(items.bytes):
        return join(items, piece) or no_memory(fault)
    items.bytes = piece
    return True


cdef inline size_t count_strings(List* items) noexcept nogil:
    return left(items.bytes) // sizeof(Cursor) if items.kind == BYTES else 0


cdef inline Cursor string_at(List* items, size_t index) noexcept nogil:
    return (<Cursor*>items.bytes.at)[index]
