# Memory that native code reads and fills without the GIL, and its way to and from Python.

from libc.stdint cimport uint8_t

from sparsewire._native.records.wire cimport Cursor, left, write_raw


cdef struct Vector:
    uint8_t* start
    size_t size
    size_t capacity


cdef class View:
    cdef Py_buffer buffer
    cdef bint held
    cdef Cursor cursor


cdef bint grow(Vector* vector, size_t capacity) noexcept nogil
cdef void release(Vector* vector) noexcept nogil
cdef object as_array(Vector* vector, object dtype)
cdef bytes blank_bytes(size_t size)


cdef inline uint8_t* hold(object array, list held) except? NULL:
    """The address of a contiguous array, which stays valid for as long as `held` lives."""
    cdef View view = View(array)
    held.append(view)
    return <uint8_t*>view.cursor.at


cdef inline uint8_t* extend(Vector* vector, size_t size) noexcept nogil:
    """Add so many bytes and return the first of them, or NULL if memory has run out."""
    if vector.capacity - vector.size < size or vector.start == NULL:
        if not grow(vector, max(vector.size + size, 2 * vector.capacity)):
            return NULL
    vector.size += size
    return vector.start + vector.size - size


cdef inline bint append(Vector* vector, Cursor source) noexcept nogil:
    cdef uint8_t* at = extend(vector, left(source))
    if at != NULL:
        write_raw(at, source.at, left(source))
    return at != NULL
