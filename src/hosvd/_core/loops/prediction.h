/* Predicting each whole number of an array from its neighbours that come earlier in C order. */
#ifndef HOSVD_PREDICTION_H
#define HOSVD_PREDICTION_H

#include <stdint.h>

#include "isa.h"

enum {
    PREDICTION_MAX_AXES = 4,
    PREDICTION_MAX_TAPS = 128,
    PREDICTION_REACH = 3 /* no neighbour is further away along any axis */
};

/* A C-ordered array that is predicted without regard to any other. */
struct prediction_band {
    int32_t *levels;     /* from 0 to `top` */
    int32_t *residuals;  /* from 0 to `top` as well */
    const uint8_t *gaps; /* or NULL. The level in a gap is its prediction, and its residual is 0 */
    ptrdiff_t shape[PREDICTION_MAX_AXES];
    int axes, taps;
    const int8_t *offsets; /* taps x axes: where each neighbour lies */
    /* 2^axes x taps, in units of 2^-shift. Bit a of the row's number says that the entry is the first along axis a. */
    const int32_t *weights;
    int shift;
    int32_t top;
};

/* Both return 0, or -1 if memory runs out. */
struct prediction_loops {
    int (*to_residuals)(const struct prediction_band *band); /* also writes the levels in the gaps */
    int (*to_levels)(const struct prediction_band *band);    /* `levels` and `residuals` may be one array */
};
DECLARE_LOOPS(prediction)

#endif
