"""A tensor in memory as samples, which are its slices along one mode and can be drawn again."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array, csr_array

from hosvd._arrays.lazy import in_memory
from hosvd._arrays.listed import EntryList
from hosvd._arrays.observed import Observed
from hosvd._arrays.regions import other_modes
from hosvd._arrays.tensor import as_tensor
from hosvd._cp.model import CP
from hosvd._cp.solver import CPD
from hosvd._labels.labelled import Labelled
from hosvd._labels.modes import Mode, Modes, position_of
from hosvd._labels.strip import strip_labels
from hosvd._runtime.typing import Array, Shape
from hosvd._studies.arrays import with_nan_gaps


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
        if isinstance(tensor, EntryList):
            entries, is_observed = tensor.entries, tensor.kind == "Observed"
            return cls(shape, modes, position, entries.data, tensor.weights, entries.coords, is_observed)
        if tensor.weights is not None:
            weights = np.ma.filled(in_memory(tensor.weights, "entry_weights"), 0)
        return cls(shape, modes, position, with_nan_gaps(data, mask)[0], weights)

    def occupied(self) -> Array:
        """Which samples have an observation."""
        counting = ~np.isnan(self.values) & (True if self.weights is None else self.weights > 0)
        if self.coords is None:
            return np.asarray(counting.any(other_modes(len(self.shape), self.mode)))
        counts = np.bincount(self.coords[self.mode], counting, self.shape[self.mode])
        return (counts > 0) | (not self.observed)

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

        Entries are drawn again, by Poisson weights. Weights that are never 0 would hardly move a sample of few entries,
        which follows them whatever their weight. The zeros of a sparse tensor cannot be weighted, so there each stored
        entry's residual is doubled or removed instead.
        """
        count = self.shape[self.mode]
        if self.coords is None or self.observed:
            weights = rng.poisson(1, self.values.shape).astype(float)
            if self.weights is not None:
                weights *= self.weights
            weights[np.isnan(self.values)] = 0
            data = self.values if self.coords is None else self._listed(self.values, self.coords, count)
            return np.asarray(model.project(data, self.mode, entry_weights=weights))
        factors = list(model.factors)
        factors[self.mode] = model.project(self._listed(self.values, self.coords, count), self.mode)
        fitted = CP(model.weights, tuple(factors), loss=model.loss).to_dense(self.coords)
        values = np.where(rng.random(len(fitted)) < 0.5, fitted, 2 * self.values - fitted)
        if not np.iscomplexobj(values) and self.values.min(initial=0) >= 0:
            values = np.maximum(values, 0)
        return np.asarray(model.project(self._listed(values, self.coords, count), self.mode))

    def _listed(self, values: Array, coords: Any, count: int) -> Any:
        shape = (*self.shape[: self.mode], count, *self.shape[self.mode + 1 :])
        entries = coo_array((values, tuple(coords)), shape=shape)
        return Observed(entries) if self.observed else entries
