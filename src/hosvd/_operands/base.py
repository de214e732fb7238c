"""What a decomposition asks of its data. Each solver is written once, against this."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from hosvd._linalg.triangle import Subspace
from hosvd._runtime.typing import Array, DType, Shape


class Operand(ABC):
    """A tensor X, which is the user's data times `scale`, a power of two that brings its norm near 1.

    Factors are matrices of the operand's type with one row per index of their mode, and None stands for
    the identity. An operand may cache what it computes from factors, which makes those read-only.
    """

    shape: Shape
    dtype: DType
    scale: float
    stored: int  # the entries that one pass over X reads
    shrinks_by_mode = True  # whether projecting a single mode gives something no larger than X

    @property
    @abstractmethod
    def squared_norm(self) -> float:
        """The squared norm of X."""

    @abstractmethod
    def subspace(
        self, mode: int, rank: int, tail: float | None = None, *, all_values: bool = True
    ) -> Subspace:
        """`rank` leading singular vectors of a mode, or fewer if they leave out at most `tail` of the squared norm."""

    @abstractmethod
    def project(self, factors: Sequence[Array | None]) -> Array:
        """X times each factor's conjugate transpose, as a new array."""

    @abstractmethod
    def projected(self, factors: Sequence[Array | None]) -> "Operand":
        """`project(factors)` as an operand, at the same scale."""

    @abstractmethod
    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        """The mode's unfolding times the conjugate Khatri-Rao product of the other factors."""

    @abstractmethod
    def tucker_distance(self, core: Array, factors: Sequence[Array | None]) -> float:
        """The squared distance from X to a Tucker model, over the observed entries."""

    @abstractmethod
    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        """The squared distance from X to a CP model, over the observed entries."""

    @property
    def mode_order(self) -> Sequence[int]:
        """The order in which it costs least to truncate the modes one after another."""
        return range(len(self.shape))

    def times_core(self, core: Array, factors: Sequence[Array | None], mode: int) -> Array:
        """`project(factors)`, in which `mode` is whole, summed against `core` over all the other modes."""
        others = [other for other in range(core.ndim) if other != mode]
        return np.tensordot(self.project(factors), core, (others, others))

    def enough_ranks(self, ranks: Sequence[int | None], allowance: float) -> Sequence[int | None]:
        """`ranks`, or lower ones if it is worth finding that their classical HOSVD is within this squared distance."""
        return ranks

    def rough(self, tolerance: float) -> "Operand":
        """X for a use that needs singular values only to this share of the largest, where that saves work."""
        return self

    def without_empty_slices(self) -> "tuple[Operand, list[Array]] | None":
        """If most slices are known to be zero, the rest of X and its indices in each mode."""
        return None

    @functools.cached_property
    def epsilon(self) -> float:
        return float(np.finfo(self.dtype).eps)

    @property
    def smallest_error(self) -> float:
        """The least `max_error` that can be promised."""
        return 1e-5 if np.finfo(self.dtype).bits == 32 else 1e-13

    def relative(self, squared_distance: float) -> float:
        return math.sqrt(max(squared_distance, 0) / self.squared_norm) if self.squared_norm else 0.0

    def unscale(self, array: Array) -> Array:
        """Singular values, weights or a core of X, as those of the user's data."""
        unscaled: Array = array / self.scale
        return unscaled
