#include "losses.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "simd.h"

#if HOSVD_BITS == 64

/* No comparison here needs to raise a flag, and GCC vectorises a loop with choices in it only when told so. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-trapping-math")
#endif

/* Huber's threshold in standard deviations, which keeps 95% of the efficiency of least squares on Gaussian noise. */
#define THRESHOLD 1.345
/* Beyond so many standard deviations, an outlier's pull falls with the square of its size, so its loss is bounded. */
#define REJECTION 8.0
#define LEAST_RATIO 1e-9 /* of a positive model to its data; a smaller model counts as this */
#define LONGEST_STEP 4.0 /* in log-odds, since Newton's step from a confident mistake is far too long */
/* Log-odds stop growing where their probability rounds to 1, and before their weight underflows in single precision. */
#define LEAST_CHANCE 1e-17
#define TINY 1e-300
#define TWO_52 4503599627370496.0
#define LN2 0.6931471805599453

static inline uint64_t bits_of(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline double from_bits(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* The C library's logarithm and exponential would keep the loops from being vectorised.
 *
 * x = 2^e f with f between the roots of 1/2 and 2, and log f = 2 artanh(s) for s = (f - 1) / (f + 1). */
INLINE double logarithm(double x) {
    const uint64_t root_of_half = 0x3fe6a09e667f3bcdu, shifted = bits_of(x) + (bits_of(1) - root_of_half);
    const double e = from_bits(bits_of(TWO_52) | shifted >> 52) - (TWO_52 + 1023);
    const double f = from_bits((shifted & 0xfffffffffffffu) + root_of_half), s = (f - 1) / (f + 1);
    double series = 0;
    UNROLL for (int k = 21; k > 0; k -= 2) series = series * (s * s) + 2.0 / k;
    return e * LN2 + s * series;
}

/* exp(-x) for x >= 0, as 2^k exp(r). Adding 1.5 * 2^52 rounds to a whole number, and leaves that in the low bits. */
INLINE double decay(double x) {
    const double exponent = -MIN(x, 700), rounded = exponent * (1 / LN2) + 1.5 * TWO_52;
    const double r = exponent - (rounded - 1.5 * TWO_52) * LN2;
    double series = 1;
    UNROLL for (int k = 13; k > 0; k--) series = 1 + series * r * (1.0 / k);
    return from_bits(bits_of(series) + (bits_of(rounded) << 52));
}

static void evaluate(int kind, ptrdiff_t count, const double *restrict x, const double *restrict m, double *terms,
                     ptrdiff_t stride) {
    double *restrict value = terms, *restrict gradient = terms + stride, *restrict curvature = terms + 2 * stride;
    switch (kind) {
    case LOSS_SQUARES:
        for (ptrdiff_t i = 0; i < count; i++)
            value[i] = (m[i] - x[i]) * (m[i] - x[i]), gradient[i] = 2 * (m[i] - x[i]), curvature[i] = 2;
        break;
    case LOSS_HUBER: /* The curvature is that of the parabola that touches the loss from above. */
        for (ptrdiff_t i = 0; i < count; i++) {
            const double size = fabs(m[i] - x[i]), inside = MIN(size, THRESHOLD), kept = MIN(size, REJECTION);
            const double fall = REJECTION / MAX(size, REJECTION);
            value[i] = inside * (2 * kept - inside) + 2 * THRESHOLD * REJECTION * (1 - fall);
            curvature[i] = 2 * THRESHOLD / MAX(size, THRESHOLD) * fall * fall;
            gradient[i] = curvature[i] * (m[i] - x[i]);
        }
        break;
    case LOSS_POISSON: /* The larger of the expected curvature and the true one. A zero has none, and gets a little. */
        for (ptrdiff_t i = 0; i < count; i++) {
            const double rate = MAX(m[i], LEAST_RATIO * x[i] + TINY), ratio = x[i] / rate;
            value[i] = 2 * (x[i] * logarithm(MAX(ratio, TINY)) - x[i] + rate);
            gradient[i] = 2 * (1 - ratio);
            curvature[i] = 2 * MAX(ratio, 1) / MAX(rate, x[i] > 0 ? 0.0 : 1.0);
        }
        break;
    case LOSS_BERNOULLI:
        for (ptrdiff_t i = 0; i < count; i++) {
            const double odds = decay(fabs(m[i])), rarer = odds / (1 + odds);
            const double miss = m[i] > 0 ? 1 - x[i] - rarer : rarer - x[i];
            value[i] = 2 * (MAX(m[i], 0) - x[i] * m[i] + logarithm(1 + odds));
            gradient[i] = 2 * miss;
            curvature[i] = 2 * MAX(MAX(rarer * (1 - rarer), LEAST_CHANCE), fabs(miss) / LONGEST_STEP);
        }
        break;
    case LOSS_GAMMA: /* The expected curvature, raised where the model is too low, so that a step at most doubles it. */
        for (ptrdiff_t i = 0; i < count; i++) {
            const double inverse = 1 / MAX(m[i], LEAST_RATIO * x[i] + TINY), ratio = x[i] * inverse;
            value[i] = 2 * (ratio - 1 - logarithm(MAX(ratio, TINY)));
            gradient[i] = 2 * (1 - ratio) * inverse;
            curvature[i] = 2 * MAX(ratio, 1) * inverse * inverse;
        }
    }
}

/* Near m the loss is a constant plus half its curvature times (z - m)^2, where the working value z is Newton's step. */
static void linearise(const struct linearisation *job, ptrdiff_t count, const double *restrict x,
                      const double *restrict m, const double *restrict w, const double *given, double *out,
                      double *sums) {
    double *restrict units = out, *restrict counts = out + LOSS_RUN, *restrict squares = out + 2 * LOSS_RUN;
    const double unit = job->unit, per_unit = 1 / unit, per_usual = 1 / job->usual_curvature;
    double data[LOSS_RUN], model[LOSS_RUN], own[3 * LOSS_RUN];
    if (job->additive)
        for (ptrdiff_t i = 0; i < count; i++) {
            const double root = sqrt(w[i]);
            data[i] = (x[i] - m[i]) * root * per_unit, model[i] = 0, units[i] = unit / MAX(root, TINY), counts[i] = 1;
        }
    else
        for (ptrdiff_t i = 0; i < count; i++)
            data[i] = x[i] * per_unit, model[i] = m[i] * per_unit, units[i] = unit, counts[i] = w[i];
    const int is_given = job->kind == LOSS_GIVEN;
    if (!is_given) evaluate(job->kind, count, data, model, own, LOSS_RUN);
    const double *restrict terms = is_given ? given : own;
    const ptrdiff_t stride = is_given ? job->stride : LOSS_RUN;
    for (ptrdiff_t i = 0; i < count; i++) { /* A gap gives zeros, whatever the loss makes of its value. */
        const double gradient = terms[stride + i], curvature = MAX(terms[2 * stride + i], TINY);
        const double step = gradient / curvature, value = m[i] - step * units[i], weight = w[i] * curvature * per_usual;
        const double loss = counts[i] * terms[i], distance = counts[i] * gradient * step / 2;
        const int seen = w[i] > 0;
        units[i] = seen ? value : 0, counts[i] = seen ? weight : 0;
        data[i] = seen ? loss : 0, model[i] = seen ? distance : 0;
    }
    for (ptrdiff_t i = 0; i < count; i++) squares[i] = w[i] * (x[i] - m[i]) * (x[i] - m[i]);
    for (ptrdiff_t i = count; i % LANES; i++) data[i] = model[i] = squares[i] = 0;
    vec losses = vzero(), distances = vzero(), errors = vzero();
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        losses = vadd(losses, vload(data + i)), distances = vadd(distances, vload(model + i));
        errors = vadd(errors, vload(squares + i));
    }
    sums[0] += vsum(losses), sums[1] += vsum(distances), sums[2] += vsum(errors);
}

DEFINE_LOOPS(losses) = {.evaluate = evaluate, .linearise = linearise};

#else
DEFINE_LOOPS(losses) = {0};
#endif
