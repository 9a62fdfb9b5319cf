"""The values, ids or labels of many records, gathered into one typed array."""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint64_t

from sparsewire._native.common.fault cimport fail, malformed, no_memory
from sparsewire._native.records.lists cimport (
    BYTES,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    clear,
    count_strings,
    holds_varints,
    string_at,
)
from sparsewire._native.common.memory cimport View, append, as_array, extend, release
from sparsewire._native.records.wire cimport Cursor, cursor_over, left, read_fixed, read_varint

import numpy as np

DTYPES = {FLOAT32: "float32", FLOAT64: "float64", INT32: "int32", INT64: "int64"}


cdef inline size_t item_size(Kind kind) noexcept nogil:
    return 4 if kind == FLOAT32 or kind == INT32 else 8


cdef bint widen(Vector* items, size_t first, Kind kind, Fault* fault) noexcept nogil:
    """Turn the numbers from byte `first` on into float64, which holds any mix of the kinds."""
    cdef size_t count = (items.size - first) // item_size(kind)
    cdef Cursor source
    cdef float single = 0
    cdef int32_t small = 0
    cdef int64_t large = 0
    if kind == FLOAT64:
        return True
    if extend(items, count * (8 - item_size(kind))) == NULL:
        return no_memory(fault)
    cdef double* target = <double*>(items.start + first)
    # Backwards, so that no number is overwritten before it is read.
    while count:
        count -= 1
        source = cursor_over(items.start + first + count * item_size(kind), item_size(kind))
        if kind == FLOAT32:
            read_fixed(&source, &single, 4)
            target[count] = single
        elif kind == INT32:
            read_fixed(&source, &small, 4)
            target[count] = small
        else:
            read_fixed(&source, &large, 8)
            if large > (<int64_t>1 << 53) or large < -(<int64_t>1 << 53):
                return fail(fault, "mixed_types", 0, 0)
            target[count] = <double>large
    return True


cdef bint add_numbers(Vector* target, List* items, Fault* fault) noexcept nogil:
    cdef Cursor cursor = items.bytes
    cdef uint64_t value = 0
    if not holds_varints(items):
        return append(target, cursor) or no_memory(fault)
    # Each varint takes a byte or more. What is not used is given back below.
    cdef size_t room = left(cursor) * item_size(items.kind)
    cdef uint8_t* at = extend(target, room)
    if at == NULL:
        return no_memory(fault)
    while left(cursor):
        if not read_varint(&cursor, &value):
            return malformed(fault)
        if items.kind == INT32:
            (<int32_t*>at)[0] = <int32_t>value
        else:
            (<int64_t*>at)[0] = <int64_t>value
        at += item_size(items.kind)
    target.size = at - target.start
    return True


cdef bint add_strings(Column* column, List* items, Fault* fault) noexcept nogil:
    cdef size_t index
    cdef int64_t end
    for index in range(count_strings(items)):
        end = column.items.size + left(string_at(items, index))
        if not (
            append(&column.items, string_at(items, index))
            and append(&column.ends, cursor_over(&end, 8))
        ):
            return no_memory(fault)
    return True


cdef bint add_items(Column* column, List* items, size_t* count, Fault* fault) noexcept nogil:
    """Move a list's items to the end of the column, and set `count` to their number."""
    cdef size_t first
    count[0] = 0
    if column.count == 0 and items.kind >= FLOAT32:
        column.kind = items.kind
    if left(items.bytes):
        if (items.kind == BYTES) != (column.kind == BYTES):
            return fail(fault, "mixed_types", 0, 0)
        if items.kind == BYTES:
            if not add_strings(column, items, fault):
                return False
            count[0] = count_strings(items)
        else:
            if items.kind != column.kind:
                if not widen(&column.items, 0, column.kind, fault):
                    return False
                column.kind = FLOAT64
            first = column.items.size
            if not add_numbers(&column.items, items, fault):
                return False
            count[0] = (column.items.size - first) >> (2 if item_size(items.kind) == 4 else 3)
            if items.kind != column.kind and not widen(&column.items, first, items.kind, fault):
                return False
    column.count += count[0]
    clear(items)
    return True


cdef object finish_column(Column* column):
    """An array of numbers, or for strings their bytes and where each ends."""
    if column.kind == BYTES:
        return as_array(&column.items, "uint8"), as_array(&column.ends, "int64")
    return as_array(&column.items, DTYPES.get(column.kind, "float32"))


cdef void release_column(Column* column) noexcept:
    release(&column.items)
    release(&column.ends)


def as_texts(strings, ends):
    """The strings of finish_column as `str`, up to the first that is not UTF-8."""
    cdef View bytes_view = View(strings), ends_view = View(ends)
    cdef int64_t start = 0, end = 0
    cdef list texts = []
    try:
        while read_fixed(&ends_view.cursor, &end, 8):
            texts.append(
                PyUnicode_DecodeUTF8(<char*>bytes_view.cursor.at + start, end - start, NULL)
            )
            start = end
    except UnicodeDecodeError:
        pass
    return np.fromiter(texts, object, len(texts))


cdef inline bint read_decimal(Cursor text, int64_t* value) noexcept nogil:
    cdef bint negative = left(text) > 0 and text.at[0] == ord("-")
    cdef uint64_t magnitude = 0
    text.at += negative
    # Nineteen digits cannot overflow uint64.
    if not 0 < left(text) <= 19:
        return False
    while left(text):
        if not ord("0") <= text.at[0] <= ord("9"):
            return False
        magnitude = 10 * magnitude + (text.at[0] - ord("0"))
        text.at += 1
    value[0] = <int64_t>(0 - magnitude if negative else magnitude)
    return magnitude <= <uint64_t>INT64_MAX + negative


def as_integers(strings, ends):
    """The strings of finish_column as int64, up to the first that is not a decimal integer."""
    numbers = np.empty(len(ends), np.int64)
    cdef View bytes_view = View(strings), ends_view = View(ends), numbers_view = View(numbers)
    cdef int64_t* target = <int64_t*>numbers_view.cursor.at
    cdef int64_t start = 0, end = 0
    cdef size_t done = 0
    with nogil:
        while read_fixed(&ends_view.cursor, &end, 8) and read_decimal(
            cursor_over(bytes_view.cursor.at + start, end - start), target + done
        ):
            start = end
            done += 1
    return numbers[:done]
