#include "product.h"

#include "simd.h"

/* A tile's accumulators, its vectors of b and one broadcast must fit in the registers. */
#define TILE_ROWS(vectors) (REGISTERS == 32 || (vectors) == 1 ? 8 : 12 / (vectors))

/* Four vectors go as two panels of two: a panel of one does more loads than multiplications. */
INLINE ptrdiff_t panel_width(ptrdiff_t remaining) {
    const ptrdiff_t vectors = (remaining + LANES - 1) / LANES;
    return (vectors == 4 ? 2 : vectors > 3 ? 3 : vectors) * LANES;
}

static void pack(const char *b, ptrdiff_t row_stride, ptrdiff_t column_stride, ptrdiff_t k, ptrdiff_t columns,
                 ptrdiff_t parts, double scale, int conjugate, void *packed) {
    const real factor = (real)scale, turn = conjugate ? -factor : factor;
    const ptrdiff_t reals = columns * parts;
    real *restrict out = packed;
    for (ptrdiff_t first = 0, width; first < reals; first += width) {
        width = panel_width(reals - first);
        const ptrdiff_t count = reals - first < width ? reals - first : width;
        for (ptrdiff_t p = 0; p < k; p++, out += parts * width) {
            const char *row = b + p * row_stride + first / parts * column_stride;
            ptrdiff_t j = 0;
            vstore(out + width - LANES, vzero());
            if (parts == 2) {
                vstore(out + 2 * width - LANES, vzero());
                for (; j < count; j += 2, row += column_stride) {
                    const real re = ((const real *)row)[0], im = ((const real *)row)[1];
                    out[j] = factor * re, out[j + 1] = factor * im;
                    out[width + j] = -turn * im, out[width + j + 1] = turn * re;
                }
                continue;
            }
            if (column_stride == sizeof(real))
                for (; j + LANES <= count; j += LANES)
                    vstore(out + j, vmul(vsplat(factor), vload((const real *)row + j)));
            for (; j < count; j++) out[j] = factor * *(const real *)(row + j * column_stride);
        }
    }
}

INLINE void tile(const int vectors, const char *a, const ptrdiff_t *rows, const ptrdiff_t *ahead,
                 const ptrdiff_t *sums, ptrdiff_t k, const real *b, real *c, ptrdiff_t width, int add) {
    const int height = TILE_ROWS(vectors);
    const char *row[8];
    vec sum[8][3];
    UNROLL for (int i = 0; i < height; i++) {
        row[i] = a + rows[i];
        UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = vzero();
    }
    for (ptrdiff_t p = 0; p < k; p++, b += vectors * LANES) {
        const ptrdiff_t offset = sums[p];
        vec right[3];
        /* Whichever of rows and sums is contiguous, this diagonal walk meets each cache line of a later tile. */
        prefetch_far(a + ahead[p & 7] + offset);
        UNROLL for (int j = 0; j < vectors; j++) right[j] = vload(b + j * LANES);
        UNROLL for (int i = 0; i < height; i++) {
            const vec left = vsplat(*(const real *)(row[i] + offset));
            UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = vfma(left, right[j], sum[i][j]);
        }
    }
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < vectors; j++) {
            real *out = c + i * width + j * LANES;
            vstore(out, add ? vadd(vload(out), sum[i][j]) : sum[i][j]);
        }
}

INLINE void tiles(const int vectors, const char *a, const ptrdiff_t *rows, ptrdiff_t m, const ptrdiff_t *sums,
                  ptrdiff_t k, const real *b, real *c, ptrdiff_t width, int add) {
    /* A short tile is over sooner than memory answers, so it looks further ahead. */
    const ptrdiff_t ahead = k >= 48 ? 40 : 64;
    for (ptrdiff_t i = 0; i < m; i += TILE_ROWS(vectors))
        tile(vectors, a, rows + i, rows + i + ahead, sums, k, b, c + i * width, width, add);
}

static void multiply(const char *a, const ptrdiff_t *rows, ptrdiff_t m, const ptrdiff_t *sums, ptrdiff_t k,
                     ptrdiff_t step, const void *packed, ptrdiff_t width, void *c, int add) {
    for (ptrdiff_t p = 0; p < k; p += step, add = 1) {
        const ptrdiff_t terms = k - p < step ? k - p : step;
        for (ptrdiff_t i = 0; i < m; i += ROW_GROUP) {
            const ptrdiff_t count = m - i < ROW_GROUP ? m - i : ROW_GROUP;
            for (ptrdiff_t j = 0, panel; j < width; j += panel) {
                panel = panel_width(width - j);
                const real *b = (const real *)packed + j * k + p * panel;
                real *out = (real *)c + i * width + j;
                if (panel == 3 * LANES) tiles(3, a, rows + i, count, sums + p, terms, b, out, width, add);
                else if (panel == 2 * LANES) tiles(2, a, rows + i, count, sums + p, terms, b, out, width, add);
                else tiles(1, a, rows + i, count, sums + p, terms, b, out, width, add);
            }
        }
    }
}

static void store(const void *c, ptrdiff_t width, ptrdiff_t m, ptrdiff_t count, char *out, ptrdiff_t stride,
                  int add) {
    for (ptrdiff_t i = 0; i < m; i++) {
        const real *restrict from = (const real *)c + i * width;
        real *restrict to = (real *)(out + i * stride);
        ptrdiff_t j = 0;
        for (; j + LANES <= count; j += LANES)
            vstore(to + j, add ? vadd(vload(to + j), vload(from + j)) : vload(from + j));
        UNROLL for (int tail = 0; tail < LANES - 1; tail++)
            if (j + tail < count) to[j + tail] = add ? to[j + tail] + from[j + tail] : from[j + tail];
    }
}

static double distance(const void *c, ptrdiff_t c_outer, ptrdiff_t c_inner, ptrdiff_t parts, double scale,
                       const char *x, const ptrdiff_t *outer, ptrdiff_t m, const ptrdiff_t *inner, ptrdiff_t n,
                       const char *seen, const ptrdiff_t *seen_outer, const ptrdiff_t *seen_inner) {
    int contiguous = !seen && c_inner == parts;
    for (ptrdiff_t j = 1; j < n; j++) contiguous &= inner[j] - inner[j - 1] == parts * (ptrdiff_t)sizeof(real);
    const ptrdiff_t vectorised = contiguous ? n * parts / LANES * LANES : 0;
    double total = 0;
    for (ptrdiff_t i = 0; i < m; i++) {
        const real *model = (const real *)c + i * c_outer, *data = (const real *)(x + outer[i] + inner[0]);
        vec squares = vzero();
        for (ptrdiff_t j = 0; j < vectorised; j += LANES) {
            const vec gap = vsub(vmul(vsplat((real)scale), vload(data + j)), vload(model + j));
            squares = vfma(gap, gap, squares);
        }
        double line = vsum(squares);
        for (ptrdiff_t part = 0; part < parts; part++)
            for (ptrdiff_t j = vectorised / parts; j < n; j++) {
                const double gap = scale * ((const real *)(x + outer[i] + inner[j]))[part] - model[j * c_inner + part];
                line += (seen ? seen[seen_outer[i] + seen_inner[j]] != 0 : 1) * gap * gap;
            }
        total += line;
    }
    return total;
}

DEFINE_LOOPS(product) = {.lanes = LANES, .pack = pack, .multiply = multiply, .store = store, .distance = distance};
