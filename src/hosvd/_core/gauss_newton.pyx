"""Damped Gauss-Newton for the CP model of a small dense core, from many starts at once.

The factors are stacked into one matrix. With G_m = A_m^T conj(A_m), and Gamma_n, Gamma_nm the entrywise
products of all G but those named, J^H J takes a step P to
P_n Gamma_n + A_n sum over m != n of Gamma_nm * (P_m^T conj(A_m)),
so conjugate gradients find the step without forming J^H J or reading the core.
"""

from cython.parallel cimport prange, threadid
from libc.math cimport pow, sqrt
from libc.string cimport memcpy, memset

from hosvd._core.khatri_rao cimport Reduction, extend_khatri_rao, reduce_rows
from hosvd._core.machine cimport team
from hosvd._core.normal cimport conjugate, hadamard_except, inverse_root, number, real_part
from hosvd._core.product cimport multiply_serial, scratch_limit
from hosvd._core.strided cimport MAX_AXES, Matrix, round_up, set_matrix

import numpy as np


cdef enum:
    # A start has converged after this many iterations in a row that promise no gain. One is too few, since a step that
    # was damped too much promises little as well.
    MOST_STALLS = 3

cdef struct Progress:  # of one start
    double distance  # squared, from the core
    double damping
    int stalls  # iterations in a row that promised no gain
    int iterations
    int converged

cdef struct Problem:
    const void* core  # of norm 1; a matrix whose rows are the modes before `split`
    Py_ssize_t order, rank, split, rows, columns, unknowns
    Py_ssize_t first[MAX_AXES + 1]  # where each mode's factor starts, in rows of the stack
    int inner_steps
    double tol

cdef struct Work:  # one thread's buffers; a comment gives the size of its own and of those below it
    void* residual  # as large as the core
    void* left  # the longer side of the core, times the rank
    void* right
    void* partial
    void* trial  # as large as the stacked factors
    void* gradient
    void* step
    void* remainder
    void* direction
    void* image
    void* grams  # order x rank x rank
    void* gammas
    void* inverses
    void* crosses
    void* pairs  # order x order x rank x rank
    void* mix  # rank x rank
    void* product  # the scratch of `multiply_serial`


cdef void multiply(const number* a, bint flip_a, bint conjugate_a, const number* b, bint flip_b, Py_ssize_t m,
                   Py_ssize_t k, Py_ssize_t n, double scale, number* out, bint add, Work* work) noexcept nogil:
    """out (+)= scale * a @ b, for m x k and k x n matrices, each stored transposed if flipped."""
    cdef Matrix left, right
    cdef Py_ssize_t parts = 1 if number is double else 2
    set_matrix(&left, a, m, k, parts, 8, flip_a)
    set_matrix(&right, b, k, n, parts, 8, flip_b)
    multiply_serial(&left, &right, scale, conjugate_a, out, add, work.product)


cdef double inner(const number* a, const number* b, Py_ssize_t count) noexcept nogil:
    """Re(a^H b), in eight sums that need not wait for each other."""
    cdef const double* x = <const double*>a
    cdef const double* y = <const double*>b
    cdef double[8] sums = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef double rest = 0
    cdef Py_ssize_t i, j
    count *= 1 if number is double else 2
    for i in range(0, count - 7, 8):
        for j in range(8):
            sums[j] += x[i + j] * y[i + j]
    for i in range(count - count % 8, count):
        rest += x[i] * y[i]
    return rest + ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]))


cdef void combine(number* out, const number* a, double scale, const number* b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count * (1 if number is double else 2)):
        (<double*>out)[i] = (<const double*>a)[i] + scale * (<const double*>b)[i]


