#include "sparse.h"

#include <string.h>

#include "simd.h"

#define LINE (64 / (ptrdiff_t)sizeof(real))
#define PANEL (VECTOR_BYTES == 64 ? 4 : 8) /* vectors of a row that are summed in one pass over the entries */
#define TILE_VECTORS (REGISTERS == 32 ? 4 : 2)

typedef const struct sparse_job *Job;
typedef const struct sparse_task *Task;

/* Where a packed row keeps the real part of number j. The imaginary part is LANES further on. */
INLINE ptrdiff_t place(ptrdiff_t j, ptrdiff_t parts) { return parts == 1 ? j : j + j / LANES * LANES; }

static void pack(const void *row, ptrdiff_t rank, ptrdiff_t parts, int conjugate, void *packed) {
    const real *from = row;
    real *to = packed;
    ptrdiff_t j = 0;
    for (ptrdiff_t part = 0; part < parts; part++) vstore(to + ((rank - 1) / LANES * parts + part) * LANES, vzero());
    if (parts == 1)
        for (; j + LANES <= rank; j += LANES) vstore(to + j, vload(from + j));
    for (; j < rank; j++) {
        to[place(j, parts)] = from[j * parts];
        if (parts == 2) to[place(j, 2) + LANES] = conjugate ? -from[2 * j + 1] : from[2 * j + 1];
    }
}

INLINE void unpack(const real *packed, ptrdiff_t rank, const ptrdiff_t parts, real *to) {
    ptrdiff_t j = 0;
    if (parts == 2) {
        for (; j < rank; j++) to[2 * j] = packed[place(j, 2)], to[2 * j + 1] = packed[place(j, 2) + LANES];
        return;
    }
    for (; j + LANES <= rank; j += LANES) vstore(to + j, vload(packed + j));
    UNROLL for (int tail = 0; tail < LANES - 1; tail++)
        if (j + tail < rank) to[j + tail] = packed[j + tail];
}

INLINE const real *row_at(Job job, ptrdiff_t factor, ptrdiff_t entry) {
    const struct packed_factor *f = job->factors + factor;
    return (const real *)f->rows + job->coords[entry * job->order + f->column] * f->stride;
}

INLINE void prefetch_rows(Job job, ptrdiff_t entry) {
    entry = MIN(entry, job->entries - 1);
    for (ptrdiff_t f = 0; f < job->factor_count; f++) {
        const real *row = row_at(job, f, entry);
        for (ptrdiff_t j = 0; j < job->factors[f].stride; j += LINE) prefetch(row + j);
    }
}

INLINE real *destination(Job job, Task task, ptrdiff_t group) {
    if (job->starts[group] < task->start) return task->carry;
    return (real *)job->out + (job->targets ? job->targets[group] : group) * job->width;
}

/* a *= b and sum += a b, on one vector of real numbers or two of complex ones. */
INLINE void multiply(vec *a, const real *b, const int parts) {
    const vec re = vmul(a[0], vload(b));
    if (parts == 1) {
        a[0] = re;
        return;
    }
    const vec im = vfma(a[0], vload(b + LANES), vmul(a[1], vload(b)));
    a[0] = vsub(re, vmul(a[1], vload(b + LANES))), a[1] = im;
}

INLINE void add_product(vec *sum, const vec *a, const real *b, const int parts) {
    sum[0] = vaccumulate(sum[0], a[0], vload(b));
    if (parts == 1) return;
    sum[0] = vsub(sum[0], vmul(a[1], vload(b + LANES)));
    sum[1] = vfma(a[0], vload(b + LANES), vfma(a[1], vload(b), sum[1]));
}

/* to (+)= number * row, on `length` packed reals. */
INLINE void add_multiple(real *to, real re, real im, const real *row, ptrdiff_t length, const int parts, int add) {
    const vec number[2] = {vsplat(re), vsplat(im)};
    for (ptrdiff_t j = 0; j < length; j += parts * LANES) {
        vec sum[2];
        UNROLL for (int p = 0; p < parts; p++) sum[p] = add ? vload(to + j + p * LANES) : vzero();
        add_product(sum, number, row + j, parts);
        UNROLL for (int p = 0; p < parts; p++) vstore(to + j + p * LANES, sum[p]);
    }
}

