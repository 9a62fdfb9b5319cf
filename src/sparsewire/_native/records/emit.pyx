"""The rows of a batch, one after another, into one bytes object of exactly the right size."""

from cpython.bytes cimport PyBytes_AsString
from libc.stdint cimport int64_t

from sparsewire._native.records.items cimport as_items, keys_size, packed_size, part
from sparsewire._native.records.lists cimport ABSENT, INT64
from sparsewire._native.common.memory cimport blank_bytes, hold
from sparsewire._native.records.wire cimport cursor_over

import numpy as np

from sparsewire.formats.records.faults import data_error
from sparsewire.batch.limits import MAX_RECORD_BYTES


cdef struct Batch:
    Items values, keys, ids, labels
    const int64_t* indptr
    size_t labels_per_row
    bint keys_repeat  # every row has the same keys


cdef inline void select(Batch* batch, size_t index, Outgoing* row) noexcept nogil:
    cdef size_t first = batch.indptr[index]
    cdef size_t count = batch.indptr[index + 1] - first
    row.values = part(batch.values, first, count)
    row.keys = part(batch.keys, 0 if batch.keys_repeat else first, count)
    row.id = part(batch.ids, index, 1)
    row.label = part(batch.labels, index * batch.labels_per_row, batch.labels_per_row)


cdef bytes emit(object batch, Measure measure, Write write):
    """`batch` is an outgoing.Prepared, whose arrays are known to fit each other."""
    cdef list held = []
    cdef Batch source = Batch(
        as_items(batch.values, held),
        as_items(batch.indices, held),
        as_items(batch.ids, held),
        as_items(batch.labels, held),
        <const int64_t*>hold(batch.indptr, held),
        batch.labels_per_row,
        batch.dense,
    )
    cdef size_t index, size, total = 0, rows = len(batch.indptr) - 1
    cdef size_t limit = MAX_RECORD_BYTES
    cdef int64_t width = batch.width
    cdef size_t* sizes = <size_t*>hold(np.empty(2 * rows, np.uintp), held)
    cdef Outgoing row
    row.shape = Items(INT64, <uint8_t*>&width, NULL, source.keys.kind != ABSENT)
    row.tag = cursor_over(hold(batch.tag, held), len(batch.tag))

    with nogil:
        for index in range(rows):
            select(&source, index, &row)
            sizes[2 * index] = row.values_size = packed_size(row.values)
            sizes[2 * index + 1] = row.keys_size = keys_size(row.keys)
            size = measure(&row)
            if size > limit:
                with gil:
                    raise data_error(("too_large", size, limit, index, total))
            total += size

    cdef bytes body = blank_bytes(total)
    cdef uint8_t* at = <uint8_t*>PyBytes_AsString(body)
    with nogil:
        for index in range(rows):
            select(&source, index, &row)
            row.values_size = sizes[2 * index]
            row.keys_size = sizes[2 * index + 1]
            at = write(at, &row)
    return body
