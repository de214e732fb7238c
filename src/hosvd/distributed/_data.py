"""What each rank was given, and how the ranks agree on which tensor that is."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hosvd._operands.blocked.regions import Region, extent, intersection, volume, whole
from hosvd._operands.blocked.tiles import Tile, is_stored
from hosvd._operands.convert import as_array, check_shape, working_dtype
from hosvd._operands.sparse.coordinates import as_coordinates
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import check_count
from hosvd._runtime.typing import Array, DType, Shape
from hosvd.distributed._layout import Layout
from hosvd.distributed._world import World

SAMPLE = 64  # entries by which ranks compare their arrays
SAME_VALUE = 1e-3  # ranks may have computed or rounded them differently


@dataclass(frozen=True, eq=False)
class LocalBlock:
    """The piece of a tensor that this rank already holds. The ranks' pieces must cover it, each entry once.

    Attributes:
        array: The piece: an array, or anything with `shape`, `dtype` and slicing.
        offset: The index in the tensor of the piece's first entry.
        shape: The shape of the whole tensor.

    Examples:
        >>> import numpy as np, hosvd
        >>> piece = hosvd.LocalBlock(np.ones((4, 5, 6)), offset=(0, 0, 0), shape=(4, 5, 6))
        >>> hosvd.DistributedHOSVD(1).fit(piece).shape
        (4, 5, 6)
    """

    array: Any
    offset: Sequence[int]
    shape: Sequence[int]


class Claim(NamedTuple):
    """What a rank says of its input. `region` is None for a whole tensor."""

    shape: Shape
    dtype: DType
    region: Region | None
    chunks: Shape
    sample: Array | None


@dataclass(frozen=True)
class Source:
    """The tensor as it was given. With no `layout`, every rank can read all of it."""

    world: World
    shape: Shape
    dtype: DType
    chunks: Shape
    tile: Tile | None
    layout: Layout | None
    in_pieces: bool  # whether it came as LocalBlocks

    def tiles(self, wanted: Layout) -> list[Tile]:
        """This rank's regions of `wanted`. Those that other ranks hold are received into memory."""
        own = wanted.regions[self.world.rank]
        held = [] if self.tile is None else [self.tile]
        if self.layout is None:
            return [held[0].part(region) for region in own]
        self._check_room(
            region for region in own if not held or intersection(region, held[0].region) != region
        )
        return self.layout.collect(self.world, held, wanted, self.dtype)

    def arrays(self, wanted: Layout) -> list[Array]:
        """This rank's regions of `wanted`, each as one array."""
        tiles = self.tiles(wanted)
        self._check_room(tile.region for tile in tiles if not tile.is_addressable)
        return [tile.load() for tile in tiles]

    def _check_room(self, regions: Iterable[Region]) -> None:
        remedy = "use more ranks, or let CPD or HOSVD stream it from a file"
        check_fits("one rank's share of x", [sum(map(volume, regions))], self.dtype, remedy)


def open_source(world: World, x: Any, *, complex_values: bool = False) -> Source:
    data, own = _examine(x)
    claims = {rank: claim for rank, claim in enumerate(world.everyone(own)) if claim is not None}
    if not claims:
        raise TypeError("x is None on every rank: pass the tensor on all ranks or on rank 0, or a LocalBlock")
    holder, first = next(iter(claims.items()))
    for rank, claim in claims.items():
        if claim.shape != first.shape:
            raise ValueError(
                f"x has shape {first.shape} on rank {holder} but {claim.shape} on rank {rank}: pass the same "
                "tensor, or each rank's piece as LocalBlock(array, offset, shape)"
            )
        if (claim.region is None) != (first.region is None):
            raise ValueError(f"x is a LocalBlock on only one of ranks {holder} and {rank}: use it on both")
        if len(claims) == world.size and _differ(first.sample, claim.sample):
            raise ValueError(
                f"x holds other values on rank {rank} than on rank {holder}: pass the same tensor, or None on "
                "all ranks but one, or each rank's piece as LocalBlock(array, offset, shape)"
            )
    dtype = np.result_type(
        *{c.dtype for c in claims.values()}, np.complex64 if complex_values else np.float32
    )

    held: dict[int, Region] = dict.fromkeys(claims, whole(first.shape))
    if first.region is not None:
        held = {rank: claim.region for rank, claim in claims.items() if claim.region and volume(claim.region)}
    elif len(claims) < world.size:
        held = {holder: held[holder]}
    layout = None
    if first.region is not None or len(claims) < world.size:
        layout = Layout(
            [[held[rank]] if rank in held else [] for rank in range(world.size)], first.shape, first.chunks
        )
        _check_cover(layout, world.rank)
    region = held.get(world.rank)
    tile = None if region is None else Tile(data, region, region, dtype)
    return Source(world, first.shape, dtype, first.chunks, tile, layout, first.region is not None)


