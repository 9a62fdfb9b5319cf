"""Rows of Python dicts as the names and values of their features, and the hashes of names."""

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport UINT32_MAX, int64_t, uint8_t, uint32_t
from libc.string cimport memcpy, memset

from sparsewire._native.common.memory cimport Vector, as_array, extend, hold, release
from sparsewire._native.kernels.strings cimport SW_BATCH, Strings, checked_strings, sw_span

import numpy as np


cdef extern from "hashing.h" nogil:
    void sw_hash_spans(const uint8_t*, const sw_span*, size_t, uint32_t, int, uint32_t*)


cdef enum:
    PADDING = 8  # bytes that sw_hash_spans may read after a name

cdef double EXACT = 2.0**53  # a larger integer would be rounded twice on its way to a float32


cdef struct Features:
    Vector names
    Vector offsets
    Vector values


def flatten(list rows, str separator, bint tokens):
    """The features' names (bytes and offsets), their values, and where each row starts.

    A row is a dict, or with `tokens` a list of names. None if a type is not a plain one.
    """
    cdef Features found
    memset(&found, 0, sizeof(found))
    starts = [0]
    try:
        add_offset(&found)
        for row in rows:
            if not (add_tokens(&found, row) if tokens else add_dict(&found, row, separator)):
                return None
            starts.append(found.values.size // sizeof(double))
        memset(room(&found.names, PADDING), 0, PADDING)
        names, offsets = as_array(&found.names, np.uint8), as_array(&found.offsets, np.int64)
        return names, offsets, as_array(&found.values, np.float64), np.array(starts)
    except (UnicodeEncodeError, OverflowError):
        return None
    finally:
        release(&found.names)
        release(&found.offsets)
        release(&found.values)


cdef bint add_dict(Features* found, object row, str separator) except -1:
    cdef double number
    if type(row) is not dict:
        return False
    for key, value in (<dict>row).items():
        if type(key) is not str:
            return False
        add_text(found, key)
        if type(value) is str:
            add_text(found, separator)
            add_text(found, value)
            number = 1
        elif isinstance(value, float):
            number = value
        elif (type(value) is int or type(value) is bool) and -EXACT < <double>value < EXACT:
            number = value
        else:
            return False
        add_value(found, number)
    return True


cdef bint add_tokens(Features* found, object row) except -1:
    if type(row) is not list:
        return False
    for token in <list>row:
        if type(token) is not str:
            return False
        add_text(found, token)
        add_value(found, 1)
    return True


cdef inline uint8_t* room(Vector* vector, size_t size) except NULL:
    cdef uint8_t* at = extend(vector, size)
    if at == NULL:
        raise MemoryError
    return at


cdef inline int add_text(Features* found, object text) except -1:
    cdef Py_ssize_t size
    cdef const char* encoded = PyUnicode_AsUTF8AndSize(text, &size)
    if size:
        memcpy(room(&found.names, size), encoded, size)


cdef inline int add_offset(Features* found) except -1:
    (<int64_t*>room(&found.offsets, sizeof(int64_t)))[0] = found.names.size


cdef inline int add_value(Features* found, double value) except -1:
    (<double*>room(&found.values, sizeof(double)))[0] = value
    add_offset(found)


def hash_names(data, offsets, uint32_t width):
    """Twice each name's column, plus one if its sign is negative."""
    held = []
    cdef Strings names = checked_strings(data, offsets, held)
    if not 0 < width < 2**31 or names.offsets[names.count] + PADDING > memoryview(data).nbytes:
        raise ValueError("the names must be padded, and have some columns to go to")
    keys = np.empty(names.count, np.uint32)
    cdef uint32_t* out = <uint32_t*>hold(keys, held) if names.count else NULL
    cdef const int64_t* starts
    cdef sw_span spans[SW_BATCH]
    cdef size_t done = 0, count, at
    with nogil:
        while done < names.count:
            starts, count = names.offsets + done, min(<size_t>SW_BATCH, names.count - done)
            if starts[count] - starts[0] > <int64_t>UINT32_MAX - PADDING:
                raise ValueError("the names are too long to be hashed")
            for at in range(count):
                spans[at] = sw_span(starts[at] - starts[0], starts[at + 1] - starts[at])
            sw_hash_spans(names.data + starts[0], spans, count, width, 1, out + done)
            done += count
    return keys
