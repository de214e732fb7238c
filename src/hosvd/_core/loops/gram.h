/* Sums of products of a strided matrix with itself, which are kept in double precision. Offsets are in bytes. */
#include "isa.h"

/* The cache lines of the next block: a + lines[i] + runs[j], fetched a few at a time between tiles. */
struct upcoming {
    const char *a;
    const ptrdiff_t *runs, *lines;
    ptrdiff_t run_count, line_count, line_step;
};

typedef void gram_packer(const char *a, const ptrdiff_t *rows, ptrdiff_t n, const ptrdiff_t *sums, ptrdiff_t k,
                         double scale, void *packed);

struct gram_loops {
    ptrdiff_t strip;

    /* packed[s][p][i] = scale * a[rows[s * strip + i] + sums[p]]. Places past row n hold nothing of use.
     * `pack_double` converts, and lays the block out for the double-precision loops. */
    gram_packer *pack, *pack_double;

    /* The sum of a packed block's squares. A few at a time go into a double-precision total. */
    double (*packed_squares)(const void *packed, ptrdiff_t n, ptrdiff_t k);

    /* Add `weight` times the packed block's products to the lower triangle of g, in strips first, first + step, ...
     * of its columns. g is stored like a packed block with k = n rounded up to whole strips. */
    void (*update)(const void *packed, ptrdiff_t n, ptrdiff_t k, ptrdiff_t first, ptrdiff_t step, double weight,
                   double *g, const struct upcoming *next);

    /* The sum of (scale * x)^2 over `count` reals that lie `stride` bytes apart. */
    double (*squares)(const char *x, ptrdiff_t count, ptrdiff_t stride, double scale);
};
DECLARE_LOOPS(gram)
