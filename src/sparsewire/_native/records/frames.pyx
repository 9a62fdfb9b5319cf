"""RecordIO frames, TFRecord frames and lines: finding, opening and writing them."""

from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, memset

from sparsewire._native.common.fault cimport fail, fault_at, no_memory
from sparsewire._native.common.memory cimport View, append, as_array, blank_bytes, release
from sparsewire._native.records.wire cimport cursor_over, left, read_fixed, take, write_raw

from sparsewire.batch.limits import MAX_RECORD_BYTES


cdef extern from "crc32c.h" nogil:
    void sw_crc_init() noexcept
    uint32_t sw_masked_crc(const uint8_t* at, size_t size) noexcept


cdef extern from * nogil:
    void __builtin_prefetch(const void* address) noexcept


sw_crc_init()

cdef uint32_t MAGIC = 0xCED7230A
cdef uint64_t max_record = MAX_RECORD_BYTES

cdef enum:
    WHOLE = 0
    FIRST = 1
    MIDDLE = 2
    LAST = 3

ctypedef bint (*Reader)(Cursor*, Frame*, Fault*) noexcept nogil


cdef inline bint read_part(Cursor* cursor, Cursor* part, int* flag, Fault* fault) noexcept nogil:
    cdef size_t available = left(cursor[0])
    cdef uint32_t header[2]
    cdef uint32_t size
    cdef Cursor padding
    if not read_fixed(cursor, header, RECORDIO_HEADER):
        if available and memcmp(cursor.at, &MAGIC, min(available, <size_t>4)) != 0:
            return fail(fault, "no_magic", 0, 0)
        return fail(fault, "cut_header", available, RECORDIO_HEADER)
    if header[0] != MAGIC:
        return fail(fault, "no_magic", 0, 0)
    flag[0] = header[1] >> 29
    size = header[1] & 0x1FFFFFFF
    if size > max_record:
        return fail(fault, "too_large", size, max_record)
    if not take(cursor, size, part):
        return fail(fault, "cut_payload", left(cursor[0]), size)
    if not take(cursor, (0 - size) & 3, &padding):
        return fail(fault, "cut_padding", left(cursor[0]), (0 - size) & 3)
    return True


cdef bint read_recordio(Cursor* cursor, Frame* frame, Fault* fault) noexcept nogil:
    cdef const uint8_t* start = cursor.at
    cdef int flag = WHOLE
    cdef Cursor part
    if not read_part(cursor, &frame.payload, &flag, fault):
        return False
    frame.in_parts = flag != WHOLE
    if flag == WHOLE:
        return True
    if flag != FIRST:
        return fail(fault, "part_order", flag, 0)
    part = frame.payload
    frame.parts_aligned = True
    while flag != LAST:
        frame.parts_aligned &= left(part) % 4 == 0
        if not left(cursor[0]):
            return fail(fault, "cut_parts", 0, 0)
        if not read_part(cursor, &part, &flag, fault):
            return False
        if flag != MIDDLE and flag != LAST:
            return fail(fault, "part_order", flag, 0)
        if <size_t>(cursor.at - start) > max_record:
            return fail(fault, "too_large", cursor.at - start, max_record)
    frame.payload = Cursor(start, cursor.at)
    return True


cdef bint join_parts(Frame* frame, bint restore_magic, Vector* joined) noexcept nogil:
    """dmlc cuts where the payload holds the magic number, and leaves it out. ml-io just cuts."""
    cdef Cursor frames = frame.payload
    cdef Cursor part
    cdef Fault fault
    cdef int flag = FIRST
    joined.size = 0
    while read_part(&frames, &part, &flag, &fault):
        if restore_magic and flag != FIRST and not append(joined, cursor_over(&MAGIC, 4)):
            return False
        if not append(joined, part):
            return False
    return True


cdef bint read_tfrecord(Cursor* cursor, Frame* frame, Fault* fault) noexcept nogil:
    cdef Cursor header, footer
    cdef uint64_t size
    cdef uint32_t checksum
    if not take(cursor, TFRECORD_HEADER, &header):
        return fail(fault, "cut_header", left(cursor[0]), TFRECORD_HEADER)
    memcpy(&size, header.at, 8)
    memcpy(&checksum, header.at + 8, 4)
    if checksum != sw_masked_crc(header.at, 8):
        return fail(fault, "length_checksum", 0, 0)
    if size > max_record:
        return fail(fault, "too_large", size, max_record)
    if not take(cursor, size, &frame.payload):
        return fail(fault, "cut_payload", left(cursor[0]), size)
    if not take(cursor, TFRECORD_FOOTER, &footer):
        return fail(fault, "cut_checksum", left(cursor[0]), TFRECORD_FOOTER)
    frame.in_parts = False
    return True


