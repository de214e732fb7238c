"""Values for the gaps of an array that make it cheap to compress. They are never read back."""

import math

import numpy as np
import scipy.ndimage

from hosvd._arrays.scaling import finite_norm
from hosvd._linalg.products import expand
from hosvd._linalg.sketch import Sketching
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.typing import Array
from hosvd._tucker.projections import sequential_hosvd
from hosvd._tucker.ranks import largest_ranks

# On ocean temperatures, these took the file to between an eighth and two thirds of its size with the mean in the gaps.
# Three times as many rounds saved 10% to 30% more.
SMOOTHING_STEPS = 2
ROUNDS = 4
FIRST_ERROR = 0.3  # of the first round's model, as a fraction of the data's variation about its mean


def fill_gaps(array: Array, gaps: Array, error: float) -> None:
    """Overwrite the gaps, which hold zeros, for a compression that may err by the norm `error`.

    A smooth fill suits large gaps in a field. Then each of a few ever closer Tucker models puts its own values there,
    which suits scattered gaps, and data whose neighbours have nothing in common.
    """
    array[...] = _smooth_fill(array, (~gaps).astype(np.float32))
    first = FIRST_ERROR * finite_norm(array - array.mean(), "x")
    for distance in np.geomspace(first, error, ROUNDS) if first > error else ():
        operand = DenseOperand.scaled(array)
        allowance = math.pow(distance * operand.scale, 2)
        core, bases, _ = sequential_hosvd(
            operand, largest_ranks(array.shape), allowance, "kept", sketching=Sketching()
        )
        np.copyto(array, expand(operand.unscale(core), bases), where=gaps)


def _smooth_fill(sums: Array, counts: Array) -> Array:
    """Each cell's mean or, where it counts nothing, a blurred value from the same array at half the resolution."""
    if counts.all() or counts.size == 1:
        means: Array = sums / np.maximum(counts, 1)
        return means
    coarse = [sums, counts]
    for axis, size in enumerate(sums.shape):
        coarse = [np.add.reduceat(array, np.arange(0, size, 2), axis) for array in coarse]
    filled, empty = _smooth_fill(*coarse), counts == 0
    for axis, size in enumerate(sums.shape):
        filled = filled.take(np.arange(size) // 2, axis)
    np.divide(sums, counts, out=filled, where=~empty)
    for _ in range(SMOOTHING_STEPS):
        np.copyto(filled, scipy.ndimage.uniform_filter(filled, 3), where=empty)
    return filled
