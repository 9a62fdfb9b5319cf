/* The inner loops of the inverted index: summing products, and passing over far references. */
#ifndef SPARSEWIRE_NEAREST_H
#define SPARSEWIRE_NEAREST_H

#include <stdint.h>

#include "cpu.h"

#define SW_GROUP 32
#define SW_TILE 4096 /* references, in whole groups. 1,024 is slower, and 32,768 no faster */
#define SW_RUN 8

/* Adds `value` times the postings from `at` on that lie in the tile, eight at a time, and returns
 * the first that is left. Their references rise, so all can be read before any is written. */
static inline size_t sw_add_runs(double *dots, const int32_t *references, const double *values,
                                 size_t at, size_t stop, size_t first, double value) {
    for (; at + SW_RUN <= stop && references[at + SW_RUN - 1] - first < SW_TILE; at += SW_RUN) {
        __builtin_prefetch(values + at + 128);
        __builtin_prefetch(references + at + 128);
        size_t places[SW_RUN];
        double sums[SW_RUN];
        for (int i = 0; i < SW_RUN; i++) places[i] = references[at + i] - first;
        for (int i = 0; i < SW_RUN; i++) sums[i] = dots[places[i]] + value * values[at + i];
        for (int i = 0; i < SW_RUN; i++) dots[places[i]] = sums[i];
    }
    return at;
}

/* References are ordered by a key: the squared distance, by scikit-learn's order of operations,
 * if there are squared `norms` (`own` is the row's), or else minus the cosine. */
#define SW_SQUARED(dot, own, norm) (-2 * (dot) + (own) + (norm))

static inline double sw_key_at(const double *dots, const double *norms, double own, size_t at) {
    return norms != NULL ? SW_SQUARED(dots[at], own, norms[at]) : -dots[at];
}

/* Clears groups of dot products from `at` on, up to the first that has a key below `limit`, and
 * returns where that group starts. Both arrays are padded to whole groups. */
typedef size_t (*sw_skipper)(double *dots, const double *norms, double own, double limit, size_t at,
                             size_t size);

#define SW_SKIPPER(name, lanes)                                                                    \
    static size_t name(double *dots, const double *norms, double own, double limit, size_t at,     \
                       size_t size) {                                                              \
        typedef double vector __attribute__((vector_size(8 * lanes), aligned(8), may_alias));      \
        typedef int64_t mask __attribute__((vector_size(8 * lanes)));                              \
        for (; at < size; at += SW_GROUP) {                                                        \
            vector *group = (vector *)(dots + at);                                                 \
            mask nearer = {0};                                                                     \
            if (norms == NULL)                                                                     \
                for (int i = 0; i < SW_GROUP / lanes; i++) nearer -= (mask)(group[i] > -limit);    \
            else                                                                                   \
                for (int i = 0; i < SW_GROUP / lanes; i++)                                         \
                    nearer -= (mask)(SW_SQUARED(group[i], own, ((vector *)(norms + at))[i]) <      \
                                     limit);                                                       \
            int64_t any = 0;                                                                       \
            for (int lane = 0; lane < lanes; lane++) any |= nearer[lane];                          \
            if (any) break;                                                                        \
            vector zero = {0};                                                                     \
            __asm__("" : "+m"(zero)); /* or the compiler calls a memset, which is slower here */   \
            for (int i = 0; i < SW_GROUP / lanes; i++) group[i] = zero;                            \
        }                                                                                          \
        return at;                                                                                 \
    }

SW_SKIPPER(sw_skip_portable, 2)
#ifdef SW_X86
__attribute__((target("avx2"))) SW_SKIPPER(sw_skip_avx2, 4)
#endif

static sw_skipper sw_choose_skipper(void) {
#ifdef SW_X86
    if (!sw_portable_only() && __builtin_cpu_supports("avx2")) return sw_skip_avx2;
#endif
    return sw_skip_portable;
}

#endif