def _examine(x: Any) -> tuple[Any, Claim | None]:
    if x is None:
        return None, None
    data = x.array if isinstance(x, LocalBlock) else x
    if as_coordinates(data, "x") is not None:
        raise TypeError("x is sparse, and the distributed solvers take dense tensors: use CPD or HOSVD")
    if not is_stored(data) and not (isinstance(data, np.ndarray) and data.dtype != object):
        data = as_array(data, "x")
    shape = extent(whole(data.shape))
    dtype, region = working_dtype(data.dtype, "x"), None
    tile = Tile(data, whole(shape), whole(shape), dtype)
    if isinstance(x, LocalBlock):
        shape, region = _place(x, shape)
    check_shape(shape, "x")
    return data, Claim(shape, dtype, region, tile.chunks, _sample(tile) if region is None else None)


def _sample(tile: Tile) -> Array | None:
    """Entries at places that depend only on the shape, unless whole chunks would be read for them."""
    if not isinstance(tile.data, np.ndarray):
        return None
    places = np.random.default_rng(0).integers(tile.data.shape, size=(SAMPLE, tile.data.ndim))
    sample: Array = np.asarray(tile.data)[tuple(places.T)]
    tile.release()
    return sample


def _differ(first: Array | None, second: Array | None) -> bool:
    """Pieces of equal shape would pass for one tensor. NaN and infinity are left to an error of their own."""
    if first is None or second is None:
        return False
    with np.errstate(all="ignore"):
        pair = np.array([first, second], complex)
        return bool(np.abs(pair[0] - pair[1]).max() > SAME_VALUE * np.abs(pair).max())


def _place(block: LocalBlock, sizes: Shape) -> tuple[Shape, Region]:
    """The checks wait until `fit`, where an error reaches every rank."""
    if np.shape(block.offset) != (len(sizes),) or np.shape(block.shape) != (len(sizes),):
        raise ValueError(
            f"a LocalBlock of shape {sizes} needs an offset and a shape of {len(sizes)} integers each, "
            f"got offset={block.offset!r} and shape={block.shape!r}"
        )
    shape = tuple(check_count("each size in a LocalBlock's shape", size) for size in block.shape)
    offset = tuple(check_count("each entry of a LocalBlock's offset", at, minimum=0) for at in block.offset)
    if any(at + size > limit for at, size, limit in zip(offset, sizes, shape, strict=True)):
        raise ValueError(f"a LocalBlock of shape {sizes} at offset {offset} reaches beyond the shape {shape}")
    return shape, tuple(slice(at, at + size) for at, size in zip(offset, sizes, strict=True))


def _check_cover(layout: Layout, rank: int) -> None:
    problem = ""
    for region in layout.regions[rank]:
        if others := [other for other, _, _ in layout.overlaps(region) if other != rank]:
            problem = f"those of ranks {rank} and {others[0]} overlap"
    held = sum(volume(region) for regions in layout.regions for region in regions)
    if not problem and held < math.prod(layout.shape):
        problem = f"they hold {held} of its {math.prod(layout.shape)} entries"
    if problem:
        raise ValueError(f"the LocalBlocks must cover x with each entry once, but {problem}")
