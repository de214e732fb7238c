#include "gram.h"

#include "simd.h"

#define DOUBLE_LANES (VECTOR_BYTES > 16 ? VECTOR_BYTES / 8 : 2)
#define STRIP (3 * DOUBLE_LANES)

static void pack(const char *a, const ptrdiff_t *rows, ptrdiff_t n, const ptrdiff_t *sums, ptrdiff_t k,
                 double scale, double *packed) {
    for (ptrdiff_t first = 0; first < n; first += DOUBLE_LANES) {
        double *restrict out = packed + first / STRIP * STRIP * k + first % STRIP;
        const ptrdiff_t count = n - first < DOUBLE_LANES ? n - first : DOUBLE_LANES;
        const char *row[DOUBLE_LANES];
        int contiguous = count == DOUBLE_LANES;
        for (ptrdiff_t i = 0; i < DOUBLE_LANES; i++) {
            row[i] = a + rows[first + (i < count ? i : 0)];
            contiguous &= row[i] == row[0] + i * sizeof(real);
        }
        if (contiguous)
            for (ptrdiff_t p = 0; p < k; p++, out += STRIP) {
                const real *restrict from = (const real *)(row[0] + sums[p]);
                UNROLL for (int i = 0; i < DOUBLE_LANES; i++) out[i] = scale * from[i];
            }
        else
            for (ptrdiff_t p = 0; p < k; p++, out += STRIP) {
                const ptrdiff_t offset = sums[p];
                UNROLL for (int i = 0; i < DOUBLE_LANES; i++) out[i] = scale * *(const real *)(row[i] + offset);
            }
    }
}

#if HOSVD_BITS == 64

#define TILE_ROWS (LANES > 2 ? LANES : REGISTERS == 32 ? 6 : 3)

struct cursor {
    ptrdiff_t run, line;
};

INLINE void fetch_line(const struct upcoming *next, struct cursor *at) {
    if (at->run == next->run_count) return;
    prefetch_far(next->a + next->runs[at->run] + next->lines[at->line]);
    at->line += next->line_step;
    if (at->line >= next->line_count) at->line = 0, at->run++;
}

INLINE void tile(const int vectors, const double *left, const double *right, ptrdiff_t k, double *g,
                 const struct upcoming *next, struct cursor *at, ptrdiff_t fetch_mask) {
    vec sum[TILE_ROWS][3];
    UNROLL for (int i = 0; i < TILE_ROWS; i++)
        UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = vzero();
    for (ptrdiff_t p = 0; p < k; p++, left += STRIP, right += STRIP) {
        vec columns[3];
        if (!(p & fetch_mask)) fetch_line(next, at);
        UNROLL for (int j = 0; j < vectors; j++) columns[j] = vload(right + j * LANES);
        UNROLL for (int i = 0; i < TILE_ROWS; i++) {
            const vec entry = vsplat(left[i]);
            UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = vfma(entry, columns[j], sum[i][j]);
        }
    }
    UNROLL for (int i = 0; i < TILE_ROWS; i++)
        UNROLL for (int j = 0; j < vectors; j++)
            vstore(g + i * STRIP + j * LANES, vadd(vload(g + i * STRIP + j * LANES), sum[i][j]));
}

static void update(const double *packed, ptrdiff_t n, ptrdiff_t k, ptrdiff_t first, ptrdiff_t step, double *g,
                   const struct upcoming *upcoming) {
    const ptrdiff_t padded = (n + STRIP - 1) / STRIP * STRIP;
    const struct upcoming next = *upcoming;
    struct cursor at = {.run = 0, .line = 0};
    /* Spread the prefetches over all the tiles: there are about n / (2 STRIP step) rounds per cache line. */
    ptrdiff_t fetch_mask = 0;
    while (4 * STRIP * TILE_ROWS * step * (fetch_mask + 1) <= 8 * n) fetch_mask = 2 * fetch_mask + 1;
    for (ptrdiff_t column = first * STRIP; column < n; column += step * STRIP)
        for (ptrdiff_t row = column; row < n; row += TILE_ROWS) {
            const double *left = packed + row / STRIP * STRIP * k + row % STRIP, *right = packed + column * k;
            double *out = g + column * padded + row * STRIP;
            const ptrdiff_t reach = row + TILE_ROWS - column;
            if (reach > 2 * LANES) tile(3, left, right, k, out, &next, &at, fetch_mask);
            else if (reach > LANES) tile(2, left, right, k, out, &next, &at, fetch_mask);
            else tile(1, left, right, k, out, &next, &at, fetch_mask);
        }
}

#endif

static double squares(const char *x, ptrdiff_t count, ptrdiff_t stride, double scale) {
    enum { CHAINS = 4 * DOUBLE_LANES };
    double sums[CHAINS] = {0}, total = 0;
    ptrdiff_t i = 0;
    if (stride == sizeof(real) && count >= CHAINS) {
        for (; i + CHAINS <= count; i += CHAINS)
            for (int j = 0; j < CHAINS; j++) {
                const double value = scale * ((const real *)x)[i + j];
                sums[j] += value * value;
            }
        for (int j = 0; j < CHAINS; j++) total += sums[j];
    }
    for (; i < count; i++) {
        const double value = scale * *(const real *)(x + i * stride);
        total += value * value;
    }
    return total;
}

DEFINE_LOOPS(gram) = {.strip = STRIP, .pack = pack, .update = BY_PRECISION(NULL, update), .squares = squares};
