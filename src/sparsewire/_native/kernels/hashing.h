/* Terms to columns as HashingVectorizer has it: by MurmurHash3 (x86, 32 bits, seed 0). */
#ifndef SPARSEWIRE_HASHING_H
#define SPARSEWIRE_HASHING_H

#include "spans.h"

static inline uint32_t sw_rotate(uint32_t value, int by) {
    return value << by | value >> (32 - by);
}

static inline uint32_t sw_scramble(uint32_t word) {
    return sw_rotate(word * 0xCC9E2D51u, 15) * 0x1B873593u;
}

/* The column of each of at most SW_BATCH spans, after which 8 more bytes can be read. With
 * `signs`, that is doubled, and one more if the term counts as -1. */
static void sw_hash_spans(const uint8_t *text, const sw_span *spans, size_t count, uint32_t width,
                          int signs, uint32_t *restrict keys) {
    /* A round takes four bytes from each term that has them, so no branch depends on a length. */
    uint32_t unfinished[SW_BATCH], left = 0;
    for (size_t i = 0; i < count; i++)
        keys[i] = 0, unfinished[left] = i, left += spans[i].size >= 4;
    for (uint32_t at = 0; left; at += 4) {
        const uint32_t all = left;
        left = 0;
        for (uint32_t n = 0; n < all; n++) {
            const uint32_t i = unfinished[n], word = sw_load64(text + spans[i].start + at);
            keys[i] = sw_rotate(keys[i] ^ sw_scramble(word), 13) * 5 + 0xE6546B64u;
            unfinished[left] = i, left += spans[i].size >= at + 8;
        }
    }
    const uint64_t inverse = UINT64_MAX / width + 1; /* for a remainder by two multiplications */
    for (size_t i = 0; i < count; i++) {
        const uint32_t size = spans[i].size, tail = sw_load64(text + spans[i].start + (size & ~3u));
        uint32_t hash = keys[i] ^ sw_scramble(tail & ((1u << size % 4 * 8) - 1)) ^ size;
        hash = (hash ^ hash >> 16) * 0x85EBCA6Bu;
        hash = (hash ^ hash >> 13) * 0xC2B2AE35u;
        hash ^= hash >> 16;
        const uint32_t negative = hash >> 31, magnitude = (hash ^ -negative) + negative;
        const uint32_t column = (__uint128_t)(inverse * magnitude) * width >> 64;
        keys[i] = column << signs | (negative & signs);
    }
}

#endif
