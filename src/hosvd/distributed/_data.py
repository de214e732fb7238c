"""The ways to pass a tensor to several processes, and the checks that they all mean the same tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hosvd._labels.modes import Modes
from hosvd._labels.strip import strip_labels
from hosvd._operands.arrays import as_array, check_shape, working_dtype
from hosvd._operands.blocked.regions import Region, extent, volume, whole
from hosvd._operands.blocked.stack import stacked
from hosvd._operands.blocked.tiles import Tile, is_stored
from hosvd._operands.observed.data import Observed
from hosvd._operands.sparse.coordinates import as_coordinates
from hosvd._runtime.options import check_count
from hosvd._runtime.typing import Array, DType, Shape
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._sharding.distribution import Distribution
from hosvd.distributed._sharding.labels import joined_modes
from hosvd.distributed._sharding.tensor import InputTensor

# Processes that each pass the whole tensor compare this many entries. A larger sample would notice smaller
# regions that differ, but read more pages of a memory map. The entries may differ by SAME_VALUE times the
# largest, since processes may have computed or rounded them differently. Round numbers, never tuned.
SAMPLE = 64
SAME_VALUE = 1e-3


@dataclass(frozen=True, eq=False)
class LocalBlock:
    """The piece of a tensor that this process already holds, for the `fit` of a distributed solver.

    The pieces of all processes must cover the tensor, each entry exactly once; a process without one passes
    None. That is checked in `fit`, which raises `ValueError` on every process if it does not hold.

    Parameters
    ----------
    array : array_like of shape (J_1, ..., J_d)
        The piece: an array, or anything with `shape`, `dtype` and slicing. If the pieces are DataArrays, the model
        gets their labels, joined in the order of the offsets.
    offset : sequence of d ints
        The index in the whole tensor of the piece's first entry.
    shape : sequence of d ints
        The shape (I_1, ..., I_d) of the whole tensor.

    See Also
    --------
    DistributedCPD, DistributedHOSVD : The solvers that take it.

    Examples
    --------
    In one process, the only piece is the whole tensor:

    >>> import numpy as np, hosvd
    >>> piece = hosvd.LocalBlock(np.ones((4, 5, 6)), offset=(0, 0, 0), shape=(4, 5, 6))
    >>> hosvd.DistributedHOSVD(1).fit(piece).shape
    (4, 5, 6)
    """

    array: Any
    offset: Sequence[int]
    shape: Sequence[int]


class InputDescription(NamedTuple):
    """What a process tells the others about its input. `region` is None if it has the whole tensor."""

    shape: Shape
    dtype: DType
    region: Region | None
    chunks: Shape
    sample: Array | None
    modes: Modes | None


def open_input(comm: Communicator, x: Any, *, complex_values: bool = False) -> InputTensor:
    """Check that the processes' inputs describe one tensor, and return it. All processes must call this.

    `complex_values` makes the working type complex even if the data is real.
    """
    data, own = _examine(x)
    inputs = {process: given for process, given in enumerate(comm.all_gather(own)) if given is not None}
    if not inputs:
        raise TypeError(
            "x is None on every process: pass the tensor on all processes or on process 0, or a LocalBlock"
        )
    holder, first = next(iter(inputs.items()))
    for process, given in inputs.items():
        if given.shape != first.shape:
            raise ValueError(
                f"x has shape {first.shape} on process {holder} but {given.shape} on process {process}: "
                "pass the same tensor, or each process's piece as LocalBlock(array, offset, shape)"
            )
        if (given.region is None) != (first.region is None):
            raise ValueError(
                f"x is a LocalBlock on only one of processes {holder} and {process}: use it on both"
            )
        if len(inputs) == comm.size and _differ(first.sample, given.sample):
            raise ValueError(
                f"x holds other values on process {process} than on process {holder}: pass the same tensor, "
                "or None on all processes but one, or each process's piece as LocalBlock(array, offset, shape)"
            )
    dtype = np.result_type(
        *{c.dtype for c in inputs.values()}, np.complex64 if complex_values else np.float32
    )

    held: dict[int, Region] = dict.fromkeys(inputs, whole(first.shape))
    if first.region is not None:
        held = {p: given.region for p, given in inputs.items() if given.region and volume(given.region)}
    elif len(inputs) < comm.size:
        held = {holder: held[holder]}
    distribution = None
    if first.region is not None or len(inputs) < comm.size:
        regions = [[held[process]] if process in held else [] for process in range(comm.size)]
        distribution = Distribution(regions, first.shape, first.chunks)
        _check_cover(distribution, comm.process)
    region = held.get(comm.process)
    tile = None if region is None else Tile(data, region, region, dtype)
    pieces = {p: (given.region or whole(first.shape), given.modes) for p, given in inputs.items()}
    modes, are_blocks = joined_modes(pieces, first.shape), first.region is not None
    return InputTensor(comm, first.shape, dtype, first.chunks, tile, distribution, are_blocks, modes)


def _examine(x: Any) -> tuple[Any, InputDescription | None]:
    """Validate this process's input, and return its data and its description."""
    if x is None:
        return None, None
    data, _, _, modes = strip_labels(x.array if isinstance(x, LocalBlock) else x)
    data = stacked(data)
    if isinstance(data, Observed):
        raise TypeError(
            "x is Observed, and the distributed solvers take complete, dense tensors: use CPD or HOOI"
        )
    if as_coordinates(data, "x") is not None:
        raise TypeError("x is sparse, and the distributed solvers take dense tensors: use CPD or HOSVD")
    if not is_stored(data) and not (isinstance(data, np.ndarray) and data.dtype != object):
        data = as_array(data, "x")
    shape = extent(whole(data.shape))
    dtype, region = working_dtype(data.dtype, "x"), None
    tile = Tile(data, whole(shape), whole(shape), dtype)
    if isinstance(x, LocalBlock):
        shape, region = _locate(x, shape)
    check_shape(shape, "x")
    sample = _sample(tile) if region is None else None
    return data, InputDescription(shape, dtype, region, tile.chunks, sample, modes)


