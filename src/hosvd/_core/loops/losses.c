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

/* The C library's logarithm and exponential would keep the loops from being vectorised. Each series is summed in two
 * halves, which need not wait for each other.
 *
 * x = 2^e f with f between the roots of 1/2 and 2, and log f = 2 artanh(s) for s = (f - 1) / (f + 1). */
INLINE double logarithm(double x) {
    const uint64_t root_of_half = 0x3fe6a09e667f3bcdu, shifted = bits_of(x) + (bits_of(1) - root_of_half);
    const double e = from_bits(bits_of(TWO_52) | shifted >> 52) - (TWO_52 + 1023);
    const double f = from_bits((shifted & 0xfffffffffffffu) + root_of_half), s = (f - 1) / (f + 1);
    const double square = s * s, fourth = square * square;
    double even = 0, odd = 0;
    UNROLL for (int k = 21; k > 0; k -= 4) even = even * fourth + 2.0 / k, odd = odd * fourth + 2.0 / (k + 2);
    return e * LN2 + s * (even + square * odd);
}

/* exp(-x) for x >= 0, as 2^k exp(r). Adding 1.5 * 2^52 rounds to a whole number, and leaves that in the low bits. */
INLINE double decay(double x) {
    const double exponent = -MIN(x, 700), rounded = exponent * (1 / LN2) + 1.5 * TWO_52;
    const double r = exponent - (rounded - 1.5 * TWO_52) * LN2;
    double even = 0, odd = 0, factorial = 6227020800.0; /* of 13 */
    UNROLL for (int k = 13; k > 0; k -= 2) {
        odd = odd * (r * r) + 1 / factorial, even = even * (r * r) + k / factorial;
        factorial /= k * MAX(k - 1, 1);
    }
    return from_bits(bits_of(even + r * odd) + (bits_of(rounded) << 52));
}

/* The `step` is Newton's, from the working value to the model, and promises the `gain`. `miss` is the mean that the
 * model stands for, less the data. */
struct terms {
    double value, gradient, curvature, step, miss, gain;
};

INLINE struct terms with_step(double value, double gradient, double curvature, double miss) {
    const struct terms found = {value, gradient, curvature, gradient / MAX(curvature, TINY), miss};
    return found;
}

/* `kind` is a constant wherever this is called, so each loop holds only the formulas that it needs. */
INLINE struct terms terms_of(int kind, double x, double m) {
    const double miss = m - x;
    if (kind == LOSS_HUBER) { /* The curvature is that of the parabola that touches the loss from above. */
        const double size = fabs(miss), inside = MIN(size, THRESHOLD), kept = MIN(size, REJECTION);
        const double inverse = 1 / MAX(size, THRESHOLD), fall = size > REJECTION ? REJECTION * inverse : 1;
        const double curvature = size > THRESHOLD ? 2 * THRESHOLD * inverse * fall * fall : 2;
        const double value = inside * (2 * kept - inside) + 2 * THRESHOLD * REJECTION * (1 - fall);
        const struct terms found = {value, curvature * miss, curvature, miss, miss};
        return found;
    }
    if (kind == LOSS_POISSON) { /* The larger of the expected curvature and the true one. A zero gets a little. */
        const double rate = MAX(m, LEAST_RATIO * x + TINY), ratio = x / rate;
        return with_step(2 * (x * logarithm(MAX(ratio, TINY)) - x + rate), 2 * (1 - ratio),
                         2 * MAX(ratio, 1) / MAX(rate, x > 0 ? 0.0 : 1.0), miss);
    }
    if (kind == LOSS_BERNOULLI) {
        const double odds = decay(fabs(m)), rarer = odds / (1 + odds), excess = m > 0 ? 1 - x - rarer : rarer - x;
        return with_step(2 * (MAX(m, 0) - x * m + logarithm(1 + odds)), 2 * excess,
                         2 * MAX(MAX(rarer * (1 - rarer), LEAST_CHANCE), fabs(excess) / LONGEST_STEP), excess);
    }
    if (kind == LOSS_GAMMA) { /* The expected curvature, raised where the model is low, so a step at most doubles it. */
        const double inverse = 1 / MAX(m, LEAST_RATIO * x + TINY), ratio = x * inverse;
        return with_step(2 * (ratio - 1 - logarithm(MAX(ratio, TINY))), 2 * (1 - ratio) * inverse,
                         2 * MAX(ratio, 1) * inverse * inverse, miss);
    }
    const struct terms found = {miss * miss, 2 * miss, 2, miss, miss};
    return found;
}

#define FOR_KIND(kind, loop, ...)                                 \
    switch (kind) {                                               \
    case LOSS_SQUARES: loop(LOSS_SQUARES, __VA_ARGS__); break;     \
    case LOSS_HUBER: loop(LOSS_HUBER, __VA_ARGS__); break;         \
    case LOSS_POISSON: loop(LOSS_POISSON, __VA_ARGS__); break;     \
    case LOSS_BERNOULLI: loop(LOSS_BERNOULLI, __VA_ARGS__); break; \
    case LOSS_GAMMA: loop(LOSS_GAMMA, __VA_ARGS__); break;         \
    default: loop(LOSS_GIVEN, __VA_ARGS__);                        \
    }

INLINE void evaluate_kind(int kind, ptrdiff_t count, const double *restrict x, const double *restrict m,
                          double *restrict value, double *restrict gradient, double *restrict curvature) {
    for (ptrdiff_t i = 0; i < count; i++) {
        const struct terms found = terms_of(kind, x[i], m[i]);
        value[i] = found.value, gradient[i] = found.gradient, curvature[i] = found.curvature;
    }
}

