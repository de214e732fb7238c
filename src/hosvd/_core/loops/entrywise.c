#include "entrywise.h"

#include <math.h>

#include "simd.h"

/* No comparison here needs to raise a flag, and GCC vectorises a loop with choices in it only when told so. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-trapping-math", "unroll-loops")
#endif

#define CASE(operation, formula)                    \
    case operation:                                 \
        for (ptrdiff_t i = 0; i < count; i++) {     \
            const real a = first[i], b = second[i]; \
            (void)b;                                \
            out[i] = formula;                       \
        }                                           \
        break

static void apply(int operation, ptrdiff_t count, const void *left, const void *right, void *result) {
    const real *first = left, *second = right;
    real *out = result;
    switch (operation) {
        CASE(ENTRY_ADD, a + b);
        CASE(ENTRY_SUBTRACT, a - b);
        CASE(ENTRY_MULTIPLY, a * b);
        CASE(ENTRY_DIVIDE, a / b);
        CASE(ENTRY_MAXIMUM, (a > b) | (a != a) ? a : b);
        CASE(ENTRY_MINIMUM, (a < b) | (a != a) ? a : b);
        CASE(ENTRY_ABSOLUTE, BY_PRECISION(fabsf, fabs)(a));
        CASE(ENTRY_RINT, BY_PRECISION(rintf, rint)(a));
        CASE(ENTRY_SQRT, BY_PRECISION(sqrtf, sqrt)(a));
        CASE(ENTRY_TO_SINGLE, (float)a);
        CASE(ENTRY_KEEP, b != 0 ? a : 0);
    }
}

DEFINE_LOOPS(entrywise) = {.apply = apply};
