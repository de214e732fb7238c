"""A fit leaves out the slices in which a list has no entry, as most are where raw ids serve as indices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hosvd._operands.base import Operand
from hosvd._runtime.typing import Array, Shape

# Empty slices are taken out of a tensor with at least this many slices in all. In a smaller one they cost little, and
# keeping them gives a sparse tensor the same random starts as its dense equivalent.
MANY_SLICES = 10_000


class Occupied(NamedTuple):
    """Each mode's `indices` that have an entry, in a tensor of this `shape`."""

    indices: list[Array]
    shape: Shape

    @classmethod
    def of(cls, operand: Operand) -> "Occupied | None":
        """None unless most slices are empty."""
        indices = operand.occupied if sum(operand.shape) >= MANY_SLICES else None
        are_few = indices and 0 < 2 * sum(map(len, indices)) <= sum(operand.shape)
        return cls(indices, operand.shape) if indices and are_few else None

    def spread(self, mode: int, rows: Array, other: Array | float) -> Array:
        return spread_rows(rows, self.indices[mode], self.shape[mode], other)

    def extended(self, factors: Sequence[Any], learnt: Any) -> tuple[list[Any], Any]:
        """The factors of the occupied slices, and any posterior, for the whole shape. A factor may be None.

        Each other row is its mode's typical one or, without shrinkage, zero. Its noise is typical too.
        """
        factors = [
            None if rows is None else self.spread(mode, rows, learnt.priors[mode].mean if learnt else 0)
            for mode, rows in enumerate(factors)
        ]
        if not learnt:
            return factors, learnt
        levels = [
            None if own is None else self.spread(mode, own[:, None], 1)[:, 0]
            for mode, own in enumerate(learnt.levels)
        ]
        return factors, learnt._replace(levels=levels)


def spread_rows(known: Array, occupied: Array, size: int, other: Array | float) -> Array:
    """A matrix of `size` rows, with the `known` ones at the `occupied` indices and `other` elsewhere."""
    rows = np.full((size, known.shape[1]), other, known.dtype)
    rows[occupied] = known
    return rows
