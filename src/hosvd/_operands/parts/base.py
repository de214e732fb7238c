"""What cross-validation, split halves and the search for outliers ask of data, however it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from hosvd._operands.base import Operand
from hosvd._operands.convert import Storage
from hosvd._operands.low_rank import CPValues
from hosvd._operands.parts.cells import Cells
from hosvd._runtime.typing import Array

# A loss entry by entry, from the values, their predictions and their weights.
Misfit: TypeAlias = Callable[[Array, Array, Array | float], Array]


@runtime_checkable
class SumsOverZeros(Protocol):
    """A misfit that can serve a sparse tensor."""

    def of_zeros(self, model: CPValues, cells: Cells, mode: int) -> Array:
        """Its sum over each slice's `cells`, if all values were zero."""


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
class Parts(ABC):
    """The parts of an operand. Those that are operands themselves have the `storage` that the loss needs.

    Models and misfits are on the scale of the operand, not that of the user's data.
    """

    operand: Operand
    storage: Storage

    @abstractmethod
    def slices(self, mode: int, indices: Array) -> Operand:
        """The tensor of only these slices along a mode. The indices ascend."""

    @abstractmethod
    def only(self, cells: Cells) -> Operand:
        """The tensor with gaps everywhere but in these cells."""

    @abstractmethod
    def counts(self, cells: Cells, mode: int) -> Array:
        """The number of observations in each slice's `cells`."""

    @abstractmethod
    def misfits(self, model: CPValues, misfit: Misfit, cells: Cells, mode: int) -> Array:
        """The sum of the misfit over the observations in each slice's `cells`."""

    @abstractmethod
    def neighbours(self, model: CPValues) -> list[Pairs]:
        """For each mode, the sums over neighbouring residuals, each times the root of its weight."""

    @abstractmethod
    def occupancy(self) -> tuple[int, list[int]]:
        """The number of cells that have an observation, and for each mode that of the fibres along it."""

    @abstractmethod
    def total(self, cells: Cells) -> float:
        """The sum of the sizes of the observations in these cells, each times its weight."""
