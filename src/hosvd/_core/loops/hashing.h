/* Sums of contiguous runs of a matrix, each entry times a sign. Sizes count reals.
 * Both loops return the sum of the terms' squares. A few at a time go into a double-precision total. */
#include "isa.h"

enum { HASH_ROWS = 4 };

struct hashing_loops {
    /* out[i][j] += signs[j] x[i][j], for up to HASH_ROWS rows i, which start `offsets` bytes after x. */
    double (*add_rows)(const char *x, const ptrdiff_t *offsets, ptrdiff_t rows, const void *signs, ptrdiff_t length,
                       void *out, ptrdiff_t pitch);

    /* out[j] += *sign x[j]. */
    double (*add_column)(const void *x, const void *sign, ptrdiff_t length, void *out);
};
DECLARE_LOOPS(hashing)
