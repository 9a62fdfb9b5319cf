/* Trees of up to 256 leaves: a block of rows passes every node, with a byte for each row.
 *
 * A value is replaced by its rank among its feature's thresholds, or by its category. Tables turn
 * that into a code in each of the feature's columns, such that a split is one comparison of bytes. */
#ifndef SPARSEWIRE_SWEEP_H
#define SPARSEWIRE_SWEEP_H

#include "walk.h"

#define SW_BLOCK 256 /* rows */
#define SW_GROUP 8   /* trees whose leaves are added in one pass over the sums */

/* A row's state is the first leaf below its node. So a row is at this split if its state is `from`,
 * and it jumps if (code & mask) > limit. Each of these bytes is held four times over. */
typedef struct { uint32_t column, mask, limit, from, to; } sw_step;

/* Ranks run from 0 to `size`, and NaN has the next. A categorical feature has one cut, at or below
 * which a value is no category. Its columns' tables follow each other. */
typedef struct { uint32_t cuts, size, categorical, column, columns, table; } sw_scale;

typedef struct {
    const sw_step *steps;
    const uint32_t *first_steps; /* by tree, and then their number */
    const sw_scale *scales;      /* by slot */
    const double *cuts;
    const int8_t *tables, *absent; /* `absent`: each column's code for a value that is not stored */
    size_t columns;
} sw_plan;

/* One feature's values in these rows, or in all. Four searches advance side by side. */
SW_INLINE void sw_encode(const sw_plan *p, size_t slot, const double *x, const uint32_t *rows,
                         size_t count, int8_t *codes) {
    const sw_scale scale = p->scales[slot];
    const double *cuts = p->cuts + scale.cuts;
    uint32_t ranks[SW_BLOCK];
    for (size_t k = 0; k < count; k += 4) {
        double four[4];
        size_t found[4] = {0};
        SW_UNROLL for (int j = 0; j < 4; j++) four[j] = x[sw_min(k + j, count - 1)];
        for (size_t left = scale.size + 1, half; !scale.categorical && (half = left / 2); left -= half)
            SW_UNROLL for (int j = 0; j < 4; j++)
                found[j] = four[j] > (cuts + half - 1)[found[j]] ? found[j] + half : found[j];
        SW_UNROLL for (int j = 0; j < 4; j++) {
            if (scale.categorical)
                found[j] = four[j] > cuts[0] && four[j] < scale.size ? (int64_t)four[j] : scale.size;
            ranks[k + j] = four[j] != four[j] ? scale.size + 1 : found[j];
        }
    }
    for (size_t column = 0; column < scale.columns; column++) {
        const int8_t *table = p->tables + scale.table + column * (scale.size + 2);
        int8_t *to = codes + (scale.column + column) * SW_BLOCK;
        for (size_t k = 0; k < count; k++) to[rows ? rows[k] : k] = table[ranks[k]];
    }
}

SW_INLINE int sw_encode_block(const sw_forest *f, const sw_plan *p, const sw_rows *rows, size_t first,
                              size_t count, int8_t *codes, sw_turned *t) {
    double x[SW_BLOCK];
    if (!rows->indptr) {
        const char *start = rows->data + (ptrdiff_t)first * rows->row_stride;
        for (size_t slot = 0; slot < f->used; slot++) {
            const char *at = start + f->features[slot] * rows->column_stride;
            for (size_t k = 0; k < count; k++) x[k] = sw_read(f, rows, at + (ptrdiff_t)k * rows->row_stride);
            sw_encode(p, slot, x, NULL, count, codes);
        }
        return SW_DONE;
    }
    for (size_t column = 0; column < p->columns; column++)
        memset(codes + column * SW_BLOCK, p->absent[column], SW_BLOCK);
    if (sw_turn(f, rows, first, count, t) != SW_DONE) return SW_DECLINED;
    for (size_t run = 0, start = 0; run < t->run_count; start = t->runs[run++].end)
        sw_encode(p, t->runs[run].slot, t->values + start, t->rows + start, t->runs[run].end - start, codes);
    return SW_DONE;
}

typedef void (*sw_finder)(const sw_step *, const sw_step *, const int8_t *, size_t, uint8_t *);

/* Each row's leaf in one tree. The states of four vectors of rows stay in registers. */
#define SW_FINDER(NAME, BYTES, TARGET)                                                           \
    TARGET static void NAME(const sw_step *start, const sw_step *end, const int8_t *codes,       \
                            size_t count, uint8_t *leaves) {                                     \
        typedef int8_t bytes __attribute__((vector_size(BYTES), aligned(1), may_alias));         \
        typedef uint32_t words __attribute__((vector_size(BYTES)));                              \
        for (size_t row = 0; row < count; row += 4 * BYTES) {                                    \
            bytes state[4] = {{0}};                                                              \
            for (const sw_step *step = start; step < end; step++) {                              \
                const bytes *code = (const bytes *)(codes + (size_t)step->column * SW_BLOCK + row); \
                bytes mask = (bytes)((words){0} + step->mask);                                   \
                bytes limit = (bytes)((words){0} + step->limit);                                 \
                bytes from = (bytes)((words){0} + step->from);                                   \
                bytes change = (bytes)((words){0} + step->to) ^ from;                            \
                SW_UNROLL for (int k = 0; k < 4; k++)                                            \
                    state[k] ^= (state[k] == from) & (((code[k] & mask) > limit) & change);      \
            }                                                                                    \
            memcpy(leaves + row, state, sizeof state);                                           \
        }                                                                                        \
    }

