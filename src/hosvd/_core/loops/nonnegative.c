/* A row x >= 0 minimises x Gamma x^T - 2 x psi^T. Each round takes a few passes of coordinate descent, which free and
 * bind many variables at once, and then Lawson and Hanson's inner loop, which finds the minimum over the free ones.
 * Every round ends lower than the last, at the minimum of some face, so the method is finite and exact however
 * ill-conditioned Gamma is.
 *
 * A vector of flags is positive in the lanes that it selects, and zero in the others. Those stay as they are, so no row
 * depends on its neighbours. */
#include "nonnegative.h"

#include "simd.h"

#if HOSVD_BITS == 64

#include "elimination.h"

/* A pass costs rank^2, and factoring the wrong set of free variables costs rank^3 / 6, so a few passes pay. */
#define DESCENT_PASSES 3
#define SHORTEST_TRIAL 0.03 /* of a step that takes variables below zero */
#define AT(array, i) ((array) + (i) * LANES)

struct rows { /* Arrays have a vector for each variable, but for a Gamma that all lanes share. */
    ptrdiff_t rank;
    const double *gamma;
    double *psi, *x, *inverses; /* of Gamma's diagonal, or 0 for a variable that explains nothing */
    double *slope;              /* psi - x Gamma, which is minus half the gradient */
    double *face;               /* the equations of the free variables */
    ptrdiff_t *free, free_count; /* the variables that are free in any lane */
};

INLINE int any(vec flags) { return vsum(flags) > 0; }
INLINE vec negated(vec v) { return vsub(vzero(), v); }
INLINE vec absolute(vec v) { return vmax(v, negated(v)); }
INLINE vec kept(vec flags, vec v) { return vwhere(flags, v, vzero()); }

INLINE vec gamma_at(const int own, const struct rows *r, ptrdiff_t i, ptrdiff_t j) {
    return own ? vload(AT(r->gamma, i * r->rank + j)) : vsplat(r->gamma[i * r->rank + j]);
}

INLINE void find_free(struct rows *r, vec open) {
    r->free_count = 0;
    for (ptrdiff_t i = 0; i < r->rank; i++)
        r->free[r->free_count] = i, r->free_count += any(kept(open, vload(AT(r->x, i))));
}

/* The list of free variables must cover the `open` lanes. */
INLINE void find_slope(const int own, struct rows *r, vec open) {
    for (ptrdiff_t i = 0; i < r->rank; i++) {
        vec sum = vzero();
        for (ptrdiff_t k = 0; k < r->free_count; k++)
            sum = vfma(vload(AT(r->x, r->free[k])), gamma_at(own, r, i, r->free[k]), sum);
        vstore(AT(r->slope, i), vwhere(open, vsub(vload(AT(r->psi, i)), sum), vload(AT(r->slope, i))));
    }
}

/* One pass of coordinate descent, which keeps the slope up to date. */
INLINE void descend(const int own, struct rows *r, vec open) {
    for (ptrdiff_t i = 0; i < r->rank; i++) {
        const vec old = vload(AT(r->x, i)), best = vfma(vload(AT(r->slope, i)), vload(AT(r->inverses, i)), old);
        const vec value = vwhere(open, kept(best, best), old), fall = vsub(old, value);
        if (!any(absolute(fall))) continue;
        vstore(AT(r->x, i), value);
        for (ptrdiff_t j = 0; j < r->rank; j++)
            vstore(AT(r->slope, j), vfma(fall, gamma_at(own, r, i, j), vload(AT(r->slope, j))));
    }
}

/* The step to the minimum over each lane's positive variables. Its other ones get the equation 1 step = 0. Where a face
 * is singular, a ridge gives nearly the step of least norm. */
INLINE const double *newton_step(const int own, struct rows *r, vec open, double ridge) {
    const ptrdiff_t count = r->free_count;
    double ridges[LANES] = {0}, *step = AT(r->face, count * count);
    for (;;) {
        for (ptrdiff_t i = 0; i < count; i++) {
            const ptrdiff_t row = r->free[i];
            const vec is_free = kept(open, vload(AT(r->x, row))), diagonal = gamma_at(own, r, row, row);
            for (ptrdiff_t j = 0; j < i; j++)
                vstore(AT(r->face, i * count + j),
                       kept(kept(is_free, vload(AT(r->x, r->free[j]))), gamma_at(own, r, row, r->free[j])));
            vstore(AT(r->face, i * count + i), vwhere(is_free, vfma(vload(ridges), diagonal, diagonal), vsplat(1)));
            vstore(AT(step, i), kept(is_free, vload(AT(r->slope, row))));
        }
        const unsigned singular = solve_lanes(r->face, count, vwhere(vload(ridges), vsplat(ridge / 2), vsplat(ridge)));
        int again = 0;
        for (int lane = 0; lane < LANES && singular; lane++)
            if (singular >> lane & 1 && ridges[lane] < 1e9) ridges[lane] = MAX(10 * ridges[lane], ridge), again = 1;
        if (!again) return step;
    }
}

/* The part of its step that takes a variable to zero, or 2 if it stays above. */
INLINE vec reach(vec x, vec step) {
    const vec below = negated(vadd(x, step));
    return vdiv(vwhere(below, x, vsplat(2)), vwhere(below, negated(step), vsplat(1)));
}

