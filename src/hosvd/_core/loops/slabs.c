#include "slabs.h"

#include "simd.h"

#define TILE_WIDTH (REGISTERS / 4)
#define TILE_REALS (TILE_SEGMENTS * LANES)
#define TILE_BYTES (TILE_SEGMENTS * VECTOR_BYTES)
#define LEAD_BYTES 6144 /* by which the prefetches run ahead of the copy, to hide the latency of memory */

static void pack(const char *b, ptrdiff_t row_stride, ptrdiff_t column_stride, ptrdiff_t k, ptrdiff_t columns,
                 ptrdiff_t parts, double scale, void *packed) {
    const real factor = (real)scale;
    real *restrict out = packed;
    for (ptrdiff_t first = 0; first < columns; first += TILE_WIDTH / parts) {
        const ptrdiff_t count = MIN(columns - first, TILE_WIDTH / parts);
        const int is_whole = count * parts == TILE_WIDTH && column_stride == parts * (ptrdiff_t)sizeof(real);
        const char *row = b + first * column_stride;
        for (ptrdiff_t p = 0; p < k; p++, row += row_stride, out += TILE_WIDTH) {
            if (is_whole) {
                for (int j = 0; j < TILE_WIDTH; j++) out[j] = factor * ((const real *)row)[j];
                continue;
            }
            for (int j = 0; j < TILE_WIDTH; j++) out[j] = 0;
            for (ptrdiff_t part = 0; part < parts; part++)
                for (ptrdiff_t j = 0; j < count; j++)
                    out[j * parts + part] = factor * ((const real *)(row + j * column_stride))[part];
        }
    }
}

INLINE void prefetch_segments(const char *column, const struct segment *segments) {
    UNROLL for (int i = 0; i < TILE_SEGMENTS; i += 64 / VECTOR_BYTES) prefetch(column + segments[i].offset);
}

INLINE void copy_segments(const char *column, const struct segment *segments, char *to) {
    UNROLL for (int i = 0; i < TILE_SEGMENTS; i++)
        vstore((real *)to + i * LANES, vload((const real *)(column + segments[i].offset)));
}

static void fetch(const struct slab *slab, ptrdiff_t first_term) {
    for (ptrdiff_t p = first_term; p < slab->terms; p++)
        for (ptrdiff_t i = 0; i < slab->count / TILE_SEGMENTS; i++) {
            const char *column = slab->a + slab->columns[p];
            const struct segment *segments = slab->segments + i * TILE_SEGMENTS;
            if (slab->copy) copy_segments(column, segments, slab->copy + i * slab->pitch + p * TILE_BYTES);
            else prefetch_segments(column, segments);
        }
}

/* For complex data, c holds a's pairs (x, y) times b's real part u, and then times its imaginary part v. The product
 * is (x u - y v, x v + y u), where y changes sign to conjugate a. */
INLINE void store_entries(const int parts, const int add, const real *restrict c, const struct segment *segment,
                          ptrdiff_t first, real sign, const struct destination *destination) {
    const ptrdiff_t columns = destination->columns;
    for (ptrdiff_t i = 0; i < segment->count && first < columns; i++) {
        const real *restrict from = c + (segment->skip + i + first * TILE_REALS) * parts;
        real *restrict to = (real *)(destination->out + (segment->row + i) * destination->stride) + first * parts;
        for (ptrdiff_t j = first; j < columns; j++, from += parts * TILE_REALS, to += parts) {
            const real re = parts == 1 ? from[0] : from[0] - sign * from[TILE_REALS + 1];
            to[0] = add ? to[0] + re : re;
            if (parts == 2) to[1] = (add ? to[1] : 0) + (from[TILE_REALS] + sign * from[1]);
        }
    }
}

