/* Trees of any size: rows visit only the nodes on their paths. */
#ifndef SPARSEWIRE_WALK_H
#define SPARSEWIRE_WALK_H

#include "transpose.h"

#define SW_LANES 8        /* dense rows that walk in step, so that their loads overlap */
#define SW_WALK_BYTES (1 << 19) /* of dense rows that pass one tree before the next is read */
#define SW_WORDS 8        /* of 64 sparse rows, likewise */

__attribute__((noinline)) static void sw_add_many(int single, void *sums, size_t to, const void *values,
                                                  size_t from, size_t count) {
    if (single)
        for (size_t k = 0; k < count; k++) ((float *)sums)[to + k] += ((const float *)values)[from + k];
    else
        for (size_t k = 0; k < count; k++) ((double *)sums)[to + k] += ((const double *)values)[from + k];
}

SW_INLINE void sw_add_leaf(const sw_forest *f, void *sums, size_t row, size_t tree, size_t leaf) {
    size_t width = f->leaf_width, to = row * f->outputs + f->outputs_of[tree], from = leaf * width;
    if (width > (f->single ? 1 : 2)) {
        sw_add_many(f->single, sums, to, f->values, from, width);
    } else if (f->single) {
        ((float *)sums)[to] += ((const float *)f->values)[from];
    } else {
        ((double *)sums)[to] += ((const double *)f->values)[from];
        if (width == 2) ((double *)sums)[to + 1] += ((const double *)f->values)[from + 1];
    }
}

/* `plain`: the rows are float32 and need no reading rule, and no split is by category. */
SW_INLINE void sw_walk_lanes(const sw_forest *f, const sw_rows *rows, void *sums, size_t tree,
                             size_t first, size_t count, int plain) {
    const char *row[SW_LANES];
    uint32_t at[SW_LANES], moved;
    for (size_t lane = 0; lane < SW_LANES; lane++) {
        row[lane] = rows->data + (ptrdiff_t)(first + (lane < count ? lane : 0)) * rows->row_stride;
        at[lane] = f->roots[tree];
    }
    do {
        moved = 0;
        SW_UNROLL for (size_t lane = 0; lane < SW_LANES; lane++) {
            const sw_node *node = f->nodes + at[lane];
            const char *cell = row[lane] + node->feature * rows->column_stride;
            double x = plain ? *(const float *)cell : sw_read(f, rows, cell);
            uint32_t next = at[lane] + 1;
            at[lane] = next + ((node->jump - next) & -sw_jumps(f, node, x, !plain));
            moved |= ~node->flags;
        }
    } while (moved & SW_LEAF);
    for (size_t lane = 0; lane < count; lane++)
        sw_add_leaf(f, sums, first + lane, tree, f->nodes[at[lane]].slot);
}

SW_INLINE int sw_walk_dense(const sw_forest *f, const sw_rows *rows, void *sums) {
    int plain = rows->single && !rows->tiny && isnan(f->missing) && !f->categorical;
    size_t block = (SW_WALK_BYTES / (4 * f->width * SW_LANES) + 8) * SW_LANES;
    for (size_t start = 0; start < rows->count; start += block)
        for (size_t tree = 0; tree < f->trees; tree++)
            for (size_t row = start; row < start + block && row < rows->count; row += SW_LANES) {
                size_t count = sw_min(rows->count - row, SW_LANES);
                if (plain) sw_walk_lanes(f, rows, sums, tree, row, count, 1);
                else sw_walk_lanes(f, rows, sums, tree, row, count, 0);
            }
    return SW_DONE;
}

/* A cell is one feature in 64 rows: which of them have it, and where their values start. */
typedef struct {
    uint64_t *present;
    uint32_t *starts;
    size_t words;
    const double *values;
    int plain; /* no value is NaN, and no split is by category */
} sw_cells;

/* Up to 64 rows pass a node together, and only those that have its feature are looked at. */
SW_INLINE void sw_walk_word(const sw_forest *f, const sw_cells *c, void *sums, size_t tree,
                            size_t word, size_t first, uint64_t here) {
    struct { uint64_t rows; const sw_node *node; } waiting[65]; /* disjoint sets of rows */
    const uint64_t *present = c->present + word;
    const sw_node *node = f->nodes + f->roots[tree];
    size_t count = 0, words = c->words;
    for (;;) {
        for (; !(node->flags & SW_LEAF); node++) {
            uint64_t have = present[node->slot * words], left = have & here, jumping = 0;
            if (!left) continue;
            const double *values = c->values + c->starts[node->slot * words + word];
            if (c->plain) {
                for (jumping = node->flags & SW_FLIPPED ? left : 0; left; left &= left - 1) {
                    double x = values[__builtin_popcountll(have & ~left & (left - 1))];
                    jumping ^= left & -left & -(uint64_t)(x > node->threshold);
                }
            }
            for (; left; left &= left - 1) {
                double x = values[__builtin_popcountll(have & ~left & (left - 1))];
                jumping |= left & -left & -(uint64_t)sw_jumps(f, node, x, 1);
            }
            waiting[count].rows = jumping;
            waiting[count].node = f->nodes + node->jump;
            __builtin_prefetch(waiting[count].node);
            count += jumping != 0;
            if (!(here ^= jumping)) break;
        }
        for (; here; here &= here - 1)
            sw_add_leaf(f, sums, first + __builtin_ctzll(here), tree, node->slot);
        if (!count--) return;
        here = waiting[count].rows;
        node = waiting[count].node;
    }
}

SW_INLINE int sw_walk_sparse(const sw_forest *f, const sw_rows *rows, void *sums) {
    size_t words = sw_min(rows->count / 64 + 1, SW_WORDS), block = 64 * words;
    sw_turned t = sw_make_room(f, rows, block);
    sw_cells c = {calloc(f->used * words + 1, 8), malloc(f->used * words * 4 + 1), words, t.values};
    int status = c.present && c.starts && t.values ? SW_DONE : SW_NO_MEMORY;
    for (size_t first = 0; first < rows->count && status == SW_DONE; first += block) {
        size_t count = sw_min(rows->count - first, block);
        if ((status = sw_turn(f, rows, first, count, &t)) != SW_DONE) break;
        c.plain = !f->categorical;
        for (size_t run = 0, start = 0; run < t.run_count; start = t.runs[run++].end)
            for (size_t k = t.runs[run].end; k-- > start;) {
                size_t cell = t.runs[run].slot * words + t.rows[k] / 64;
                c.present[cell] |= 1ull << t.rows[k] % 64;
                c.starts[cell] = k;
                c.plain &= !isnan(t.values[k]);
            }
        for (size_t tree = 0; tree < f->trees; tree++)
            for (size_t row = 0; row < count; row += 64) {
                uint64_t all = ~0ull >> (64 - sw_min(count - row, 64));
                sw_walk_word(f, &c, sums, tree, row / 64, first + row, all);
            }
        for (size_t run = 0; run < t.run_count; run++)
            memset(c.present + t.runs[run].slot * words, 0, 8 * words);
    }
    free(c.present), free(c.starts), free(t.values);
    return status;
}

#endif
