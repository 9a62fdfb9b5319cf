/* A document as the step's preprocessor leaves it, with the role of each byte in a token.
 *
 * No fact about Unicode is compiled in. The running Python describes each block of code points
 * when a text first has one (model/kernels/characters.py). */
#ifndef SPARSEWIRE_FOLDING_H
#define SPARSEWIRE_FOLDING_H

#include "spans.h"

#define SW_BLOCK 128
#define SW_BLOCKS (0x110000 / SW_BLOCK)
/* Places are 32-bit, and char_wb doubles a text of one-letter words. */
#define SW_LONGEST_TEXT ((size_t)1 << 30)

enum { SW_IN_TOKEN = 1, SW_SPOILS_TOKEN = 2 }; /* roles */
enum { SW_CASED = 1, SW_CASE_IGNORABLE = 2 };  /* casings */
enum { SW_CAPITAL_SIGMA = 0x3A3, SW_FINAL_SIGMA = 0x3C2 };

/* A block is SW_BLOCK of these. At `offset` in it lie `size` folded bytes, then as many roles. */
typedef struct {
    uint16_t offset;
    uint8_t size, casing;
} sw_character;

typedef struct {
    const uint8_t *blocks[SW_BLOCKS];
    /* Fills one of `blocks` and returns it, or NULL. */
    const uint8_t *(*describe)(void *owner, uint32_t block);
    void *owner;
    /* By sw_short_place, for the characters of one or two bytes that are known to fold to as many:
     * two bytes for that, and two for the roles. Otherwise 0, as for bad UTF-8. */
    uint32_t short_folds[0x8080];
    uint8_t ascii_roles[128];
    /* The same for vectors: by role and a character's low four bits, a bit for each high three. */
    uint8_t ascii_sets[2][16];
    int lowercase, avx2;
} sw_alphabet;

typedef struct {
    sw_room text, roles;
    size_t size;
    int ascii; /* if so, a byte is a character */
} sw_folded;

/* Once `ascii_roles` is filled. */
static inline void sw_finish_alphabet(sw_alphabet *a) {
    for (int code = 0; code < 128; code++)
        for (int role = 0; role < 2; role++)
            a->ascii_sets[role][code % 16] |= (a->ascii_roles[code] >> role & 1) << code / 16;
#ifdef SW_X86
    a->avx2 = !sw_portable_only() && __builtin_cpu_supports("avx2");
#endif
}

/* Reads one code point and passes it, or returns -1. `*at` is before `end`. */
static inline int32_t sw_next_code(const uint8_t **at, const uint8_t *end) {
    const uint8_t *p = *at;
    uint32_t code = p[0];
    if (code < 0x80) {
        *at += 1;
        return code;
    }
    if (code < 0xE0) {
        if (code < 0xC2 || end - p < 2 || (p[1] & 0xC0) != 0x80) return -1;
        *at += 2;
        return (code & 31) << 6 | (p[1] & 63);
    }
    if (end - p < 3 || (p[1] & 0xC0) != 0x80 || (p[2] & 0xC0) != 0x80) return -1;
    code = (code & 15) << 12 | (p[1] & 63) << 6 | (p[2] & 63);
    if (p[0] < 0xF0) {
        *at += 3;
        return code < 0x800 || code >> 11 == 0xD800 >> 11 ? -1 : (int32_t)code;
    }
    if (end - p < 4 || (p[3] & 0xC0) != 0x80) return -1;
    code = code << 6 | (p[3] & 63);
    *at += 4;
    return code < 0x10000 || code > 0x10FFFF ? -1 : (int32_t)code;
}

/* The block of a code point, or NULL if there is no code point or no description. */
static inline const uint8_t *sw_block_of(const sw_alphabet *a, int32_t code) {
    if (code < 0) return NULL;
    const uint8_t *block = __atomic_load_n(&a->blocks[code / SW_BLOCK], __ATOMIC_ACQUIRE);
    return block != NULL ? block : a->describe(a->owner, code / SW_BLOCK);
}

static inline sw_character sw_character_in(const uint8_t *block, int32_t code) {
    sw_character character;
    memcpy(&character, block + (uint32_t)code % SW_BLOCK * sizeof character, sizeof character);
    return character;
}

