/* Each feature's contribution to a tree's value for a row: by TreeSHAP, or along the row's path.
 *
 * On the way to a leaf, let z be the share of training rows that a feature's splits let through,
 * and o be 1 if they let this row through, or else 0. With f(t) = z (1 - t) + o t, the leaf gives
 * the feature its value times the integral over [0, 1] of (o - z) / f times the product of all
 * features' f. That is a polynomial, so Gauss's rule is exact with half as many points as the path
 * has features. One pass carries the products down and their sums up. Where a feature is split on
 * again, the lower edge takes back what the upper one gives for the leaves below it. */
#ifndef SPARSEWIRE_SHAP_H
#define SPARSEWIRE_SHAP_H

#include "nodes.h"

#define SW_DEEPEST 32 /* which bounds the recursion, and the points of a rule */
#define SW_ABREAST 16 /* rows, which share the divisions and fill the vectors */

typedef struct {
    const double *shares; /* by node: of its parent's training rows */
    const double *means;  /* nodes x leaf_width: the mean value of the training rows */
    const double *rule;   /* the points in [0, 1], and then their weights */
    size_t points, column;
    const double *x; /* rows x used features, as are the weights */
    double *weights;
    size_t rows;
} sw_explaining;

typedef double sw_lanes[SW_ABREAST];

/* An edge on the way down, with z and o of its feature so far. */
typedef struct sw_edge {
    const struct sw_edge *above;
    uint32_t slot;
    double z;
    sw_lanes o;
} sw_edge;

/* Sets `sums` to the sum over the leaves below of value x product, at each point. */
static void sw_descend(const sw_forest *f, const sw_explaining *e, uint32_t at, const sw_edge *above,
                       sw_lanes *restrict products, sw_lanes *restrict sums) {
    const sw_node *node = f->nodes + at;
    const sw_edge *before = above;
    while (before && before->slot != node->slot) before = before->above;
    double z = before ? before->z : 1;
    sw_lanes o, jumps, gains = {0}, next[SW_DEEPEST / 2], below[SW_DEEPEST / 2];
    for (size_t row = 0; row < SW_ABREAST; row++) {
        jumps[row] = sw_jumps(f, node, e->x[sw_min(row, e->rows - 1) * f->used + node->slot], 1);
        o[row] = before ? before->o[row] : 1;
    }
    memset(sums, 0, e->points * sizeof(sw_lanes));
    for (int side = 0; side < 2; side++) {
        uint32_t child = side ? node->jump : at + 1;
        int is_leaf = f->nodes[child].flags & SW_LEAF;
        double share = e->shares[child], inverse[SW_DEEPEST / 2];
        double value = is_leaf ? e->means[child * f->leaf_width + e->column] : 1;
        sw_edge edge = {above, node->slot, z * share};
        sw_lanes stopped; /* here, and not before */
        for (size_t row = 0; row < SW_ABREAST; row++) {
            edge.o[row] = o[row] * (side ? jumps[row] : 1 - jumps[row]);
            stopped[row] = o[row] - edge.o[row];
        }
        for (size_t q = 0; q < e->points; q++) {
            double t = e->rule[q];
            inverse[q] = 1 / (z * (1 - t) + t);
            double if_stopped = value * edge.z * (1 - t) * inverse[q], if_out = value * share;
            double if_through = if_stopped + value * t * inverse[q];
            for (size_t row = 0; row < SW_ABREAST; row++)
                next[q][row] = products[q][row] * (edge.o[row] * if_through + stopped[row] * if_stopped +
                                                   (1 - o[row]) * if_out);
        }
        if (!is_leaf) sw_descend(f, e, child, &edge, next, below);
        sw_lanes *found = is_leaf ? next : below;
        for (size_t q = 0; q < e->points; q++) {
            double t = e->rule[q], weight = e->rule[e->points + q], given = (1 - z) * inverse[q];
            double if_through = weight * ((1 - edge.z) / (edge.z * (1 - t) + t) - given);
            double if_stopped = weight * (-1 / (1 - t) - given);
            for (size_t row = 0; row < SW_ABREAST; row++) {
                gains[row] += found[q][row] * (edge.o[row] * if_through + stopped[row] * if_stopped);
                sums[q][row] += found[q][row];
            }
        }
    }
    for (size_t row = 0; row < e->rows; row++) e->weights[row * f->used + node->slot] += gains[row];
}

/* The caller has checked that the tree is no deeper than SW_DEEPEST. */
static void sw_add_shap(const sw_forest *f, const sw_explaining *e, size_t tree) {
    if (f->nodes[f->roots[tree]].flags & SW_LEAF) return;
    sw_lanes ones[SW_DEEPEST / 2], sums[SW_DEEPEST / 2];
    for (size_t q = 0; q < e->points; q++)
        for (size_t row = 0; row < SW_ABREAST; row++) ones[q][row] = 1;
    for (size_t first = 0; first < e->rows; first += SW_ABREAST) {
        sw_explaining some = *e;
        some.x += first * f->used;
        some.weights += first * f->used;
        some.rows = sw_min(e->rows - first, SW_ABREAST);
        sw_descend(f, &some, f->roots[tree], NULL, ones, sums);
    }
}

/* Each split on the row's path gives its feature the change in the mean. */
static void sw_add_path(const sw_forest *f, const sw_explaining *e, size_t tree) {
    const double *means = e->means + e->column;
    for (size_t row = 0; row < e->rows; row++)
        for (size_t at = f->roots[tree], child; !(f->nodes[at].flags & SW_LEAF); at = child) {
            const sw_node *node = f->nodes + at;
            size_t cell = row * f->used + node->slot;
            child = at + 1;
            if (sw_jumps(f, node, e->x[cell], 1)) child = node->jump;
            e->weights[cell] += means[child * f->leaf_width] - means[at * f->leaf_width];
        }
}

#endif
