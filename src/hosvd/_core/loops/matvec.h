/* Products of a matrix with one vector. Sizes count entries, each of `parts` reals; rows are `pitch` entries apart. */
#include "isa.h"

struct matvec_loops {
    /* out[i] += x^H rows[i], for `count` rows of `length` entries. */
    void (*dots)(const void *rows, ptrdiff_t pitch, ptrdiff_t count, ptrdiff_t length, ptrdiff_t parts,
                 const void *x, void *out);

    /* y += the sum of weights[i] rows[i]. */
    void (*combine)(const void *rows, ptrdiff_t pitch, ptrdiff_t count, ptrdiff_t length, ptrdiff_t parts,
                    const void *weights, void *y);

    /* y += M x, for the part of a Hermitian M that lies in its first `count` rows and columns.
     * Row j holds column j of M, and is read from the diagonal on. */
    void (*hermitian)(const void *rows, ptrdiff_t pitch, ptrdiff_t count, ptrdiff_t length, ptrdiff_t parts,
                      const void *x, void *y);
};
DECLARE_LOOPS(matvec)
