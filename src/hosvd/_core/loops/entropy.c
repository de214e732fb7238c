/* Each entry is coded under a distribution that depends on the size of the entries before it.
 *
 * 1. Along each axis there is a running average of the magnitudes so far. The mean of those averages is the entry's
 *    expected magnitude, and its logarithm selects a context.
 * 2. Where large values are expected, the low bits are nearly uniform, and are written as they are, like the sign. The
 *    high bits make one of 16 symbols, of which the last is an escape for anything larger.
 * 3. Each context counts its symbols, starting from a geometric distribution, and range ANS codes them by those counts.
 * 4. Where a whole group of entries is expected to be 0, one symbol says so, or else where the first other value lies.
 *    Format 2 lacks this step.
 *
 * Unsigned values are residuals in space, whose size changes quickly. So their averages along the other axes are also
 * smoothed along the row, which brings in the neighbours ahead. Flat regions give exact zeros next to large values. So
 * 0 has a symbol to itself, and the context also counts the zeros among the two nearest earlier neighbours.
 *
 * All of this is integer arithmetic, so every platform writes and reads the same bytes. It is also the file format:
 * a change to any constant here makes saved files unreadable.
 *
 * A segment is the coder's final state (8 bytes), its 4-byte words in the order in which they are read, and then the
 * plain bits, which run backwards from the last byte. Numbers are little-endian.
 *
 * J. Duda, "Asymmetric numeral systems: entropy coding combining speed of Huffman coding with compression rate of
 * arithmetic coding", arXiv:1311.2540.
 */
#include "entropy.h"

#include <stdlib.h>
#include <string.h>
#ifdef _MSC_VER
#include <intrin.h>
#endif

#include "simd.h"

enum {
    SYMBOLS = 16,
    ESCAPE = SYMBOLS - 1,
    PROBABILITY_BITS = 15,
    FRACTION_BITS = 14, /* of the running averages */
    /* Expected magnitudes are told apart in quarter octaves, from 2^-9 up. From 4 on, each octave moves one more bit
     * to the plain ones, and all octaves after the first of those share their contexts. */
    LOWEST_LEVEL = 4 * (FRACTION_BITS - 9),
    FIRST_SHIFTED = 4 * (9 + 2),
    CONTEXTS = FIRST_SHIFTED + 8,
    LEVELS = 4 * 64,
    COUNT_UNIT = 256,      /* what one symbol adds to its count, so that the prior can hold fractions */
    PRIOR_SYMBOLS = 24,    /* the weight of the prior */
    LONGEST_WAIT = 512,    /* symbols between two updates of a context's table */
    REMEMBERED = 1 << 14,  /* symbols after which the counts are halved */
    LENGTH_BITS = 6,
    GROUP = SYMBOLS - 1,
    /* A group is quiet if its mean expected magnitude is below 2^-5. Each of the octaves from 2^-10 up has a context. */
    QUIET_CONTEXTS = 6,
    QUIETEST_OCTAVE = FRACTION_BITS - 11
};
#define LARGEST_AVERAGED ((uint64_t)1 << 43) /* keeps a sum over 64 axes within 64 bits */
#define TOO_LARGE ((real)((int64_t)1 << 62))
#define LOWEST_STATE ((uint64_t)1 << 31)

INLINE int top_bit(uint64_t x) {
#ifdef _MSC_VER
    unsigned long place;
    _BitScanReverse64(&place, x);
    return (int)place;
#else
    return 63 - __builtin_clzll(x);
#endif
}

/* About 16 log2(x) for x > 0, exact at powers of two and linear between them. */
INLINE int logarithm(uint64_t x) {
    const int top = top_bit(x);
    return 16 * top + (int)(x << (63 - top) >> 59 & 15);
}

/* ---- The distribution of the symbols in one context ---- */

struct context {
    uint64_t packed[SYMBOLS / 4]; /* `starts` again, four to a word */
    uint16_t starts[SYMBOLS + 1]; /* cumulative frequencies */
    uint16_t wait;
    uint32_t counts[SYMBOLS];
};

