"""A loss as it applies to an operand: entry by entry, and as the weighted squared error that stands in for it."""

from dataclasses import dataclass

import numpy as np

from hosvd._core import losses as kernel
from hosvd._linalg.deferred import computed, deferred
from hosvd._objectives.loss_options import built_in_name, is_squares
from hosvd._operands.batches import Batch, Flat
from hosvd._operands.low_rank import CPValues
from hosvd._operands.subsets.cells import Cells
from hosvd._operands.subsets.training import model_squares
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array
from hosvd.losses import Loss

# A user's loss is asked for no non-negative model below this fraction of the data, since its formulas may not bear it.
LEAST_MODEL = 1e-6


@dataclass(frozen=True)
class ScaledLoss:
    """A loss of data and models that are `unit` times what it is to be given.

    For an additive loss that is the deviation of the noise, and for any other the operand's scale. An entry whose
    curvature is the usual one keeps its weight. In judging a model, `least_model` bounds it where the data is larger.
    """

    loss: Loss
    unit: float
    usual_curvature: float = 2.0
    least_model: float = 0.0

    @property
    def squares_per_loss(self) -> float:
        """The working squared error that stands for a loss of 1."""
        return 2 * self.unit * (self.unit / self.usual_curvature)

    def __call__(self, values: Array, predicted: Array, weights: Array) -> Array:
        """Each entry's loss."""
        if is_squares(self.loss):
            misses = abs(deferred(values) - predicted) / self.unit
            return computed(misses * misses * weights)
        seen, losses = weights > 0, np.zeros(np.shape(values))
        if self.least_model:
            predicted = np.maximum(predicted, np.minimum(values, self.least_model))
        x, m = self._arguments(values[seen], predicted[seen], weights[seen])
        losses[seen] = self.loss.value(x, m) * (1 if self.loss.additive else weights[seen])
        return losses + self.offsets(values, weights)

    def offsets(self, values: Array, weights: Array) -> Array | float:
        """What makes up for a user's loss that is negative where the model is right, as a log-likelihood may be."""
        if built_in_name(self.loss) or self.loss.additive:
            return 0.0
        seen, offsets = weights > 0, np.zeros(np.shape(values))
        x = np.asarray(values[seen] / self.unit, float)
        with np.errstate(all="ignore"):
            offsets[seen] = np.fmax(-self.loss.value(x, self.loss.link(x)), 0) * weights[seen]
        return offsets

    @property
    def slope(self) -> float:
        """For a loss that suits sparse data: that of a zero, for each unit of the model."""
        return float(np.ravel(self.loss.value(np.zeros(1), np.ones(1)))[0])

    def of_zeros(self, model: CPValues, cells: Cells, mode: int) -> Array:
        if not self.loss.sparse:  # Of the others, only the squared error takes sparse data.
            return model_squares(model, cells, mode) / self.unit**2
        sums = (cells.row_sums(model.factors, mode) * model.factors[mode]) @ model.weights
        return np.asarray(sums * (self.slope / self.unit))

    def working(self, model: CPValues, batch: Batch) -> tuple[Array, Array]:
        """Near the model, the loss is a constant plus the squared error from these values under these weights."""
        predicted, room = batch.modelled(model), batch.room or (lambda _: np.empty_like(batch.stored, float))
        comparison, weights = self.comparison(batch.flat(predicted)), room(1)
        if built_in_name(self.loss) and self.loss.additive:  # Their steps lead to the data.
            comparison.linearise(None, weights.transpose(batch.axes))
            return batch.stored, weights
        values = np.empty_like(weights, float) if np.iscomplexobj(predicted) else room(0)
        comparison.linearise(values.transpose(batch.axes), weights.transpose(batch.axes))
        if np.iscomplexobj(predicted):  # The step is along the residual.
            values = predicted + np.sign(batch.values - predicted) * (values - np.abs(predicted))
            values *= (weights > 0) / batch.scale
        return values, weights

    def sums(self, model: CPValues, batch: Batch) -> tuple[Array, Array]:
        """The loss, the squared error from the working values in its units, and that from the data.

        With those comes, for an additive loss, a histogram for `deviation`.
        """
        return self.comparison(batch.flat(batch.modelled(model))).sums()

    def comparison(self, flat: Flat) -> kernel.Comparison:
        loss = built_in_name(self.loss) or self._terms(flat)
        options = self.loss.additive, self.unit, self.usual_curvature
        return kernel.Comparison(loss, *flat, *options, thread_count())

    def _arguments(self, values: Array, predicted: Array, weights: Array) -> tuple[Array, Array]:
        if not self.loss.additive:
            return values / self.unit, predicted / self.unit
        residuals = (values - predicted) * (np.sqrt(weights, dtype=float) / self.unit)
        return np.abs(residuals) if np.iscomplexobj(residuals) else residuals, np.zeros(residuals.shape)

    def _terms(self, flat: Flat) -> Array:
        """The values, gradients and curvatures of a user's loss, which is shown no gap."""
        values = np.multiply(flat.x, flat.scale, dtype=float).ravel()
        predicted, weights = (np.ascontiguousarray(each, float).ravel() for each in (flat.m, flat.w))
        seen, terms = slice(None) if weights.all() else weights > 0, np.zeros((3, len(values)))
        x, m = self._arguments(values[seen], predicted[seen], weights[seen])
        m = np.maximum(m, LEAST_MODEL * x) if self.loss.nonnegative else m
        with np.errstate(all="ignore"):  # A step that overflows is taken back.
            for row, method in zip(
                terms, (self.loss.value, self.loss.gradient, self.loss.curvature), strict=True
            ):
                row[seen] = method(x, m)
        if (negative := terms[2] < 0).any():
            raise ValueError(
                f"the curvature of {self.loss!r} must be positive, got {terms[2][negative][0]:g}: where the second "
                "derivative is not, return its expected value or a bound on it"
            )
        if self.loss.nonnegative:
            # Near zero its gradient may be huge, so no step is longer than the data or the model.
            longest = np.maximum(np.maximum(x, m), np.finfo(float).tiny ** 0.25)
            least = np.abs(terms[1, seen]) / longest
        else:
            # Far from the data its curvature may vanish, so no step may promise to gain more than the whole loss.
            whole = (terms[0] + self.offsets(values, np.sign(weights)))[seen]
            with np.errstate(all="ignore"):
                least = np.where(whole > 0, terms[1, seen] ** 2 / (2 * whole), 0)
        terms[2, seen] = np.fmax(terms[2, seen], least)
        return terms
