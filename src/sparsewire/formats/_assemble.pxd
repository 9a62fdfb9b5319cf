from sparsewire.formats._fault cimport Fault
from sparsewire.formats._frames cimport Frame
from sparsewire.formats._lists cimport Row
from sparsewire.formats._wire cimport Cursor

ctypedef bint (*FrameReader)(Cursor*, Frame*, Fault*) noexcept nogil
ctypedef bint (*Parser)(Row*, Frame*, Fault*) noexcept nogil

# `read` is NULL for a bare message. `names` maps a Slot to the name of its feature, as bytes.
cdef object assemble(
    object body, FrameReader read, Parser parse, dict names, object n_features, bint labels
)
