#include "hashing.h"

#include "simd.h"

#define LINE (64 / (ptrdiff_t)sizeof(real))
#define AHEAD (16 * LINE) /* far enough to hide the latency of memory */

INLINE void add_together(const int rows, const char *x, const ptrdiff_t *offsets, const real *signs, ptrdiff_t length,
                         real *restrict out, ptrdiff_t pitch) {
    const real *row[HASH_ROWS];
    UNROLL for (int i = 0; i < rows; i++) row[i] = (const real *)(x + offsets[i]);
    ptrdiff_t j = 0;
    for (; j + LINE <= length; j += LINE)
        UNROLL for (int i = 0; i < rows; i++) {
            prefetch(row[i] + j + AHEAD);
            UNROLL for (int v = 0; v < LINE; v += LANES) {
                real *sum = out + i * pitch + j + v;
                vstore(sum, vfma(vload(signs + j + v), vload(row[i] + j + v), vload(sum)));
            }
        }
    for (; j < length; j++)
        UNROLL for (int i = 0; i < rows; i++) out[i * pitch + j] += signs[j] * row[i][j];
}

static void add_rows(const char *x, const ptrdiff_t *offsets, ptrdiff_t rows, const void *signs, ptrdiff_t length,
                     void *out, ptrdiff_t pitch) {
    if (rows == HASH_ROWS) add_together(HASH_ROWS, x, offsets, signs, length, out, pitch);
    else
        for (ptrdiff_t i = 0; i < rows; i++)
            add_together(1, x, offsets + i, signs, length, (real *)out + i * pitch, pitch);
}

static void add_column(const void *column, const void *sign, ptrdiff_t length, void *sums) {
    const real *restrict x = column, factor = *(const real *)sign;
    real *restrict out = sums;
    for (ptrdiff_t j = 0; j < length; j++) out[j] += factor * x[j];
}

DEFINE_LOOPS(hashing) = {.add_rows = add_rows, .add_column = add_column};
