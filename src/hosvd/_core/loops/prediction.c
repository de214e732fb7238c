/* An entry's prediction is its nearest earlier neighbour, the reference, plus a weighted sum of the other neighbours'
 * differences from that. A neighbour beyond an edge is read at the edge. The first entry along an axis has no
 * neighbours along it, and so has weights of its own.
 *
 * The residual numbers the possible levels by their distance from the prediction: 0 for the nearest, 1 for the next,
 * and so on. It thus needs no sign, and spends nothing on levels outside the range.
 *
 * Sums wrap round modulo 2^32, so every platform gets the same numbers from any weights. All this is the file format.
 *
 * The numbering is that of "Low-complexity lossless and near-lossless multispectral and hyperspectral image
 * compression", CCSDS 123.0-B-2 (2019).
 */
#include "prediction.h"

#include <stdlib.h>
#include <string.h>

#include "simd.h"

#if defined(__GNUC__) || defined(__clang__)
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
#else
typedef uint32_t words;
#endif

enum { REACH = PREDICTION_REACH, TILE = 32, WORD_LANES = sizeof(words) / sizeof(uint32_t) };

/* The neighbours of one row's entries. */
struct stencil {
    int count;                            /* of those in earlier rows */
    ptrdiff_t back[PREDICTION_MAX_TAPS];  /* how many rows earlier */
    int column[PREDICTION_MAX_TAPS];
    uint32_t weight[PREDICTION_MAX_TAPS];
    uint32_t own[REACH + 1];              /* own[k] weighs the entry k places earlier in the same row */
    uint32_t total;                       /* of all weights */
};

/* The latest rows, each with its first and last entries repeated REACH times beyond its ends. */
struct history {
    uint32_t *entries;
    ptrdiff_t rows, pitch, present;
};

INLINE uint32_t *earlier_row(const struct history *history, ptrdiff_t back) {
    const ptrdiff_t place = history->present - back;
    return history->entries + (place < 0 ? place + history->rows : place) * history->pitch + REACH;
}

static void find_stencil(const struct prediction_band *band, const ptrdiff_t *index, int is_first, struct stencil *out) {
    const int last = band->axes - 1;
    int borders = is_first << last;
    for (int axis = 0; axis < last; axis++) borders |= (index[axis] == 0) << axis;
    out->count = out->total = 0;
    memset(out->own, 0, sizeof out->own);
    for (int tap = 0; tap < band->taps; tap++) {
        const int8_t *offset = band->offsets + tap * band->axes;
        const uint32_t weight = (uint32_t)band->weights[borders * band->taps + tap];
        int exists = weight && !(is_first && offset[last]);
        ptrdiff_t back = 0;
        for (int axis = 0; exists && axis < last; axis++) {
            const ptrdiff_t there = MIN(MAX(index[axis] + offset[axis], 0), band->shape[axis] - 1);
            back = back * band->shape[axis] + index[axis] - there;
            exists = index[axis] || !offset[axis];
        }
        if (!exists) continue;
        out->total += weight;
        if (back == 0) {
            out->own[-offset[last]] += weight;
        } else {
            out->back[out->count] = back, out->column[out->count] = offset[last];
            out->weight[out->count++] = weight;
        }
    }
}

/* The weighted sums over the earlier rows, for `width` entries rounded up to whole tiles. */
static void sum_earlier_rows(const struct stencil *stencil, const struct history *history, ptrdiff_t width,
                             uint32_t *restrict sums) {
    const uint32_t *rows[PREDICTION_MAX_TAPS];
    for (int tap = 0; tap < stencil->count; tap++) rows[tap] = earlier_row(history, stencil->back[tap]) + stencil->column[tap];
    for (ptrdiff_t first = 0; first < width; first += TILE) {
        words tile[TILE / WORD_LANES];
        UNROLL for (int k = 0; k < TILE / WORD_LANES; k++) tile[k] = (words){0};
        for (int tap = 0; tap < stencil->count; tap++) {
            UNROLL for (int k = 0; k < TILE / WORD_LANES; k++) {
                words neighbours;
                memcpy(&neighbours, rows[tap] + first + k * WORD_LANES, sizeof neighbours);
                tile[k] += stencil->weight[tap] * neighbours;
            }
        }
        UNROLL for (int k = 0; k < TILE / WORD_LANES; k++) memcpy(sums + first + k * WORD_LANES, &tile[k], sizeof *tile);
    }
}

struct guess {
    int32_t level;
    int32_t room;  /* its distance from the nearer end of the range */
    int32_t below; /* 1 if the prediction was below `level` before it was rounded */
};

INLINE struct guess guess_from(uint32_t reference, uint32_t sum, int shift, int32_t top) {
    const uint32_t half = (uint32_t)1 << shift >> 1;
    const int32_t rounded = (int32_t)(reference + (uint32_t)((int32_t)(sum + half) >> shift));
    const int32_t level = MIN(MAX(rounded, 0), top);
    return (struct guess){level, MIN(level, top - level), (sum & half) != 0};
}

