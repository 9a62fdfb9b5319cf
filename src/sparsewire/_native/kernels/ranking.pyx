"""The best few of each row of scores, in one pass and without a copy."""

from cython cimport floating
from libc.stdint cimport int64_t

from sparsewire._native.common.memory cimport hold

import numpy as np

cdef enum:
    TILE = 8  # rows that are ranked together, which suits either order of the scores


cdef struct Shape:
    size_t rows
    size_t columns
    size_t row_step
    size_t column_step
    size_t k


def best_columns(scores, size_t k):
    """Each row's k best columns, best first and ties in order. None if a score is NaN.

    The GIL is released meanwhile. A row can cost k steps for each column, so k should be small.
    """
    if scores.dtype not in (np.float32, np.float64) or scores.ndim != 2:
        raise ValueError("the scores must be a 2-D array of float32 or float64")
    if not 1 <= k <= scores.shape[1]:
        raise ValueError("k must be between 1 and the number of columns")
    cdef Shape shape = Shape(scores.shape[0], scores.shape[1], scores.shape[1], 1, k)
    if scores.flags.f_contiguous:
        scores, shape.row_step, shape.column_step = scores.T, 1, shape.rows
    held, order = [], np.empty((shape.rows, k), np.int64)
    cdef void* values = hold(np.require(scores, requirements="CA"), held)
    cdef double* kept = <double*>hold(np.empty(TILE * k), held)
    cdef int64_t* columns = <int64_t*>hold(order, held)
    cdef bint single = scores.dtype == np.float32, ranked
    with nogil:
        if single:
            ranked = rank_rows(<float*>values, shape, kept, columns)
        else:
            ranked = rank_rows(<double*>values, shape, kept, columns)
    return order if ranked else None


cdef bint rank_rows(floating* scores, Shape shape, double* kept, int64_t* order) noexcept nogil:
    cdef size_t k = shape.k, tile, first, column, row, place
    cdef double score
    cdef double* best
    cdef int64_t* columns
    for tile in range((shape.rows + TILE - 1) // TILE):
        first = tile * TILE
        for column in range(shape.columns):
            for row in range(min(<size_t>TILE, shape.rows - first)):
                score = scores[(first + row) * shape.row_step + column * shape.column_step]
                best = kept + row * k
                if column >= k and score <= best[k - 1]:
                    continue
                if score != score:
                    return False
                columns, place = order + (first + row) * k, min(column, k - 1)
                while place and score > best[place - 1]:
                    best[place], columns[place] = best[place - 1], columns[place - 1]
                    place -= 1
                best[place], columns[place] = score, column
    return True
