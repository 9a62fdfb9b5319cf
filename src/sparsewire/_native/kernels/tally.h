/* A row's keys to its columns, in order, and their counts. */
#ifndef SPARSEWIRE_TALLY_H
#define SPARSEWIRE_TALLY_H

#include "ranks.h"
#include "spans.h"

/* Up to so many keys, comparing all pairs in vectors beats counting digits. */
#define SW_FEW_KEYS 128

/* Sorts by `passes` digits of `digit` bits, and returns whichever array ends up sorted. */
static inline __attribute__((always_inline)) uint32_t *
sw_sort_digits(uint32_t *keys, uint32_t *other, size_t count, const int passes, const int digit) {
    const uint32_t mask = (1u << digit) - 1;
    uint32_t places[passes << digit], sums[passes];
    memset(places, 0, sizeof places);
    memset(sums, 0, sizeof sums);
    for (size_t i = 0; i < count; i++)
        for (int pass = 0; pass < passes; pass++)
            places[(pass << digit) + (keys[i] >> pass * digit & mask)]++;
    for (uint32_t value = 0; value <= mask; value++)
        for (int pass = 0; pass < passes; pass++) {
            uint32_t *place = &places[(pass << digit) + value], here = *place;
            *place = sums[pass], sums[pass] += here;
        }
    for (int pass = 0; pass < passes; pass++) {
        for (size_t i = 0; i < count; i++)
            other[places[(pass << digit) + (keys[i] >> pass * digit & mask)]++] = keys[i];
        uint32_t *swapped = keys;
        keys = other, other = swapped;
    }
    return keys;
}

/* Sorts keys of `bits` bits, with the help of as many more, and returns where they are.
 * `ranks` is what sw_can_rank said. */
static uint32_t *sw_sort_keys(uint32_t *keys, uint32_t *other, size_t count, int bits, int ranks) {
    if (ranks && count && count <= SW_FEW_KEYS && bits <= 24) {
        int32_t unique[SW_FEW_KEYS], places[SW_MAX_RANKED]; /* a key's place breaks ties */
        for (size_t i = 0; i < count; i++) unique[i] = keys[i] * SW_FEW_KEYS + i;
        sw_rank(unique, count, places);
        for (size_t i = 0; i < count; i++) other[places[i]] = keys[i];
        return other;
    }
    if (bits <= 18 && count > 200) return sw_sort_digits(keys, other, count, 2, 9);
    if (bits <= 18) return sw_sort_digits(keys, other, count, 3, 6);
    if (bits <= 22 && count > 1000) return sw_sort_digits(keys, other, count, 2, 11);
    if (bits <= 21) return sw_sort_digits(keys, other, count, 3, 7);
    return sw_sort_digits(keys, other, count, 4, 8);
}

/* Writes each distinct column, and returns how many there are. Their counts replace the sorted
 * keys. With `signs`, a key's last bit says that it counts as -1, and a sum of 0 is kept. */
static size_t sw_tally(uint32_t *keys, size_t count, int signs, int32_t *columns) {
    size_t made = 0;
    uint32_t previous = UINT32_MAX, sum = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t column = keys[i] >> signs, fresh = column != previous;
        sum = (sum & (fresh - 1)) + 1 - 2 * (keys[i] & signs);
        made += fresh;
        columns[made - 1] = previous = column;
        keys[made - 1] = sum;
    }
    return made;
}

#endif
