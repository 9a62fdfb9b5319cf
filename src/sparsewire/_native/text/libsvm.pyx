"""libsvm lines to and from CSR arrays. Python allocates, and the loops run without the GIL."""

import numpy as np

from libc.math cimport isinf, isnan
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy

from sparsewire._native.text.decimal cimport Powers, fill_powers, spells, take_digits, take_number


cdef Powers POWERS
fill_powers(&POWERS)

cdef enum Fault:
    NONE, LABEL, PAIR, INDEX

FAULTS = (None, "label", "pair", "index")


cdef struct Parser:
    const uint8_t* start
    const uint8_t* end
    const uint8_t* field  # the one being read
    uint64_t base, width
    bint labelled, wide
    # There is room for an entry per colon and a row per line, and each consumes one of those.
    double* values
    void* indices
    int64_t* indptr
    double* labels
    int64_t* starts
    int64_t* comments
    int64_t rows, entries, weighted
    bint unsorted


cdef inline bint is_blank(uint8_t byte) noexcept nogil:
    return byte == c" " or byte == c"\t"


cdef inline bint is_line_end(uint8_t byte) noexcept nogil:
    return byte == c"\n" or byte == c"\r"


cdef inline const uint8_t* skip_blanks(const uint8_t* p, const uint8_t* end) noexcept nogil:
    while p < end and is_blank(p[0]):
        p += 1
    return p


cdef inline bint ends_row(const uint8_t* p, const uint8_t* end) noexcept nogil:
    return p == end or is_line_end(p[0]) or p[0] == c"#"


cdef inline bint ends_field(const uint8_t* p, const uint8_t* end) noexcept nogil:
    return p != NULL and (p == end or is_blank(p[0]) or ends_row(p, end))


cdef const uint8_t* take_label(Parser* parser, const uint8_t* p) noexcept nogil:
    """Read `label` or `label:weight`. Returns NULL if it is neither."""
    cdef double weight = 0
    p = take_number(p, parser.end, &parser.labels[parser.rows], &POWERS)
    if p != NULL and p < parser.end and p[0] == c":":
        parser.weighted += 1
        p = take_number(p + 1, parser.end, &weight, &POWERS)
    return p if ends_field(p, parser.end) else NULL


cdef Fault take_pairs(Parser* parser, const uint8_t* p) noexcept nogil:
    """Read to the end of the row, and leave `field` there."""
    cdef const uint8_t* end = parser.end
    cdef const uint8_t* field
    cdef uint64_t index, least = 0, base = parser.base, width = parser.width
    cdef int64_t entries = parser.entries
    cdef double value = 0
    cdef bint too_long, unsorted = False
    cdef Fault fault = NONE
    while True:
        field = p = skip_blanks(p, end)
        if ends_row(p, end):
            break
        index = 0
        p = take_digits(p, end, &index, &POWERS)
        too_long = p - field > 18
        if p == field and spells(p, end, "qid") and end - p > 4 and p[3] == c":":
            p = take_number(p + 4, end, &value, &POWERS)
            if ends_field(p, end):
                continue
            fault = PAIR
            break
        p = take_number(p + 1, end, &value, &POWERS) if field < p < end and p[0] == c":" else NULL
        if not ends_field(p, end):
            fault = PAIR
            break
        index -= base  # an index below the base wraps, and so is beyond any width
        if too_long or index >= width:
            fault = INDEX
            break
        unsorted |= index < least
        least = index + 1
        parser.values[entries] = value
        if parser.wide:
            (<int64_t*>parser.indices)[entries] = index
        else:
            (<int32_t*>parser.indices)[entries] = index
        entries += 1
    parser.field, parser.entries = field, entries
    parser.unsorted |= unsorted
    return fault


cdef Fault take_lines(Parser* parser) noexcept nogil:
    cdef const uint8_t* p = parser.start
    cdef const uint8_t* end = parser.end
    cdef Fault fault
    parser.indptr[0] = 0
    while p < end:
        parser.starts[parser.rows] = p - parser.start
        parser.field = p = skip_blanks(p, end)
        if not ends_row(p, end):
            if parser.labelled:
                p = take_label(parser, p)
            fault = LABEL if p == NULL else take_pairs(parser, p)
            if fault != NONE:
                return fault
            p = parser.field
            parser.comments[parser.rows] = p - parser.start if p < end and p[0] == c"#" else -1
            parser.rows += 1
            parser.indptr[parser.rows] = parser.entries
        while p < end and not is_line_end(p[0]):
            p += 1
        p += p < end
    return NONE


