"""The two loops of a summary that visit every score: an exact sum, and counts by leading bits."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from sparsewire._native.common.memory cimport hold

from fractions import Fraction

import numpy as np

cdef enum:
    EXPONENTS = 2048  # of a float64. The last is that of NaN and the infinities
    MOST_BINS = 512
    SLOT_BITS = 12
    SLOTS = 1 << SLOT_BITS  # so many more than the bins that few keys collide

MAX_BINS = MOST_BINS


cdef struct Bins:
    size_t used
    int64_t[MOST_BINS] keys
    int64_t[MOST_BINS] counts
    unsigned short[SLOTS] slots  # a hash table of bin numbers, from 1


def exact_sum(values):
    """The sum of finite floats as a Fraction, with no rounding."""
    held, values = [], np.require(values, np.float64, "CA")
    cdef const uint64_t* bits = <const uint64_t*>hold(values, held)
    cdef size_t count = values.size, index, exponent
    cdef int64_t digits, sign
    # The digits of each exponent are added in two halves, which 2**31 values cannot overflow.
    cdef int64_t[EXPONENTS][2] sums
    if count >> 31:
        raise ValueError("there are too many values to add at once")
    memset(sums, 0, sizeof(sums))
    for index in range(count):
        exponent, sign = bits[index] >> 52 & (EXPONENTS - 1), 1 - 2 * <int64_t>(bits[index] >> 63)
        digits = sign * <int64_t>(bits[index] & 0xFFFFFFFFFFFFFULL | <uint64_t>(exponent > 0) << 52)
        sums[exponent][0] += digits >> 32
        sums[exponent][1] += digits & 0xFFFFFFFFLL
    total = 0
    for exponent in range(EXPONENTS):
        if sums[exponent][0] or sums[exponent][1]:
            if exponent == EXPONENTS - 1:
                raise ValueError("a value is not finite")
            total += ((<object>sums[exponent][0] << 32) + sums[exponent][1]) << max(exponent, 1)
    return Fraction(total, <object>1 << 1075)


def count_bins(keys, weights=None):
    """Bin integers by dropping the fewest low bits that leave at most MAX_BINS different ones.

    Returns the number of bits, and the key and the count of each bin, in no order.
    """
    held, keys = [], np.require(keys, np.int64, "CA")
    cdef const int64_t* values = <const int64_t*>hold(keys, held)
    cdef const int64_t* counts = NULL
    cdef size_t size = keys.size, sample = min(size, <size_t>2 * MOST_BINS), index
    cdef int shift = 0, step
    cdef Bins bins
    if weights is not None:
        if np.shape(weights) != keys.shape:
            raise ValueError("keys and weights differ in length")
        counts = <const int64_t*>hold(np.require(weights, np.int64, "CA"), held)
    # All the keys need no fewer bits dropped than a sample does, and seldom many more.
    for step in (32, 16, 8, 4, 2, 1):
        if not fill_bins(&bins, values, counts, sample, shift + step - 1):
            shift += step
    while not fill_bins(&bins, values, counts, size, shift):
        shift += 1
    found = np.empty((2, bins.used), np.int64)
    cdef int64_t* out = <int64_t*>hold(found, held)
    for index in range(bins.used):
        out[index], out[bins.used + index] = bins.keys[index], bins.counts[index]
    return shift, found[0], found[1]


cdef bint fill_bins(
    Bins* bins, const int64_t* values, const int64_t* counts, size_t size, int shift
) noexcept nogil:
    """False as soon as there are too many bins."""
    cdef size_t index, slot
    cdef int64_t key
    bins.used = 0
    memset(bins.slots, 0, sizeof(bins.slots))
    for index in range(size):
        key = values[index] >> shift
        slot = <uint64_t>key * 0x9E3779B97F4A7C15ULL >> (64 - SLOT_BITS)
        while bins.slots[slot] and bins.keys[bins.slots[slot] - 1] != key:
            slot = (slot + 1) % SLOTS
        if not bins.slots[slot]:
            if bins.used == MOST_BINS:
                return False
            bins.keys[bins.used], bins.counts[bins.used] = key, 0
            bins.used += 1
            bins.slots[slot] = bins.used
        bins.counts[bins.slots[slot] - 1] += counts[index] if counts else 1
    return True
