#include "normal.h"

#include "simd.h"

#if HOSVD_BITS == 64

#include "elimination.h"

static unsigned solve(const double *gammas, const double *shared, const double *diagonals, ptrdiff_t count,
                      ptrdiff_t rank, double least, double *rows, double *scratch) {
    const ptrdiff_t pitch = rank * LANES;
    double *a = scratch, *psi = a + rank * pitch;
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
    }
    const unsigned singular = solve_lanes(a, rank, vsplat(least));
    for (ptrdiff_t lane = 0; lane < count; lane++)
        for (ptrdiff_t j = 0; j < (singular >> lane & 1 ? 0 : rank); j++) rows[lane * rank + j] = psi[j * LANES + lane];
    return singular;
}

DEFINE_LOOPS(normal) = {.lanes = LANES, .solve = solve};

#else
DEFINE_LOOPS(normal) = {0};
#endif
