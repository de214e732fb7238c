#include "product.h"

#include "simd.h"

/* A tile's accumulators, its vectors of b and one broadcast must fit in the registers. NEON needs no broadcast, and
 * compilers then hold an entry of every row at once. */
#ifdef NEON
#define TILE_ROWS(vectors) ((vectors) == 3 ? 6 : 8)
#else
#define TILE_ROWS(vectors) (REGISTERS == 32 || (vectors) == 1 ? 8 : 12 / (vectors))
#endif

#define CHAIN_END(p, k) (HOSVD_BITS == 32 ? MIN(k, (p) + SINGLE_CHAIN) : (k))

/* Four vectors go as two panels of two: a panel of one does more loads than multiplications. */
INLINE ptrdiff_t panel_width(ptrdiff_t remaining) {
    const ptrdiff_t vectors = (remaining + LANES - 1) / LANES;
    return (vectors == 4 ? 2 : vectors > 3 ? 3 : vectors) * LANES;
}

/* The next vector of a row of b, which has `count` reals left. */
INLINE vec gathered(const char *b, ptrdiff_t stride, ptrdiff_t count, const int parts) {
    if (stride == parts * (ptrdiff_t)sizeof(real))
        return count >= LANES ? vload((const real *)b) : vload_first((const real *)b, count);
    real lanes[LANES];
    UNROLL for (int j = 0; j < LANES; j++) lanes[j] = j < count ? ((const real *)(b + j / parts * stride))[j % parts] : 0;
    return vload(lanes);
}

INLINE void pack_typed(const char *b, ptrdiff_t row_stride, ptrdiff_t column_stride, ptrdiff_t k, ptrdiff_t reals,
                       const int parts, vec factor, vec turn, real *restrict out) {
    for (ptrdiff_t first = 0, width; first < reals; first += width) {
        width = panel_width(reals - first);
        for (ptrdiff_t p = 0; p < k; p++, out += parts * width)
            for (ptrdiff_t j = 0; j < width; j += LANES) {
                const char *from = b + p * row_stride + (first + j) / parts * column_stride;
                const vec entries = gathered(from, column_stride, reals - first - j, parts);
                vstore(out + j, vmul(factor, entries));
                if (parts == 2) vstore(out + width + j, vmul(turn, vswap(entries)));
            }
    }
}

static void pack(const char *b, ptrdiff_t row_stride, ptrdiff_t column_stride, ptrdiff_t k, ptrdiff_t columns,
                 ptrdiff_t parts, double scale, int conjugate, void *packed) {
    real turn[LANES];
    for (int j = 0; j < LANES; j++) turn[j] = (real)(j % 2 != !!conjugate ? scale : -scale);
    if (parts == 1) pack_typed(b, row_stride, column_stride, k, columns, 1, vsplat((real)scale), vzero(), packed);
    else pack_typed(b, row_stride, column_stride, k, 2 * columns, 2, vsplat((real)scale), vload(turn), packed);
}

INLINE void add_term(const int vectors, const char *const *row, ptrdiff_t offset, const real *b, vec sum[8][3]) {
    const int height = TILE_ROWS(vectors);
    vec right[3];
    UNROLL for (int j = 0; j < vectors; j++) right[j] = vload(b + j * LANES);
    UNROLL for (int i = 0; i < height; i++) {
        const vec left = vsplat(*(const real *)(row[i] + offset));
        UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = vaccumulate(sum[i][j], left, right[j]);
    }
}

INLINE void store_tile(const int vectors, vec sum[8][3], real *c, ptrdiff_t width, int add) {
    const int height = TILE_ROWS(vectors);
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < vectors; j++) {
            real *out = c + i * width + j * LANES;
            vstore(out, add ? vadd(vload(out), sum[i][j]) : sum[i][j]);
        }
}

INLINE void clear_tile(const int vectors, vec sum[8][3]) {
    const int height = TILE_ROWS(vectors);
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = vzero();
}

