"""The input tensor, from which each process takes the regions that it will work on."""

from collections.abc import Iterable
from dataclasses import dataclass

from hosvd._labels.modes import Modes
from hosvd._operands.blocked.regions import Region, intersection, volume
from hosvd._operands.blocked.tiles import Tile
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, DType, Shape
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._sharding.distribution import Distribution


@dataclass(frozen=True)
class InputTensor:
    """The tensor as the user passed it, seen from one process.

    `tile` is the part that this process can read, if any. `distribution` says which process has which part,
    and is None if every process can read the whole tensor.
    """

    comm: Communicator
    shape: Shape
    dtype: DType
    chunks: Shape
    tile: Tile | None
    distribution: Distribution | None
    from_local_blocks: bool
    modes: Modes | None = None

    def tiles(self, wanted: Distribution) -> list[Tile]:
        """This process's regions of `wanted`. Those that other processes hold are received into memory."""
        own = wanted.regions[self.comm.process]
        held = [] if self.tile is None else [self.tile]
        if self.distribution is None:
            return [held[0].part(region) for region in own]
        self._check_room(
            region for region in own if not held or intersection(region, held[0].region) != region
        )
        return self.distribution.redistribute(self.comm, held, wanted, self.dtype)

    def arrays(self, wanted: Distribution) -> list[Array]:
        """This process's regions of `wanted`, each as one array."""
        tiles = self.tiles(wanted)
        self._check_room(tile.region for tile in tiles if not tile.is_addressable)
        return [tile.load() for tile in tiles]

    def _check_room(self, regions: Iterable[Region]) -> None:
        remedy = "use more processes, or let CPD or HOSVD stream it from a file"
        check_fits("one process's shard of x", [sum(map(volume, regions))], self.dtype, remedy)
