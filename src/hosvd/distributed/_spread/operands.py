"""The operands on which all processes run a CP fit in step, each on its own parts.

To update a factor, each process computes the normal equations of its parts, and sends each row's terms to the row's
owner, which solves them. With complete data, the owners send their rows back the same way, so a process has only the
rows that it needs. With gaps they gather all rows, from which each learns the priors of shrinkage.

Every method that is not said to be local is collective: all processes must call it together.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hosvd._core.tuning import ROW_GRAM_ENTRIES
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.subspace import Accuracy
from hosvd._linalg.triangle import Subspace
from hosvd._operands.base import ALL_ROWS, CompleteOperand, Factors, Operand
from hosvd._operands.batches import Batch, Change, moved_change
from hosvd._operands.cache import FactorCache
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import LowRank, rows_of
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.typing import Array, Bases
from hosvd.distributed._spread.collectives import OwnedRowCollectives, SpreadCollectives
from hosvd.distributed._spread.local import LocalOperands
from hosvd.distributed._spread.rows import RowOwners, RowTerms, common, terms_within
from hosvd.distributed._spread.whole import projection_term, run_on_whole


class SpreadOperand(Operand):
    """What complete data and data with gaps have in common. Its equations are those of this process's own rows."""

    is_spread = True

    def __init__(self, parts: LocalOperands) -> None:
        self.parts, self.comm = parts, parts.comm
        self.collectives = SpreadCollectives(parts.comm)
        self.shape, self.dtype, self.scale = parts.shape, parts.dtype, parts.scale
        self.own = parts.own
        self.regions = self.comm.all_gather([region for region, _ in self.own])
        self.owners = [
            RowOwners(self.comm, size, [[region[mode] for region in own] for own in self.regions])
            for mode, size in enumerate(self.shape)
        ]
        self.stored = self._total(lambda _, part: part.stored)
        self._squared_norm = parts.known_squares or self._total(lambda _, part: part.squared_norm)
        self._work: dict[int, float] = {}
        self._views: FactorCache[list[Array]] = FactorCache()

    def _total(self, term: Callable[[Any, Any], Any]) -> Any:
        """The sum of `term(region, operand)` over the parts of all processes."""
        return self.comm.all_reduce(sum(term(*part) for part in self.own))

    def _of_parts(self, factors: Factors, cache: FactorCache[list[Array]] | None = None) -> list[list[Array]]:
        """Each part's rows of the factors. An unchanged factor gives the same views, so the parts' caches know them."""

        def cut(mode: int, factor: Array) -> list[Array]:
            return [factor[region[mode]] for region, _ in self.own]

        cache = cache or self._views
        views = [cache.derived(factors, mode, functools.partial(cut, mode)) for mode in range(len(factors))]
        return [list(own) for own in zip(*views, strict=True)]

    @property
    def squared_norm(self) -> float:
        return float(self._squared_norm)

    def sweep_work(self, rank: int) -> float:
        if rank not in self._work:
            self._work[rank] = self._total(lambda _, part: part.sweep_work(rank))
        return self._work[rank]

    def cp_distance(self, weights: Array, factors: Factors) -> float:
        return float(self._total(lambda region, part: part.cp_distance(weights, rows_of(factors, region))))

    # No Tucker model is fitted in step. `WeightedOperand` would give only this process's term, where this refuses.
    tucker_distance = Operand.tucker_distance

    def batches(self) -> Iterator[Batch]:
        """Local: those of this process."""
        return (batch.moved(region) for region, part in self.own for batch in part.batches())

    def _mapped(self, change: Callable[[Any, Any], Operand], **changes: Any) -> LocalOperands:
        own = [(region, change(region, part)) for region, part in self.own]
        return self.parts._replace(own=own, known_squares=None, **changes)


class SpreadComplete(SpreadOperand, CompleteOperand):
    """A dense or sparse tensor. All rows share one Gram matrix, to which each process adds its own rows."""

    def __init__(self, parts: LocalOperands) -> None:
        super().__init__(parts)
        if self.comm.size > 1:
            self.collectives = OwnedRowCollectives(self.comm, self.owners, self.dtype)
        self.has_unlisted_zeros = parts.are_listed

    def weighted(self) -> "SpreadWeighted":
        return SpreadWeighted(self._mapped(lambda _, part: part.weighted(), have_gaps=True, are_listed=False))

    def _gram(self, mode: int, factor: Array) -> Array:
        """It is Hermitian, so only one triangle travels."""
        gram = super()._gram(mode, factor[self.owners[mode].own])
        lower = np.tri(len(gram), dtype=bool)
        gram[lower] = total = self.comm.all_reduce(gram[lower])
        gram.T[lower] = total.conj()
        return gram

    def row_blocks(self, mode: int, rank: int) -> list[slice]:
        return [self.owners[mode].own]

    def normal_equations(
        self, factors: Factors, mode: int, rows: slice = ALL_ROWS, variances: Factors | None = None
    ) -> NormalEquations:
        return super().normal_equations(factors, mode)

    def mttkrp(self, factors: Factors, mode: int) -> Array:
        """Only this process's own rows of it."""
        products = [
            (region[mode], [part.mttkrp(own, mode)], part.occupied[mode] if self.parts.are_listed else None)
            for (region, part), own in zip(self.own, self._of_parts(factors), strict=True)
        ]

        def terms_for(block: slice) -> list[RowTerms]:
            return [terms for product in products for terms in terms_within(block, *product)]

        owners = self.owners[mode]
        return owners.summed(owners.own, owners.length, terms_for, [factors[mode - 1]])[0]

    def project(self, factors: Bases) -> Array:
        total: Array = self.comm.all_reduce(projection_term(self.parts, factors, self.dtype))
        return total

    def projected(self, factors: Bases) -> DenseOperand:
        return DenseOperand(self.project(factors))

    def subspace(
        self, mode: int, rank: int, tail: float | None = None, accuracy: Accuracy = "all"
    ) -> Subspace:
        """The exact one, for which entries move if the mode is cut."""
        return run_on_whole(self.parts, lambda whole: whole.subspace(mode, rank, tail, accuracy))


