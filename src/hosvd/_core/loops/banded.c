#include "banded.h"

#include <string.h>

#include "simd.h"

/* In the scratch space, the fibres lie in strips of this many, each of which fits the first-level cache. */
enum { VECTORS = 2, STRIP = VECTORS * LANES };

/* Copies fibres between an array and the strips, in either direction. */
INLINE void copy_fibres(real *array, ptrdiff_t size, ptrdiff_t inner, ptrdiff_t first, ptrdiff_t count, real *strips,
                        int to_strips) {
    ptrdiff_t done = 0;
    if (first % inner + count <= inner) { /* the fibres lie side by side */
        real *start = array + first / inner * size * inner + first % inner;
        done = count / STRIP * STRIP;
        for (ptrdiff_t k = 0; k < size; k++) {
            for (ptrdiff_t c = 0; c < done; c += STRIP) {
                real *there = start + k * inner + c, *here = strips + c * size + k * STRIP;
                if (k + 8 < size) prefetch(there + 8 * inner);
                memcpy(to_strips ? here : there, to_strips ? there : here, STRIP * sizeof(real));
            }
        }
    }
    for (ptrdiff_t c = done; c < count; c++) {
        real *there = array + (first + c) / inner * size * inner + (first + c) % inner;
        real *here = strips + c / STRIP * STRIP * size + c % STRIP;
        for (ptrdiff_t k = 0; k < size; k++) {
            if (to_strips) here[k * STRIP] = there[k * inner];
            else there[k * inner] = here[k * STRIP];
        }
    }
}

static void multiply(const struct banded_product *product, ptrdiff_t first, ptrdiff_t count, void *scratch) {
    real *in = scratch, *out = in + BANDED_TILE * product->in_size;
    copy_fibres((real *)product->in, product->in_size, product->inner, first, count, in, 1);
    for (ptrdiff_t c = 0; c < count; c += STRIP) {
        const real *strip = in + c * product->in_size;
        for (ptrdiff_t group = 0; group < product->groups; group++) {
            vec sums[BANDED_GROUP][VECTORS];
            UNROLL for (int r = 0; r < BANDED_GROUP; r++)
                UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] = vzero();
            for (ptrdiff_t term = product->starts[group]; term < product->starts[group + 1]; term++) {
                const real *row = strip + product->inputs[term] * STRIP;
                const real *weights = (const real *)product->weights + term * BANDED_GROUP;
                UNROLL for (int r = 0; r < BANDED_GROUP; r++)
                    UNROLL for (int v = 0; v < VECTORS; v++)
                        sums[r][v] = vaccumulate(sums[r][v], vsplat(weights[r]), vload(row + v * LANES));
            }
            UNROLL for (int r = 0; r < BANDED_GROUP; r++) {
                real *row = out + c * product->out_size + product->outputs[group * BANDED_GROUP + r] * STRIP;
                UNROLL for (int v = 0; v < VECTORS; v++) vstore(row + v * LANES, sums[r][v]);
            }
        }
    }
    copy_fibres(product->out, product->out_size, product->inner, first, count, out, 0);
}

DEFINE_LOOPS(banded) = {.multiply = multiply};
