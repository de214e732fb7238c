"""The squared error and the deviance entry by entry, for judging a finished model on any part of the data."""

from dataclasses import dataclass

import numpy as np

from hosvd._operands.low_rank import CPValues
from hosvd._operands.parts.cells import Cells
from hosvd._operands.parts.training import model_squares
from hosvd._runtime.typing import Array


class Squares:
    """The squared error. `of_zeros` sums it over each slice's cells, as if all values were zero."""

    def __call__(self, values: Array, predicted: Array, weights: Array | float) -> Array:
        squares: Array = weights * np.abs(values - predicted) ** 2
        return squares

    def of_zeros(self, model: CPValues, cells: Cells, mode: int) -> Array:
        return model_squares(model, cells, mode)


@dataclass(frozen=True)
class Deviance:
    """Poisson's deviance. Where there is a count, the rate is taken to be at least `least_rate`.

    Otherwise a single count at which a model has a rate of zero would outweigh all the rest.
    """

    least_rate: float

    def __call__(self, values: Array, predicted: Array, weights: Array | float) -> Array:
        rates = np.maximum(predicted, np.minimum(values, self.least_rate))
        ratios = np.divide(values, rates, out=np.ones(rates.shape), where=values > 0)
        deviances: Array = 2 * weights * (values * np.log(ratios) - values + rates)
        return deviances

    def of_zeros(self, model: CPValues, cells: Cells, mode: int) -> Array:
        sums: Array = 2 * (cells.row_sums(model.factors, mode) * model.factors[mode]) @ model.weights
        return sums