class SpreadWeighted(SpreadOperand, WeightedOperand):
    """A tensor with gaps or weights. Each row has a Gram matrix of its own, which travels with its right-hand side."""

    def __init__(self, parts: LocalOperands) -> None:
        super().__init__(parts)
        self._observed: int = self._total(lambda _, part: part.observed)
        self._slice_weights, self._occupied = [], []
        for mode, size in enumerate(self.shape):
            total = np.zeros(size)
            sums = [part.slice_weights(mode) for _, part in self.own]
            for (region, _), own in zip(self.own, sums, strict=True):
                total[region[mode]] += own
            self._slice_weights.append(self.comm.all_reduce(total))
            self._occupied.append([np.flatnonzero(own) for own in sums])
        self._variance_views: FactorCache[list[Array]] = FactorCache()

    @property
    def observed(self) -> int:
        return self._observed

    def slice_weights(self, mode: int) -> Array:
        weights: Array = self._slice_weights[mode]
        return weights

    def weight_sums(self, factors: Factors, mode: int) -> Array:
        sums = np.zeros(factors[mode].shape)
        for (region, part), own in zip(self.own, self._of_parts(factors), strict=True):
            sums[region[mode]] += part.weight_sums(own, mode)
        return self.collectives.total(sums)

    def _step(self, mode: int, rank: int) -> int:
        """The rows that an owner solves at a time. A process may hold terms for the blocks of all owners at once."""
        return min(
            self.owners[mode].length, max(1, ROW_GRAM_ENTRIES // (rank**2 * math.isqrt(self.comm.size)))
        )

    def row_blocks(self, mode: int, rank: int) -> list[slice]:
        return self.owners[mode].own_blocks(self._step(mode, rank))

    def normal_equations(
        self, factors: Factors, mode: int, rows: slice = ALL_ROWS, variances: Factors | None = None
    ) -> NormalEquations:
        """`rows` must be one of the `row_blocks`."""
        own, rank, uncertain = self._of_parts(factors), factors[0].shape[1], bool(variances)
        spreads = variances and self._of_parts(variances, self._variance_views)
        owners, step = self.owners[mode], self._step(mode, rank)

        @functools.cache
        def arrays_of(place: int, start: int, stop: int) -> list[Array]:
            part = self.own[place][1]
            spread = spreads[place] if spreads else None
            found = part.normal_equations(own[place], mode, slice(start, stop), spread)
            return [found.grams, found.rhs, *([found.variance] if uncertain else [])]

        def terms_for(block: slice) -> list[RowTerms]:
            terms = []
            for place, ((region, _), occupied) in enumerate(zip(self.own, self._occupied[mode], strict=True)):
                if len(occupied) and (shared := common(block, region[mode])):
                    # With one turn, one call serves all owners, and lets the part reuse its contractions.
                    cut = region[mode] if step == owners.length else shared
                    corner = region[mode].start
                    arrays = arrays_of(place, cut.start - corner, cut.stop - corner)
                    terms += terms_within(block, cut, arrays, occupied - (cut.start - corner))
            return terms

        double = np.result_type(self.dtype, float)
        # The solver reads the precision of the sums from the type of the right-hand side.
        like = [
            np.empty((0, rank, rank), double),
            np.empty((0, rank), double if self.parts.are_listed else self.dtype),
        ]
        return NormalEquations(
            *owners.summed(rows, step, terms_for, [*like, np.empty((0, rank))][: 2 + uncertain])
        )

    def residual(self, model: LowRank | None = None) -> SpreadComplete:
        return SpreadComplete(
            self._mapped(lambda region, part: part.residual(model and model.part(region)), have_gaps=False)
        )

    def changed(self, change: Change) -> "SpreadWeighted":
        return SpreadWeighted(self._mapped(lambda region, part: part.changed(moved_change(change, region))))

    def _drawn(self, count: int) -> WeightedOperand | None:
        share = count / self.observed
        sample = SpreadWeighted(
            self._mapped(lambda _, part: part.sample(max(1, math.ceil(share * part.observed))))
        )
        return sample if sample.observed < self.observed else None
