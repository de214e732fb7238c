"""The local steps of consensus ALS, for many nodes with small blocks at once, in double precision.

Blocks and factors are stacked along a first axis of nodes, and padded with zeros to a common shape. A node's
terms are its Gamma with its Psi beneath it, which is the message that it averages with its neighbours.
"""

from cython.parallel cimport prange, threadid
from libc.string cimport memcpy

from hosvd._core.khatri_rao cimport extend_khatri_rao
from hosvd._core.machine cimport team
from hosvd._core.normal cimport conjugate, hadamard_except, inverse_root, number, real_part
from hosvd._core.product cimport multiply_serial, scratch_limit
from hosvd._core.strided cimport MAX_AXES, Matrix, append_axis, set_axis, set_matrix

import numpy as np

from hosvd._core import tuning


cdef Py_ssize_t SERIAL_WORK = tuning.NODES_SERIAL_WORK

cdef struct Stack:
    Py_ssize_t order, rank, entries
    Py_ssize_t shape[MAX_AXES]
    const void* factors[MAX_AXES]


cdef int view_stack(Stack* stack, const number[:, ::1] blocks, list factors) except -1:
    cdef const number[:, :, ::1] factor
    cdef Py_ssize_t mode
    stack.order, stack.rank, stack.entries = len(factors), factors[0].shape[2], 1
    for mode in range(stack.order):
        factor = factors[mode]
        if factor.shape[0] != blocks.shape[0] or factor.shape[2] != stack.rank:
            raise ValueError(f"the factors of mode {mode} do not fit {blocks.shape[0]} nodes of rank {stack.rank}")
        stack.shape[mode], stack.factors[mode] = factor.shape[1], &factor[0, 0, 0]
        stack.entries *= factor.shape[1]
    if stack.entries != blocks.shape[1]:
        raise ValueError(f"the factors do not fit blocks of {blocks.shape[1]} entries")
    return 0


cdef inline int threads_for(Py_ssize_t nodes, Py_ssize_t work, int threads) noexcept:
    return 1 if nodes * work < SERIAL_WORK else min(threads, nodes)


