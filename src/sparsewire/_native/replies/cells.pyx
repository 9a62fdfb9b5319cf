"""The loops over rows that make, join and compare cells."""

from cpython.bytes cimport PyBytes_AsString
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free

from sparsewire._native.common.memory cimport Vector, View, append, as_array, blank_bytes, release
from sparsewire._native.records.wire cimport (
    Cursor, cursor_over, left, same_bytes, varint_size, write_raw, write_varint
)

import numpy as np


cdef class Spans:
    """Holds the arrays of a Cells in place."""

    def __cinit__(self, cells):
        cdef Py_ssize_t row
        self.text = View(cells.text)
        self.starts = View(np.ascontiguousarray(cells.starts, np.int64))
        self.stops = View(np.ascontiguousarray(cells.stops, np.int64))
        self.count = left(self.starts.cursor) // sizeof(int64_t)
        self.column = Column(
            self.text.cursor, <int64_t*>self.starts.cursor.at, <int64_t*>self.stops.cursor.at
        )
        if left(self.starts.cursor) != left(self.stops.cursor):
            raise ValueError("starts and stops differ in length")
        cdef int64_t size = left(self.text.cursor)
        for row in range(self.count):
            if not 0 <= self.column.starts[row] <= self.column.stops[row] <= size:
                raise ValueError("a cell is outside its text")


def join(list pieces, Py_ssize_t count):
    """Row by row, the pieces side by side. Returns the text and where each row ends."""
    cdef Py_ssize_t width = len(pieces), row, index
    cdef Column* columns = <Column*>calloc(width + 1, sizeof(Column))
    cdef Cursor part
    cdef Spans spans
    cdef int64_t size = 0
    cdef uint8_t* at
    if columns == NULL:
        raise MemoryError
    try:
        held = []
        for index, piece in enumerate(pieces):
            if isinstance(piece, bytes):
                columns[index].text = cursor_over(PyBytes_AsString(piece), len(piece))
                continue
            spans = Spans(piece)
            if spans.count != count:
                raise ValueError(f"a column has {spans.count} cells for {count} rows")
            held.append(spans)
            columns[index] = spans.column
        ends = np.empty(count, np.int64)
        row_ends = start_of(ends)
        for row in range(count):
            for index in range(width):
                size += left(cell(&columns[index], row))
            row_ends[row] = size
        text = blank_bytes(size)
        at = <uint8_t*>PyBytes_AsString(text)
        with nogil:
            for row in range(count):
                for index in range(width):
                    part = cell(&columns[index], row)
                    at = write_raw(at, part.at, left(part))
        return text, ends
    finally:
        free(columns)


def pack(list texts):
    """The strings in UTF-8, one after another, and where each ends."""
    cdef Vector packed = Vector(NULL, 0, 0)
    cdef Py_ssize_t row, size = 0
    cdef const char* start
    ends = np.empty(len(texts), np.int64)
    text_ends = start_of(ends)
    try:
        for row in range(len(ends)):
            start = PyUnicode_AsUTF8AndSize(texts[row], &size)
            if not append(&packed, cursor_over(start, size)):
                raise MemoryError
            text_ends[row] = packed.size
        return as_array(&packed, np.uint8), ends
    finally:
        release(&packed)


def unpack(cells):
    """Each cell as a string."""
    cdef Spans spans = Spans(cells)
    cdef Cursor text
    texts = []
    for row in range(spans.count):
        text = cell(&spans.column, row)
        texts.append(PyUnicode_DecodeUTF8(<const char*>text.at, left(text), NULL))
    return texts


def equal(cells, bytes wanted):
    """Which cells are exactly these bytes."""
    cdef Spans spans = Spans(cells)
    cdef Cursor other = cursor_over(PyBytes_AsString(wanted), len(wanted))
    same = np.empty(spans.count, bool)
    flags = <uint8_t*>start_of(same)
    for row in range(spans.count):
        flags[row] = same_bytes(cell(&spans.column, row), other)
    return same


def write_varints(numbers):
    """The numbers as protobuf varints, one after another, and where each ends."""
    cdef View view = View(np.ascontiguousarray(numbers, np.int64))
    cdef const uint64_t* values = <const uint64_t*>view.cursor.at
    cdef Py_ssize_t count = left(view.cursor) // sizeof(uint64_t), index
    cdef int64_t size = 0
    ends = np.empty(count, np.int64)
    value_ends = start_of(ends)
    for index in range(count):
        size += varint_size(values[index])
        value_ends[index] = size
    text = blank_bytes(size)
    at = <uint8_t*>PyBytes_AsString(text)
    for index in range(count):
        at = write_varint(at, values[index])
    return text, ends
