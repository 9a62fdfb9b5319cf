"""Finds where CSV records end, and how many cells each has. pyarrow tells neither."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t


ctypedef const uint8_t* Place

cdef extern from "quotes.h":
    Place find_mark(
        Place p, Place end, uint8_t delimiter, uint8_t quote, uint8_t escape, int32_t* count
    ) noexcept nogil

cdef enum:
    NONE = 10  # in place of a quote or an escape: an LF, which is always tested for first

# What a record may have. syntax.py has the same list, with the meanings.
cdef enum:
    BROKEN = 1
    UNTIDY = 2
    STRAY_QUOTE = 4
    LONG_CELL = 8
    UNFINISHED = 16

cdef struct Scanner:
    Place start, at, end
    uint8_t delimiter, quote, escape
    int32_t cells  # this and the next describe the last record taken
    uint8_t flags


cdef inline bint is_border(Scanner* s, uint8_t byte) noexcept nogil:
    return byte == s.delimiter or byte == c"\n" or byte == c"\r"


cdef inline Place skip_escape(Scanner* s, Place p, bint quoted) noexcept nogil:
    """Past the escape at `p`, and past the byte that it hides, if any."""
    p += 1
    if p < s.end and (
        p[0] == s.quote or (quoted and p[0] == s.escape)
        if s.quote != NONE
        else is_border(s, p[0]) or p[0] == s.escape or p[0] == c'"'
    ):
        return p + 1
    s.flags |= UNTIDY  # it is only text, as in C:\temp
    return p


cdef inline Place skip_quoted(Scanner* s, Place opening) noexcept nogil:
    cdef Place p = opening + 1
    cdef int32_t ignored = 0
    while True:
        p = find_mark(p, s.end, s.delimiter, s.quote, s.escape, &ignored)
        if p == s.end:
            s.flags |= BROKEN
            return p
        if p[0] == c"\n" or p[0] == c"\r":
            s.flags |= LONG_CELL
            p += 1
        elif p[0] != s.quote:
            p = skip_escape(s, p, True)
        elif p + 1 < s.end and p[1] == s.quote:
            p += 2
        else:
            break
    p += 1
    while p < s.end and p[0] == c" " and s.delimiter != c" ":
        s.flags |= UNTIDY
        p += 1
    if p < s.end and not is_border(s, p[0]):
        s.flags |= BROKEN
    return p


cdef inline void take_record(Scanner* s) noexcept nogil:
    """Move past one record and its line end."""
    cdef Place p = s.at, stop
    s.cells, s.flags = 1, 0
    while True:
        stop = find_mark(p, s.end, s.delimiter, s.quote, s.escape, &s.cells)
        if stop == s.end or stop[0] == c"\n" or stop[0] == c"\r":
            break
        if stop[0] != s.quote:
            p = skip_escape(s, stop, False)
        elif stop == s.at or stop[-1] == s.delimiter:
            p = skip_quoted(s, stop)
            while s.end - p > 1 and p[0] == s.delimiter and p[1] == s.quote:  # saves a search
                s.cells += 1
                p = skip_quoted(s, p + 1)
        else:
            s.flags |= STRAY_QUOTE
            p = stop + 1
    if stop == s.at:
        s.cells = 0
    if stop == s.end:
        s.flags |= UNFINISHED
        s.at = stop
    elif s.end - stop > 1 and stop[0] == c"\r" and stop[1] == c"\n":
        s.at = stop + 2
    elif s.end - stop > 2 and stop[0] == c"\r" and stop[1] == c"\r" and stop[2] == c"\n":
        # Python's csv module, on Windows, ends lines so. To pyarrow it is a further, empty line,
        # which in one column would be a row.
        s.flags |= UNTIDY if s.cells <= 1 else 0
        s.at = stop + 3
    else:
        s.at = stop + 1


cdef Scanner make_scanner(bytes text, Py_ssize_t stop, marks) except *:
    if not 0 <= stop <= len(text):
        raise ValueError("stop is outside the text")
    cdef Scanner s
    s.delimiter, s.quote, s.escape = [ord(mark) if mark else NONE for mark in marks]
    s.start = s.at = <Place>text
    s.end = s.start + stop
    return s


def last_end(bytes text, Py_ssize_t stop, marks):
    """Where the last whole record of text[:stop] ends. `marks` are delimiter, quote and escape."""
    cdef Scanner s = make_scanner(text, stop, marks)
    cdef Place last = s.start
    with nogil:
        while s.at < s.end:
            take_record(&s)
            if not s.flags & UNFINISHED:
                last = s.at
    return last - s.start


def scan(bytes text, marks):
    """Returns the fields of `syntax.Index`."""
    cdef Scanner s = make_scanner(text, len(text), marks)
    cdef int64_t[::1] bounds
    cdef int32_t[::1] cells
    cdef uint8_t[::1] flags
    cdef Py_ssize_t count = 0
    size = len(text) // 128 + 16
    arrays = [np.zeros(size + 1, np.int64), np.empty(size, np.int32), np.empty(size, np.uint8)]
    while s.at < s.end:
        if count:
            arrays = [np.concatenate([old, np.empty(3 * count, old.dtype)]) for old in arrays]
        bounds, cells, flags = arrays
        with nogil:
            while s.at < s.end and count < cells.shape[0]:
                take_record(&s)
                bounds[count + 1], cells[count], flags[count] = s.at - s.start, s.cells, s.flags
                count += 1
    return arrays[0][: count + 1], arrays[1][:count], arrays[2][:count]


def weigh(bytes text, const int64_t[::1] bounds, const int64_t[::1] weights, int64_t most):
    """The sum of the weights of each record's bytes. Adding stops once it exceeds `most`."""
    if weights.shape[0] != 256:
        raise ValueError("each byte needs a weight")
    sums = np.empty(bounds.shape[0] - 1, np.int64)
    cdef int64_t[::1] out = sums
    cdef Place start = text
    cdef int64_t record, at, stop, total, size = len(text)
    with nogil:
        for record in range(out.shape[0]):
            at, stop, total = max(bounds[record], 0), min(bounds[record + 1], size), 0
            while at < stop and total <= most:
                total += weights[start[at]]
                at += 1
            out[record] = total
    return sums
