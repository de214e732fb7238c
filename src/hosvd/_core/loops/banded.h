/* The product of a matrix that has many zeros with every fibre along one mode of a C-ordered array. */
#include <stdint.h>

#include "isa.h"

enum {
    BANDED_GROUP = 4, /* rows of the matrix that are summed together */
    BANDED_TILE = 64  /* fibres that are copied and multiplied together */
};

/* Group g makes the entries outputs[g][...] of a fibre, from those at inputs[starts[g]] to inputs[starts[g + 1] - 1].
 * Each of those inputs has BANDED_GROUP weights. The arrays have the shapes (outer, size, inner). */
struct banded_product {
    const void *in;
    void *out; /* may be `in`, if the sizes are equal */
    ptrdiff_t outer, inner, in_size, out_size, groups;
    const int32_t *starts, *inputs, *outputs;
    const void *weights;
};

struct banded_loops {
    /* Takes `count` fibres, at most a tile, from number `first` on. `scratch` has room for a tile of both sizes. */
    void (*multiply)(const struct banded_product *product, ptrdiff_t first, ptrdiff_t count, void *scratch);
};
DECLARE_LOOPS(banded)