static void update_table(struct context *context) {
    uint32_t total = 0, before = 0;
    for (int s = 0; s < SYMBOLS; s++) total += context->counts[s];
    /* Each symbol keeps a frequency of at least 1. */
    const uint64_t scale = ((uint64_t)((1 << PROBABILITY_BITS) - SYMBOLS) << 32) / total;
    memset(context->packed, 0, sizeof context->packed);
    for (int s = 0; s < SYMBOLS; s++) {
        context->starts[s] = (uint16_t)((before * scale >> 32) + s);
        context->packed[s / 4] |= (uint64_t)context->starts[s] << 16 * (s % 4);
        before += context->counts[s];
        if (total > REMEMBERED * COUNT_UNIT) context->counts[s] /= 2;
    }
    context->starts[SYMBOLS] = 1 << PROBABILITY_BITS;
    const uint32_t wait = total / (8 * COUNT_UNIT);
    context->wait = (uint16_t)(wait < LONGEST_WAIT ? wait : LONGEST_WAIT);
}

static void start_context(struct context *context, int number) {
    /* The mean of the symbols, times 2^12. A geometric distribution with mean m falls by m / (m + 1) at each step. */
    const int level = number < FIRST_SHIFTED ? number : FIRST_SHIFTED - 4 + number % 4;
    const uint64_t mean = (uint64_t)(9 + 2 * (level % 4)) << level / 4;
    uint64_t rest = PRIOR_SYMBOLS * COUNT_UNIT;
    for (int s = 0; s < SYMBOLS; s++) {
        const uint64_t beyond = s == ESCAPE ? 0 : rest * mean / (mean + 4096);
        context->counts[s] = (uint32_t)(rest - beyond) + 2;
        rest = beyond;
    }
    update_table(context);
}

/* The symbol 0, for a group of zeros, is the likelier the quieter the context. All places of a value are alike. */
static void start_quiet_context(struct context *context, int number) {
    for (int s = 1; s < SYMBOLS; s++) context->counts[s] = COUNT_UNIT;
    context->counts[0] = COUNT_UNIT * GROUP * (2u << (QUIET_CONTEXTS - 1 - number));
    update_table(context);
}

INLINE void count_symbol(struct context *context, unsigned symbol) {
    context->counts[symbol] += COUNT_UNIT;
    if (--context->wait == 0) update_table(context);
}

/* The last symbol that starts at or below `slot`. Each subtraction compares four starts, one in each 16 bits. */
INLINE unsigned find_symbol(const struct context *context, uint64_t slot) {
    const uint64_t ones = 0x0001000100010001, slots = slot * ones | ones << 15;
    uint64_t reached = 0;
    UNROLL for (int word = 0; word < SYMBOLS / 4; word++) reached += (slots - context->packed[word]) >> 15 & ones;
    return (unsigned)(reached * ones >> 48) - 1;
}

/* ---- The expected magnitude of each entry ---- */

struct model {
    struct context contexts[3][CONTEXTS], quiet[QUIET_CONTEXTS];
    struct context after_quiet; /* for the value that ends a quiet group, whose magnitude is coded less 1 */
    uint8_t context_of[LEVELS], shift_of[LEVELS];
    ptrdiff_t width;
    ptrdiff_t strides[ENTROPY_MAX_AXES];  /* in rows, for each axis but the last */
    uint64_t *averages[ENTROPY_MAX_AXES]; /* a stride's worth of rows, or NULL if the segment is not longer */
    uint64_t *magnitudes;                 /* of the present row, in fixed point */
    uint64_t *sums;                       /* for each entry of that row, of the averages along the other axes */
    uint64_t *spare;                      /* one more row */
    uint8_t *rates;                       /* of the average along the row */
};

/* An average of `age` entries moves by 2^-rate towards the next one. It starts quickly, as magnitudes fall fast there. */
INLINE int rate_at(ptrdiff_t age, int memory) {
    const int rate = top_bit((uint64_t)(age + 5) / 3);
    return rate < memory ? rate : memory;
}

