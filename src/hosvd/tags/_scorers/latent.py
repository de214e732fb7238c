"""A mode's latent space: its HOSVD factor in a tensor that is weighted and bordered by its own margins.

Most fibres of a tagging tensor hold one entry, so its plain unfolding links two items only where one user
gave both the same tag. Each mode therefore gains a label "any", whose slices hold the counts of pairs: they
link items that share a tag from any user, or a user with any tag.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from hosvd._operands.convert import as_complete_operand
from hosvd._runtime.typing import Array
from hosvd._tucker.ranks import largest_ranks
from hosvd.tags._scorers.arrays import unit_rows
from hosvd.tags._taggings import Taggings, run_starts, sort_order

# The norm of each other part of the tensor, where that of the counts with the partner mode is 1.
MINOR_WEIGHT = 0.5
TOLERANCE = 1e-2  # of the singular values: rankings need no more


def leading_vectors(tensor: coo_array, mode: int, rank: int) -> tuple[Array, Array]:
    """Up to `rank` leading singular vectors of an unfolding, and their values."""
    operand = as_complete_operand(tensor)
    vectors, values = operand.subspace(
        mode, min(rank, largest_ranks(operand.shape)[mode]), accuracy=TOLERANCE
    )
    values = operand.unscale(values[: vectors.shape[1]])
    return np.ascontiguousarray(vectors, np.float32), values.astype(np.float32)


def _damping(totals: Array) -> Array:
    """Halfway, in the exponent, between raw counts and the 1/√total of correspondence analysis."""
    return np.asarray(np.maximum(totals, 1) ** -0.25, np.float32)


def _parts(taggings: Taggings, mode: int, partner: int) -> Iterator[tuple[Array, Array, Array, float]]:
    """Each part of the bordered tensor: coordinates, counts, the totals of their fibres, and its weight."""
    others = [other for other in range(len(taggings.shape)) if other != mode]
    for other in others:
        pairs = taggings.pairs(mode, other).tocoo()
        coords = np.repeat(np.array(taggings.shape, np.int32)[:, None], pairs.nnz, axis=1)
        coords[mode], coords[other] = pairs.coords
        yield (
            coords,
            pairs.data,
            taggings.totals[other][coords[other]],
            1 if other == partner else MINOR_WEIGHT,
        )
    if len(others) > 1:
        order = sort_order(taggings.coords[others])
        coords, counts = taggings.coords[:, order], taggings.counts[order]
        starts = run_starts(coords[others])
        yield coords, counts, np.repeat(np.add.reduceat(counts, starts[:-1]), np.diff(starts)), MINOR_WEIGHT


def bordered_tensor(taggings: Taggings, mode: int, partner: int) -> coo_array:
    """Entries √count, damped by the totals of their row and their column in the mode's unfolding."""
    row_damping = _damping(taggings.totals[mode])
    all_coords, all_values = [], []
    for coords, counts, fibre_totals, weight in _parts(taggings, mode, partner):
        values = np.sqrt(counts) * row_damping[coords[mode]] * _damping(fibre_totals)
        all_coords.append(coords)
        all_values.append(values * (weight / float(np.sum(values**2, dtype=np.float64)) ** 0.5))
    shape = tuple(size + (other != mode) for other, size in enumerate(taggings.shape))
    return coo_array((np.concatenate(all_values), tuple(np.hstack(all_coords))), shape=shape)


@dataclass(frozen=True)
class LatentSpace:
    basis: Array
    values: Array  # singular values, over the root mean square of all that the unfolding has
    damping: Array

    @classmethod
    def of(cls, taggings: Taggings, mode: int, basis: Array, values: Array) -> "LatentSpace":
        return cls(basis, values, _damping(taggings.totals[mode]))

    @staticmethod
    def learn(taggings: Taggings, mode: int, partner: int, rank: int) -> tuple[Array, Array]:
        tensor = bordered_tensor(taggings, mode, partner)
        basis, values = leading_vectors(tensor, mode, rank)
        mean_square = float(np.sum(tensor.data**2, dtype=np.float64)) / taggings.shape[mode]
        return basis, values / mean_square**0.5

    def directions(self) -> Array:
        """A unit vector for each label; their products are the similarities."""
        return unit_rows(self.basis * self.values)

    def smooth(self, profiles: Array) -> Array:
        """Spread each row of weights on labels to the labels near them.

        The filter σ²/(σ² + λ) is ridge regression in the unfolding's rows. λ is the least σ² kept, so that
        the filter fades towards the cut, or the mean σ² if that is larger, as when nothing was cut.
        """
        squares = self.values**2
        kept = squares / (squares + max(squares.min(), 1))
        return np.asarray(((profiles * self.damping) @ self.basis * kept) @ self.basis.T / self.damping)
