"""Slices whose noise differs, as that of variables in their own units does.

A CP fit then weighs each entry by one over its variance. That is the same as dividing each slice by its level of noise,
and the model's rows likewise, which is the form that suits a start, and a Tucker model with its orthonormal bases.
"""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hosvd._linalg.deferred import computed, deferred
from hosvd._linalg.products import row_gram
from hosvd._objectives.prior import LEAST_VARIANCE
from hosvd._operands.batches import Batch
from hosvd._operands.cache import FactorCache
from hosvd._operands.low_rank import CPValues, LowRank
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.typing import Array

# Residuals within this factor of the median slice's count as even. Part of any real residual is misfit, which grows
# with the signal, and weighing by all of it would neglect the largest slices: on metro traffic that cost a quarter.
EVEN_RATIO = 3.0
# A large slice that is weighed down before it has had the chance of a component never gets one: on metro traffic that
# made the error in the gaps a fifth larger. So a rough model finds noise only in a slice this many times the median.
DWARFING_RATIO = 12.0
STANDARD_ERRORS = 3  # by which a slice's estimate must differ besides
# A slice that the model could fit exactly, such as a constant one, would take all the weight. So its ratio of noise to
# size is taken to be at least this fraction of the median among slices with more signal than noise.
LEAST_RELATIVE_NOISE = 0.01
WIDEST_RATIO = 1e12
MOST_INFLATION = 10  # Leverages near 1 are too rough to trust further. The next revision goes on from there.
WORTHWHILE_CHANGE = 1.3  # the factor by which some level must change for the data to be rescaled


@dataclass(frozen=True)
class SliceNoise:
    """Each slice's noise over that of a typical one, for each mode of an operand. None stands for all ones."""

    operand: WeightedOperand
    levels: Sequence[Array | None]

    @classmethod
    def even(cls, operand: WeightedOperand) -> "SliceNoise":
        return cls(operand, [None] * len(operand.shape))

    def __bool__(self) -> bool:
        return any(levels is not None for levels in self.levels)

    def _divided(self, array: Array, batch: Batch, power: int) -> Array:
        inverses = [
            batch.per_entry(own**-power, mode) for mode, own in enumerate(self.levels) if own is not None
        ]
        return computed(math.prod(inverses, start=deferred(array)))

    @functools.cached_property
    def rescaled(self) -> WeightedOperand:
        """The data with even noise."""
        if not self:
            return self.operand
        return self.operand.changed(lambda batch: (self._divided(batch.stored, batch, 1), batch.weights))

    @functools.cached_property
    def weighed(self) -> WeightedOperand:
        """The data with weights that make up for the noise."""
        return self.operand.changed(lambda batch: (batch.stored, self._divided(batch.weights, batch, 2)))

    @functools.cached_property
    def _evened(self) -> FactorCache[Array]:
        return FactorCache()

    def evened(self, factors: Sequence[Array]) -> list[Array]:
        """Factors of the original data as those of the rescaled. An unchanged one gives the same array again."""
        return [
            factor if own is None else self._evened.derived(factors, mode, functools.partial(_times, own**-1))
            for mode, (factor, own) in enumerate(zip(factors, self.levels, strict=True))
        ]

    def restored(self, factors: Sequence[Any], power: int = 1) -> list[Any]:
        """Factors of the rescaled data as those of the original. A `power` of -1 goes back."""
        pairs = zip(factors, self.levels, strict=False)
        return [factor if levels is None else _times(levels**power, factor) for factor, levels in pairs]

    def objective_ratio(self, stand_in: WeightedOperand) -> float:
        """What makes an objective of the `rescaled` or `weighed` data comparable with one of the original."""
        pairs = zip(self.levels, self.operand.all_slice_weights, strict=True)
        logarithm = sum(
            np.average(np.log(levels), weights=counts) for levels, counts in pairs if levels is not None
        )
        return math.exp(logarithm) * math.sqrt(stand_in.squared_norm / self.operand.squared_norm)

    def revised(
        self,
        model: LowRank,
        modes: Collection[int],
        tolerated: float = EVEN_RATIO,
        floor: float | None = None,
        *,
        is_rough: bool = False,
        inflations: Sequence[Array] = (),
    ) -> "SliceNoise | None":
        """New levels for the one of these `modes` that needs them most, or None if none does.

        `model` is one of the rescaled data, and `is_rough` if it is to gain components. With a `floor` for its
        residuals, their geometric mean is taken, which outliers hardly move. A few noisy slices of one mode make all
        slices of the others seem to differ, so those wait for the next call.
        """
        operand = self.rescaled
        sums = {mode: np.zeros((operand.shape[mode], 4)) for mode in modes}
        for batch in operand.batches():
            batch.add_slice_moments(sums, batch.predicted(model), floor or 0)
        best, largest = None, 0.0
        for mode, rows in sums.items():
            old = np.ones(operand.shape[mode]) if (known := self.levels[mode]) is None else known
            rows = operand.collectives.total(rows).T
            if floor is not None:
                rows[1] = rows[0] * floor**2 * np.exp(rows[1] / np.maximum(rows[0], 1))
            if inflations:
                rows[1] *= inflations[mode] ** 2
            new = _levels(rows, old, max(model[0].shape), tolerated, is_rough)
            changes = np.abs(np.log(new / old))
            if changes.max() > math.log(WORTHWHILE_CHANGE) and changes.mean() > largest:
                levels = [*self.levels[:mode], None if (new == 1).all() else new, *self.levels[mode + 1 :]]
                best, largest = levels, changes.mean()
        best = operand.collectives.agreed(best)
        return None if best is None else SliceNoise(self.operand, best)


