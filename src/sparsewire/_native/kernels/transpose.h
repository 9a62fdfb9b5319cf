/* A block of sparse rows, turned so that each feature's entries lie together in the order of rows.
 * Features that no tree uses are dropped first, without a branch. */
#ifndef SPARSEWIRE_TRANSPOSE_H
#define SPARSEWIRE_TRANSPOSE_H

#include "nodes.h"

typedef struct { uint32_t slot, row, at; } sw_kept;
typedef struct { uint32_t slot, end; } sw_run; /* it starts where the one before ends */

typedef struct {
    double *values;
    uint32_t *rows; /* of each value, from the block's first */
    sw_run *runs;
    size_t run_count;
    sw_kept *kept;
    uint32_t *places; /* by slot; all 0 between blocks */
} sw_turned;

/* Room for any block of this many rows. Free `values` afterwards; it is NULL without memory. */
SW_INLINE sw_turned sw_make_room(const sw_forest *f, const sw_rows *rows, size_t block) {
    size_t most = 0;
    for (size_t first = 0; rows->indptr && first < rows->count; first += block) {
        size_t entries = rows->indptr[sw_min(first + block, rows->count)] - rows->indptr[first];
        most = entries > most ? entries : most;
    }
    sw_turned t = {malloc(most * (8 + 4 + sizeof(sw_run) + sizeof(sw_kept)) + 4 * f->used + 4)};
    if (!t.values) return t;
    t.rows = (uint32_t *)(t.values + most);
    t.runs = (sw_run *)(t.rows + most);
    t.kept = (sw_kept *)(t.runs + most);
    t.places = memset(t.kept + most, 0, 4 * f->used);
    return t;
}

SW_INLINE int sw_turn(const sw_forest *f, const sw_rows *rows, size_t first, size_t count,
                      sw_turned *t) {
    size_t kept = 0, runs = 0;
    for (uint32_t row = 0; row < count; row++)
        for (uint32_t at = rows->indptr[first + row], end = rows->indptr[first + row + 1]; at < end; at++) {
            size_t feature = (uint32_t)rows->indices[at];
            if (feature >= f->width) return SW_DECLINED;
            uint32_t slot = f->slots[feature];
            t->kept[kept] = (sw_kept){slot - 1, row, at};
            kept += slot != 0;
        }
    for (size_t k = 0; k < kept; k++) {
        t->runs[runs].slot = t->kept[k].slot;
        runs += !t->places[t->kept[k].slot]++;
    }
    for (uint32_t run = 0, start = 0; run < runs; start = t->runs[run++].end) {
        t->runs[run].end = start + t->places[t->runs[run].slot];
        t->places[t->runs[run].slot] = start;
    }
    for (size_t k = 0; k < kept; k++) {
        uint32_t place = t->places[t->kept[k].slot]++;
        t->rows[place] = t->kept[k].row;
        t->values[place] = sw_read(f, rows, rows->data + t->kept[k].at * rows->column_stride);
    }
    /* Libraries differ on a row that repeats a column. Count equal neighbours within runs. */
    size_t repeats = 0;
    for (size_t k = 1; k < kept; k++) repeats += t->rows[k] == t->rows[k - 1];
    for (size_t run = 0; run < runs; run++) {
        uint32_t end = t->runs[run].end;
        repeats -= end < kept && t->rows[end] == t->rows[end - 1];
        t->places[t->runs[run].slot] = 0;
    }
    t->run_count = runs;
    return repeats ? SW_DECLINED : SW_DONE;
}

#endif
