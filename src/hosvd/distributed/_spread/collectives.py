"""How the processes that run one fit in step combine their results."""

from collections.abc import Sequence

import numpy as np

from hosvd._operands.collectives import Collectives, Value
from hosvd._runtime.typing import Array, DType
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._spread.rows import RowOwners


class SpreadCollectives(Collectives):
    def __init__(self, comm: Communicator) -> None:
        self.comm, self.is_root = comm, comm.process == 0

    def total(self, value: Value) -> Value:
        total: Value = self.comm.all_reduce(value, lambda a, b: b if a is None else a if b is None else a + b)
        return total

    def collected(self, items: list[Value]) -> list[Value]:
        return [item for own in self.comm.all_gather(items) for item in own]

    def agreed(self, value: Value) -> Value:
        return self.comm.broadcast(value)

    def begin_stage(self, name: str) -> None:
        self.comm.stage = name


class OwnedRowCollectives(SpreadCollectives):
    """A process holds only the rows of a factor that it owns or needs, and zeros in the others."""

    def __init__(self, comm: Communicator, owners: Sequence[RowOwners], dtype: DType) -> None:
        super().__init__(comm)
        self.owners, self.dtype = owners, dtype

    def joined(self, blocks: list[Array], mode: int, rank: int) -> Array:
        own = blocks[0] if blocks else np.empty((0, rank))
        return self.owners[mode].shared(own.astype(self.dtype, copy=False))

    def normalise(self, rows: Array, mode: int) -> Array:
        own = super().normalise(rows[self.owners[mode].own].copy(), mode)
        lengths: Array = np.sqrt(self.comm.all_reduce(own**2))
        rows /= np.where(lengths, lengths, np.inf).astype(rows.real.dtype)
        return lengths

    def gathered(self, factors: list[Array]) -> list[Array]:
        pairs = zip(factors, self.owners, strict=True)
        return [np.concatenate(self.comm.all_gather(factor[owners.own])) for factor, owners in pairs]