def residual_inflations(model: CPValues, noise: float, density: float) -> list[Array]:
    """For each slice, by what factor a residual would grow if its entry were left out of the other modes' rows.

    Short rows follow a slice that has much weight, which then seems to have no noise, and would get ever more.
    The factor is 1 / (1 - h) for the entry's leverage h, here as if the gaps were spread evenly. The columns have
    length 1, and each row has the prior that the weights imply.
    """
    (weights, factors), order = model, range(len(model.factors))
    grams, shape = [row_gram(factor.T) for factor in factors], [len(factor) for factor in factors]
    sizes, inflations = np.outer(weights, weights), [np.ones(size) for size in shape]
    for solved in order:
        gram = math.prod(grams[m] for m in order if m != solved) * sizes
        prior = noise * shape[solved] + 1e-13 * gram.diagonal().real + LEAST_VARIANCE
        inverse = np.linalg.inv(density * gram + np.diag(prior)) * sizes
        for mode in (m for m in order if m != solved):
            rest = math.prod(
                (grams[m] / shape[m] for m in order if m not in (solved, mode)), start=inverse.conj()
            )
            spread = np.vecdot(factors[mode] @ rest, factors[mode]).real
            inflations[mode] += spread / np.maximum(1 - density * spread, 1e-12)
    return [np.minimum(each, MOST_INFLATION) for each in inflations]


def _times(numbers: Array, rows: Array) -> Array:
    return (rows * numbers[:, None]).astype(rows.dtype, copy=False)


def _levels(sums: Array, old: Array, rank: int, tolerated: float, is_rough: bool) -> Array:
    """From each slice's count, sums of squared residuals and predictions at the `old` levels, and non-zeros."""
    counts, residuals, sizes, nonzeros = sums
    levels, known = np.ones(len(old)), nonzeros > rank + 1  # Any model fits zeros.
    if not (known & (residuals > 0) & (sizes > 0)).any():
        return levels
    freedom, sizes = counts[known] - rank, sizes[known] / counts[known]
    variances = residuals[known] / freedom
    has_signal = (variances > 0) & (variances < sizes)
    relative = np.median(variances[has_signal] / sizes[has_signal]) if has_signal.any() else 0.0
    variances = np.maximum(variances, LEAST_RELATIVE_NOISE**2 * relative * sizes)
    deviations = np.log(np.maximum(variances, variances.max() / WIDEST_RATIO**2)) / 2 + np.log(old[known])
    deviations -= np.median(deviations)
    if is_rough and deviations.max() < math.log(DWARFING_RATIO):
        return levels
    # If the typical slice is beyond what is tolerated, there is no common level to draw the others to.
    if np.abs(deviations).mean() > math.log(tolerated):
        tolerated = 1
    # The non-negative garrotte: small deviations count as none, and large ones nearly in full.
    threshold = math.log(tolerated) + STANDARD_ERRORS / np.sqrt(2 * freedom)
    deviations -= deviations * (threshold / np.maximum(np.abs(deviations), threshold)) ** 2
    levels[known] = np.exp(np.clip(deviations, -math.log(WIDEST_RATIO), math.log(WIDEST_RATIO)))
    return levels
