"""Sets of a tensor's cells that are spread evenly, and over which a CP model is summed without visiting them."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hosvd._arrays.regions import Region
from hosvd._linalg.products import in_double, matmul, row_gram
from hosvd._runtime.typing import Array, Shape

FOLDS = 5
STEPS = np.arange(FOLDS)
SUMS, DIFFERENCES = (STEPS[:, None] + STEPS) % FOLDS, (STEPS[:, None] - STEPS) % FOLDS


def _group_sums(groups: Array, rows: Array) -> Array:
    return matmul((groups == STEPS[:, None].astype(groups.dtype)).astype(rows.dtype), rows)


@dataclass(frozen=True)
class Cells:
    """Some of the folds of a Latin square.

    Each index of each mode belongs to one of FOLDS `groups`. A cell's fold is the sum of its indices' groups, modulo
    FOLDS, so every slice has about an equal share in each fold. `folds` has a flag for each, true if it is in the set.
    """

    groups: Sequence[Array]
    folds: Array

    @classmethod
    def everything(cls, shape: Shape) -> Self:
        return cls([np.zeros(size, np.uint8) for size in shape], np.ones(FOLDS, bool))

    @classmethod
    def random_folds(cls, shape: Shape, fibre_mode: int | None, rng: np.random.Generator) -> list[Self]:
        """The folds one by one. They consist of whole fibres along `fibre_mode`, whose indices are all in one group."""
        groups = [
            (rng.permutation(size) % (1 if mode == fibre_mode else FOLDS)).astype(np.uint8)
            for mode, size in enumerate(shape)
        ]
        return [cls(groups, flags) for flags in np.eye(FOLDS, dtype=bool)]

    def __invert__(self) -> "Cells":
        return Cells(self.groups, ~self.folds)

    def at(self, points: Sequence[Array]) -> Array:
        """Whether the cells at these coordinates are in the set."""
        *terms, last = (groups.take(indices) for groups, indices in zip(self.groups, points, strict=True))
        others: Array = functools.reduce(
            lambda total, term: (total + term) % FOLDS, terms, np.zeros((), np.uint8)
        )
        # For each group of the last mode, a bit says whether each sum of the other groups makes up a fold of the set.
        bits = (self.folds[SUMS] @ (1 << STEPS)).astype(np.uint8)
        flags: Array = bits.take(last) & np.uint8(1) << others != 0
        return flags

    def within(self, region: Region) -> Array:
        """The same for all cells of a block."""
        return self.at(np.ix_(*(np.arange(cut.start, cut.stop) for cut in region)))

    def slice_sizes(self, mode: int) -> Array:
        """The number of the set's cells in each slice along a mode."""
        return self.row_sums([np.ones((len(groups), 1)) for groups in self.groups], mode)[:, 0]

    def row_sums(self, factors: Sequence[Array], mode: int) -> Array:
        """For each slice along `mode`, the sum over its cells in the set of the other factors' rows' product."""
        others = (m for m in range(len(factors)) if m != mode)
        sums: Array = self._by_group(_group_sums(self.groups[m], in_double(factors[m])) for m in others)
        return sums.take(self.groups[mode], 0)

    def grams(self, factors: Sequence[Array], mode: int) -> Array:
        """The Gram matrix of those products of rows. There is one for each group, whose slices all share it."""
        others = (m for m in range(len(factors)) if m != mode)
        return self._by_group(
            np.array([row_gram(factors[m][self.groups[m] == group].T) for group in STEPS]) for m in others
        )

    def _by_group(self, totals: Iterable[Array]) -> Array:
        """A sum of products over a block of cells is the product of the modes' `totals` over their rows in the block.

        Groups add up modulo FOLDS, so the blocks are collected by a cyclic convolution of those totals.
        """
        others = functools.reduce(lambda first, second: (first.take(DIFFERENCES, 0) * second).sum(1), totals)
        sums: Array = self.folds[SUMS] @ others.reshape(FOLDS, -1)
        return sums.reshape(others.shape)
