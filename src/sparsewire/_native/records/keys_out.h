/* Writes column indices, none negative, as packed varints. Call sw_keys_out_init once, first. */
#ifndef SPARSEWIRE_KEYS_OUT_H
#define SPARSEWIRE_KEYS_OUT_H

#include <stdint.h>

#include "cpu.h"

/* For at most 2^29 keys, so that the sum fits the vector lanes that the compiler gives it. */
static inline size_t sw_keys_size(const int32_t *keys, size_t count) {
    uint32_t extra = 0;
    for (size_t i = 0; i < count; i++)
        extra += (keys[i] >= 1 << 7) + (keys[i] >= 1 << 14) + (keys[i] >= 1 << 21) + (keys[i] >= 1 << 28);
    return count + extra;
}

/* Fills the sw_keys_size bytes up to `end`. It may write three more, so the caller leaves room. */
typedef void (*sw_keys_writer)(uint8_t *at, uint8_t *end, const int32_t *keys, size_t count);

static void sw_write_keys_portable(uint8_t *at, uint8_t *end, const int32_t *keys, size_t count) {
    for (size_t i = 0; i < count && at < end; i++) {
        uint32_t key = (uint32_t)keys[i];
        uint32_t word = (key & 0x7f) | (key << 1 & 0x7f00) | (key << 2 & 0x7f0000) | (key << 3 & 0x7f000000);
        size_t size;
        if (key < 1 << 7) size = 1;
        else if (key < 1 << 14) size = 2, word |= 0x80;
        else if (key < 1 << 21) size = 3, word |= 0x8080;
        else if (key < 1 << 28) size = 4, word |= 0x808080;
        else size = 5, word |= 0x80808080, at[4] = (uint8_t)(key >> 28);
        memcpy(at, &word, 4);
        at += size;
    }
}

#ifdef SW_X86
/* Four keys of up to three bytes are spread out in their lanes, then drawn together by a shuffle.
   It is chosen by which lanes need a second byte (the low four bits) and a third (the high). */
static uint8_t sw_pack_bytes[256], sw_pack_shuffle[256][16];

__attribute__((target("ssse3"))) static void sw_write_keys_vector(uint8_t *at, uint8_t *end, const int32_t *keys, size_t count) {
    for (; count >= 4 && end - at >= 13; keys += 4, count -= 4) {
        __m128i quad = _mm_loadu_si128((const __m128i *)keys);
        if (_mm_movemask_epi8(_mm_cmpgt_epi32(quad, _mm_set1_epi32(0x1fffff)))) break;
        __m128i second = _mm_cmpgt_epi32(quad, _mm_set1_epi32(0x7f));
        __m128i third = _mm_cmpgt_epi32(quad, _mm_set1_epi32(0x3fff));
        int kind = _mm_movemask_ps(_mm_castsi128_ps(second)) | _mm_movemask_ps(_mm_castsi128_ps(third)) << 4;
        __m128i lanes = (quad & _mm_set1_epi32(0x7f))
            | (_mm_slli_epi32(quad, 1) & _mm_set1_epi32(0x7f00)) | (second & _mm_set1_epi32(0x80))
            | (_mm_slli_epi32(quad, 2) & _mm_set1_epi32(0x7f0000)) | (third & _mm_set1_epi32(0x8000));
        _mm_storeu_si128((__m128i *)at, _mm_shuffle_epi8(lanes, _mm_loadu_si128((const __m128i *)sw_pack_shuffle[kind])));
        at += sw_pack_bytes[kind];
    }
    sw_write_keys_portable(at, end, keys, count);
}
#endif

static sw_keys_writer sw_write_keys = sw_write_keys_portable;

static inline void sw_keys_out_init(void) {
#ifdef SW_X86
    if (!__builtin_cpu_supports("ssse3") || sw_portable_only()) return;
    for (int kind = 0; kind < 256; kind++) {
        uint8_t used = 0;
        for (int lane = 0; lane < 4; lane++)
            for (int byte = 0; byte <= (kind >> lane & 1) + (kind >> (4 + lane) & 1); byte++)
                sw_pack_shuffle[kind][used++] = (uint8_t)(4 * lane + byte);
        sw_pack_bytes[kind] = used;
    }
    sw_write_keys = sw_write_keys_vector;
#endif
}

#endif
