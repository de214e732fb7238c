#include "gram.h"

#include "simd.h"

#define DOUBLE_LANES (VECTOR_BYTES > 16 ? VECTOR_BYTES / 8 : 2)
#define STRIP (3 * LANES)

/* The rows that are packed together. */
#define GROUP(widen) ((widen) ? DOUBLE_LANES : MIN(LANES, 8))

/* Copies one term of `count` rows, as reals or, if `widen`, as doubles. */
INLINE void put(const int widen, const int count, void *restrict packed, ptrdiff_t place, const real *restrict values,
                double scale) {
    UNROLL for (int i = 0; i < count; i++) {
        if (widen) ((double *)packed)[place + i] = scale * values[i];
        else ((real *)packed)[place + i] = (real)scale * values[i];
    }
}

#ifdef SQUARE
/* Copies four neighbouring terms of a group of rows, which transposes them. */
INLINE void put_four(const int widen, void *packed, ptrdiff_t place, ptrdiff_t strip, const char *const *row,
                     ptrdiff_t offset, double scale) {
#ifdef NEON
    const char *rows[SQUARE]; /* a group that is widened fills only half of a square */
    UNROLL for (int i = 0; i < SQUARE; i++) rows[i] = row[i % GROUP(widen)];
    UNROLL for (int first = 0; first < 4; first += SQUARE) {
        vec terms[SQUARE];
        load_transposed(rows, offset + first * sizeof(real), terms);
        UNROLL for (int p = 0; p < SQUARE; p++, place += strip) {
            const float64x2_t doubles = BY_PRECISION(vcvt_f64_f32(vget_low_f32(terms[p])), terms[p]);
            if (widen) vst1q_f64((double *)packed + place, vmulq_n_f64(doubles, scale));
            else vstore((real *)packed + place, vmul(vsplat((real)scale), terms[p]));
        }
    }
#else
#if HOSVD_BITS == 32
    if (!widen) {
        __m256 both[4]; /* the terms of rows i and i + 4 */
        UNROLL for (int i = 0; i < 4; i++) {
            const __m256 low = _mm256_castps128_ps256(_mm_loadu_ps((const float *)(row[i] + offset)));
            const __m128 high = _mm_loadu_ps((const float *)(row[i + 4] + offset));
            both[i] = _mm256_mul_ps(_mm256_set1_ps((float)scale), _mm256_insertf128_ps(low, high, 1));
        }
        const __m256 early[2] = {_mm256_unpacklo_ps(both[0], both[1]), _mm256_unpacklo_ps(both[2], both[3])};
        const __m256 late[2] = {_mm256_unpackhi_ps(both[0], both[1]), _mm256_unpackhi_ps(both[2], both[3])};
        float *out = (float *)packed + place;
        _mm256_storeu_ps(out, _mm256_shuffle_ps(early[0], early[1], 0x44));
        _mm256_storeu_ps(out + strip, _mm256_shuffle_ps(early[0], early[1], 0xee));
        _mm256_storeu_ps(out + 2 * strip, _mm256_shuffle_ps(late[0], late[1], 0x44));
        _mm256_storeu_ps(out + 3 * strip, _mm256_shuffle_ps(late[0], late[1], 0xee));
        return;
    }
#endif
    UNROLL for (int i = 0; i < DOUBLE_LANES; i += 4) {
        square_row terms[4];
        load_transposed(row + i, offset, terms);
        UNROLL for (int p = 0; p < 4; p++) {
            const __m256d doubles = BY_PRECISION(_mm256_cvtps_pd(terms[p]), terms[p]);
            _mm256_storeu_pd((double *)packed + place + p * strip + i, _mm256_mul_pd(_mm256_set1_pd(scale), doubles));
        }
    }
#endif
}
#endif

