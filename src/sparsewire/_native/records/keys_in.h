/* Reads column indices from packed varints, in bulk. Call sw_keys_in_init once, first. */
#ifndef SPARSEWIRE_KEYS_IN_H
#define SPARSEWIRE_KEYS_IN_H

#include <stdint.h>

#include "cpu.h"

/* Reads as many of `wanted` keys as is cheap, moves *at past them and returns their number.
   It stops early at anything unusual, and the caller's checked cursor takes over from there. */
typedef size_t (*sw_keys_reader)(const uint8_t **at, const uint8_t *end, int32_t *keys, size_t wanted);

static size_t sw_read_keys_portable(const uint8_t **at, const uint8_t *end, int32_t *keys, size_t wanted) {
    const uint8_t *next = *at;
    size_t done = 0;
    /* Sorted keys come in runs of one length, so these branches are well predicted. */
    for (; done < wanted && end - next >= 4; done++) {
        uint32_t word, key;
        memcpy(&word, next, 4);
        key = (word & 0x7f) | (word >> 1 & 0x3f80) | (word >> 2 & 0x1fc000) | (word >> 3 & 0xfe00000);
        if (!(word & 0x80)) keys[done] = key & 0x7f, next += 1;
        else if (!(word & 0x8000)) keys[done] = key & 0x3fff, next += 2;
        else if (!(word & 0x800000)) keys[done] = key & 0x1fffff, next += 3;
        else if (!(word & 0x80000000)) keys[done] = key, next += 4;
        else break;
    }
    *at = next;
    return done;
}

#ifdef SW_X86
/* Four keys of up to three bytes lie within twelve bytes. The continuation bits of those bytes
   choose a shuffle that gives each key its own lane, and say how many bytes the four took. */
#define SW_THREE_BYTE_KEYS 0x6db6db6db6dbu
static uint8_t sw_quad_bytes[4096], sw_quad_kind[4096], sw_quad_shuffle[81][16];

__attribute__((target("ssse3"))) static inline void sw_read_quad(const uint8_t *at, unsigned bits, int32_t *keys) {
    __m128i shuffle = _mm_loadu_si128((const __m128i *)sw_quad_shuffle[sw_quad_kind[bits]]);
    __m128i lanes = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)at), shuffle);
    __m128i pairs = _mm_maddubs_epi16(_mm_set1_epi16((short)0x8001), _mm_and_si128(lanes, _mm_set1_epi8(0x7f)));
    _mm_storeu_si128((__m128i *)keys, _mm_madd_epi16(pairs, _mm_set1_epi32(0x40000001)));
}

static inline uint64_t sw_continuations(const uint8_t *at) {
    return (unsigned)_mm_movemask_epi8(_mm_loadu_si128((const __m128i *)at));
}

__attribute__((target("ssse3"))) static size_t sw_read_keys_vector(const uint8_t **at, const uint8_t *end, int32_t *keys, size_t wanted) {
    const uint8_t *next = *at;
    size_t done = 0;
    /* The last of four quads starts at byte 36 or sooner, and loads 16 bytes. */
    while (wanted - done >= 16 && end - next >= 52) {
        uint64_t bits = sw_continuations(next) | sw_continuations(next + 16) << 16 | sw_continuations(next + 32) << 32;
        /* Sorted keys come in runs of one length, and then no quad has to wait for the one before. */
        if (bits == SW_THREE_BYTE_KEYS) {
            for (int quad = 0; quad < 4; quad++) sw_read_quad(next + 12 * quad, SW_THREE_BYTE_KEYS & 4095, keys + done + 4 * quad);
            next += 48, done += 16;
            continue;
        }
        for (int quad = 0; quad < 4; quad++) {
            unsigned taken = sw_quad_bytes[bits & 4095];
            if (!taken) goto rest;
            sw_read_quad(next, bits & 4095, keys + done);
            next += taken, bits >>= taken, done += 4;
        }
    }
    while (wanted - done >= 4 && end - next >= 16) {
        unsigned bits = sw_continuations(next) & 4095;
        if (!sw_quad_bytes[bits]) break;
        sw_read_quad(next, bits, keys + done);
        next += sw_quad_bytes[bits], done += 4;
    }
rest:
    *at = next;
    return done + sw_read_keys_portable(at, end, keys + done, wanted - done);
}

static inline void sw_fill_quad_tables(void) {
    memset(sw_quad_shuffle, 0x80, sizeof sw_quad_shuffle);
    for (int kind = 0; kind < 81; kind++) {
        int taken = 0, bits = 0;
        for (int lane = 0, lengths = kind; lane < 4; lane++, lengths /= 3) {
            for (int byte = 0; byte <= lengths % 3; byte++, taken++) {
                sw_quad_shuffle[kind][4 * lane + byte] = (uint8_t)taken;
                if (byte < lengths % 3) bits |= 1 << taken;
            }
        }
        for (; bits < 4096; bits += 1 << taken) sw_quad_bytes[bits] = (uint8_t)taken, sw_quad_kind[bits] = (uint8_t)kind;
    }
}
#endif

static sw_keys_reader sw_read_keys = sw_read_keys_portable;

static inline void sw_keys_in_init(void) {
#ifdef SW_X86
    if (__builtin_cpu_supports("ssse3") && !sw_portable_only()) {
        sw_fill_quad_tables();
        sw_read_keys = sw_read_keys_vector;
    }
#endif
}

static inline int sw_keys_ascend(const int32_t *keys, size_t count) {
    int falls = 0;
    if (count <= 16) {
        for (size_t i = 1; i < count; i++) falls |= keys[i] <= keys[i - 1];
        return !falls;
    }
    /* Blocks of one size, the last overlapping, leave the CPU a single loop end to predict. */
    typedef int32_t Four __attribute__((vector_size(16), aligned(4)));
    Four rises = {-1, -1, -1, -1};
    for (size_t i = 1; i < count; i += 16) {
        const int32_t *block = keys + (i < count - 16 ? i : count - 16);
        for (int part = 0; part < 16; part += 4) rises &= *(const Four *)(block + part) > *(const Four *)(block + part - 1);
    }
    return rises[0] & rises[1] & rises[2] & rises[3] & 1;
}

#endif
