#include "observed.h"

#include <string.h>

#include "simd.h"

#if HOSVD_BITS == 64

typedef const struct observed_job *Job;

/* `vectors` vectors, from number j on, of each entry's k times the root of its weight; and of the sum of w Var(k).
 *
 * For independent a and b, Var(a b) = Var(a) (|b|^2 + Var(b)) + |a|^2 Var(b), in which nothing cancels. */
INLINE void gather_panel(Job job, ptrdiff_t first, ptrdiff_t count, ptrdiff_t j, double *batch, double *variances,
                         const int vectors, const ptrdiff_t factors, const int parts, const int uncertain) {
    const ptrdiff_t width = job->width, stride = (parts + uncertain) * width, order = job->order;
    const ptrdiff_t weighted = job->weighted;
    const int32_t *coords = job->coords + first * order;
    const double *roots = job->records + first * (parts + 1) + parts;
    const double *rows[MAX_OTHER_MODES];
    ptrdiff_t columns[MAX_OTHER_MODES];
    vec total[3], re[3], im[3], variance[3];
    for (ptrdiff_t f = 0; f < factors; f++) rows[f] = job->factors[f] + j, columns[f] = job->columns[f];
    UNROLL for (int v = 0; v < vectors; v++) total[v] = uncertain ? vload(variances + j + v * LANES) : vzero();
    for (ptrdiff_t e = 0; e < count; e++, coords += order, batch += parts * width) {
        const double *row = rows[0] + coords[columns[0]] * stride;
        UNROLL for (int v = 0; v < vectors; v++, row += LANES) {
            re[v] = vload(row), im[v] = parts == 2 ? vload(row + width) : vzero();
            variance[v] = uncertain ? vload(row + parts * width) : vzero();
        }
        for (ptrdiff_t f = 1; f < factors; f++) {
            row = rows[f] + coords[columns[f]] * stride;
            UNROLL for (int v = 0; v < vectors; v++, row += LANES) {
                const vec b = vload(row), c = parts == 2 ? vload(row + width) : vzero();
                if (uncertain) {
                    const vec spread = vload(row + parts * width);
                    const vec known = parts == 2 ? vfma(re[v], re[v], vmul(im[v], im[v])) : vmul(re[v], re[v]);
                    const vec moment = parts == 2 ? vfma(b, b, vfma(c, c, spread)) : vfma(b, b, spread);
                    variance[v] = vfma(variance[v], moment, vmul(known, spread));
                }
                const vec product = parts == 2 ? vsub(vmul(re[v], b), vmul(im[v], c)) : vmul(re[v], b);
                if (parts == 2) im[v] = vfma(re[v], c, vmul(im[v], b));
                re[v] = product;
            }
        }
        if (weighted) {
            const vec root = vsplat(roots[e * (parts + 1)]), weight = vmul(root, root);
            UNROLL for (int v = 0; v < vectors; v++)
                re[v] = vmul(re[v], root), im[v] = vmul(im[v], root), variance[v] = vmul(variance[v], weight);
        }
        UNROLL for (int v = 0; v < vectors; v++) {
            vstore(batch + j + v * LANES, re[v]);
            if (parts == 2) vstore(batch + width + j + v * LANES, im[v]);
            if (uncertain) total[v] = vadd(total[v], variance[v]);
        }
    }
    if (uncertain) UNROLL for (int v = 0; v < vectors; v++) vstore(variances + j + v * LANES, total[v]);
}

INLINE void gather_by_order(Job job, ptrdiff_t first, ptrdiff_t count, ptrdiff_t j, double *batch, double *variances,
                            const int vectors, const int uncertain) {
    const ptrdiff_t factors = job->factor_count;
    if (job->parts == 2) gather_panel(job, first, count, j, batch, variances, vectors, factors, 2, uncertain);
    else if (factors == 1) gather_panel(job, first, count, j, batch, variances, vectors, 1, 1, uncertain);
    else if (factors == 2) gather_panel(job, first, count, j, batch, variances, vectors, 2, 1, uncertain);
    else gather_panel(job, first, count, j, batch, variances, vectors, factors, 1, uncertain);
}

/* Fill the batch with a row k for each of `count` entries, and add to the sums of their variances, if any. */
INLINE void gather(Job job, ptrdiff_t first, ptrdiff_t count, double *batch, double *variances, const int uncertain) {
    for (ptrdiff_t j = 0; j < job->width; j += 3 * LANES) {
        const ptrdiff_t left = job->width - j;
        if (left > 2 * LANES) gather_by_order(job, first, count, j, batch, variances, 3, uncertain);
        else if (left > LANES) gather_by_order(job, first, count, j, batch, variances, 2, uncertain);
        else gather_by_order(job, first, count, j, batch, variances, 1, uncertain);
    }
}

