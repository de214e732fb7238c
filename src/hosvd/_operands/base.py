"""What a decomposition asks of its data. Each solver is written once, against this."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from hosvd._core import normal
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import column_sums, expand, in_double, row_gram, unfold
from hosvd._linalg.sketch import Sketched, Sketching, sketched_subspace
from hosvd._linalg.subspace import Accuracy, singular_subspace
from hosvd._linalg.triangle import Subspace
from hosvd._linalg.unfolding import Matrix
from hosvd._operands.batches import Batch
from hosvd._operands.cache import FactorCache
from hosvd._operands.collectives import Collectives
from hosvd._runtime.typing import Array, Bases, DType, Shape

if TYPE_CHECKING:
    from hosvd._operands.observed.base import WeightedOperand

# Solving normal equations loses as many digits as their condition number has. Single precision has seven, so
# beyond this condition number the right-hand side is summed in double precision, which is up to 3 times slower.
SINGLE_PRECISION_CONDITION = 1e3

ALL_ROWS = slice(None)

Factors: TypeAlias = Sequence[Array]  # a matrix for each mode, with a row for each of its indices


class Operand(ABC):
    """A tensor X, which is the user's data times `scale`, a power of two that brings its norm near 1.

    Norms and distances are over the observed entries. Factors are matrices with one row for each index of their
    mode, and None stands for the identity. What an operand computes from factors it may cache, which makes
    those factors read-only.
    """

    shape: Shape
    dtype: DType
    scale: float
    stored: int  # the entries that one pass over X reads
    has_gaps_or_weights = False
    has_unlisted_zeros = False  # as a sparse tensor has
    has_batches = True  # false where the entries are out of reach, and only sums over them can be had
    is_spread = False  # over processes or nodes, which would have to trade entries for a singular subspace
    filled_share = 0.0  # of the entries, which are gaps that hold a model's values
    collectives = Collectives()

    @property
    @abstractmethod
    def squared_norm(self) -> float: ...

    @property
    @abstractmethod
    def observed(self) -> int:
        """The number of entries whose value is known."""

    @abstractmethod
    def normal_equations(
        self, factors: Factors, mode: int, rows: slice = ALL_ROWS, variances: Factors | None = None
    ) -> NormalEquations:
        """Those for some `rows` of a CP model's factor of `mode`, with the other factors held fixed.

        If the factors' entries are uncertain and have these `variances`, the equations are the expected ones.
        """

    def tucker_equations(
        self, core: Array, bases: Bases, mode: int, rows: slice = ALL_ROWS
    ) -> NormalEquations:
        """Those for a Tucker model's factor of `mode`, whose own entry in `bases` is None."""
        raise self._lacks("Tucker models")

    @abstractmethod
    def cp_distance(self, weights: Array, factors: Factors) -> float:
        """The squared distance from X to a CP model."""

    def tucker_distance(self, core: Array, factors: Bases) -> float:
        """The squared distance from X to a Tucker model."""
        raise self._lacks("Tucker models")

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"a {type(self).__name__} does not serve {what}")

    def zero_filled(self) -> "CompleteOperand":
        """X times its weights, with zeros in any gaps."""
        return self.weighted().residual()

    def sweep_work(self, rank: int) -> float:
        """About how long a sweep of CP-ALS takes, in multiplications at the speed of a dense product."""
        return self.stored * rank

    def rows_work(self, rank: int) -> float:
        """The same for solving each row of every factor by itself, as weights and non-negativity require."""
        return sum(self.shape) * (rank + 4) ** 2 * (rank + 100)

    @property
    def shares_passes(self) -> bool:
        """Whether one pass serves several models with little more work than one, as in a dense product."""
        return not (self.has_gaps_or_weights or self.has_unlisted_zeros)

    def row_blocks(self, mode: int, rank: int) -> list[slice]:
        """Runs of the factor's rows that this process solves, such that the equations of one take little memory."""
        return [ALL_ROWS]

    def weighted(self) -> "WeightedOperand":
        """The same data with a weight for each entry, which a loss can then change. Sparse data becomes dense."""
        raise NotImplementedError(f"the entries of a {type(self).__name__} cannot be read one by one")

    def batches(self) -> Iterator[Batch]:
        """The entries that this process stores. With `has_unlisted_zeros`, those are only the non-zeros."""
        return self.weighted().batches()

    def weight_sums(self, factors: Factors, mode: int) -> Array:
        """The MTTKRP of the entries' weights with real factors. One row may stand for all, if they are the same."""
        raise self._lacks("losses for sparse data")

    @property
    def occupied(self) -> list[Array] | None:
        """Each mode's indices that have a stored entry, if the operand is a list that can be `closed_up`."""
        return None

    def closed_up(self) -> "Operand":
        """The tensor of only the `occupied` slices."""
        return self

    @functools.cached_property
    def epsilon(self) -> float:
        return float(np.finfo(self.dtype).eps)

    def relative(self, squared_distance: float) -> float:
        return math.sqrt(max(squared_distance, 0) / self.squared_norm) if self.squared_norm else 0.0

    def unscale(self, array: Array) -> Array:
        """Singular values, weights or a core of X, as those of the user's data."""
        return np.asarray(array / self.scale)


