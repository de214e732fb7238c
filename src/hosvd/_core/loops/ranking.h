/* Loops of tag ranking, over rows of single-precision factors. */
#ifndef HOSVD_RANKING_H
#define HOSVD_RANKING_H

#include "isa.h"

struct ranking_loops {
    /* out[j] = query · table[rows[j]] */
    void (*dots)(const float *query, const float *table, ptrdiff_t width, const int *rows, ptrdiff_t count,
                 float *out);
    /* For each j in turn, with t = table[rows[j]]:
     * gradient += errors[j] t, then t = decays[j] t + steps[j] query. */
    void (*descend)(const float *query, float *table, ptrdiff_t width, const int *rows, ptrdiff_t count,
                    const float *errors, const float *decays, const float *steps, float *gradient);
    /* Starts to bring a row into the cache. */
    void (*fetch)(const float *row, ptrdiff_t width);
};

DECLARE_LOOPS(ranking)

#endif
