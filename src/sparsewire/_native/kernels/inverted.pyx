"""An inverted index of sparse references, for their dot products with sparse rows.

All rows meet one tile of references before the next, so that its postings and a row's products
stay in the cache. Each is summed in the order of the row's entries, as by SciPy and libsvm.
"""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t

from sparsewire._native.common.memory cimport hold

import numpy as np


cdef extern from "nearest.h" nogil:
    enum: SW_GROUP
    enum: TILE "SW_TILE"
    size_t sw_add_runs(double*, const int32_t*, const double*, size_t, size_t, size_t, double)
    ctypedef size_t (*sw_skipper)(double*, const double*, double, double, size_t, size_t) noexcept
    sw_skipper sw_choose_skipper()
    double sw_key_at(const double* dots, const double* norms, double own, size_t at)


cdef struct Term:  # an entry of a row, and what is left of its column's postings
    double value
    size_t at
    size_t stop


cdef struct Candidate:
    double distance
    double key
    int64_t reference


cdef void* hold_as(object values, object dtype, list held) except? NULL:
    """A copy, which no other thread can change once it is checked."""
    return hold(np.array(values, dtype, order="C"), held)


cdef class Index:
    """`norms` are the references' squared norms, for Euclidean distances."""

    cdef list held
    cdef const int32_t* columns  # those that any reference has, in order
    cdef const int64_t* starts  # of each one's postings
    cdef const int32_t* references
    cdef const double* values
    cdef const double* norms
    cdef size_t column_count, size, tiles
    cdef sw_skipper skip

    def __cinit__(self, matrix, norms=None):
        self.held, self.size, self.skip = [], matrix.shape[0], sw_choose_skipper()
        self.tiles = (self.size + TILE - 1) // TILE
        order = np.argsort(matrix.indices[:matrix.nnz], kind="stable")
        owners = np.repeat(np.arange(self.size, dtype=np.int32), np.diff(matrix.indptr))
        in_order, owners = matrix.indices[order], owners[order]
        if ((np.diff(in_order) == 0) & (np.diff(owners) == 0)).any():
            raise ValueError("a reference has two entries in one column")
        starts = np.flatnonzero(np.diff(in_order, prepend=-1))
        self.column_count = len(starts)
        self.columns = <int32_t*>hold_as(in_order[starts], np.int32, self.held)
        self.starts = <int64_t*>hold_as(np.append(starts, len(order)), np.int64, self.held)
        self.references = <int32_t*>hold(owners, self.held)
        self.values = <double*>hold_as(matrix.data[order], np.float64, self.held)
        if norms is not None:
            padded = np.append(np.reshape(norms, self.size), np.full(SW_GROUP, np.inf))
            self.norms = <double*>hold_as(padded, np.float64, self.held)

    def nearest(self, rows, size_t k, own_norms, bint single):
        """The distances and numbers of each row's k nearest references. Ties go to the earlier.

        Without norms, both sides are normalized, and the distance is the cosine's. `single` rounds
        as for float32. A number is -1 if too few distances are finite. The GIL is released.
        """
        if not 1 <= k <= self.size:
            raise ValueError("k must be between 1 and the number of references")
        cdef Search search = Search(self, rows)
        distances, numbers = np.empty((search.rows, k)), np.empty((search.rows, k), np.int64)
        held, own = [], np.broadcast_to(own_norms, search.rows)
        cdef double* norms = <double*>hold_as(own, np.float64, held)
        heaps = np.empty((search.rows, k, sizeof(Candidate) // 8))
        cdef Candidate* best = <Candidate*>hold(heaps, held)
        cdef double* found = <double*>hold(distances, held)
        cdef int64_t* which = <int64_t*>hold(numbers, held)
        cdef size_t tile, row, _row, at
        with nogil:
            for at in range(search.rows * k):
                best[at] = Candidate(INFINITY, INFINITY, -1)
            for tile in range(self.tiles):
                for row in range(search.rows):
                    search.keep_nearest(row, tile * TILE, norms[row], single, best + row * k, k)
            for _row in range(search.rows):
                for at in reversed(range(k)):
                    found[at], which[at] = best[0].distance, best[0].reference
                    replace_worst(best, at, best[at])
                best, found, which = best + k, found + k, which + k
        return distances, numbers

    def sums(self, rows, weights, targets, size_t outputs):
        """For each row, weighted sums of its dot products, added in the references' order.

        A reference adds its product times each of its `weights` to the output that `targets` has
        in the same place. The GIL is released.
        """
        if not weights.shape == targets.shape == (self.size, weights.shape[1]):
            raise ValueError("each reference needs its weights and as many targets")
        if targets.min() < 0 or targets.max() >= outputs:
            raise ValueError("a target is outside the outputs")
        cdef Search search = Search(self, rows)
        held, result = [], np.zeros((search.rows, outputs))
        cdef const double* factors = <double*>hold(np.require(weights, np.float64, "CA"), held)
        cdef const int32_t* places = <int32_t*>hold(np.require(targets, np.int32, "CA"), held)
        cdef double* totals = <double*>hold(result, held)
        cdef size_t each = weights.shape[1], row, tile, first, at, place
        cdef double dot
        with nogil:
            for tile in range(self.tiles):
                first = tile * TILE
                for row in range(search.rows):
                    for at in range(search.add_tile(row, first, False)):
                        dot, search.dots[at] = search.dots[at], 0
                        if dot != 0:
                            for place in range((first + at) * each, (first + at + 1) * each):
                                totals[row * outputs + places[place]] += factors[place] * dot
        return result


cdef class Search:
    """One call's rows and working memory. Whoever reads a tile's `dots` clears them."""

    cdef Index index
    cdef list held
    cdef const int64_t* indptr
    cdef Term* terms
    cdef double* dots
    cdef size_t rows

    def __cinit__(self, Index index not None, rows):
        self.index, self.held, indptr = index, [], np.array(rows.indptr, np.int64)
        lengths = np.diff(indptr, prepend=0, append=min(rows.data.size, rows.indices.size))
        if indptr.ndim != 1 or not indptr.size or (lengths < 0).any():
            raise ValueError("the rows' indptr does not fit their entries")
        self.rows, self.indptr = indptr.size - 1, <int64_t*>hold(indptr, self.held)
        dots = np.zeros(TILE + 8)
        self.dots = <double*>hold(dots[-dots.ctypes.data % 64 // 8:], self.held)  # at a cache line
        cdef size_t entries = self.indptr[self.rows], at
        self.terms = <Term*>hold(np.empty((entries, sizeof(Term) // 8)), self.held)
        cdef const double* data = <double*>hold(np.require(rows.data, "f8", "CA"), self.held)
        cdef const int32_t* wanted = <int32_t*>hold(np.require(rows.indices, "i4", "CA"), self.held)
        with nogil:
            for at in range(entries):
                self.terms[at] = self.look_up(wanted[at], data[at])

    cdef Term look_up(self, int32_t column, double value) noexcept nogil:
        cdef size_t low = 0, span = self.index.column_count
        while span > 1:
            low += span // 2 * (self.index.columns[low + span // 2] <= column)
            span -= span // 2
        if span and self.index.columns[low] == column:
            return Term(value, self.index.starts[low], self.index.starts[low + 1])
        return Term(value, 0, 0)

    cdef size_t add_tile(self, size_t row, size_t first, bint single) noexcept nogil:
        """Sum a row's products with its next tile, which starts at `first`. Returns its size."""
        cdef const int32_t* references = self.index.references
        cdef const double* values = self.index.values
        cdef double* dots = self.dots
        cdef size_t number, at, place
        cdef Term term
        for number in range(<size_t>self.indptr[row], <size_t>self.indptr[row + 1]):
            term = self.terms[number]
            at = term.at
            if not single:
                at = sw_add_runs(dots, references, values, at, term.stop, first, term.value)
            while at < term.stop:
                place = references[at] - first
                if place >= TILE:
                    break
                if single:
                    dots[place] = <float>dots[place] + <float>(term.value * values[at])
                else:
                    dots[place] += term.value * values[at]
                at += 1
            self.terms[number].at = at
        return min(<size_t>TILE, self.index.size - first)

    cdef void keep_nearest(
        self, size_t row, size_t first, double own, bint single, Candidate* best, size_t k
    ) noexcept nogil:
        """Offer a tile to the heap of the row's k nearest, whose top is the furthest."""
        cdef bint euclidean = self.index.norms != NULL
        cdef const double* norms = self.index.norms + first if euclidean else NULL
        cdef size_t size = self.add_tile(row, first, single and not euclidean), at
        cdef size_t group = self.index.skip(self.dots, norms, own, best[0].key, 0, size)
        cdef double key, distance
        while group < size:
            for at in range(group, min(group + SW_GROUP, size)):
                key, self.dots[at] = sw_key_at(self.dots, norms, own, at), 0
                if key < best[0].key:  # two keys may still round to one distance
                    distance = distance_of(key, euclidean, single)
                    if distance < best[0].distance:
                        replace_worst(best, k, Candidate(distance, key, first + at))
            group = self.index.skip(self.dots, norms, own, best[0].key, group + SW_GROUP, size)


cdef inline double distance_of(double key, bint euclidean, bint single) noexcept nogil:
    cdef double distance
    if euclidean:
        distance = sqrt(max(<double><float>key if single else key, 0.0))
    else:
        distance = min(max(key + 1, 0.0), 2.0)
    return <double><float>distance if single else distance


cdef inline bint is_further(Candidate* one, Candidate* other) noexcept nogil:
    if one.distance == other.distance:
        return one.reference > other.reference
    return one.distance > other.distance


cdef void replace_worst(Candidate* heap, size_t size, Candidate fresh) noexcept nogil:
    cdef size_t at = 0, child = 1
    while child < size:
        child += child + 1 < size and is_further(&heap[child + 1], &heap[child])
        if not is_further(&heap[child], &fresh):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = fresh
