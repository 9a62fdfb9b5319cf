/* Trees and rows as the native code reads them, and what one split does with one value. */
#ifndef SPARSEWIRE_NODES_H
#define SPARSEWIRE_NODES_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "cpu.h"

#define SW_INLINE static inline __attribute__((always_inline))
#define SW_UNROLL _Pragma("GCC unroll 8")

enum { SW_DONE, SW_DECLINED, SW_NO_MEMORY };
enum { SW_FLIPPED = 1, SW_NAN_JUMPS = 2, SW_LEAF = 4, SW_FLAG_BITS = 3 };

/* Nodes are in preorder. A row goes on to the next node, or jumps to the other child. The next node
 * is where an absent value goes, so sparse rows mostly read memory in order. It is the left child
 * unless the node is flipped. A leaf jumps to itself. */
typedef struct {
    double threshold;
    uint32_t feature;
    uint32_t slot; /* the feature's place among those in use, or a leaf's among the leaves */
    uint32_t jump;
    uint32_t flags; /* above the flag bits: where its categories start in `sets`, or 0 */
} sw_node;

typedef struct {
    const sw_node *nodes;
    const uint32_t *roots, *outputs_of; /* by tree; `roots` ends with the number of nodes */
    const uint32_t *sets;               /* each is a count of bits, and then the bits */
    const uint32_t *features;           /* by slot */
    const uint32_t *slots;              /* by feature: its slot + 1, or 0 */
    const void *values;                 /* leaves x leaf_width */
    size_t trees, used, width, leaf_width, outputs;
    int single, categorical; /* `single`: values and sums are float32 */
    double missing;          /* a value that counts as NaN */
} sw_forest;

typedef struct {
    const char *data;
    const int32_t *indices, *indptr; /* NULL if dense. The caller has checked indptr */
    ptrdiff_t row_stride, column_stride;
    size_t count;
    int single;
    double tiny; /* a value up to this size counts as 0 */
} sw_rows;

SW_INLINE size_t sw_min(size_t a, size_t b) { return a < b ? a : b; }

SW_INLINE double sw_read(const sw_forest *f, const sw_rows *rows, const char *at) {
    double x = rows->single ? *(const float *)at : *(const double *)at;
    x = fabs(x) <= rows->tiny ? 0 : x;
    return x == f->missing ? NAN : x;
}

SW_INLINE uint32_t sw_jumps(const sw_forest *f, const sw_node *node, double x, int categorical) {
    uint32_t flags = node->flags, right = x > node->threshold;
    if (categorical && flags >> SW_FLAG_BITS) {
        const uint32_t *set = f->sets + (flags >> SW_FLAG_BITS);
        right = !(right && x < set[0] && set[1 + (int64_t)x / 32] >> (int64_t)x % 32 & 1);
    }
    uint32_t is_nan = x != x;
    return ((is_nan & flags >> 1) | (~is_nan & (right ^ flags))) & 1;
}

#endif
