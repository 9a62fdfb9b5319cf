from libc.stdint cimport uint8_t

from sparsewire._native.records.items cimport Items
from sparsewire._native.records.wire cimport Cursor


# What goes into one record. A dense row has no keys and no shape.
cdef struct Outgoing:
    Items values, keys, shape, id, label
    Cursor tag
    size_t values_size, keys_size


# The size of a row's whole frame; and the writer of that frame, which returns its end.
ctypedef size_t (*Measure)(Outgoing*) noexcept nogil
ctypedef uint8_t* (*Write)(uint8_t*, Outgoing*) noexcept nogil

cdef bytes emit(object batch, Measure measure, Write write)
