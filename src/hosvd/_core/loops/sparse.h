/* Sums over the entries of a sparse tensor, of products of the factor rows that their coordinates select.
 *
 * A packed row is padded with zeros to whole vectors. In a complex one, a vector of real parts and a vector
 * of imaginary parts take turns, so that products need no shuffles.
 */
#include <stdint.h>

#include "isa.h"

enum { MAX_FACTORS = 64, FIBRE_BATCH = 32, TILE_HEIGHT = 4 };

struct packed_factor {
    const void *rows;
    ptrdiff_t column, rank, stride; /* which coordinate selects the row; its numbers; its reals with padding */
};

struct sparse_job {
    const int32_t *coords;
    const double *values;
    ptrdiff_t entries, order, parts, factor_count;
    struct packed_factor factors[MAX_FACTORS];
    /* Group g holds the entries starts[g]:starts[g + 1], at least one. Its sum goes to row targets[g] of `out`,
     * or to row g without targets. */
    const ptrdiff_t *starts, *targets;
    void *out;
    ptrdiff_t width; /* reals in a row of `out`, or in a slab */
    const void *slabs;
};

/* Entries start:stop, of which the first is in `group`. If that began earlier, its sum goes to `carry`. */
struct sparse_task {
    ptrdiff_t group, start, stop;
    void *carry, *scratch;
};

typedef void sparse_worker(const struct sparse_job *job, const struct sparse_task *task);

struct sparse_loops {
    ptrdiff_t lanes;
    void (*pack)(const void *row, ptrdiff_t rank, ptrdiff_t parts, int conjugate, void *packed);

    /* Each group's sum of value times the entrywise product, or the Kronecker product, of the rows. */
    sparse_worker *hadamard_sums, *kronecker_sums;

    /* For real numbers. An entry's rate is the sum of its rows' entrywise product, and this gives each group's sum of
     * value / rate times that product. The last factor's row is the same in a whole group. `scratch` holds two rows. */
    sparse_worker *share_sums;

    /* out[entry] = the sum of the rows' entrywise product; or the slab that coordinate 0 selects, in which the
     * last factor's index runs along packed rows, contracted with all the rows. */
    sparse_worker *cp_values, *tucker_values;
};
DECLARE_LOOPS(sparse)
