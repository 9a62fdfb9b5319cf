/* Each key's place in its row, by counting the smaller keys. That is quadratic, but it has no
   branch to mispredict, so it beats a real sort on rows of up to a few hundred entries. */
#ifndef SPARSEWIRE_RANKS_H
#define SPARSEWIRE_RANKS_H

#include <stdint.h>

#include "cpu.h"

enum { SW_MAX_RANKED = 512 };

#ifdef SW_X86
static inline int sw_can_rank(void) { return __builtin_cpu_supports("avx2") && !sw_portable_only(); }

/* `ranks` has room for SW_MAX_RANKED, and is filled in blocks of 32. */
__attribute__((target("avx2"))) static void sw_rank(const int32_t *keys, size_t count, int32_t *ranks) {
    memcpy(ranks, keys, 4 * count);
    for (size_t first = 0; first < count; first += 32) {
        __m256i *block = (__m256i *)(ranks + first), mine[4], smaller[4] = {{0}};
        for (int part = 0; part < 4; part++) mine[part] = _mm256_loadu_si256(block + part);
        for (size_t i = 0; i < count; i++) {
            __m256i other = _mm256_set1_epi32(keys[i]);
            for (int part = 0; part < 4; part++)
                smaller[part] = _mm256_sub_epi32(smaller[part], _mm256_cmpgt_epi32(mine[part], other));
        }
        for (int part = 0; part < 4; part++) _mm256_storeu_si256(block + part, smaller[part]);
    }
}
#else
static inline int sw_can_rank(void) { return 0; }
static inline void sw_rank(const int32_t *keys, size_t count, int32_t *ranks) {}
#endif

#endif
