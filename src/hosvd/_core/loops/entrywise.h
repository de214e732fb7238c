/* NumPy's arithmetic on runs of numbers, with its rounding and its NaNs. */
#include "isa.h"

enum { ENTRY_ADD, ENTRY_SUBTRACT, ENTRY_MULTIPLY, ENTRY_DIVIDE, ENTRY_MAXIMUM, ENTRY_MINIMUM, ENTRY_ABSOLUTE, ENTRY_RINT,
       ENTRY_SQRT, ENTRY_TO_SINGLE, ENTRY_KEEP };

struct entrywise_loops {
    /* out = operation(a, b). One with a single operand ignores b. `out` may be a. */
    void (*apply)(int operation, ptrdiff_t count, const void *a, const void *b, void *out);
};
DECLARE_LOOPS(entrywise)
