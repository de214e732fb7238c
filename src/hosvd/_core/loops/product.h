/* The register-tiled product of a strided matrix a, read where it lies, with a packed one b. Offsets are in bytes.
 *
 * A tile holds rows of b in vectors, and broadcasts entries of a. */
#include "isa.h"

/* Tiles read this many row offsets past the last row, and write up to ROW_GROUP rows past it. */
enum { ROW_GROUP = 24, ROW_OVERRUN = 96 };

/* The most additions that follow each other in single precision. Equal terms round the same way each time, so the error
 * of a sum grows with their number. Longer sums go in parts, and the longest also in slices that are added in double. */
enum { SINGLE_CHAIN = 128 };

struct product_loops {
    ptrdiff_t lanes;

    /* Copy scale * b (k rows of `columns` entries) into panels. A complex row becomes two real rows,
     * b and i b (-i b to conjugate the other operand), since (x + i y) b = x b + y (i b). */
    void (*pack)(const char *b, ptrdiff_t row_stride, ptrdiff_t column_stride, ptrdiff_t k, ptrdiff_t columns,
                 ptrdiff_t parts, double scale, int conjugate, void *packed);

    /* c[i] (+)= sum over p of a[rows[i] + sums[p]] * packed[p], `step` terms at a time. Rows of c have `width` reals.
     * A tile prefetches the rows that lie `ahead` of its own: at most ROW_OVERRUN - 32. */
    void (*multiply)(const char *a, const ptrdiff_t *rows, ptrdiff_t m, const ptrdiff_t *sums, ptrdiff_t k,
                     ptrdiff_t step, ptrdiff_t ahead, const void *packed, ptrdiff_t width, void *c, int add);

    /* The same where the k terms lie side by side. As few rows as possible go through all panels together. */
    void (*multiply_long_rows)(const char *a, const ptrdiff_t *rows, ptrdiff_t m, ptrdiff_t k, const void *packed,
                               ptrdiff_t width, void *c, int add);

    /* c (+)= scale a b, for real m x k and k x n matrices where they lie. b and c are in C order. */
    void (*multiply_small)(const void *a, ptrdiff_t row_stride, ptrdiff_t term_stride, ptrdiff_t m, ptrdiff_t k,
                           const void *b, ptrdiff_t n, double scale, void *c, int add);

    /* Copy or add the first `count` reals of m rows of c to rows `stride` bytes apart. */
    void (*store)(const void *c, ptrdiff_t width, ptrdiff_t m, ptrdiff_t count, char *out, ptrdiff_t stride, int add);

    /* The sum of (scale * x[outer[i] + inner[j]] - c[i * c_outer + j * c_inner])^2, and of its imaginary
     * counterpart, where `seen` is NULL or non-zero at seen_outer[i] + seen_inner[j]. */
    double (*distance)(const void *c, ptrdiff_t c_outer, ptrdiff_t c_inner, ptrdiff_t parts, double scale,
                       const char *x, const ptrdiff_t *outer, ptrdiff_t m, const ptrdiff_t *inner, ptrdiff_t n,
                       const char *seen, const ptrdiff_t *seen_outer, const ptrdiff_t *seen_inner);

    /* Copy `count` entries of c to x where `seen` is zero, and return the sum of their squares. */
    double (*fill)(const void *c, const unsigned char *seen, ptrdiff_t count, ptrdiff_t parts, void *x);
};
DECLARE_LOOPS(product)
