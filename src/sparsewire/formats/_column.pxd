from sparsewire.formats._fault cimport Fault
from sparsewire.formats._lists cimport Kind, List
from sparsewire.formats._memory cimport Vector


cdef struct Column:
    Kind kind
    size_t count
    Vector items
    Vector ends  # of each string in `items`, as int64


cdef bint add_items(Column* column, List* items, size_t* count, Fault* fault) noexcept nogil
cdef object finish_column(Column* column)
cdef void release_column(Column* column) noexcept
