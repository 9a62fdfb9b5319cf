from sparsewire._native.common.fault cimport Fault
from sparsewire._native.records.frames cimport Frame
from sparsewire._native.records.lists cimport Row
from sparsewire._native.records.wire cimport Cursor

ctypedef bint (*FrameReader)(Cursor*, Frame*, Fault*) noexcept nogil
ctypedef bint (*Parser)(Row*, Frame*, Fault*) noexcept nogil

# `read` is NULL for a bare message. `names` maps a Slot to the name of its feature, as bytes.
cdef object assemble(
    object body, FrameReader read, Parser parse, dict names, object n_features, bint labels
)
