/* Terms to columns, by perfect hashing: a term's bucket holds a pilot, chosen when the table is
 * built, that sends each of the bucket's terms to a slot of its own. A lookup so reads one slot,
 * and does not branch on what it finds there. Slots miss the cache, so a bucket also has a tiny
 * Bloom filter, which turns away nine in ten of the terms that are not there. */
#ifndef SPARSEWIRE_VOCABULARY_H
#define SPARSEWIRE_VOCABULARY_H

#include "spans.h"

#define SW_KEY 24

/* A term of up to SW_KEY bytes is its own key. A longer one's is its hash, and its place. */
typedef struct {
    uint64_t key[3];
    uint32_t size;
    int32_t column; /* -1 in an empty slot */
} sw_slot;

typedef struct {
    uint16_t pilot, filter;
} sw_bucket;

typedef struct {
    sw_slot *slots;
    sw_bucket *buckets;
    uint64_t slot_count, bucket_count, seed;
    const uint8_t *terms;
    uint32_t longest;
} sw_vocabulary;

static inline uint64_t sw_mix(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* The fractions of the square roots of the first primes, as constants without a pattern. */
#define SW_ROOT_2 0x6A09E667F3BCC909ull
#define SW_ROOT_3 0xBB67AE8584CAA73Bull
#define SW_ROOT_5 0x3C6EF372FE94F82Bull
#define SW_ROOT_7 0xA54FF53A5F1D36F1ull

static uint64_t sw_hash_long(const uint8_t *term, size_t size, uint64_t hash) {
    for (size_t at = 0; at + 16 < size; at += 16)
        hash = sw_mix(sw_load64(term + at) ^ SW_ROOT_2, sw_load64(term + at + 8) ^ hash);
    return sw_mix(sw_load64(term + size - 16) ^ SW_ROOT_3, sw_load64(term + size - 8) ^ hash);
}

/* Fills in a term's key and size, and returns its hash. Nothing is read from `end` on. */
static inline uint64_t sw_key(const sw_vocabulary *v, const uint8_t *term, uint32_t size,
                              const uint8_t *end, sw_slot *slot) {
    static const uint64_t masks[6] = {~0ull, ~0ull, ~0ull};
    uint64_t a, b = 0, c = 0;
    if (__builtin_expect(size > SW_KEY, 0)) {
        a = size > v->longest ? 0 : sw_hash_long(term, size, v->seed);
    } else {
        uint8_t last[SW_KEY];
        if (__builtin_expect(end - term < SW_KEY, 0))
            term = memcpy(memset(last, 0, SW_KEY), term, size);
        const uint8_t *mask = (const uint8_t *)masks + SW_KEY - size;
        a = sw_load64(term) & sw_load64(mask);
        b = sw_load64(term + 8) & sw_load64(mask + 8);
        c = sw_load64(term + 16) & sw_load64(mask + 16);
    }
    slot->key[0] = a, slot->key[1] = b, slot->key[2] = c, slot->size = size;
    return sw_mix(a ^ SW_ROOT_5, b ^ v->seed) + sw_mix(c ^ SW_ROOT_7, size ^ v->seed);
}

static inline size_t sw_bucket_of(const sw_vocabulary *v, uint64_t hash) {
    return (uint32_t)hash * v->bucket_count >> 32;
}

static inline uint16_t sw_filter_bits(uint64_t hash) {
    return 1 << (hash >> 60) | 1 << (hash >> 56 & 15);
}

static inline size_t sw_slot_of(const sw_vocabulary *v, uint64_t hash, uint64_t pilot) {
    return ((hash ^ pilot * SW_ROOT_2) * SW_ROOT_3 >> 32) * v->slot_count >> 32;
}

/* The column, or -1, of each of at most SW_BATCH spans, which lie between `text` and `end`. */
static void sw_look_up(const sw_vocabulary *shared, const uint8_t *text, const uint8_t *end,
                       const sw_span *spans, size_t count, int32_t *columns) {
    const sw_vocabulary v = *shared; /* a copy stays in registers */
    sw_slot wanted[SW_BATCH];
    uint64_t hashes[SW_BATCH];
    struct {
        uint32_t span, slot;
    } likely[SW_BATCH];
    size_t passed = 0;
    for (size_t i = 0; i < count; i++) {
        hashes[i] = sw_key(&v, text + spans[i].start, spans[i].size, end, &wanted[i]);
        __builtin_prefetch(&v.buckets[sw_bucket_of(&v, hashes[i])]);
    }
    for (size_t i = 0; i < count; i++) {
        const sw_bucket bucket = v.buckets[sw_bucket_of(&v, hashes[i])];
        const size_t passes = !(sw_filter_bits(hashes[i]) & ~bucket.filter);
        const size_t slot = sw_slot_of(&v, hashes[i], bucket.pilot) & -passes;
        __builtin_prefetch(&v.slots[slot]);
        likely[passed].span = i, likely[passed].slot = slot;
        passed += passes;
    }
    memset(columns, -1, count * sizeof *columns);
    size_t long_ones = 0;
    for (size_t at = 0; at < passed; at++) {
        const size_t i = likely[at].span;
        const sw_slot *a = &wanted[i], *b = &v.slots[likely[at].slot];
        uint64_t differs = (a->key[0] ^ b->key[0]) | (a->size ^ b->size);
        if (__builtin_expect(a->size <= SW_KEY, 1))
            differs |= (a->key[1] ^ b->key[1]) | (a->key[2] ^ b->key[2]);
        else if (!differs)
            __builtin_prefetch(v.terms + b->key[1]), likely[long_ones++] = likely[at];
        columns[i] = b->column | -(int32_t)(differs != 0);
    }
    for (size_t at = 0; at < long_ones; at++) { /* so far, only their hashes are equal */
        const sw_span span = spans[likely[at].span];
        if (memcmp(text + span.start, v.terms + v.slots[likely[at].slot].key[1], span.size))
            columns[likely[at].span] = -1;
    }
}

/* Finds the pilot that sends a bucket's terms, chained by `next`, to free slots, and takes them. */
static int sw_place_bucket(sw_vocabulary *v, size_t bucket, int32_t first, const int32_t *next,
                           const uint64_t *hashes, uint8_t *taken) {
    for (uint32_t pilot = 0; pilot <= UINT16_MAX; pilot++) {
        int32_t term = first;
        for (; term >= 0 && !taken[sw_slot_of(v, hashes[term], pilot)]; term = next[term])
            taken[sw_slot_of(v, hashes[term], pilot)] = 1;
        v->buckets[bucket].pilot = pilot;
        if (term < 0) return 1;
        for (int32_t undone = first; undone != term; undone = next[undone])
            taken[sw_slot_of(v, hashes[undone], pilot)] = 0;
    }
    return 0;
}

/* Fills the slots and buckets with `count` terms, whose offsets the caller has checked.
 * Declines if two terms have one hash under this seed, as equal terms always do. */
static sw_outcome sw_fill_vocabulary(sw_vocabulary *v, const int64_t *offsets,
                                     const int32_t *columns, size_t count) {
    const size_t buckets = v->bucket_count;
    uint64_t *hashes = calloc(1, 12 * count + 8 * buckets + v->slot_count);
    if (hashes == NULL) return SW_NO_MEMORY;
    int32_t *next = (int32_t *)(hashes + count), *first = next + count, *sizes = first + buckets;
    uint8_t *taken = (uint8_t *)(sizes + buckets);
    const uint8_t *end = v->terms + offsets[count];
    sw_slot slot;
    int32_t fullest = 0, placed = 1;
    memset(first, -1, buckets * sizeof *first);
    for (size_t i = 0; i < count; i++) {
        hashes[i] = sw_key(v, v->terms + offsets[i], offsets[i + 1] - offsets[i], end, &slot);
        size_t bucket = sw_bucket_of(v, hashes[i]);
        next[i] = first[bucket], first[bucket] = i;
        if (++sizes[bucket] > fullest) fullest = sizes[bucket];
    }
    /* Full buckets go first, while most slots are free. */
    for (int32_t size = fullest; size > 0 && placed; size--)
        for (size_t bucket = 0; bucket < buckets && placed; bucket++)
            if (sizes[bucket] == size)
                placed = sw_place_bucket(v, bucket, first[bucket], next, hashes, taken);
    memset(v->slots, -1, v->slot_count * sizeof slot);
    for (size_t i = 0; i < count && placed; i++) {
        uint64_t hash = sw_key(v, v->terms + offsets[i], offsets[i + 1] - offsets[i], end, &slot);
        slot.column = columns[i];
        if (slot.size > SW_KEY) slot.key[1] = offsets[i];
        sw_bucket *bucket = &v->buckets[sw_bucket_of(v, hash)];
        bucket->filter |= sw_filter_bits(hash);
        v->slots[sw_slot_of(v, hash, bucket->pilot)] = slot;
    }
    free(hashes);
    return placed ? SW_DONE : SW_DECLINED;
}

#endif
