# Decimal text to the nearest double, as strtod gives it, but faster and whatever the locale.
# Every function takes `end`, and reads nothing at or beyond it.

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod
from libc.string cimport memcpy


cdef extern from *:
    """
    #define sw_high_product(a, b) ((uint64_t)(((unsigned __int128)(a) * (b)) >> 64))
    #if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    #define sw_little_endian(word) __builtin_bswap64(word)
    #else
    #define sw_little_endian(word) (word)
    #endif
    """
    uint64_t high_product "sw_high_product" (uint64_t, uint64_t) noexcept nogil
    uint64_t little_endian "sw_little_endian" (uint64_t) noexcept nogil
    int leading_zeros "__builtin_clzll" (uint64_t) noexcept nogil
    int trailing_zeros "__builtin_ctzll" (uint64_t) noexcept nogil


cdef enum:
    # With 1 to 19 digits, these powers of ten give neither a subnormal nor an overflow.
    LEAST_POWER = -300
    GREATEST_POWER = 280
    POWER_COUNT = GREATEST_POWER - LEAST_POWER + 1
    # No double needs more digits than this to be rounded, besides whether the rest are zero.
    DECIDING_DIGITS = 780


cdef struct Powers:
    # 10**(i + LEAST_POWER) is in [mantissa[i], mantissa[i] + 1) * 2**exponent[i]; top bit set.
    uint64_t mantissa[POWER_COUNT]
    int exponent[POWER_COUNT]
    uint64_t small[9]  # 10**i


cdef inline int fill_powers(Powers* powers) except -1:
    cdef object ten = 10, one = 1, power, scaled
    cdef int i
    for i in range(POWER_COUNT):
        power = i + LEAST_POWER
        scaled = (one << 1100) * ten ** max(power, 0) // ten ** max(-power, 0)
        powers.mantissa[i] = scaled >> (scaled.bit_length() - 64)
        powers.exponent[i] = scaled.bit_length() - 64 - 1100
    for i in range(9):
        powers.small[i] = ten ** i
    return 0


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return <uint8_t>(byte - c"0") < 10


cdef inline const uint8_t* take_digits(
    const uint8_t* p, const uint8_t* end, uint64_t* number, const Powers* powers
) noexcept nogil:
    """Append a run of digits to `number`, which wraps beyond 19 of them."""
    cdef uint64_t word, others, total = number[0]
    cdef int count
    while end - p >= 8:
        memcpy(&word, p, 8)
        word = little_endian(word) ^ 0x3030303030303030ULL
        # A byte's top bit is set here if it is above 9. Carries only spoil the bytes after it.
        others = (word | (word + 0x7676767676767676ULL)) & 0x8080808080808080ULL
        count = trailing_zeros(others) >> 3 if others else 8
        if count == 0:
            break
        word <<= 64 - 8 * count
        word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FFULL
        word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFFULL
        total = total * powers.small[count] + ((word * 10000 + (word >> 32)) & 0xFFFFFFFFULL)
        if others:
            number[0] = total
            return p + count
        p += 8
    while p < end and is_digit(p[0]):
        total = total * 10 + (p[0] - c"0")
        p += 1
    number[0] = total
    return p


cdef inline bint scale(
    uint64_t digits, int64_t power, double* value, const Powers* powers
) noexcept nogil:
    """digits * 10**power by one multiplication (Eisel and Lemire), unless too close to call."""
    if power < LEAST_POWER or power > GREATEST_POWER:
        return False
    cdef int shift = leading_zeros(digits)
    # The exact product lies in [product, product + 2), and has 63 or 64 bits.
    cdef uint64_t product = high_product(digits << shift, powers.mantissa[power - LEAST_POWER])
    cdef int dropped = 10 + (product >> 63)
    cdef uint64_t half = 1ULL << (dropped - 1)
    if half - (product & (2 * half - 1)) <= 1:
        return False
    cdef uint64_t exponent = powers.exponent[power - LEAST_POWER] + 64 - shift + dropped + 1074
    # The mantissa's leading one, and any carry from rounding, add to the exponent as they should.
    cdef uint64_t bits = (exponent << 52) + (((product >> (dropped - 1)) + 1) >> 1)
    memcpy(value, &bits, 8)
    return True


cdef inline double scale_slowly(const uint8_t* p, const uint8_t* end, int64_t power) noexcept nogil:
    """The digits in [p, end) times 10**power. strtod gets no point, which depends on the locale."""
    cdef char text[DECIDING_DIGITS + 32]
    cdef int used = 0
    cdef bint inexact = False
    while p < end:
        if p[0] != c"." and (used or p[0] != c"0"):
            if used < DECIDING_DIGITS:
                text[used] = p[0]
                used += 1
            else:
                inexact |= p[0] != c"0"
                power += 1
        p += 1
    snprintf(text + used, 32, "%de%lld", <int>inexact, <long long>(power - 1))
    return strtod(text, NULL)


cdef inline bint spells(const uint8_t* p, const uint8_t* end, const char* word) noexcept nogil:
    while word[0]:
        if p == end or (p[0] | 0x20) != word[0]:
            return False
        p += 1
        word += 1
    return True


cdef inline const uint8_t* take_word(
    const uint8_t* p, const uint8_t* end, double* value
) noexcept nogil:
    value[0] = NAN if spells(p, end, "nan") else INFINITY
    if spells(p, end, "infinity"):
        return p + 8
    return p + 3 if spells(p, end, "inf") or spells(p, end, "nan") else NULL


cdef inline const uint8_t* take_unsigned(
    const uint8_t* p, const uint8_t* end, double* value, const Powers* powers
) noexcept nogil:
    cdef const uint8_t* first = p
    cdef const uint8_t* mark
    cdef uint64_t digits = 0
    cdef int64_t power = 0, stated = 0
    cdef bint negative
    if end - p >= 2 and p[1] == c"." and is_digit(p[0]):
        digits = p[0] - c"0"
        p += 1
    else:
        p = take_digits(p, end, &digits, powers)
    cdef int64_t count = p - first
    if p < end and p[0] == c".":
        mark = p + 1
        p = take_digits(mark, end, &digits, powers)
        power = mark - p
        count -= power
    if count == 0:
        return take_word(first, end, value)
    cdef const uint8_t* last = p
    if p < end and (p[0] | 0x20) == c"e":
        p += 1
        negative = p < end and p[0] == c"-"
        p += p < end and (p[0] == c"-" or p[0] == c"+")
        if p == end or not is_digit(p[0]):
            return NULL
        while p < end and is_digit(p[0]):
            stated = min(stated * 10 + (p[0] - c"0"), 1LL << 56)
            p += 1
        power += -stated if negative else stated
    mark = first
    while count > 19 and (mark[0] == c"0" or mark[0] == c"."):  # count digits lie ahead of mark
        count -= mark[0] == c"0"
        mark += 1
    if count <= 19 and (digits == 0 or (power == 0 and count <= 15)):
        value[0] = <double><int64_t>digits
    elif count > 19 or not scale(digits, power, value, powers):
        value[0] = scale_slowly(first, last, power)
    return p


cdef inline const uint8_t* take_number(
    const uint8_t* p, const uint8_t* end, double* value, const Powers* powers
) noexcept nogil:
    """Read a number, and return where it ends; or NULL if none starts here."""
    if p == end:
        return NULL
    cdef uint64_t bits, negative = p[0] == c"-"
    p = take_unsigned(p + (negative | (p[0] == c"+")), end, value, powers)
    memcpy(&bits, value, 8)  # signs are random in many data sets, so this does not branch
    bits |= negative << 63
    memcpy(value, &bits, 8)
    return p
