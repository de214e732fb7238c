"""Leading left singular vectors at a cost that follows the rank: a sketch, power steps, and a test of the result.

A Gram matrix costs n / 2 multiplications for each entry of an n x m matrix A. This method costs a few times the rank:

1. One pass adds A's columns, with random signs, into a much narrower matrix S, for which S S^H averages A A^H. Unlike
   a sample of the columns, S sees energy that lies in only a few of them.
2. S's leading vectors start a block, and its spectrum predicts which width of block and how many steps will do.
3. Each power step multiplies the block by A A^H. Its residuals bound how far the vectors still are from the true ones,
   given S's estimate of the largest value outside the block.
4. Two heavy columns that are added together leave S one direction where A has two. So the block's values and the
   rest of S must account for A's norm, and whatever they do not is taken to lie in one direction outside the block.

Wherever that bound is too weak, or the steps would cost more than the exact method, the answer is None.

References
----------
K. Clarkson and D. Woodruff, "Low rank approximation and regression in input sparsity time", STOC 2013.
N. Halko, P. Martinsson and J. Tropp, "Finding structure with randomness", SIAM Review 53, pp. 217-288, 2011.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hosvd._core import product
from hosvd._core.tuning import (
    EIGEN_COST,
    GRAM_PACKING_COST,
    KRYLOV_STEPS,
    MEMORY_READ_COST,
    SKETCH_BUCKETS_PER_VECTOR,
    SKETCH_COMPRESSION,
    SKETCH_START_OVERHEAD,
    SKETCH_STEP_OVERHEAD,
    SMALL_INTERMEDIATE,
)
from hosvd._linalg.bases import complete, fix_signs, random_normal
from hosvd._linalg.krylov import block_width
from hosvd._linalg.products import adjoint_matmul, in_double, matmul, subtract_matmul
from hosvd._linalg.subspace import FIRST_TRIAL_RANK, is_long, rank_for_tail
from hosvd._linalg.svd import hestenes
from hosvd._linalg.triangle import pivoted_cholesky, with_zeros
from hosvd._linalg.unfolding import ColumnHash, Matrix, Unfolding
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

# The projection may differ from the exact method's by this fraction of the squared norm that it leaves out. The promise
# of 0.1% in the error would allow twice as much; the other half is kept for the effect on the modes that follow.
TOLERANCE = 1e-3
# That effect is of first order: it grows with the geometric mean of the difference and the largest squared value
# outside the block. This fraction bounds that mean. It was checked on 21 kinds of planted, hard and real data.
CROSS_TOLERANCE = 3e-3
# Values that nearly tie at a later mode's cut magnify that effect, and most of all in a small tensor, where it is a sum
# of few terms. Steps cost little there, so the mean is held this many times lower.
SMALL_MARGIN = 4
# Power steps on the sketch, which are cheap. After three, its values are within a few percent wherever they fall fast
# enough for the method to apply. Their estimate is raised by VALUE_MARGIN to cover that.
SKETCH_STEPS = 3
VALUE_MARGIN = 1.1
# The least number beyond the rank that are found on the sketch, to show what lies past the cut.
SPARE_VECTORS = 8
# The most steps on the data. Only method="sketch" can get this far, since otherwise the exact method is cheaper.
MOST_STEPS = 30
ROUNDINGS = 4  # a singular value below this many roundings of the largest is taken for zero
NORM_ROUNDINGS = 16  # by which the sum of the squared values may differ from the squared norm


class Sketching(NamedTuple):
    """When to sketch: `always` if the result passes the test, and otherwise only if it is also cheaper.

    If `accurate` is given, only so many leading vectors must pass, and any others are merely plausible.
    """

    always: bool = False
    accurate: int | None = None

    def may_serve(self, entries: int) -> bool:
        """False for an array in memory so small that even a square unfolding's exact method beats the fixed costs."""
        exact = (EIGEN_COST + 0.5) * entries**1.5 + (MEMORY_READ_COST + GRAM_PACKING_COST) * entries
        return bool(self.always or exact > SKETCH_START_OVERHEAD + SKETCH_STEP_OVERHEAD)


class Sketched(NamedTuple):
    """Leading vectors and their values, a bound on the next value, and one on the squared norm that is left out."""

    vectors: Array
    values: Array
    next_value: float
    left_out: float


