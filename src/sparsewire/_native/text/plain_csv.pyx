"""CSV without quoted text, straight into a row-major matrix. It gives up at anything unusual.

pyarrow splits the text, converts it column by column, and leaves the transposing to us. One pass
is several times faster, and files of plain numbers are the ones that come by the terabyte.
"""

import numpy as np

from libc.stdint cimport int64_t, uint8_t

from sparsewire._native.text.decimal cimport Powers, fill_powers, take_number


cdef Powers POWERS
fill_powers(&POWERS)

# A column's role is its place in the matrix, or one of these.
cdef enum:
    SKIPPED = -1
    TEXT = -2


cdef const uint8_t* take_dressed_number(
    const uint8_t* p, const uint8_t* end, uint8_t delimiter, double* value
) noexcept nogil:
    """A number in quotes, or between spaces. Returns where its cell ends, or NULL."""
    cdef bint quoted = p < end and p[0] == c'"'
    p = skip_spaces(p + quoted, end, delimiter)
    p = take_number(p, end, value, &POWERS)
    if p == NULL:
        return NULL
    p = skip_spaces(p, end, delimiter)
    if quoted and (p == end or p[0] != c'"'):
        return NULL
    return p + quoted


cdef inline const uint8_t* skip_spaces(
    const uint8_t* p, const uint8_t* end, uint8_t delimiter
) noexcept nogil:
    while p < end and (p[0] == c" " or p[0] == c"\t") and p[0] != delimiter:
        p += 1
    return p


cdef int64_t take_rows(
    const uint8_t* p,
    const uint8_t* end,
    uint8_t delimiter,
    const int64_t[::1] roles,
    double[:, ::1] matrix,
    uint8_t** texts,
) noexcept nogil:
    """Returns the number of rows, or -1. Text takes no more room than it and its delimiter had."""
    cdef int64_t row = 0, column, role, last = roles.shape[0] - 1
    cdef uint8_t* out = texts[0]
    cdef const uint8_t* cell
    cdef const uint8_t* start = p
    while p < end:
        if p[0] == c"\n" or p[0] == c"\r":
            # In one column, an empty line is an empty cell.
            if not last and (p == start or p[-1] == c"\n" or (p[-1] == c"\r" and p[0] == c"\r")):
                return -1
            p += 1
            continue
        if row == matrix.shape[0]:
            return -1
        for column in range(last + 1):
            role = roles[column]
            if role >= 0:
                cell = p
                p = take_number(p, end, &matrix[row, role], &POWERS)
                if p == NULL or (p < end and p[0] != delimiter and p[0] in b" \t"):
                    p = take_dressed_number(cell, end, delimiter, &matrix[row, role])
                    if p == NULL:
                        return -1
            else:
                while p < end and p[0] != delimiter and p[0] != c"\n" and p[0] != c"\r":
                    out[0] = p[0]
                    out += role == TEXT
                    p += 1
                out[0] = c"\n"
                out += role == TEXT
            if column < last:
                if p == end or p[0] != delimiter:
                    return -1
                p += 1
            elif p < end and p[0] != c"\n" and p[0] != c"\r":
                return -1
        row += 1
    texts[0] = out
    return row


def parse(
    bytes text, uint8_t delimiter, int64_t columns, matrix_columns, text_columns, int64_t rows
):
    """Returns (matrix, the cells of `text_columns` in file order, each ended by LF), or None.

    `rows` is an upper bound. No column may be named twice.
    """
    roles = np.full(columns, SKIPPED, np.int64)
    roles[matrix_columns] = np.arange(len(matrix_columns))
    roles[text_columns] = TEXT
    matrix = np.empty((min(rows, len(text) // columns + 1), len(matrix_columns)))
    texts = np.empty(len(text) + 2, np.uint8)
    cdef const int64_t[::1] role_view = roles
    cdef double[:, ::1] matrix_view = matrix
    cdef uint8_t[::1] text_view = texts
    cdef const uint8_t* start = text
    cdef const uint8_t* end = start + len(text)
    cdef uint8_t* out = &text_view[0]
    with nogil:
        rows = take_rows(start, end, delimiter, role_view, matrix_view, &out)
    return None if rows < 0 else (matrix[:rows], texts[:out - &text_view[0]].tobytes())
