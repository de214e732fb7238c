/* The real normal equations of several rows at once, one in each lane of the vectors. */
#include "isa.h"

enum { SPARE_ROWS = 6 }; /* of the scratch matrix, which is otherwise square */

struct normal_loops {
    ptrdiff_t lanes;

    /* Overwrite up to `lanes` consecutive rows of Psi with their solutions. Each has its own Gamma, to which are added
     * the `shared` matrix and, unless NULL, its own `diagonals`. A row is left as it was if one of its pivots falls to
     * `least` of its diagonal entry, and then its bit is set in the result. `scratch` holds a matrix of vectors. */
    unsigned (*solve)(const double *gammas, const double *shared, const double *diagonals, ptrdiff_t count,
                      ptrdiff_t rank, double least, double *rows, double *scratch);
};
DECLARE_LOOPS(normal)
