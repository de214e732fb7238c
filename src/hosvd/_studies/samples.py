"""A tensor in memory as samples, which are its slices along one mode and can be drawn again."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array, csr_array

from hosvd._arrays.listed import EntryList
from hosvd._arrays.observed import Observed
from hosvd._arrays.regions import other_modes
from hosvd._arrays.tensor import as_tensor
from hosvd._cp.model import CP
from hosvd._cp.solver import CPD
from hosvd._labels.labelled import Labelled
from hosvd._labels.modes import Mode, Modes, position_of
from hosvd._labels.strip import strip_labels
from hosvd._objectives.components import column_lengths, with_unit_columns
from hosvd._objectives.loss_options import as_loss
from hosvd._operands.convert import as_operand
from hosvd._runtime.convergence import negligible_error
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, Shape
from hosvd._studies.arrays import REMEDY, Seen

MANY = 10  # entries of a sample for each of its scores
WILD = 30  # times the median, beyond which a squared residual says nothing of the noise in other samples


@dataclass(frozen=True)
class Samples:
    """`values` are a dense array with NaN in its gaps or, with `coords`, a list. Any `weights` have their shape.

    What a list leaves out is unknown if it is `observed`, and otherwise zero.
    """

    shape: Shape
    modes: Modes | None
    mode: int
    values: Array
    weights: Array | None
    coords: tuple[Array, ...] | None = None
    observed: bool = False

    @classmethod
    def of(cls, x: Any, mask: Any, weights: Any, mode: Mode) -> Self:
        data, mask, weights, modes = strip_labels(x, mask, weights)
        tensor = as_tensor(data, mask, weights)
        shape, position = tensor.shape, position_of("mode", mode, modes, len(tensor.shape))
        if not isinstance(tensor, EntryList):
            check_fits("x with its gaps", shape, float, REMEDY, copies=6)
            values, weights = tensor.normalised(tensor.summary()).read_weighted(tensor.region)
            values = np.where(weights > 0, values, np.nan)
            return cls(shape, modes, position, values, None if weights.dtype == bool else weights)
        if tensor.kind == "sparse":
            entries, occupied = tensor.non_zeros
            coords = tuple(rows[each] for rows, each in zip(occupied, entries.coords.T, strict=True))
            return cls(shape, modes, position, entries.values.astype(tensor.dtype), None, coords)
        points, values, weights = tensor.observations
        weights = None if weights is None else weights / weights.max(initial=0)
        return cls(shape, modes, position, values, weights, tuple(points), observed=True)

    @property
    def _seen(self) -> Seen:
        return Seen(self.values, self.shape, self.coords)

    @property
    def _is_sparse(self) -> bool:
        return self.coords is not None and not self.observed

    @cached_property
    def _whole(self) -> Any:
        count = self.shape[self.mode]
        return self.values if self.coords is None else self._listed(self.values, self.coords, count)

    @cached_property
    def _weights(self) -> Array:
        return np.asarray(~np.isnan(self.values) if self.weights is None else self.weights, float)

    @cached_property
    def _counts(self) -> Array:
        return self._seen.reduced(np.add, self._weights > 0, other_modes(len(self.shape), self.mode))

    def occupied(self) -> Array:
        """Which samples have an observation."""
        return (self._counts.ravel() > 0) | self._is_sparse

    def fit(self, solver: CPD, rows: Array) -> CP:
        """The solver's model of these samples, which may repeat. Its modes have their names, but no labels."""
        if self.coords is None:
            data: Any = self.values.take(rows, self.mode)
            mask = ~gaps if (gaps := np.isnan(data)).any() else None
            weights = None if self.weights is None else self.weights.take(rows, self.mode)
        else:
            count, mode = len(self.values), self.mode
            members = csr_array(
                (np.ones(count, bool), (self.coords[mode], np.arange(count))), (self.shape[mode], count)
            )
            samples, taken = members[rows].nonzero()
            coords = [samples if n == mode else each[taken] for n, each in enumerate(self.coords)]
            data, mask = self._listed(self.values[taken], coords, len(rows)), None
            weights = None if self.weights is None else self.weights[taken]
        named = Labelled(data, dict.fromkeys(self.modes.dims)) if self.modes else data
        return solver.fit(named, mask, entry_weights=weights)

    def redrawn_scores(self, model: CP, rng: np.random.Generator) -> Array:
        """Every sample's row in `model`, off by as much as the sample's own noise may have put it.

        Entries are drawn again, by Poisson weights. A sample of few entries could lose some that it needs, so it gets
        exponential weights, which have the same mean and variance. The zeros of a sparse tensor cannot be weighted, so
        there each stored entry's residual is doubled or removed instead.
        """
        if not self._is_sparse:
            shape, has_many = self.values.shape, self._seen.beside(self._counts) >= MANY * model.rank
            weights = self._weights * np.where(
                has_many, rng.poisson(1, shape), rng.standard_exponential(shape)
            )
            return np.asarray(model.project(self._whole, self.mode, entry_weights=weights))
        factors = list(model.factors)
        factors[self.mode] = model.project(self._whole, self.mode)
        fitted = CP(model.weights, tuple(factors), loss=model.loss).to_dense(self.coords)
        values = np.where(rng.random(len(fitted)) < 0.5, fitted, 2 * self.values - fitted)
        if not np.iscomplexobj(values) and self.values.min(initial=0) >= 0:
            values = np.maximum(values, 0)
        return np.asarray(model.project(self._listed(values, self.coords, self.shape[self.mode]), self.mode))

    def hidden_doubt(self, model: CP) -> Array:
        """For each sample, a matrix that turns a row of standard noise into the error that its residuals cannot show.

        A sample of few entries follows their noise, whatever their weights, and may leave some scores to the prior.
        If its n entries have the precision G, the prior has P, and H = G + P, the covariance is H^-1 (h G + P) H^-1.
        Random weights find about (1 - rank / n)^2 of the noise's share, and h is the rest.
        """
        rows, rank, mode = model.factors[self.mode], model.rank, self.mode
        if self._is_sparse:
            return np.zeros((1, rank, rank))
        seen, loss, shrinkage, kept = self._seen, as_loss(model.loss), model.shrinkage, self._weights > 0
        weights = self._weights / self._weights[kept].mean()
        for n, levels in enumerate(shrinkage.slice_noise if shrinkage else ()):
            if levels.size:
                weights /= seen.beside(np.expand_dims(levels, other_modes(len(self.shape), n))) ** 2
        spare = 1 - rank / np.maximum(self._counts, rank)
        free = np.broadcast_to(seen.beside(spare), kept.shape)[kept]

        sizes, factors = with_unit_columns(model.factors, model.dtype, model.weights)
        x, fitted = self.values[kept], CP(*model).to_dense(self.coords or ...)[kept]
        unit = (sizes.max() or 1) if loss.additive else 1
        if loss.additive:
            squares = weights[kept] * np.abs(x / unit - fitted / unit) ** 2
            squares = squares.clip(max=WILD * np.median(squares[free > 0]) if free.any() else 0)
        else:
            x, fitted = x.astype(float), fitted.astype(float)
            curvature = loss.curvature(x, fitted)
            squares = weights[kept] * loss.gradient(x, fitted) ** 2 / (2 * curvature)
            weights[kept] *= curvature / 2
        noise = squares.sum() / max(free.sum(), 1)
        if shrinkage:
            noise = loss.dispersion or (shrinkage.noise / unit) ** 2

        operand = as_operand(self._whole, weights=weights, like=model.dtype)
        grams = operand.normal_equations(factors, mode).grams * weights[kept].mean()
        prior = shrinkage and shrinkage._prior(mode)
        spreads, axes = np.linalg.eigh(prior.covariance if prior else rows.T.conj() @ rows / len(rows))
        root = (axes * np.sqrt(np.maximum(spreads, 0))).T.conj()
        scaled = root * (sizes / unit / np.maximum(column_lengths(rows), 1e-300))
        gains, axes = np.linalg.eigh(scaled @ grams @ scaled.T.conj())
        gains, least = np.maximum(gains, 0), max(noise, negligible_error(model.dtype) * gains.max(), 1e-100)
        deviations = np.sqrt(noise * (1 - spare.reshape(-1, 1) ** 2) * gains + least**2) / (gains + least)
        return np.asarray(deviations[..., None] * (axes.mT.conj() @ root))

    def _listed(self, values: Array, coords: Any, count: int) -> Any:
        shape = (*self.shape[: self.mode], count, *self.shape[self.mode + 1 :])
        entries = coo_array((values, tuple(coords)), shape=shape)
        return Observed(entries) if self.observed else entries
