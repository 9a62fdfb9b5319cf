"""Sorts the entries of each CSR row by column. TfidfVectorizer leaves every row unsorted."""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from sparsewire._native.common.memory cimport hold

import numpy as np


cdef extern from "ranks.h" nogil:
    enum: SW_MAX_RANKED
    bint sw_can_rank() noexcept
    void sw_rank(const int32_t* keys, size_t count, int32_t* ranks) noexcept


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


cdef struct Entries:
    int32_t* columns
    void* values
    bint wide_values


cdef inline void move(Entries* source, size_t old, Entries* target, size_t new) noexcept nogil:
    target.columns[new] = source.columns[old]
    if source.wide_values:
        (<uint64_t*>target.values)[new] = (<uint64_t*>source.values)[old]
    else:
        (<uint32_t*>target.values)[new] = (<uint32_t*>source.values)[old]


cdef inline bint rank_row(
    Entries* source, Entries* target, size_t first, size_t count, int32_t* ranks
) noexcept nogil:
    """False if a column repeats: equal columns share a rank, so the ranks add up to less."""
    cdef size_t index, total = 0
    sw_rank(source.columns + first, count, ranks)
    for index in range(count):
        total += ranks[index]
        move(source, first + index, target, first + ranks[index])
    return 2 * total + count == count * count


cdef inline bint sort_row(
    Entries* source, Entries* target, size_t first, size_t count, uint64_t* scratch, int bits
) noexcept nogil:
    """False if a column repeats. `scratch` has room for twice the row."""
    cdef size_t index
    cdef bint repeats = False
    for index in range(count):
        scratch[index] = <uint64_t>source.columns[first + index] << 32 | index
    cdef uint64_t* ordered = (
        by_insertion(scratch, count)
        if count <= SHORT_ROW
        else by_radix(scratch, scratch + count, count, bits)
    )
    for index in range(count):
        move(source, first + <uint32_t>ordered[index], target, first + index)
        repeats |= index > 0 and ordered[index] >> 32 == ordered[index - 1] >> 32
    return not repeats


def sorted_rows(data, indices, indptr, width):
    """Sorted copies of data and indices, or None if a row has a column twice.

    The arrays are contiguous and describe a valid CSR matrix, with int32 indices, an int64
    indptr, and data of four or eight bytes an item.
    """
    new_data, new_indices = np.empty_like(data), np.empty_like(indices)
    cdef list held = []
    cdef bint wide = data.itemsize == 8
    cdef Entries source = Entries(<int32_t*>hold(indices, held), hold(data, held), wide)
    cdef Entries target = Entries(<int32_t*>hold(new_indices, held), hold(new_data, held), wide)
    cdef int64_t* ends = <int64_t*>hold(indptr, held)
    longest = np.diff(indptr).max(initial=0)
    cdef uint64_t* scratch = <uint64_t*>hold(np.empty(2 * longest, np.uint64), held)
    cdef int32_t* ranks = <int32_t*>hold(np.zeros(SW_MAX_RANKED, np.int32), held)
    cdef size_t row, count, rows = len(indptr) - 1
    cdef int column_bits = bit_length(width)
    cdef bint can_rank = sw_can_rank(), distinct = True

    with nogil:
        for row in range(rows):
            count = ends[row + 1] - ends[row]
            if can_rank and count <= SW_MAX_RANKED:
                distinct = rank_row(&source, &target, ends[row], count, ranks)
            else:
                distinct = sort_row(&source, &target, ends[row], count, scratch, column_bits)
            if not distinct:
                break
    return (new_data, new_indices) if distinct else None
