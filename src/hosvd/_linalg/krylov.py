"""Leading singular vectors of a large matrix A, by block Lanczos on A A^H with thick restarts.

A block at least as wide as the rank finds every copy of a repeated value, which one vector cannot.
"""

from collections.abc import Callable

import numpy as np

from hosvd._linalg.bases import complete
from hosvd._linalg.eigen import eigenpairs
from hosvd._linalg.normal import in_double
from hosvd._linalg.products import adjoint_matmul, matmul, row_gram, subtract_matmul
from hosvd._linalg.triangle import Subspace, gram_spectrum
from hosvd._runtime.convergence import warn_convergence
from hosvd._runtime.typing import Array, DType

TOLERANCE = 1e-7  # of the singular values, as a share of the largest
MAX_STEPS = 2000


def block_width(rank: int) -> int:
    """A little over the rank, which shows the gap behind it, and a whole number of vector registers."""
    return -(-(rank + 2) // 8) * 8


def leading_subspace(gram_times: Callable[[Array], Array], size: int, rank: int, dtype: DType) -> Subspace:
    """One block of Ritz vectors and values, of which the first `rank` have converged."""
    width = block_width(rank)
    capacity = max(6, 192 // width) * width
    if capacity + width > size:
        vectors, values = gram_spectrum(in_double(gram_times(np.eye(size, dtype=dtype))))
        return Subspace(complete(vectors, min(width, size)).astype(dtype), values[:width])

    rng = np.random.default_rng(0)
    basis = np.empty((capacity, size), dtype).T
    projected = in_double(np.zeros((capacity, capacity), dtype))
    block = _orthonormal_block(rng.random((size, width)).astype(dtype) - 0.5, basis[:, :0], rng)
    used = 0
    for _ in range(MAX_STEPS):
        newest = slice(used, used + width)
        used += width
        basis[:, newest] = block
        image = gram_times(block)
        projected[:used, newest] = _remove_span(image, basis[:, :used])
        projected[newest, :used] = projected[:used, newest].T.conj()
        squares, ritz = eigenpairs(projected[:used, :used])
        if _has_converged(squares, ritz[newest, :rank], image):
            break
        block = _orthonormal_block(image, basis[:, :used], rng)
        if used == capacity:
            used = capacity // (3 * width) * width
            basis[:, :used] = matmul(basis, ritz[:, :used].astype(dtype))
            projected[:used, :used] = np.diag(squares[:used])
    else:
        warn_convergence(f"the leading {rank} singular vectors did not converge in {MAX_STEPS} Krylov steps")
    vectors, values = gram_spectrum(projected[:used, :used])
    return Subspace(matmul(basis[:, :used], complete(vectors, width).astype(dtype)), values[:width])


def _has_converged(squares: Array, newest_rows: Array, remainder: Array) -> bool:
    """A Ritz pair with residual r has its singular value within r / (2 sigma) of a true one."""
    rank = newest_rows.shape[1]
    residuals = np.sqrt(np.abs((newest_rows.conj() * (row_gram(remainder.T).T @ newest_rows)).sum(0)))
    values = np.sqrt(np.maximum(squares, 1e-16 * abs(squares[0])))
    # r / sigma also enters the error of a fit, so it must be small beside what the rank leaves out.
    return bool(np.all(residuals <= values[:rank] * min(TOLERANCE * values[0], 0.01 * values[rank])))


def _remove_span(block: Array, basis: Array) -> Array:
    overlaps = adjoint_matmul(basis, block)
    subtract_matmul(block, basis, overlaps)
    return overlaps


def _orthonormal_block(block: Array, basis: Array, rng: np.random.Generator) -> Array:
    """Orthonormal columns outside `basis` that span `block`, with random ones for any that it lacks."""
    noise = float(np.finfo(block.dtype).eps)
    first_pass = True
    while True:
        squares, directions = eigenpairs(row_gram(block.T).T)
        floor = max(noise * (squares[0] if first_pass else 1), 1e-60)
        block = matmul(block, (directions / np.sqrt(np.maximum(squares, floor))).astype(block.dtype))
        if not first_pass:
            if squares[-1] > 0.25:
                return block
            lost = squares < floor
            block[:, lost] = (rng.random((len(block), lost.sum())) - 0.5) * (12 / len(block)) ** 0.5
        _remove_span(block, basis)
        first_pass = False
