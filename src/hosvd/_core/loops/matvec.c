#include "matvec.h"

#include "simd.h"

/* The rows that share one pass over the vectors. A complex row takes twice the registers. */
#define HEIGHT(parts) ((parts) == 2 && REGISTERS == 16 ? 2 : 4)

enum { DOTS = 1, COMBINE = 2 };

/* (-value, value, -value, ...): i value z is this times vswap(z). */
INLINE vec alternating(real value) {
    static const real signs[16] = {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1};
    return vmul(vload(signs), vsplat(value));
}

/* sum += a b, or conj(a) b if `sign` is -1. */
INLINE void add_product(const int parts, const int sign, const real *a, const real *b, real *sum) {
    sum[0] += a[0] * b[0];
    if (parts == 2) {
        sum[0] -= sign * a[1] * b[1];
        sum[1] += a[0] * b[1] + sign * a[1] * b[0];
    }
}

/* One read of a few rows, from real `start` to real `stop`, for either job or both:
 * DOTS sets dots[i] = x^H rows[i], and COMBINE adds weights[i] rows[i] to y. */
INLINE void tile(const int jobs, const int parts, const int height, const real *rows, ptrdiff_t pitch,
                 ptrdiff_t start, ptrdiff_t stop, const real *x, real *restrict dots, const real *weights,
                 real *restrict y) {
    vec straight[4], crossed[4], weight_re[4], weight_im[4];
    UNROLL for (int i = 0; i < height; i++) {
        straight[i] = crossed[i] = vzero();
        weight_re[i] = jobs & COMBINE ? vsplat(weights[i * parts]) : vzero();
        weight_im[i] = jobs & COMBINE && parts == 2 ? alternating(weights[2 * i + 1]) : vzero();
    }
    ptrdiff_t p = start;
    for (; p + LANES <= stop; p += LANES) {
        const vec along = jobs & DOTS ? vload(x + p) : vzero();
        vec sum = jobs & COMBINE ? vload(y + p) : vzero();
        UNROLL for (int i = 0; i < height; i++) {
            const vec entries = vload(rows + i * pitch + p);
            if (jobs & DOTS) straight[i] = vfma(entries, along, straight[i]);
            if (jobs & DOTS && parts == 2) crossed[i] = vfma(entries, vswap(along), crossed[i]);
            if (jobs & COMBINE) sum = vfma(weight_re[i], entries, sum);
            if (jobs & COMBINE && parts == 2) sum = vfma(weight_im[i], vswap(entries), sum);
        }
        if (jobs & COMBINE) vstore(y + p, sum);
    }
    UNROLL for (int i = 0; i < height; i++) {
        if (jobs & DOTS) dots[i * parts] = vsum(straight[i]);
        if (jobs & DOTS && parts == 2) dots[2 * i + 1] = vsum(vmul(alternating(1), crossed[i]));
    }
    UNROLL for (int tail = 0; tail < LANES - parts; tail += parts) {
        if (p + tail >= stop) break;
        UNROLL for (int i = 0; i < height; i++) {
            const real *entry = rows + i * pitch + p + tail;
            if (jobs & DOTS) add_product(parts, -1, x + p + tail, entry, dots + i * parts);
            if (jobs & COMBINE) add_product(parts, 1, weights + i * parts, entry, y + p + tail);
        }
    }
}

/* The three products, each for the `height` rows from row `first` on. `pitch` and `length` count reals. */

INLINE void dots_rows(const int parts, const int height, const real *rows, ptrdiff_t pitch, ptrdiff_t first,
                      ptrdiff_t length, const real *x, real *out) {
    real dots[8];
    tile(DOTS, parts, height, rows + first * pitch, pitch, 0, length, x, dots, NULL, NULL);
    UNROLL for (int i = 0; i < height * parts; i++) out[first * parts + i] += dots[i];
}

INLINE void combine_rows(const int parts, const int height, const real *rows, ptrdiff_t pitch, ptrdiff_t first,
                         ptrdiff_t length, const real *weights, real *y) {
    tile(COMBINE, parts, height, rows + first * pitch, pitch, 0, length, NULL, NULL, weights + first * parts, y);
}

INLINE void hermitian_rows(const int parts, const int height, const real *rows, ptrdiff_t pitch, ptrdiff_t first,
                           ptrdiff_t length, const real *x, real *y) {
    const ptrdiff_t corner = first * parts;
    real dots[8];
    rows += first * pitch + corner, x += corner, y += corner;
    tile(DOTS | COMBINE, parts, height, rows, pitch, height * parts, length - corner, x, dots, x, y);
    /* What is left is the small triangle on the diagonal. The diagonal itself is real. */
    UNROLL for (int j = 0; j < height; j++) {
        const real *row = rows + j * pitch;
        UNROLL for (int i = j + 1; i < height; i++) {
            add_product(parts, -1, x + i * parts, row + i * parts, dots + j * parts);
            add_product(parts, 1, x + j * parts, row + i * parts, y + i * parts);
        }
        y[j * parts] += dots[j * parts] + row[j * parts] * x[j * parts];
        if (parts == 2) y[2 * j + 1] += row[2 * j] * x[2 * j + 1] - dots[2 * j + 1];
    }
}

/* Defines NAME from NAME_rows, which is compiled for real and complex rows, in whole tiles and one by one. */
#define OVER_ROWS(name)                                                                                       \
    static void name(const void *rows, ptrdiff_t pitch, ptrdiff_t count, ptrdiff_t length, ptrdiff_t parts,   \
                     const void *in, void *out) {                                                             \
        ptrdiff_t i = 0;                                                                                      \
        if (parts == 1) {                                                                                     \
            for (; i + HEIGHT(1) <= count; i += HEIGHT(1)) name##_rows(1, HEIGHT(1), rows, pitch, i, length, in, out); \
            for (; i < count; i++) name##_rows(1, 1, rows, pitch, i, length, in, out);                        \
            return;                                                                                           \
        }                                                                                                     \
        pitch *= 2, length *= 2;                                                                              \
        for (; i + HEIGHT(2) <= count; i += HEIGHT(2)) name##_rows(2, HEIGHT(2), rows, pitch, i, length, in, out); \
        for (; i < count; i++) name##_rows(2, 1, rows, pitch, i, length, in, out);                            \
    }

OVER_ROWS(dots)
OVER_ROWS(combine)
OVER_ROWS(hermitian)

DEFINE_LOOPS(matvec) = {.dots = dots, .combine = combine, .hermitian = hermitian};
