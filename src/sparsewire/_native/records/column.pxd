from sparsewire._native.common.fault cimport Fault
from sparsewire._native.records.lists cimport Kind, List
from sparsewire._native.common.memory cimport Vector


cdef struct Column:
    Kind kind
    size_t count
    Vector items
    Vector ends  # of each string in `items`, as int64


cdef bint add_items(Column* column, List* items, size_t* count, Fault* fault) noexcept nogil
cdef object finish_column(Column* column)
cdef void release_column(Column* column) noexcept
