"""A fixed set of strings, each with its column. Nothing changes it, so forked workers share it."""

from libc.stdint cimport UINT32_MAX

from sparsewire._native.common.memory cimport hold
from sparsewire._native.kernels.strings cimport (
    SW_BATCH,
    SW_DONE,
    SW_NO_MEMORY,
    Strings,
    checked_strings,
)

import random

import numpy as np

CACHE_LINE = 64
SEEDS = 8  # one fails about once in a billion times, unless terms repeat


cdef class Vocabulary:
    def __cinit__(self, data, offsets, columns):
        self.held = []
        cdef Strings terms = checked_strings(data, offsets, self.held)
        columns = np.array(columns, np.int32)
        if columns.shape != (terms.count,) or columns.min(initial=0) < 0:
            raise ValueError("each term needs a column")
        if max(terms.offsets[terms.count], <int64_t>terms.count) >= 2**31:
            raise ValueError("the terms take more than 2 GB")
        self.width = int(columns.max(initial=-1)) + 1
        self.table.terms = terms.data
        self.table.longest = np.diff(offsets).max(initial=0)
        # With a fifth of the slots empty and three terms to a bucket, pilots are quickly found.
        self.table.slot_count = terms.count + terms.count // 4 + 8
        self.table.bucket_count = terms.count // 3 + 1
        slots = np.empty(self.table.slot_count * sizeof(sw_slot) + CACHE_LINE, np.uint8)
        self.table.slots = <sw_slot*>hold(slots[-slots.ctypes.data % CACHE_LINE:], self.held)
        buckets = np.zeros(self.table.bucket_count * sizeof(sw_bucket), np.uint8)
        self.table.buckets = <sw_bucket*>hold(buckets, self.held)
        cdef const int32_t* wanted = <const int32_t*>hold(columns, self.held)
        for attempt in range(SEEDS):
            self.table.seed = random.Random(attempt).getrandbits(64)
            outcome = sw_fill_vocabulary(&self.table, terms.offsets, wanted, terms.count)
            if outcome == SW_NO_MEMORY:
                raise MemoryError
            if outcome == SW_DONE:
                return
        raise ValueError("a term is there twice")

    def find(self, data, offsets):
        """The column of each string, or -1. The GIL is released meanwhile."""
        held = []
        cdef Strings cells = checked_strings(data, offsets, held)
        found = np.empty(cells.count, np.int32)
        cdef int32_t* columns = <int32_t*>hold(found, held) if cells.count else NULL
        cdef const uint8_t* end = cells.data + cells.offsets[cells.count]
        cdef const int64_t* starts
        cdef sw_span spans[SW_BATCH]
        cdef size_t done = 0, count, at
        with nogil:
            while done < cells.count:
                starts, count = cells.offsets + done, min(<size_t>SW_BATCH, cells.count - done)
                if starts[count] - starts[0] > <int64_t>UINT32_MAX:
                    raise ValueError("the strings are too long to be looked up")
                for at in range(count):
                    spans[at] = sw_span(starts[at] - starts[0], starts[at + 1] - starts[at])
                sw_look_up(&self.table, cells.data + starts[0], end, spans, count, columns + done)
                done += count
        return found