/* Stores as many of a real segment's columns as go in whole squares, and returns their number. */
INLINE ptrdiff_t store_squares(const real *c, const struct segment *segment, const struct destination *to) {
#ifdef SQUARE
    const ptrdiff_t columns = to->columns, stride = to->stride, skip = segment->skip;
    char *out = to->out + segment->row * stride;
    if (segment->count % SQUARE) return 0;
    for (ptrdiff_t i = 0; i < segment->count; i += SQUARE, out += SQUARE * stride)
        for (ptrdiff_t j = 0; j + SQUARE <= columns; j += SQUARE) {
            const char *from[SQUARE];
            square_row rows[SQUARE];
            UNROLL for (int q = 0; q < SQUARE; q++) from[q] = (const char *)(c + (j + q) * TILE_REALS);
            load_transposed(from, (skip + i) * sizeof(real), rows);
            UNROLL for (int q = 0; q < SQUARE; q++) store_square_row((real *)(out + q * stride) + j, rows[q]);
        }
    return columns / SQUARE * SQUARE;
#else
    return 0;
#endif
}

/* Stores one row of tiles. */
static void store(const real *c, const struct segment *segments, const struct destination *to) {
    const real sign = to->conjugate ? -1 : 1;
    for (int s = 0; s < TILE_SEGMENTS; s++, c += LANES) {
        if (to->parts == 2) store_entries(2, to->add, c, segments + s, 0, sign, to);
        else if (to->add) store_entries(1, 1, c, segments + s, 0, 1, to);
        else store_entries(1, 0, c, segments + s, store_squares(c, segments + s, to), 1, to);
    }
}

/* A walk through the next slab in the order of memory, which the tiles take in turns. A step prefetches one tile's
 * segments of a column, and copies those of the column `lead` before it. */
struct walk {
    const struct slab *slab;
    ptrdiff_t lead, steps_in_tile, column, steps_left;
    const struct segment *segments;
    const char *ahead, *behind;
    char *to;
};

INLINE void begin_column(const int copying, struct walk *walk, ptrdiff_t column) {
    const struct slab *slab = walk->slab;
    walk->column = column, walk->steps_left = column < slab->terms ? slab->count / TILE_SEGMENTS : 0;
    if (!walk->steps_left) return;
    walk->segments = slab->segments, walk->ahead = slab->a + slab->columns[column];
    prefetch(walk->ahead + slab->segments[slab->count - 1].offset + VECTOR_BYTES - 1); /* the last line of all */
    if (!copying) return;
    const ptrdiff_t behind = MAX(column - walk->lead, 0); /* until the lead is reached, the first is copied again */
    walk->behind = slab->a + slab->columns[behind], walk->to = slab->copy + behind * TILE_BYTES;
}

/* Where a tile reads its terms: from a `copy`, or else from the `columns` of its `segments`. */
struct operands {
    const char *segments[TILE_SEGMENTS];
    const ptrdiff_t *columns;
    const real *copy, *b;
};

INLINE void add_terms(const int copying, const int columns, const int terms, struct operands *at,
                      vec sum[TILE_WIDTH][TILE_SEGMENTS]) {
    UNROLL for (int p = 0; p < terms; p++) {
        vec left[TILE_SEGMENTS];
        UNROLL for (int i = 0; i < TILE_SEGMENTS; i++)
            left[i] = vload(copying ? at->copy + p * TILE_REALS + i * LANES
                                    : (const real *)(at->segments[i] + at->columns[p]));
        UNROLL for (int j = 0; j < columns; j++) {
            const vec right = vsplat(at->b[p * TILE_WIDTH + j]);
            UNROLL for (int i = 0; i < TILE_SEGMENTS; i++) sum[j][i] = vaccumulate(sum[j][i], left[i], right);
        }
    }
    at->b += terms * TILE_WIDTH;
    if (copying) at->copy += terms * TILE_REALS;
    else at->columns += terms;
}

