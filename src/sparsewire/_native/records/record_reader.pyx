"""Reads SageMaker's `Record` message: maps of features and labels, a uid and metadata."""

from sparsewire._native.records.assemble cimport FrameReader, assemble
from sparsewire._native.records.entries cimport Entry, names_slot, next_value, read_entry
from sparsewire._native.common.fault cimport Fault, fail, malformed, no_memory
from sparsewire._native.records.frames cimport Frame, join_parts, read_recordio
from sparsewire._native.records.lists cimport (
    ABSENT,
    BYTES,
    FLOAT32,
    FLOAT64,
    ID,
    INT32,
    INT64,
    LABEL,
    SLOTS,
    TAG,
    UNUSED,
    VALUES,
    Kind,
    List,
    Row,
    add_field,
    clear,
    discard,
)
from sparsewire._native.records.wire cimport LENGTH, Cursor, Field, cursor_over, left, read_field

from libc.stdint cimport SIZE_MAX, uint32_t


cdef inline Kind kind_of(uint32_t number) noexcept nogil:
    if number == 2:
        return FLOAT32
    if number == 3:
        return FLOAT64
    return INT32 if number == 7 else BYTES if number == 9 else ABSENT


cdef inline bint read_tensor(Row* row, List* tensor, Cursor cursor, Fault* fault) noexcept nogil:
    """Fields 1, 2 and 3 are values, keys and shape. A Bytes message has only the first."""
    cdef Field field
    cdef List* items
    while left(cursor):
        if not read_field(&cursor, &field):
            return malformed(fault)
        if field.number > (1 if tensor.kind == BYTES else 3):
            row.unknown_fields += 1
            continue
        items = tensor + (field.number - 1)
        if field.number > 1:
            items.kind = INT64
        if not add_field(row, items, &field, fault):
            return False
        if field.number > 1 and not left(items.bytes):
            clear(items)
    return True


cdef inline bint read_feature(Row* row, Cursor cursor, int slot, Fault* fault) noexcept nogil:
    cdef Entry entry
    cdef Cursor value
    cdef Field field
    cdef Kind kind
    if not read_entry(row, cursor, &entry, fault):
        return False
    cdef List* tensor = &row.lists[slot if names_slot(row, &entry, slot) else <int>UNUSED]
    # A later entry with the same key replaces an earlier one, as a later kind does within a Value.
    if not discard(tensor, 3, fault):
        return False
    while next_value(&entry, &value):
        while left(value):
            if not read_field(&value, &field):
                return malformed(fault)
            kind = kind_of(field.number)
            if kind == ABSENT or field.wire_type != LENGTH:
                row.unknown_fields += 1
                continue
            if kind != tensor.kind and not discard(tensor, 3, fault):
                return False
            tensor.kind = kind
            if not read_tensor(row, tensor, field.body, fault):
                return False
    return True


cdef bint read_record(Row* row, Cursor cursor, Fault* fault) noexcept nogil:
    cdef Field field
    cdef List* text
    while left(cursor):
        if not read_field(&cursor, &field):
            return malformed(fault)
        if field.wire_type != LENGTH or field.number > 5:
            row.unknown_fields += 1
        elif field.number <= 2:
            if not read_feature(row, field.body, VALUES if field.number == 1 else LABEL, fault):
                return False
        elif field.number <= 4:
            text = &row.lists[<int>(ID if field.number == 3 else TAG)]
            clear(text)
            text.kind = BYTES
            if not add_field(row, text, &field, fault):
                return False
    return True


cdef bint read_parts(Row* row, Frame* frame, bint restore_magic, Fault* fault) noexcept nogil:
    if not join_parts(frame, restore_magic, &row.payload):
        return no_memory(fault)
    return read_record(row, cursor_over(row.payload.start, row.payload.size), fault)


cdef size_t oddities(Row* row, Frame* frame, bint restore_magic) noexcept nogil:
    """How many unknown fields the record has when so joined; SIZE_MAX if it is malformed."""
    cdef Fault fault
    row.unknown_fields = 0
    cdef bint sound = read_parts(row, frame, restore_magic, &fault)
    sound &= discard(row.lists, SLOTS, &fault)
    return row.unknown_fields if sound else SIZE_MAX


cdef bint parse(Row* row, Frame* frame, Fault* fault) noexcept nogil:
    if not frame.in_parts:
        return read_record(row, frame.payload, fault)
    if not frame.parts_aligned:
        return read_parts(row, frame, False, fault)
    # The frames do not say which convention cut them. Four bytes too many or too few put every
    # length around them wrong, so the wrong way is malformed, or has stray bytes that only
    # happen to look like a field.
    cdef size_t with_magic = oddities(row, frame, True)
    cdef size_t without = oddities(row, frame, False)
    if with_magic == without and without != SIZE_MAX:
        return fail(fault, "ambiguous_parts", 0, 0)
    return read_parts(row, frame, with_magic < without, fault)


def read_records(body, bint framed, bytes values_name, bytes label_name, n_features, bint labels):
    cdef FrameReader read = NULL
    if framed:
        read = read_recordio
    return assemble(body, read, parse, {VALUES: values_name, LABEL: label_name}, n_features, labels)