static void evaluate(int kind, ptrdiff_t count, const double *x, const double *m, double *terms, ptrdiff_t stride) {
    FOR_KIND(kind, evaluate_kind, count, x, m, terms, terms + stride, terms + 2 * stride)
}

/* What an entry's residual is multiplied by for an additive loss, and otherwise 1. */
INLINE void roots_of(const struct scaled_loss *loss, const struct loss_run *run, double *restrict roots) {
    const double *restrict w = run->w;
    if (loss->additive && loss->has_weights)
        for (ptrdiff_t i = 0; i < run->count; i++) roots[i] = sqrt(w[i]);
    else
        for (ptrdiff_t i = 0; i < run->count; i++) roots[i] = 1;
}

/* An entry's terms in the units of the loss, but for the step and the miss, which are in those of the model. */
INLINE struct terms scaled_terms(int kind, struct scaled_loss loss, struct loss_run run, ptrdiff_t i, double root) {
    const double x = loss.scale * run.x[i], m = run.m[i], per_unit = 1 / loss.unit;
    struct terms found;
    if (kind == LOSS_GIVEN) {
        found = with_step(run.given[i], run.given[loss.stride + i], run.given[2 * loss.stride + i], m - x);
        found.gain = found.gradient * found.step / 2, found.step *= loss.unit / MAX(root, TINY);
    } else if (kind == LOSS_SQUARES || kind == LOSS_HUBER) {
        found = terms_of(kind, (x - m) * root * per_unit, 0);
        found.gain = found.gradient * found.step / 2, found.step = found.miss = m - x;
    } else {
        found = terms_of(kind, x * per_unit, m * per_unit);
        found.gain = found.gradient * found.step / 2, found.step *= loss.unit, found.miss *= loss.unit;
    }
    return found;
}

/* Near m the loss is a constant plus half its curvature times (z - m)^2, where the working value z is Newton's step.
 * A gap gives zeros, whatever the loss makes of its value. */
INLINE void linearise_kind(int kind, struct scaled_loss loss, struct loss_run run, const double *restrict roots,
                           double *restrict values, double *restrict weights) {
    const double per_scale = 1 / loss.scale, per_usual = 1 / loss.usual_curvature;
    for (ptrdiff_t i = 0; i < run.count; i++) {
        const struct terms found = scaled_terms(kind, loss, run, i, roots[i]);
        const double value = (run.m[i] - found.step) * per_scale, w = run.w[i];
        const double weight = w * MAX(found.curvature, TINY) * per_usual;
        values[i] = w > 0 ? value : 0, weights[i] = w > 0 ? weight : 0;
    }
}

static void linearise(const struct scaled_loss *loss, const struct loss_run *run, double *values, double *weights) {
    double roots[LOSS_RUN];
    roots_of(loss, run, roots);
    FOR_KIND(loss->kind, linearise_kind, *loss, *run, roots, values, weights)
}

INLINE void measure_kind(int kind, struct scaled_loss loss, struct loss_run run, const double *restrict roots,
                         double *restrict losses, double *restrict distances, double *restrict squares) {
    const double additive = loss.additive; /* Its residuals have their weights in them already. */
    for (ptrdiff_t i = 0; i < run.count; i++) {
        const struct terms found = scaled_terms(kind, loss, run, i, roots[i]);
        const double w = run.w[i], count = additive > 0 ? 1 : w;
        const double value = count * found.value, distance = count * found.gain;
        const double square = w * found.miss * found.miss;
        losses[i] = w > 0 ? value : 0, distances[i] = w > 0 ? distance : 0, squares[i] = w > 0 ? square : 0;
    }
}

INLINE void count_in_bins(struct loss_run run, const double *restrict squares, double *restrict bins) {
    const double least = from_bits((uint64_t)FIRST_BIN << DROPPED_BITS);
    const double most = from_bits((uint64_t)(FIRST_BIN + HISTOGRAM_BINS - 1) << DROPPED_BITS);
    uint64_t places[LOSS_RUN];
    double pairs[2 * LOSS_RUN];
    for (ptrdiff_t i = 0; i < run.count; i++) {
        const double below = MIN(squares[i], most), size = fabs(run.m[i]);
        places[i] = 2 * ((bits_of(MAX(below, least)) >> DROPPED_BITS) - FIRST_BIN);
        pairs[2 * i] = run.w[i] > 0 ? 1 : 0, pairs[2 * i + 1] = run.w[i] > 0 ? size : 0;
    }
    for (ptrdiff_t i = 0; i < run.count; i++) {
        double *bin = bins + places[i];
        const double count = bin[0] + pairs[2 * i], size = bin[1] + pairs[2 * i + 1];
        bin[0] = count, bin[1] = size;
    }
}

static void measure(const struct scaled_loss *loss, const struct loss_run *run, double *sums, double *bins) {
    double roots[LOSS_RUN], terms[3][LOSS_RUN];
    roots_of(loss, run, roots);
    FOR_KIND(loss->kind, measure_kind, *loss, *run, roots, terms[0], terms[1], terms[2])
    if (bins) count_in_bins(*run, terms[2], bins);
    for (ptrdiff_t i = run->count; i % LANES; i++) terms[0][i] = terms[1][i] = terms[2][i] = 0;
    vec totals[3] = {vzero(), vzero(), vzero()};
    for (ptrdiff_t i = 0; i < run->count; i += LANES)
        UNROLL for (int k = 0; k < 3; k++) totals[k] = vadd(totals[k], vload(terms[k] + i));
    UNROLL for (int k = 0; k < 3; k++) sums[k] += vsum(totals[k]);
}

DEFINE_LOOPS(losses) = {.evaluate = evaluate, .linearise = linearise, .measure = measure};

#else
DEFINE_LOOPS(losses) = {0};
#endif