cdef void product(const number* a, bint flip_a, const number* b, bint flip_b, Py_ssize_t m, Py_ssize_t k,
                  Py_ssize_t n, double scale, number* out, bint add, void* scratch) noexcept nogil:
    """out (+)= scale * a @ b, for m x k and k x n matrices. A flipped a is an adjoint, a flipped b a transpose."""
    cdef Matrix left, right
    set_matrix(&left, a, m, k, sizeof(number) // 8, 8, flip_a)
    set_matrix(&right, b, k, n, sizeof(number) // 8, 8, flip_b)
    multiply_serial(&left, &right, scale, flip_a, out, add, scratch)


cdef Py_ssize_t khatri_rao_except(const Stack* stack, Py_ssize_t node, Py_ssize_t skip, number* out) noexcept nogil:
    """Of a node's factors in all modes but one. Returns its number of rows."""
    cdef Py_ssize_t rank = stack.rank, rows = 1, mode, r
    for r in range(rank):
        out[r] = 1
    for mode in range(stack.order):
        if mode != skip:
            extend_khatri_rao(out, rows, <const number*>stack.factors[mode] + node * stack.shape[mode] * rank,
                              stack.shape[mode], rank)
            rows *= stack.shape[mode]
    return rows


cdef void node_terms(const Stack* stack, const number* block, Py_ssize_t node, Py_ssize_t mode, number* out,
                     number* work) noexcept nogil:
    """conj(Gamma) is the entrywise product of the A^H A, and conj(Psi) is conj(unfolding) times Khatri-Rao."""
    cdef Py_ssize_t rank = stack.rank, size = stack.shape[mode], after = 1, columns, other, i
    cdef number* grams = work + scratch_limit() // sizeof(number)
    cdef number* others = grams + stack.order * rank * rank
    cdef const number* factor
    cdef Matrix unfolding, right
    for other in range(stack.order):
        if other != mode:
            factor = <const number*>stack.factors[other] + node * stack.shape[other] * rank
            product(factor, True, factor, False, rank, stack.shape[other], rank, 1, grams + other * rank * rank,
                    False, work)
        if other > mode:
            after *= stack.shape[other]
    hadamard_except(grams, stack.order, rank * rank, mode, -1, out)
    columns = khatri_rao_except(stack, node, mode, others)
    set_matrix(&right, others, columns, rank, sizeof(number) // 8, 8, False)
    set_matrix(&unfolding, block, size, after, sizeof(number) // 8, 8, False)
    set_axis(&unfolding.columns, columns // after, size * after * sizeof(number))
    append_axis(&unfolding.columns, after, sizeof(number))
    multiply_serial(&unfolding, &right, 1, True, out + rank * rank, False, work)
    for i in range((rank + size) * rank):
        out[i] = conjugate(out[i])


def terms(const number[:, ::1] blocks, list factors, Py_ssize_t mode, int threads):
    """Each node's Gamma and Psi for a mode. A row of `blocks` is one block in C order."""
    cdef Stack stack
    cdef Py_ssize_t node
    view_stack(&stack, blocks, factors)
    threads = threads_for(blocks.shape[0], stack.entries * stack.rank, threads)
    result = np.empty((blocks.shape[0], stack.rank + stack.shape[mode], stack.rank), factors[0].dtype)
    room = (stack.order * stack.rank + stack.entries // stack.shape[mode]) * stack.rank
    cdef number[:, :, ::1] out = result
    cdef number[:, ::1] work = np.empty((threads, scratch_limit() // sizeof(number) + room), result.dtype)
    for node in prange(blocks.shape[0], nogil=True, num_threads=team(threads), schedule="static"):
        node_terms(&stack, &blocks[node, 0], node, mode, &out[node, 0, 0], &work[threadid(), 0])
    return result


cdef void node_solution(const number* terms, Py_ssize_t rows, Py_ssize_t rank, double ridge, number* out,
                        number* work) noexcept nogil:
    """Psi K^H K, one triangle at a time, where K^H K is Gamma's inverse."""
    cdef number* root = work + scratch_limit() // sizeof(number)
    cdef number* conjugated = root + rank * rank
    cdef number* half = conjugated + rank * rank
    cdef Py_ssize_t i
    inverse_root(terms, rank, ridge, root)
    for i in range(rank * rank):
        conjugated[i] = conjugate(root[i])
    product(terms + rank * rank, False, conjugated, True, rows, rank, rank, 1, half, False, work)
    product(half, False, root, False, rows, rank, rank, 1, out, False, work)


def solve(const number[:, :, ::1] terms, double ridge, int threads):
    """Each node's A with A Gamma = Psi."""
    cdef Py_ssize_t rank = terms.shape[2], rows = terms.shape[1] - rank, node
    threads = threads_for(terms.shape[0], (2 * rows + rank) * rank * rank, threads)
    result = np.empty((terms.shape[0], rows, rank), np.float64 if number is double else np.complex128)
    room = (2 * rank + rows) * rank
    cdef number[:, :, ::1] out = result
    cdef number[:, ::1] work = np.empty((threads, scratch_limit() // sizeof(number) + room), result.dtype)
    for node in prange(terms.shape[0], nogil=True, num_threads=team(threads), schedule="static"):
        node_solution(&terms[node, 0, 0], rows, rank, ridge, &out[node, 0, 0], &work[threadid(), 0])
    return result


cdef double node_distance(const Stack* stack, const number* block, Py_ssize_t node, number* work) noexcept nogil:
    cdef number* residual = work + scratch_limit() // sizeof(number)
    cdef number* others = residual + stack.entries
    cdef Py_ssize_t size = stack.shape[0], columns = khatri_rao_except(stack, node, 0, others), i
    cdef double total = 0
    memcpy(residual, block, stack.entries * sizeof(number))
    product(<const number*>stack.factors[0] + node * size * stack.rank, False, others, True, size, stack.rank,
            columns, -1, residual, True, work)
    for i in range(stack.entries):
        total += real_part(residual[i] * conjugate(residual[i]))
    return total


def distances(const number[:, ::1] blocks, list factors, int threads):
    """The squared distance from each node's block to its model."""
    cdef Stack stack
    cdef Py_ssize_t node
    view_stack(&stack, blocks, factors)
    threads = threads_for(blocks.shape[0], stack.entries * stack.rank, threads)
    result = np.empty(blocks.shape[0])
    room = stack.entries + stack.entries // stack.shape[0] * stack.rank
    cdef double[::1] out = result
    cdef number[:, ::1] work = np.empty((threads, scratch_limit() // sizeof(number) + room), factors[0].dtype)
    for node in prange(blocks.shape[0], nogil=True, num_threads=team(threads), schedule="static"):
        out[node] = node_distance(&stack, &blocks[node, 0], node, &work[threadid(), 0])
    return result
