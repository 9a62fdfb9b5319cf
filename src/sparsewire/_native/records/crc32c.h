/* TFRecord's masked CRC32C. Call sw_crc_init once, before any other thread can get here. */
#ifndef SPARSEWIRE_CRC32C_H
#define SPARSEWIRE_CRC32C_H

#include <stdint.h>

#include "cpu.h"

#if defined(SW_X86)
#define SW_CRC_TARGET __attribute__((target("sse4.2,pclmul")))
#define SW_CRC_AVAILABLE (__builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul"))
#define SW_CRC_WORD _mm_crc32_u64
#define SW_CRC_BYTE _mm_crc32_u8
#elif defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#define SW_CRC_TARGET
#define SW_CRC_AVAILABLE 1
#define SW_CRC_WORD __crc32cd
#define SW_CRC_BYTE __crc32cb
#endif

/* sw_crc_table[n][b] is the remainder of byte b followed by n zero bytes. */
static uint32_t sw_crc_table[8][256];

static inline uint64_t sw_word_at(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, 8);
    return word;
}

static uint32_t sw_crc_portable(const uint8_t *at, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (; size >= 8; at += 8, size -= 8) {
        uint64_t word = sw_word_at(at) ^ crc;
        crc = 0;
        for (int byte = 0; byte < 8; byte++) crc ^= sw_crc_table[7 - byte][(word >> 8 * byte) & 255];
    }
    for (; size; at++, size--) crc = sw_crc_table[0][(crc ^ *at) & 255] ^ (crc >> 8);
    return ~crc;
}

#ifdef SW_X86
/* The CRC instruction takes three cycles but can start every cycle, so three stretches are summed
   side by side. sw_crc_skip[n] is x^(64n - 33), which moves a sum past n words when they are joined. */
enum { SW_STRETCH_WORDS = 128 };
static uint32_t sw_crc_skip[2 * SW_STRETCH_WORDS + 1];

SW_CRC_TARGET static inline uint64_t sw_crc_moved(uint64_t crc, size_t words) {
    __m128i product = _mm_clmulepi64_si128(_mm_cvtsi64_si128(crc), _mm_cvtsi64_si128(sw_crc_skip[words]), 0);
    return _mm_crc32_u64(0, _mm_cvtsi128_si64(product));
}

SW_CRC_TARGET static inline uint64_t sw_crc_stretches(uint64_t first, const uint8_t *at, size_t words) {
    uint64_t second = 0, third = 0;
    for (size_t i = 0; i < words; i++) {
        first = _mm_crc32_u64(first, sw_word_at(at + 8 * i));
        second = _mm_crc32_u64(second, sw_word_at(at + 8 * (words + i)));
        third = _mm_crc32_u64(third, sw_word_at(at + 8 * (2 * words + i)));
    }
    return sw_crc_moved(first, 2 * words) ^ sw_crc_moved(second, words) ^ third;
}
#endif

#ifdef SW_CRC_TARGET
SW_CRC_TARGET static uint32_t sw_crc_hardware(const uint8_t *at, size_t size) {
    uint64_t crc = UINT32_MAX;
#ifdef SW_X86
    while (size >= 96) {
        size_t words = size / 24 < SW_STRETCH_WORDS ? size / 24 : SW_STRETCH_WORDS;
        crc = sw_crc_stretches(crc, at, words);
        at += 24 * words, size -= 24 * words;
    }
#endif
    for (; size >= 8; at += 8, size -= 8) crc = SW_CRC_WORD(crc, sw_word_at(at));
    for (; size; at++, size--) crc = SW_CRC_BYTE((uint32_t)crc, *at);
    return ~(uint32_t)crc;
}
#endif

static uint32_t (*sw_crc)(const uint8_t *, size_t) = sw_crc_portable;

static inline void sw_crc_init(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int zeros = 0; zeros < 8; zeros++) {
            for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0x82F63B78u : 0);
            sw_crc_table[zeros][byte] = crc;
        }
    }
#ifdef SW_X86
    for (uint32_t words = 1, power = 1; words <= 2 * SW_STRETCH_WORDS; words++) {
        sw_crc_skip[words] = power;
        for (int byte = 0; byte < 8; byte++) power = sw_crc_table[0][power & 255] ^ (power >> 8);
    }
#endif
#ifdef SW_CRC_TARGET
    if (SW_CRC_AVAILABLE && !sw_portable_only()) sw_crc = sw_crc_hardware;
#endif
}

static inline uint32_t sw_masked_crc(const uint8_t *at, size_t size) {
    uint32_t crc = sw_crc(at, size);
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8u;
}

#endif
