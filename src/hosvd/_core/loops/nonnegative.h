/* Non-negative least squares from the normal equations of several rows at once, one in each lane of the vectors. */
#include "isa.h"

enum { SPARE_ROWS = 12 }; /* of the scratch matrix, beyond a square, or two if each row has its own Gamma */

struct nonnegative_loops {
    ptrdiff_t lanes;

    /* Overwrite up to `lanes` consecutive non-negative `rows` with their solutions. If `own`, each has its own Gamma.
     * `ridge` is the share of the diagonal below which a pivot counts as zero. `scratch` holds a matrix of vectors. */
    void (*solve)(const double *gammas, int own, const double *psi, ptrdiff_t count, ptrdiff_t rank, double ridge,
                  double *rows, double *scratch);
};
DECLARE_LOOPS(nonnegative)
