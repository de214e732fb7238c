/* Rounding to whole multiples of a step, with a wider interval around zero. */
#include "isa.h"

struct quantiser_loops {
    /* Rounds `length` values to levels, and returns the squared error in steps. A value below `dead_zone` steps gets
     * the level 0. If `levels` is not NULL it receives them, their squares are added to `squares`, and the sum of
     * those squares to `*total`. */
    double (*round_row)(const void *values, ptrdiff_t length, double step, double dead_zone, void *levels,
                        void *squares, double *total);
};
DECLARE_LOOPS(quantiser)