static inline uint32_t sw_short_place(uint32_t first, uint32_t second) {
    return first + ((first * 255 + second - 0x7F80) & -(first >> 7));
}

/* Other threads may be folding meanwhile. */
static inline void sw_publish_block(sw_alphabet *a, uint32_t number, const uint8_t *block) {
    __atomic_store_n(&a->blocks[number], block, __ATOMIC_RELEASE);
    for (uint32_t code = number * SW_BLOCK; code < 0x800 && code / SW_BLOCK == number; code++) {
        const sw_character character = sw_character_in(block, code);
        const uint8_t *text = block + character.offset, *roles = text + character.size;
        if (character.size != 1 + (code >= 0x80) || code == SW_CAPITAL_SIGMA) continue;
        const uint32_t fold = text[0] | text[1] << 8 | roles[0] << 16 | (uint32_t)roles[1] << 24;
        const uint32_t place =
            code < 0x80 ? code : sw_short_place(0xC0 | code >> 6, 0x80 | code % 64);
        __atomic_store_n(&a->short_folds[place], fold, __ATOMIC_RELAXED);
    }
}

/* The casing of the next character, which is passed, or -1. */
static int sw_next_casing(const sw_alphabet *a, const uint8_t **at, const uint8_t *end) {
    int32_t code = sw_next_code(at, end);
    const uint8_t *block = sw_block_of(a, code);
    return block == NULL ? -1 : sw_character_in(block, code).casing;
}

/* What a capital sigma at `sigma` lowers from, or -1. It is final after a cased letter unless one
 * follows too. Each search ends at the nearest other sigma, so a text costs linear time. */
static int32_t sw_sigma(const sw_alphabet *a, const uint8_t *start, const uint8_t *sigma,
                        const uint8_t *end) {
    int before = SW_CASE_IGNORABLE, after = SW_CASE_IGNORABLE;
    for (const uint8_t *at = sigma; at > start && before == SW_CASE_IGNORABLE;) {
        do at--; while (at > start && (*at & 0xC0) == 0x80);
        const uint8_t *next = at;
        before = sw_next_casing(a, &next, end);
    }
    for (const uint8_t *at = sigma + 2; at < end && after == SW_CASE_IGNORABLE;)
        after = sw_next_casing(a, &at, end);
    if (before < 0 || after < 0) return -1;
    return before == SW_CASED && after != SW_CASED ? SW_FINAL_SIGMA : SW_CAPITAL_SIGMA;
}

#define SW_EACH_BYTE(value) (0x0101010101010101ull * (value))

/* Folds eight bytes as if they were ASCII, and returns how many of the first are. */
static inline size_t sw_fold_ascii(const sw_alphabet *a, uint64_t eight, uint8_t *text,
                                   uint8_t *roles) {
    const uint64_t beyond = eight & SW_EACH_BYTE(0x80), plain = eight ^ beyond;
    uint64_t capitals = (plain + SW_EACH_BYTE(0x80 - 'A')) & ~(plain + SW_EACH_BYTE(0x7F - 'Z'));
    uint64_t lowered = plain | (capitals & SW_EACH_BYTE(a->lowercase ? 0x80 : 0)) >> 2, found = 0;
    for (int shift = 0; shift < 64; shift += 8)
        found |= (uint64_t)a->ascii_roles[(uint8_t)(plain >> shift)] << shift;
    memcpy(text, &lowered, 8);
    memcpy(roles, &found, 8);
    return __builtin_expect(beyond != 0, 0) ? __builtin_ctzll(beyond) / 8 : 8;
}