static struct model *new_model(const struct entropy_segment *segment) {
    const ptrdiff_t width = segment->shape[segment->axes - 1], rows = segment->stop_row - segment->first_row;
    ptrdiff_t strides[ENTROPY_MAX_AXES], stride = 1, kept_rows = 3;
    for (int axis = segment->axes - 2; axis >= 0; stride *= segment->shape[axis--]) {
        strides[axis] = stride;
        if (stride < rows && segment->shape[axis] > 1) kept_rows += stride;
    }
    struct model *model = calloc(1, sizeof *model + (kept_rows * sizeof(uint64_t) + 1) * width);
    if (!model) return NULL;
    model->width = width;
    model->magnitudes = (uint64_t *)(model + 1);
    model->sums = model->magnitudes + width;
    model->spare = model->sums + width;
    uint64_t *unused = model->spare + width;
    for (int axis = 0; axis < segment->axes - 1; axis++) {
        model->strides[axis] = strides[axis];
        if (strides[axis] >= rows || segment->shape[axis] == 1) continue;
        model->averages[axis] = unused;
        unused += strides[axis] * width;
    }
    model->rates = (uint8_t *)unused;
    for (ptrdiff_t j = 0; j < width; j++) model->rates[j] = (uint8_t)rate_at(j, segment->memory);
    for (int number = 0; number < CONTEXTS; number++) {
        struct context *context = &model->contexts[0][number];
        start_context(context, number);
        if (!segment->is_unsigned) continue;
        if (number >= FIRST_SHIFTED) { /* make room for the symbol of 0 */
            memmove(context->counts + 1, context->counts, (ESCAPE - 1) * sizeof *context->counts);
            context->counts[0] = COUNT_UNIT;
            update_table(context);
        }
        model->contexts[1][number] = model->contexts[2][number] = *context;
    }
    for (int number = 0; number < QUIET_CONTEXTS; number++) start_quiet_context(&model->quiet[number], number);
    start_context(&model->after_quiet, FIRST_SHIFTED - 20);
    for (int level = LOWEST_LEVEL; level < LEVELS; level++) {
        const int number = level - LOWEST_LEVEL;
        model->context_of[level] = (uint8_t)(number < CONTEXTS ? number : CONTEXTS - 4 + number % 4);
        model->shift_of[level] = (uint8_t)(number < FIRST_SHIFTED ? 0 : (number - FIRST_SHIFTED) / 4 + 1);
    }
    return model;
}

/* How many rows of the segment come before `row` along an axis. */
INLINE ptrdiff_t age_of(const struct model *model, const struct entropy_segment *segment, ptrdiff_t row, int axis) {
    const ptrdiff_t index = row / model->strides[axis] % segment->shape[axis];
    const ptrdiff_t within = (row - segment->first_row) / model->strides[axis];
    return index < within ? index : within;
}

/* Fills `sums`, and returns the number of axes that they are over. */
static int start_row(struct model *model, const struct entropy_segment *segment, ptrdiff_t row) {
    const ptrdiff_t width = model->width;
    uint64_t *restrict sums = model->sums;
    int terms = 0;
    for (ptrdiff_t j = 0; j < width; j++) sums[j] = 1;
    for (int axis = 0; axis < segment->axes - 1; axis++) {
        if (!model->averages[axis] || age_of(model, segment, row, axis) == 0) continue;
        const uint64_t *restrict averages = model->averages[axis] + row % model->strides[axis] * width;
        for (ptrdiff_t j = 0; j < width; j++) sums[j] += averages[j];
        terms++;
    }
    if (segment->is_unsigned && width > 2) {
        uint64_t *restrict plain = memcpy(model->spare, sums, width * sizeof *sums);
        for (ptrdiff_t j = 1; j < width - 1; j++) sums[j] = (plain[j - 1] + 2 * plain[j] + plain[j + 1]) >> 2;
    }
    return terms;
}

static void finish_row(struct model *model, const struct entropy_segment *segment, ptrdiff_t row) {
    const ptrdiff_t width = model->width;
    const uint64_t *restrict magnitudes = model->magnitudes;
    for (int axis = 0; axis < segment->axes - 1; axis++) {
        if (!model->averages[axis]) continue;
        uint64_t *restrict averages = model->averages[axis] + row % model->strides[axis] * width;
        const int rate = rate_at(age_of(model, segment, row, axis), segment->memory);
        for (ptrdiff_t j = 0; j < width; j++) averages[j] += (magnitudes[j] >> rate) - (averages[j] >> rate);
    }
}

/* The level of `sum` divided by a number of terms, of which `divisor` is the logarithm. */
INLINE int level_of(uint64_t sum, int divisor) {
    const int difference = logarithm(sum) - divisor;
    return (difference < 0 ? 0 : difference) / 4;
}

/* Records the magnitude of entry j, and returns the new average along the row. */
INLINE uint64_t remember(struct model *model, ptrdiff_t j, uint64_t magnitude, uint64_t average) {
    const uint64_t fixed = (magnitude < LARGEST_AVERAGED ? magnitude : LARGEST_AVERAGED) << FRACTION_BITS;
    const int rate = model->rates[j];
    model->magnitudes[j] = fixed;
    return average - (average >> rate) + (fixed >> rate);
}

