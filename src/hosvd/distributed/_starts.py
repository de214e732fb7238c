"""Starts for a CP fit that leave every block where it is.

`CPD` searches the core of a truncated HOSVD, whose Gram matrices need whole fibres, and so would move any block that
is cut along their mode. Here the bases come from MTTKRPs alone, which are sums over blocks with a row for each index
and a column for each component:

1. An MTTKRP with random factors is a sketch of the mode's unfolding. With a few more columns than the tensor has
   components, it spans the mode's subspace up to the noise.
2. An MTTKRP with the other modes' new factors is a power step, which removes most of that noise. These steps are just
   ALS with spare components. Its subspaces settle in a few sweeps, long before its components do.
3. One more sum over blocks projects the tensor on those subspaces.
"""

import math

import numpy as np

from hosvd._cp.constraints import Pair
from hosvd._cp.core_search import MARGIN
from hosvd._cp.driver import Entrants
from hosvd._cp.starts import Starts
from hosvd._linalg.bases import random_normal
from hosvd._linalg.products import adjoint_matmul, in_double, matmul, row_gram, sum_of_squares
from hosvd._linalg.svd import thin_svd
from hosvd._objectives.components import Components, own_parts, with_unit_columns
from hosvd._objectives.loss import Fit
from hosvd._objectives.squares import SquaredError
from hosvd._objectives.updates import Update
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.convergence import Iterate, Note
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.typing import Array
from hosvd._tucker.projections import Projection, classical_hosvd
from hosvd._tucker.ranks import largest_ranks

# The constants below are round numbers. The sweeps on the data that follow a start correct what it leaves.

SPARE = 3  # the components beyond the rank, as in the core that `CPD` searches
# The subspaces have settled once a sweep moves no more than this fraction of the squared error out of them.
SETTLED = 0.02
MOST_SWEEPS = 12
# The spare vectors enter the core only if they make it at most this many times larger, as they do not at a high order.
WIDER_CORE = 4


def dominant_bases(operand: CompleteOperand, ranks: list[int], components: int) -> list[Array]:
    """Orthonormal bases of these `ranks`, near each mode's leading subspace, from ALS with so many `components`."""
    rng, order = np.random.default_rng(0), len(operand.shape)
    loss = SquaredError(operand, dict.fromkeys(range(order), Update()))
    random = [random_normal(rng, (size, components), operand.dtype) for size in operand.shape]
    now: Fit = Iterate(with_unit_columns(random, operand.dtype), 1.0, math.inf)
    bases: list[Array] = []
    for _ in range(MOST_SWEEPS):
        now = loss.sweep(now)
        unfoldings, before = _narrow_unfoldings(now.state.weights, operand.gathered(now.state.factors)), bases
        bases = [thin_svd(matrix).u for matrix in unfoldings]
        if before:
            moved = max(
                sum_of_squares(matrix - matmul(basis, adjoint_matmul(basis, matrix)))
                for matrix, basis in zip(unfoldings, before, strict=True)
            )
            if operand.agreed(moved <= (SETTLED * now.error**2 + operand.epsilon) * operand.squared_norm):
                break
    return operand.agreed(
        [
            np.ascontiguousarray(basis[:, :rank], operand.dtype)
            for basis, rank in zip(bases, ranks, strict=True)
        ]
    )


def _narrow_unfoldings(weights: Array, factors: list[Array]) -> list[Array]:
    """For each mode, a matrix of `rank` columns with the left singular vectors and values of the model's unfolding."""
    grams, matrices = [row_gram(factor.T) for factor in factors], []
    for mode, factor in enumerate(factors):
        squares, vectors = np.linalg.eigh(math.prod(grams[:mode] + grams[mode + 1 :]))
        root = weights[:, None] * vectors * np.sqrt(np.maximum(squares, 0))
        matrices.append(matmul(in_double(factor), root))
    return matrices


