# Where a record ends, in RecordIO and in TFRecord. A reader moves the cursor past one record.
# A fault whose name starts with "cut" means only that more bytes are needed.

from libc.stdint cimport uint8_t

from sparsewire._native.common.fault cimport Fault
from sparsewire._native.common.memory cimport Vector
from sparsewire._native.records.wire cimport Cursor


cdef enum:
    RECORDIO_HEADER = 8
    TFRECORD_HEADER = 12
    TFRECORD_FOOTER = 4


cdef struct Frame:
    Cursor payload  # of a multi-part record: all its frames, for join_parts
    bint in_parts
    bint parts_aligned  # every cut is at a multiple of 4, as dmlc's cuts are


cdef bint read_recordio(Cursor* cursor, Frame* frame, Fault* fault) noexcept nogil
cdef bint read_tfrecord(Cursor* cursor, Frame* frame, Fault* fault) noexcept nogil
cdef bint check_payload(Frame* frame, Fault* fault) noexcept nogil
cdef bint join_parts(Frame* frame, bint restore_magic, Vector* joined) noexcept nogil

# Write the frame around a payload that is already at start + HEADER, and return the frame's end.
cdef uint8_t* close_recordio(uint8_t* start, size_t size) noexcept nogil
cdef uint8_t* close_tfrecord(uint8_t* start, size_t size) noexcept nogil


cdef inline size_t recordio_size(size_t payload_size) noexcept nogil:
    return RECORDIO_HEADER + (payload_size + 3) // 4 * 4


cdef inline size_t tfrecord_size(size_t payload_size) noexcept nogil:
    return TFRECORD_HEADER + payload_size + TFRECORD_FOOTER
