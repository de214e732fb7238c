"""Baseline methods: counting, the SVD of item × tag counts, and the plain HOSVD of the taggings."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hosvd._labels.labels import UNKNOWN
from hosvd._linalg.products import unfold
from hosvd._operands.convert import as_complete_operand
from hosvd._runtime.typing import Array
from hosvd._tucker.hosvd import HOSVD
from hosvd.tags._counts import TagCounts
from hosvd.tags._scorers.arrays import cosines, over_max, over_row_max, rows_or, sparse_cosines
from hosvd.tags._scorers.base import Scorer, ScorerOptions, partner_mode
from hosvd.tags._scorers.features import popularity_mix
from hosvd.tags._scorers.latent import leading_vectors
from hosvd.tags._taggings import Taggings, padded

# Default ranks. Higher ones cost time and memory; docs/tags.md compares 64 with 128. Round numbers.
SVD_RANK = 64
HOSVD_RANK = 64
# With more than three modes, the HOSVD's default rank is lowered to keep its core to about this size.
HOSVD_CORE_ENTRIES = 2**20
# The weight of overall popularity. It only has to order labels whose counts are equal, so it was never tuned.
TIE_BREAK = 1e-4


class Popular(Scorer):
    """Recommends by the sum of the user's and the item's tag counts, each over its largest. Searches literally."""

    takes_time = True
    least_detail = "pairs"

    def tag_scores(self, queries: Array) -> Array:
        overall = (TIE_BREAK * over_max(self.counts.totals[-1])).astype(np.float32)
        mix = popularity_mix(self.counts.tag_profiles(queries))
        if recent := self.counts.recent_profiles(queries):
            mix = (mix + popularity_mix(recent)) / 2
        return np.asarray(mix.toarray() + overall)

    def search_scores(self, tags: Array, mode: int, context: Mapping[int, int]) -> Array:
        """The number of query tags that a label has, plus a fraction that orders labels with equal numbers.

        That fraction grows with the label's counts for those tags and for the context, and slightly with its
        overall popularity.
        """
        counts = self.counts
        matches = counts.profiles(counts.tag_mode, tags, mode)
        others = [counts.profiles(other, np.array([code]), mode) for other, code in context.items()]
        strength = sum(over_row_max(profile).sum(axis=0) for profile in (matches, *others))
        strength = strength / (len(tags) + len(context) + 1) + TIE_BREAK * over_max(counts.totals[mode])
        return np.asarray(matches.sign().sum(axis=0) + strength)

    def similarities(self, mode: int, code: int) -> Array:
        partner = partner_mode(mode, self.counts.shape, self.item_mode)
        return sparse_cosines(self.counts.pairs(mode, partner), code)


class MatrixSVD(Scorer):
    """The item × tag counts A, approximated by A V Vᵀ, where V holds the leading right singular vectors.

    A label of any context mode is the point (its tag counts) V. A query without a known item uses the sum of
    its other labels' points.
    """

    def __init__(self, counts: TagCounts, learnt: Mapping[str, Array], item_mode: int) -> None:
        super().__init__(counts, learnt, item_mode)
        self.basis = self.array("basis", counts.shape[-1])
        if counts.tag_counts:  # A file of format version 1 holds the taggings in place of the points.
            self.points = [matrix @ self.basis for matrix in counts.tag_counts]
        else:
            sizes = enumerate(counts.shape[:-1])
            self.points = [self.array(f"points{mode}", size, self.basis.shape[1]) for mode, size in sizes]

    @staticmethod
    def learn(taggings: Taggings, item_mode: int, options: ScorerOptions) -> dict[str, Array]:
        matrix = taggings.pairs(taggings.tag_mode, item_mode).tocoo()
        basis = leading_vectors(matrix, 0, options.rank(-1, SVD_RANK))[0]
        points = {f"points{m}": taggings.pairs(m, taggings.tag_mode) @ basis for m in taggings.context_modes}
        return {"basis": basis, **points}

    def learn_more(self, new: Taggings, counts: TagCounts, rng: np.random.Generator) -> dict[str, Array]:
        """Place each new tag by the points of its items, and add the new counts to the points."""
        basis, known = padded(self.basis, new.shape[-1]), len(self.basis)

        def points(mode: int) -> Array:
            return np.asarray(
                padded(self.points[mode], new.shape[mode]) + new.pairs(mode, new.tag_mode) @ basis
            )

        items, columns = points(self.item_mode), new.pairs(new.tag_mode, self.item_mode)[known:]
        basis[known:] = _folded_in(columns @ items, np.sum(items**2, axis=0), columns.power(2).sum(axis=1))
        return {"basis": basis, **{f"points{mode}": points(mode) for mode in new.context_modes}}

    def unlearn(self, gone: Taggings, kept: Sequence[Array]) -> dict[str, Array]:
        learnt = {"basis": self.basis[kept[-1]]}
        for mode, points in enumerate(self.points):
            learnt[f"points{mode}"] = (points - gone.pairs(mode, gone.tag_mode) @ self.basis)[kept[mode]]
        return learnt

    def tag_scores(self, queries: Array) -> Array:
        points = rows_or(self.points[self.item_mode], queries[:, self.item_mode], 0)
        no_item = queries[:, self.item_mode] == UNKNOWN
        for mode in self.counts.context_modes:
            points[no_item] += rows_or(self.points[mode], queries[no_item, mode], 0)
        scores = points @ self.basis.T
        scores[(queries == UNKNOWN).all(axis=1)] = self.counts.totals[-1]
        return np.asarray(scores)

    def search_scores(self, tags: Array, mode: int, context: Mapping[int, int]) -> Array:
        query = self.basis[tags].sum(axis=0)
        for other, code in context.items():
            query += self.points[other][code] / self.counts.totals[other][code]
        return np.asarray(self.points[mode] @ query)

    def similarities(self, mode: int, code: int) -> Array:
        values = np.linalg.norm(self.points[self.item_mode], axis=0)
        return cosines([*self.points, self.basis * values][mode], code)


class PlainHOSVD(Scorer):
    """Scores are the entries of the truncated HOSVD, summed over the modes that a query leaves open."""

    def __init__(self, counts: TagCounts, learnt: Mapping[str, Array], item_mode: int) -> None:
        super().__init__(counts, learnt, item_mode)
        self.core = self.array("core")
        sizes = enumerate(zip(counts.shape, self.core.shape, strict=True))
        self.factors = [self.array(f"factor{mode}", *size) for mode, size in sizes]
        self.sums = [factor.sum(axis=0) for factor in self.factors]

    @staticmethod
    def learn(taggings: Taggings, item_mode: int, options: ScorerOptions) -> dict[str, Array]:
        order = len(taggings.shape)
        rank = options.ranks or min(HOSVD_RANK, round(HOSVD_CORE_ENTRIES ** (1 / order)))
        core, factors = HOSVD(rank).fit(taggings.tensor)
        return {"core": core, **{f"factor{mode}": factor for mode, factor in enumerate(factors)}}

    def learn_more(self, new: Taggings, counts: TagCounts, rng: np.random.Generator) -> dict[str, Array]:
        """Give each new label its row of a factor, and add the projection of the new taggings to the core."""
        factors = [padded(factor, size) for factor, size in zip(self.factors, new.shape, strict=True)]
        for mode, known in enumerate(self.counts.shape):
            if known == new.shape[mode]:
                continue
            theirs, labels = new.select(new.coords[mode] >= known).closed_up()
            operand = as_complete_operand(theirs.tensor)
            others = [None if m == mode else factor[labels[m]] for m, factor in enumerate(factors)]
            products = operand.unscale(operand.times_core(self.core, others, mode))
            squares = np.bincount(theirs.coords[mode], theirs.counts**2)
            factors[mode][known:] = _folded_in(products, self._singular_values(mode) ** 2, squares)
        core = self.core + _core_of(new, factors)
        return {"core": core, **{f"factor{mode}": factor for mode, factor in enumerate(factors)}}

    def unlearn(self, gone: Taggings, kept: Sequence[Array]) -> dict[str, Array]:
        factors = {f"factor{mode}": factor[kept[mode]] for mode, factor in enumerate(self.factors)}
        return {"core": self.core - _core_of(gone, self.factors), **factors}

    def floats_per_query(self) -> int:
        return max(self.counts.shape[-1], math.prod(self.core.shape[1:]))

    def tag_scores(self, queries: Array) -> Array:
        rows = [rows_or(self.factors[m], queries[:, m], self.sums[m]) for m in self.counts.context_modes]
        partial = rows[0] @ self.core.reshape(len(self.core), -1)
        for row in rows[1:]:
            partial = (row[:, None] @ partial.reshape(*row.shape, -1))[:, 0]
        return np.asarray(partial @ self.factors[-1].T)

    def search_scores(self, tags: Array, mode: int, context: Mapping[int, int]) -> Array:
        vectors = [
            self.factors[m][context[m]] if m in context else self.sums[m] for m in self.counts.context_modes
        ]
        vectors.append(self.factors[-1][tags].sum(axis=0))
        partial = np.moveaxis(self.core, mode, 0)
        for vector in reversed(vectors[:mode] + vectors[mode + 1 :]):
            partial = partial @ vector
        return np.asarray(self.factors[mode] @ partial)

    def similarities(self, mode: int, code: int) -> Array:
        return cosines(self.factors[mode] * self._singular_values(mode), code)

    def _singular_values(self, mode: int) -> Array:
        return np.asarray(np.linalg.norm(unfold(self.core, mode), axis=1))


def _folded_in(products: Array, squared_values: Array, squared_norms: Array) -> Array:
    """The singular vectors' entries for new rows x of a matrix U Σ Vᵀ, from the `products` x V Σ.

    These are x V Σ⁻¹. Adding ‖x‖² to σ² keeps them below 1 even if a row outweighs the matrix.
    """
    return np.asarray(products / (squared_values + squared_norms[:, None]))


def _core_of(taggings: Taggings, factors: Sequence[Array]) -> Array:
    """The taggings, projected onto all the factors."""
    small, labels = taggings.closed_up()
    operand = as_complete_operand(small.tensor)
    return operand.unscale(
        operand.project([factor[own] for factor, own in zip(factors, labels, strict=True)])
    )
