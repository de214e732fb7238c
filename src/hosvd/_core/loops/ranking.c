#include "ranking.h"
#include "simd.h"

#if HOSVD_BITS == 32

#define TILE 4
#define CACHE_LINE_REALS 16

static void dots(const real *query, const real *table, ptrdiff_t width, const int *rows, ptrdiff_t count,
                 real *out) {
    for (ptrdiff_t first = 0; first < count; first += TILE) {
        const real *row[TILE];
        vec sums[TILE];
        UNROLL for (int j = 0; j < TILE; j++) {
            row[j] = table + rows[first + j < count ? first + j : first] * width;
            sums[j] = vzero();
        }
        ptrdiff_t k = 0;
        for (; k + LANES <= width; k += LANES) {
            const vec q = vload(query + k);
            UNROLL for (int j = 0; j < TILE; j++) sums[j] = vfma(q, vload(row[j] + k), sums[j]);
        }
        UNROLL for (int j = 0; j < TILE; j++) {
            real sum = vsum(sums[j]);
            for (ptrdiff_t rest = k; rest < width; rest++) sum += query[rest] * row[j][rest];
            if (first + j < count) out[first + j] = sum;
        }
    }
}

static void descend(const real *query, real *table, ptrdiff_t width, const int *rows, ptrdiff_t count,
                    const real *errors, const real *decays, const real *steps, real *gradient) {
    for (ptrdiff_t j = 0; j < count; j++) {
        real *row = table + rows[j] * width;
        const vec error = vsplat(errors[j]), decay = vsplat(decays[j]), step = vsplat(steps[j]);
        ptrdiff_t k = 0;
        for (; k + LANES <= width; k += LANES) {
            const vec t = vload(row + k);
            vstore(gradient + k, vfma(error, t, vload(gradient + k)));
            vstore(row + k, vfma(decay, t, vmul(step, vload(query + k))));
        }
        for (; k < width; k++) {
            gradient[k] += errors[j] * row[k];
            row[k] = decays[j] * row[k] + steps[j] * query[k];
        }
    }
}

static void fetch(const real *row, ptrdiff_t width) {
    for (ptrdiff_t k = 0; k < width; k += CACHE_LINE_REALS) prefetch(row + k);
}

DEFINE_LOOPS(ranking) = {.dots = dots, .descend = descend, .fetch = fetch};

#else /* Stochastic gradients gain nothing from double precision. */
DEFINE_LOOPS(ranking) = {0};
#endif
