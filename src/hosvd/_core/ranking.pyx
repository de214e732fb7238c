"""Kernels of tag recommendation: stochastic gradient steps of PITF, and votes of similar labels.

Each call runs on one thread without the GIL, so its bits do not depend on the number of threads.
"""

from libc.math cimport expf, fabsf
from libc.stdint cimport int64_t

import numpy as np

from hosvd._core.machine cimport active_isa


cdef extern from "loops/ranking.h" nogil:
    struct ranking_loops:
        void dots(const float*, const float*, Py_ssize_t, const int*, Py_ssize_t, float*) noexcept nogil
        void descend(
            const float*, float*, Py_ssize_t, const int*, Py_ssize_t,
            const float*, const float*, const float*, float*,
        ) noexcept nogil
        void fetch(const float*, Py_ssize_t) noexcept nogil
    const ranking_loops* ranking_select(int isa, size_t bytes)

cdef enum:  # the sizes of arrays on the stack
    CANDIDATES = 64  # of one step: a post's tags and its negatives
    VOTERS = 256  # whose similarities are computed at once

cdef int[1] FIRST_ROW = [0]


cdef inline float squared_norm(const ranking_loops* loops, const float* x, Py_ssize_t n) noexcept nogil:
    cdef float total
    loops.dots(x, x, n, FIRST_ROW, 1, &total)
    return total


cdef inline float safe_rate(float rate, float sensitivity) noexcept nogil:
    """A step moves a score by rate × sensitivity. Holding that to 2 rules out divergence on any data."""
    return rate if rate * sensitivity <= 2 else 2 / sensitivity


cdef void ranking_errors(float* scores, Py_ssize_t positives, Py_ssize_t count) noexcept nogil:
    """Replace scores s by -dL/ds, for L = -Σ_p log(e^s_p / (e^s_p + Σ_n e^s_n))."""
    cdef Py_ssize_t j
    cdef float top = scores[positives], mass = 0, lost = 0
    for j in range(positives, count):
        top = max(top, scores[j])
    for j in range(positives, count):
        scores[j] = expf(max(scores[j] - top, <float>-30))  # the floor keeps subnormal numbers away
        mass += scores[j]
    for j in range(positives):
        scores[j] = mass / (mass + expf(min(scores[j] - top, <float>30)))
        lost += scores[j]
    for j in range(positives, count):
        scores[j] *= -lost / mass


cdef Py_ssize_t gather_candidates(
    const int* tags, Py_ssize_t positives, const int* drawn, Py_ssize_t negatives, int* candidates
) noexcept nogil:
    """The post's tags, then those drawn that it lacks. Returns their number."""
    cdef Py_ssize_t j, p, count = positives
    cdef bint lacking
    for p in range(positives):
        candidates[p] = tags[p]
    for j in range(negatives):
        lacking = True
        for p in range(positives):
            lacking &= tags[p] != drawn[j]
        candidates[count] = drawn[j]
        count += lacking
    return count


