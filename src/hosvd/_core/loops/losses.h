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
    ptrdiff_t stride;        /* of the terms of LOSS_GIVEN */
};

struct losses_loops {
    void (*evaluate)(int kind, ptrdiff_t count, const double *x, const double *m, double *terms, ptrdiff_t stride);

    /* From the data x, the model m, the weights w and any `given` terms, `out` gets three rows of LOSS_RUN: the working
     * values, their weights and the weighted squared errors. `sums` gains the loss; the squared distance from the
     * working values, in the units of the loss; and the squared error. */
    void (*linearise)(const struct linearisation *job, ptrdiff_t count, const double *x, const double *m,
                      const double *w, const double *given, double *out, double *sums);
};
DECLARE_LOOPS(losses)
