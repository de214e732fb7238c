#include "gram.h"

#include "simd.h"

#define DOUBLE_LANES (VECTOR_BYTES > 16 ? VECTOR_BYTES / 8 : 2)
#define STRIP (3 * LANES)

/* Copies one term of DOUBLE_LANES rows, as reals or, if `widen`, as doubles. */
INLINE void put(const int widen, void *packed, ptrdiff_t place, const real *restrict values, double scale) {
    UNROLL for (int i = 0; i < DOUBLE_LANES; i++) {
        if (widen) ((double *)packed)[place + i] = scale * values[i];
        else ((real *)packed)[place + i] = (real)scale * values[i];
    }
}

#if VECTOR_BYTES > 16
/* Copies four neighbouring terms of four rows, which transposes them. */
INLINE void put_square(const int widen, void *packed, ptrdiff_t place, ptrdiff_t strip, const char *const *row,
                       ptrdiff_t offset, double scale) {
#if HOSVD_BITS == 32
    __m128 terms[4];
    UNROLL for (int i = 0; i < 4; i++) terms[i] = _mm_loadu_ps((const float *)(row[i] + offset));
    _MM_TRANSPOSE4_PS(terms[0], terms[1], terms[2], terms[3]);
    UNROLL for (int p = 0; p < 4; p++, place += strip)
        if (widen)
            _mm256_storeu_pd((double *)packed + place, _mm256_mul_pd(_mm256_set1_pd(scale), _mm256_cvtps_pd(terms[p])));
        else _mm_storeu_ps((float *)packed + place, _mm_mul_ps(_mm_set1_ps((float)scale), terms[p]));
#else
    UNROLL for (int p = 0; p < 4; p += 2, place += 2 * strip) {
        __m256d pairs[2]; /* two terms of rows i and i + 2 */
        UNROLL for (int i = 0; i < 2; i++) {
            const __m256d low = _mm256_castpd128_pd256(_mm_loadu_pd((const double *)(row[i] + offset) + p));
            const __m128d high = _mm_loadu_pd((const double *)(row[i + 2] + offset) + p);
            pairs[i] = _mm256_mul_pd(_mm256_set1_pd(scale), _mm256_insertf128_pd(low, high, 1));
        }
        _mm256_storeu_pd((double *)packed + place, _mm256_unpacklo_pd(pairs[0], pairs[1]));
        _mm256_storeu_pd((double *)packed + place + strip, _mm256_unpackhi_pd(pairs[0], pairs[1]));
    }
#endif
}
#endif

INLINE int are_adjacent(const ptrdiff_t offsets[4]) {
    const ptrdiff_t step = sizeof(real);
    return offsets[1] - offsets[0] == step && offsets[2] - offsets[1] == step && offsets[3] - offsets[2] == step;
}

INLINE void pack_as(const int widen, const char *a, const ptrdiff_t *rows, ptrdiff_t n, const ptrdiff_t *sums,
                    ptrdiff_t k, double scale, void *packed) {
    const ptrdiff_t strip = widen ? 3 * DOUBLE_LANES : STRIP;
    ptrdiff_t in_squares = 0; /* the leading terms that lie in fours side by side */
    while (VECTOR_BYTES > 16 && in_squares + 4 <= k && are_adjacent(sums + in_squares)) in_squares += 4;
    for (ptrdiff_t first = 0; first < n; first += DOUBLE_LANES) {
        const ptrdiff_t place = first / strip * strip * k + first % strip;
        const ptrdiff_t count = n - first < DOUBLE_LANES ? n - first : DOUBLE_LANES;
        const char *row[DOUBLE_LANES];
        int contiguous = count == DOUBLE_LANES;
        for (ptrdiff_t i = 0; i < DOUBLE_LANES; i++) {
            row[i] = a + rows[first + (i < count ? i : 0)];
            contiguous &= row[i] == row[0] + i * sizeof(real);
        }
#if VECTOR_BYTES > 16
        for (ptrdiff_t p = 0; p < in_squares; p += 4)
            UNROLL for (int i = 0; i < DOUBLE_LANES; i += 4)
                put_square(widen, packed, place + p * strip + i, strip, row + i, sums[p], scale);
#endif
        if (contiguous)
            for (ptrdiff_t p = in_squares; p < k; p++)
                put(widen, packed, place + p * strip, (const real *)(row[0] + sums[p]), scale);
        else
            for (ptrdiff_t p = in_squares; p < k; p++) {
                real values[DOUBLE_LANES];
                UNROLL for (int i = 0; i < DOUBLE_LANES; i++) values[i] = *(const real *)(row[i] + sums[p]);
                put(widen, packed, place + p * strip, values, scale);
            }
    }
}

static void pack(const char *a, const ptrdiff_t *rows, ptrdiff_t n, const ptrdiff_t *sums, ptrdiff_t k, double scale,
                 void *packed) {
    pack_as(0, a, rows, n, sums, k, scale, packed);
}

static void pack_double(const char *a, const ptrdiff_t *rows, ptrdiff_t n, const ptrdiff_t *sums, ptrdiff_t k,
                        double scale, void *packed) {
    pack_as(1, a, rows, n, sums, k, scale, packed);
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

struct cursor {
    ptrdiff_t run, line;
};

INLINE void fetch_line(const struct upcoming *next, struct cursor *at) {
    if (at->run == next->run_count) return;
    prefetch_far(next->a + next->runs[at->run] + next->lines[at->line]);
    at->line += next->line_step;
    if (at->line >= next->line_count) at->line = 0, at->run++;
}

INLINE void tile(const int vectors, const real *left, const real *right, ptrdiff_t k, double weight, double *g,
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
        UNROLL for (int j = 0; j < vectors; j++) vadd_to_doubles(g + i * STRIP + j * LANES, weight, sum[i][j]);
}

static void update(const void *block, ptrdiff_t n, ptrdiff_t k, ptrdiff_t first, ptrdiff_t step, double weight,
                   double *g, const struct upcoming *upcoming) {
    const real *packed = block;
    const ptrdiff_t padded = (n + STRIP - 1) / STRIP * STRIP;
    const struct upcoming next = *upcoming;
    struct cursor at = {.run = 0, .line = 0};
    /* Spread the prefetches over all the tiles: there are about n / (2 STRIP step) rounds per cache line. */
    ptrdiff_t fetch_mask = 0;
    while (4 * STRIP * TILE_ROWS * step * (fetch_mask + 1) <= 64 / (ptrdiff_t)sizeof(real) * n) fetch_mask = 2 * fetch_mask + 1;
    for (ptrdiff_t column = first * STRIP; column < n; column += step * STRIP)
        for (ptrdiff_t row = column; row < n; row += TILE_ROWS) {
            const real *left = packed + row / STRIP * STRIP * k + row % STRIP, *right = packed + column * k;
            double *out = g + column * padded + row * STRIP;
            const ptrdiff_t reach = row + TILE_ROWS - column;
            if (reach > 2 * LANES) tile(3, left, right, k, weight, out, &next, &at, fetch_mask);
            else if (reach > LANES) tile(2, left, right, k, weight, out, &next, &at, fetch_mask);
            else tile(1, left, right, k, weight, out, &next, &at, fetch_mask);
        }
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
