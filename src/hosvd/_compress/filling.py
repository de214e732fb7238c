"""Values for the gaps of an array that make its model cheap. They are never read back."""

import math

import numpy as np

from hosvd._compress.planning import Plan, Tolerance, plan
from hosvd._compress.transform import transformed
from hosvd._linalg.products import expand, sum_of_squares
from hosvd._linalg.sketch import Sketching
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.typing import Array
from hosvd._tucker.projections import sequential_hosvd
from hosvd._tucker.ranks import largest_ranks

SCATTERED_EDGES = 0.3  # for each gap
# Gaps take their values from models with these multiples of the step, one after another.
FILLING_STEPS = 16, 4, 1.5
# A low rank is sought at this fraction of the data's deviation.
COARSE_ERROR, MOST_COMPLETIONS = 0.3, 24
# A core with this share of the entries shows a low rank too, since at that error cosines may do as well as factors.
SMALL_CORE = 1e-3


def complete_if_low_rank(array: Array, gaps: Array, tolerance: Tolerance) -> None:
    """Smooth values in scattered gaps are noise to data of low rank, and hide that rank from all but a coarse model.

    So the gaps take their values from one HOSVD after another. Each leaves out a little more than their remaining
    error, which is estimated from how far they last moved.
    """
    hidden = float(np.mean(gaps))
    left_out = max(COARSE_ERROR**2, hidden ** (2 / 3)) * sum_of_squares(array - array.mean())
    wanted = tolerance.size * tolerance.even_reach**2 / 3
    if left_out <= wanted:
        return
    coarse = plan(array, Tolerance(left_out, math.inf, tolerance.size))
    if not coarse.is_low_rank and math.prod(coarse.seen_ranks) > SMALL_CORE * array.size:
        return
    for _ in range(MOST_COMPLETIONS):
        core, bases, _ = sequential_hosvd(
            DenseOperand(array), largest_ranks(array.shape), left_out, "kept", sketching=Sketching()
        )
        moves = (expand(core, bases) - array) * gaps
        array += moves
        remaining = 2 * sum_of_squares(moves) / (1 - hidden) ** 2
        if left_out == wanted and remaining < wanted:
            break
        left_out = max(wanted, min(left_out, remaining), left_out / 10)


def refill(array: Array, gaps: Array, chosen: Plan) -> None:
    """Give the gaps the values of rounded models, whose steps are multiples of the planned one."""
    chosen = chosen._replace(ranks=list(array.shape))  # No residual makes up for a rank that is too low.
    for multiple in FILLING_STEPS:
        levels = transformed(array, chosen, multiple**2).at(multiple * chosen.step)[0]
        np.copyto(
            array, levels.values(array.shape, chosen.panels(array.shape)).dense(consume=True), where=gaps
        )


def are_scattered(gaps: Array) -> bool:
    """Whether many gaps have a known neighbour along some mode, unlike those of a continent."""
    edges = max(np.count_nonzero(np.diff(gaps, axis=mode)) for mode in range(gaps.ndim))
    return bool(edges > SCATTERED_EDGES * np.count_nonzero(gaps))


def smooth_fill(sums: Array, counts: Array) -> Array:
    """Each cell's mean or, where it counts nothing, a blurred value from the same array at half the resolution."""
    if counts.all() or counts.size == 1:
        means: Array = sums / np.maximum(counts, 1)
        return means
    coarse = [sums, counts]
    for axis in range(sums.ndim):
        coarse = [_halved(array, axis) for array in coarse]
    filled = smooth_fill(*coarse)
    for axis in reversed(range(sums.ndim)):
        filled = _doubled(filled, axis, sums.shape[axis])
    return np.where(counts > 0, sums / np.maximum(counts, 1), filled)


def _halved(array: Array, axis: int) -> Array:
    """The sums of pairs along an axis."""
    array = np.moveaxis(array, axis, 0)
    pairs = array[::2].copy("K")
    pairs[: len(array) // 2] += array[1::2]
    return np.moveaxis(pairs, 0, axis)


def _doubled(array: Array, axis: int, size: int) -> Array:
    """Linear interpolation at twice the resolution along an axis."""
    result = np.empty((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    fine, coarse = np.moveaxis(result, axis, 0), np.moveaxis(array, axis, 0)
    slopes = np.diff(coarse, axis=0) / 4
    fine[0], fine[-1] = coarse[0], coarse[-1]
    np.subtract(coarse[1:], slopes, out=fine[2::2])
    np.add(coarse[:-1], slopes, out=fine[1 : 2 * len(slopes) : 2])
    return result
