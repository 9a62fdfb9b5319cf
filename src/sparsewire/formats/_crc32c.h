/* TFRecord's masked CRC32C. Call sw_crc_init once, before any other thread can get here. */
#ifndef SPARSEWIRE_CRC32C_H
#define SPARSEWIRE_CRC32C_H

#include <stdint.h>

#include "_cpu.h"

#if defined(SW_X86)
#define SW_CRC_TARGET __attribute__((target("sse4.2")))
#define SW_CRC_AVAILABLE __builtin_cpu_supports("sse4.2")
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

static uint32_t sw_crc_portable(const uint8_t *at, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (; size >= 8; at += 8, size -= 8) {
        uint64_t word;
        memcpy(&word, at, 8);
        word ^= crc;
        crc = 0;
        for (int byte = 0; byte < 8; byte++) crc ^= sw_crc_table[7 - byte][(word >> 8 * byte) & 255];
    }
    for (; size; at++, size--) crc = sw_crc_table[0][(crc ^ *at) & 255] ^ (crc >> 8);
    return ~crc;
}

#ifdef SW_CRC_TARGET
SW_CRC_TARGET static uint32_t sw_crc_hardware(const uint8_t *at, size_t size) {
    uint64_t crc = UINT32_MAX;
    for (; size >= 8; at += 8, size -= 8) {
        uint64_t word;
        memcpy(&word, at, 8);
        crc = SW_CRC_WORD(crc, word);
    }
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
#ifdef SW_CRC_TARGET
    if (SW_CRC_AVAILABLE && !sw_portable_only()) sw_crc = sw_crc_hardware;
#endif
}

static inline uint32_t sw_masked_crc(const uint8_t *at, size_t size) {
    uint32_t crc = sw_crc(at, size);
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8u;
}

#endif
