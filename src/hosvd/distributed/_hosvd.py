"""The HOSVD of a tensor that is spread over ranks."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.blocked.regions import even_cuts, whole
from hosvd._tucker.hosvd import HOSVD
from hosvd._tucker.model import Tucker
from hosvd.distributed._data import Source, open_source
from hosvd.distributed._layout import Layout
from hosvd.distributed._session import checking_options, session
from hosvd.distributed._store import Share, SharedStore
from hosvd.distributed._world import Team


@dataclass(frozen=True)
class DistributedHOSVD(HOSVD):
    """`HOSVD`, with the same results, for a dense tensor of which each MPI rank handles one part.

    Attributes:
        rank: As for `HOSVD`, as are `max_error` and `sequential`.
        comm: An mpi4py communicator, all of whose ranks make the same call; None for this process alone.
        threads: The threads of this rank; by default, its share of the cores of its host.
        progress: Show a progress bar on rank 0.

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
        """Decompose a tensor. An error on one rank is raised on all.

        Args:
            x: On every rank, the tensor, as anything with `shape`, `dtype` and slicing, of which the rank
                reads only its own slab; or that on rank 0 and None elsewhere; or each rank's `LocalBlock`.

        Returns:
            The same model on every rank.
        """
        with session(self, self.comm) as world:
            source = open_source(world, x)
            layout = source.layout if source.layout and source.in_pieces else _slabs(source)
            team = Team(world, Share(world, layout, source.tiles(layout), source.dtype))
            return team.lead(lambda: self._fit(BlockedOperand.scaled(SharedStore(team))))


def _slabs(source: Source) -> Layout:
    """One for each rank, along the longest mode that has a chunk for each. Cutting the last makes reads short."""
    shape, ranks, full = source.shape, source.world.size, whole(source.shape)
    merits = [*shape[:-1], shape[-1] / 4]
    mode = max(range(len(shape)), key=lambda m: (shape[m] >= ranks * source.chunks[m], merits[m]))
    cuts = even_cuts(shape[mode], ranks)
    regions = [[(*full[:mode], cut, *full[mode + 1 :])] if cut.start < cut.stop else [] for cut in cuts]
    return Layout(regions, shape, source.chunks if source.layout is None else None)