cdef void conjugate_all(number* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if number is not double:
        for i in range(count):
            values[i] = conjugate(values[i])


cdef Py_ssize_t khatri_rao(const Problem* p, const number* stack, Py_ssize_t start, Py_ssize_t stop,
                           bint conjugated, number* out) noexcept nogil:
    """Of modes start:stop. Returns its number of rows."""
    cdef Py_ssize_t rank = p.rank, rows = 1, mode, size, r
    for r in range(rank):
        out[r] = 1
    for mode in range(start, stop):
        size = p.first[mode + 1] - p.first[mode]
        extend_khatri_rao(out, rows, stack + p.first[mode] * rank, size, rank)
        rows *= size
    if conjugated:
        conjugate_all(out, rows * rank)
    return rows


cdef double find_residual(const Problem* p, const number* stack, Work* work) noexcept nogil:
    """work.residual = core - model. Returns its squared norm."""
    cdef number* residual = <number*>work.residual
    khatri_rao(p, stack, 0, p.split, False, <number*>work.left)
    khatri_rao(p, stack, p.split, p.order, False, <number*>work.right)
    memcpy(residual, p.core, p.rows * p.columns * sizeof(number))
    multiply(<number*>work.left, False, False, <number*>work.right, True, p.rows, p.rank, p.columns, -1,
             residual, True, work)
    return inner(residual, residual, p.rows * p.columns)


cdef void half_gradient(const Problem* p, const number* stack, bint second, Work* work) noexcept nogil:
    """J^H residual for the modes on one side of the split, from one product with the other side's factors."""
    cdef Py_ssize_t start = p.split if second else 0, stop = p.order if second else p.split, mode
    cdef number* before = <number*>work.left
    cdef number* after = <number*>work.right
    cdef Reduction job
    cdef Py_ssize_t summed = khatri_rao(p, stack, 0 if second else stop, start if second else p.order, True, after)
    multiply(<number*>work.residual, second, False, after, False, p.rows * p.columns // summed, summed, p.rank, 1,
             <number*>work.partial, False, work)
    job.partial, job.rank, job.real_bytes = <char*>work.partial, p.rank, 8
    job.parts = 1 if number is double else 2
    for mode in range(start, stop):
        job.size = p.first[mode + 1] - p.first[mode]
        job.before_rows = khatri_rao(p, stack, start, mode, True, before)
        job.after_rows = khatri_rao(p, stack, mode + 1, stop, True, after)
        job.before = <char*>before if mode > start else NULL
        job.after = <char*>after if mode + 1 < stop else NULL
        reduce_rows(&job, 0, job.size, <char*>(<number*>work.gradient + p.first[mode] * p.rank))


cdef void balance(const Problem* p, number* stack, Work* work) noexcept nogil:
    """Give a component's columns equal lengths, which changes no model and makes one damping suit all modes."""
    cdef double* lengths = <double*>work.crosses
    cdef Py_ssize_t r, mode, i
    cdef double mean
    for r in range(p.rank):
        mean = 1
        for mode in range(p.order):
            lengths[mode] = 0
            for i in range(p.first[mode], p.first[mode + 1]):
                lengths[mode] += real_part(stack[i * p.rank + r] * conjugate(stack[i * p.rank + r]))
            mean *= lengths[mode]
        if mean > 0:
            mean = pow(mean, 1.0 / p.order)
            for mode in range(p.order):
                lengths[mode] = sqrt(mean / lengths[mode])
                for i in range(p.first[mode], p.first[mode + 1]):
                    stack[i * p.rank + r] = stack[i * p.rank + r] * lengths[mode]


cdef void cross_products(const Problem* p, const number* steps, const number* stack, number* out,
                         Work* work) noexcept nogil:
    """out[m] = P_m^T conj(A_m)."""
    cdef Py_ssize_t rank = p.rank, mode
    for mode in range(p.order):
        multiply(steps + p.first[mode] * rank, True, True, stack + p.first[mode] * rank, False, rank,
                 p.first[mode + 1] - p.first[mode], rank, 1, out + mode * rank * rank, False, work)
    conjugate_all(out, p.order * rank * rank)


cdef void prepare_system(const Problem* p, const number* stack, double damping, Work* work) noexcept nogil:
    """Each Gamma_n + damping, its inverse, which preconditions, and each Gamma_nm."""
    cdef Py_ssize_t rank = p.rank, area = rank * rank, n, m, r
    cdef number* grams = <number*>work.grams
    cdef number* root = <number*>work.mix
    cdef number* gamma
    cross_products(p, stack, stack, grams, work)
    for n in range(p.order):
        gamma = <number*>work.gammas + n * area
        hadamard_except(grams, p.order, area, n, -1, gamma)
        for r in range(rank):
            gamma[r * rank + r] = gamma[r * rank + r] + damping
        inverse_root(gamma, rank, 1e-13, root)
        multiply(root, True, True, root, False, rank, rank, rank, 1, <number*>work.inverses + n * area, False, work)
        for m in range(n):
            hadamard_except(grams, p.order, area, n, m, <number*>work.pairs + (n * p.order + m) * area)


cdef void times_each(const Problem* p, const number* stack, const number* matrices, number* out,
                     Work* work) noexcept nogil:
    cdef Py_ssize_t rank = p.rank, n
    for n in range(p.order):
        multiply(stack + p.first[n] * rank, False, False, matrices + n * rank * rank, False,
                 p.first[n + 1] - p.first[n], rank, rank, 1, out + p.first[n] * rank, False, work)


cdef void apply_system(const Problem* p, const number* stack, const number* steps, number* out,
                       Work* work) noexcept nogil:
    cdef Py_ssize_t rank = p.rank, area = rank * rank, n, m, i
    cdef number* crosses = <number*>work.crosses
    cdef number* mix = <number*>work.mix
    cdef const number* pair
    cross_products(p, steps, stack, crosses, work)
    times_each(p, steps, <number*>work.gammas, out, work)
    for n in range(p.order):
        memset(mix, 0, area * sizeof(number))
        for m in range(p.order):
            if m != n:
                pair = <number*>work.pairs + (max(n, m) * p.order + min(n, m)) * area
                for i in range(area):
                    mix[i] = mix[i] + pair[i] * crosses[m * area + i]
        multiply(stack + p.first[n] * rank, False, False, mix, False, p.first[n + 1] - p.first[n], rank, rank, 1,
                 out + p.first[n] * rank, True, work)


cdef double find_step(const Problem* p, const number* stack, double damping, Work* work) noexcept nogil:
    """Solve (J^H J + damping) step = gradient, roughly. Returns the fall in distance that J predicts."""
    cdef number* step = <number*>work.step
    cdef number* remainder = <number*>work.remainder
    cdef number* direction = <number*>work.direction
    cdef number* image = <number*>work.image
    cdef Py_ssize_t count = p.unknowns, taken = 0
    cdef double energy, previous, curvature, gain = 0
    prepare_system(p, stack, damping, work)
    memset(step, 0, count * sizeof(number))
    memcpy(remainder, work.gradient, count * sizeof(number))
    times_each(p, remainder, <number*>work.inverses, direction, work)
    energy = inner(remainder, direction, count)
    while taken < p.inner_steps and energy > 1e-4 * gain:
        apply_system(p, stack, direction, image, work)
        curvature = inner(direction, image, count)
        if not curvature > 0:
            break
        combine(step, step, energy / curvature, direction, count)
        combine(remainder, remainder, -energy / curvature, image, count)
        gain += energy * energy / curvature
        times_each(p, remainder, <number*>work.inverses, image, work)
        previous, energy = energy, inner(remainder, image, count)
        combine(direction, image, energy / previous, direction, count)
        taken += 1
    return gain + damping * inner(step, step, count)


cdef void descend(const Problem* p, number* stack, Progress* progress, int iterations, Work* work) noexcept nogil:
    """Levenberg-Marquardt, with Nielsen's rule for the damping."""
    cdef number* trial = <number*>work.trial
    cdef double distance = find_residual(p, stack, work), reached, predicted, ratio
    cdef bint moved = True
    while iterations > 0 and not progress.converged:
        if moved:
            balance(p, stack, work)
            half_gradient(p, stack, False, work)
            half_gradient(p, stack, True, work)
        predicted = find_step(p, stack, progress.damping, work)
        combine(trial, stack, 1, <number*>work.step, p.unknowns)
        reached = find_residual(p, trial, work)
        moved = reached < distance
        progress.stalls = progress.stalls + 1 if predicted <= p.tol * distance + 1e-31 else 0
        progress.converged = progress.stalls >= MOST_STALLS
        if moved:
            ratio = 2 * (distance - reached) / predicted - 1
            progress.damping = max(1e-16, progress.damping * max(0.2, 1 - ratio * ratio * ratio))
            memcpy(stack, trial, p.unknowns * sizeof(number))
            distance = reached
        else:
            progress.damping *= 4
        progress.iterations += 1
        iterations -= 1
    progress.distance = distance


cdef inline void* take(char* memory, Py_ssize_t* used, Py_ssize_t size_in_bytes) noexcept nogil:
    """The next buffer in `memory`, padded to whole cache lines."""
    cdef Py_ssize_t start = used[0]
    used[0] += round_up(size_in_bytes, 64)
    return memory + start if memory != NULL else NULL


cdef Py_ssize_t lay_out(const Problem* p, Py_ssize_t entry, char* memory, Work* work) noexcept nogil:
    """Point the buffers into `memory`, and return the bytes that they take. With NULL, that only counts them."""
    cdef Py_ssize_t side = max(p.rows, p.columns) * p.rank * entry, stack = p.unknowns * entry
    cdef Py_ssize_t square = p.rank * p.rank * entry, used = 0
    work.residual = take(memory, &used, p.rows * p.columns * entry)
    work.left = take(memory, &used, side)
    work.right = take(memory, &used, side)
    work.partial = take(memory, &used, side)
    work.trial = take(memory, &used, stack)
    work.gradient = take(memory, &used, stack)
    work.step = take(memory, &used, stack)
    work.remainder = take(memory, &used, stack)
    work.direction = take(memory, &used, stack)
    work.image = take(memory, &used, stack)
    work.grams = take(memory, &used, p.order * square)
    work.gammas = take(memory, &used, p.order * square)
    work.inverses = take(memory, &used, p.order * square)
    work.crosses = take(memory, &used, p.order * square)
    work.pairs = take(memory, &used, p.order * p.order * square)
    work.mix = take(memory, &used, square)
    work.product = take(memory, &used, scratch_limit())
    return used


def new_progress(Py_ssize_t starts, double damping):
    """A record for each start, with the fields `distance`, `damping`, `stalls`, `iterations` and `converged`."""
    cdef Progress first = Progress(distance=np.inf, damping=damping, stalls=0, iterations=0, converged=False)
    return np.repeat(np.asarray(<Progress[:1]>&first), starts)


def advance(core, Py_ssize_t split, number[:, :, ::1] stacks, Progress[::1] progress, int iterations,
            int inner_steps, double tol, int threads):
    """Take up to `iterations` steps from each start, in place. `core` has norm 1.

    `progress` comes from `new_progress`, and is updated too.
    """
    cdef const number[::1] entries = core.reshape(-1)
    cdef Problem p
    cdef Work sizing
    cdef Py_ssize_t mode, start
    p.core, p.order, p.rank, p.split = &entries[0], core.ndim, stacks.shape[2], split
    p.inner_steps, p.tol, p.rows, p.first[0] = inner_steps, tol, 1, 0
    for mode in range(p.order):
        p.first[mode + 1] = p.first[mode] + core.shape[mode]
        p.rows *= core.shape[mode] if mode < split else 1
    p.columns, p.unknowns = entries.shape[0] // p.rows, p.first[p.order] * p.rank
    if stacks.shape[1] != p.first[p.order] or progress.shape[0] != stacks.shape[0]:
        raise ValueError(f"the starts do not fit a core of shape {core.shape}")
    threads = min(threads, stacks.shape[0])
    cdef signed char[:, ::1] memory = np.empty((threads, lay_out(&p, sizeof(number), NULL, &sizing)), np.int8)
    for start in prange(stacks.shape[0], nogil=True, num_threads=team(threads), schedule="dynamic"):
        advance_one(&p, &stacks[start, 0, 0], &progress[start], iterations, <char*>&memory[threadid(), 0])


cdef void advance_one(const Problem* p, number* stack, Progress* progress, int iterations,
                      char* memory) noexcept nogil:
    cdef Work work
    lay_out(p, sizeof(number), memory, &work)
    descend(p, stack, progress, iterations, &work)
