#include "normal.h"

#include <float.h>

#include "simd.h"

#if HOSVD_BITS == 64

#define HEIGHT 4 /* the rows that share one read of the multipliers */

/* Column j of the lower triangle, less the earlier columns times their multipliers. It may run on into spare rows. */
INLINE void eliminate(double *a, ptrdiff_t rank, ptrdiff_t j, const double *multipliers) {
    const ptrdiff_t pitch = rank * LANES;
    for (double *row = a + j * pitch; row <= a + rank * pitch; row += HEIGHT * pitch) {
        vec sums[HEIGHT];
        UNROLL for (int r = 0; r < HEIGHT; r++) sums[r] = vzero();
        for (ptrdiff_t k = 0; k < j * LANES; k += LANES)
            UNROLL for (int r = 0; r < HEIGHT; r++)
                sums[r] = vfma(vload(row + r * pitch + k), vload(multipliers + k), sums[r]);
        UNROLL for (int r = 0; r < HEIGHT; r++)
            vstore(row + r * pitch + j * LANES, vsub(vload(row + r * pitch + j * LANES), sums[r]));
    }
}

/* Gamma = L D L^T. Psi is one more row below Gamma, so that it is substituted in L on the way. A row holds L D until
 * its own column is reached, and L from then on. */
static unsigned solve(const double *gammas, const double *shared, const double *diagonals, ptrdiff_t count,
                      ptrdiff_t rank, double least, double *rows, double *scratch) {
    const ptrdiff_t pitch = rank * LANES;
    double *a = scratch, *psi = a + rank * pitch, *inverses = psi + HEIGHT * pitch, *multipliers = inverses + pitch;
    ptrdiff_t own[LANES]; /* spare lanes repeat the last row */
    UNROLL for (int lane = 0; lane < LANES; lane++) own[lane] = MIN(lane, count - 1) * rank;
    for (ptrdiff_t j = 0; j < rank; j++) {
        for (ptrdiff_t i = j; i < rank; i++) {
            const double common = shared[j * rank + i];
            double entries[LANES];
            UNROLL for (int lane = 0; lane < LANES; lane++) entries[lane] = gammas[(own[lane] + j) * rank + i] + common;
            vstore(a + i * pitch + j * LANES, vload(entries));
        }
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            psi[j * LANES + lane] = rows[own[lane] + j];
            if (diagonals) a[j * pitch + j * LANES + lane] += diagonals[own[lane] + j];
        }
        UNROLL for (int r = 1; r < HEIGHT; r++) vstore(psi + r * pitch + j * LANES, vzero());
    }
    unsigned singular = 0;
    for (ptrdiff_t j = 0; j < rank; j++) {
        double *row = a + j * pitch, *pivots = row + j * LANES, floors[LANES];
        vstore(floors, vmax(vmul(vsplat(least), vload(pivots)), vsplat(DBL_MIN)));
        for (ptrdiff_t k = 0; k < j * LANES; k += LANES)
            vstore(multipliers + k, vmul(vload(row + k), vload(inverses + k)));
        eliminate(a, rank, j, multipliers);
        for (ptrdiff_t k = 0; k < j * LANES; k += LANES) vstore(row + k, vload(multipliers + k));
        for (int lane = 0; lane < LANES; lane++) singular |= (unsigned)!(pivots[lane] > floors[lane]) << lane;
        vstore(pivots, vmax(vload(pivots), vload(floors)));
        for (int lane = 0; lane < LANES; lane++) inverses[j * LANES + lane] = 1 / pivots[lane];
    }
    for (ptrdiff_t k = 0; k < pitch; k += LANES) vstore(psi + k, vmul(vload(psi + k), vload(inverses + k)));
    for (ptrdiff_t j = rank - 1; j > 0; j--) {
        const vec known = vsub(vzero(), vload(psi + j * LANES));
        for (ptrdiff_t k = 0; k < j * LANES; k += LANES)
            vstore(psi + k, vfma(known, vload(a + j * pitch + k), vload(psi + k)));
    }
    for (ptrdiff_t lane = 0; lane < count; lane++)
        for (ptrdiff_t j = 0; j < (singular >> lane & 1 ? 0 : rank); j++) rows[lane * rank + j] = psi[j * LANES + lane];
    return singular;
}

DEFINE_LOOPS(normal) = {.lanes = LANES, .solve = solve};

#else
DEFINE_LOOPS(normal) = {0};
#endif
