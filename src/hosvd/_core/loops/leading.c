#include "leading.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "simd.h"

#if HOSVD_BITS == 64

#define HEIGHT 4 /* the vectors that share one read of a reflector */
/* These are far below the rounding of entries near 1, and far above underflow. */
#define NEGLIGIBLE_SQUARE 1e-200
#define LEAST_PIVOT 1e-32
#define LEAST_COUPLING 1e-40
#define RESCALED_ROWS 8 /* two rows shrink a pair of minors by at most about LEAST_COUPLING, so these cannot underflow */
/* One pass of Gram-Schmidt leaves a unit vector orthogonal to rounding if it leaves so much of its square. */
#define LEAST_SQUARE_LEFT 0.5

/* These two run on to the end of a vector register, where at least x is zero. */
INLINE double dot(const double *x, const double *y, ptrdiff_t length) {
    vec sum = vzero();
    for (ptrdiff_t j = 0; j < length; j += LANES) sum = vfma(vload(x + j), vload(y + j), sum);
    return vsum(sum);
}

INLINE void add_multiple(double factor, const double *x, double *y, ptrdiff_t length) {
    for (ptrdiff_t j = 0; j < length; j += LANES) vstore(y + j, vfma(vsplat(factor), vload(x + j), vload(y + j)));
}

/* a -= v w^T + w v^T and y += a u, in one pass over the first m rows. A row is kept up to the end of the vector
 * register that holds its diagonal entry, so those blocks are whole, and only the entries before them count twice. */
static void update_and_multiply(double *a, ptrdiff_t m, ptrdiff_t pitch, const double *v, const double *w,
                                const double *u, double *y) {
    for (ptrdiff_t i = 0; i < m; i += 2, a += 2 * pitch) {
        const ptrdiff_t block = i / LANES * LANES;
        vec own_v[2], own_w[2], own_u[2], dots[2];
        UNROLL for (int r = 0; r < 2; r++)
            own_v[r] = vsplat(-v[i + r]), own_w[r] = vsplat(-w[i + r]), own_u[r] = vsplat(u[i + r]), dots[r] = vzero();
        for (ptrdiff_t j = 0;; j += LANES) {
            const vec along_v = vload(v + j), along_w = vload(w + j);
            vec entries[2], sum = vload(y + j);
            UNROLL for (int r = 0; r < 2; r++) {
                entries[r] = vfma(own_v[r], along_w, vfma(own_w[r], along_v, vload(a + r * pitch + j)));
                vstore(a + r * pitch + j, entries[r]);
                sum = vfma(own_u[r], entries[r], sum);
            }
            vstore(y + j, sum);
            if (j == block) break;
            UNROLL for (int r = 0; r < 2; r++) dots[r] = vfma(entries[r], vload(u + j), dots[r]);
        }
        UNROLL for (int r = 0; r < 2; r++) y[pitch + i + r] = vsum(dots[r]);
    }
    add_multiple(1, y + pitch, y, m);
}

/* Set u so that I - u u^T takes the first m entries of x to a multiple of the last, and return that multiple. */
static double make_reflector(const double *x, ptrdiff_t m, double *u) {
    for (ptrdiff_t j = 0; j < m; j++) u[j] = x[j];
    const double square = dot(u, u, m), last = x[m - 1], image = -copysign(sqrt(square), last);
    const double factor = square > NEGLIGIBLE_SQUARE ? 1 / sqrt(square - image * last) : 0;
    u[m - 1] -= image;
    for (ptrdiff_t j = 0; j < m; j++) u[j] *= factor;
    return factor ? image : 0;
}

/* H a H = a - u w^T - w u^T, with w = a u - (u^T a u) u / 2. That update waits for the next product's pass. */
static void tridiagonalize(double *a, ptrdiff_t n, ptrdiff_t pitch, double *reflectors, double *diagonal,
                           double *beside, double *scratch) {
    const double *v = reflectors;
    double *w = scratch, *y = scratch + pitch;
    for (ptrdiff_t m = n - 1;; m--) {
        double *row = a + m * pitch, *u = reflectors + m * pitch;
        add_multiple(-v[m], w, row, m + 1);
        add_multiple(-w[m], v, row, m + 1);
        diagonal[m] = row[m];
        if (!m) return;
        beside[m - 1] = make_reflector(row, m, u);
        for (ptrdiff_t j = 0; j < m; j++) y[j] = 0;
        update_and_multiply(a, m, pitch, v, w, u, y);
        add_multiple(-dot(u, y, m) / 2, u, y, m);
        for (ptrdiff_t j = 0; j < m; j++) w[j] = y[j];
        w[m] = 0, v = u;
    }
}