#ifdef SW_X86
/* Folds the ASCII with which at least 32 bytes begin, and returns how much of it. */
__attribute__((target("avx2"))) static size_t
sw_fold_ascii_avx2(const sw_alphabet *a, const uint8_t *from, size_t size, uint8_t *text,
                   uint8_t *roles) {
    typedef int8_t bytes __attribute__((vector_size(32)));
    const __m256i inside = _mm256_broadcastsi128_si256(_mm_loadu_si128((void *)a->ascii_sets[0])),
                  spoils = _mm256_broadcastsi128_si256(_mm_loadu_si128((void *)a->ascii_sets[1])),
                  bits = _mm256_set1_epi64x(0x8040201008040201);
    const int8_t lowering = a->lowercase ? 'a' - 'A' : 0;
    /* The last step overlaps the one before. */
    for (size_t at = 0;; at = at + 64 <= size ? at + 32 : size - 32) {
        const __m256i given = _mm256_loadu_si256((void *)(from + at));
        const bytes bit = (bytes)_mm256_shuffle_epi8(bits, (__m256i)((bytes)(given >> 4) & 7));
        const bytes found =
            ((((bytes)_mm256_shuffle_epi8(inside, given) & bit) != 0) & (int8_t)SW_IN_TOKEN) |
            ((((bytes)_mm256_shuffle_epi8(spoils, given) & bit) != 0) & (int8_t)SW_SPOILS_TOKEN);
        const bytes plain = (bytes)given;
        const bytes lowered = plain | ((plain >= 'A') & (plain <= 'Z') & lowering);
        memcpy(text + at, &lowered, 32);
        memcpy(roles + at, &found, 32);
        const uint32_t beyond = _mm256_movemask_epi8(given);
        if (beyond) return at + __builtin_ctz(beyond);
        if (at + 32 == size) return size;
    }
}
#else
#define sw_fold_ascii_avx2(...) 0
#endif

/* Folds Greek, Cyrillic, Arabic and the like without a branch at each space, up to a stretch of
 * ASCII or a character that needs more care. Returns how many bytes that was. */
static inline size_t sw_fold_short(const sw_alphabet *a, const uint8_t *from, size_t size,
                                   uint8_t *text, uint8_t *roles) {
    size_t at = 0;
    while (at + 8 <= size) {
        const uint32_t first = from[at], place = sw_short_place(first, from[at + 1]);
        const uint32_t fold = __atomic_load_n(&a->short_folds[place], __ATOMIC_RELAXED);
        if (!fold || !(sw_load64(from + at) & SW_EACH_BYTE(0x80))) break;
        memcpy(text + at, &fold, 2);
        memcpy(roles + at, (const uint8_t *)&fold + 2, 2);
        at += 1 + (first >> 7);
    }
    return at;
}

static inline int sw_reserve_folded(sw_folded *folded, size_t size) {
    return sw_reserve(&folded->text, size) && sw_reserve(&folded->roles, size);
}

/* The roles end in SW_SPARE zeros. */
static sw_outcome sw_fold(const sw_alphabet *a, const uint8_t *start, size_t size,
                          sw_folded *folded) {
    if (size > SW_LONGEST_TEXT) return SW_DECLINED;
    if (!sw_reserve_folded(folded, size)) return SW_NO_MEMORY;
    const uint8_t *at = start, *end = start + size;
    uint8_t *text = folded->text.start, *roles = folded->roles.start;
    size_t made = 0; /* there is always room for `made` and the bytes that are left */
    int ascii = 1;
    while (at < end) {
        if (end - at >= 8 && !(sw_load64(at) & 0x80808080)) { /* not for a lone space */
            size_t count = a->avx2 && end - at >= 32
                               ? sw_fold_ascii_avx2(a, at, end - at, text + made, roles + made)
                               : sw_fold_ascii(a, sw_load64(at), text + made, roles + made);
            at += count, made += count;
            continue;
        }
        if (*at < 0xE0) {
            size_t count = sw_fold_short(a, at, end - at, text + made, roles + made);
            at += count, made += count, ascii &= !count;
            if (count) continue;
        }
        const uint8_t *first = at;
        int32_t code = sw_next_code(&at, end);
        if (code == SW_CAPITAL_SIGMA && a->lowercase) code = sw_sigma(a, start, first, end);
        const uint8_t *block = sw_block_of(a, code);
        if (block == NULL) return SW_DECLINED;
        const sw_character character = sw_character_in(block, code);
        if (character.size > at - first) {
            size_t needed = made + character.size + (end - at);
            if (needed > SW_LONGEST_TEXT) return SW_DECLINED;
            if (!sw_reserve_folded(folded, needed)) return SW_NO_MEMORY;
            text = folded->text.start, roles = folded->roles.start;
        }
        sw_copy_short(text + made, block + character.offset, character.size);
        sw_copy_short(roles + made, block + character.offset + character.size, character.size);
        made += character.size;
        ascii &= code < 0x80;
    }
    memset(roles + made, 0, SW_SPARE);
    folded->size = made, folded->ascii = ascii;
    return SW_DONE;
}

#endif