#define SW_ADD_GROUP(TYPE)                                                                       \
    const TYPE *values[SW_GROUP];                                                                \
    SW_UNROLL for (size_t k = 0; k < SW_GROUP; k++) values[k] = (const TYPE *)f->values + starts[k]; \
    for (size_t row = 0; row < count; row++) {                                                   \
        TYPE *sum = (TYPE *)sums + (first + row) * outputs + output, total = *sum;               \
        SW_UNROLL for (size_t k = 0; k < SW_GROUP; k++) total += values[k][leaves[k][row]];      \
        *sum = total;                                                                            \
    }

SW_INLINE int sw_sweep(const sw_forest *f, const sw_plan *p, const sw_rows *rows, void *sums,
                       sw_finder find) {
    char *memory = calloc(p->columns * SW_BLOCK + 64, 1);
    sw_turned t = sw_make_room(f, rows, SW_BLOCK);
    int status = memory && t.values ? SW_DONE : SW_NO_MEMORY;
    for (size_t first = 0; first < rows->count && status == SW_DONE; first += SW_BLOCK) {
        int8_t *codes = (int8_t *)memory + -(uintptr_t)memory % 64;
        size_t count = sw_min(rows->count - first, SW_BLOCK);
        status = sw_encode_block(f, p, rows, first, count, codes, &t);
        for (size_t tree = 0, group; tree < f->trees && status == SW_DONE; tree += group) {
            uint8_t leaves[SW_GROUP][SW_BLOCK] __attribute__((aligned(64)));
            size_t starts[SW_GROUP], output = f->outputs_of[tree], outputs = f->outputs;
            int alike = tree + SW_GROUP <= f->trees && f->outputs_of[tree + SW_GROUP - 1] == output;
            group = alike && f->leaf_width == 1 ? SW_GROUP : 1; /* trees are sorted by output */
            for (size_t k = 0; k < group; k++) {
                const uint32_t *steps = p->first_steps + tree + k;
                find(p->steps + steps[0], p->steps + steps[1], codes, count, leaves[k]);
                starts[k] = steps[0] + tree + k; /* a tree has one more leaf than splits */
            }
            if (group == 1)
                for (size_t row = 0; row < count; row++)
                    sw_add_leaf(f, sums, first + row, tree, starts[0] + leaves[0][row]);
            else if (f->single) { SW_ADD_GROUP(float) }
            else { SW_ADD_GROUP(double) }
        }
    }
    free(memory), free(t.values);
    return status;
}

/* What is compiled for each kind of CPU. The sparse walk gains by an instruction that counts bits. */
typedef struct {
    sw_finder find;
    int (*walk_sparse)(sw_forest, sw_rows, void *);
} sw_cpu;

SW_FINDER(sw_find_portable, 16, ) /* SSE2 or NEON */
static int sw_walk_portable(sw_forest f, sw_rows rows, void *sums) { return sw_walk_sparse(&f, &rows, sums); }

#ifdef SW_X86
SW_FINDER(sw_find_avx2, 32, __attribute__((target("avx2"))))
SW_FINDER(sw_find_avx512, 64, __attribute__((target("avx512bw"))))
__attribute__((target("popcnt,bmi"))) static int sw_walk_counting(sw_forest f, sw_rows rows, void *sums) {
    return sw_walk_sparse(&f, &rows, sums);
}
#endif

/* With the widest vectors that this CPU has, of at most so many bytes. */
static sw_cpu sw_choose_cpu(int bytes) {
#ifdef SW_X86
    if (!sw_portable_only() && bytes >= 32 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi")) {
        int widest = bytes >= 64 && __builtin_cpu_supports("avx512bw");
        return (sw_cpu){widest ? sw_find_avx512 : sw_find_avx2, sw_walk_counting};
    }
#endif
    return (sw_cpu){sw_find_portable, sw_walk_portable};
}

/* Adds each tree's leaf to each row's sums, in the trees' order. Without a plan, the rows walk.
 * The forest and rows are copies, so the compiler knows that no store changes them. */
static int sw_add(sw_cpu cpu, sw_forest f, const sw_plan *plan, sw_rows rows, void *sums) {
    if (plan) return sw_sweep(&f, plan, &rows, sums, cpu.find);
    return rows.indptr ? cpu.walk_sparse(f, rows, sums) : sw_walk_dense(&f, &rows, sums);
}

#endif
