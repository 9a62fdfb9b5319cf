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

/* Reads up to 8 bytes past the term. */
static inline uint32_t sw_murmur(const uint8_t *term, uint32_t size) {
    uint32_t hash = 0, at = 0;
    for (; at + 4 <= size; at += 4)
        hash = sw_rotate(hash ^ sw_scramble(sw_load64(term + at)), 13) * 5 + 0xE6546B64u;
    hash ^= sw_scramble(sw_load64(term + at) & ((1u << size % 4 * 8) - 1)) ^ size;
    hash = (hash ^ hash >> 16) * 0x85EBCA6Bu;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35u;
    return hash ^ hash >> 16;
}

/* Each span's column. With `signs`, that is doubled, and one more if the term counts as -1. */
static void sw_hash_spans(const uint8_t *text, const sw_span *spans, size_t count, uint32_t width,
                          int signs, uint32_t *keys) {
    for (size_t i = 0; i < count; i++) {
        uint32_t hash = sw_murmur(text + spans[i].start, spans[i].size), negative = hash >> 31;
        uint32_t magnitude = (hash ^ -negative) + negative;
        uint32_t column = width & (width - 1) ? magnitude % width : magnitude & (width - 1);
        keys[i] = column << signs | (negative & signs);
    }
}

#endif
