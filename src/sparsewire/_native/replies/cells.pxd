# Cells as native code sees them. Making a Spans checks every cell against its text.

from libc.stdint cimport int64_t

from sparsewire._native.common.memory cimport View
from sparsewire._native.records.wire cimport Cursor, cursor_over


cdef struct Column:
    Cursor text
    const int64_t* starts  # NULL: every row has the whole text
    const int64_t* stops


cdef class Spans:
    cdef View text, starts, stops
    cdef Column column
    cdef Py_ssize_t count


cdef inline Cursor cell(const Column* column, Py_ssize_t row) noexcept nogil:
    if column.starts == NULL:
        return column.text
    cdef int64_t start = column.starts[row]
    return cursor_over(column.text.at + start, column.stops[row] - start)


cdef inline int64_t* start_of(array):
    """The memory of an array that the caller has just made, and keeps."""
    return <int64_t*>View(array).cursor.at
