#include "khatri_rao.h"

#include "simd.h"

/* For complex lanes, `straight` sums (ac, bd) and `crossed` sums (ad, bc) of (a + i b)(c + i d). */
INLINE void sum_lanes(const real *t, const real *inner, ptrdiff_t m, ptrdiff_t length, const int parts,
                      real *sums) {
    vec straight[2] = {vzero(), vzero()}, crossed[2] = {vzero(), vzero()};
    ptrdiff_t row = 0;
    for (; row + 2 <= m; row += 2)
        UNROLL for (int k = 0; k < 2; k++) {
            const vec left = vload(t + (row + k) * length), right = vload(inner + (row + k) * length);
            prefetch(t + (m + row + k) * length); /* the next call's rows */
            straight[k] = vfma(left, right, straight[k]);
            if (parts == 2) crossed[k] = vfma(left, vswap(right), crossed[k]);
        }
    if (row < m) {
        const vec left = vload(t + row * length), right = vload(inner + row * length);
        straight[0] = vfma(left, right, straight[0]);
        if (parts == 2) crossed[0] = vfma(left, vswap(right), crossed[0]);
    }
    vstore(sums, vadd(straight[0], straight[1]));
    if (parts == 2) {
        real others[LANES];
        vstore(others, vadd(crossed[0], crossed[1]));
        for (int j = 0; j < LANES; j += 2) sums[j] -= sums[j + 1], sums[j + 1] = others[j] + others[j + 1];
    }
}

INLINE void add_products(const real *restrict a, const real *restrict b, ptrdiff_t count, const int parts,
                         real *restrict out) {
    if (!b)
        for (ptrdiff_t j = 0; j < count; j++) out[j] += a[j];
    else if (parts == 1)
        for (ptrdiff_t j = 0; j < count; j++) out[j] += a[j] * b[j];
    else
        for (ptrdiff_t j = 0; j < count; j += 2) {
            out[j] += a[j] * b[j] - a[j + 1] * b[j + 1];
            out[j + 1] += a[j] * b[j + 1] + a[j + 1] * b[j];
        }
}

/* Four real vectors of each row at once, which keeps the multipliers busy and reads whole cache lines. */
INLINE void sum_four_vectors(const real *t, const real *inner, ptrdiff_t m, ptrdiff_t length, real *sums) {
    vec totals[4] = {vzero(), vzero(), vzero(), vzero()};
    for (const real *end = t + m * length; t < end; t += length, inner += length)
        UNROLL for (int j = 0; j < 4; j++) {
            if (j * VECTOR_BYTES % 64 == 0) prefetch(t + m * length + j * LANES);
            totals[j] = vfma(vload(t + j * LANES), vload(inner + j * LANES), totals[j]);
        }
    UNROLL for (int j = 0; j < 4; j++) vstore(sums + j * LANES, totals[j]);
}

INLINE void reduce_typed(const real *t, const real *inner, ptrdiff_t m, const real *outer, ptrdiff_t length,
                         const int parts, real *out) {
    ptrdiff_t j = 0;
    for (; parts == 1 && j + 4 * LANES <= length; j += 4 * LANES) {
        real sums[4 * LANES];
        sum_four_vectors(t + j, inner + j, m, length, sums);
        add_products(sums, outer ? outer + j : NULL, 4 * LANES, 1, out + j);
    }
    for (; j < length; j += LANES) {
        const ptrdiff_t count = length - j < LANES ? length - j : LANES;
        /* A short last vector runs on into later rows, whose lanes are ignored; the last rows have none. */
        ptrdiff_t whole = m - (LANES - count + length - 1) / length;
        real sums[LANES];
        if (whole < 0) whole = 0;
        sum_lanes(t + j, inner + j, whole, length, parts, sums);
        for (ptrdiff_t row = whole; row < m; row++)
            add_products(t + row * length + j, inner + row * length + j, count, parts, sums);
        add_products(sums, outer ? outer + j : NULL, count, parts, out + j);
    }
}

static void reduce(const void *t, const void *inner, ptrdiff_t m, const void *outer, ptrdiff_t length,
                   ptrdiff_t parts, void *out) {
    if (parts == 1) reduce_typed(t, inner, m, outer, length, 1, out);
    else reduce_typed(t, inner, m, outer, length, 2, out);
}

/* Adds `count` slices in one pass over `out`, and prefetches as many more. */
INLINE void add_real_slices(const int count, const real *t, ptrdiff_t pitch, ptrdiff_t m, const real *outer,
                            ptrdiff_t length, real *out) {
    for (ptrdiff_t i = 0; i < m; i++, t += length, out += length) {
        ptrdiff_t j = 0;
        for (; j + LANES <= length; j += LANES) {
            vec sum = vload(out + j);
            UNROLL for (int l = 0; l < count; l++) {
                prefetch(t + (count + l) * pitch + j);
                sum = vfma(vload(t + l * pitch + j), vload(outer + l * length + j), sum);
            }
            vstore(out + j, sum);
        }
        for (; j < length; j++)
            UNROLL for (int l = 0; l < count; l++) out[j] += t[l * pitch + j] * outer[l * length + j];
    }
}

static void add_slices(const void *slices, ptrdiff_t count, ptrdiff_t pitch, ptrdiff_t m, const void *factor,
                       ptrdiff_t length, ptrdiff_t parts, void *sums) {
    const real *t = slices, *outer = factor;
    real *out = sums;
    ptrdiff_t l = 0;
    if (parts == 1 && outer) {
        for (; l + 4 <= count; l += 4) add_real_slices(4, t + l * pitch, pitch, m, outer + l * length, length, out);
        for (; l < count; l++) add_real_slices(1, t + l * pitch, pitch, m, outer + l * length, length, out);
    }
    for (; l < count; l++)
        for (ptrdiff_t i = 0; i < m; i++)
            add_products(t + l * pitch + i * length, outer ? outer + l * length : NULL, length, (int)parts,
                         out + i * length);
}

DEFINE_LOOPS(khatri_rao) = {.reduce = reduce, .add_slices = add_slices};
