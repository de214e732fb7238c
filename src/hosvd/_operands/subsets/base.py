"""What cross-validation, split halves and the search for outliers ask of data, however it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from hosvd._linalg.deferred import computed, deferred, kept
from hosvd._operands.base import Operand
from hosvd._operands.batches import Batch
from hosvd._operands.low_rank import CPValues
from hosvd._operands.subsets.cells import Cells
from hosvd._runtime.typing import Array


class Misfit(Protocol):
    def __call__(self, values: Array, predicted: Array, weights: Array) -> Array:
        """A loss entry by entry, which is 0 where the weight is."""

    def of_zeros(self, model: CPValues, cells: Cells, mode: int) -> Array:
        """Its sum over each slice's `cells` if all values were zero, which only a sparse tensor asks for."""


class Pairs(NamedTuple):
    """Sums over the residuals a and b of neighbours in a fibre: of a b, of its square, and of (a² + b²) / 2."""

    products: float = 0.0
    squared_products: float = 0.0
    squares: float = 0.0

    def plus(self, first: Array, second: Array) -> "Pairs":
        products = (first * second.conj()).real
        return Pairs(
            self.products + float(products.sum()),
            self.squared_products + float(np.vdot(products, products)),
            self.squares + float((np.vdot(first, first) + np.vdot(second, second)).real) / 2,
        )

    @property
    def correlation(self) -> float:
        """The neighbours' correlation less two standard errors, so that it is nearly always 0 for independent noise."""
        excess: float = self.products - 2 * self.squared_products**0.5
        return excess / self.squares if excess > 0 and self.squares > 0 else 0.0


@dataclass
class Subsets(ABC):
    """The subsets of an operand. Models are on the scale of the operand, not that of the user's data."""

    operand: Operand

    @abstractmethod
    def slices(self, mode: int, indices: Array) -> Operand:
        """The tensor of only these slices along a mode. The indices ascend."""

    @abstractmethod
    def only(self, cells: Cells) -> Operand:
        """The tensor with gaps everywhere but in these cells."""

    def counts(self, cells: Cells, mode: int) -> Array:
        """The number of observations in each slice's `cells`."""
        if not self.operand.has_gaps_or_weights:
            return cells.slice_sizes(mode)
        return self._by_slice(cells, mode, lambda batch: batch.weights > 0)

    def misfits(self, model: CPValues, misfit: Misfit, cells: Cells, mode: int) -> Array:
        """The sum of the misfit over the observations in each slice's `cells`."""

        def terms(batch: Batch) -> Array:
            predicted = batch.predicted(model)
            own = misfit(batch.values, predicted, batch.weights)
            return (
                own - misfit(0 * predicted, predicted, batch.weights)
                if self.operand.has_unlisted_zeros
                else own
            )

        sums = self._by_slice(cells, mode, terms)
        # A sparse tensor's sum is taken as if all cells were zero, and then corrected at the non-zeros.
        return (
            np.maximum(sums + misfit.of_zeros(model, cells, mode), 0)
            if self.operand.has_unlisted_zeros
            else sums
        )

    def total(self, cells: Cells) -> float:
        """The sum of the sizes of the observations in these cells, each times its weight."""
        return float(self._by_slice(cells, 0, lambda batch: np.abs(batch.values) * batch.weights).sum())

    def _by_slice(self, cells: Cells, mode: int, terms: Callable[[Batch], Array]) -> Array:
        sums = np.zeros(self.operand.shape[mode])
        for batch in self.operand.batches():
            found = terms(batch)
            found = found if cells.folds.all() else computed(kept(cells.at(batch.points), deferred(found)))
            sums += batch.slice_sums(found, mode, len(sums))
        return sums

    @abstractmethod
    def neighbours(self, model: CPValues) -> list[Pairs]:
        """For each mode, the sums over neighbouring residuals, each times the root of its weight."""

    @abstractmethod
    def occupancy(self) -> tuple[int, list[int]]:
        """The number of cells that have an observation, and for each mode that of the fibres along it."""