INLINE uint64_t signs_differ(double x, double y) {
    uint64_t first, second;
    memcpy(&first, &x, sizeof x), memcpy(&second, &y, sizeof y);
    return (first ^ second) >> 63;
}

/* By bisection, in which each value is a lane of its own. The leading minors of T - x change their sign once for each
 * eigenvalue below x (Sturm). They are rescaled after every few rows, which takes far fewer divisions than pivots
 * would. Rows past the last get a diagonal above all x, and so add no change. */
static void eigenvalues(const double *diagonal, const double *beside, ptrdiff_t n, ptrdiff_t first, double *values) {
    const ptrdiff_t count = MIN(VALUE_GROUP, n - first), lanes = CEIL_DIV(count, LANES) * LANES;
    double bound = 0, x[VALUE_GROUP], minor[VALUE_GROUP], before[VALUE_GROUP];
    uint64_t below[VALUE_GROUP];
    for (ptrdiff_t i = 0; i < n; i++)
        bound = MAX(bound, diagonal[i] + (i ? fabs(beside[i - 1]) : 0) + (i + 1 < n ? fabs(beside[i]) : 0));
    for (ptrdiff_t j = 0; j < lanes; j++) x[j] = bound / 2;
    for (double step = bound / 4; step > bound * DBL_EPSILON / 16; step /= 2) {
        for (ptrdiff_t j = 0; j < lanes; j++) minor[j] = 1, before[j] = 0, below[j] = 0;
        for (ptrdiff_t top = 0; top < n; top += RESCALED_ROWS) {
            double own[RESCALED_ROWS], coupling[RESCALED_ROWS];
            for (ptrdiff_t k = 0, i = top; k < RESCALED_ROWS; k++, i++) {
                own[k] = i < n ? diagonal[i] : 2 * bound;
                coupling[k] = (i && i < n ? beside[i - 1] * beside[i - 1] : 0) + LEAST_COUPLING;
            }
            for (ptrdiff_t j = 0; j < lanes; j++) {
                double now = minor[j], last = before[j];
                uint64_t changes = below[j];
                UNROLL for (int k = 0; k < RESCALED_ROWS; k++) {
                    const double next = (own[k] - x[j]) * now - coupling[k] * last;
                    changes += signs_differ(next, now), last = now, now = next;
                }
                const double scale = 1 / (fabs(now) + fabs(last));
                minor[j] = now * scale, before[j] = last * scale, below[j] = changes;
            }
        }
        for (ptrdiff_t j = 0; j < lanes; j++) x[j] += (ptrdiff_t)below[j] < n - first - j ? step : -step;
    }
    memcpy(values + first, x, count * sizeof(double));
}

INLINE double as_pivot(double x) { return fabs(x) < LEAST_PIVOT ? LEAST_PIVOT : x; }

/* T's unit vector for a value, by Fernando's twisted factorisation. T - value is eliminated from the top and from the
 * bottom, and the two meet at the row whose pivot is then the smallest, where the vector is about largest.
 * Returns the step from the value to the vector's Rayleigh quotient. */