/* Gathering waits for memory while the products do not touch it, so the entries of a later batch are fetched now. */
INLINE void fetch_entries(Job job, ptrdiff_t first, ptrdiff_t count) {
    const ptrdiff_t record = job->parts + job->weighted;
    for (ptrdiff_t i = 0; i < count * job->order; i += 16) prefetch(job->coords + first * job->order + i);
    for (ptrdiff_t i = 0; i < count * record; i += 8) prefetch(job->records + first * record + i);
}

/* sums (+)= left^T right, for `height` columns of the batch at `left` and `vectors` vectors at `right`. The first
 * `short_rows` leave out the last vector. */
INLINE void tile(const int height, const int vectors, const int short_rows, const double *left, const double *right,
                 ptrdiff_t count, ptrdiff_t n, double *sums, int add) {
    vec sum[8][3], row[3];
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < vectors - (i < short_rows); j++)
            sum[i][j] = add ? vload(sums + i * n + j * LANES) : vzero();
    for (const double *end = right + count * n; right != end; left += n, right += n) {
        UNROLL for (int j = 0; j < vectors; j++) row[j] = vload(right + j * LANES);
        UNROLL for (int i = 0; i < height; i++) {
            const vec number = vsplat(left[i]);
            UNROLL for (int j = 0; j < vectors - (i < short_rows); j++)
                sum[i][j] = vaccumulate(sum[i][j], number, row[j]);
        }
    }
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < vectors - (i < short_rows); j++) vstore(sums + i * n + j * LANES, sum[i][j]);
}

INLINE void tile_row(const int height, const double *batch, ptrdiff_t top, ptrdiff_t count, ptrdiff_t n,
                     double *sums, int add) {
    for (ptrdiff_t j = 0; j < top + height; j += 3 * LANES) {
        const ptrdiff_t reach = top + height - j;
        if (reach > 2 * LANES) tile(height, 3, 0, batch + top, batch + j, count, n, sums + top * n + j, add);
        else if (reach > LANES) tile(height, 2, 0, batch + top, batch + j, count, n, sums + top * n + j, add);
        else tile(height, 1, 0, batch + top, batch + j, count, n, sums + top * n + j, add);
    }
}

/* The lower triangle of sums (+)= batch^T batch, in its first `used` rows. */
static void add_products(const double *batch, ptrdiff_t count, ptrdiff_t n, ptrdiff_t used, double *sums, int add) {
    ptrdiff_t top = 0;
    if (LANES == 8)
        for (; top + 4 < used; top += 8) tile_row(8, batch, top, count, n, sums, add);
    /* The first four rows alone have too few sums to keep the multipliers busy. */
    if (LANES == 4 && used > 4) tile(8, 2, 4, batch, batch, count, n, sums, add), top = 8;
    for (; top + 3 < used; top += 4) tile_row(4, batch, top, count, n, sums, add);
    if (top < used) tile_row(3, batch, top, count, n, sums, add);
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
        const ptrdiff_t count = MIN(ENTRY_BATCH, stop - first);
        if (job->uncertain) gather(job, first, count, batch, variances, 1);
        else gather(job, first, count, batch, NULL, 0);
        for (ptrdiff_t part = 0; part < parts; part++)
            for (ptrdiff_t e = 0; e < count; e++)
                batch[e * n + part * width + rank] = job->records[(first + e) * record + part];
        fetch_entries(job, first + 2 * ENTRY_BATCH, count);
        add_products(batch, count, n, n - width + rank + 1, sums, first > start);
        first += count;
    } while (first < stop);
    memcpy(variance, variances, rank * sizeof(double));
    for (ptrdiff_t r = 0; r <= rank; r++) {
        double *row = r < rank ? gram + r * rank * parts : rhs;
        for (ptrdiff_t s = 0; s < MIN(r + 1, rank); s++) {
            row[s * parts] = sums[r * n + s] + (parts == 2 ? sums[(width + r) * n + width + s] : 0);
            if (parts == 2) row[2 * s + 1] = sums[(width + r) * n + s] - sums[(width + s) * n + r];
            if (r == rank || r == s) continue;
            gram[(s * rank + r) * parts] = row[s * parts];
            if (parts == 2) gram[2 * (s * rank + r) + 1] = -row[2 * s + 1];
        }
    }
}

DEFINE_LOOPS(observed) = {
    .lanes = LANES < 4 ? 4 : LANES,
    .normal_equations = normal_equations,
};

#else
DEFINE_LOOPS(observed) = {0};
#endif
