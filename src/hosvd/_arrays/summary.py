"""What one pass finds out about data: its norm, its gaps and weights, and whether it is finite.

A block, a list of entries and a process's share are summarised alike, and their summaries are then pooled.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from hosvd._arrays.regions import Region
from hosvd._arrays.scaling import NotFiniteError, finite_norm, scaled_squared_norm, unit_scale
from hosvd._runtime.typing import Array, DType

Index = tuple[int, ...]


class Summary(NamedTuple):
    """The weights are those of the observed entries. `norm` is weighted by them once they are divided by their mean."""

    size: int
    observed: int
    norm: float = 0.0
    mean_weight: float = 1.0
    least_weight: float = 1.0
    largest_weight: float = 1.0
    error: NotFiniteError | None = None  # for the first observed value that is not finite

    @classmethod
    def of(
        cls,
        region: Region,
        values: Array,
        weights: Array | None,
        name: str,
        locate: Callable[[Index], Index] = tuple,
    ) -> "Summary":
        """That of floats which are zero where their weight is. `locate` turns their indices into the region's."""
        summary = cls(values.size, values.size if weights is None else int(np.count_nonzero(weights)))
        if not summary.observed:
            return summary
        growth = 1.0
        if weights is not None and weights.dtype != bool:
            largest = float(weights.max())
            relative = weights / largest  # whose sum cannot overflow
            share = float(relative.sum()) / summary.observed
            least = weights.min(where=weights > 0, initial=largest)
            summary = summary._replace(
                mean_weight=share * largest, least_weight=float(least), largest_weight=largest
            )
            with np.errstate(invalid="ignore"):
                values, growth = values * np.sqrt(relative), share**-0.5
        try:
            return summary._replace(norm=finite_norm(values, name) * growth)
        except NotFiniteError as error:
            index = tuple(int(cut.start + at) for cut, at in zip(region, locate(error.index), strict=True))
            return summary._replace(error=NotFiniteError(name, error.value, index))

    @classmethod
    def pooled(cls, summaries: Iterable["Summary"]) -> "Summary":
        """That of several pieces together."""
        pieces = list(summaries)
        size, seen = sum(piece.size for piece in pieces), [piece for piece in pieces if piece.observed]
        if len(seen) <= 1:
            return seen[0]._replace(size=size) if seen else cls(size, 0)
        observed, largest = sum(piece.observed for piece in seen), max(piece.largest_weight for piece in seen)
        mean = largest * (sum(piece.mean_weight / largest * piece.observed for piece in seen) / observed)
        norm = math.hypot(*(piece.norm * math.sqrt(piece.mean_weight / mean) for piece in seen))
        error = min(
            (piece.error for piece in seen if piece.error), key=lambda error: error.index, default=None
        )
        return cls(size, observed, norm, mean, min(piece.least_weight for piece in seen), largest, error)

    @property
    def has_equal_weights(self) -> bool:
        return self.least_weight == self.largest_weight

    @property
    def is_complete(self) -> bool:
        return self.observed == self.size and self.has_equal_weights

    def scale(self, dtype: DType, name: str) -> float:
        """The power of two that brings the norm near 1. Raises if the data is not finite."""
        if self.error:
            raise self.error
        return unit_scale(self.norm, dtype, name)

    def squared_norm(self, scale: float) -> float | None:
        """That of the scaled data, or None if it is too small to be known from `norm`."""
        return scaled_squared_norm(self.norm, scale)
