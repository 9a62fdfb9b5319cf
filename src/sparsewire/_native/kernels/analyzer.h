/* A folded document to the columns of its n-grams.
 *
 * Each analyzer lays the document out as a row of units, words or characters, in which every
 * n-gram is one span of bytes. The order of the n-grams does not matter, as they are counted. */
#ifndef SPARSEWIRE_ANALYZER_H
#define SPARSEWIRE_ANALYZER_H

#include "folding.h"
#include "hashing.h"
#include "vocabulary.h"

/* Past this, scikit-learn's sum of ones in float32 is no longer their count. */
#define SW_MOST_HASHED ((size_t)1 << 24)

typedef enum { SW_WORD, SW_CHAR, SW_CHAR_WB } sw_unit;

typedef struct {
    const sw_alphabet *alphabet; /* or NULL, for documents that are tokens already */
    sw_unit unit;
    uint32_t min_n, max_n;
    uint32_t shortest_token;         /* in characters */
    int spoilable;                   /* whether any character spoils a token */
    const sw_vocabulary *stop_words; /* or NULL */
    const sw_vocabulary *vocabulary; /* or NULL, to hash */
    uint32_t width;
    int signs;
} sw_analyzer;

/* One thread's working memory. All zeros to begin with. */
typedef struct {
    sw_folded folded;
    sw_room edges;  /* of the runs of token characters: start, stop, start, ... */
    sw_room line;   /* the units, side by side */
    sw_room starts; /* of each unit in the line, and of one more */
    sw_room reach;  /* char_wb: for each unit, the first one of the next word */
    sw_room keys, sorted;
    sw_span terms[SW_BATCH]; /* of the line, which wait for their keys */
    size_t units, term_count, key_count;
} sw_desk;

static void sw_clear_desk(sw_desk *d) {
    sw_room *rooms[] = {&d->folded.text, &d->folded.roles, &d->edges, &d->line,
                        &d->starts,      &d->reach,        &d->keys,  &d->sorted};
    for (size_t i = 0; i < sizeof rooms / sizeof *rooms; i++) free(rooms[i]->start);
}

static inline int sw_begins_character(uint8_t byte) { return (byte & 0xC0) != 0x80; }

static inline uint32_t sw_character_size(uint8_t first) {
    return 1 + (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0);
}

/* Finds the runs of token characters, 64 bytes at a time, and returns how many there are. */
static size_t sw_find_runs(const sw_folded *folded, uint32_t *edges) {
    const uint8_t *roles = folded->roles.start;
    size_t count = 0;
    uint64_t before = 0;
    for (size_t at = 0; at <= folded->size; at += 64) {
        uint64_t inside = 0;
        for (int part = 0; part < 64; part += 8) /* the product gathers a bit from each byte */
            inside |= ((sw_load64(roles + at + part) & SW_EACH_BYTE(SW_IN_TOKEN)) *
                       0x0102040810204080ull >> 56) << part;
        for (uint64_t changes = inside ^ (inside << 1 | before); changes; changes &= changes - 1)
            edges[count++] = at + __builtin_ctzll(changes);
        before = inside >> 63;
    }
    return count / 2;
}

/* Takes tokens that each end in SW_TOKEN_END as they are. Their edges are those of `runs`. */
static sw_outcome sw_take_tokens(const uint8_t *text, size_t size, sw_desk *d, size_t *runs) {
    if (size > SW_LONGEST_TEXT) return SW_DECLINED;
    size_t count = 0;
    for (size_t at = 0; at < size; at++) count += text[at] == SW_TOKEN_END;
    if (!sw_reserve(&d->folded.text, size) || !sw_reserve(&d->edges, 2 * count * sizeof(uint32_t)))
        return SW_NO_MEMORY;
    if (size) memcpy(d->folded.text.start, text, size);
    d->folded.size = size;
    uint32_t *edges = d->edges.start;
    for (size_t at = 0, found = 0; found < count && at < size; at++)
        edges[2 * found + 1] = at, found += text[at] == SW_TOKEN_END;
    for (size_t i = 0; i < count; i++) edges[2 * i] = i ? edges[2 * i - 1] + 1 : 0;
    *runs = count;
    return SW_DONE;
}