def compress_in_place(operand: Operand, ranks: list[int], rank: int) -> tuple[Projection, float]:
    """Like `hosvd._cp.compression.compress`. Each spectrum ends in an estimate of the first value that is cut off."""
    assert isinstance(operand, CompleteOperand)
    limits = largest_ranks(operand.shape)
    widths = [min(rank + SPARE, limit) for limit in limits]
    if math.prod(widths) > WIDER_CORE * math.prod(ranks):
        widths = ranks
    outer = dominant_bases(operand, widths, rank + SPARE)
    with progress_scope(False):
        core, inner, spectra = classical_hosvd(DenseOperand(operand.project(outer)), ranks)
    left_out = max(0, operand.squared_norm - sum_of_squares(core))
    for mode, (values, kept, limit) in enumerate(zip(spectra, ranks, limits, strict=True)):
        # The spare vectors show how large a value may lie outside. So does what is left out, if it is spread evenly.
        spare = values[min(kept, len(values) - 1)] if len(values) > rank else math.sqrt(left_out)
        spectra[mode] = np.append(
            values[:kept], max(spare, math.sqrt(left_out / limit)) if kept < limit else 0
        )
    bases: list[Array | None] = [matmul(a, np.asarray(b)) for a, b in zip(outer, inner, strict=True)]
    return Projection(core, bases, spectra), left_out


class InPlaceStarts(Starts):
    """The starts of `CPD`, from sums over blocks alone. Processes that run in step all get those of process 0."""

    _outside = math.inf  # the size of the largest component that the latest core may have left out

    def _compress(
        self, operand: Operand, ranks: list[int], rank: int, note: Note
    ) -> tuple[Projection, float]:
        projection, left_out = compress_in_place(operand, ranks, rank)
        self._outside = max(values[-1] for values in projection.spectra)
        return projection, left_out

    def _search_core(self, first: Components | None, count: int | None) -> tuple[list[Components], bool]:
        """These bases may catch only part of a weak component, which then looks too small to rule out others.

        A sweep on the data gives it its true size, for far fewer messages than further starts would take.
        """
        minima, conclusive = super()._search_core(first, count)
        if self.operand.agreed(bool(minima) and not conclusive) and self._same_problem and not count:
            loss = SquaredError(self.operand, self.constraints.updates)
            swept = loss.sweep(Iterate(self.operand.agreed(minima[0]), 1.0, math.inf)).state
            minima[0] = swept._replace(factors=self.operand.gathered(swept.factors))
            conclusive = self.operand.agreed(
                MARGIN * self._outside <= own_parts(minima[0].factors, swept.weights).min()
            )
        return minima, conclusive

    def choose(self, init: str | Pair | None, count: int | None, *, search: bool) -> Entrants:
        entrants = super().choose(init, count, search=search)
        if not self._searched:
            return entrants
        # On unlike processors, rounding may have led the search of the core to other minima.
        starts, self.rng = self.operand.agreed((entrants.starts, self.rng))
        return entrants._replace(starts=starts)

    def _rescue(self, now: Fit) -> Components | None:
        state = now.state._replace(factors=self.operand.gathered(now.state.factors))
        return self.operand.agreed(super()._rescue(now._replace(state=state)))

    def _first(self, init: str | Pair | None) -> Components | None:
        """Only a user who asks for them gets the exact singular vectors, which move blocks."""
        return super().svd() if init == "svd" else super()._first(init)

    def svd(self) -> Components:
        start, ranks = (
            self.random(signed=True),
            [min(self.rank, n) for n in largest_ranks(self.operand.shape)],
        )
        bases = dominant_bases(self.operand.zero_filled(), ranks, self.rank + SPARE)
        for factor, basis in zip(start.factors, bases, strict=True):
            factor[:, : basis.shape[1]] = basis
        return start

    @property
    def _shares_passes(self) -> bool:
        return self._is_complete and self.operand.stored == self.operand.observed

    @property
    def _core_helps(self) -> bool:
        """With gaps, the core would take a Tucker fit to the observed entries."""
        return self._is_complete and super()._core_helps
