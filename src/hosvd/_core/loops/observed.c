#include "observed.h"

#include <string.h>

#include "simd.h"

#if HOSVD_BITS == 64

typedef const struct observed_job *Job;

INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* One vector, from number j on, of each entry's k times the root of its weight. Returns the sum of w Var(k).
 *
 * For independent a and b, Var(a b) = Var(a) (|b|^2 + Var(b)) + |a|^2 Var(b), in which nothing cancels. */
INLINE vec gather_vector(Job job, ptrdiff_t first, ptrdiff_t count, ptrdiff_t j, double *batch,
                         const ptrdiff_t factors, const int parts, const int uncertain) {
    const ptrdiff_t width = job->width, stride = (parts + uncertain) * width, order = job->order;
    const ptrdiff_t weighted = job->weighted;
    const int32_t *coords = job->coords + first * order;
    const double *roots = job->records + first * (parts + 1) + parts;
    const double *rows[MAX_OTHER_MODES];
    ptrdiff_t columns[MAX_OTHER_MODES];
    for (ptrdiff_t f = 0; f < factors; f++) rows[f] = job->factors[f] + j, columns[f] = job->columns[f];
    vec total = vzero();
    for (ptrdiff_t e = 0; e < count; e++, coords += order, batch += parts * width) {
        const double *row = rows[0] + coords[columns[0]] * stride;
        vec re = vload(row), im = parts == 2 ? vload(row + width) : vzero();
        vec variance = uncertain ? vload(row + parts * width) : vzero();
        for (ptrdiff_t f = 1; f < factors; f++) {
            row = rows[f] + coords[columns[f]] * stride;
            const vec b = vload(row), c = parts == 2 ? vload(row + width) : vzero();
            if (uncertain) {
                const vec spread = vload(row + parts * width);
                const vec known = parts == 2 ? vfma(re, re, vmul(im, im)) : vmul(re, re);
                const vec moment = parts == 2 ? vfma(b, b, vfma(c, c, spread)) : vfma(b, b, spread);
                variance = vfma(variance, moment, vmul(known, spread));
            }
            const vec product = parts == 2 ? vsub(vmul(re, b), vmul(im, c)) : vmul(re, b);
            if (parts == 2) im = vfma(re, c, vmul(im, b));
            re = product;
        }
        if (weighted) {
            const vec root = vsplat(roots[e * (parts + 1)]);
            re = vmul(re, root), im = vmul(im, root), variance = vmul(variance, vmul(root, root));
        }
        vstore(batch + j, re);
        if (parts == 2) vstore(batch + width + j, im);
        if (uncertain) total = vadd(total, variance);
    }
    return total;
}

/* Fill the batch with a row k for each of `count` entries, and add to the sums of their variances, if any. */
INLINE void gather(Job job, ptrdiff_t first, ptrdiff_t count, double *batch, double *variances, const int uncertain) {
    for (ptrdiff_t j = 0; j < job->width; j += LANES) {
        const vec total = job->parts == 2 ? gather_vector(job, first, count, j, batch, job->factor_count, 2, uncertain)
                          : job->factor_count == 1 ? gather_vector(job, first, count, j, batch, 1, 1, uncertain)
                          : job->factor_count == 2 ? gather_vector(job, first, count, j, batch, 2, 1, uncertain)
                          : gather_vector(job, first, count, j, batch, job->factor_count, 1, uncertain);
        if (uncertain) vstore(variances + j, vadd(vload(variances + j), total));
    }
}

/* sums (+)= left^T right, for `height` columns of the batch at `left` and `vectors` vectors at `right`. */
INLINE void tile(const int height, const int vectors, const double *left, const double *right, ptrdiff_t count,
                 ptrdiff_t n, double *sums, int add) {
    vec sum[8][3], row[3];
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = add ? vload(sums + i * n + j * LANES) : vzero();
    for (ptrdiff_t e = 0; e < count; e++, left += n, right += n) {
        UNROLL for (int j = 0; j < vectors; j++) row[j] = vload(right + j * LANES);
        UNROLL for (int i = 0; i < height; i++) {
            const vec number = vsplat(left[i]);
            UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = vfma(number, row[j], sum[i][j]);
        }
    }
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < vectors; j++) vstore(sums + i * n + j * LANES, sum[i][j]);
}