class SketchPlan(NamedTuple):
    """The most vectors to look for, the sketch's random choices, and the generator for those that follow."""

    rank: int
    choices: ColumnHash
    rng: np.random.Generator


class _PowerStep(NamedTuple):
    """What a power step gives: the new vectors and their squared values, and the squared residuals of the old ones."""

    vectors: Array
    squares: Array
    residuals: Array


class _FirstSketch(NamedTuple):
    """The sketch's leading vectors and squared values, and the squared norm that they leave of it."""

    vectors: Array
    squares: Array
    rest: float
    buckets: int
    is_whole: bool  # whether each column had a bucket to itself, so that the sketch has A's own spectrum
    unseen: float = 0.0  # the largest squared value that could be missing without a trace

    def margin(self, width: int) -> float:
        """How much the sketch may understate a squared value: the lower edge of the Marchenko-Pastur law."""
        return VALUE_MARGIN / (1 if self.is_whole else 1 - math.sqrt(width / self.buckets)) ** 2

    def outside(self, width: int) -> float:
        """A bound on A's largest squared value after the first `width`."""
        return max(float(self.squares[width]) * self.margin(width + 1), self.unseen)

    def beyond(self, width: int) -> float:
        """An estimate of the sum of A's squared values after the first `width`."""
        return self.rest + float(self.squares[width:].sum())


def sketched_subspace(
    matrix: Matrix, rank: int, tail: float | None, squared_norm_of: Callable[[], float], sketching: Sketching
) -> Sketched | None:
    """`rank` vectors, or fewer if they leave out at most `tail`; or None for the exact method.

    The matrix's squared norm may take a pass, so `squared_norm_of` is called only once a sketch is made.
    """
    planned = plan_sketch(matrix, rank, tail is None, sketching)
    start = planned and _start(matrix, planned, tail)
    if start is None:
        return None
    needed = rank if tail is None else min(rank, rank_for_tail(start.squares**0.5, tail, start.rest))
    budget = math.inf if sketching.always else _exact_cost(matrix, needed)
    squared_norm = squared_norm_of()
    rounding = NORM_ROUNDINGS * float(np.finfo(matrix.dtype).eps) * squared_norm
    # A direction that is lost in the norm's rounding cannot be ruled out. A fit to a `tail` checks its own error.
    start = start._replace(unseen=rounding if tail is None else 0)
    # With a `tail`, the data may turn out to need a vector or two more than the sketch did.
    width = _cheapest_width(
        matrix, start, min(needed, sketching.accurate or rank), min(rank, needed + 2), budget
    )
    if width is None:
        return None
    vectors = start.vectors[:, :width]
    for steps_left in range(int(min(MOST_STEPS, budget / _step_cost(matrix, width))), 0, -1):
        vectors, squares, residuals = _power_step(matrix, vectors)
        rest, beyond, kept = squared_norm - float(squares.sum()), start.beyond(width), rank
        outside = max(start.outside(width), rest - beyond + (rounding if tail is None else -rounding))
        most_beyond = beyond * start.margin(width)
        if tail is not None:
            # Subtraction gives the rest of the norm, unless that is lost in rounding and only the sketch can tell.
            beyond, most_beyond = np.clip([beyond, most_beyond], rest - rounding, rest + rounding)
            kept = min(rank, rank_for_tail(squares**0.5, tail, most_beyond) if most_beyond <= tail else rank)
            if kept > width:
                return None
        tested = min(kept, sketching.accurate or rank)
        steps = _steps_needed(matrix, squares, residuals, outside, beyond, tested, steps_left)
        if steps == 1:
            return Sketched(
                fix_signs(vectors[:, :kept].astype(matrix.dtype)),
                np.sqrt(squares[:kept]),
                math.sqrt(squares[kept:].max(initial=outside)),
                float(most_beyond + squares[kept:].sum()),
            )
        if steps is None:
            break
    return None


def _exact_cost(matrix: Matrix, rank: int) -> float:
    """That of `singular_subspace`. Like all costs here, it counts multiplications at the speed of a dense product."""
    rows, columns = matrix.shape
    size, side = rows * columns, min(rows, columns)
    if rank <= side // 10 and is_long(matrix):
        return 2 * KRYLOV_STEPS * size * (matrix.read_cost + block_width(rank))
    # The Gram matrix's multiplications hide the reading of the next block, or are hidden by it.
    return size * (max(matrix.read_cost, side / 2) + GRAM_PACKING_COST) + EIGEN_COST * side**3


