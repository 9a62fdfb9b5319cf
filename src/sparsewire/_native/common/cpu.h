/* Which vector instructions may be used. SPARSEWIRE_PORTABLE=1 forces the plain C paths. */
#ifndef SPARSEWIRE_CPU_H
#define SPARSEWIRE_CPU_H

#include <stdlib.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "sparsewire copies little-endian wire values as they are"
#endif

#if defined(__x86_64__) && defined(__GNUC__)
#define SW_X86 1
#include <immintrin.h>
#endif

static inline int sw_portable_only(void) {
    const char *setting = getenv("SPARSEWIRE_PORTABLE");
    return setting != NULL && setting[0] != '\0' && strcmp(setting, "0") != 0;
}

#endif
