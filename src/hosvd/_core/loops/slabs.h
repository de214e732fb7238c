/* The product of a matrix a whose columns are contiguous, with a packed one b. Offsets are in bytes.
 *
 * A tile holds segments of a's columns in vectors, and broadcasts entries of b. So it wastes no lanes on a narrow b,
 * but its result must be transposed. */
#include "isa.h"

/* A tile has this many segments. */
enum { TILE_SEGMENTS = 3 };

/* One vector of reals from a column of a. Its entries skip:skip + count are wanted, for the result's rows from `row`
 * on. The others repeat a neighbouring segment's, which keeps the vector within the column's contiguous run. */
struct segment {
    ptrdiff_t offset, row, skip, count;
};

/* The same segments of a few columns, which are the `terms` of a sum. The segments fill whole tiles. If there is a
 * `copy`, the tiles read from that: each has `pitch` bytes there, and its terms one after another. */
struct slab {
    const char *a;
    struct segment *segments;
    ptrdiff_t *columns;
    ptrdiff_t count, terms, pitch;
    char *copy;
};

/* Rows `stride` bytes apart, which get `columns` entries of a product, or have them added. */
struct destination {
    char *out;
    ptrdiff_t stride, columns, parts;
    int conjugate; /* whether a is conjugated */
    int add;
};

struct slabs_loops {
    ptrdiff_t lanes, tile_width;

    /* Copy scale * b, which has k rows of `columns` entries, into panels of `tile_width` reals. */
    void (*pack)(const char *b, ptrdiff_t row_stride, ptrdiff_t column_stride, ptrdiff_t k, ptrdiff_t columns,
                 ptrdiff_t parts, double scale, void *packed);

    /* From this term on, make the slab's copy if it has one, and otherwise prefetch it. */
    void (*fetch)(const struct slab *slab, ptrdiff_t first_term);

    /* c (+)= now * b[first:], for a packed b of k rows and an even `width` of reals. c[tile][j] is column j for that
     * tile's segments. Meanwhile fetches `next`, and stores c if there is a destination `to`. */
    void (*multiply)(const struct slab *now, const struct slab *next, const void *packed, ptrdiff_t first, ptrdiff_t k,
                     ptrdiff_t width, void *c, int add, const struct destination *to);
};
DECLARE_LOOPS(slabs)
