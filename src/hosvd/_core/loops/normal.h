/* The real normal equations of several rows at once, one in each lane of the vectors. */
#include "isa.h"

enum { SPARE_ROWS = 6 }; /* of a scratch matrix, beyond the rank */

struct normal_loops {
    ptrdiff_t lanes;

    /* Overwrite up to `lanes` consecutive rows of Psi with their solutions. Each has its own Gamma, to which its
     * `diagonals` are added unless those are NULL. A row is left as it was if one of its pivots falls to `least` of its
     * diagonal entry, and then its bit is set in the result. `scratch` holds (rank + SPARE_ROWS) * rank vectors. */
    unsigned (*solve)(const double *gammas, const double *diagonals, ptrdiff_t count, ptrdiff_t rank, double least,
                      double *rows, double *scratch);
};
DECLARE_LOOPS(normal)
