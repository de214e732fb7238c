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

INLINE void add_term(const int vectors, const char *const *row, ptrdiff_t offset, const real *b, vec sum[8][3]) {
    const int height = TILE_ROWS(vectors);
    vec right[3];
    UNROLL for (int j = 0; j < vectors; j++) right[j] = vload(b + j * LANES);
    UNROLL for (int i = 0; i < height; i++) {
        const vec left = vsplat(*(const real *)(row[i] + offset));
        UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = vfma(left, right[j], sum[i][j]);
    }
}

INLINE void tile(const int vectors, const char *a, const ptrdiff_t *rows, const ptrdiff_t *ahead, int in_order,
                 const ptrdiff_t *sums, ptrdiff_t k, const real *b, real *c, ptrdiff_t width, int add) {
    const int height = TILE_ROWS(vectors);
    const char *row[8];
    UNROLL for (int i = 0; i < height; i++) row[i] = a + rows[i];
    for (ptrdiff_t p = 0, part = 0; p < k; part++, add = 1) {
        vec sum[8][3];
        UNROLL for (int i = 0; i < height; i++)
            UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = vzero();
        if (in_order && part < 8) {
            /* Long rows are prefetched one after another. Side by side they would queue for the same banks of memory,
             * if they lie a large power of two apart. */
            const char *later = a + ahead[part];
            for (ptrdiff_t line = 0; line + 8 <= k; line += 8, p++) {
                prefetch_far(later + sums[line]);
                add_term(vectors, row, sums[p], b + p * vectors * LANES, sum);
            }
        } else {
            /* Whichever of rows and sums is contiguous, this diagonal walk meets each cache line of a later tile. */
            for (const ptrdiff_t end = HOSVD_BITS == 32 && k - p > SINGLE_CHAIN ? p + SINGLE_CHAIN : k; p < end; p++) {
                prefetch_far(a + ahead[p & 7] + sums[p]);
                add_term(vectors, row, sums[p], b + p * vectors * LANES, sum);
            }
        }
        UNROLL for (int i = 0; i < height; i++)
            UNROLL for (int j = 0; j < vectors; j++) {
                real *out = c + i * width + j * LANES;
                vstore(out, add ? vadd(vload(out), sum[i][j]) : sum[i][j]);
            }
    }
}

/* Rows of a later group, which the tiles of one panel share out and prefetch. */
struct prefetches {
    const ptrdiff_t *rows;
    ptrdiff_t count;
    int in_order;
};

INLINE void tiles(const int vectors, const char *a, const ptrdiff_t *rows, ptrdiff_t m, const ptrdiff_t *sums,
                  ptrdiff_t k, struct prefetches later, const real *b, real *c, ptrdiff_t width, int add) {
    const int count = (int)(m + TILE_ROWS(vectors) - 1) / TILE_ROWS(vectors);
    const int share = ((int)later.count + count - 1) / count;
    for (int t = 0; t < count; t++) {
        const ptrdiff_t i = t * TILE_ROWS(vectors);
        ptrdiff_t ahead[8];
        UNROLL for (int q = 0; q < 8; q++) ahead[q] = later.rows[t * share + q * share / 8];
        tile(vectors, a, rows + i, ahead, later.in_order, sums, k, b, c + i * width, width, add);
    }
}

/* The fewest rows that make whole tiles in every panel. */
INLINE ptrdiff_t least_group(ptrdiff_t width) {
    ptrdiff_t group = TILE_ROWS(panel_width(width) / LANES);
    for (ptrdiff_t j = 0, unit = group; j < width; j += panel_width(width - j), unit = group)
        while (group % TILE_ROWS(panel_width(width - j) / LANES)) group += unit;
    return group;
}