INLINE void pack_as(const int widen, const struct block *block, ptrdiff_t start, ptrdiff_t stop) {
    const ptrdiff_t strip = widen ? 3 * DOUBLE_LANES : STRIP, group = GROUP(widen), k = block->k, *sums = block->sums;
    const double scale = block->scale;
    void *packed = block->packed;
    for (ptrdiff_t first = start; first < stop; first += group) {
        const ptrdiff_t place = first / strip * strip * k + first % strip, count = MIN(block->n - first, group);
        const char *row[GROUP(0)];
        int contiguous = count == group, paired = count == group; /* as the two parts of complex rows are */
        UNROLL for (ptrdiff_t i = 0; i < group; i++) {
            row[i] = block->a + block->rows[first + (i < count ? i : 0)];
            contiguous &= row[i] == row[0] + i * sizeof(real);
            paired &= row[i] == row[i / 2 * 2] + i % 2 * sizeof(real);
        }
        ptrdiff_t p = 0;
        for (; contiguous && p < k; p++)
            put(widen, group, packed, place + p * strip, (const real *)(row[0] + sums[p]), scale);
        for (; paired && p < k; p++)
            UNROLL for (int i = 0; i < group; i += 2)
                put(widen, 2, packed, place + p * strip + i, (const real *)(row[i] + sums[p]), scale);
        while (p < k) {
#ifdef SQUARE
            if (block->adjacent[p] >= 4) {
                const ptrdiff_t end = p + block->adjacent[p];
                for (ptrdiff_t offset = sums[p]; p + 4 <= end; p += 4, offset += 4 * sizeof(real))
                    put_four(widen, packed, place + p * strip, strip, row, offset, scale);
                continue;
            }
#endif
            real values[GROUP(0)];
            UNROLL for (int i = 0; i < group; i++) values[i] = *(const real *)(row[i] + sums[p]);
            put(widen, group, packed, place + p * strip, values, scale);
            p++;
        }
    }
}

static void pack(const struct block *block, ptrdiff_t start, ptrdiff_t stop) { pack_as(0, block, start, stop); }

static void pack_double(const struct block *block, ptrdiff_t start, ptrdiff_t stop) {
    pack_as(1, block, start, stop);
}

static double packed_squares(const void *block, ptrdiff_t n, ptrdiff_t k) {
    const real *packed = block;
    double total = 0;
    for (ptrdiff_t first = 0; first < n; first += STRIP) {
        double sums[STRIP] = {0};
        for (ptrdiff_t p = 0; p < k;) {
            vec few[3] = {vzero(), vzero(), vzero()};
            for (const ptrdiff_t end = p + 8 < k ? p + 8 : k; p < end; p++, packed += STRIP)
                UNROLL for (int j = 0; j < 3; j++)
                    few[j] = vfma(vload(packed + j * LANES), vload(packed + j * LANES), few[j]);
            UNROLL for (int j = 0; j < 3; j++) vadd_to_doubles(sums + j * LANES, 1, few[j]);
        }
        for (int i = 0; i < STRIP && first + i < n; i++) total += sums[i];
    }
    return total;
}

#define TILE_ROWS (VECTOR_BYTES > 16 ? DOUBLE_LANES : REGISTERS == 32 ? 6 : 3)

#define STEP_TERMS 4
#define PACKED_ROWS 8

/* A walk through the next block's cache lines, run by run, which the tiles take in turns and prefetch. */
struct walk {
    const char *a;
    const ptrdiff_t *runs, *entries;
    ptrdiff_t run_count, entry_count, stride, lines_in_run, lines_in_tile, run, line;
};

/* Adds to the sums from `first` on in each row. */
INLINE void add_term(const int vectors, const int first, const real *left, const real *right, vec sum[TILE_ROWS][3]) {
    vec columns[3];
    UNROLL for (int j = 0; j < vectors; j++) columns[j] = vload(right + j * LANES);
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        const vec entry = vsplat(left[i]);
        UNROLL for (int j = 0; j < vectors; j++) sum[i][first + j] = vaccumulate(sum[i][first + j], entry, columns[j]);
    }
}

