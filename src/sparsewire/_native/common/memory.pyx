"""Growing buffers, and views of Python's. Typed memoryviews would triple each module's build."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from libc.stdlib cimport free, realloc

from sparsewire._native.records.wire cimport cursor_over

import numpy as np


cdef extern from *:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    #endif
    /* Faulting in a fresh buffer 4 KB at a time costs more than decoding into it. */
    static void sw_prefer_huge_pages(void *start, size_t size) {
    #ifdef MADV_HUGEPAGE
        size_t before = (size_t)start % 4096;
        if (size >= (size_t)4 << 20) madvise((char *)start - before, size + before, MADV_HUGEPAGE);
    #endif
    }
    """
    void sw_prefer_huge_pages(void* start, size_t size) noexcept nogil


cdef class View:
    """Keeps a contiguous buffer alive and in place for as long as its cursor is used."""

    def __cinit__(self, source):
        PyObject_GetBuffer(source, &self.buffer, PyBUF_SIMPLE)
        self.held = True
        self.cursor = cursor_over(self.buffer.buf, self.buffer.len)

    def __dealloc__(self):
        if self.held:
            PyBuffer_Release(&self.buffer)


cdef class Block:
    """Owns a finished vector on behalf of the array made from it."""

    cdef Vector vector

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.vector.start, self.vector.size, False, flags)

    def __dealloc__(self):
        release(&self.vector)


cdef bint grow(Vector* vector, size_t capacity) noexcept nogil:
    capacity = max(capacity, vector.size, <size_t>64)
    cdef uint8_t* start = <uint8_t*>realloc(vector.start, capacity)
    if start == NULL:
        return False
    sw_prefer_huge_pages(start, capacity)
    vector.start = start
    vector.capacity = capacity
    return True


cdef void release(Vector* vector) noexcept nogil:
    free(vector.start)
    vector[0] = Vector(NULL, 0, 0)


cdef object as_array(Vector* vector, object dtype):
    """Hand the vector's memory to a NumPy array, without a copy. The vector is left empty."""
    if vector.size == 0:
        return np.empty(0, dtype)
    # Untouched pages cost nothing, and an unshrunk block is more readily reused by malloc.
    if vector.size < vector.capacity // 4:
        grow(vector, vector.size)
    cdef Block block = Block.__new__(Block)
    block.vector = vector[0]
    vector[0] = Vector(NULL, 0, 0)
    return np.frombuffer(block, dtype)


cdef bytes blank_bytes(size_t size):
    """A bytes object for its maker to fill before anyone else sees it."""
    cdef bytes blank = PyBytes_FromStringAndSize(NULL, size)
    sw_prefer_huge_pages(PyBytes_AsString(blank), size)
    return blank