/* By how much the objective falls over this part of the step, if variables stop at zero. */
INLINE vec gain(const int own, const struct rows *r, const double *steps, vec length) {
    vec total = vzero();
    for (ptrdiff_t i = 0; i < r->free_count; i++) {
        const ptrdiff_t row = r->free[i];
        const vec move = vmax(vmul(length, vload(AT(steps, i))), negated(vload(AT(r->x, row))));
        vec pull = vmul(vmul(vsplat(0.5), move), gamma_at(own, r, row, row));
        for (ptrdiff_t j = 0; j < i; j++) pull = vfma(vload(AT(r->face, j)), gamma_at(own, r, row, r->free[j]), pull);
        vstore(AT(r->face, i), move); /* The factorisation is no longer needed. */
        total = vfma(move, vsub(vload(AT(r->slope, row)), pull), total);
    }
    return total;
}

/* Goes as far as the first variable that reaches zero, or further if that gains more, which binds many at once.
 * Returns the lanes in which any did. */
INLINE vec advance(const int own, struct rows *r, const double *steps) {
    vec length = vsplat(1);
    for (ptrdiff_t i = 0; i < r->free_count; i++) {
        const vec part = reach(vload(AT(r->x, r->free[i])), vload(AT(steps, i)));
        length = vwhere(vsub(length, part), part, length);
    }
    const vec blocked = vsub(vsplat(1), length), safe_gain = any(blocked) ? gain(own, r, steps, length) : vzero();
    for (double trial = 1; trial >= SHORTEST_TRIAL && any(kept(vsub(vsplat(trial), length), blocked)); trial /= 2) {
        const vec is_better = vsub(gain(own, r, steps, vsplat(trial)), safe_gain);
        length = vwhere(is_better, vmax(vsplat(trial), length), length);
    }
    for (ptrdiff_t i = 0; i < r->free_count; i++) {
        const vec x = vload(AT(r->x, r->free[i])), step = vload(AT(steps, i)), moved = vfma(length, step, x);
        const vec is_left = vwhere(blocked, vsub(reach(x, step), length), vsplat(1));
        vstore(AT(r->x, r->free[i]), kept(is_left, kept(moved, moved)));
    }
    return blocked;
}

/* The lanes in which a variable at zero has a slope that exceeds the rounding in it. */
INLINE vec unfinished(const int own, const struct rows *r, vec open) {
    vec flags = vzero();
    for (ptrdiff_t i = 0; i < r->rank; i++) {
        const vec at_zero = vwhere(vload(AT(r->x, i)), vzero(), kept(vload(AT(r->inverses, i)), open));
        const vec slope = vload(AT(r->slope, i)), rising = kept(slope, at_zero);
        if (!any(rising)) continue;
        vec size = absolute(vload(AT(r->psi, i)));
        for (ptrdiff_t j = 0; j < r->rank; j++) size = vfma(absolute(gamma_at(own, r, i, j)), vload(AT(r->x, j)), size);
        flags = vadd(flags, kept(vfma(vsplat(-4 * DBL_EPSILON), size, slope), rising));
    }
    return flags;
}

INLINE void minimise(const int own, struct rows *r, double ridge) {
    vec open = vsplat(1);
    for (ptrdiff_t i = 0; i < r->rank; i++) {
        const vec diagonal = gamma_at(own, r, i, i), is_of_use = vsub(diagonal, vsplat(DBL_MIN));
        vstore(AT(r->inverses, i), kept(is_of_use, vdiv(vsplat(1), vmax(diagonal, vsplat(DBL_MIN)))));
        vstore(AT(r->x, i), kept(is_of_use, vload(AT(r->x, i))));
    }
    find_free(r, open);
    find_slope(own, r, open);
    /* This is Lawson and Hanson's bound, which only rounding can reach. */
    for (ptrdiff_t round = 0; round < 3 * r->rank && any(open); round++) {
        for (int pass = 0; pass < DESCENT_PASSES; pass++) descend(own, r, open);
        for (vec moving = open, blocked; any(moving); moving = blocked) {
            find_free(r, moving);
            blocked = advance(own, r, newton_step(own, r, moving, ridge));
            find_slope(own, r, moving);
        }
        open = unfinished(own, r, open);
    }
}

/* Number i of each of `count` rows goes to vector i. Spare lanes repeat the last row. */
static void interleave(const double *rows, ptrdiff_t count, ptrdiff_t length, double *vectors) {
    for (ptrdiff_t i = 0; i < length; i++) {
        double lanes[LANES];
        UNROLL for (int lane = 0; lane < LANES; lane++) lanes[lane] = rows[MIN(lane, count - 1) * length + i];
        vstore(AT(vectors, i), vload(lanes));
    }
}

static void solve(const double *gammas, int own, const double *psi, ptrdiff_t count, ptrdiff_t rank, double ridge,
                  double *rows, double *scratch) {
    struct rows r = {.rank = rank, .gamma = gammas, .psi = scratch, .x = AT(scratch, rank),
                     .inverses = AT(scratch, 2 * rank), .slope = AT(scratch, 3 * rank),
                     .free = (ptrdiff_t *)AT(scratch, 4 * rank), .face = AT(scratch, 5 * rank)};
    interleave(psi, count, rank, r.psi);
    interleave(rows, count, rank, r.x);
    if (own) {
        double *interleaved = AT(scratch, (rank + SPARE_ROWS) * rank);
        interleave(gammas, count, rank * rank, interleaved);
        r.gamma = interleaved;
        minimise(1, &r, ridge);
    } else {
        minimise(0, &r, ridge);
    }
    for (ptrdiff_t lane = 0; lane < count; lane++)
        for (ptrdiff_t i = 0; i < rank; i++) rows[lane * rank + i] = AT(r.x, i)[lane];
}

DEFINE_LOOPS(nonnegative) = {.lanes = LANES, .solve = solve};

#else
DEFINE_LOOPS(nonnegative) = {0};
#endif