/* `pace` is the number of terms to a step of the walk. */
INLINE void tile(const int copying, const int columns, const int pace, struct operands at, ptrdiff_t terms,
                 struct walk *walk, real *c, int add) {
    vec sum[TILE_WIDTH][TILE_SEGMENTS];
    UNROLL for (int j = 0; j < columns; j++)
        UNROLL for (int i = 0; i < TILE_SEGMENTS; i++) sum[j][i] = vzero();
    const real *const end = at.b + terms * TILE_WIDTH;
    for (ptrdiff_t left = walk->steps_in_tile; left && walk->steps_left;) {
        const ptrdiff_t steps = MIN(left, walk->steps_left), pitch = walk->slab->pitch;
        const struct segment *segments = walk->segments, *const stop = segments + steps * TILE_SEGMENTS;
        const char *const ahead = walk->ahead, *const behind = walk->behind;
        char *to = walk->to;
        do {
            prefetch_segments(ahead, segments);
            if (copying) copy_segments(behind, segments, to), to += pitch;
            add_terms(copying, columns, pace, &at, sum);
        } while ((segments += TILE_SEGMENTS) != stop);
        left -= steps, walk->steps_left -= steps, walk->segments = stop, walk->to = to;
        if (!walk->steps_left) begin_column(copying, walk, walk->column + 1);
    }
    while (at.b != end) add_terms(copying, columns, 1, &at, sum);
    if (add)
        UNROLL for (int j = 0; j < columns; j++)
            UNROLL for (int i = 0; i < TILE_SEGMENTS; i++)
                sum[j][i] = vadd(sum[j][i], vload(c + j * TILE_REALS + i * LANES));
    UNROLL for (int j = 0; j < columns; j++)
        UNROLL for (int i = 0; i < TILE_SEGMENTS; i++) vstore(c + j * TILE_REALS + i * LANES, sum[j][i]);
}

INLINE void tiles(const int copying, const int pace, const struct slab *now, const struct slab *next, const real *b,
                  ptrdiff_t panel_terms, ptrdiff_t width, real *c, int add, const struct destination *to) {
    const ptrdiff_t count = CEIL_DIV(width, TILE_WIDTH) * now->count, terms = now->terms;
    struct walk walk = {.slab = next, .steps_in_tile = MIN(CEIL_DIV(next->count * next->terms, count), terms / pace)};
    if (copying && next->terms) walk.lead = CEIL_DIV(LEAD_BYTES, next->count * VECTOR_BYTES);
    begin_column(copying, &walk, 0);
    struct operands at = {.columns = now->columns};
    for (ptrdiff_t first = 0; first < now->count; first += TILE_SEGMENTS) {
        if (copying) at.copy = (const real *)(now->copy + first / TILE_SEGMENTS * now->pitch);
        else UNROLL for (int i = 0; i < TILE_SEGMENTS; i++) at.segments[i] = now->a + now->segments[first + i].offset;
        for (ptrdiff_t j = 0; j < width; j += TILE_WIDTH) {
            real *out = c + first * LANES * width + j * TILE_REALS;
            at.b = b + j * panel_terms;
            if (width - j >= TILE_WIDTH) tile(copying, TILE_WIDTH, pace, at, terms, &walk, out, add);
#if TILE_WIDTH == 8
            else if (width - j == 6) tile(copying, 6, pace, at, terms, &walk, out, add);
            else if (width - j == 4) tile(copying, 4, pace, at, terms, &walk, out, add);
#endif
            else tile(copying, 2, pace, at, terms, &walk, out, add);
        }
        if (to) store(c + first * LANES * width, now->segments + first, to);
    }
    fetch(next, MAX(walk.column - walk.lead, 0));
}

/* The tiles side by side share one step of the walk for each of their terms. The fewer they are, the more often each
 * takes a step. */
INLINE void paced_tiles(const int copying, const struct slab *now, const struct slab *next, const real *b,
                        ptrdiff_t panel_terms, ptrdiff_t width, real *c, int add, const struct destination *to) {
    if (width > 3 * TILE_WIDTH) tiles(copying, 4, now, next, b, panel_terms, width, c, add, to);
    else if (width > TILE_WIDTH) tiles(copying, 2, now, next, b, panel_terms, width, c, add, to);
    else tiles(copying, 1, now, next, b, panel_terms, width, c, add, to);
}

static void multiply(const struct slab *now, const struct slab *next, const void *packed, ptrdiff_t first,
                     ptrdiff_t k, ptrdiff_t width, void *c, int add, const struct destination *to) {
    const real *b = (const real *)packed + first * TILE_WIDTH;
    if (now->copy) paced_tiles(1, now, next, b, k, width, c, add, to);
    else paced_tiles(0, now, next, b, k, width, c, add, to);
}

DEFINE_LOOPS(slabs) = {
    .lanes = LANES,
    .tile_width = TILE_WIDTH,
    .pack = pack,
    .fetch = fetch,
    .multiply = multiply,
};