/* `vectors` vectors of every group's sum, from real `first` of the packed rows on. */
INLINE void hadamard_panel(Job job, Task task, ptrdiff_t first, const int vectors, const ptrdiff_t factors,
                           const int parts) {
    const ptrdiff_t stride = job->factors[0].stride, order = job->order, last = job->entries - 1;
    const ptrdiff_t ahead = vectors * LANES > LINE ? 12 : 24, stop = task->stop;
    const ptrdiff_t kept = MIN(vectors * LANES, job->width - first) / parts;
    const double *values = job->values;
    const real *rows[MAX_FACTORS];
    const int32_t *keys[MAX_FACTORS];
    for (ptrdiff_t f = 0; f < factors; f++)
        rows[f] = (const real *)job->factors[f].rows + first, keys[f] = job->coords + job->factors[f].column;
    for (ptrdiff_t group = task->group, entry = task->start; entry < stop; group++) {
        vec sum[PANEL], term[PANEL];
        UNROLL for (int j = 0; j < vectors; j++) sum[j] = vzero();
        for (const ptrdiff_t end = MIN(job->starts[group + 1], stop); entry < end; entry++) {
            const ptrdiff_t later = MIN(entry + ahead, last);
            UNROLL for (int j = 0; j < vectors; j++) term[j] = vsplat((real)values[entry * parts + j % parts]);
            for (ptrdiff_t f = 0; f < factors; f++) {
                const real *row = rows[f] + keys[f][entry * order] * stride;
                const real *coming = rows[f] + keys[f][later * order] * stride;
                UNROLL for (int j = 0; j < vectors * LANES; j += LINE) prefetch(coming + j);
                UNROLL for (int j = 0; j < vectors; j += parts)
                    if (f + 1 < factors) multiply(term + j, row + j * LANES, parts);
                    else add_product(sum + j, term + j, row + j * LANES, parts);
            }
        }
        real *out = destination(job, task, group) + first, spill[PANEL * LANES];
        real *to = parts == 1 && kept == vectors * LANES ? out : spill;
        UNROLL for (int j = 0; j < vectors; j++) vstore(to + j * LANES, sum[j]);
        if (to == spill) unpack(spill, kept, parts, out);
    }
}

INLINE void hadamard_by_order(Job job, Task task, ptrdiff_t first, const int vectors) {
    if (vectors % 2 == 0 && job->parts == 2) hadamard_panel(job, task, first, vectors, job->factor_count, 2);
    else if (job->factor_count == 1) hadamard_panel(job, task, first, vectors, 1, 1);
    else if (job->factor_count == 2) hadamard_panel(job, task, first, vectors, 2, 1);
    else hadamard_panel(job, task, first, vectors, job->factor_count, 1);
}

static void hadamard_sums(Job job, Task task) {
    for (ptrdiff_t first = 0, vectors; first < job->factors[0].stride; first += vectors * LANES) {
        vectors = (job->factors[0].stride - first) / LANES;
        vectors = vectors >= PANEL ? PANEL : MIN(vectors, 4);
        if (vectors == PANEL) hadamard_by_order(job, task, first, PANEL);
        else if (vectors == 4) hadamard_by_order(job, task, first, 4);
        else if (vectors == 3) hadamard_by_order(job, task, first, 3);
        else if (vectors == 2) hadamard_by_order(job, task, first, 2);
        else hadamard_by_order(job, task, first, 1);
    }
}

/* With a constant number of `vectors`, the terms and their sums are local, and stay in registers. */
INLINE void shares(Job job, Task task, const ptrdiff_t others, const ptrdiff_t vectors, real *term, real *sum) {
    const ptrdiff_t stride = vectors * LANES, order = job->order, last = job->entries - 1, stop = task->stop;
    const double *values = job->values;
    const real *rows[MAX_FACTORS], *row[MAX_FACTORS];
    const int32_t *keys[MAX_FACTORS];
    for (ptrdiff_t f = 0; f < others; f++) rows[f] = job->factors[f].rows, keys[f] = job->coords + job->factors[f].column;
    for (ptrdiff_t group = task->group, entry = task->start; entry < stop; group++) {
        const real *own = row_at(job, others, entry);
        for (ptrdiff_t j = 0; j < stride; j += LANES) vstore(sum + j, vzero());
        for (const ptrdiff_t end = MIN(job->starts[group + 1], stop); entry < end; entry++) {
            for (ptrdiff_t f = 0; f < others; f++) {
                const real *coming = rows[f] + keys[f][MIN(entry + 12, last) * order] * stride;
                for (ptrdiff_t j = 0; j < stride; j += LINE) prefetch(coming + j);
                row[f] = rows[f] + keys[f][entry * order] * stride;
            }
            vec rate = vzero();
            for (ptrdiff_t j = 0; j < stride; j += LANES) {
                vec product = vload(own + j);
                for (ptrdiff_t f = 0; f < others; f++) product = vmul(product, vload(row[f] + j));
                vstore(term + j, product), rate = j ? vadd(rate, product) : product;
            }
            /* A rate of zero has a product of zeros, so any finite ratio serves. */
            const vec ratio = vsplat((real)(values[entry] / (vsum(rate) + BY_PRECISION(1e-30, 1e-200))));
            for (ptrdiff_t j = 0; j < stride; j += LANES) vstore(sum + j, vfma(ratio, vload(term + j), vload(sum + j)));
        }
        real *spill = task->scratch;
        for (ptrdiff_t j = 0; j < stride; j += LANES) vstore(spill + j, vload(sum + j));
        unpack(spill, job->width, 1, destination(job, task, group));
    }
}