cdef bint check_payload(Frame* frame, Fault* fault) noexcept nogil:
    """For a frame from read_tfrecord, which has made sure that the checksum follows it."""
    cdef uint32_t checksum
    cdef size_t ahead
    # The checksum reads in three places at once, which the CPU does not see coming.
    for ahead in range(2048, 2048 + min(left(frame.payload), <size_t>4096), 64):
        __builtin_prefetch(<void*>(<size_t>frame.payload.at + ahead))
    memcpy(&checksum, frame.payload.end, 4)
    if checksum != sw_masked_crc(frame.payload.at, left(frame.payload)):
        return fail(fault, "payload_checksum", 0, 0)
    return True


cdef bint read_line(Cursor* cursor, Frame* frame, Fault* fault) noexcept nogil:
    cdef const uint8_t* newline = <const uint8_t*>memchr(cursor.at, 10, left(cursor[0]))
    cdef size_t size = left(cursor[0]) if newline == NULL else newline - cursor.at
    if size > max_record:
        return fail(fault, "too_large", size, max_record)
    if newline == NULL:
        return fail(fault, "cut_line", 0, 0)
    frame.payload = cursor_over(cursor.at, size)
    frame.in_parts = False
    cursor.at = newline + 1
    return True


cdef uint8_t* close_recordio(uint8_t* start, size_t size) noexcept nogil:
    cdef uint32_t word = <uint32_t>size
    memcpy(start, &MAGIC, 4)
    memcpy(start + 4, &word, 4)
    memset(start + RECORDIO_HEADER + size, 0, (0 - size) & 3)
    return start + recordio_size(size)


cdef uint8_t* close_tfrecord(uint8_t* start, size_t size) noexcept nogil:
    cdef uint64_t length = size
    memcpy(start, &length, 8)
    cdef uint32_t checksum = sw_masked_crc(start, 8)
    memcpy(start + 8, &checksum, 4)
    checksum = sw_masked_crc(start + TFRECORD_HEADER, size)
    return write_raw(start + TFRECORD_HEADER + size, &checksum, 4)


cdef Reader reader_for(str split_type) except NULL:
    if split_type == "RecordIO":
        return read_recordio
    if split_type == "TFRecord":
        return read_tfrecord
    if split_type == "Line":
        return read_line
    raise ValueError(f"{split_type!r} is not a split type with records")


def find_ends(buffer, str split_type):
    """Where each whole record ends, and the fault after the last of them, if there is one."""
    cdef Reader read = reader_for(split_type)
    cdef View view = View(buffer)
    cdef Cursor cursor = view.cursor
    cdef Vector ends = Vector(NULL, 0, 0)
    cdef Fault fault = Fault(NULL, 0, 0)
    cdef Frame frame
    cdef int64_t end = 0
    with nogil:
        while left(cursor) and read(&cursor, &frame, &fault):
            end = cursor.at - view.cursor.at
            if not append(&ends, cursor_over(&end, 8)):
                no_memory(&fault)
                break
    found = as_array(&ends, "int64")
    release(&ends)
    return found, fault_at(&fault, len(found), end)


def count_byte(buffer, uint8_t byte):
    """How often a line end occurs. bytes.count holds the GIL, and NumPy makes a temporary."""
    cdef View view = View(buffer)
    cdef Cursor cursor = view.cursor
    cdef size_t count = 0
    with nogil:
        while left(cursor):
            cursor.at = <const uint8_t*>memchr(cursor.at, byte, left(cursor))
            if cursor.at == NULL:
                break
            cursor.at += 1
            count += 1
    return count


def open_frames(buffer, str split_type):
    """The payload of each record up to the first fault, and that fault."""
    cdef Reader read = reader_for(split_type)
    cdef View view = View(buffer)
    cdef Cursor cursor = view.cursor
    cdef Vector joined = Vector(NULL, 0, 0)
    cdef Fault fault = Fault(NULL, 0, 0)
    cdef Frame frame
    cdef size_t offset = 0
    found = []
    try:
        while left(cursor) and read(&cursor, &frame, &fault):
            if read == read_tfrecord and not check_payload(&frame, &fault):
                break
            if frame.in_parts:
                if not join_parts(&frame, frame.parts_aligned, &joined):
                    raise MemoryError
                frame.payload = cursor_over(joined.start, joined.size)
            found.append(PyBytes_FromStringAndSize(<char*>frame.payload.at, left(frame.payload)))
            offset = cursor.at - view.cursor.at
    finally:
        release(&joined)
    return found, fault_at(&fault, len(found), offset)


def close_frames(list payloads, bint as_tfrecord):
    """Frame each payload. The caller has checked that none is over the size limit."""
    cdef size_t size, total = 0
    cdef bytes payload
    for payload in payloads:
        total += tfrecord_size(len(payload)) if as_tfrecord else recordio_size(len(payload))
    cdef bytes framed = blank_bytes(total)
    cdef uint8_t* at = <uint8_t*>PyBytes_AsString(framed)
    cdef size_t header = TFRECORD_HEADER if as_tfrecord else RECORDIO_HEADER
    for payload in payloads:
        size = len(payload)
        write_raw(at + header, PyBytes_AsString(payload), size)
        at = close_tfrecord(at, size) if as_tfrecord else close_recordio(at, size)
    return framed
