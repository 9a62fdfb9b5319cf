"""Finding fields and numbers in cells of protobuf or JSON. Damage raises ValueError."""

from cpython.bytes cimport PyBytes_AsString
from libc.stdint cimport INT64_MAX, UINT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy

from sparsewire._native.text.decimal cimport Powers, fill_powers, is_digit, spells, take_number
from sparsewire._native.common.memory cimport Vector, as_array, extend, release
from sparsewire._native.records.wire cimport (
    Cursor, Field, cursor_over, is_delimited, left, read_field, read_varint, same_bytes
)
from sparsewire._native.replies.cells cimport Spans, cell, start_of

import numpy as np

cdef Powers powers
fill_powers(&powers)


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


cdef inline bint read_decimal(Cursor* text, char kind, int64_t* bits) noexcept nogil:
    """One number of a NumPy kind, as the bits of a float64, an int64 or a uint64."""
    cdef double real = 0
    cdef uint64_t size = 0, digit
    cdef const uint8_t* after
    if kind == b"f":
        after = take_number(text.at, text.end, &real, &powers)
        memcpy(bits, &real, sizeof(real))
        text.at = after if after != NULL else text.at
        return after != NULL
    if kind == b"b":
        bits[0] = spells(text.at, text.end, "true")
        if not (bits[0] or spells(text.at, text.end, "false")):
            return False
        text.at += 4 if bits[0] else 5
        return True
    cdef bint negative = kind == b"i" and skip_mark(text, b"-")
    cdef uint64_t most = <uint64_t>INT64_MAX + negative if kind == b"i" else UINT64_MAX
    after = text.at
    while left(text[0]) and is_digit(text.at[0]):
        digit = text.at[0] - c"0"
        if size > (most - digit) // 10:
            return False
        size = size * 10 + digit
        text.at += 1
    bits[0] = <int64_t>(0 - size if negative else size)
    return text.at > after


def read_decimals(cells, str kind):
    """All the numbers in cells of JSON, and how many have been read at the end of each cell."""
    cdef Spans spans = Spans(cells)
    cdef Vector values = Vector(NULL, 0, 0)
    cdef Cursor text
    cdef int64_t bits = 0
    cdef char code = ord(kind)
    cdef bint separated
    totals = np.empty(spans.count, np.int64)
    so_far = start_of(totals)
    try:
        for row in range(spans.count):
            text = cell(&spans.column, row)
            separated = True
            while left(text):
                if text.at[0] in b",[] \t":
                    separated |= text.at[0] == b","
                    text.at += 1
                    continue
                if not (separated and read_decimal(&text, code, &bits)):
                    raise ValueError("a value is not a number of the expected type")
                push(&values, bits)
                separated = False
            so_far[row] = values.size // sizeof(bits)
        return as_array(&values, "i8" if kind == "b" else kind + "8"), totals
    finally:
        release(&values)
