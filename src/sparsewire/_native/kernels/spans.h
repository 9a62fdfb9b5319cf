/* What the text kernels share: a term as a span of bytes, and working memory that grows. */
#ifndef SPARSEWIRE_SPANS_H
#define SPARSEWIRE_SPANS_H

#include <stdint.h>

#include "cpu.h"

/* Every room has so many spare bytes at its end, for reads and writes of a fixed size. */
#define SW_SPARE 64
/* Terms are looked up so many at a time, which lets their cache misses overlap. */
#define SW_BATCH 256
/* Follows each token that Python has split off. UTF-8 never has this byte. */
#define SW_TOKEN_END 0xFF

typedef enum {
    SW_DONE,
    SW_DECLINED, /* not UTF-8, or too long: the step itself has to take this text */
    SW_NO_MEMORY,
} sw_outcome;

typedef struct {
    uint32_t start, size;
} sw_span;

typedef struct {
    void *start;
    size_t capacity; /* without the spare bytes */
} sw_room;

/* Makes room for `size` bytes, and keeps what it held. Returns 0 if memory has run out. */
static inline int sw_reserve(sw_room *room, size_t size) {
    if (room->start != NULL && size <= room->capacity) return 1;
    size_t capacity = size > 2 * room->capacity ? size : 2 * room->capacity;
    void *start = realloc(room->start, capacity + SW_SPARE);
    if (start == NULL) return 0;
    *room = (sw_room){start, capacity};
    return 1;
}

static inline uint64_t sw_load64(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

/* Both sides must have 16 bytes, however few are wanted. */
static inline void sw_copy_short(uint8_t *to, const uint8_t *from, size_t size) {
    memcpy(to, from, 16);
    if (__builtin_expect(size > 16, 0)) memcpy(to, from, size);
}

#endif
