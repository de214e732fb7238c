"""The HOSVD of a tensor that is spread over processes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.blocked.regions import even_cuts, whole
from hosvd._tucker.hosvd import HOSVD
from hosvd._tucker.model import Tucker
from hosvd.distributed._comm.pool import WorkerPool
from hosvd.distributed._comm.session import checking_options, session
from hosvd.distributed._data import open_input
from hosvd.distributed._sharding.distribution import Distribution
from hosvd.distributed._sharding.shard import Shard, ShardedStore
from hosvd.distributed._sharding.tensor import InputTensor


@dataclass(frozen=True, eq=False)
class DistributedHOSVD(HOSVD):
    """`HOSVD`, with the same results, for a dense tensor of which each MPI process handles one part.

    Attributes:
        rank: As for `HOSVD`, as are `max_error` and `sequential`.
        comm: An mpi4py communicator, all of whose processes make the same call; None for this process alone.
        threads: The threads of this process; by default, its share of the cores of its host.
        progress: Show a progress bar on process 0.

    Examples:
        >>> import numpy as np, hosvd
        >>> x = np.random.default_rng(0).random((6, 7, 8))
        >>> model = hosvd.DistributedHOSVD(3, comm=None).fit(x)
        >>> np.allclose(model.core, hosvd.HOSVD(3).fit(x).core)
        True
    """

    _: KW_ONLY
    comm: Any = None

    def __post_init__(self) -> None:
        with checking_options(self, self.comm):
            super().__post_init__()

    def fit(self, x: Any) -> Tucker:
        """Decompose a tensor. An error on one process is raised on all.

        Args:
            x: On every process, the tensor, as anything with `shape`, `dtype` and slicing, of which the process
                reads only its own slab; or that on process 0 and None elsewhere; or each process's `LocalBlock`.

        Returns:
            The same model on every process.
        """
        with session(self, self.comm) as comm:
            tensor = open_input(comm, x)
            distribution = (
                tensor.distribution if tensor.distribution and tensor.from_local_blocks else _slabs(tensor)
            )
            pool = WorkerPool(comm, Shard(comm, distribution, tensor.tiles(distribution), tensor.dtype))
            model = pool.run_on_root(lambda: self._fit(BlockedOperand.scaled(ShardedStore(pool))))
        return self._warn_unless_met(model)


def _slabs(tensor: InputTensor) -> Distribution:
    """One for each process, along the longest mode that has a chunk for each. Cutting the last makes reads short."""
    shape, process_count, full = tensor.shape, tensor.comm.size, whole(tensor.shape)
    merits = [*shape[:-1], shape[-1] / 4]
    mode = max(range(len(shape)), key=lambda m: (shape[m] >= process_count * tensor.chunks[m], merits[m]))
    cuts = even_cuts(shape[mode], process_count)
    regions = [[(*full[:mode], cut, *full[mode + 1 :])] if cut.start < cut.stop else [] for cut in cuts]
    return Distribution(regions, shape, tensor.chunks if tensor.distribution is None else None)
