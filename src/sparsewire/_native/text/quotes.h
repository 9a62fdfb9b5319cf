#include <stdint.h>
#include <string.h>

typedef uint8_t Bytes __attribute__((vector_size(16)));
typedef uint64_t Words __attribute__((vector_size(16)));

/* How many bytes are 0xFF, where the others are 0. The product sums them in its top byte. */
static inline int count_set(uint64_t word) {
    return (word & 0x0101010101010101u) * 0x0101010101010101u >> 56;
}

/* The first CR, LF, quote or escape, or else `end`. Adds the delimiters before it to `count`. */
static inline const uint8_t *find_mark(
    const uint8_t *p, const uint8_t *end, uint8_t delimiter, uint8_t quote, uint8_t escape,
    int32_t *count
) {
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    for (Bytes text; end - p >= 16; p += 16) {
        memcpy(&text, p, 16);
        Words marks = (Words)((text == '\n') | (text == '\r') | (text == quote) | (text == escape));
        Words delimiters = (Words)(text == delimiter);
        if (marks[0] | marks[1]) {
            int half = !marks[0];
            uint64_t found = half ? marks[1] : marks[0], before = (found - 1) & ~found;
            *count += half ? count_set(delimiters[0]) + count_set(delimiters[1] & before)
                           : count_set(delimiters[0] & before);
            return p + 8 * half + __builtin_ctzll(found) / 8;
        }
        *count += count_set(delimiters[0]) + count_set(delimiters[1]);
    }
#endif
    for (; p < end && *p != '\n' && *p != '\r' && *p != quote && *p != escape; p++)
        *count += *p == delimiter;
    return p;
}