static void share_sums(Job job, Task task) {
    const ptrdiff_t stride = job->factors[0].stride, others = job->factor_count - 1;
    UNROLL for (int vectors = 1; vectors <= 4; vectors++)
        if (stride == vectors * LANES) {
            real term[4 * LANES], sum[4 * LANES];
            if (others == 2) shares(job, task, 2, vectors, term, sum);
            else shares(job, task, others, vectors, term, sum);
            return;
        }
    real *term = task->scratch;
    if (others == 2) shares(job, task, 2, stride / LANES, term, term + stride);
    else shares(job, task, others, stride / LANES, term, term + stride);
}

/* The Kronecker product of an entry's rows in all factors but the last; imaginary parts lie `height` further on. */
INLINE void kronecker_row(Job job, ptrdiff_t entry, const int parts, ptrdiff_t height, real *to) {
    ptrdiff_t length = 1;
    to[0] = 1;
    if (parts == 2) to[height] = 0;
    for (ptrdiff_t f = job->factor_count - 2; f >= 0; length *= job->factors[f--].rank) {
        const real *row = row_at(job, f, entry);
        for (ptrdiff_t i = job->factors[f].rank - 1; i >= 0; i--) {
            const real re = row[place(i, parts)], im = parts == 2 ? row[place(i, 2) + LANES] : 0;
            real *block = to + i * length;
            ptrdiff_t j = 0;
            if (parts == 1)
                for (; j + LANES <= length; j += LANES) vstore(block + j, vmul(vsplat(re), vload(to + j)));
            for (; j < length; j++) {
                const real x = to[j], y = parts == 2 ? to[height + j] : 0;
                block[j] = parts == 2 ? re * x - im * y : re * x;
                if (parts == 2) block[height + j] = re * y + im * x;
            }
        }
    }
}

/* sums (+)= the sum over p < count of left[p] (as a column) times row p of `right`. */
INLINE void add_tiles(const int vectors, const real *const *left, const real *right, ptrdiff_t count,
                      ptrdiff_t height, ptrdiff_t stride, real *sums, int add) {
    for (ptrdiff_t top = 0; top < height; top += TILE_HEIGHT, sums += TILE_HEIGHT * stride) {
        vec tile[TILE_HEIGHT][TILE_VECTORS], row[TILE_VECTORS];
        UNROLL for (int i = 0; i < TILE_HEIGHT; i++)
            UNROLL for (int j = 0; j < vectors; j++) tile[i][j] = vzero();
        for (ptrdiff_t p = 0; p < count; p++) {
            UNROLL for (int j = 0; j < vectors; j++) row[j] = vload(right + p * stride + j * LANES);
            UNROLL for (int i = 0; i < TILE_HEIGHT; i++) {
                const vec number = vsplat(left[p][top + i]);
                UNROLL for (int j = 0; j < vectors; j++) tile[i][j] = vaccumulate(tile[i][j], number, row[j]);
            }
        }
        UNROLL for (int i = 0; i < TILE_HEIGHT; i++)
            UNROLL for (int j = 0; j < vectors; j++) {
                real *to = sums + i * stride + j * LANES;
                vstore(to, add ? vadd(vload(to), tile[i][j]) : tile[i][j]);
            }
    }
}

