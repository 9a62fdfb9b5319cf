# A map<string, message> entry, which Record and Example share.

from sparsewire._native.common.fault cimport Fault, malformed
from sparsewire._native.records.lists cimport Row
from sparsewire._native.records.wire cimport (
    Cursor,
    Field,
    delimited_size,
    is_delimited,
    left,
    read_field,
    same_bytes,
    write_delimited,
    write_header,
)

from libc.stdint cimport uint8_t


cdef struct Entry:
    Cursor key
    Cursor value  # the first; NULL if there is none, or once it has been taken
    Cursor rest  # the entry after it. Further values are merged with the first


cdef inline bint read_entry(Row* row, Cursor cursor, Entry* entry, Fault* fault) noexcept nogil:
    """The key may come after the value, so it is found first."""
    cdef Field field
    entry.key = entry.value = entry.rest = Cursor(NULL, NULL)
    while left(cursor):
        if not read_field(&cursor, &field):
            return malformed(fault)
        if is_delimited(&field, 1):
            entry.key = field.body
        elif not is_delimited(&field, 2):
            row.unknown_fields += 1
        elif entry.value.at == NULL:
            entry.value = field.body
            entry.rest = cursor
    return True


cdef inline bint next_value(Entry* entry, Cursor* value) noexcept nogil:
    cdef Field field
    if entry.value.at != NULL:
        value[0] = entry.value
        entry.value.at = NULL
        return True
    while left(entry.rest) and read_field(&entry.rest, &field):
        if is_delimited(&field, 2):
            value[0] = field.body
            return True
    return False


cdef inline bint names_slot(Row* row, Entry* entry, int slot) noexcept nogil:
    return row.names[slot].at != NULL and same_bytes(entry.key, row.names[slot])


cdef inline size_t entry_size(Cursor key, size_t list_size) noexcept nogil:
    """The bytes of a whole entry field, whose value holds one list message of list_size."""
    return delimited_size(delimited_size(left(key)) + delimited_size(delimited_size(list_size)))


cdef inline uint8_t* write_entry_header(
    uint8_t* at, int map_number, Cursor key, int list_number, size_t list_size
) noexcept nogil:
    """Write an entry up to where its list message's own fields begin."""
    cdef size_t value_size = delimited_size(list_size)
    at = write_header(at, map_number, delimited_size(left(key)) + delimited_size(value_size))
    at = write_delimited(at, 1, key)
    at = write_header(at, 2, value_size)
    return write_header(at, list_number, list_size)