INLINE void tile(const int vectors, const real *left, const real *right, ptrdiff_t k, double weight, double *g,
                 struct walk *walk) {
    const int chains = vectors == 1 ? 2 : 1; /* with a single sum to a row, each addition would wait for the last */
    vec sum[TILE_ROWS][3];
    UNROLL for (int i = 0; i < TILE_ROWS; i++)
        UNROLL for (int j = 0; j < vectors * chains; j++) sum[i][j] = vzero();
    const real *const end = right + k * STRIP;
    for (ptrdiff_t due = walk->lines_in_tile; due && walk->run < walk->run_count;) {
        const ptrdiff_t lines = MIN(due, walk->lines_in_run - walk->line), stride = walk->stride;
        const ptrdiff_t *entry = walk->entries + walk->line * stride;
        const char *run = walk->a + walk->runs[walk->run];
        for (const real *stop = right + lines * STRIP; right != stop; entry += stride, left += STRIP, right += STRIP) {
            prefetch(run + *entry);
            add_term(vectors, 0, left, right, sum);
        }
        due -= lines, walk->line += lines;
        if (walk->line < walk->lines_in_run) break;
        prefetch(run + walk->entries[walk->entry_count - 1]);
        walk->line = 0, walk->run++;
    }
    for (ptrdiff_t steps = (end - right) / (STEP_TERMS * STRIP); steps; steps--)
        UNROLL for (int p = 0; p < STEP_TERMS; p++, left += STRIP, right += STRIP)
            add_term(vectors, p % chains, left, right, sum);
    for (; right != end; left += STRIP, right += STRIP) add_term(vectors, 0, left, right, sum);
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        if (chains == 2) sum[i][0] = vadd(sum[i][0], sum[i][1]);
        UNROLL for (int j = 0; j < vectors; j++) vadd_to_doubles(g + i * STRIP + j * LANES, weight, sum[i][j]);
    }
}

/* Given room of its own, the next block is packed as it arrives. Runs that lie a power of two apart would not all stay
 * in the cache until the end. */
static void update(const struct block *block, const struct block *next, ptrdiff_t split, double weight, double *g,
                   ptrdiff_t padded) {
    const real *packed = block->packed;
    const ptrdiff_t n = block->n, k = block->k, columns = split ? split : n;
    struct walk walk = {.a = next->a, .stride = next->line_step};
    if (next->rows_are_inner) {
        walk.runs = next->sums, walk.run_count = next->k;
        walk.entries = next->rows, walk.entry_count = n;
    } else if (next->k) {
        walk.runs = next->rows, walk.run_count = n;
        walk.entries = next->sums, walk.entry_count = next->k;
    }
    ptrdiff_t tiles = 0, rows_packed = 0;
    for (ptrdiff_t column = 0; column < columns; column += STRIP) tiles += CEIL_DIV(n - MAX(column, split), TILE_ROWS);
    walk.lines_in_run = CEIL_DIV(walk.entry_count, walk.stride);
    walk.lines_in_tile = MIN(CEIL_DIV(walk.lines_in_run * walk.run_count, MAX(tiles - 1, 1)), k);
    for (ptrdiff_t column = 0; column < columns; column += STRIP)
        for (ptrdiff_t row = MAX(column, split); row < n; row += TILE_ROWS) {
            const real *left = packed + row / STRIP * STRIP * k + row % STRIP, *right = packed + column * k;
            double *out = g + column * padded + row * STRIP;
            const ptrdiff_t reach = row + TILE_ROWS - column, arrived = walk.run / PACKED_ROWS * PACKED_ROWS;
            if (reach > 2 * LANES) tile(3, left, right, k, weight, out, &walk);
            else if (reach > LANES) tile(2, left, right, k, weight, out, &walk);
            else tile(1, left, right, k, weight, out, &walk);
            if (arrived > rows_packed && next->packed != packed) {
                next->pack(next, rows_packed, arrived);
                rows_packed = arrived;
            }
        }
    next->pack(next, rows_packed, n);
}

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

DEFINE_LOOPS(gram) = {
    .strip = STRIP,
    .pack = pack,
    .pack_double = pack_double,
    .packed_squares = packed_squares,
    .update = update,
    .squares = squares,
};
