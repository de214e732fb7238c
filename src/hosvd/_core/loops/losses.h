/* The built-in losses entry by entry, and the weighted squared error that stands in for any loss near a model.
 *
 * These loops exist in double precision only. `terms` always has three rows, `stride` numbers apart: the values, the
 * gradients and the curvatures.
 */
#include "isa.h"

enum { LOSS_SQUARES, LOSS_HUBER, LOSS_POISSON, LOSS_BERNOULLI, LOSS_GAMMA, LOSS_GIVEN };
enum { LOSS_RUN = 256 }; /* the most entries in a run, so that its work arrays stay in the cache */

/* The bits of a positive double rise with it, and its leading ones name one of four bins to each doubling. The bins span
 * 2^-384 to 2^128, far beyond the squared errors that matter in data of norm 1. The two at the ends take the rest. */
enum { DROPPED_BITS = 50, FIRST_BIN = 4 * (1023 - 384), HISTOGRAM_BINS = 4 * 512 };

struct scaled_loss {
    int kind;
    int additive;           /* whether the loss gets the residual times the root of its weight, and a model of 0 */
    int has_weights;        /* other than 0 and 1 */
    double unit;            /* by which data and model are divided for the loss */
    double usual_curvature; /* the curvature that leaves a weight as it is */
    double scale;           /* The data is this times x. */
    ptrdiff_t stride;       /* of the terms of LOSS_GIVEN */
};

struct loss_run { /* of the data x, the model m, the weights w, and the terms of LOSS_GIVEN */
    ptrdiff_t count;
    const double *x, *m, *w, *given;
};

struct losses_loops {
    void (*evaluate)(int kind, ptrdiff_t count, const double *x, const double *m, double *terms, ptrdiff_t stride);

    /* The working values, on the scale of x, and their weights. */
    void (*linearise)(const struct scaled_loss *loss, const struct loss_run *run, double *values, double *weights);

    /* `sums` gains the loss; the squared distance from the working values, in the units of the loss; and the squared
     * error, which for a built-in loss is that of the data's mean. Any `bins` of the squared errors have two numbers
     * each: one counts the entries, and one sums the model's sizes. */
    void (*measure)(const struct scaled_loss *loss, const struct loss_run *run, double *sums, double *bins);
};
DECLARE_LOOPS(losses)
