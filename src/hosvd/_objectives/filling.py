"""Sweeps on data whose gaps are filled from the model, which is the EM algorithm.

The squared error from the filled data bounds the true one from above, and touches it at the model that filled it. So
lowering the one lowers the other, and a sweep costs what it would without gaps, where the exact equations cost about
half the rank times as much. It is slow for a row that lies mostly in the gaps, so every fit ends with exact sweeps.
"""

import math

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import column_sums
from hosvd._objectives.components import Components
from hosvd._objectives.prior import product_variance
from hosvd._objectives.slice_noise import SliceNoise
from hosvd._operands.base import ALL_ROWS, Factors, Operand
from hosvd._operands.low_rank import CPValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._operands.observed.masked import FILLED_FRACTION
from hosvd._runtime.typing import Array


def observed_squares(data: WeightedOperand, factors: Factors) -> Array:
    """Each component's weighted sum of squares over the observed entries, without its weight."""
    squares = [(np.abs(factor) ** 2).astype(np.finfo(data.dtype).dtype) for factor in factors]
    return column_sums(data.weight_sums(squares, 0) * squares[0])


def suits_filling(data: WeightedOperand, noise: SliceNoise | None, model: Components) -> bool:
    """Whether enough of each component is observed, which a block of gaps may hide although most entries are seen."""
    noise = noise or SliceNoise.even(data)
    if not noise.operand.can_be_filled:
        return False
    whole = math.prod(column_sums(np.abs(factor) ** 2) for factor in noise.evened(model.factors))
    return bool(np.all(observed_squares(data, model.factors) >= FILLED_FRACTION * whole))


class FilledOperand(Operand):
    """Stands in for `data` during one sweep from `model`. Any weights that it has are those of its slices' `noise`."""

    def __init__(self, data: WeightedOperand, noise: SliceNoise | None, model: Components) -> None:
        self.data, self._noise = data, noise or SliceNoise.even(data)
        self.shape, self.dtype, self.scale, self.stored = data.shape, data.dtype, data.scale, data.stored
        self.filled_share = 1 - data.observed / data.stored
        self._even = self._noise.evened
        self._filled = self._noise.rescaled.filled(CPValues(model.weights, self._even(model.factors)))

    @property
    def squared_norm(self) -> float:
        return self._filled.squared_norm

    @property
    def observed(self) -> int:
        return self.data.observed

    def weighted(self) -> WeightedOperand:
        return self.data

    def row_blocks(self, mode: int, rank: int) -> list[slice]:
        return [ALL_ROWS] if self._noise.levels[mode] is None else self.data.row_blocks(mode, rank)

    def normal_equations(
        self, factors: Factors, mode: int, rows: slice = ALL_ROWS, variances: Factors | None = None
    ) -> NormalEquations:
        equations, levels = (
            self._filled.normal_equations(self._even(factors), mode, rows),
            self._noise.levels[mode],
        )
        if variances is not None:  # as if the gaps were spread evenly
            totals = self.data.all_slice_weights
            total = totals[mode].sum() / (len(totals[mode]) if levels is None else np.sum(levels**-2.0))
            equations.variance = total * product_variance(factors, variances, totals, but=mode)[None]
        if levels is None:
            return equations
        levels, variance = levels[rows, None], equations.variance
        return NormalEquations(
            equations.grams / levels[..., None] ** 2,
            (equations.rhs / levels).astype(equations.rhs.dtype, copy=False),
            None if variance is None else variance / levels**2,
        )

    def cp_distance(self, weights: Array, factors: Factors) -> float:
        return self._filled.cp_distance(weights, self._even(factors))