static double twisted_vector(const double *diagonal, const double *beside, ptrdiff_t n, double value, double *z,
                           double *down, double *up) {
    double from_top = 0, from_bottom = 0, least = INFINITY;
    for (ptrdiff_t i = 0, j = n - 1; j > 0; i++, j--) {
        down[i] = beside[i] / as_pivot(diagonal[i] - value - from_top), from_top = down[i] * beside[i];
        up[j] = beside[j - 1] / as_pivot(diagonal[j] - value - from_bottom), from_bottom = up[j] * beside[j - 1];
    }
    ptrdiff_t twist = 0;
    for (ptrdiff_t i = 0; i < n; i++) {
        const double above = i ? down[i - 1] * beside[i - 1] : 0, below = i + 1 < n ? up[i + 1] * beside[i] : 0;
        const double pivot = diagonal[i] - value - above - below;
        if (fabs(pivot) < fabs(least)) least = pivot, twist = i;
        z[i] = 0;
    }
    z[twist] = 1;
    /* The vector often dies away. It is cut off before it reaches subnormal numbers, which are slow. */
    for (ptrdiff_t i = twist - 1; i >= 0 && z[i + 1] * z[i + 1] > NEGLIGIBLE_SQUARE; i--) z[i] = -down[i] * z[i + 1];
    for (ptrdiff_t i = twist + 1; i < n && z[i - 1] * z[i - 1] > NEGLIGIBLE_SQUARE; i++) z[i] = -up[i] * z[i - 1];
    const double factor = 1 / sqrt(dot(z, z, n));
    for (ptrdiff_t i = 0; i < n; i++) z[i] *= factor;
    return least * factor * factor;
}

static int is_eigenvector(const double *diagonal, const double *beside, ptrdiff_t n, double value, const double *z,
                          double tolerance) {
    int is_within = 1;
    for (ptrdiff_t i = 0; i < n; i++) {
        const double above = i ? beside[i - 1] * z[i - 1] : 0, below = i + 1 < n ? beside[i] * z[i + 1] : 0;
        is_within &= fabs((diagonal[i] - value) * z[i] + above + below) <= tolerance;
    }
    return is_within;
}

/* z -= (u^T z) u for HEIGHT rows z. */
INLINE void reflect(const double *u, ptrdiff_t length, double *rows, ptrdiff_t pitch) {
    vec overlaps[HEIGHT];
    UNROLL for (int r = 0; r < HEIGHT; r++) overlaps[r] = vzero();
    for (ptrdiff_t j = 0; j < length; j += LANES)
        UNROLL for (int r = 0; r < HEIGHT; r++)
            overlaps[r] = vfma(vload(u + j), vload(rows + r * pitch + j), overlaps[r]);
    UNROLL for (int r = 0; r < HEIGHT; r++) overlaps[r] = vsplat(-vsum(overlaps[r]));
    for (ptrdiff_t j = 0; j < length; j += LANES) {
        const vec along = vload(u + j);
        UNROLL for (int r = 0; r < HEIGHT; r++)
            vstore(rows + r * pitch + j, vfma(overlaps[r], along, vload(rows + r * pitch + j)));
    }
}

/* Two vectors overlap by about a rounding over the gap between their values. So taking that overlap out adds only a
 * rounding to a vector's residual. */
static int eigenvectors(const double *diagonal, const double *beside, const double *reflectors, ptrdiff_t n,
                        ptrdiff_t pitch, const double *values, ptrdiff_t count, double *vectors, double *scratch) {
    for (ptrdiff_t k = 0; k < count; k++) {
        double *z = vectors + k * pitch;
        const double step = twisted_vector(diagonal, beside, n, values[k], z, scratch, scratch + pitch);
        /* The residual is up to sqrt(n) times the value's error, so a value that is off by roundings is refined. */
        if (fabs(step) > DBL_EPSILON * values[0] / 4)
            twisted_vector(diagonal, beside, n, values[k] + step, z, scratch, scratch + pitch);
        for (const double *earlier = vectors; earlier < z; earlier += pitch)
            add_multiple(-dot(earlier, z, n), earlier, z, n);
        const double square = dot(z, z, n), factor = 1 / sqrt(square);
        if (!(square > LEAST_SQUARE_LEFT)) return 0;
        for (ptrdiff_t i = 0; i < n; i++) z[i] *= factor;
        /* Between two tied values the pivots' poles can cancel, and the twist may lead to another value's vector. */
        if (!is_eigenvector(diagonal, beside, n, values[k], z, 8 * n * DBL_EPSILON * values[0])) return 0;
    }
    for (ptrdiff_t k = 0; k < count; k += HEIGHT)
        for (ptrdiff_t m = 1; m < n; m++) reflect(reflectors + m * pitch, m, vectors + k * pitch, pitch);
    return 1;
}

DEFINE_LOOPS(leading) = {.tridiagonalize = tridiagonalize, .eigenvalues = eigenvalues, .eigenvectors = eigenvectors};

#else
DEFINE_LOOPS(leading) = {0};
#endif
