"""Follows the quoted cells of CSV, from quote to quote, to tell what pyarrow does not."""

from libc.stdint cimport uint8_t
from libc.string cimport memchr


ctypedef const uint8_t* Place

cdef enum:
    NO_ESCAPE = -1


cdef inline Place find_byte(Place p, Place end, uint8_t byte) noexcept nogil:
    """Its first place, or `end`."""
    cdef Place found = <Place>memchr(p, byte, end - p)
    return end if found == NULL else found


cdef inline Place find_mark(Place p, Place end, uint8_t quote, int escape) noexcept nogil:
    if escape == NO_ESCAPE:
        return find_byte(p, end, quote)
    while p < end and p[0] != quote and p[0] != escape:
        p += 1
    return p


cdef inline bint is_line_end(uint8_t byte) noexcept nogil:
    return byte == c"\n" or byte == c"\r"


cdef inline Place find_closing(
    Place p, Place end, uint8_t quote, int escape, bint* tidy
) noexcept nogil:
    """The quote that closes the cell whose text starts at `p`, or `end`."""
    while True:
        p = find_mark(p, end, quote, escape)
        if p == end:
            return end
        if p + 1 < end and (p[1] == quote or (p[0] == escape and p[1] == escape)):
            p += 2
        elif p[0] == quote:
            return p
        else:  # an escape before anything else is only text, as in C:\temp
            tidy[0] = False
            p += 1


def scan(bytes text, Py_ssize_t stop, uint8_t delimiter, uint8_t quote, int escape):
    """Returns the fields of `syntax.Quoting` for text[:stop]. `escape` is -1 for none."""
    if not 0 <= stop <= len(text):
        raise ValueError("stop is outside the text")
    cdef Place start = text
    cdef Place end = start + stop
    cdef Place p = start, mark, long_cell = NULL
    cdef Place outside = start  # the end of the last stretch between quotes that holds a line end
    cdef Place lf, cr  # the next of each, so that no byte is searched twice
    cdef bint tidy = True
    with nogil:
        lf, cr = find_byte(p, end, c"\n"), find_byte(p, end, c"\r")
        while p < end:
            mark = find_mark(p, end, quote, escape)
            if lf < p:
                lf = find_byte(p, end, c"\n")
            if cr < p:
                cr = find_byte(p, end, c"\r")
            if lf < mark or cr < mark:
                outside = mark
            if mark == end:
                break
            p = mark + 1
            if mark[0] != quote:
                if p < end and p[0] == quote:
                    p += 1
                else:
                    tidy = False
            elif mark > start and mark[-1] != delimiter and not is_line_end(mark[-1]):
                tidy &= escape == NO_ESCAPE  # only text, as in 5"
            else:
                if lf < p:
                    lf = find_byte(p, end, c"\n")
                if cr < p:
                    cr = find_byte(p, end, c"\r")
                p = find_closing(p, end, quote, escape, &tidy)
                if p == end:
                    tidy = False
                    break
                if long_cell == NULL and (lf < p or cr < p):
                    long_cell = mark
                p += 1
                tidy &= p == end or p[0] == delimiter or is_line_end(p[0])
        while outside > start and not is_line_end(outside[-1]):
            outside -= 1
    return outside - start, tidy, None if long_cell == NULL else long_cell - start
