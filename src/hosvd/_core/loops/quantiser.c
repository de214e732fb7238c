#include "quantiser.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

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

/* Rounds up to RUN values, and returns their squared error. */
INLINE double round_run(const real *restrict in, ptrdiff_t count, double step, double dead_zone, real *restrict out) {
    const real inverse = (real)(1 / step), least = (real)dead_zone;
    real errors[RUN];
    /* The product is stored before it is subtracted from, since a fused operation would count its rounding too. */
    for (ptrdiff_t j = 0; j < count; j++) errors[j] = in[j] * inverse;
    for (ptrdiff_t j = 0; j < count; j++) {
        out[j] = BY_PRECISION(rintf, rint)(BY_PRECISION(fabsf, fabs)(errors[j]) < least ? 0 : errors[j]);
        errors[j] -= out[j];
    }
    return sum_of_squares(errors, count);
}

static double round_row(const void *values, ptrdiff_t length, double step, double dead_zone, void *levels,
                        void *squares, double *total) {
    double error = 0;
    for (ptrdiff_t first = 0; first < length; first += RUN) {
        const ptrdiff_t count = MIN(length - first, RUN);
        real *restrict out = (real *)levels + first, *restrict sums = (real *)squares + first;
        error += round_run((const real *)values + first, count, step, dead_zone, out);
        for (ptrdiff_t j = 0; j < count; j++) sums[j] += out[j] * out[j];
        *total += sum_of_squares(out, count);
    }
    return error;
}

/* The estimate has two terms. One says which levels of each GROUP are not 0: with k of them, that takes GROUP times
 * the binary entropy of k / GROUP. The other is log2(q) + 3.1 - 1.6 / q for each magnitude q > 0 and its sign, which
 * brings the sum within a few percent of the entropy of rounded Gaussian or Laplacian numbers of any variance. */
enum { GROUP = 16, BIT = 256 };
static const float WHICH_BITS[GROUP + 1] = {0,     5.40f, 8.70f, 11.14f, 12.98f, 14.34f, 15.27f, 15.82f, 16,
                                            15.82f, 15.27f, 14.34f, 12.98f, 11.14f, 8.70f, 5.40f, 0};

static double estimate_row(const void *values, ptrdiff_t length, double step, double dead_zone, double *bits) {
    real levels[RUN];
    int32_t costs[RUN]; /* in units of 1 / BIT, above 8 low bits that count the levels which are not 0 */
    double error = 0, which = 0;
    int64_t magnitudes = 0;
    for (ptrdiff_t first = 0; first < length; first += RUN) {
        const ptrdiff_t count = MIN(length - first, RUN);
        error += round_run((const real *)values + first, count, step, dead_zone, levels);
        for (ptrdiff_t j = 0; j < count; j++) {
            const float magnitude = fabsf((float)levels[j]);
            int32_t pattern; /* a float's bits are close to a linear function of its logarithm */
            memcpy(&pattern, &magnitude, sizeof pattern);
            const int32_t cost = (pattern >> 15) - 127 * BIT + (int32_t)(BIT * (3.15f - 1.65f / (magnitude + (pattern == 0))));
            costs[j] = (cost * 256 + 1) & -(pattern != 0);
        }
        for (ptrdiff_t j = count; j % GROUP; j++) costs[j] = 0;
        for (ptrdiff_t start = 0; start < count; start += GROUP) {
            int32_t sum = 0;
            for (int j = 0; j < GROUP; j++) sum += costs[start + j];
            const int size = (int)MIN(count - start, GROUP), nonzero = sum & 255;
            which += size == GROUP ? WHICH_BITS[nonzero] : WHICH_BITS[nonzero * GROUP / size] * size / GROUP;
            magnitudes += sum >> 8;
        }
    }
    *bits = which + (double)magnitudes / BIT;
    return error;
}

DEFINE_LOOPS(quantiser) = {.round_row = round_row, .estimate_row = estimate_row};
