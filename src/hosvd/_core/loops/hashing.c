#include "hashing.h"

#include "simd.h"

#define LINE (64 / (ptrdiff_t)sizeof(real))
#define AHEAD (16 * LINE) /* far enough to hide the latency of memory */

/* With a `sign_step` of 0, one sign serves the whole run. */
INLINE double add_together(const int rows, const char *x, const ptrdiff_t *offsets, const real *signs,
                           const int sign_step, ptrdiff_t length, real *restrict out, ptrdiff_t pitch) {
    const real *row[HASH_ROWS];
    UNROLL for (int i = 0; i < rows; i++) row[i] = (const real *)(x + offsets[i]);
    double squares[LANES] = {0}, total = 0;
    ptrdiff_t j = 0;
    for (; j + LINE <= length; j += LINE) {
        vec few_squares = vzero();
        UNROLL for (int i = 0; i < rows; i++) {
            prefetch(row[i] + j + AHEAD);
            UNROLL for (int v = 0; v < LINE; v += LANES) {
                const vec term = vmul(sign_step ? vload(signs + j + v) : vsplat(*signs), vload(row[i] + j + v));
                real *sum = out + i * pitch + j + v;
                vstore(sum, vadd(term, vload(sum)));
                few_squares = vfma(term, term, few_squares);
            }
        }
        vadd_to_doubles(squares, 1, few_squares);
    }
    for (int lane = 0; lane < LANES; lane++) total += squares[lane];
    for (; j < length; j++)
        UNROLL for (int i = 0; i < rows; i++) {
            const real term = signs[j * sign_step] * row[i][j];
            out[i * pitch + j] += term, total += (double)term * term;
        }
    return total;
}

static double add_rows(const char *x, const ptrdiff_t *offsets, ptrdiff_t rows, const void *signs, ptrdiff_t length,
                       void *out, ptrdiff_t pitch) {
    if (rows == HASH_ROWS) return add_together(HASH_ROWS, x, offsets, signs, 1, length, out, pitch);
    double total = 0;
    for (ptrdiff_t i = 0; i < rows; i++)
        total += add_together(1, x, offsets + i, signs, 1, length, (real *)out + i * pitch, pitch);
    return total;
}

static double add_column(const void *column, const void *sign, ptrdiff_t length, void *sums) {
    const ptrdiff_t offset = 0;
    const real factor = *(const real *)sign;
    return add_together(1, column, &offset, &factor, 0, length, sums, 0);
}

DEFINE_LOOPS(hashing) = {.add_rows = add_rows, .add_column = add_column};