static inline int sw_is_token(const sw_analyzer *a, const sw_folded *folded, sw_span run) {
    const uint8_t *text = folded->text.start, *roles = folded->roles.start;
    if (a->alphabet == NULL) return 1;
    if (a->spoilable && memchr(roles + run.start, SW_IN_TOKEN | SW_SPOILS_TOKEN, run.size))
        return 0;
    if (folded->ascii) return run.size >= a->shortest_token;
    if (a->shortest_token == 2) return run.size > sw_character_size(text[run.start]);
    uint32_t at = 0, seen = 0;
    for (; seen < a->shortest_token && at < run.size; seen++)
        at += sw_character_size(text[run.start + at]);
    return seen == a->shortest_token;
}

/* The tokens that are no stop words, each followed by a space. */
static void sw_lay_words(const sw_analyzer *a, sw_desk *d, size_t runs) {
    const uint8_t *text = d->folded.text.start;
    const uint32_t *edges = d->edges.start;
    uint8_t *line = d->line.start;
    uint32_t *starts = d->starts.start, made = 0;
    size_t units = 0;
    for (size_t run = 0; run < runs;) {
        sw_span tokens[SW_BATCH];
        size_t count = 0;
        for (; run < runs && count < SW_BATCH; run++) {
            tokens[count] = (sw_span){edges[2 * run], edges[2 * run + 1] - edges[2 * run]};
            count += sw_is_token(a, &d->folded, tokens[count]);
        }
        if (a->stop_words != NULL) {
            int32_t stops[SW_BATCH];
            size_t all = count;
            sw_look_up(a->stop_words, text, text + d->folded.size + SW_SPARE, tokens, all, stops);
            count = 0;
            for (size_t i = 0; i < all; i++) tokens[count] = tokens[i], count += stops[i] < 0;
        }
        for (size_t i = 0; i < count; i++) {
            starts[units++] = made;
            sw_copy_short(line + made, text + tokens[i].start, tokens[i].size);
            made += tokens[i].size;
            line[made++] = ' ';
        }
    }
    starts[d->units = units] = made;
}

/* The characters, with one space for every two or more that are white. */
static void sw_lay_characters(sw_desk *d) {
    const uint8_t *text = d->folded.text.start, *roles = d->folded.roles.start;
    uint8_t *line = d->line.start;
    uint32_t *starts = d->starts.start, made = 0;
    size_t units = 0;
    for (size_t at = 0, size = d->folded.size; at < size; at++) {
        int begins = sw_begins_character(text[at]);
        if (begins && at > 0 && !(roles[at] | roles[at - 1])) {
            while (at + 1 < size && !roles[at + 1]) at++;
            made = starts[units - 1];
            line[made++] = ' ';
            continue;
        }
        starts[units] = made, units += begins;
        line[made++] = text[at];
    }
    starts[d->units = units] = made;
}

/* The characters of each word, between two spaces. Returns how many the longest word has so. */
static size_t sw_lay_padded_words(sw_desk *d, size_t runs) {
    const uint8_t *text = d->folded.text.start;
    const uint32_t *edges = d->edges.start;
    uint8_t *line = d->line.start;
    uint32_t *starts = d->starts.start, *reach = d->reach.start, made = 0;
    size_t units = 0, longest = 0;
    for (size_t run = 0; run < runs; run++) {
        const size_t first = units, size = edges[2 * run + 1] - edges[2 * run];
        line[made] = ' ';
        sw_copy_short(line + made + 1, text + edges[2 * run], size);
        line[made + size + 1] = ' ';
        for (const size_t stop = made + size + 2; made < stop; made++)
            starts[units] = made, units += sw_begins_character(line[made]);
        for (size_t unit = first; unit < units; unit += 8) /* the excess is spare, or overwritten */
            for (int i = 0; i < 8; i++) reach[unit + i] = units;
        if (units - first > longest) longest = units - first;
    }
    starts[d->units = units] = made;
    return longest;
}