INLINE void tile(const int vectors, const char *a, const ptrdiff_t *rows, const ptrdiff_t *ahead, const ptrdiff_t *sums,
                 ptrdiff_t k, const real *b, real *c, ptrdiff_t width, int add) {
    const int height = TILE_ROWS(vectors);
    const char *row[8];
    UNROLL for (int i = 0; i < height; i++) row[i] = a + rows[i];
    for (ptrdiff_t p = 0; p < k; add = 1) {
        vec sum[8][3];
        clear_tile(vectors, sum);
        /* Whichever of rows and sums is contiguous, this diagonal walk meets each cache line of a later tile. */
        for (const ptrdiff_t end = CHAIN_END(p, k); p < end; p++) {
            prefetch(a + ahead[p & 7] + sums[p]);
            add_term(vectors, row, sums[p], b + p * vectors * LANES, sum);
        }
        store_tile(vectors, sum, c, width, add);
    }
}

/* The tiles of one panel, which share out the `later` rows and prefetch them. */
INLINE void tiles(const int vectors, const char *a, const ptrdiff_t *rows, ptrdiff_t m, const ptrdiff_t *sums,
                  ptrdiff_t k, const ptrdiff_t *later, int later_count, const real *b, real *c, ptrdiff_t width,
                  int add) {
    const int count = CEIL_DIV((int)m, TILE_ROWS(vectors)), share = CEIL_DIV(later_count, count);
    for (int t = 0; t < count; t++) {
        const ptrdiff_t i = t * TILE_ROWS(vectors);
        ptrdiff_t ahead[8];
        UNROLL for (int q = 0; q < 8; q++) ahead[q] = later[t * share + q * share / 8];
        tile(vectors, a, rows + i, ahead, sums, k, b, c + i * width, width, add);
    }
}

enum { FEW_TERMS = 8 };

/* A tile of so few terms would take longer to set up than to compute. So b stays in registers, and rows go singly. */
INLINE void single_rows(const int k, const char *a, const ptrdiff_t *rows, ptrdiff_t m, const ptrdiff_t *sums,
                        const real *b, ptrdiff_t width, real *c) {
    for (ptrdiff_t j = 0; j < width; j += LANES) {
        const char *column[FEW_TERMS] = {0};
        vec right[FEW_TERMS] = {vzero()};
        UNROLL for (int p = 0; p < k; p++) column[p] = a + sums[p], right[p] = vload(b + p * width + j);
        for (ptrdiff_t i = 0; i < m; i++) {
            vec sum = vzero();
            UNROLL for (int p = 0; p < k; p++) sum = vfma(vsplat(*(const real *)(column[p] + rows[i])), right[p], sum);
            vstore(c + i * width + j, sum);
        }
    }
}

static void multiply(const char *a, const ptrdiff_t *rows, ptrdiff_t m, const ptrdiff_t *sums, ptrdiff_t k,
                     ptrdiff_t step, ptrdiff_t ahead, const void *packed, ptrdiff_t width, void *c, int add) {
    if (!add && width <= 2 * LANES)
        UNROLL for (int terms = 1; terms <= FEW_TERMS; terms++)
            if (k == terms) {
                single_rows(terms, a, rows, m, sums, packed, width, c);
                return;
            }
    for (ptrdiff_t p = 0; p < k; p += step, add = 1)
        for (ptrdiff_t i = 0; i < m; i += ROW_GROUP) {
            const ptrdiff_t terms = MIN(k - p, step), count = MIN(m - i, ROW_GROUP);
            /* The panels share the prefetches, so that memory is kept busy all the time. */
            for (ptrdiff_t j = 0, panel, from = 0, to; j < width; j += panel, from = to) {
                panel = panel_width(width - j), to = count * (j + panel) / width;
                const ptrdiff_t *now = rows + i, *later = now + ahead + from;
                const real *b = (const real *)packed + j * k + p * panel;
                real *out = (real *)c + i * width + j;
                const int share = (int)(to - from);
                if (panel == 3 * LANES) tiles(3, a, now, count, sums + p, terms, later, share, b, out, width, add);
                else if (panel == 2 * LANES) tiles(2, a, now, count, sums + p, terms, later, share, b, out, width, add);
                else tiles(1, a, now, count, sums + p, terms, later, share, b, out, width, add);
            }
        }
}

/* ---- Small matrices, which are not worth packing ---- */

enum { SMALL_ROWS = 4 };

