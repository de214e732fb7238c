"""The operand for a dense array in memory with gaps or weights.

Entry (r, s) of all rows' Gram matrices is an MTTKRP of the weights with the products of the factors' columns r and s,
so the dense kernels make them too.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from hosvd._arrays.entries import observed_places
from hosvd._arrays.regions import Region, whole
from hosvd._arrays.tiles import entries_of_blocks
from hosvd._core import pairs, product
from hosvd._core.tuning import CACHED_ENTRIES, FEWEST_GAPS, GAP_WORK, LISTED_GAPS, PAIR_ENTRIES, PASS_WORK
from hosvd._linalg.blocks import blocks
from hosvd._linalg.deferred import computed, deferred
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import expand, in_double, memory_order, sum_of_squares
from hosvd._linalg.unfolding import Unfolding
from hosvd._operands.base import ALL_ROWS, Factors, Operand
from hosvd._operands.batches import BlockBatch, Change
from hosvd._operands.cache import FactorCache
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import LowRank, rows_of
from hosvd._operands.observed.base import WeightedOperand
from hosvd._operands.observed.listed import ListedOperand
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Bases

# Below this fraction of observed entries, listing them is faster than dense products, and takes less memory.
LISTED_FRACTION = 0.15
# From this fraction on, a sweep on filled data gains at least half as much as an exact one, if the gaps are scattered.
FILLED_FRACTION = 0.5


class MaskedOperand(WeightedOperand):
    def __init__(self, values: Array, weights: Array, scale: float, observed: int | None = None) -> None:
        """`values` are zero in the gaps, and not yet scaled. `weights` are boolean, or of the values' precision."""
        self.values, self.weights, self.scale = values, weights, scale
        self.shape, self.dtype, self.stored = values.shape, values.dtype, values.size
        self.has_weights, self._observed = weights.dtype != bool, observed
        self._axes = memory_order(values)
        self._back = np.argsort(self._axes).tolist()
        self._columns: FactorCache[Array] = FactorCache()

    def _entrywise(self, formula: Callable[..., Array], *arrays: Array, out: Array | None = None) -> Array:
        """A formula of arrays with the data's axes, computed in the order of its memory."""
        out = np.empty_like(self.values) if out is None else out
        computed(
            formula(*(deferred(each.transpose(self._axes)) for each in arrays)), out.transpose(self._axes)
        )
        return out

    @functools.cached_property
    def _weighted_values(self) -> DenseOperand:
        values = self._entrywise(np.multiply, self.values, self.weights) if self.has_weights else self.values
        return DenseOperand(values, self.scale)

    @functools.cached_property
    def squared_norm(self) -> float:
        if not self.has_weights:
            return sum_of_squares(self.values, self.scale)
        if self.dtype.kind == "c":  # Only real arithmetic is deferred, and needs no temporary arrays.
            return sum(batch.squared_error(0.0) for batch in self.batches())
        return BlockBatch(self.values, self.weights, whole(self.shape), scale=self.scale).squared_error(0.0)

    @property
    def observed(self) -> int:
        if self._observed is None:
            self._observed = int(np.count_nonzero(self.weights))
        return self._observed

    @functools.cached_property
    def _weight_tensor(self) -> DenseOperand:
        is_ready = self.weights.dtype == self.dtype
        return DenseOperand(self.weights if is_ready else self._entrywise(lambda same: same, self.weights))

    def weight_sums(self, factors: Factors, mode: int) -> Array:
        alike = [factor.astype(np.result_type(factor, self.dtype), copy=False) for factor in factors]
        return self._weight_mttkrp(alike, mode).real

    def slice_weights(self, mode: int) -> Array:
        if self._has_few_gaps(PASS_WORK):
            return self.stored / self.shape[mode] - self._listed_gaps.slice_weights(mode)
        if not self.has_weights:  # A mask need not be converted for this.
            return super().slice_weights(mode)
        return self.weight_sums(self._ones, mode)[:, 0].astype(float)

    @functools.cached_property
    def _ones(self) -> list[Array]:
        return [np.ones((size, 1), self.dtype) for size in self.shape]

    def _weight_mttkrp(self, factors: Factors, mode: int) -> Array:
        return self._weight_tensor.mttkrp(factors, mode)

    def _drawn(self, count: int) -> WeightedOperand | None:
        """Only a sample that makes a sweep several times cheaper is worth its poorer start."""
        is_small = 4 * count <= LISTED_FRACTION * self.stored
        return sample_of_blocks(self, [(whole(self.shape), self)], count) if is_small else None

    def _rows_only(self, mode: int, rows: slice) -> "MaskedOperand":
        region = (slice(None),) * mode + (rows,)
        return MaskedOperand(self.values[region], self.weights[region], self.scale)

    def normal_equations(
        self, factors: Factors, mode: int, rows: slice = ALL_ROWS, variances: Factors | None = None
    ) -> NormalEquations:
        if len(range(self.shape[mode])[rows]) < self.shape[mode]:
            region = [rows if other == mode else ALL_ROWS for other in range(len(factors))]
            factors, variances = rows_of(factors, region), variances and rows_of(variances, region)
            return self._rows_only(mode, rows).normal_equations(factors, mode, ALL_ROWS, variances)
        order, rank = len(factors), factors[0].shape[1]
        is_cheap = variances is None and self._has_few_gaps(min(_pair_work(rank), LISTED_GAPS * GAP_WORK))
        # The equations of a slice that is mostly gaps would be lost in the rounding of the difference.
        if is_cheap and self.slice_weights(mode).min() * self.shape[mode] >= FILLED_FRACTION * self.stored:
            return self._less_gaps(lambda operand: operand.normal_equations(factors, mode))
        factors = self._weighted_values.in_needed_precision(factors, mode)
        width = rank * (rank + 1) // 2 + (0 if variances is None else order * rank)
        # The MTTKRP's work arrays have `height` rows of `width` numbers. If that is too much memory, the columns
        # are summed `step` at a time.
        height = max(self.shape) + self.stored // max(self.shape)
        step, threads = max(8, max(PAIR_ENTRIES, self.stored // 2) // height), thread_count()

        def columns(other: int, first: int) -> Array:
            factor, spread = factors[other], variances[other] if variances else None

            def compute() -> Array:
                own = in_double(factor), None if spread is None else in_double(spread)
                found = pairs.columns(*own, other, first, min(first + step, width), threads)
                return found.astype(factor.dtype, copy=False)

            # The cache returns the same array for an unchanged factor, so the MTTKRP can reuse its contractions.
            sources = [factor] if spread is None else [factor, spread]
            return self._columns.of_all(sources, compute, other) if width <= step else compute()

        runs = [
            self._weight_mttkrp([columns(other, first) for other in range(order)], mode)
            for first in range(0, width, step)
        ]
        grams, variance = pairs.unpacked(
            in_double(np.hstack(runs) if runs[1:] else runs[0]), rank, mode, threads
        )
        return NormalEquations(grams, self._weighted_values.mttkrp(factors, mode), variance)

    def tucker_equations(
        self, core: Array, bases: Bases, mode: int, rows: slice = ALL_ROWS
    ) -> NormalEquations:
        if len(range(self.shape[mode])[rows]) < self.shape[mode]:
            return self._rows_only(mode, rows).tucker_equations(core, bases, mode)
        if self._has_few_gaps(_pair_work(core.shape[mode])):
            return self._less_gaps(lambda operand: operand.tucker_equations(core, bases, mode))
        rhs = self._weighted_values.times_core(core.conj(), bases, mode)
        return NormalEquations(_weighted_grams(self._weight_tensor.array, core, bases, mode), rhs)

    def _has_few_gaps(self, entry_work: float, gap_work: float = 0) -> bool:
        """Whether taking the gaps out of complete data is cheaper than so many multiplications for each entry."""
        gaps = max(self.stored - self.observed, FEWEST_GAPS)
        return not self.has_weights and gaps * (GAP_WORK + gap_work) < self.stored * entry_work

    def _less_gaps(self, equations_of: Callable[[Operand], NormalEquations]) -> NormalEquations:
        whole, grams = equations_of(self._weighted_values), equations_of(self._listed_gaps).grams
        computed(whole.grams - deferred(grams), grams)
        # Where a slice's gaps take all of a diagonal entry, rounding must not leave it negative.
        diagonals = grams.reshape(len(grams), -1)[:, :: grams.shape[1] + 1]
        diagonals[:] = np.maximum(diagonals.real, np.finfo(float).eps * whole.curvature())
        return NormalEquations(grams, whole.rhs)

    @functools.cached_property
    def _listed_gaps(self) -> ListedOperand:
        points = [self._gaps[axis] for axis in self._back]
        return ListedOperand.of(points, np.zeros(len(points[0])), None, self.shape, self.dtype, 1.0)

    def residual(self, model: LowRank | None = None) -> DenseOperand:
        if model is None:
            return self._weighted_values
        dense = model.transposed(self._axes).dense().astype(self.dtype, copy=False).transpose(self._back)
        arrays = self.values, dense, self.weights
        return DenseOperand(self._entrywise(lambda x, m, w: (x * self.scale - m) * w, *arrays, out=dense))

    def projected_residual(self, model: LowRank, bases: Bases) -> Array:
        ranks = [
            size if basis is None else basis.shape[1] for size, basis in zip(self.shape, bases, strict=True)
        ]
        if not self._has_few_gaps(2 * PASS_WORK, 2 * math.prod(ranks) / max(ranks)):
            return super().projected_residual(model, bases)
        whole = self._weighted_values.project(bases) - model.projected(bases)
        return np.asarray(whole - self._listed_gaps.projected_residual(model, bases), self.dtype)

    @property
    def can_be_filled(self) -> bool:
        return not self.has_weights and FILLED_FRACTION * self.stored <= self.observed

    def filled(self, model: LowRank) -> DenseOperand:
        array, model = self._scaled_copy, model.transposed(self._axes)
        if self.stored - self.observed > LISTED_GAPS * self.stored:
            rows, left, right = model.halves()
            left, right = (half.astype(self.dtype, copy=False) for half in (left, right))
            squares = product.fill_gaps(array, rows, self._seen, left, right, thread_count())
        elif self.stored > self.observed:
            array[self._gaps] = predicted = model.at(self._gaps)
            squares = sum_of_squares(predicted)
        else:
            return self._weighted_values
        return DenseOperand(array.transpose(self._back), 1.0, self.squared_norm + squares)

    @functools.cached_property
    def _scaled_copy(self) -> Array:
        """This, `_seen` and `_gaps` have their axes in the order of the data's memory."""
        return np.ascontiguousarray(deferred(self.values.transpose(self._axes)) * self.scale)

    @functools.cached_property
    def _seen(self) -> Array:
        return np.ascontiguousarray(self.weights.transpose(self._axes))

    @functools.cached_property
    def _gaps(self) -> tuple[Array, ...]:
        return np.unravel_index(np.flatnonzero(~self._seen), self._seen.shape)

    def batches(self) -> Iterator[BlockBatch]:
        for cuts in blocks(self.values.transpose(self._axes).shape, self._batch_entries):
            block = tuple(cuts[place] for place in self._back)
            yield BlockBatch(self.values[block], self.weights[block], block, scale=self.scale)

    def changed(self, change: Change) -> "MaskedOperand":
        arrays, dtypes = [self.values, self.weights], (self.dtype, self.values.real.dtype)
        fresh = functools.cache(lambda part: np.empty_like(self.values, dtypes[part]))
        for batch in self.batches():
            room = functools.cache(functools.partial(lambda region, part: fresh(part)[region], batch.region))
            for part, new in enumerate(change(replace(batch, room=room))):
                if new is not (batch.stored, batch.weights)[part]:
                    arrays[part] = fresh(part)
                    if new is not room(part):
                        self._entrywise(lambda same: same, new, out=room(part))
        return MaskedOperand(arrays[0], arrays[1], self.scale)

    def cp_distance(self, weights: Array, factors: Factors) -> float:
        if not self.has_weights:
            return self._weighted_values.cp_distance(weights, factors, self.weights)
        return super().cp_distance(weights, factors)

    def tucker_distance(self, core: Array, factors: Bases) -> float:
        if not self.has_weights:
            return self._weighted_values.tucker_distance(core, factors, self.weights)
        return super().tucker_distance(core, factors)


def _pair_work(rank: int) -> float:
    """The multiplications that an entry costs in the dense route to its row's Gram matrix."""
    return (rank + 4) ** 2 / 2


def _weighted_grams(weights: Array, core: Array, bases: Bases, mode: int) -> Array:
    """For each slice along a mode, the weighted sums of the products of all pairs of the design's columns.

    Each column is paired with itself and the half that follows it, going round, so that the products are one formula.
    """
    rank, shifts = core.shape[mode], core.shape[mode] // 2 + 1
    design = expand(core.take(range(rank + shifts - 1), mode, mode="wrap"), bases)
    design, weights = np.moveaxis(design, mode, 0), np.moveaxis(weights, mode, 0)
    following = np.moveaxis(np.lib.stride_tricks.sliding_window_view(design, rank, 0), -1, 1)
    sums = np.zeros((len(weights), shifts * rank), np.result_type(design, float))
    for block in blocks(design.shape[1:], max(64, 2 * CACHED_ENTRIES * thread_count() // (shifts * rank))):
        products = computed(deferred(following[:, :, *block]) * design[:rank, *block].conj())
        sums += Unfolding(weights[:, *block], 1).times(products.reshape(shifts * rank, -1).T)
    first, grams = np.arange(rank), np.empty((len(weights), rank, rank), sums.dtype)
    second, sums = (first + first[:shifts, None]) % rank, sums.reshape(-1, shifts, rank)
    grams[:, first, second], grams[:, second, first] = sums.conj(), sums
    return grams


def sample_of_blocks(
    operand: WeightedOperand, parts: Iterable[tuple[Region, MaskedOperand]], count: int
) -> ListedOperand:
    """Just over `count` of an operand's observed entries, drawn in one pass over its `parts`."""
    # Tries that fall into gaps are lost, so they aim four standard deviations too high.
    rng, share = np.random.default_rng(0), (count + 4 * math.sqrt(count)) / operand.observed

    def drawn(weights: Array) -> Array:
        return observed_places(weights, math.ceil(share * weights.size), rng)

    entries = entries_of_blocks(((region, (part.values, part.weights)) for region, part in parts), drawn)
    return ListedOperand.of(*entries, operand.shape, operand.dtype, operand.scale)