/* Adds the keys of the waiting terms: all that are hashed, or those in the vocabulary. */
static sw_outcome sw_add_terms(const sw_analyzer *a, sw_desk *d) {
    const size_t count = d->term_count;
    d->term_count = 0;
    if (!sw_reserve(&d->keys, (d->key_count + count) * sizeof(uint32_t))) return SW_NO_MEMORY;
    const uint8_t *line = d->line.start;
    uint32_t *keys = (uint32_t *)d->keys.start + d->key_count;
    if (a->vocabulary == NULL) {
        sw_hash_spans(line, d->terms, count, a->width, a->signs, keys);
        return (d->key_count += count) > SW_MOST_HASHED ? SW_DECLINED : SW_DONE;
    }
    int32_t columns[SW_BATCH];
    size_t known = 0;
    sw_look_up(a->vocabulary, line, line + d->line.capacity + SW_SPARE, d->terms, count, columns);
    for (size_t i = 0; i < count; i++) keys[known] = columns[i], known += columns[i] >= 0;
    return (d->key_count += known) > INT32_MAX ? SW_DECLINED : SW_DONE;
}

/* Adds the n-grams of one length, which is at most the number of units. */
static sw_outcome sw_add_ngrams(const sw_analyzer *a, sw_desk *d, size_t n) {
    const uint32_t *starts = d->starts.start, *reach = d->reach.start, gap = a->unit == SW_WORD;
    sw_outcome outcome = SW_DONE;
    for (size_t i = 0, all = d->units - n + 1; i < all && !outcome;) {
        size_t count = d->term_count;
        const size_t stop = all - i < SW_BATCH - count ? all : i + SW_BATCH - count;
        if (a->unit != SW_CHAR_WB)
            for (; i < stop; i++)
                d->terms[count++] = (sw_span){starts[i], starts[i + n] - starts[i] - gap};
        else
            for (; i < stop; i++) {
                d->terms[count] = (sw_span){starts[i], starts[i + n] - starts[i]};
                count += i + n <= reach[i];
            }
        if ((d->term_count = count) > SW_BATCH * 7 / 8) outcome = sw_add_terms(a, d);
    }
    return outcome;
}

/* char_wb counts a word that is shorter than every n-gram once, whole. */
static sw_outcome sw_add_short_words(const sw_analyzer *a, sw_desk *d) {
    const uint32_t *starts = d->starts.start, *reach = d->reach.start;
    sw_outcome outcome = SW_DONE;
    for (size_t i = 0; i < d->units && !outcome; i = reach[i]) {
        d->terms[d->term_count] = (sw_span){starts[i], starts[reach[i]] - starts[i]};
        d->term_count += reach[i] - i < a->min_n;
        if (d->term_count == SW_BATCH) outcome = sw_add_terms(a, d);
    }
    return outcome;
}

/* Leaves the keys of a document's n-grams on the desk. */
static sw_outcome sw_analyze(const sw_analyzer *a, const uint8_t *text, size_t size, sw_desk *d) {
    size_t runs = 0;
    sw_outcome outcome = a->alphabet != NULL ? sw_fold(a->alphabet, text, size, &d->folded)
                                             : sw_take_tokens(text, size, d, &runs);
    if (outcome) return outcome;
    size = d->folded.size;
    if (a->alphabet != NULL && a->unit != SW_CHAR) {
        if (!sw_reserve(&d->edges, (size + 1) * sizeof(uint32_t))) return SW_NO_MEMORY;
        runs = sw_find_runs(&d->folded, d->edges.start);
    }
    const size_t bytes = size + 2 * runs, places = 1 + (a->unit == SW_WORD ? runs : bytes);
    if (!sw_reserve(&d->line, bytes) || !sw_reserve(&d->starts, places * sizeof(uint32_t)) ||
        !sw_reserve(&d->reach, a->unit == SW_CHAR_WB ? places * sizeof(uint32_t) : 0))
        return SW_NO_MEMORY;
    size_t longest = a->max_n;
    d->term_count = d->key_count = 0;
    if (a->unit == SW_WORD) {
        sw_lay_words(a, d, runs);
    } else if (a->unit == SW_CHAR) {
        sw_lay_characters(d);
    } else {
        longest = sw_lay_padded_words(d, runs);
        if (a->min_n > 3) outcome = sw_add_short_words(a, d);
    }
    for (size_t n = a->min_n; n <= a->max_n && n <= longest && n <= d->units && !outcome; n++)
        outcome = sw_add_ngrams(a, d, n);
    return outcome ? outcome : sw_add_terms(a, d);
}

#endif
