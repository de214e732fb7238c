#include "jacobi.h"

#include "simd.h"

/* (-value, value, -value, ...): i value z is this times vswap(z). */
INLINE vec alternating(double value) {
    static const real signs[16] = {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1};
    return vmul(vload(signs), vsplat((real)value));
}

INLINE vec products(const real *x, const real *y, ptrdiff_t length, const int crossed) {
    vec sums[4] = {vzero(), vzero(), vzero(), vzero()};
    ptrdiff_t i = 0;
    for (; i + 4 * LANES <= length; i += 4 * LANES)
        UNROLL for (int j = 0; j < 4; j++) {
            const vec left = vload(x + i + j * LANES);
            sums[j] = vfma(crossed ? vswap(left) : left, vload(y + i + j * LANES), sums[j]);
        }
    for (; i < length; i += LANES) {
        const vec left = vload(x + i);
        sums[0] = vfma(crossed ? vswap(left) : left, vload(y + i), sums[0]);
    }
    return vadd(vadd(sums[0], sums[1]), vadd(sums[2], sums[3]));
}

static void dot(const void *x, const void *y, ptrdiff_t length, ptrdiff_t parts, double out[2]) {
    out[0] = vsum(products(x, y, length, 0));
    out[1] = parts == 2 ? vsum(vmul(alternating(1), products(x, y, length, 1))) : 0;
}

#define TILE_COLUMNS (REGISTERS / 8)

INLINE void overlap_tile(const real *x, const real *y, ptrdiff_t pitch, ptrdiff_t length, const int crossed,
                         double *out, ptrdiff_t stride) {
    vec sums[4][TILE_COLUMNS];
    UNROLL for (int i = 0; i < 4; i++)
        UNROLL for (int j = 0; j < TILE_COLUMNS; j++) sums[i][j] = vzero();
    for (ptrdiff_t p = 0; p < length; p += LANES) {
        vec right[TILE_COLUMNS];
        UNROLL for (int j = 0; j < TILE_COLUMNS; j++) {
            right[j] = vload(y + j * pitch + p);
            if (crossed) right[j] = vswap(right[j]);
        }
        UNROLL for (int i = 0; i < 4; i++) {
            const vec left = vload(x + i * pitch + p);
            UNROLL for (int j = 0; j < TILE_COLUMNS; j++) sums[i][j] = vfma(left, right[j], sums[i][j]);
        }
    }
    UNROLL for (int i = 0; i < 4; i++)
        UNROLL for (int j = 0; j < TILE_COLUMNS; j++) {
            const double part = vsum(crossed ? vmul(alternating(1), sums[i][j]) : sums[i][j]);
            out[i * stride + j] = part * part + (crossed ? out[i * stride + j] : 0);
        }
}

static void overlaps(const void *x, ptrdiff_t m, const void *y, ptrdiff_t n, ptrdiff_t pitch, ptrdiff_t length,
                     ptrdiff_t parts, double *out, ptrdiff_t stride) {
    for (ptrdiff_t i = 0; i < m; i += 4)
        for (ptrdiff_t j = x == y ? i : 0; j < n; j += TILE_COLUMNS) {
            const real *left = (const real *)x + i * pitch, *right = (const real *)y + j * pitch;
            overlap_tile(left, right, pitch, length, 0, out + i * stride + j, stride);
            if (parts == 2) overlap_tile(left, right, pitch, length, 1, out + i * stride + j, stride);
        }
}

/* Written as x + p (y + q x / (1 + c)): a c that rounds to 1 would lengthen the columns at every rotation. */
static void rotate(void *first, void *second, ptrdiff_t length, ptrdiff_t parts, double c, const double p[2],
                   const double q[2]) {
    real *restrict x = first, *restrict y = second;
    const double half = 1 / (1 + c);
    const vec p_re = vsplat((real)p[0]), q_re = vsplat((real)q[0]);
    const vec half_p_re = vsplat((real)(half * p[0])), half_q_re = vsplat((real)(half * q[0]));
    if (parts == 1) {
        for (ptrdiff_t i = 0; i < length; i += LANES) {
            const vec u = vload(x + i), v = vload(y + i);
            vstore(x + i, vfma(p_re, vfma(half_q_re, u, v), u));
            vstore(y + i, vfma(q_re, vfma(half_p_re, v, u), v));
        }
        return;
    }
    const vec p_im = alternating(p[1]), q_im = alternating(q[1]);
    const vec shrink = vsplat((real)(half * (p[0] * q[0] - p[1] * q[1])));
    for (ptrdiff_t i = 0; i < length; i += LANES) {
        const vec u = vload(x + i), v = vload(y + i);
        vstore(x + i, vadd(u, vfma(p_re, v, vfma(p_im, vswap(v), vmul(shrink, u)))));
        vstore(y + i, vadd(v, vfma(q_re, u, vfma(q_im, vswap(u), vmul(shrink, v)))));
    }
}

DEFINE_LOOPS(jacobi) = {.dot = dot, .overlaps = overlaps, .rotate = rotate};
