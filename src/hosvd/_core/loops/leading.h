/* The steps to a few eigenvectors of a small symmetric matrix, in double precision only.
 *
 * Every matrix has rows of `pitch` entries, a multiple of PITCH_UNIT, with zeros past the last column. The number of
 * rows is padded in the same way. */
#include "isa.h"

enum { PITCH_UNIT = 8, VALUE_GROUP = 32 };

struct leading_loops {
    /* Reduce `a`, whose entries are at most about 1, to T = H_1 ... H_{n-1} a H_{n-1} ... H_1. H_m is I - u u^T for
     * row m of `reflectors`. That and `scratch`, which has three rows, start as zeros. Overwrites `a`. */
    void (*tridiagonalize)(double *a, ptrdiff_t n, ptrdiff_t pitch, double *reflectors, double *diagonal,
                           double *beside, double *scratch);

    /* Set up to VALUE_GROUP of T's eigenvalues, counted from the largest, to within a rounding of that. Negative ones
     * come out as about 0. */
    void (*eigenvalues)(const double *diagonal, const double *beside, ptrdiff_t n, ptrdiff_t first, double *values);

    /* Set the rows of `vectors`, which start as zeros, to a's eigenvectors for these values of T. Returns 0 if that
     * fails, as it may where values tie. `scratch` has two rows. */
    int (*eigenvectors)(const double *diagonal, const double *beside, const double *reflectors, ptrdiff_t n,
                        ptrdiff_t pitch, const double *values, ptrdiff_t count, double *vectors, double *scratch);
};
DECLARE_LOOPS(leading)
