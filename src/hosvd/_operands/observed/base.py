"""What a decomposition asks of data with gaps or weights, beyond what it asks of all data."""

import functools
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from hosvd._core.tuning import BATCHES_PER_PASS, LARGEST_BATCH, ROW_GRAM_ENTRIES, SMALLEST_BATCH
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.batches import Batch, Change
from hosvd._operands.low_rank import CPValues, LowRank, TuckerValues
from hosvd._runtime.typing import Array, Bases


class WeightedOperand(Operand):
    """Each entry's squared error counts by its weight. The weights of the observed entries average 1.

    Every row of a factor then has a Gram matrix of its own, so the equations come a block of rows at a time.
    """

    entry_cost = 1.5  # what a stored entry costs in a sweep, relative to one pass of a dense product
    has_gaps_or_weights = True
    has_weights = True  # false only where they are known to be all alike

    def slice_weights(self, mode: int) -> Array:
        """The sum of the weights in each slice along a mode."""
        return self._summed_weights[mode]

    @functools.cached_property
    def all_slice_weights(self) -> list[Array]:
        return [self.slice_weights(mode) for mode in range(len(self.shape))]

    @functools.cached_property
    def _summed_weights(self) -> list[Array]:
        sums = {mode: np.zeros((size, 4)) for mode, size in enumerate(self.shape)}
        for batch in self.batches():
            batch.add_slice_moments(sums)
        return [each[:, 2].copy() for each in sums.values()]

    @abstractmethod
    def residual(self, model: LowRank | None = None) -> CompleteOperand:
        """The weights times (X - model), with zeros in the gaps: minus half the gradient of the squared error."""

    def projected_residual(self, model: LowRank, bases: Bases) -> Array:
        return self.residual(model).project(bases)

    @abstractmethod
    def batches(self) -> Iterator[Batch]: ...

    @abstractmethod
    def changed(self, change: Change) -> "WeightedOperand":
        """The same entries with other values and weights, at the same scale."""

    def weighted(self) -> "WeightedOperand":
        return self

    @property
    def can_be_filled(self) -> bool:
        """Whether `filled` is a good stand-in: the weights are alike, and most entries are observed."""
        return False

    def filled(self, model: LowRank) -> CompleteOperand:
        """X with a model's values in its gaps. The next call may overwrite it."""
        raise self._lacks("sweeps that fill the gaps")

    def sample(self, count: int) -> "WeightedOperand":
        """This many of the observed entries or a few more, at the same scale, if that makes a sweep cheaper."""
        if 2 * count <= self.observed and count not in self._samples and (drawn := self._drawn(count)):
            self._samples[count] = drawn
        return self._samples.get(count, self)

    @functools.cached_property
    def _samples(self) -> dict[int, "WeightedOperand"]:
        return {}

    def _drawn(self, count: int) -> "WeightedOperand | None":
        return None

    def sweep_work(self, rank: int) -> float:
        """Each entry adds to a triangle, each row is solved by itself, and each mode takes some 0.2 ms of Python."""
        per_entry = self.stored * (rank + 10) * (rank + 1) / 2 * self.entry_cost
        return per_entry + self.rows_work(rank) + 5e6 * len(self.shape)

    def row_blocks(self, mode: int, rank: int) -> list[slice]:
        size, step = self.shape[mode], max(1, ROW_GRAM_ENTRIES // rank**2)
        return [slice(start, min(size, start + step)) for start in range(0, size, step)]

    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        return self._distance(CPValues(weights, factors))

    def tucker_distance(self, core: Array, factors: Bases) -> float:
        return self._distance(TuckerValues(core, factors))

    @property
    def _batch_entries(self) -> int:
        return min(max(self.stored // BATCHES_PER_PASS, SMALLEST_BATCH), LARGEST_BATCH)

    def _distance(self, model: LowRank) -> float:
        return sum(batch.squared_error(batch.predicted(model)) for batch in self.batches())
