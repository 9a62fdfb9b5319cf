"""The loops over rows that cells.py needs. Every span is checked against its buffer first."""

from cpython.bytes cimport PyBytes_AsString
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memchr

from sparsewire.formats._memory cimport (
    Vector, View, append, as_array, blank_bytes, extend, release
)
from sparsewire.formats._wire cimport (
    Cursor, Field, cursor_over, is_delimited, left, read_field, read_varint, same_bytes,
    varint_size, write_raw, write_varint
)

import numpy as np


cdef struct Column:
    Cursor text
    const int64_t* starts  # NULL: every row has the whole text
    const int64_t* stops


cdef class Spans:
    """Holds the arrays of a Cells in place."""

    cdef View text, starts, stops
    cdef Column column
    cdef Py_ssize_t count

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


cdef inline Cursor cell(const Column* column, Py_ssize_t row) noexcept nogil:
    if column.starts == NULL:
        return column.text
    cdef int64_t start = column.starts[row]
    return cursor_over(column.text.at + start, column.stops[row] - start)


cdef inline int64_t* start_of(array):
    """The memory of an array that the caller has just made, and keeps."""
    return <int64_t*>View(array).cursor.at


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


cdef inline void skip_space(Cursor* text) noexcept nogil:
    while left(text[0]) and text.at[0] in b" \t\r\n":
        text.at += 1


cdef inline bint skip_mark(Cursor* text, uint8_t mark) noexcept nogil:
    skip_space(text)
    if not left(text[0]) or text.at[0] != mark:
        return False
    text.at += 1
    return True


cdef inline bint skip_string(Cursor* text) noexcept nogil:
    """Move from just inside a JSON string to just after it."""
    cdef uint8_t mark
    while left(text[0]):
        mark = text.at[0]
        text.at += 1
        if mark == b'"':
            return True
        if mark == b"\\" and left(text[0]):
            text.at += 1
    return False


cdef inline bint skip_value(Cursor* text) noexcept nogil:
    """Move to the comma or brace after a JSON value. Whoever parses the value checks it."""
    cdef Py_ssize_t depth = 0
    cdef const uint8_t* close
    cdef uint8_t mark
    cdef bint flat = True
    while left(text[0]):
        mark = text.at[0]
        if depth == 0 and mark in b",}]":
            return True
        text.at += 1
        if mark == b'"' and not skip_string(text):
            return False
        depth += (mark in b"[{") - (mark in b"]}")
        if flat and mark == b"[" and left(text[0]) and text.at[0] in b"-0123456789":
            # Most bytes are in flat lists of numbers, which memchr crosses far faster.
            close = <const uint8_t*>memchr(text.at, b"]", left(text[0]))
            flat = close != NULL and memchr(text.at, b'"', close - text.at) == NULL
            if flat:
                text.at = close
    return False


def find_members(cells, tuple names):
    """For each cell, a JSON object: (start, stop) of the value under each name, or (0, 0).

    A blank cell has -1 throughout.
    """
    cdef Spans spans = Spans(cells)
    cdef Py_ssize_t width = len(names), row, index
    cdef Cursor text, key, value
    cdef Cursor[8] keys
    if width > 8:
        raise ValueError("too many names")
    quoted = [name.encode() + b'"' for name in names]
    for index in range(width):
        keys[index] = cursor_over(PyBytes_AsString(quoted[index]), len(quoted[index]))
    found = np.zeros((spans.count, width, 2), np.int64)
    places = start_of(found)
    for row in range(spans.count):
        text = cell(&spans.column, row)
        skip_space(&text)
        if not left(text):
            found[row] = -1
            continue
        whole = skip_mark(&text, b"{")
        while whole:
            whole = skip_mark(&text, b'"')
            key.at = text.at
            whole = whole and skip_string(&text)
            key.end = text.at
            whole = whole and skip_mark(&text, b":")
            skip_space(&text)
            value.at = text.at
            whole = whole and skip_value(&text) and text.at > value.at
            for index in range(width):
                if same_bytes(key, keys[index]):
                    places[2 * (row * width + index)] = value.at - spans.column.text.at
                    places[2 * (row * width + index) + 1] = text.at - spans.column.text.at
            if not skip_mark(&text, b","):
                break
        whole = whole and skip_mark(&text, b"}")
        skip_space(&text)
        if not whole or left(text):
            raise ValueError("a line is not a whole JSON object")
    return found
