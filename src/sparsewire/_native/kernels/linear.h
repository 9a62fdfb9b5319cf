/* Sparse rows times a weight matrix, with the same roundings as SciPy's CSR product: each score
 * starts at 0 and takes the row's entries in their stored order, by a multiply and then an add.
 * Vectors run across the classes only, so their width never changes a result. */
#ifndef SPARSEWIRE_LINEAR_H
#define SPARSEWIRE_LINEAR_H

#include <stdint.h>

#include "cpu.h"

/* Each feature's weights fill a multiple of this many bytes, unless there is only one. */
#define SW_ROW_ALIGNMENT 32
/* Sums for so many vectors stay in registers during one pass over a row. */
#define SW_VECTORS 12
/* Entries between the request for a feature's weights and their use. They are fetched only as far
 * as the second cache, which can wait for more lines at once. */
#define SW_AHEAD 48

typedef struct {
    const void *data;
    const int32_t *indices;
    const int32_t *indptr; /* checked by the caller: rising, and within `entries` */
    size_t rows, entries;
    const void *weights; /* features x stride */
    size_t features, stride;
    void *scores; /* rows x outputs */
    size_t outputs;
} sw_product;

/* Returns 0 at an index that is not below `features`. */
typedef int (*sw_kernel)(const sw_product *);

#define SW_INLINE static inline __attribute__((always_inline))
#define SW_UNROLL _Pragma("GCC unroll 12")

#define SW_SINGLE(NAME, DATA, WEIGHT, SUM)                                                       \
    static int NAME(const sw_product *p) {                                                       \
        const DATA *data = p->data;                                                              \
        const WEIGHT *weights = p->weights;                                                      \
        for (size_t row = 0; row < p->rows; row++) {                                             \
            SUM sum = 0;                                                                         \
            for (int32_t at = p->indptr[row]; at < p->indptr[row + 1]; at++) {                   \
                size_t feature = (uint32_t)p->indices[at];                                       \
                if (feature >= p->features) return 0;                                            \
                sum += (SUM)data[at] * (SUM)weights[feature];                                    \
            }                                                                                    \
            ((SUM *)p->scores)[row] = sum;                                                       \
        }                                                                                        \
        return 1;                                                                                \
    }

#define SW_CASE(NAME, COUNT)                                                                     \
    case COUNT:                                                                                  \
        valid = NAME##_pass(p, row, first, COUNT);                                               \
        break;

/* `count` is a constant in each inlined copy of the pass, so its loops unroll into registers.
 * A pass reads whole vectors, which the padding of `stride` keeps inside the feature's row. */
#define SW_SEVERAL(NAME, DATA, WEIGHT, SUM, BYTES, TARGET)                                       \
    enum { NAME##_lanes = BYTES / sizeof(SUM) };                                                 \
    TARGET SW_INLINE int NAME##_pass(const sw_product *p, size_t row, size_t first, int count) { \
        typedef SUM sums __attribute__((vector_size(BYTES)));                                    \
        typedef WEIGHT stored __attribute__((vector_size(NAME##_lanes * sizeof(WEIGHT))));       \
        const DATA *data = p->data;                                                              \
        const WEIGHT *weights = (const WEIGHT *)p->weights + first;                              \
        const size_t stride = p->stride, stop = p->indptr[row + 1];                              \
        sums sum[SW_VECTORS], kept[SW_VECTORS];                                                  \
        SW_UNROLL for (int v = 0; v < count; v++) sum[v] = (sums){0};                            \
        for (size_t at = p->indptr[row]; at < stop; at++) {                                      \
            size_t feature = (uint32_t)p->indices[at];                                           \
            if (feature >= p->features) return 0;                                                \
            if (at + SW_AHEAD < p->entries) { /* a prefetch of any address is harmless */        \
                uintptr_t soon = (uintptr_t)weights +                                            \
                                 (uint32_t)p->indices[at + SW_AHEAD] * stride * sizeof(WEIGHT);  \
                SW_UNROLL for (size_t line = 0; line < count * sizeof(stored); line += 64)       \
                    __builtin_prefetch((const void *)(soon + line), 0, 2);                       \
            }                                                                                    \
            const SUM value = (SUM)data[at];                                                     \
            SW_UNROLL for (int v = 0; v < count; v++) {                                          \
                stored part;                                                                     \
                memcpy(&part, weights + feature * stride + v * NAME##_lanes, sizeof part);       \
                sum[v] += value * __builtin_convertvector(part, sums);                           \
            }                                                                                    \
        }                                                                                        \
        SW_UNROLL for (int v = 0; v < count; v++) kept[v] = sum[v];                              \
        size_t wanted = p->outputs - first, made = (size_t)count * NAME##_lanes;                 \
        memcpy((SUM *)p->scores + row * p->outputs + first, kept,                                \
               (wanted < made ? wanted : made) * sizeof(SUM));                                   \
        return 1;                                                                                \
    }                                                                                            \
    TARGET static int NAME(const sw_product *p) {                                                \
        int valid = 1;                                                                           \
        for (size_t first = 0; first < p->outputs; first += SW_VECTORS * NAME##_lanes) {         \
            size_t vectors = (p->outputs - first + NAME##_lanes - 1) / NAME##_lanes;             \
            for (size_t row = 0; row < p->rows && valid; row++) {                                \
                switch (vectors < SW_VECTORS ? vectors : SW_VECTORS) {                           \
                    SW_CASE(NAME, 1) SW_CASE(NAME, 2) SW_CASE(NAME, 3) SW_CASE(NAME, 4)          \
                    SW_CASE(NAME, 5) SW_CASE(NAME, 6) SW_CASE(NAME, 7) SW_CASE(NAME, 8)          \
                    SW_CASE(NAME, 9) SW_CASE(NAME, 10) SW_CASE(NAME, 11) SW_CASE(NAME, 12)       \
                }                                                                                \
            }                                                                                    \
        }                                                                                        \
        return valid;                                                                            \
    }

/* A kernel for each pair of dtypes, in a table by 2 * (data is double) + (weights are double). */
#define SW_FAMILY(NAME, MAKE, ...)                                                               \
    MAKE(NAME##_ff, float, float, float, ##__VA_ARGS__)                                          \
    MAKE(NAME##_fd, float, double, double, ##__VA_ARGS__)                                        \
    MAKE(NAME##_df, double, float, double, ##__VA_ARGS__)                                        \
    MAKE(NAME##_dd, double, double, double, ##__VA_ARGS__)                                       \
    static const sw_kernel NAME[] = {NAME##_ff, NAME##_fd, NAME##_df, NAME##_dd};

SW_FAMILY(sw_single, SW_SINGLE)
/* The compiler turns 16-byte vectors into SSE2 or NEON, or into scalars where there is neither. */
SW_FAMILY(sw_portable, SW_SEVERAL, 16, )
#ifdef SW_X86
SW_FAMILY(sw_avx2, SW_SEVERAL, 32, __attribute__((target("avx2"))))
#endif

static const sw_kernel *sw_several(void) {
#ifdef SW_X86
    if (!sw_portable_only() && __builtin_cpu_supports("avx2")) return sw_avx2;
#endif
    return sw_portable;
}

#endif
