"""Leading singular vectors of a large matrix A, by block Lanczos on A A^H with thick restarts.

A block finds as many copies of a repeated value as it has columns. A narrow one needs the fewest products,
so it is tried first where those are cheap, and widened if it turns out to be full of copies.
"""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np

from hosvd._linalg.bases import complete
from hosvd._linalg.deferred import computed, deferred
from hosvd._linalg.eigen import eigenpairs
from hosvd._linalg.products import adjoint_matmul, in_double, matmul, row_gram, subtract_matmul
from hosvd._linalg.triangle import Subspace, few_eigenpairs, gram_spectrum
from hosvd._runtime.convergence import warn_convergence
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, DType

TOLERANCE = 1e-7  # the error of the singular values, as a fraction of the largest, that the manual promises
# Values that differ by less than this fraction of the largest may be copies of one, which a narrow block would miss.
# A larger number restarts with a wider block more often. It was set at 100 times the tolerance, and not tuned.
CLUSTER = 1e-5
# Convergence is tested at every step while the basis has at most this many vectors. Beyond that round number the
# test's eigenproblem outweighs a step, and it waits until the steps since the last test have cost as much.
SMALL_EIGEN = 200
MAX_STEPS = 20_000  # a guard against an endless loop
REMEDY = "choose a smaller rank, or a larger max_error"

GramTimes: TypeAlias = Callable[[Array], Array]
Value = TypeVar("Value")


class Rows:
    """The rows of the long vectors that this process holds. Here that is all; processes may also share them out."""

    def __init__(self, size: int) -> None:
        self.size, self.own = size, slice(0, size)

    def summed(self, term: Array) -> Array:
        """A sum over the own rows, as the sum over all."""
        return term

    def agreed(self, value: Value) -> Value:
        """The result of a small computation, with the same bits in every process."""
        return value

    def joined(self, part: Array) -> Array:
        """All rows, from the own ones."""
        return part