/* Before entry j is recorded, its place still holds the magnitude from the row before. */
INLINE struct context *context_at(struct model *model, ptrdiff_t j, int level, int is_unsigned) {
    const int zeros = is_unsigned ? !model->magnitudes[j] + !model->magnitudes[j - (j > 0)] : 0;
    return &model->contexts[zeros][model->context_of[level]];
}

/* The context for the `count` entries from j on, or NULL if they are not quiet. */
INLINE struct context *quiet_context(struct model *model, ptrdiff_t j, ptrdiff_t count, uint64_t average, int terms) {
    if (!terms || count < 2 || average >> (FRACTION_BITS - 2) || model->sums[j] >> FRACTION_BITS) return NULL;
    uint64_t total = average;
    for (ptrdiff_t k = j; k < j + count; k++) total += model->sums[k] >> 2;
    const int number = (logarithm(total + 1) + 32 - logarithm(GROUP * (terms + 1))) / 16 - QUIETEST_OCTAVE;
    return number < QUIET_CONTEXTS ? &model->quiet[MAX(number, 0)] : NULL;
}

/* Records `count` zeros from entry j on, and returns the new average along the row. */
INLINE uint64_t remember_zeros(struct model *model, ptrdiff_t j, ptrdiff_t count, uint64_t average, int memory) {
    memset(model->magnitudes + j, 0, count * sizeof *model->magnitudes);
    return average >> (3 * count >> (memory + 1));
}

/* ---- Plain bits ---- */

struct bits {
    uint64_t held;
    int count;
    ptrdiff_t place; /* the number of bytes before those that have been written or read */
};

