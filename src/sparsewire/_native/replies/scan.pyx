"""Finding fields and numbers in cells of protobuf. Damage raises ValueError."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from sparsewire._native.common.memory cimport Vector, as_array, extend, release
from sparsewire._native.records.wire cimport (
    Cursor, Field, is_delimited, left, read_field, read_varint
)
from sparsewire._native.replies.cells cimport Spans, cell, start_of

import numpy as np


cdef inline int push(Vector* vector, int64_t value) except -1:
    cdef uint8_t* at = extend(vector, sizeof(value))
    if at == NULL:
        raise MemoryError
    (<int64_t*>at)[0] = value
    return 0


def read_varints(cells):
    """All the varints in the cells, and how many have been read at the end of each cell."""
    cdef Spans spans = Spans(cells)
    cdef Vector values = Vector(NULL, 0, 0)
    cdef Cursor text
    cdef uint64_t value = 0
    totals = np.empty(spans.count, np.int64)
    so_far = start_of(totals)
    try:
        for row in range(spans.count):
            text = cell(&spans.column, row)
            while left(text):
                if not read_varint(&text, &value):
                    raise ValueError("a number is cut")
                push(&values, <int64_t>value)
            so_far[row] = values.size // sizeof(value)
        return as_array(&values, np.int64), totals
    finally:
        release(&values)


def find_fields(cells, int number):
    """(cell, start, stop) of every length-delimited protobuf field with this number."""
    cdef Spans spans = Spans(cells)
    cdef Vector found = Vector(NULL, 0, 0)
    cdef Cursor message
    cdef Field field
    try:
        for row in range(spans.count):
            message = cell(&spans.column, row)
            while left(message):
                if not read_field(&message, &field):
                    raise ValueError("a record is not valid protobuf")
                if is_delimited(&field, number):
                    push(&found, row)
                    push(&found, field.body.at - spans.column.text.at)
                    push(&found, field.body.end - spans.column.text.at)
        return as_array(&found, np.int64).reshape(-1, 3)
    finally:
        release(&found)