def block_width(rank: int) -> int:
    """A little over the rank, which shows the gap behind it, and a whole number of vector registers."""
    return -(-(rank + 2) // 8) * 8


def narrow_width(rank: int) -> int:
    """For a matrix whose product costs in proportion to the block's width."""
    return 8 * (1 + rank // 80)


def leading_subspace(
    gram_times: GramTimes,
    size: int,
    rank: int,
    dtype: DType,
    width: int | None = None,
    tolerance: float = TOLERANCE,
    rows: Rows | None = None,
) -> Subspace:
    """`block_width(rank)` Ritz vectors and values, of which the first `rank` have converged.

    The first block has `width` columns, by default enough for any repeated value. If processes share out the `rows`,
    `gram_times` takes and gives only the own ones.
    """
    wanted, rows = block_width(rank), rows or Rows(size)
    width = min(width or wanted, wanted)
    while _capacity(rank, width) + width <= size:
        vectors, values = _lanczos(gram_times, rows, rank, dtype, width, tolerance)
        if not _may_hide_copies(values[:rank], width, tolerance):
            return Subspace(rows.joined(vectors), values)
        width = min(4 * width, wanted)
    check_fits("the Gram matrix and its eigenvectors", (6, size, size), dtype, REMEDY)
    vectors, values = gram_spectrum(in_double(rows.joined(gram_times(np.eye(size, dtype=dtype)[rows.own]))))
    return Subspace(complete(vectors, min(wanted, size)).astype(dtype), values[:wanted])


def _capacity(rank: int, width: int) -> int:
    """The vectors in the basis before a restart: 6 to 12 blocks, or three times the rank and 4 blocks if that is more.

    A larger basis needs fewer products, but more memory and more orthogonalisation.
    """
    return width * max(6, min(12, 192 // width), 3 * rank // width + 4)


def _may_hide_copies(values: Array, width: int, tolerance: float) -> bool:
    """Whether `width` values are nearly equal, and one more of them would displace a smaller one."""
    first, last = values[: max(0, len(values) - width)], values[width - 1 : -1]
    crowded = first - last <= max(CLUSTER, tolerance**2) * values[0]
    return bool(np.any(crowded & (first - values[-1] > tolerance * values[0] / 4)))


def _lanczos(
    gram_times: GramTimes, rows: Rows, rank: int, dtype: DType, width: int, tolerance: float
) -> Subspace:
    capacity, wanted, held = _capacity(rank, width), block_width(rank), rows.own.stop - rows.own.start
    check_fits("the Krylov basis", (held, 3 * capacity // 2), dtype, REMEDY)
    kept = -(-max(wanted, (3 * rank + capacity) // 4) // width) * width  # at a restart
    rng = np.random.default_rng(0)
    basis = np.empty((capacity, held), dtype).T
    projected = in_double(np.zeros((capacity, capacity), dtype))
    block = _orthonormal_block(
        rng.random((rows.size, width))[rows.own].astype(dtype) - 0.5, basis[:, :0], rng, rows
    )
    used = coupled = 0  # but for rounding, a block's image is orthogonal to the basis before column `coupled`
    work = 0  # since the last test of convergence, which on a large basis costs several steps
    for _ in range(MAX_STEPS):
        newest = slice(used, used + width)
        used += width
        computed(deferred(block), basis[:, newest])
        image = gram_times(block)
        projected[coupled:used, newest] = _remove_span(image, basis[:, coupled:used], rows)
        projected[newest, :used] = projected[:used, newest].T.conj()
        coupled = newest.start
        work += 4 * rows.size * used * width
        if used >= wanted and (used <= SMALL_EIGEN or used == capacity or work >= 12 * used**3):
            work = 0
            squares, ritz = rows.agreed(
                _ritz_pairs(projected[:used, :used], kept if used == capacity else wanted)
            )
            if _has_converged(squares, ritz[newest, :rank], image, tolerance, rows):
                break
        block = _orthonormal_block(image, basis[:, :used], rng, rows)
        if used == capacity:
            used, coupled = kept, 0
            computed(deferred(matmul(ritz[:, :used].T.astype(dtype), basis.T)), basis.T[:used])
            projected[:] = 0
            projected[:used, :used] = np.diag(squares[:used])
    else:
        warn_convergence(f"the leading {rank} singular vectors did not converge in {MAX_STEPS} Krylov steps")
        ritz = eigenpairs(projected[:used, :used])[1]
    ritz = ritz[:, :wanted]
    rotation, values = gram_spectrum(adjoint_matmul(ritz, matmul(projected[:used, :used], ritz)))
    mixing, values = rows.agreed((matmul(ritz, complete(rotation, wanted)).astype(dtype), values))
    return Subspace(matmul(basis[:, :used], mixing), values)


def _ritz_pairs(projected: Array, count: int) -> tuple[Array, Array]:
    """At least `count` eigenvalues and their vectors."""
    found = few_eigenpairs(np.ascontiguousarray(projected), count)
    return found if found and len(found[0]) >= count else eigenpairs(projected, count)


def _has_converged(
    squares: Array, newest_rows: Array, remainder: Array, tolerance: float, rows: Rows
) -> bool:
    """A Ritz pair with residual r has its singular value within r / (2 sigma) of a true one."""
    rank, gram = newest_rows.shape[1], rows.summed(row_gram(remainder.T)).T
    residuals = np.sqrt(np.abs((newest_rows.conj() * (gram @ newest_rows)).sum(0)))
    values = np.sqrt(np.maximum(squares, 0))
    # The residual also adds to the error of a fit, so it must be small beside the first value that is cut off.
    limits = values[:rank] * min(tolerance * values[0], 0.01 * values[rank])
    rounding = np.finfo(remainder.dtype).eps * squares[0]
    return rows.agreed(bool(np.all(residuals <= np.maximum(limits, rounding))))


def _remove_span(block: Array, basis: Array, rows: Rows) -> Array:
    overlaps = rows.summed(adjoint_matmul(basis, block))
    subtract_matmul(block, basis, overlaps)
    return overlaps


def _orthonormal_block(block: Array, basis: Array, rng: np.random.Generator, rows: Rows) -> Array:
    """Orthonormal columns outside `basis` that span `block`, with random ones for any that it lacks."""
    noise = float(np.finfo(block.dtype).eps)
    first_pass = True
    while True:
        squares, directions = rows.agreed(eigenpairs(rows.summed(row_gram(block.T)).T))
        floor = max(noise * (squares[0] if first_pass else 1), 1e-60)
        block = matmul(block, (directions / np.sqrt(np.maximum(squares, floor))).astype(block.dtype))
        if not first_pass:
            if squares[-1] > 0.25:
                return block
            lost = squares < floor
            block[:, lost] = (rng.random((rows.size, lost.sum()))[rows.own] - 0.5) * (12 / rows.size) ** 0.5
        _remove_span(block, basis, rows)
        first_pass = False
