# Native code reports a fault by name with two numbers. faults.py has the words for each name.

from libc.stdint cimport uint64_t


cdef struct Fault:
    const char* name  # NULL while all is well
    uint64_t first
    uint64_t second


cdef inline bint fail(
    Fault* fault, const char* name, uint64_t first, uint64_t second
) noexcept nogil:
    fault[0] = Fault(name, first, second)
    return False


cdef inline bint malformed(Fault* fault) noexcept nogil:
    return fail(fault, "malformed", 0, 0)


cdef inline bint no_memory(Fault* fault) noexcept nogil:
    return fail(fault, "no_memory", 0, 0)


cdef inline tuple fault_at(Fault* fault, size_t record, size_t offset):
    """The arguments of faults.data_error, or None if there was no fault."""
    if fault.name == NULL:
        return None
    return (<bytes>fault.name).decode(), fault.first, fault.second, record, offset
