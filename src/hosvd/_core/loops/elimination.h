/* Small positive definite systems in double precision, one in each lane of the vectors. */
#include <float.h>

#include "simd.h"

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

/* `a` has `rank` + HEIGHT + 2 rows of `rank` vectors: Gamma's lower triangle, then Psi, which becomes the solution, and
 * then scratch. Returns a bit for each lane in which a pivot fell to `least` of its diagonal entry.
 *
 * Gamma = L D L^T, and Psi is substituted in L on the way. A row holds L D until its own column is reached, and L from
 * then on. */
INLINE unsigned solve_lanes(double *a, ptrdiff_t rank, vec least) {
    const ptrdiff_t pitch = rank * LANES;
    double *psi = a + rank * pitch, *inverses = psi + HEIGHT * pitch, *multipliers = inverses + pitch;
    for (ptrdiff_t k = pitch; k < HEIGHT * pitch; k += LANES) vstore(psi + k, vzero());
    unsigned singular = 0;
    for (ptrdiff_t j = 0; j < rank; j++) {
        double *row = a + j * pitch, *pivots = row + j * LANES, floors[LANES];
        vstore(floors, vmax(vmul(least, vload(pivots)), vsplat(DBL_MIN)));
        for (ptrdiff_t k = 0; k < j * LANES; k += LANES)
            vstore(multipliers + k, vmul(vload(row + k), vload(inverses + k)));
        eliminate(a, rank, j, multipliers);
        for (ptrdiff_t k = 0; k < j * LANES; k += LANES) vstore(row + k, vload(multipliers + k));
        for (int lane = 0; lane < LANES; lane++) singular |= (unsigned)!(pivots[lane] > floors[lane]) << lane;
        vstore(pivots, vmax(vload(pivots), vload(floors)));
        vstore(inverses + j * LANES, vdiv(vsplat(1), vload(pivots)));
    }
    for (ptrdiff_t k = 0; k < pitch; k += LANES) vstore(psi + k, vmul(vload(psi + k), vload(inverses + k)));
    for (ptrdiff_t j = rank - 1; j > 0; j--) {
        const vec known = vsub(vzero(), vload(psi + j * LANES));
        for (ptrdiff_t k = 0; k < j * LANES; k += LANES)
            vstore(psi + k, vfma(known, vload(a + j * pitch + k), vload(psi + k)));
    }
    return singular;
}
