/* The built-in losses entry by entry, and the weighted squared error that stands in for any loss near a model.
 *
 * These loops exist in double precision only. `terms` always has three rows, `stride` numbers apart: the values, the
 * gradients and the curvatures.
 */
#include "isa.h"

enum { LOSS_SQUARES, LOSS_HUBER, LOSS_POISSON, LOSS_BERNOULLI, LOSS_GAMMA, LOSS_GIVEN };
enum { LOSS_RUN = 256 }; /* the most entries in a call of `linearise`, so that its work arrays stay in the cache */

struct linearisation {
    int kind;
    int additive;            /* whether the loss gets the residual times the root of its weight, and a model of 0 */
    double unit;             /* by which data and model are divided for the loss */
    double usual_curvature;  /* the curvature that leaves a weight as it is */
    const double *x, *m, *w; /* the data, the model and the weights */
    const double *terms;     /* those of LOSS_GIVEN */
    ptrdiff_t stride;
    double *working_values, *working_weights, *squared_errors;
};

struct losses_loops {
    void (*evaluate)(int kind, ptrdiff_t count, const double *x, const double *m, double *terms, ptrdiff_t stride);

    /* Fills the job's three outputs for `count` entries from `first` on. Adds their loss to sums[0], and their squared
     * distance from the working values, in the units of the loss, to sums[1]. */
    void (*linearise)(const struct linearisation *job, ptrdiff_t first, ptrdiff_t count, double *sums);
};
DECLARE_LOOPS(losses)