/* The last of the `vectors` holds only `rest` columns. Rows past the end repeat the last one, and are not stored. */
INLINE void small_tiles(const int vectors, const real *a, ptrdiff_t row_stride, ptrdiff_t term_stride, ptrdiff_t m,
                        ptrdiff_t k, const real *b, ptrdiff_t n, ptrdiff_t rest, real scale, real *c, int add) {
    for (ptrdiff_t i = 0; i < m; i += SMALL_ROWS) {
        const real *row[SMALL_ROWS];
        vec sum[SMALL_ROWS][3], right[3];
        UNROLL for (int r = 0; r < SMALL_ROWS; r++) {
            row[r] = a + MIN(i + r, m - 1) * row_stride;
            UNROLL for (int v = 0; v < vectors; v++) sum[r][v] = vzero();
        }
        for (ptrdiff_t p = 0; p < k; p++) {
            UNROLL for (int v = 0; v < vectors; v++)
                right[v] = v + 1 < vectors ? vload(b + p * n + v * LANES) : vload_first(b + p * n + v * LANES, rest);
            UNROLL for (int r = 0; r < SMALL_ROWS; r++) {
                const vec left = vsplat(row[r][p * term_stride]);
                UNROLL for (int v = 0; v < vectors; v++) sum[r][v] = vfma(left, right[v], sum[r][v]);
            }
        }
        UNROLL for (int r = 0; r < SMALL_ROWS; r++)
            UNROLL for (int v = 0; v < vectors; v++)
                if (i + r < m) {
                    real *out = c + (i + r) * n + v * LANES;
                    const ptrdiff_t count = v + 1 < vectors ? LANES : rest;
                    vstore_first(out, count, vfma(vsplat(scale), sum[r][v], add ? vload_first(out, count) : vzero()));
                }
    }
}

static void multiply_small(const void *a, ptrdiff_t row_stride, ptrdiff_t term_stride, ptrdiff_t m, ptrdiff_t k,
                           const void *b, ptrdiff_t n, double scale, void *c, int add) {
    const ptrdiff_t most = (REGISTERS > 16 ? 3 : 2) * LANES, size = sizeof(real);
    for (ptrdiff_t j = 0; j < n; j += most) {
        const ptrdiff_t width = MIN(n - j, most);
        UNROLL for (int vectors = 1; vectors <= most / LANES; vectors++)
            if (CEIL_DIV(width, LANES) == vectors)
                small_tiles(vectors, a, row_stride / size, term_stride / size, m, k, (const real *)b + j, n,
                            width - (vectors - 1) * LANES, (real)scale, (real *)c + j, add);
    }
}

/* ---- Rows that are long runs of memory ---- */

#define STEP_TERMS 4
#define LEAD_BYTES 4096

/* A walk through later rows, one after another, which the tiles take in turns so that memory is kept evenly busy.
 * For each STEP_TERMS terms, a tile prefetches the next `stride` bytes. */
struct walk {
    const ptrdiff_t *row, *last_row;
    ptrdiff_t stride, steps_in_row, step;
};

INLINE void long_tile(const int vectors, const char *a, const ptrdiff_t *rows, struct walk *walk, ptrdiff_t k,
                      const real *b, real *c, ptrdiff_t width, int add) {
    const int height = TILE_ROWS(vectors), size = sizeof(real), lines = CEIL_DIV(height * STEP_TERMS * size, 64);
    const char *row[8];
    UNROLL for (int i = 0; i < height; i++) row[i] = a + rows[i];
    for (ptrdiff_t p = 0; p < k; add = 1) {
        const ptrdiff_t end = CHAIN_END(p, k);
        vec sum[8][3];
        clear_tile(vectors, sum);
        while (end - p >= STEP_TERMS) {
            const ptrdiff_t steps = MIN((end - p) / STEP_TERMS, walk->steps_in_row - walk->step), stride = walk->stride;
            const char *later = a + *walk->row + walk->step * stride;
            for (const ptrdiff_t stop = p + steps * STEP_TERMS; p != stop; p += STEP_TERMS, later += stride) {
                UNROLL for (int line = 0; line < lines; line++) prefetch(later + 64 * line);
                UNROLL for (int q = 0; q < STEP_TERMS; q++, b += vectors * LANES)
                    add_term(vectors, row, (p + q) * size, b, sum);
            }
            walk->step += steps;
            if (walk->step == walk->steps_in_row) walk->step = 0, walk->row += walk->row < walk->last_row;
        }
        for (; p < end; p++, b += vectors * LANES) add_term(vectors, row, p * size, b, sum);
        store_tile(vectors, sum, c, width, add);
    }
}