def pitf_steps(
    const int[:, ::1] post_rows,
    const int64_t[::1] post_starts,
    const int[::1] tags,
    const int[::1] pool,
    const int64_t[::1] draws,
    Py_ssize_t negatives,
    const float[::1] log_expected,
    float[:, ::1] context_factors,
    float[:, ::1] tag_factors,
    float[::1] bias,
    float rate,
    float bias_rate,
    float penalty,
):
    """One step for each post in turn, which ranks its tags above `negatives` sampled ones.

    Post i has the rows `post_rows[i]` of `context_factors`, and `tags[post_starts[i]:post_starts[i + 1]]`.
    Those rows joined are its query q, and tag t scores q · tag_factors[t] + bias[t]. Its negatives are the
    window of `pool` from `draws[i]`; `log_expected[t]`, the log of how often a window holds t, is taken
    off their scores, which makes their sum an estimate of the softmax's sum over all tags.
    """
    cdef const ranking_loops* loops = ranking_select(active_isa(), sizeof(float))
    cdef Py_ssize_t posts = post_rows.shape[0], modes = post_rows.shape[1]
    cdef Py_ssize_t rank = context_factors.shape[1], width = modes * rank
    cdef float[::1] scratch = np.empty(2 * width + 16, np.float32)
    cdef float* query = <float*>((<size_t>&scratch[0] + 63) & ~<size_t>63)  # on a cache line
    cdef float* gradient = query + width
    cdef int[CANDIDATES] candidates
    cdef float[CANDIDATES] errors, decays, steps
    cdef Py_ssize_t post, mode, j, k, positives, count
    cdef float step, decay, length
    cdef float* row
    cdef float* part
    if posts and np.diff(post_starts).max() + negatives > CANDIDATES:
        raise ValueError(f"a post and its negatives may hold {CANDIDATES} tags at most")

    with nogil:
        for post in range(posts):
            if post + 1 < posts:
                for j in range(post_starts[post + 1], post_starts[post + 2]):
                    loops.fetch(&tag_factors[tags[j], 0], width)
                for j in range(max(draws[post] + negatives, draws[post + 1]), draws[post + 1] + negatives):
                    loops.fetch(&tag_factors[pool[j], 0], width)
                for mode in range(modes):
                    loops.fetch(&context_factors[post_rows[post + 1, mode], 0], rank)
            positives = post_starts[post + 1] - post_starts[post]
            count = gather_candidates(
                &tags[post_starts[post]], positives, &pool[draws[post]], negatives, candidates
            )
            if count == positives:
                continue
            for mode in range(modes):
                row, part = &context_factors[post_rows[post, mode], 0], &query[mode * rank]
                for k in range(rank):
                    part[k] = row[k]
            loops.dots(query, &tag_factors[0, 0], width, candidates, count, errors)
            for j in range(count):
                errors[j] += bias[candidates[j]] - (log_expected[candidates[j]] if j >= positives else 0)
            ranking_errors(errors, positives, count)

            # A row is penalised in proportion to its error, so rare tags are shrunk no more than others.
            length = squared_norm(loops, query, width)
            for j in range(count):
                step = safe_rate(rate, fabsf(errors[j]) * length)
                steps[j] = step * errors[j]
                decays[j] = 1 - penalty * fabsf(steps[j])
                bias[candidates[j]] += bias_rate * errors[j]
            for k in range(width):
                gradient[k] = 0
            loops.descend(
                query, &tag_factors[0, 0], width, candidates, count, errors, decays, steps, gradient
            )

            step = safe_rate(rate, squared_norm(loops, gradient, width) / positives)
            decay = 1 - penalty * step * positives
            for mode in range(modes):
                row, part = &context_factors[post_rows[post, mode], 0], &gradient[mode * rank]
                for k in range(rank):
                    row[k] = decay * row[k] + step * part[k]


def neighbour_votes(
    const int[::1] anchors,
    const int[::1] others,
    const float[:, ::1] directions,
    const int64_t[::1] anchor_starts,
    const int[::1] voters,
    const int64_t[::1] voter_starts,
    const int[::1] slots,
    const float[::1] counts,
    const int64_t[::1] vote_starts,
    float[::1] votes,
):
    """Add up, for each query, its anchor's taggings weighted by max(cosine, 0)⁴ of their other label.

    Anchor a (say, a user) has the voters `voters[anchor_starts[a]:anchor_starts[a + 1]]` (the user's items).
    Voter v gives `counts[e]` to the anchor's `slots[e]`-th tag, for e from `voter_starts[v]` to the next.
    The votes of query i start at `votes[vote_starts[i]]`. A label below 0 is unknown, and gets none.
    """
    cdef const ranking_loops* loops = ranking_select(active_isa(), sizeof(float))
    cdef float[VOTERS] cosines
    cdef Py_ssize_t query, first, stop, count, j, entry
    cdef float weight
    with nogil:
        for query in range(anchors.shape[0]):
            if anchors[query] < 0 or others[query] < 0:
                continue
            first, stop = anchor_starts[anchors[query]], anchor_starts[anchors[query] + 1]
            while first < stop:
                count = min(stop - first, <Py_ssize_t>VOTERS)
                loops.dots(
                    &directions[others[query], 0], &directions[0, 0], directions.shape[1],
                    &voters[first], count, cosines,
                )
                for j in range(count):
                    weight = max(cosines[j], <float>0)
                    weight *= weight
                    weight *= weight
                    for entry in range(voter_starts[first + j], voter_starts[first + j + 1]):
                        votes[vote_starts[query] + slots[entry]] += weight * counts[entry]
                first += count
