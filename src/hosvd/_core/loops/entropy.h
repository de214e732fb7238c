/* An entropy coder for arrays of whole numbers whose size changes gradually along each axis. */
#ifndef HOSVD_ENTROPY_H
#define HOSVD_ENTROPY_H

#include <stdint.h>

#include "isa.h"

enum {
    ENTROPY_MAX_AXES = 64,
    ENTROPY_WORST_BYTES = 22, /* a bound on what one entry takes, and on what a segment adds to its entries */
    ENTROPY_NO_MEMORY = -1,
    ENTROPY_INVALID = -2 /* an entry is not below 2^62, or the bytes are not those of a segment */
};

/* Some rows of a C-ordered array, which are coded without regard to the others. */
struct entropy_segment {
    void *values;        /* the whole array: reals that hold whole numbers or, if `is_unsigned`, uint32_t */
    const uint8_t *gaps; /* NULL, or for unsigned values, the entries that are skipped and decoded as 0 */
    int is_unsigned;
    int has_groups; /* whether a group of zeros may take one symbol, as it may from format 3 on */
    const ptrdiff_t *shape;
    int axes;
    int memory; /* the running averages look back over about 2^memory entries */
    ptrdiff_t first_row, stop_row;
};

struct entropy_loops {
    /* Returns the number of bytes, or an error. The caller frees `*bytes`. */
    ptrdiff_t (*encode)(const struct entropy_segment *segment, uint8_t **bytes);
    /* Returns 0, or an error. Whatever the bytes are, it stays within them. */
    ptrdiff_t (*decode)(const struct entropy_segment *segment, const uint8_t *bytes, ptrdiff_t size);
};
DECLARE_LOOPS(entropy)

#endif
