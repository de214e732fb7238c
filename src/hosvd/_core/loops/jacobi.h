/* The loops of ORTH. Columns hold `length` reals, a whole number of cache lines; complex ones alternate parts. */
#include "isa.h"

struct jacobi_loops {
    /* out = x^H y, as (real, imaginary). */
    void (*dot)(const void *x, const void *y, ptrdiff_t length, ptrdiff_t parts, double out[2]);

    /* out[i * stride + j] = |x_i^H y_j|^2 for columns `pitch` reals apart. Reads up to whole groups of four. */
    void (*overlaps)(const void *x, ptrdiff_t m, const void *y, ptrdiff_t n, ptrdiff_t pitch, ptrdiff_t length,
                     ptrdiff_t parts, double *out, ptrdiff_t stride);

    /* x, y = c x + p y, q x + c y, where p q = c^2 - 1; p and q are (real, imaginary). */
    void (*rotate)(void *x, void *y, ptrdiff_t length, ptrdiff_t parts, double c, const double p[2],
                   const double q[2]);
};
DECLARE_LOOPS(jacobi)