class CompleteOperand(Operand):
    """A tensor of which every entry is known. Only such a tensor has singular subspaces and projections."""

    shrinks_by_mode = True  # whether projecting a single mode gives something no larger than X

    @abstractmethod
    def subspace(
        self, mode: int, rank: int, tail: float | None = None, accuracy: Accuracy = "all"
    ) -> Subspace:
        """`rank` leading singular vectors of a mode, or fewer if they leave out a squared norm of at most `tail`."""

    def sketched(self, mode: int, rank: int, tail: float | None, sketching: Sketching) -> Sketched | None:
        """Nearly the vectors of `subspace`, from a sketch; or None where that method is the one to use."""
        return None

    def truncation_order(self, ranks: Sequence[int | None]) -> list[int]:
        """The order in which the sequential HOSVD should take the modes."""
        return list(range(len(self.shape)))

    @abstractmethod
    def project(self, factors: Bases) -> Array:
        """X times each factor's conjugate transpose, as a new array."""

    @abstractmethod
    def projected(self, factors: Bases) -> "CompleteOperand":
        """`project(factors)` as an operand, at the same scale."""

    @abstractmethod
    def mttkrp(self, factors: Factors, mode: int) -> Array:
        """The mode's unfolding times the conjugate Khatri-Rao product of the other factors, in their precision."""

    def times_core(self, core: Array, factors: Bases, mode: int) -> Array:
        """`project(factors)`, in which `mode` is whole, summed against `core` over all the other modes."""
        others = [other for other in range(core.ndim) if other != mode]
        return np.tensordot(self.project(factors), core, (others, others))

    @property
    def observed(self) -> int:
        return math.prod(self.shape)

    def zero_filled(self) -> "CompleteOperand":
        return self

    def normal_equations(
        self, factors: Factors, mode: int, rows: slice = ALL_ROWS, variances: Factors | None = None
    ) -> NormalEquations:
        gram = self._shared_gram(factors, mode)
        return NormalEquations(gram[None], self.mttkrp(self._precise_enough(factors, [gram]), mode)[rows])

    def weight_sums(self, factors: Factors, mode: int) -> Array:
        others = [other for other in range(len(factors)) if other != mode]
        sums: Array = np.prod([column_sums(in_double(factors[other])) for other in others], 0, keepdims=True)
        return sums

    def normal_equations_of_all(self, models: Sequence[Factors], mode: int) -> list[NormalEquations]:
        """Those of several models' factors, from one pass over X with all their columns side by side."""
        by_mode = enumerate(zip(*models, strict=True))
        wide = [
            self._wide.of_all(factors, functools.partial(np.hstack, factors), m) for m, factors in by_mode
        ]
        bounds = np.cumsum([0] + [factors[0].shape[1] for factors in models])
        gram, columns = self._shared_gram(wide, mode), [slice(*ends) for ends in itertools.pairwise(bounds)]
        grams = [gram[cut, cut].copy() for cut in columns]
        rhs = self.mttkrp(self._precise_enough(wide, grams), mode)
        return [NormalEquations(own[None], rhs[:, cut]) for own, cut in zip(grams, columns, strict=True)]

    def _shared_gram(self, factors: Factors, mode: int) -> Array:
        others = (other for other in range(len(factors)) if other != mode)
        grams = [
            self._grams.derived(factors, other, functools.partial(self._gram, other)) for other in others
        ]
        return np.asarray(functools.reduce(np.multiply, grams))

    def _gram(self, mode: int, factor: Array) -> Array:
        return row_gram(factor.T)

    def in_needed_precision(self, factors: Factors, mode: int) -> Factors:
        """The factors, in double precision if single would lose too many digits of the solution for `mode`."""
        is_double = self.epsilon < 1e-10
        return factors if is_double else self._precise_enough(factors, [self._shared_gram(factors, mode)])

    def _precise_enough(self, factors: Factors, grams: list[Array]) -> Sequence[Array]:
        if self.epsilon < 1e-10 or max(map(normal.condition, grams)) <= SINGLE_PRECISION_CONDITION:
            return factors
        return [self._doubles.derived(factors, each, in_double) for each in range(len(factors))]

    def tucker_equations(
        self, core: Array, bases: Bases, mode: int, rows: slice = ALL_ROWS
    ) -> NormalEquations:
        grams = [None if basis is None else row_gram(basis.T).T for basis in bases]
        gram = unfold(expand(in_double(core), grams), mode) @ unfold(core, mode).T.conj()
        return NormalEquations(gram[None], self.times_core(core.conj(), bases, mode)[rows])

    @functools.cached_property
    def _grams(self) -> FactorCache[Array]:
        return FactorCache()

    @functools.cached_property
    def _wide(self) -> FactorCache[Array]:
        return FactorCache()

    @functools.cached_property
    def _doubles(self) -> FactorCache[Array]:
        return FactorCache()

    @property
    def smallest_error(self) -> float:
        """The least `max_error` that can be promised."""
        return 1e-5 if np.finfo(self.dtype).bits == 32 else 1e-13


class UnfoldableOperand(CompleteOperand):
    """A dense tensor, whose singular subspaces are those of its unfoldings as matrices."""

    @abstractmethod
    def _unfolding(self, mode: int) -> Matrix: ...

    def subspace(
        self, mode: int, rank: int, tail: float | None = None, accuracy: Accuracy = "all"
    ) -> Subspace:
        squared_norm = 0.0 if tail is None else self.squared_norm
        return singular_subspace(self._unfolding(mode), rank, tail, squared_norm, accuracy=accuracy)

    def sketched(self, mode: int, rank: int, tail: float | None, sketching: Sketching) -> Sketched | None:
        return sketched_subspace(self._unfolding(mode), rank, tail, lambda: self.squared_norm, sketching)
