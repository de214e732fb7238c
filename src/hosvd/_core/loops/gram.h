/* Sums of products of a strided matrix with itself, which are kept in double precision. Offsets are in bytes. */
#include "isa.h"

/* The most columns that are packed at once. One strip of them stays in the first-level cache. */
enum { BLOCK_TERMS = 128 };

/* A few columns of a. Packed, they are packed[s][p][i] = scale * a[rows[s * strip + i] + sums[p]], and places past
 * row n hold nothing of use. */
struct block {
    const char *a;
    const ptrdiff_t *rows;
    ptrdiff_t n, k, sums[BLOCK_TERMS];
    ptrdiff_t adjacent[BLOCK_TERMS]; /* how many terms from each one on lie side by side */
    int rows_are_inner;
    ptrdiff_t line_step; /* rows or terms, whichever are inner, that make a cache line */
    double scale;
    void *packed;
    /* Packs rows start:stop, where `start` is a multiple of eight. */
    void (*pack)(const struct block *block, ptrdiff_t start, ptrdiff_t stop);
};

struct gram_loops {
    ptrdiff_t strip;

    /* For a block's `pack`. `pack_double` converts, and lays the block out for the double-precision loops. */
    void (*pack)(const struct block *block, ptrdiff_t start, ptrdiff_t stop);
    void (*pack_double)(const struct block *block, ptrdiff_t start, ptrdiff_t stop);

    /* The sum of a packed block's squares. A few at a time go into a double-precision total. */
    double (*packed_squares)(const void *packed, ptrdiff_t n, ptrdiff_t k);

    /* Add `weight` times the packed block's products to the lower triangle of g, and pack the `next`: in the same
     * place, or, unless its rows are inner, in another. g is stored like a packed block with k = `padded`. A `split`
     * of one or more whole strips asks only for the products of the rows before it with those from it on. */
    void (*update)(const struct block *block, const struct block *next, ptrdiff_t split, double weight, double *g,
                   ptrdiff_t padded);

    /* The sum of (scale * x)^2 over `count` reals that lie `stride` bytes apart. */
    double (*squares)(const char *x, ptrdiff_t count, ptrdiff_t stride, double scale);
};
DECLARE_LOOPS(gram)
