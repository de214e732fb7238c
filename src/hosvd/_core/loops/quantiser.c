#include "quantiser.h"

#include <math.h>

#include "simd.h"

#define RUN 512 /* values that are rounded, and then summed from the first-level cache */

static double sum_of_squares(const real *values, ptrdiff_t length) {
    vec sums = vzero();
    ptrdiff_t j = 0;
    for (; j + LANES <= length; j += LANES) sums = vfma(vload(values + j), vload(values + j), sums);
    double sum = vsum(sums);
    for (; j < length; j++) sum += values[j] * values[j];
    return sum;
}

static double round_row(const void *values, ptrdiff_t length, double step, double dead_zone, void *levels,
                        void *squares, double *total) {
    const real inverse = (real)(1 / step), least = (real)dead_zone;
    real errors[RUN], unwanted[RUN];
    double error = 0;
    for (ptrdiff_t first = 0; first < length; first += RUN) {
        const ptrdiff_t count = length - first < RUN ? length - first : RUN;
        const real *restrict in = (const real *)values + first;
        real *restrict out = levels ? (real *)levels + first : unwanted;
        /* The product is stored before it is subtracted from, since a fused operation would count its rounding too. */
        for (ptrdiff_t j = 0; j < count; j++) errors[j] = in[j] * inverse;
        for (ptrdiff_t j = 0; j < count; j++) {
            out[j] = BY_PRECISION(rintf, rint)(BY_PRECISION(fabsf, fabs)(errors[j]) < least ? 0 : errors[j]);
            errors[j] -= out[j];
        }
        error += sum_of_squares(errors, count);
        if (!levels) continue;
        real *restrict sums = (real *)squares + first;
        for (ptrdiff_t j = 0; j < count; j++) sums[j] += out[j] * out[j];
        *total += sum_of_squares(out, count);
    }
    return error;
}

DEFINE_LOOPS(quantiser) = {.round_row = round_row};