/* The fewest rows that make whole tiles in every panel. */
INLINE ptrdiff_t least_group(ptrdiff_t width) {
    ptrdiff_t group = TILE_ROWS(panel_width(width) / LANES);
    for (ptrdiff_t j = 0, unit = group; j < width; j += panel_width(width - j), unit = group)
        while (group % TILE_ROWS(panel_width(width - j) / LANES)) group += unit;
    return group;
}

static void multiply_long_rows(const char *a, const ptrdiff_t *rows, ptrdiff_t m, ptrdiff_t k, const void *packed,
                               ptrdiff_t width, void *c, int add) {
    const ptrdiff_t group = least_group(width), row_bytes = k * sizeof(real);
    const ptrdiff_t lead = MIN(group + LEAD_BYTES / row_bytes, ROW_OVERRUN - ROW_GROUP);
    ptrdiff_t tile_count = 0;
    for (ptrdiff_t j = 0; j < width; j += panel_width(width - j))
        tile_count += group / TILE_ROWS(panel_width(width - j) / LANES);
    struct walk walk = {.steps_in_row = MAX(tile_count * (k / STEP_TERMS) / group, 1)};
    walk.stride = CEIL_DIV(row_bytes, walk.steps_in_row);
    for (ptrdiff_t first = 0; first < m; first += group) {
        walk.row = rows + first + lead, walk.last_row = walk.row + group - 1, walk.step = 0;
        for (ptrdiff_t j = 0, panel; j < width; j += panel) {
            panel = panel_width(width - j);
            const real *b = (const real *)packed + j * k;
            for (ptrdiff_t i = first; i < MIN(m, first + group); i += TILE_ROWS(panel / LANES)) {
                real *out = (real *)c + i * width + j;
                if (panel == 3 * LANES) long_tile(3, a, rows + i, &walk, k, b, out, width, add);
                else if (panel == 2 * LANES) long_tile(2, a, rows + i, &walk, k, b, out, width, add);
                else long_tile(1, a, rows + i, &walk, k, b, out, width, add);
            }
        }
    }
}

static void store(const void *c, ptrdiff_t width, ptrdiff_t m, ptrdiff_t count, char *out, ptrdiff_t stride,
                  int add) {
    ptrdiff_t i = 0;
    /* Where rows follow each other, a row's last vector may run over into later ones, which then overwrite it. */
    if (!add && stride == count * (ptrdiff_t)sizeof(real))
        for (const ptrdiff_t inner = m - (width - 1) / count; i < inner; i++)
            for (ptrdiff_t j = 0; j < width; j += LANES)
                vstore((real *)out + i * count + j, vload((const real *)c + i * width + j));
    for (; i < m; i++) {
        const real *restrict from = (const real *)c + i * width;
        real *restrict to = (real *)(out + i * stride);
        ptrdiff_t j = 0;
        for (; j + LANES <= count; j += LANES)
            vstore(to + j, add ? vadd(vload(to + j), vload(from + j)) : vload(from + j));
        UNROLL for (int tail = 0; tail < LANES - 1; tail++)
            if (j + tail < count) to[j + tail] = add ? to[j + tail] + from[j + tail] : from[j + tail];
    }
}

enum { MASKED_RUN = 256 };

/* `numbers` has room for MASKED_RUN of them. */
INLINE double squares_of(real *numbers, ptrdiff_t count) {
    for (ptrdiff_t j = count; j % LANES; j++) numbers[j] = 0;
    vec squares = vzero();
    for (ptrdiff_t j = 0; j < count; j += LANES) squares = vfma(vload(numbers + j), vload(numbers + j), squares);
    return vsum(squares);
}

/* 1 for a flag that is set, and else 0. Flags are multiplied in, since a branch on them is a guess. */
INLINE real one_if(unsigned char flag) { return (real)((flag + 255) >> 8); }

