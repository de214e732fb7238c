"""A complete tensor as one operand on process 0, for the HOSVD. The others serve it sums over their parts."""

from collections.abc import Callable

import numpy as np

from hosvd._arrays.entries import Entries
from hosvd._arrays.tiles import Tile
from hosvd._linalg.bases import random_normal
from hosvd._linalg.triangle import Subspace
from hosvd._model.empty_slices import spread_rows
from hosvd._operands.base import CompleteOperand
from hosvd._operands.blocked.operand import BlockedOperand, projected_shape, rows_of_bases
from hosvd._operands.blocked.stores import projected_region
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import TuckerValues
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._operands.sparse.tensor import REMEDY, SparseTensor
from hosvd._operands.sparse.unfolding import SparseUnfolding
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, Bases, DType, Shape
from hosvd.distributed._comm.communicator import Result
from hosvd.distributed._comm.pool import WorkerPool
from hosvd.distributed._sharding.distribution import Distribution
from hosvd.distributed._sharding.shard import ShardedStore
from hosvd.distributed._spread.fibres import Fibres
from hosvd.distributed._spread.local import LocalOperands

# In breaking a tie, a mode that is left whole is sketched by this many random vectors. Any choice among tied vectors
# is valid, so the sketch need only show which of them meet the other modes' bases at all.
TIE_SKETCH = 16


def run_on_whole(parts: LocalOperands, solve: Callable[[CompleteOperand], Result]) -> Result:
    """Run `solve` on process 0, and return its result on all, which must call this together."""
    comm, own = parts.comm, parts.own
    distribution = Distribution(comm.all_gather([region for region, _ in own]), parts.shape)
    if parts.are_listed:
        fibres = WorkerPool(comm, Fibres(parts, distribution))
        squares = comm.all_reduce(sum(part.squared_norm for _, part in own))
        return fibres.run_on_root(lambda: solve(WholeSparse(fibres, squares)))
    tiles = [Tile(part.array, region, region, parts.dtype) for region, part in own]
    store = ShardedStore(comm, distribution, tiles, parts.dtype)
    return store.pool.run_on_root(lambda: solve(BlockedOperand(store, parts.scale)))


def projection_term(parts: LocalOperands, bases: Bases, dtype: DType) -> Array:
    """This process's term of the tensor times each basis's conjugate transpose."""
    shape = projected_shape(parts.shape, bases)
    check_fits("the core", shape, dtype, REMEDY)
    total = np.zeros(shape, dtype)
    for region, part in parts.own:
        rows = rows_of_bases(region, bases)
        if not isinstance(part, SparseOperand):
            total[projected_region(region, bases)] += part.project(rows)
        elif len(part.tensor.entries.values):
            total[projected_region(region, bases)] += part.tensor.project(rows, dtype)
    return total


def _projection(fibres: Fibres, bases: Bases, dtype: DType) -> Array:
    return projection_term(fibres.parts, bases, dtype)


def _distance(fibres: Fibres, model: TuckerValues) -> float:
    return sum(part.tucker_distance(*model.part(region)) for region, part in fibres.parts.own)


class WholeSparse(SparseOperand):
    """What the classical HOSVD asks of a sparse tensor, from the parts on all processes."""

    def __init__(self, pool: WorkerPool[Fibres], squared_norm: float) -> None:
        parts = pool.state.parts
        super().__init__(_RemoteTensor(pool, parts.shape), parts.dtype, parts.scale)
        self.pool, self._squared_norm = pool, squared_norm

    def unfolding(self, mode: int) -> SparseUnfolding:
        return _RemoteUnfolding(self.pool, mode, self.tensor.entries.values.dtype)

    def projected(self, factors: Bases) -> CompleteOperand:
        """The HOSVD needs this only to break a tie, for which a sketch of the long modes that are left whole serves."""
        rng = np.random.default_rng(0)
        bases = [
            random_normal(rng, (size, TIE_SKETCH), self.dtype)
            if basis is None and size > TIE_SKETCH
            else basis
            for size, basis in zip(self.shape, factors, strict=True)
        ]
        return DenseOperand(self.project(bases))

    def tucker_distance(self, core: Array, factors: Bases) -> float:
        return self.pool.map_reduce(_distance, TuckerValues(core, factors))


class _RemoteTensor(SparseTensor):
    """Holds no entries itself, but knows the occupied indices and can be projected."""

    def __init__(self, pool: WorkerPool[Fibres], shape: Shape) -> None:
        self.pool, occupied = pool, pool.state.occupied
        values = np.empty(0, np.result_type(pool.state.parts.dtype, float))
        super().__init__(
            Entries(np.empty((0, len(shape)), np.int32), values, tuple(map(len, occupied))), occupied, shape
        )

    def closed_up(self) -> SparseTensor:
        return _RemoteTensor(self.pool, self.entries.sizes)

    def project(self, factors: Bases, dtype: DType) -> Array:
        """Closed up, the tensor takes factors with only the occupied rows, and leaves only those of a whole mode."""
        shape = self.pool.state.parts.shape
        if self.shape == shape:
            return self.pool.map_reduce(_projection, factors, dtype)
        parts = zip(factors, self.occupied, shape, strict=True)
        bases = [
            None if factor is None else spread_rows(factor, rows, size, 0) for factor, rows, size in parts
        ]
        core = self.pool.map_reduce(_projection, bases, dtype)
        for mode in [mode for mode, factor in enumerate(factors) if factor is None]:
            core = core.take(self.occupied[mode], mode)
        return core


class _RemoteUnfolding(SparseUnfolding):
    """A A^H is the sum of that product for each process's fibres. The processes keep those of one mode at a time."""

    def __init__(self, pool: WorkerPool[Fibres], mode: int, dtype: DType) -> None:
        self.pool, self.dtype, self.size = pool, dtype, len(pool.state.occupied[mode])
        totals = pool.map_reduce(Fibres.unfold, mode)
        self.coupled = np.flatnonzero(totals.is_coupled)
        pool.map_reduce(Fibres.restrict, totals.is_coupled)
        self._split_diagonal(totals.diagonal)
        self._rows, self._first_coords = np.arange(self.size), totals.first_coords

    def coupled_times(self, block: Array) -> Array:
        return self.pool.map_reduce(Fibres.coupled_times, block)

    def _ritz_pairs(self, rank: int, tolerance: float) -> Subspace:
        return self.pool.map_reduce(Fibres.ritz_pairs, self.diagonal, rank, tolerance)[0]

    def _coupled_subspace(self, rank: int, tolerance: float) -> Subspace:
        return (self._iterated_subspace if rank else super()._coupled_subspace)(rank, tolerance)