static void add_outer_products(const real *const *left, const real *right, ptrdiff_t count, ptrdiff_t height,
                               ptrdiff_t stride, real *sums, int add) {
    for (ptrdiff_t j = 0, vectors; j < stride; j += vectors * LANES) {
        vectors = MIN((stride - j) / LANES, TILE_VECTORS);
        if (vectors == TILE_VECTORS) add_tiles(TILE_VECTORS, left, right + j, count, height, stride, sums + j, add);
        else if (vectors == 1) add_tiles(1, left, right + j, count, height, stride, sums + j, add);
        else if (vectors == 2) add_tiles(2, left, right + j, count, height, stride, sums + j, add);
        else add_tiles(TILE_VECTORS - 1, left, right + j, count, height, stride, sums + j, add);
    }
}

INLINE int same_fibre(Job job, ptrdiff_t entry) {
    const int32_t *here = job->coords + entry * job->order;
    int same = 1;
    for (ptrdiff_t f = 0; f < job->factor_count - 1; f++)
        same &= here[job->factors[f].column] == here[job->factors[f].column - job->order];
    return same;
}

/* A fibre adds the outer product of its Kronecker row with its weighted sum of the last factor's rows, so a
 * batch of fibres is a small matrix product. A complex fibre counts as two: (x + i y) b = x b + y (i b). */
INLINE void kronecker_typed(Job job, Task task, const int parts) {
    const ptrdiff_t last = job->factor_count - 1, rank = job->factors[last].rank, stride = job->factors[last].stride;
    const ptrdiff_t rows = job->width / parts / rank, height = (rows + TILE_HEIGHT - 1) / TILE_HEIGHT * TILE_HEIGHT;
    const int in_place = parts == 1 && last == 1 && height <= job->factors[0].stride;
    real *right = task->scratch, *sums = right + FIBRE_BATCH * stride, *products = sums + height * stride;
    const real *left[FIBRE_BATCH];
    if (!in_place) memset(products, 0, FIBRE_BATCH * height * sizeof(real));
    for (ptrdiff_t group = task->group, entry = task->start; entry < task->stop; group++) {
        const ptrdiff_t end = MIN(job->starts[group + 1], task->stop);
        for (int add = 0; entry < end; add = 1) {
            ptrdiff_t count = 0;
            for (; count < FIBRE_BATCH && entry < end; count += parts) {
                real *sum = right + count * stride;
                UNROLL for (int p = 0; p < parts; p++) left[count + p] = products + (count + p) * height;
                if (in_place) left[count] = row_at(job, 0, entry);
                else kronecker_row(job, entry, parts, height, products + count * height);
                int begun = 0;
                do {
                    const double *value = job->values + entry * parts;
                    prefetch_rows(job, entry + FIBRE_BATCH);
                    add_multiple(sum, (real)value[0], (real)value[parts - 1], row_at(job, last, entry), stride, parts,
                                 begun);
                    begun = 1;
                } while (++entry < end && same_fibre(job, entry));
                if (parts == 2) add_multiple(sum + stride, 0, 1, sum, stride, 2, 0);
            }
            add_outer_products(left, right, count, height, stride, sums, add);
        }
        real *out = destination(job, task, group);
        for (ptrdiff_t i = 0; i < rows; i++) unpack(sums + i * stride, rank, parts, out + i * rank * parts);
    }
}

static void kronecker_sums(Job job, Task task) {
    if (job->parts == 1) kronecker_typed(job, task, 1);
    else kronecker_typed(job, task, 2);
}

/* The sum over j of row[j] times number j of the entry's rows in the factors from `first` on. */
INLINE void store_value(Job job, ptrdiff_t entry, const real *row, ptrdiff_t first, const int parts) {
    const ptrdiff_t last = job->factor_count - 1;
    vec sum[2] = {vzero(), vzero()}, term[2];
    for (ptrdiff_t j = 0; j < job->factors[last].stride; j += parts * LANES) {
        UNROLL for (int p = 0; p < parts; p++) term[p] = vload(row + j + p * LANES);
        for (ptrdiff_t f = first; f < last; f++) multiply(term, row_at(job, f, entry) + j, parts);
        add_product(sum, term, row_at(job, last, entry) + j, parts);
    }
    UNROLL for (int p = 0; p < parts; p++) ((real *)job->out)[entry * parts + p] = vsum(sum[p]);
}