static void multiply(const char *a, const ptrdiff_t *rows, ptrdiff_t m, const ptrdiff_t *sums, ptrdiff_t k,
                     ptrdiff_t step, ptrdiff_t ahead, const void *packed, ptrdiff_t width, void *c, int add) {
    const ptrdiff_t group = ahead ? ROW_GROUP : least_group(width);
    for (ptrdiff_t p = 0; p < k; p += step, add = 1) {
        const ptrdiff_t terms = k - p < step ? k - p : step;
        for (ptrdiff_t i = 0; i < m; i += group) {
            const ptrdiff_t count = m - i < group ? m - i : group;
            const ptrdiff_t *now = rows + i, *later = now + (ahead ? ahead : group);
            /* The panels share the prefetches, so that memory is kept busy all the time. */
            for (ptrdiff_t j = 0, panel, from = 0, to; j < width; j += panel, from = to) {
                panel = panel_width(width - j), to = count * (j + panel) / width;
                const struct prefetches share = {.rows = later + from, .count = to - from, .in_order = !ahead};
                const real *b = (const real *)packed + j * k + p * panel;
                real *out = (real *)c + i * width + j;
                if (panel == 3 * LANES) tiles(3, a, now, count, sums + p, terms, share, b, out, width, add);
                else if (panel == 2 * LANES) tiles(2, a, now, count, sums + p, terms, share, b, out, width, add);
                else tiles(1, a, now, count, sums + p, terms, share, b, out, width, add);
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

/* ---- The column kernel ---- */

#define TILE_WIDTH (REGISTERS / 4)
#define TILE_REALS (TILE_SEGMENTS * LANES)
#define MOST_STAGGERED 32

static void pack_rows(const char *b, ptrdiff_t row_stride, ptrdiff_t column_stride, ptrdiff_t k, ptrdiff_t columns,
                      ptrdiff_t parts, double scale, ptrdiff_t width, void *packed) {
    const real factor = (real)scale;
    real *restrict out = packed;
    for (ptrdiff_t p = 0; p < k; p++, b += row_stride, out += width) {
        out[width - 1] = 0;
        if (column_stride == parts * (ptrdiff_t)sizeof(real))
            for (ptrdiff_t j = 0; j < columns * parts; j++) out[j] = factor * ((const real *)b)[j];
        else
            for (ptrdiff_t part = 0; part < parts; part++)
                for (ptrdiff_t j = 0; j < columns; j++)
                    out[j * parts + part] = factor * ((const real *)(b + j * column_stride))[part];
    }
}

/* Where a tile finds its segments. If b is wider than one tile, the first tile keeps a contiguous copy for the others,
 * since columns that lie a power of two apart would evict each other from the first-level cache. */
enum source { FROM_A, FROM_A_KEEPING, FROM_COPY };

/* What the tiles of one group of segments share. `later` and `later_sums` locate the part of a that is prefetched. */
struct segment_pass {
    const char *now[TILE_SEGMENTS], *later;
    const ptrdiff_t *sums, *later_sums;
    ptrdiff_t k, width;
    real *copy;
    int add;
};

INLINE void segment_tile(const enum source source, const int columns, const struct segment_pass *pass, const real *b,
                         real *c) {
    const struct segment_pass at = *pass;
    vec sum[TILE_WIDTH][TILE_SEGMENTS];
    UNROLL for (int j = 0; j < columns; j++)
        UNROLL for (int i = 0; i < TILE_SEGMENTS; i++) sum[j][i] = vzero();
    real *copy = at.copy;
    for (ptrdiff_t p = 0; p < at.k; p++, b += at.width, copy += TILE_REALS) {
        /* The tiles share the prefetches, so that memory is kept busy all the time. */
        const char *later = at.later + at.later_sums[p];
        if (source != FROM_COPY) prefetch_far(later);
        if (source != FROM_A_KEEPING) prefetch_far(later + (VECTOR_BYTES == 64 ? 64 : TILE_SEGMENTS * VECTOR_BYTES / 2));
        if (source != FROM_COPY && VECTOR_BYTES == 64) prefetch_far(later + 128);
        const ptrdiff_t offset = source == FROM_COPY ? 0 : at.sums[p];
        vec left[TILE_SEGMENTS];
        UNROLL for (int i = 0; i < TILE_SEGMENTS; i++) {
            left[i] = vload(source == FROM_COPY ? copy + i * LANES : (const real *)(at.now[i] + offset));
            if (source == FROM_A_KEEPING) vstore(copy + i * LANES, left[i]);
        }
        UNROLL for (int j = 0; j < columns; j++) {
            const vec right = vsplat(b[j]);
            UNROLL for (int i = 0; i < TILE_SEGMENTS; i++) sum[j][i] = vfma(left[i], right, sum[j][i]);
        }
    }
    UNROLL for (int j = 0; j < columns; j++)
        UNROLL for (int i = 0; i < TILE_SEGMENTS; i++) {
            real *out = c + j * TILE_REALS + i * LANES;
            vstore(out, at.add ? vadd(vload(out), sum[j][i]) : sum[j][i]);
        }
}

INLINE void narrow_tile(const enum source source, ptrdiff_t columns, const struct segment_pass *pass, const real *b,
                        real *c) {
    if (columns >= TILE_WIDTH) segment_tile(source, TILE_WIDTH, pass, b, c);
#if TILE_WIDTH == 8
    else if (columns == 6) segment_tile(source, 6, pass, b, c);
    else if (columns == 4) segment_tile(source, 4, pass, b, c);
#endif
    else segment_tile(source, 2, pass, b, c);
}

/* The offset of the segment `place`, where that may lie past the last. After it come the first segments again, with the
 * next terms. After the last terms come the rows of the next block, which usually follow in memory. */
INLINE ptrdiff_t later_segment(const struct segment *segments, ptrdiff_t count, ptrdiff_t place, int last_terms) {
    if (place < count) return segments[place].offset;
    if (!last_terms) return segments[place - count].offset;
    return segments[count - 1].offset + (place - count + 1) * VECTOR_BYTES;
}

/* c[tile][j] holds column j of the result for that tile's segments. */
static void multiply_segments(const char *a, const struct segment *segments, ptrdiff_t count, const ptrdiff_t *sums,
                              ptrdiff_t k, ptrdiff_t step, ptrdiff_t ahead, ptrdiff_t stagger, const void *packed,
                              ptrdiff_t width, void *spare, void *c, int add) {
    struct segment_pass pass = {.width = width, .copy = spare, .add = add};
    ptrdiff_t staggered[MOST_STAGGERED];
    if (ahead > count) ahead = count;
    if (step > MOST_STAGGERED || ahead + step * stagger > count) stagger = 0;
    for (ptrdiff_t p = 0; p < k; p += step, pass.add = 1) {
        const real *b = (const real *)packed + p * width;
        const int last_terms = p + step >= k;
        pass.sums = sums + p, pass.k = last_terms ? k - p : step;
        const ptrdiff_t *next_sums = last_terms ? sums : sums + (p + 2 * step <= k ? p + step : k - step);
        for (ptrdiff_t first = 0; first < count; first += TILE_SEGMENTS) {
            real *out = (real *)c + first * LANES * width;
            for (int i = 0; i < TILE_SEGMENTS; i++) pass.now[i] = a + segments[first + i].offset;
            if (stagger) {
                for (ptrdiff_t q = 0, place = first + ahead; q < pass.k; q++, place += stagger)
                    staggered[q] =
                        (place < count ? pass.sums : next_sums)[q] + later_segment(segments, count, place, last_terms);
                pass.later = a, pass.later_sums = staggered;
            } else {
                pass.later = a + later_segment(segments, count, first + ahead, last_terms);
                pass.later_sums = first + ahead < count ? pass.sums : next_sums;
            }
            if (width <= TILE_WIDTH) {
                narrow_tile(FROM_A, width, &pass, b, out);
                continue;
            }
            segment_tile(FROM_A_KEEPING, TILE_WIDTH, &pass, b, out);
            for (ptrdiff_t j = TILE_WIDTH; j < width; j += TILE_WIDTH)
                narrow_tile(FROM_COPY, width - j, &pass, b + j, out + j * TILE_REALS);
        }
    }
}

/* For complex data, c holds a's pairs (x, y) times b's real part u, and then times its imaginary part v. The product
 * is (x u - y v, x v + y u), where y changes sign to conjugate a. */
INLINE void store_segment(const int parts, const int add, const real *restrict c, const struct segment *segment,
                          ptrdiff_t columns, real sign, char *out, ptrdiff_t stride) {
    for (ptrdiff_t i = 0; i < segment->count; i++) {
        const real *restrict from = c + (segment->skip + i) * parts;
        real *restrict to = (real *)(out + (segment->row + i) * stride);
        for (ptrdiff_t j = 0; j < columns; j++, from += parts * TILE_REALS, to += parts) {
            const real re = parts == 1 ? from[0] : from[0] - sign * from[TILE_REALS + 1];
            to[0] = add ? to[0] + re : re;
            if (parts == 2) to[1] = (add ? to[1] : 0) + (from[TILE_REALS] + sign * from[1]);
        }
    }
}

static void store_segments(const void *c, ptrdiff_t width, const struct segment *segments, ptrdiff_t count,
                           ptrdiff_t columns, ptrdiff_t parts, int conjugate, char *out, ptrdiff_t stride, int add) {
    for (ptrdiff_t s = 0; s < count; s++) {
        const real *from = (const real *)c + s / TILE_SEGMENTS * TILE_REALS * width + s % TILE_SEGMENTS * LANES;
        if (parts == 2) store_segment(2, add, from, segments + s, columns, conjugate ? -1 : 1, out, stride);
        else if (add) store_segment(1, 1, from, segments + s, columns, 1, out, stride);
        else store_segment(1, 0, from, segments + s, columns, 1, out, stride);
    }
}

static double distance(const void *c, ptrdiff_t c_outer, ptrdiff_t c_inner, ptrdiff_t parts, double scale,
                       const char *x, const ptrdiff_t *outer, ptrdiff_t m, const ptrdiff_t *inner, ptrdiff_t n,
                       const char *seen, const ptrdiff_t *seen_outer, const ptrdiff_t *seen_inner) {
    int contiguous = !seen && c_inner == parts;
    for (ptrdiff_t j = 1; j < n; j++) contiguous &= inner[j] - inner[j - 1] == parts * (ptrdiff_t)sizeof(real);
    const ptrdiff_t vectorised = contiguous ? n * parts / LANES * LANES : 0;
    const vec factor = vsplat((real)scale);
    double total = 0;
    /* Four rows at a time keep the multipliers busy. Their squares then go into the double-precision total. */
    for (ptrdiff_t i = 0; i < m && vectorised; i += 4) {
        const real *model[4], *data[4];
        vec squares[4];
        UNROLL for (int r = 0; r < 4; r++) {
            const ptrdiff_t row = i + r < m ? i + r : i;
            model[r] = (const real *)c + row * c_outer, data[r] = (const real *)(x + outer[row] + inner[0]);
            squares[r] = vzero();
        }
        const ptrdiff_t later = i + 16 < m ? outer[i + 16] - outer[i] : 16 * (outer[m - 1] - outer[m > 1 ? m - 2 : 0]);
        for (ptrdiff_t j = 0; j < vectorised; j += LANES)
            UNROLL for (int r = 0; r < 4; r++) {
                prefetch_far((const char *)(data[r] + j) + later);
                const vec gap = vsub(vmul(factor, vload(data[r] + j)), vload(model[r] + j));
                squares[r] = vfma(gap, gap, squares[r]);
            }
        UNROLL for (int r = 1; r < 4; r++)
            if (i + r < m) squares[0] = vadd(squares[0], squares[r]);
        total += vsum(squares[0]);
    }
    for (ptrdiff_t i = 0; i < m && vectorised < n * parts; i++) {
        const real *model = (const real *)c + i * c_outer;
        double line = 0;
        for (ptrdiff_t part = 0; part < parts; part++)
            for (ptrdiff_t j = vectorised / parts; j < n; j++) {
                const double gap = scale * ((const real *)(x + outer[i] + inner[j]))[part] - model[j * c_inner + part];
                line += (seen ? seen[seen_outer[i] + seen_inner[j]] != 0 : 1) * gap * gap;
            }
        total += line;
    }
    return total;
}

DEFINE_LOOPS(product) = {
    .lanes = LANES,
    .pack = pack,
    .multiply = multiply,
    .store = store,
    .pack_rows = pack_rows,
    .multiply_segments = multiply_segments,
    .store_segments = store_segments,
    .distance = distance,
};
