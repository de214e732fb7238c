/* Sums over the observed entries of one slice, of the rows of a Khatri-Rao product that they select.
 *
 * These loops exist in double precision only. A packed row has planes of `width` numbers, padded with zeros: the
 * real parts, then the imaginary parts if there are any, then the variances if there are any. `width` is a whole
 * number of vectors, and of fours.
 */
#include <stdint.h>

#include "isa.h"

enum { MAX_OTHER_MODES = 64, ENTRY_BATCH = 64 };

struct observed_job {
    const int32_t *coords; /* `order` for each entry */
    const double *records; /* for each entry, its value times the root of its weight, then that root if weighted */
    ptrdiff_t order, parts, weighted, uncertain, rank, width, factor_count;
    const double *factors[MAX_OTHER_MODES];
    ptrdiff_t columns[MAX_OTHER_MODES]; /* which coordinate selects each factor's row */
};

struct observed_loops {
    ptrdiff_t lanes;

    /* With k the entrywise product of an entry's rows and w its weight: gram = the sum of w k^T conj(k),
     * rhs = the sum of w x conj(k), and variance = the sum of w Var(k), over entries start:stop.
     * With n = parts * width, `scratch` holds (ENTRY_BATCH + n + 1) n numbers. */
    void (*normal_equations)(const struct observed_job *job, ptrdiff_t start, ptrdiff_t stop, double *scratch,
                             double *gram, double *rhs, double *variance);
};
DECLARE_LOOPS(observed)
