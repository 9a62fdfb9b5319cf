# Strings as Arrow keeps them: their bytes side by side, and the offset at which each one starts.

from libc.stdint cimport int64_t, uint8_t, uint32_t

from sparsewire._native.common.memory cimport View


cdef extern from "spans.h" nogil:
    enum: SW_BATCH

    ctypedef enum sw_outcome:
        SW_DONE
        SW_DECLINED
        SW_NO_MEMORY

    ctypedef struct sw_span:
        uint32_t start
        uint32_t size

    ctypedef struct sw_room:
        void* start

    bint sw_reserve(sw_room* room, size_t size)


cdef struct Strings:
    const uint8_t* data
    const int64_t* offsets
    size_t count


cdef inline Strings checked_strings(object data, object offsets, list held) except *:
    """Strings that all lie within `data`, and stay valid for as long as `held` lives."""
    # A copy, which no other thread can change once it is checked.
    offsets = offsets.astype("int64", order="C", casting="safe")
    cdef View text = View(data), places = View(offsets)
    held += [text, places]
    if offsets.ndim != 1 or not offsets.size:
        raise ValueError("the strings need one more offset than there are strings")
    cdef Strings strings = Strings(
        <const uint8_t*>text.buffer.buf, <const int64_t*>places.buffer.buf, offsets.size - 1
    )
    cdef bint fits = strings.offsets[0] >= 0 and strings.offsets[strings.count] <= text.buffer.len
    cdef size_t at
    for at in range(strings.count):
        fits &= strings.offsets[at] <= strings.offsets[at + 1]
    if not fits:
        raise ValueError("the strings' offsets do not fit their bytes")
    return strings
