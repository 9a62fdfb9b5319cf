"""Sorts the entries of each CSR row by column. TfidfVectorizer leaves every row unsorted."""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from sparsewire.formats._memory cimport View

import numpy as np

cdef enum:
    SHORT_ROW = 12  # up to here, insertion beats clearing and summing the counters
    MAX_DIGIT_BITS = 11


cdef inline int bit_length(uint64_t value) noexcept nogil:
    cdef int bits = 0
    while value >> bits:
        bits += 1
    return bits


cdef inline uint64_t* by_insertion(uint64_t* entries, size_t count) noexcept nogil:
    cdef size_t index, place
    cdef uint64_t entry
    for index in range(1, count):
        entry = entries[index]
        place = index
        while place and entries[place - 1] > entry:
            entries[place] = entries[place - 1]
            place -= 1
        entries[place] = entry
    return entries


cdef inline uint64_t* by_radix(
    uint64_t* entries, uint64_t* spare, size_t count, int column_bits
) noexcept nogil:
    """Least significant digit first, with about as many counters as entries."""
    cdef uint32_t starts[1 << MAX_DIGIT_BITS]
    cdef int widest = min(bit_length(count) + 1, <int>MAX_DIGIT_BITS)
    cdef int passes = (column_bits + widest - 1) // widest
    cdef int digit_bits = (column_bits + passes - 1) // passes
    cdef uint32_t total, digit, mask = (1 << digit_bits) - 1
    cdef int shift = 32
    cdef size_t index
    for _ in range(passes):
        memset(starts, 0, 4 << digit_bits)
        for index in range(count):
            starts[entries[index] >> shift & mask] += 1
        total = 0
        for digit in range(mask + 1):
            starts[digit], total = total, total + starts[digit]
        for index in range(count):
            digit = entries[index] >> shift & mask
            spare[starts[digit]] = entries[index]
            starts[digit] += 1
        entries, spare = spare, entries
        shift += digit_bits
    return entries


def sorted_rows(data, indices, indptr, width):
    """Sorted copies of data and indices, or None if a row has a column twice.

    The arrays are contiguous and describe a valid CSR matrix, with int32 indices, an int64
    indptr, and data of four or eight bytes an item.
    """
    new_data, new_indices = np.empty_like(data), np.empty_like(indices)
    cdef size_t longest = np.diff(indptr).max(initial=0)
    views = [View(array) for array in (data, indices, indptr, new_data, new_indices)]
    cdef const void* values = (<View>views[0]).cursor.at
    cdef const int32_t* columns = <const int32_t*>(<View>views[1]).cursor.at
    cdef const int64_t* ends = <const int64_t*>(<View>views[2]).cursor.at
    cdef void* new_values = <void*>(<View>views[3]).cursor.at
    cdef int32_t* new_columns = <int32_t*>(<View>views[4]).cursor.at
    cdef View scratch = View(np.empty(2 * longest, np.uint64))
    cdef uint64_t* entries = <uint64_t*>scratch.cursor.at  # column << 32 | place in the matrix
    cdef uint64_t* ordered
    cdef size_t row, index, first, count, rows = len(indptr) - 1
    cdef int column_bits = bit_length(width)
    cdef bint wide_values = data.itemsize == 8, repeats = False

    with nogil:
        for row in range(rows):
            first = ends[row]
            count = ends[row + 1] - first
            for index in range(count):
                entries[index] = <uint64_t>columns[first + index] << 32 | (first + index)
            if count <= SHORT_ROW:
                ordered = by_insertion(entries, count)
            else:
                ordered = by_radix(entries, entries + longest, count, column_bits)
            for index in range(count):
                new_columns[first + index] = ordered[index] >> 32
                if wide_values:
                    (<uint64_t*>new_values)[first + index] = (
                        (<const uint64_t*>values)[<uint32_t>ordered[index]]
                    )
                else:
                    (<uint32_t*>new_values)[first + index] = (
                        (<const uint32_t*>values)[<uint32_t>ordered[index]]
                    )
            for index in range(first + 1, first + count):
                repeats |= new_columns[index] == new_columns[index - 1]
            if repeats:
                break
    return None if repeats else (new_data, new_indices)