def _step_cost(matrix: Matrix, width: int) -> float:
    """The two products round the width up to whole vector registers."""
    return math.prod(matrix.shape) * (matrix.read_cost + 8 * math.ceil(width / 4)) + SKETCH_STEP_OVERHEAD


def _buckets(matrix: Matrix, width: int) -> int:
    """A wider sketch gives a better start, but takes more time and memory."""
    rows, columns = matrix.shape
    least, most = (width * count for count in SKETCH_BUCKETS_PER_VECTOR)
    return min(
        max(least, columns // SKETCH_COMPRESSION),
        most,
        max(columns // 8, SMALL_INTERMEDIATE // rows),
        columns,
    )


def _trial_width(matrix: Matrix, rank: int) -> int:
    return min(rank + max(rank, SPARE_VECTORS), *matrix.shape)


def _largest_rank(matrix: Matrix, rank: int, exactly: bool, always: bool) -> int:
    """The most vectors, up to `rank`, that are worth trying to find this way; 0 if there are none."""
    if not always and _exact_cost(matrix, rank) <= SKETCH_START_OVERHEAD + SKETCH_STEP_OVERHEAD:
        return 0

    def is_feasible(trial: int) -> bool:
        width = _trial_width(matrix, trial)
        buckets = _buckets(matrix, width)
        if trial >= width or buckets < min(4 * width, matrix.shape[1]):
            return False
        start = matrix.shape[0] * (
            matrix.shape[1] * matrix.read_cost + 2 * (SKETCH_STEPS + 1) * buckets * width
        )
        return always or start + SKETCH_START_OVERHEAD + _step_cost(matrix, trial) < _exact_cost(
            matrix, trial
        )

    while rank and not is_feasible(rank):
        rank = 0 if exactly else 3 * rank // 4
    return rank


def plan_sketch(matrix: Matrix, rank: int, exactly: bool, sketching: Sketching) -> SketchPlan | None:
    """The sketch with which `sketched_subspace` begins, if any. It reads nothing, and is the same each time."""
    if not (most := _largest_rank(matrix, rank, exactly, sketching.always)):
        return None
    rng, buckets = np.random.default_rng(0), _buckets(matrix, _trial_width(matrix, most))
    return SketchPlan(most, ColumnHash.random(matrix.shape[1], buckets, rng), rng)


def _start(matrix: Matrix, plan: SketchPlan, tail: float | None) -> _FirstSketch | None:
    """Sketch the matrix, and find enough of the sketch's vectors for the rank, or for `tail` if that needs fewer."""
    (rank, choices, rng), (rows, columns) = plan, matrix.shape
    sketch, buckets = Unfolding(matrix.count_sketch(choices), 1), choices.buckets
    trial = rank if tail is None else min(rank, FIRST_TRIAL_RANK)
    while True:
        vectors = random_normal(rng, (rows, _trial_width(matrix, trial)), matrix.dtype)
        for _ in range(SKETCH_STEPS - 1):
            vectors = np.linalg.qr(sketch.gram_times(vectors)).Q.astype(matrix.dtype, copy=False)
        vectors, squares, _ = _power_step(sketch, vectors)
        basis = vectors.astype(matrix.dtype)
        overlaps = adjoint_matmul(sketch.array, basis).T.conj()
        rest = product.squared_distance(sketch.array, 1, 1.0, None, basis, overlaps, thread_count())
        start = _FirstSketch(vectors, squares, rest, buckets, buckets == columns)
        if tail is None or trial == rank or start.beyond(trial) <= tail:
            return start
        # No further vector takes more than this one, so a slow fall shows early that `rank` will not be enough.
        if start.beyond(trial) - (rank - trial) * squares[trial] > tail:
            return None
        trial = min(rank, 2 * trial + 2)


def _cheapest_width(
    matrix: Matrix, start: _FirstSketch, rank: int, least_width: int, budget: float
) -> int | None:
    """The width of the block whose steps are predicted to cost least, if that is within the `budget`.

    A sketch with s buckets leaves the vector of a squared value v a squared residual of about v t / s, where t is the
    sum of the squared values outside the block.
    """
    best, widest = None, len(start.squares) - 1
    # The widest block needs the fewest steps, so it goes first and leaves the others little budget to try.
    for width in [widest, *range(4 * math.ceil(least_width / 4), widest, 4)[::-1]]:
        squares, beyond, cost = start.squares[:width], start.beyond(width), _step_cost(matrix, width)
        residuals, most = squares * beyond / start.buckets, int(min(MOST_STEPS, budget / cost))
        steps = _steps_needed(matrix, squares, residuals, start.outside(width), beyond, rank, most)
        if steps is not None and width >= least_width:
            best, budget = width, steps * cost
    return best


def _power_step(matrix: Matrix, vectors: Array) -> _PowerStep:
    """The SVD of A P, where P is an orthonormal basis of A^H Q, for the orthonormal `vectors` Q.

    With A A^H Q = Q H + R and H = W S^2 W^H, that matrix is Q W S + R W / S. Its values never exceed A's own.
    """
    block = vectors.astype(matrix.dtype)
    image, block = matrix.gram_times(block), in_double(block)
    projected = adjoint_matmul(block, image)
    subtract_matmul(image, block, projected)
    noise = (ROUNDINGS * float(np.finfo(matrix.dtype).eps)) ** 2 * projected.diagonal().real.max()
    rotation, values, _, _ = hestenes(pivoted_cholesky((projected + projected.T.conj()) / 2, noise))
    values, width = values[: rotation.shape[1]], block.shape[1]
    residuals = matmul(image, rotation)
    vectors, new_values, _, _ = hestenes((matmul(block, rotation * values) + residuals / values).T)
    squared_residuals = np.square(np.abs(residuals)).sum(0)
    return _PowerStep(
        complete(vectors, width), with_zeros(new_values**2, width), with_zeros(squared_residuals, width)
    )


def _steps_needed(
    matrix: Matrix, squares: Array, residuals: Array, outside: float, beyond: float, rank: int, most: int
) -> int | None:
    """The power steps, from vectors with these squared `residuals`, after which the first `rank` are accurate enough.

    The answer is None if it would be above `most`. What the projection loses by a vector's error is counted in full,
    without credit for the energy in the direction of that error, since the modes that follow may keep less of it.
    """
    epsilon = ROUNDINGS * float(np.finfo(matrix.dtype).eps)
    left_out = beyond + squares[rank:].sum()
    cross = CROSS_TOLERANCE / (SMALL_MARGIN if math.prod(matrix.shape) <= SMALL_INTERMEDIATE else 1)
    fraction = min(TOLERANCE, cross**2 * left_out / outside) if outside else TOLERANCE
    allowed = fraction * left_out + rank * epsilon**2 * squares.sum()
    kept, weights = squares[:rank], np.maximum(squares[:rank], outside)
    # A vector whose value is not above those outside may be wholly wrong, however many steps are taken.
    if weights @ (kept <= outside) > allowed:
        return None
    with np.errstate(all="ignore"):  # fmin turns the NaN of a zero value or a tie into the worst case
        # Rounding couples two vectors by the geometric mean of their values' errors, which mixes them across the cut.
        gaps, roundings = kept[:, None] - squares[rank:], epsilon * np.sqrt(squares[0] * squares)
        rounded = np.fmin(np.outer(roundings[:rank], roundings[rank:]) / gaps**2, 1).sum(1)
        moves, shrinkage = np.fmin(residuals / squares**2, 1), np.fmin(outside / squares, 1) ** 2
        for steps in range(1, most + 1):
            if weights @ np.fmin(_squared_sines(kept, gaps, moves, outside) + rounded, 1) <= allowed:
                return steps
            moves *= shrinkage
    return None


def _squared_sines(kept: Array, gaps: Array, moves: Array, outside: float) -> Array:
    """Bounds on the errors of a step's leading vectors, given the squared distances by which it moved each vector.

    The step's vectors and values are exact for A A^H - S, where 0 <= S <= `outside` and S is zero on the old block.
    So S acts on a vector only through its move. For a vector u of value v, the error is D (1 - S D)^-1 S u, where D
    divides by v - w along a later vector of value w, and by v elsewhere. Outside the old block, a later vector's share
    of D is its own squared move. The `gaps` are v - w.
    """
    rank, inverse = len(kept), 1 / kept[:, None]
    reach = 1 / kept + (1 / gaps - inverse) @ moves[rank:]
    squared_reach = 1 / kept**2 + (1 / gaps**2 - inverse**2) @ moves[rank:]
    sines: Array = moves[:rank] * squared_reach * (outside / np.maximum(1 - outside * reach, 0)) ** 2
    return sines
