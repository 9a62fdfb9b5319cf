"""Counts to TF-IDF weights in place, with scikit-learn's roundings."""

from cython cimport floating
from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, uint32_t

from sparsewire._native.common.memory cimport hold

import numpy as np


cdef extern from * nogil:
    void __builtin_prefetch(const void* address)


NORMS = (None, "l1", "l2")

cdef enum:
    L1 = 1
    AHEAD = 64  # entries between the request for a weight and its use


cdef struct Rows:
    int32_t* indices
    int32_t* indptr
    size_t count


def weigh(data, indices, indptr, idf, norm, bint as_product):
    """Multiply by `idf`, unless it is None, and divide each row by its norm, without the GIL.

    With `as_product`, rows are left as SciPy's product with a diagonal matrix leaves them:
    backwards and without zeros. `indptr` then says how many entries remain.
    """
    if data.dtype not in (np.float32, np.float64):
        raise ValueError("the counts must be floats")
    if indices.dtype != np.int32 or indptr.dtype != np.int32:
        raise ValueError("the rows must have int32 indices")
    if not all([array.flags.carray for array in (data, indices, indptr)]):
        raise ValueError("the rows must be contiguous and writable")
    entries = min(data.size, indices.size)
    if not indptr.size or (np.diff(indptr, prepend=0, append=entries) < 0).any():
        raise ValueError("the rows' indptr does not fit their entries")
    if not entries:
        return
    held = []
    cdef Rows rows = Rows(
        <int32_t*>hold(indices, held), <int32_t*>hold(indptr, held), indptr.size - 1
    )
    cdef void* values = hold(data, held)
    # The product of two floats is exact in a double, so that it is still rounded only once.
    cdef double* weights = NULL
    cdef size_t width = 0
    if idf is not None:
        weights, width = <double*>hold(np.require(idf, np.float64, "CA"), held), idf.size
    cdef int kind = NORMS.index(norm)
    cdef bint single = data.dtype == np.float32, valid
    with nogil:
        if single:
            valid = weigh_rows(<float*>values, rows, weights, width, kind, as_product)
        else:
            valid = weigh_rows(<double*>values, rows, weights, width, kind, as_product)
    if not valid:
        raise ValueError("an index is outside the weights")


cdef bint weigh_rows(
    floating* data, Rows rows, double* idf, size_t width, int norm, bint as_product
) noexcept nogil:
    cdef size_t start = rows.indptr[0], kept = start, row, stop, size, at
    cdef size_t end = rows.indptr[rows.count]
    for row in range(rows.count):
        stop = rows.indptr[row + 1]
        size = stop - start
        if idf != NULL:
            for at in range(start, stop):
                if <uint32_t>rows.indices[at] >= width:
                    return False
                if at + AHEAD < end and <uint32_t>rows.indices[at + AHEAD] < width:
                    __builtin_prefetch(idf + rows.indices[at + AHEAD])
                data[at] = <floating>(data[at] * idf[rows.indices[at]])
        if as_product:
            size = turn_row(data, rows.indices, start, stop, kept)
            rows.indptr[row + 1] = kept + size
        if norm:
            normalize_row(data + kept, size, norm)
        start, kept = stop, kept + size
    return True


cdef inline size_t turn_row(
    floating* data, int32_t* indices, size_t start, size_t stop, size_t to
) noexcept nogil:
    """Move a row's non-zeros down to `to`, backwards, and return how many there are."""
    cdef size_t end = to, at, first, last
    for at in range(start, stop):
        data[end], indices[end] = data[at], indices[at]
        end += data[end] != 0
    for at in range((end - to) // 2):
        first, last = to + at, end - 1 - at
        data[first], data[last] = data[last], data[first]
        indices[first], indices[last] = indices[last], indices[first]
    return end - to


cdef inline void normalize_row(floating* row, size_t size, int norm) noexcept nogil:
    # As in scikit-learn, a square has the row's type, and the sum and the quotient are doubles.
    cdef double total = 0
    cdef size_t at
    if norm == L1:
        for at in range(size):
            total += fabs(row[at])
    else:
        for at in range(size):
            total += row[at] * row[at]
        total = sqrt(total)
    if total != 0:
        for at in range(size):
            row[at] = <floating>(row[at] / total)