INLINE void tile_row(const int height, const double *batch, ptrdiff_t top, ptrdiff_t count, ptrdiff_t n,
                     double *sums, int add) {
    for (ptrdiff_t j = 0; j < top + height; j += 3 * LANES) {
        const ptrdiff_t reach = top + height - j;
        if (reach > 2 * LANES) tile(height, 3, batch + top, batch + j, count, n, sums + top * n + j, add);
        else if (reach > LANES) tile(height, 2, batch + top, batch + j, count, n, sums + top * n + j, add);
        else tile(height, 1, batch + top, batch + j, count, n, sums + top * n + j, add);
    }
}

/* The lower triangle of sums (+)= batch^T batch, in its first `used` rows. */
static void add_products(const double *batch, ptrdiff_t count, ptrdiff_t n, ptrdiff_t used, double *sums, int add) {
    ptrdiff_t top = 0;
    if (LANES == 8)
        for (; top + 4 < used; top += 8) tile_row(8, batch, top, count, n, sums, add);
    for (; top < used; top += 4) tile_row(4, batch, top, count, n, sums, add);
}

/* Each entry's value goes in the column after its k, so one product gives the Gram matrix and the right-hand side.
 * Complex rows u + i v count as real ones (u, v), and their Hermitian product is (u.u + v.v) + i (v.u - u.v). */
static void normal_equations(Job job, ptrdiff_t start, ptrdiff_t stop, double *scratch, double *gram, double *rhs,
                             double *variance) {
    const ptrdiff_t parts = job->parts, rank = job->rank, width = job->width, n = parts * width;
    const ptrdiff_t record = parts + job->weighted;
    double *batch = scratch, *sums = batch + ENTRY_BATCH * n, *variances = sums + n * n;
    memset(variances, 0, width * sizeof(double));
    ptrdiff_t first = start;
    do {
        const ptrdiff_t count = smaller(ENTRY_BATCH, stop - first);
        if (job->uncertain) gather(job, first, count, batch, variances, 1);
        else gather(job, first, count, batch, NULL, 0);
        for (ptrdiff_t part = 0; part < parts; part++)
            for (ptrdiff_t e = 0; e < count; e++)
                batch[e * n + part * width + rank] = job->records[(first + e) * record + part];
        add_products(batch, count, n, n - width + rank + 1, sums, first > start);
        first += count;
    } while (first < stop);
    memcpy(variance, variances, rank * sizeof(double));
    for (ptrdiff_t r = 0; r <= rank; r++) {
        double *row = r < rank ? gram + r * rank * parts : rhs;
        for (ptrdiff_t s = 0; s < smaller(r + 1, rank); s++) {
            row[s * parts] = sums[r * n + s] + (parts == 2 ? sums[(width + r) * n + width + s] : 0);
            if (parts == 2) row[2 * s + 1] = sums[(width + r) * n + s] - sums[(width + s) * n + r];
            if (r == rank || r == s) continue;
            gram[(s * rank + r) * parts] = row[s * parts];
            if (parts == 2) gram[2 * (s * rank + r) + 1] = -row[2 * s + 1];
        }
    }
}

static void ratio_sums(Job job, ptrdiff_t start, ptrdiff_t stop, double *batch, const double *row, double *out) {
    const ptrdiff_t width = job->width;
    double ratios[ENTRY_BATCH];
    memset(out, 0, width * sizeof(double));
    for (ptrdiff_t first = start; first < stop; first += ENTRY_BATCH) {
        const ptrdiff_t count = smaller(ENTRY_BATCH, stop - first);
        gather(job, first, count, batch, NULL, 0);
        for (ptrdiff_t e = 0; e < count; e++) {
            vec rate = vzero();
            for (ptrdiff_t j = 0; j < width; j += LANES) rate = vfma(vload(row + j), vload(batch + e * width + j), rate);
            /* A rate of zero has k = 0 or a row of zeros, so any finite ratio serves. */
            ratios[e] = job->records[first + e] / (vsum(rate) + 1e-200);
        }
        for (ptrdiff_t j = 0; j < width; j += LANES) {
            vec sum = vload(out + j);
            for (ptrdiff_t e = 0; e < count; e++) sum = vfma(vsplat(ratios[e]), vload(batch + e * width + j), sum);
            vstore(out + j, sum);
        }
    }
}

DEFINE_LOOPS(observed) = {LANES < 4 ? 4 : LANES, normal_equations, ratio_sums};

#else
DEFINE_LOOPS(observed) = {0, NULL, NULL};
#endif