def _sample(tile: Tile) -> Array | None:
    """Entries at positions that depend only on the shape. None for a store that would decode chunks for them."""
    if not isinstance(tile.data, np.ndarray):
        return None
    places = np.random.default_rng(0).integers(tile.data.shape, size=(SAMPLE, tile.data.ndim))
    sample: Array = np.asarray(tile.data)[tuple(places.T)]
    tile.release()
    return sample


def _differ(first: Array | None, second: Array | None) -> bool:
    """Whether two processes' samples disagree, as when each passed its own piece without `LocalBlock`.

    NaN and infinity never count as a difference here, since a later check gives them a better message.
    """
    if first is None or second is None:
        return False
    with np.errstate(all="ignore"):
        pair = np.array([first, second], complex)
        return bool(np.abs(pair[0] - pair[1]).max() > SAME_VALUE * np.abs(pair).max())


def _locate(block: LocalBlock, sizes: Shape) -> tuple[Shape, Region]:
    """Validate a block's offset and shape, and return the whole tensor's shape and the block's region.

    This is done in `fit`, not in the constructor, because only there does an error reach every process.
    """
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


def _check_cover(distribution: Distribution, process: int) -> None:
    """Raise unless the blocks cover the tensor exactly once. Each process looks for overlaps with its own."""
    problem = ""
    for region in distribution.regions[process]:
        if others := [other for other, _, _ in distribution.overlaps(region) if other != process]:
            problem = f"those of processes {process} and {others[0]} overlap"
    held = sum(volume(region) for regions in distribution.regions for region in regions)
    if not problem and held < math.prod(distribution.shape):
        problem = f"they hold {held} of its {math.prod(distribution.shape)} entries"
    if problem:
        raise ValueError(f"the LocalBlocks must cover x with each entry once, but {problem}")
