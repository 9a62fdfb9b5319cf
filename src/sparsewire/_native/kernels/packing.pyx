"""What a user's functions make of each document, packed as UTF-8 for the Counter."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from sparsewire._native.common.memory cimport Vector, as_array, extend, release

import numpy as np


cdef extern from "Python.h":
    const char* PyUnicode_AsUTF8AndSize(object text, Py_ssize_t* size) except NULL


cdef extern from "spans.h":
    enum: SW_TOKEN_END


TOKEN_END = bytes([SW_TOKEN_END])


def pack(documents, tuple functions, bint tokens):
    """Pass each of an iterator's documents through the functions, and pack the results.

    A result is a str or, with `tokens`, a list or tuple of them. Packing stops at the first that is
    not. Returns the bytes, each result's offset, and a list of that one result or of none.
    """
    cdef Vector text, offsets
    memset(&text, 0, sizeof(text))
    memset(&offsets, 0, sizeof(offsets))
    unpacked = []
    try:
        add_offset(&offsets, 0)
        for result in documents:
            for function in functions:
                result = function(result)
            if not (add_tokens(&text, result) if tokens else add_text(&text, result, False)):
                unpacked.append(result)
                break
            add_offset(&offsets, text.size)
        return as_array(&text, np.uint8), as_array(&offsets, np.int64), unpacked
    finally:
        release(&text)
        release(&offsets)


cdef int add_offset(Vector* offsets, int64_t offset) except -1:
    cdef uint8_t* at = extend(offsets, sizeof(offset))
    if at == NULL:
        raise MemoryError
    memcpy(at, &offset, sizeof(offset))
    return 0


cdef bint add_tokens(Vector* text, object tokens) except -1:
    if type(tokens) is not list and type(tokens) is not tuple:
        return False
    for token in tokens:
        if not add_text(text, token, True):
            return False
    return True


cdef inline bint add_text(Vector* text, object string, bint is_token) except -1:
    cdef Py_ssize_t size
    cdef const char* encoded
    if type(string) is not str:  # a subclass may compare in its own way
        return False
    try:
        encoded = PyUnicode_AsUTF8AndSize(string, &size)
    except UnicodeEncodeError:  # a lone surrogate
        return False
    cdef uint8_t* at = extend(text, size + is_token)
    if at == NULL:
        raise MemoryError
    memcpy(at, encoded, size)
    if is_token:
        at[size] = SW_TOKEN_END
    return True