/* `distance` for one contiguous row with gaps. It prefetches the data that lies so many bytes `later`. */
static double masked_distance(const real *model, const real *data, const unsigned char *seen, ptrdiff_t n, real scale,
                              ptrdiff_t later) {
    real gaps[MASKED_RUN];
    double total = 0;
    for (; n > 0; n -= MASKED_RUN, model += MASKED_RUN, data += MASKED_RUN, seen += MASKED_RUN) {
        const ptrdiff_t count = MIN(MASKED_RUN, n);
        for (ptrdiff_t j = 0; j < count; j += 64 / sizeof(real)) prefetch_far((const char *)(data + j) + later);
        for (ptrdiff_t j = 0; j < count; j++) gaps[j] = one_if(seen[j]) * (scale * data[j] - model[j]);
        total += squares_of(gaps, count);
    }
    return total;
}

static double fill(const void *c, const unsigned char *restrict seen, ptrdiff_t n, ptrdiff_t parts, void *x) {
    const real *restrict model = c;
    real *restrict data = x, gaps[MASKED_RUN];
    double total = 0;
    for (n *= parts; n > 0; n -= MASKED_RUN, model += MASKED_RUN, data += MASKED_RUN, seen += MASKED_RUN / parts) {
        const ptrdiff_t count = MIN(MASKED_RUN, n);
        real kept[MASKED_RUN];
        if (parts == 1) for (ptrdiff_t j = 0; j < count; j++) kept[j] = one_if(seen[j]);
        else for (ptrdiff_t j = 0; j < count; j++) kept[j] = one_if(seen[j / 2]);
        for (ptrdiff_t j = 0; j < count; j++) {
            const real old = data[j], gap = gaps[j] = (1 - kept[j]) * model[j];
            data[j] = gap + (kept[j] == 0 ? 0 : old);
        }
        total += squares_of(gaps, count);
    }
    return total;
}

/* The bytes from row i of m to the one that is prefetched with it. */
INLINE ptrdiff_t rows_ahead(const ptrdiff_t *rows, ptrdiff_t i, ptrdiff_t m) {
    return i + 16 < m ? rows[i + 16] - rows[i] : 16 * (rows[m - 1] - rows[m > 1 ? m - 2 : 0]);
}

static double distance(const void *c, ptrdiff_t c_outer, ptrdiff_t c_inner, ptrdiff_t parts, double scale,
                       const char *x, const ptrdiff_t *outer, ptrdiff_t m, const ptrdiff_t *inner, ptrdiff_t n,
                       const char *seen, const ptrdiff_t *seen_outer, const ptrdiff_t *seen_inner) {
    int contiguous = c_inner == parts && (!seen || parts == 1);
    for (ptrdiff_t j = 1; j < n; j++) contiguous &= inner[j] - inner[j - 1] == parts * (ptrdiff_t)sizeof(real);
    for (ptrdiff_t j = 1; j < n && seen; j++) contiguous &= seen_inner[j] - seen_inner[j - 1] == 1;
    double total = 0;
    for (ptrdiff_t i = 0; i < m && contiguous && seen; i++)
        total += masked_distance((const real *)c + i * c_outer, (const real *)(x + outer[i] + inner[0]),
                                 (const unsigned char *)seen + seen_outer[i] + seen_inner[0], n, (real)scale,
                                 rows_ahead(outer, i, m));
    if (contiguous && seen) return total;
    const ptrdiff_t vectorised = contiguous ? n * parts / LANES * LANES : 0;
    const vec factor = vsplat((real)scale);
    /* Four rows at a time keep the multipliers busy. Their squares then go into the double-precision total. */
    for (ptrdiff_t i = 0; i < m && vectorised; i += 4) {
        const real *model[4], *data[4];
        vec squares[4];
        UNROLL for (int r = 0; r < 4; r++) {
            const ptrdiff_t row = i + r < m ? i + r : i;
            model[r] = (const real *)c + row * c_outer, data[r] = (const real *)(x + outer[row] + inner[0]);
            squares[r] = vzero();
        }
        const ptrdiff_t later = rows_ahead(outer, i, m);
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
    .multiply_long_rows = multiply_long_rows,
    .multiply_small = multiply_small,
    .store = store,
    .distance = distance,
    .fill = fill,
};
