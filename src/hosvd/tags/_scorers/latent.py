"""A mode's latent space: its HOSVD factor, in a weighted tensor of counts that is bordered by its margins.

Most fibres of a tagging tensor hold one entry, so its plain unfolding links two items only where one user
gave both the same tag. Every other mode is therefore given one more label, "any", at which the counts are
summed over that mode. These margins link items that share a tag from any user, or a user with any tag.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csc_array, csr_array

from hosvd._operands.convert import as_complete_operand
from hosvd._runtime.typing import Array
from hosvd._tucker.ranks import largest_ranks
from hosvd.tags._scorers.arrays import unit_rows
from hosvd.tags._taggings import Taggings, run_starts, sort_order

# The norm of each part of the bordered tensor, where that of the counts with the partner mode is 1. At 1,
# precision@10 is 0.009 lower for searches with one tag, and 0.012 higher with two.
MINOR_WEIGHT = 0.5
# Entries are multiplied by this power of their row's and their column's totals. At 0, popular labels dominate
# the singular vectors; at -0.5, as in correspondence analysis, rare and noisy ones count as much.
DAMPING_EXPONENT = -0.25
# The relative accuracy of the singular values. A finer one takes more iterations, and rankings do not need it.
TOLERANCE = 1e-2


def leading_vectors(tensor: coo_array, mode: int, rank: int) -> tuple[Array, Array]:
    """Up to `rank` leading singular vectors of an unfolding, and their values."""
    operand = as_complete_operand(tensor)
    vectors, values = operand.subspace(
        mode, min(rank, largest_ranks(operand.shape)[mode]), accuracy=TOLERANCE
    )
    values = operand.unscale(values[: vectors.shape[1]])
    return np.ascontiguousarray(vectors, np.float32), values.astype(np.float32)


def _damping(totals: Array) -> Array:
    return np.asarray(np.maximum(totals, 1) ** DAMPING_EXPONENT, np.float32)


def _parts(taggings: Taggings, mode: int, partner: int) -> Iterator[tuple[Array, Array, Array, float]]:
    """Yield the parts of the bordered tensor: the mode's counts with each other mode, then the taggings themselves.

    A part is the coordinates of its entries, their counts, the total of each one's column in the mode's
    unfolding, and the part's weight.
    """
    others = [other for other in range(len(taggings.shape)) if other != mode]
    for other in others:
        pairs = taggings.pairs(mode, other).tocoo()
        coords = np.repeat(np.array(taggings.shape, np.int32)[:, None], pairs.nnz, axis=1)
        coords[mode], coords[other] = pairs.coords
        weight = 1 if other == partner else MINOR_WEIGHT
        yield coords, pairs.data, taggings.totals[other][coords[other]], weight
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
    """The leading left singular vectors of one mode's unfolding of the bordered tensor.

    `basis` has the shape (labels, rank). `values` are the singular values, scaled so that the mean square of
    all of them, kept or not, is 1. `totals` are the labels' numbers of taggings.
    """

    basis: Array
    values: Array
    totals: Array

    @staticmethod
    def learn(taggings: Taggings, mode: int, partner: int, rank: int) -> tuple[Array, Array]:
        """The `basis` and `values` of a mode."""
        tensor = bordered_tensor(taggings, mode, partner)
        basis, values = leading_vectors(tensor, mode, rank)
        mean_square = float(np.sum(tensor.data**2, dtype=np.float64)) / taggings.shape[mode]
        return basis, values / mean_square**0.5

    def extended(self, pairs: csr_array | csc_array, totals: Array, partner_totals: Array) -> Array:
        """The basis with rows for the further labels of `pairs`, which are the counts with the partner mode.

        A row a of the unfolding A has the entries a Aᵀ U Σ⁻² in the basis U (Nyström's method). Of A only the
        counts with the partner are at hand, so they stand for all of it.
        """
        known = len(self.basis)
        rows, columns = _damping(totals), _damping(partner_totals)
        # The entries are √count, damped as in `bordered_tensor`, and scaled so that the mean square of their singular
        # values is 1, as that of `values` is.
        mean_square = np.square(rows, dtype=float) @ (pairs @ columns**2) / len(totals)
        shared = np.unique(pairs[known:].tocoo().col)
        entries = csr_array(pairs[:, shared].sqrt() * rows[:, None] * columns[shared])
        products = entries[known:] @ (entries[:known].T @ self.basis) / np.float32(mean_square)
        return np.concatenate([self.basis, products / np.maximum(self.values**2, 1)])

    @cached_property
    def directions(self) -> Array:
        """A unit vector for each label. The inner product of two is the labels' similarity."""
        return unit_rows(self.basis * self.values)

    def smooth(self, profiles: Array) -> Array:
        """Spread each row of `profiles`, a weight for each label, to similar labels.

        This applies the filter σ²/(σ² + λ) to the singular vectors, which is a ridge regression on the
        unfolding's rows. λ is the least σ² that was kept, so that the filter falls off gradually towards the
        truncation. It is at least the mean σ², which matters when nothing was truncated.
        """
        squares = self.values**2
        kept = squares / (squares + max(squares.min(), 1))
        damping = _damping(self.totals)
        return np.asarray(((profiles * damping) @ self.basis * kept) @ self.basis.T / damping)