INLINE int32_t residual_of(int32_t level, struct guess guess) {
    const int32_t difference = level - guess.level, distance = difference < 0 ? -difference : difference;
    const int32_t is_nearer_side = (difference != 0) & ((difference < 0) == guess.below);
    return distance + (distance > guess.room ? guess.room : distance - is_nearer_side);
}

INLINE int32_t level_of(int32_t residual, struct guess guess, int32_t top) {
    const int32_t distance = (residual >> 1) + (residual & 1), negative = -((residual & 1) == guess.below);
    if (distance > guess.room) return guess.level == guess.room ? residual : top - residual;
    return guess.level + ((distance ^ negative) - negative);
}

/* Settles entry j of a row, given its guess, and returns its level. */
INLINE uint32_t settle(int32_t *levels, int32_t *residuals, const uint8_t *gaps, ptrdiff_t j, struct guess guess,
                       int32_t top, int decodes) {
    if (decodes) return levels[j] = level_of((int32_t)MIN((uint32_t)residuals[j], (uint32_t)top), guess, top);
    if (gaps && gaps[j]) levels[j] = guess.level;
    residuals[j] = residual_of(levels[j], guess);
    return levels[j];
}

/* The first entry's reference lies one step back along the last axis that allows it. */
static struct guess guess_first(const struct prediction_band *band, const ptrdiff_t *index, const struct stencil *stencil,
                                const struct history *history) {
    ptrdiff_t back = 1;
    int axis = band->axes - 2;
    for (; axis >= 0 && index[axis] == 0; axis--) back *= band->shape[axis];
    const uint32_t reference = axis < 0 ? 0 : *earlier_row(history, back);
    uint32_t sum = 0 - stencil->total * reference;
    for (int tap = 0; tap < stencil->count; tap++) sum += stencil->weight[tap] * *earlier_row(history, stencil->back[tap]);
    return guess_from(reference, sum, band->shift, band->top);
}

INLINE void run_row(const struct prediction_band *band, ptrdiff_t start, struct guess first, const struct stencil *stencil,
                    const uint32_t *restrict sums, uint32_t *restrict kept, int decodes) {
    const ptrdiff_t width = band->shape[band->axes - 1];
    const uint32_t w1 = stencil->own[1] - stencil->total, w2 = stencil->own[2], w3 = stencil->own[3];
    const int shift = band->shift;
    const int32_t top = band->top;
    int32_t *levels = band->levels + start, *residuals = band->residuals + start;
    const uint8_t *gaps = band->gaps && memchr(band->gaps + start, 1, width) ? band->gaps + start : NULL;
    uint32_t a = settle(levels, residuals, gaps, 0, first, top, decodes), b = a, c = a;
    for (int j = -REACH; j <= 0; j++) kept[j] = a;
    if (decodes || gaps) { /* each level must be known before the next can be predicted */
        for (ptrdiff_t j = 1; j < width; j++) {
            const struct guess guess = guess_from(a, sums[j] + w3 * c + w2 * b + w1 * a, shift, top);
            c = b, b = a;
            kept[j] = a = settle(levels, residuals, gaps, j, guess, top, decodes);
        }
    } else {
        memcpy(kept, levels, width * sizeof *kept);
        for (ptrdiff_t j = 1; j < width; j++) {
            const uint32_t sum = sums[j] + w3 * kept[j - 3] + w2 * kept[j - 2] + w1 * kept[j - 1];
            residuals[j] = residual_of((int32_t)kept[j], guess_from(kept[j - 1], sum, shift, top));
        }
    }
    for (int j = 0; j < REACH; j++) kept[width + j] = kept[width - 1];
}

INLINE int run(const struct prediction_band *band, int decodes) {
    const int last = band->axes - 1;
    const ptrdiff_t width = band->shape[last];
    ptrdiff_t rows = 1, furthest = 0, index[PREDICTION_MAX_AXES] = {0};
    for (int axis = last - 1; axis >= 0; rows *= band->shape[axis--]) furthest += REACH * rows;
    struct history history = {NULL, MIN(rows, furthest + 1), width + 2 * REACH, 0};
    history.entries = calloc((history.rows + 1) * history.pitch + 2 * TILE, sizeof *history.entries);
    if (!history.entries) return -1;
    uint32_t *sums = history.entries + history.rows * history.pitch + TILE;
    struct stencil first, others;
    for (ptrdiff_t row = 0; row < rows; row++) {
        /* Away from the edges, a row has the same stencil as the one before. */
        if (!last || index[last - 1] <= REACH || index[last - 1] >= band->shape[last - 1] - REACH) {
            find_stencil(band, index, 1, &first);
            find_stencil(band, index, 0, &others);
        }
        sum_earlier_rows(&others, &history, width, sums);
        run_row(band, row * width, guess_first(band, index, &first, &history), &others, sums, earlier_row(&history, 0), decodes);
        if (++history.present == history.rows) history.present = 0;
        for (int axis = last - 1; axis >= 0 && ++index[axis] == band->shape[axis]; axis--) index[axis] = 0;
    }
    free(history.entries);
    return 0;
}

static int to_residuals(const struct prediction_band *band) { return run(band, 0); }
static int to_levels(const struct prediction_band *band) { return run(band, 1); }

DEFINE_LOOPS(prediction) = {.to_residuals = to_residuals, .to_levels = to_levels};