INLINE void real_cp_values(Job job, Task task, const ptrdiff_t factors, const ptrdiff_t stride) {
    const ptrdiff_t last = job->entries - 1, stop = task->stop;
    const int32_t *coords = job->coords;
    const real *rows[MAX_FACTORS], *row[MAX_FACTORS];
    for (ptrdiff_t f = 0; f < factors; f++) rows[f] = job->factors[f].rows;
    for (ptrdiff_t entry = task->start; entry < stop; entry++) {
        for (ptrdiff_t f = 0; f < factors; f++) {
            const real *coming = rows[f] + coords[MIN(entry + 12, last) * factors + f] * stride;
            for (ptrdiff_t j = 0; j < stride; j += LINE) prefetch(coming + j);
            row[f] = rows[f] + coords[entry * factors + f] * stride;
        }
        vec sum = vzero();
        for (ptrdiff_t j = 0; j < stride; j += LANES) {
            vec term = vload(row[0] + j);
            for (ptrdiff_t f = 1; f < factors - 1; f++) term = vmul(term, vload(row[f] + j));
            sum = vfma(term, vload(row[factors - 1] + j), sum);
        }
        ((real *)job->out)[entry] = vsum(sum);
    }
}

INLINE void cp_values_by_order(Job job, Task task, const ptrdiff_t stride) {
    if (job->factor_count == 3) real_cp_values(job, task, 3, stride);
    else if (job->factor_count == 4) real_cp_values(job, task, 4, stride);
    else real_cp_values(job, task, job->factor_count, stride);
}

static void cp_values(Job job, Task task) {
    const ptrdiff_t stride = job->factors[0].stride;
    if (job->parts == 2)
        for (ptrdiff_t entry = task->start; entry < task->stop; entry++) {
            prefetch_rows(job, entry + 8);
            store_value(job, entry, row_at(job, 0, entry), 1, 2);
        }
    else if (stride == LANES) cp_values_by_order(job, task, LANES);
    else if (stride == 2 * LANES) cp_values_by_order(job, task, 2 * LANES);
    else if (stride == 4 * LANES) cp_values_by_order(job, task, 4 * LANES);
    else cp_values_by_order(job, task, stride);
}

/* to = the sum over i < rank of row[i] times line i of `from`, on `vectors` vectors. `to` may be `from`. */
INLINE void combine_lines(const real *row, ptrdiff_t rank, const real *from, ptrdiff_t length, const int vectors,
                          const int parts, real *to) {
    vec sum[4];
    UNROLL for (int j = 0; j < vectors; j++) sum[j] = vzero();
    for (ptrdiff_t i = 0; i < rank; i++) {
        const vec number[2] = {vsplat(row[place(i, parts)]), vsplat(row[place(i, parts) + (parts - 1) * LANES])};
        UNROLL for (int j = 0; j < vectors; j += parts)
            add_product(sum + j, number, from + i * length + j * LANES, parts);
    }
    UNROLL for (int j = 0; j < vectors; j++) vstore(to + j * LANES, sum[j]);
}

INLINE void tucker_value(Job job, ptrdiff_t entry, const int parts, real *scratch) {
    const real *from = (const real *)job->slabs + job->coords[entry * job->order] * job->width;
    for (ptrdiff_t f = 0, length = job->width; f < job->factor_count - 1; f++, from = scratch) {
        const real *row = row_at(job, f, entry);
        const ptrdiff_t rank = job->factors[f].rank;
        ptrdiff_t j = 0;
        length /= rank;
        for (; j + 4 * LANES <= length; j += 4 * LANES) combine_lines(row, rank, from + j, length, 4, parts, scratch + j);
        for (; j < length; j += parts * LANES) combine_lines(row, rank, from + j, length, parts, parts, scratch + j);
    }
    store_value(job, entry, from, job->factor_count - 1, parts);
}

static void tucker_values(Job job, Task task) {
    for (ptrdiff_t entry = task->start; entry < task->stop; entry++) {
        prefetch_rows(job, entry + 4);
        if (job->parts == 1) tucker_value(job, entry, 1, task->scratch);
        else tucker_value(job, entry, 2, task->scratch);
    }
}

DEFINE_LOOPS(sparse) = {
    .lanes = LANES,
    .pack = pack,
    .hadamard_sums = hadamard_sums,
    .kronecker_sums = kronecker_sums,
    .share_sums = share_sums,
    .cp_values = cp_values,
    .tucker_values = tucker_values,
};
