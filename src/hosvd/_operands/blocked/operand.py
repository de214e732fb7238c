"""The operand for a tensor that is never in one piece: on disk, or spread over processes.

All that a decomposition asks of its data is a sum over blocks. A store runs one such sum, a `Pass`.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from hosvd._arrays.regions import Region, other_modes
from hosvd._core.tuning import STORE_READ_COST
from hosvd._linalg.products import in_double, matmul, memory_order
from hosvd._linalg.unfolding import ColumnHash, Unfolding
from hosvd._operands.base import CompleteOperand, UnfoldableOperand
from hosvd._operands.blocked.stores import Pass, Store, projected_region
from hosvd._operands.blocked.streamed import StreamedStore
from hosvd._operands.dense.dimension_tree import DimensionTree, modes_to_contract
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import TuckerValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, Bases, DType, Shape

ModeGroup: TypeAlias = tuple[int, ...]

# A Gram matrix takes one pass over the data where a Krylov method takes dozens, so it is used for longer modes than
# in memory: up to this order, provided that the tensor has TRIANGLE_SHARE times the Gram matrix's entries, which
# keeps the memory a small fraction of the data. Both are round numbers.
LARGEST_TRIANGLE = 1500
TRIANGLE_SHARE = 64


class BlockedOperand(UnfoldableOperand):
    """X is the store's tensor times `scale`, projected on `bases` as each block is read."""

    read_cost: float = STORE_READ_COST  # of one entry of the store, counted in multiplications

    def __init__(
        self, store: Store, scale: float, bases: Bases | None = None, *, squared_norm: float | None = None
    ) -> None:
        self.store, self.scale, self.dtype, self.stored = store, scale, store.dtype, math.prod(store.shape)
        self.bases = bases or [None] * len(store.shape)
        self.shape = projected_shape(store.shape, self.bases)
        self._squared_norm = squared_norm

    def job(
        self,
        title: str,
        term: Callable[..., tuple[Any, Any]],
        *arguments: Any,
        shape: Shape = (),
        dtype: DType | None = None,
        spanned: Collection[int] = (),
        summed: Collection[int] = (),
    ) -> Pass:
        spanned = {*spanned, *_projected_modes(self.bases)}
        dtype = dtype or (self.dtype if shape else np.dtype(float))
        return Pass(title, term, arguments, shape, dtype, spanned, summed, self.scale, self.bases)

    def sum(self, title: str, term: Callable[..., tuple[Any, Any]], *arguments: Any, **layout: Any) -> Array:
        return self.total(self.job(title, term, *arguments, **layout))

    def total(self, job: Pass) -> Array:
        return self.store.total(job)

    def weighted(self) -> WeightedOperand:
        from hosvd._operands.observed.streamed import StreamedMaskedOperand  # which is built on this class

        assert isinstance(self.store, StreamedStore)
        return StreamedMaskedOperand(self.store.tile, self.scale, self.stored)

    @property
    def squared_norm(self) -> float:
        if self._squared_norm is None:
            self._squared_norm = float(self.sum("norm", _squared_norm))
        return self._squared_norm

    def _unfolding(self, mode: int) -> "BlockedUnfolding":
        return BlockedUnfolding(self, (mode,), other_modes(len(self.shape), mode))

    def has_costly_gram(self, mode: int) -> bool:
        """Whether a mode's Gram matrix needs blocks that cut across the way in which the data is stored."""
        tall = self.shape[mode] ** 2 > math.prod(self.shape)
        return not self.store.spans_freely(other_modes(len(self.shape), mode) if tall else [mode])

    def project(self, factors: Bases) -> Array:
        shape = projected_shape(self.shape, factors)
        check_fits("the projected tensor", shape, self.dtype, "choose a smaller rank")
        unprojected, bases = BlockedOperand(self.store, self.scale), composed(self.bases, factors)
        return unprojected.sum("projecting", _projection, bases, shape=shape, summed=_projected_modes(bases))

    def projected(self, factors: Bases) -> CompleteOperand:
        """The projection is held in memory if it is no larger than the blocks that streaming it would read.

        Those blocks must hold every projected mode whole.
        """
        bases = composed(self.bases, factors)
        spanned = math.prod(len(basis) for basis in bases if basis is not None)
        longest = max(
            (size for size, basis in zip(self.shape, bases, strict=True) if basis is None), default=1
        )
        if math.prod(projected_shape(self.shape, factors)) <= max(2 * self.store.limit, spanned * longest):
            return DenseOperand(self.project(factors))
        return BlockedOperand(self.store, self.scale, bases)

    @functools.cached_property
    def _tree(self) -> DimensionTree:
        # The tree gets a copy of this operand, since a reference to `self` would make a cycle.
        return _BlockedTree(BlockedOperand(self.store, self.scale, self.bases))

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        rank = factors[mode - 1].shape[1]
        summed = math.prod(self.shape[other] for other in modes_to_contract(self.shape, mode, rank))
        if (summed + math.prod(self.shape) // summed) * rank <= 2 * self.store.limit:
            return self._tree.mttkrp(factors, mode)
        return self.sum(
            "MTTKRP", _mttkrp, factors, mode, shape=(self.shape[mode], rank), dtype=factors[0].dtype
        )

    def tucker_distance(self, core: Array, factors: Bases) -> float:
        return float(self.sum("error", _tucker_distance, core, factors))

    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        return float(self.sum("error", _cp_distance, weights, factors))


@dataclass(frozen=True)
class BlockedUnfolding:
    """The operand as a matrix, with these modes as rows and those as columns."""

    operand: BlockedOperand
    rows: ModeGroup
    columns: ModeGroup

    def _sizes(self, modes: ModeGroup) -> Shape:
        return tuple(self.operand.shape[mode] for mode in modes)

    @property
    def shape(self) -> tuple[int, int]:
        return math.prod(self._sizes(self.rows)), math.prod(self._sizes(self.columns))

    @property
    def dtype(self) -> DType:
        return self.operand.dtype

    @property
    def T(self) -> "BlockedUnfolding":
        return replace(self, rows=self.columns, columns=self.rows)

    @property
    def read_cost(self) -> float:
        """A pass reads the whole store, even if this is a projection of it."""
        return self.operand.read_cost * self.operand.stored / math.prod(self.shape)

    @property
    def largest_gram(self) -> int:
        return min(LARGEST_TRIANGLE, math.isqrt(self.operand.stored // TRIANGLE_SHARE))

    def times(self, b: Array) -> Array:
        right = b.reshape(*self._sizes(self.columns), b.shape[1])
        layout = {"shape": (*self._sizes(self.rows), b.shape[1]), "dtype": b.dtype, "summed": self.columns}
        total = self.operand.sum("product", _product, self.rows, self.columns, right, **layout)
        return total.reshape(self.shape[0], b.shape[1])

    def gram(self, basis: Array | None = None) -> Array:
        return self.operand.total(self.gram_pass(basis))

    def gram_pass(self, basis: Array | None = None) -> Pass:
        shape = (self.shape[0] if basis is None else basis.shape[1],) * 2
        dtype = np.result_type(self.dtype, float)
        check_fits("a Gram matrix", shape, dtype, "choose a smaller rank")
        return self.operand.job(
            "Gram matrix", _gram, self.rows, basis, shape=shape, dtype=dtype, spanned=self.rows
        )

    def gram_times(self, b: Array) -> Array:
        if not self.operand.store.spans_freely(self.rows):
            return in_double(self.times(self.T.times(b.conj()).conj()))
        dtype = np.result_type(self.dtype, float)
        return self.operand.sum(
            "power step", _gram_times, self.rows, b, shape=b.shape, dtype=dtype, spanned=self.rows
        )

    def count_sketch(self, choices: ColumnHash) -> Array:
        return self.operand.total(self.sketch_pass(choices)).reshape(-1, choices.buckets)

    def sketch_pass(self, choices: ColumnHash) -> Pass:
        shape = *self._sizes(self.rows), choices.buckets
        arguments = self.rows, self.columns, self._sizes(self.columns), choices
        return self.operand.job("sketch", _count_sketch, *arguments, shape=shape, summed=self.columns)


class _BlockedTree(DimensionTree):
    def __init__(self, operand: BlockedOperand) -> None:
        super().__init__(np.broadcast_to(0, operand.shape), operand.scale)  # it is asked only for its shape
        self.operand = operand

    def _times(self, kept: list[int], summed: list[int], right: Array) -> Array:
        return BlockedUnfolding(self.operand, tuple(kept), tuple(summed)).times(right)


def composed(outer: Bases, inner: Bases) -> list[Array | None]:
    """The bases of one projection that does the work of `outer` and then of `inner`."""
    return [a if b is None else b if a is None else matmul(a, b) for a, b in zip(outer, inner, strict=True)]


def _projected_modes(bases: Bases) -> list[int]:
    return [mode for mode, basis in enumerate(bases) if basis is not None]


def projected_shape(shape: Shape, bases: Bases) -> Shape:
    return tuple(size if basis is None else basis.shape[1] for size, basis in zip(shape, bases, strict=True))


def rows_of_bases(region: Region, factors: Bases) -> list[Any]:
    return [None if factor is None else factor[cut] for cut, factor in zip(region, factors, strict=True)]


def _squared_norm(region: Region, block: DenseOperand) -> tuple[Any, float]:
    return ..., block.squared_norm


def _projection(region: Region, block: DenseOperand, bases: Bases) -> tuple[Region, Array]:
    return projected_region(region, bases), block.project(rows_of_bases(region, bases))


def _mttkrp(region: Region, block: DenseOperand, factors: Sequence[Array], mode: int) -> tuple[slice, Array]:
    return region[mode], block.mttkrp(rows_of_bases(region, factors), mode)


def _tucker_distance(region: Region, block: DenseOperand, core: Array, bases: Bases) -> tuple[Any, float]:
    return ..., block.tucker_distance(*TuckerValues(core, bases).part(region))


def _cp_distance(region: Region, block: DenseOperand, weights: Array, factors: Bases) -> tuple[Any, float]:
    return ..., block.cp_distance(weights, rows_of_bases(region, factors))


def _product(
    region: Region, block: DenseOperand, rows: ModeGroup, columns: ModeGroup, right: Array
) -> tuple[Region, Array]:
    matrix = Unfolding(block.array.transpose(rows + columns), len(rows), block.scale)
    part = right[tuple(region[mode] for mode in columns)].reshape(matrix.shape[1], right.shape[-1])
    return tuple(region[mode] for mode in rows), matrix.times(part)


def _whole_columns(block: DenseOperand, rows: ModeGroup) -> Unfolding:
    columns = [axis for axis in memory_order(block.array) if axis not in rows]
    return Unfolding(block.array.transpose(*rows, *columns), len(rows), block.scale)


def _gram(region: Region, block: DenseOperand, rows: ModeGroup, basis: Array | None) -> tuple[Any, Array]:
    return ..., _whole_columns(block, rows).gram(basis)


def _gram_times(region: Region, block: DenseOperand, rows: ModeGroup, right: Array) -> tuple[Any, Array]:
    return ..., _whole_columns(block, rows).gram_times(right)


def _count_sketch(
    region: Region,
    block: DenseOperand,
    rows: ModeGroup,
    columns: ModeGroup,
    whole: Shape,
    choices: ColumnHash,
) -> tuple[Region, Array]:
    matrix = Unfolding(block.array.transpose(rows + columns), len(rows), block.scale)
    corner = [region[mode].start for mode in columns]
    return tuple(region[mode] for mode in rows), matrix.count_sketch(choices, whole, corner)