cdef (int64_t, int64_t) count_marks(const uint8_t* p, int64_t size) noexcept nogil:
    """The colons and line ends. Counters of one byte let the compiler use whole vectors."""
    cdef int64_t colons = 0, lines = 0, step, i
    cdef uint8_t some_colons, some_lines
    while size:
        step = min(size, 240)
        some_colons = some_lines = 0
        for i in range(step):
            some_colons += p[i] == c":"
            some_lines += (p[i] == c"\n") | (p[i] == c"\r")
        colons += some_colons
        lines += some_lines
        p += step
        size -= step
    return colons, lines


cdef void* address(array) except NULL:
    cdef uint8_t[::1] raw = array.view(np.uint8)
    return &raw[0]


def parse(const uint8_t[::1] text, uint64_t base, uint64_t width, bint labelled):
    """Returns (values, indices, indptr, labels, comments, weighted rows, unsorted, fault).

    `comments` holds the offset of each row's `#`, or -1. A fault is (kind, record, the offset of
    its line, the offset of its field).
    """
    cdef Parser parser
    cdef int64_t size = text.shape[0], colons, lines
    cdef Fault fault
    parser.start = parser.field = &text[0] if size else <const uint8_t*>""
    parser.end = parser.start + size
    parser.base, parser.width, parser.labelled = base, width, labelled
    parser.wide = width > 0x7FFFFFFF
    parser.rows = parser.entries = parser.weighted = 0
    parser.unsorted = False
    with nogil:
        colons, lines = count_marks(parser.start, size)
    lines = min(lines, size // 2) + 2  # a row takes two bytes, so blank lines cannot claim more
    values = np.empty(colons + 1, np.float64)
    indices = np.empty(colons + 1, np.int64 if parser.wide else np.int32)
    labels = np.zeros(lines, np.float64)
    indptr, starts, comments = [np.empty(lines, np.int64) for _ in range(3)]
    parser.values, parser.indices = <double*>address(values), address(indices)
    parser.labels, parser.indptr = <double*>address(labels), <int64_t*>address(indptr)
    parser.starts, parser.comments = <int64_t*>address(starts), <int64_t*>address(comments)
    with nogil:
        fault = take_lines(&parser)
    place = parser.rows, parser.starts[parser.rows] if fault else 0, parser.field - parser.start
    return (
        values[:parser.entries],
        indices[:parser.entries],
        indptr[:parser.rows + 1],
        labels[:parser.rows],
        comments[:parser.rows],
        parser.weighted,
        parser.unsorted,
        (FAULTS[fault], *place) if fault else None,
    )


cdef struct Listed:
    const uint8_t* next
    const uint8_t* end


cdef inline uint8_t* put_number(uint8_t* out, Listed* listed, double value) noexcept nogil:
    """Copy the next item of a JSON list, which has only `null` for NaN and infinities."""
    cdef const uint8_t* item = listed.next
    cdef const uint8_t* stop = <const uint8_t*>memchr(item, c",", listed.end - item)
    listed.next = listed.end if stop == NULL else stop + 1
    cdef int64_t size = (listed.end if stop == NULL else stop) - item
    if size and (isnan(value) or isinf(value)):
        item = <const uint8_t*>("nan" if isnan(value) else "inf" if value > 0 else "-inf")
        size = min(size, 4 if value < 0 else 3)
    elif size > 2 and item[size - 2] == c"." and item[size - 1] == c"0":
        size -= 2
    memcpy(out, item, size)
    return out + size


cdef inline uint8_t* put_index(uint8_t* out, uint64_t index) noexcept nogil:
    cdef uint8_t digits[20]
    cdef int first = 20
    while first == 20 or index:
        first -= 1
        digits[first] = c"0" + index % 10
        index //= 10
    memcpy(out, digits + first, 20 - first)
    return out + 20 - first


def join(
    const double[::1] labels,
    bytes label_list,
    const double[::1] values,
    bytes value_list,
    const int64_t[::1] indices,
    const int64_t[::1] indptr,
):
    """The lines of a valid CSR matrix. The lists are its labels and values, written as JSON."""
    cdef Listed label_text, value_text
    cdef int64_t row, entry
    label_text.next = <const uint8_t*>label_list + 1
    value_text.next = <const uint8_t*>value_list + 1
    label_text.end = label_text.next + len(label_list) - 2
    value_text.end = value_text.next + len(value_list) - 2
    text = np.empty(len(label_list) + len(value_list) + len(labels) + 22 * len(values), np.uint8)
    cdef uint8_t* start = <uint8_t*>address(text)
    cdef uint8_t* out = start
    with nogil:
        for row in range(labels.shape[0]):
            out = put_number(out, &label_text, labels[row])
            for entry in range(indptr[row], indptr[row + 1]):
                out[0] = c" "
                out = put_index(out + 1, indices[entry])
                out[0] = c":"
                out = put_number(out + 1, &value_text, values[entry])
            out[0] = c"\n"
            out += 1
    return text[:out - start].tobytes()
