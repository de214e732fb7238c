/* Rounding to whole multiples of a step, with a wider interval around zero. */
#include "isa.h"

struct quantiser_loops {
    /* Rounds `length` values to levels, and returns the squared error in steps. A value below `dead_zone` steps gets
     * the level 0. The levels' squares are added to `squares`, and the sum of those squares to `*total`. */
    double (*round_row)(const void *values, ptrdiff_t length, double step, double dead_zone, void *levels,
                        void *squares, double *total);
    /* Returns the same error, and sets `*bits` to an estimate of what the entropy coder would need for the levels. */
    double (*estimate_row)(const void *values, ptrdiff_t length, double step, double dead_zone, double *bits);
};
DECLARE_LOOPS(quantiser)
