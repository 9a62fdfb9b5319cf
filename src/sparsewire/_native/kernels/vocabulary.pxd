from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from sparsewire._native.kernels.strings cimport sw_outcome, sw_span


cdef extern from "vocabulary.h" nogil:
    ctypedef struct sw_slot:
        pass

    ctypedef struct sw_bucket:
        pass

    ctypedef struct sw_vocabulary:
        sw_slot* slots
        sw_bucket* buckets
        uint64_t slot_count
        uint64_t bucket_count
        uint64_t seed
        const uint8_t* terms
        uint32_t longest

    sw_outcome sw_fill_vocabulary(
        sw_vocabulary* table, const int64_t* offsets, const int32_t* columns, size_t count
    )
    void sw_look_up(
        const sw_vocabulary* table,
        const uint8_t* text,
        const uint8_t* end,
        const sw_span* spans,
        size_t count,
        int32_t* columns,
    )


cdef class Vocabulary:
    cdef sw_vocabulary table
    cdef list held
    cdef readonly size_t width