INLINE uint32_t load_word(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

INLINE void store_word(uint8_t *bytes, uint32_t word) {
    UNROLL for (int i = 0; i < 4; i++) bytes[i] = (uint8_t)(word >> 8 * i);
}

/* At most 32 bits. Earlier bits are the higher ones of a word, and so lie nearer to the end. */
INLINE void put_short(struct bits *bits, uint8_t *bytes, uint64_t value, int count) {
    bits->held = bits->held << count | value;
    bits->count += count;
    store_word(bytes + bits->place - 4, (uint32_t)(bits->held >> (bits->count & 31)));
    bits->place -= bits->count >> 5 << 2;
    bits->count &= 31;
}

INLINE void put_bits(struct bits *bits, uint8_t *bytes, uint64_t value, int count) {
    if (count > 32) {
        put_short(bits, bytes, value >> 32, count - 32);
        value = (uint32_t)value;
        count = 32;
    }
    put_short(bits, bytes, value, count);
}

INLINE uint64_t get_short(struct bits *bits, const uint8_t *bytes, int count) {
    if (bits->count < count) {
        bits->place -= 4;
        bits->held = bits->held << 32 | (bits->place < 0 ? 0 : load_word(bytes + bits->place));
        bits->count += 32;
    }
    bits->count -= count;
    return bits->held >> bits->count & (((uint64_t)1 << count) - 1);
}

INLINE uint64_t get_bits(struct bits *bits, const uint8_t *bytes, int count) {
    if (count <= 32) return get_short(bits, bytes, count);
    const uint64_t high = get_short(bits, bytes, count - 32);
    return high << 32 | get_short(bits, bytes, 32);
}

/* ---- Segments ---- */

INLINE uint32_t put_symbol(struct context *context, unsigned symbol) {
    const uint32_t range = context->starts[symbol] | (uint32_t)context->starts[symbol + 1] << 16;
    count_symbol(context, symbol);
    return range;
}

/* Writes the plain bits, and notes each symbol's start and frequency in `ranges`. Returns their number, or an error. */
INLINE ptrdiff_t model_rows(struct model *model, const struct entropy_segment *segment, uint32_t *ranges, uint8_t *bytes,
                            struct bits *plain, int is_unsigned) {
    const ptrdiff_t width = model->width;
    ptrdiff_t symbols = 0;
    struct bits bits = *plain;
    for (ptrdiff_t row = segment->first_row; row < segment->stop_row; row++) {
        const real *values = is_unsigned ? NULL : (const real *)segment->values + row * width;
        const uint32_t *magnitudes = is_unsigned ? (const uint32_t *)segment->values + row * width : NULL;
        const uint8_t *gaps = is_unsigned && segment->gaps ? segment->gaps + row * width : NULL;
        const int terms = start_row(model, segment, row), later_divisor = logarithm(terms + 1);
        uint64_t average = 0;
        for (ptrdiff_t j = 0; j < width;) {
            const ptrdiff_t stop = MIN(j + GROUP, width);
            struct context *quiet = segment->has_groups ? quiet_context(model, j, stop - j, average, terms) : NULL;
            if (quiet) {
                ptrdiff_t k = j;
                while (k < stop && (is_unsigned ? !magnitudes[k] || (gaps && gaps[k]) : values[k] == 0)) k++;
                ranges[symbols++] = put_symbol(quiet, k == stop ? 0 : (unsigned)(k - j + 1));
                average = remember_zeros(model, j, k - j, average, segment->memory);
                j = k;
            }
            for (int least = quiet != NULL; j < stop; j++, least = 0) {
                if (gaps && gaps[j]) {
                    model->magnitudes[j] = average;
                    continue;
                }
                if (!is_unsigned && !(values[j] < TOO_LARGE && values[j] > -TOO_LARGE)) return ENTROPY_INVALID;
                const int64_t value = is_unsigned ? magnitudes[j] : (int64_t)values[j];
                const uint64_t magnitude = (uint64_t)(value < 0 ? -value : value);
                if (magnitude < (uint64_t)least) return ENTROPY_INVALID; /* a fraction */
                const int level = level_of(model->sums[j] + average, j ? later_divisor : logarithm(terms + !terms));
                const int shift = least ? 0 : model->shift_of[level];
                /* Where 0 has a symbol to itself, the others start from 1 and stand for magnitudes from 1. */
                const int skip = is_unsigned && shift && magnitude;
                const uint64_t rest = magnitude - least - skip, high = (rest >> shift) + skip;
                const unsigned symbol = high < ESCAPE ? (unsigned)high : ESCAPE;
                ranges[symbols++] = put_symbol(least ? &model->after_quiet : context_at(model, j, level, is_unsigned), symbol);
                if (symbol == ESCAPE) { /* the length of the excess, and then its bits after the leading one */
                    const uint64_t excess = high - ESCAPE + 1;
                    const int length = top_bit(excess);
                    put_bits(&bits, bytes, length, LENGTH_BITS);
                    put_bits(&bits, bytes, excess - ((uint64_t)1 << length), length);
                }
                const int has_sign = !is_unsigned && magnitude != 0;
                const uint64_t low = rest - (rest >> shift << shift);
                if (skip || !is_unsigned) put_bits(&bits, bytes, low << has_sign | (value < 0), shift + has_sign);
                average = remember(model, j, magnitude, average);
            }
        }
        finish_row(model, segment, row);
    }
    if (bits.count) put_short(&bits, bytes, 0, 32 - bits.count);
    *plain = bits;
    return symbols;
}

static ptrdiff_t encode(const struct entropy_segment *segment, uint8_t **result) {
    const ptrdiff_t count = (segment->stop_row - segment->first_row) * segment->shape[segment->axes - 1];
    const ptrdiff_t capacity = (count + 1) * ENTROPY_WORST_BYTES;
    struct model *model = new_model(segment);
    uint32_t *ranges = malloc((count + count / 2) * sizeof *ranges); /* a group has two entries or more */;
    uint8_t *bytes = *result = malloc(capacity); /* only its two ends are touched */
    struct bits bits = {0, 0, capacity};
    ptrdiff_t size = ENTROPY_NO_MEMORY;
    if (model && ranges && bytes)
        size = segment->is_unsigned ? model_rows(model, segment, ranges, bytes, &bits, 1)
                                    : model_rows(model, segment, ranges, bytes, &bits, 0);
    if (size >= 0) {
        /* ANS is a stack: the symbols go in from the last, so that they come out from the first. */
        uint64_t state = LOWEST_STATE;
        ptrdiff_t place = bits.place;
        for (ptrdiff_t i = size - 1; i >= 0; i--) {
            const uint64_t start = ranges[i] & 0xffff, frequency = (ranges[i] >> 16) - start;
            const int is_full = state >= frequency << (63 - PROBABILITY_BITS);
            store_word(bytes + place - 4, (uint32_t)state);
            place -= 4 * is_full;
            state >>= 32 * is_full;
            state += state / frequency * ((1 << PROBABILITY_BITS) - frequency) + start;
        }
        store_word(bytes + place - 4, (uint32_t)(state >> 32));
        store_word(bytes + place - 8, (uint32_t)state);
        size = capacity - place + 8;
        memmove(bytes, bytes + place - 8, size);
    }
    free(model);
    free(ranges);
    return size;
}

struct reader {
    uint64_t state;
    ptrdiff_t place;
};

INLINE unsigned get_symbol(struct reader *reader, const uint8_t *bytes, ptrdiff_t size, struct context *context) {
    const uint64_t slot = reader->state & ((1 << PROBABILITY_BITS) - 1);
    const unsigned symbol = find_symbol(context, slot);
    const uint64_t start = context->starts[symbol];
    reader->state = (context->starts[symbol + 1] - start) * (reader->state >> PROBABILITY_BITS) + slot - start;
    if (reader->state < LOWEST_STATE) {
        reader->state = reader->state << 32 | (reader->place + 4 > size ? 0 : load_word(bytes + reader->place));
        reader->place += 4;
    }
    count_symbol(context, symbol);
    return symbol;
}

INLINE ptrdiff_t decode_rows(const struct entropy_segment *segment, const uint8_t *bytes, ptrdiff_t size, int is_unsigned) {
    if (size < 8) return ENTROPY_INVALID;
    struct model *model = new_model(segment);
    if (!model) return ENTROPY_NO_MEMORY;
    const ptrdiff_t width = model->width;
    struct reader reader = {load_word(bytes) | (uint64_t)load_word(bytes + 4) << 32, 8};
    struct bits bits = {0, 0, size};
    for (ptrdiff_t row = segment->first_row; row < segment->stop_row && reader.place <= bits.place; row++) {
        real *values = is_unsigned ? NULL : (real *)segment->values + row * width;
        uint32_t *magnitudes = is_unsigned ? (uint32_t *)segment->values + row * width : NULL;
        const uint8_t *gaps = is_unsigned && segment->gaps ? segment->gaps + row * width : NULL;
        const int terms = start_row(model, segment, row), later_divisor = logarithm(terms + 1);
        uint64_t average = 0;
        is_unsigned ? memset(magnitudes, 0, width * sizeof *magnitudes) : memset(values, 0, width * sizeof *values);
        for (ptrdiff_t j = 0; j < width;) {
            const ptrdiff_t stop = MIN(j + GROUP, width);
            struct context *quiet = segment->has_groups ? quiet_context(model, j, stop - j, average, terms) : NULL;
            if (quiet) {
                const ptrdiff_t symbol = get_symbol(&reader, bytes, size, quiet);
                const ptrdiff_t zeros = symbol ? MIN(symbol - 1, stop - j) : stop - j;
                average = remember_zeros(model, j, zeros, average, segment->memory);
                j += zeros;
            }
            for (int least = quiet != NULL; j < stop; j++, least = 0) {
                if (gaps && gaps[j]) {
                    model->magnitudes[j] = average;
                    continue;
                }
                const int level = level_of(model->sums[j] + average, j ? later_divisor : logarithm(terms + !terms));
                const int shift = least ? 0 : model->shift_of[level];
                uint64_t magnitude =
                    get_symbol(&reader, bytes, size, least ? &model->after_quiet : context_at(model, j, level, is_unsigned));
                if (magnitude == ESCAPE) {
                    const int length = (int)get_bits(&bits, bytes, LENGTH_BITS);
                    magnitude += ((uint64_t)1 << length) + get_bits(&bits, bytes, length) - 1;
                }
                magnitude += least;
                if (shift && (magnitude || !is_unsigned))
                    magnitude = ((magnitude - is_unsigned) << shift | get_bits(&bits, bytes, shift)) + is_unsigned;
                if (is_unsigned) {
                    magnitudes[j] = (uint32_t)magnitude;
                } else {
                    const uint64_t negative = get_short(&bits, bytes, magnitude != 0);
                    values[j] = (real)(int64_t)((magnitude ^ (0 - negative)) + negative);
                }
                average = remember(model, j, magnitude, average);
            }
        }
        finish_row(model, segment, row);
    }
    free(model);
    /* The two readers must meet, and the state must be the one that the encoder started from. */
    return reader.place == bits.place && reader.state == LOWEST_STATE ? 0 : ENTROPY_INVALID;
}

static ptrdiff_t decode(const struct entropy_segment *segment, const uint8_t *bytes, ptrdiff_t size) {
    return segment->is_unsigned ? decode_rows(segment, bytes, size, 1) : decode_rows(segment, bytes, size, 0);
}

DEFINE_LOOPS(entropy) = {.encode = encode, .decode = decode};
