/* Products of rows, entry by entry, which is all that a Khatri-Rao product does to a contracted tensor. */
#include "isa.h"

struct khatri_rao_loops {
    /* out += outer * (the sum over m rows of t * inner), on rows of `length` reals. `outer` may be NULL. */
    void (*reduce)(const void *t, const void *inner, ptrdiff_t m, const void *outer, ptrdiff_t length,
                   ptrdiff_t parts, void *out);

    /* out[i] += outer[l] * t[l][i], for `count` slices of m rows, which lie `pitch` reals apart. */
    void (*add_slices)(const void *t, ptrdiff_t count, ptrdiff_t pitch, ptrdiff_t m, const void *outer,
                       ptrdiff_t length, ptrdiff_t parts, void *out);
};
DECLARE_LOOPS(khatri_rao)
