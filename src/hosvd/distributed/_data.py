"""The ways to pass a tensor to several processes, and the checks that they all mean the same tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hosvd._arrays.dense import check_shape
from hosvd._arrays.lazy import release
from hosvd._arrays.regions import Region, volume, whole
from hosvd._arrays.tensor import Tensor, as_tensor
from hosvd._arrays.tiles import Tile
from hosvd._labels.modes import Modes
from hosvd._labels.strip import strip_labels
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

    The pieces of all processes must cover the tensor, which `fit` checks. Neighbouring slabs may overlap: they must
    then have the same values there, and each entry counts once. A process with several pieces passes a list, and one
    without any passes None.

    Parameters
    ----------
    array : array_like, sparse array or Observed, of shape (J_1, ..., J_d)
        The piece, which may be empty. A dense one is anything with `shape`, `dtype` and slicing. The coordinates of
        a sparse one count from its own corner. If the pieces have labels, the model gets them, joined in the order
        of the offsets.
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
    """What a process tells the others about one piece of its input. `region` is None if that is the whole tensor."""

    shape: Shape
    dtype: DType
    region: Region | None
    chunks: Shape
    sample: Array | None
    modes: Modes | None
    kind: str
    gaps: list[str]


def open_input(
    comm: Communicator, x: Any, mask: Any = None, weights: Any = None, *, complex_values: bool = False
) -> InputTensor:
    """Check that the processes' inputs describe one tensor, and return it. All processes must call this.

    `complex_values` makes the working type complex even if the data is real.
    """
    examined = [_examine(*given) for given in _listed(x, mask, weights)]
    has_stray_gaps = x is None and (mask is not None or weights is not None)
    gathered = comm.all_gather(([description for _, description in examined], has_stray_gaps))
    described, strays = zip(*gathered, strict=True)
    inputs = [(process, given) for process, own in enumerate(described) for given in own]
    if not inputs:
        raise TypeError(
            "x is None on every process: pass the tensor on all processes or on process 0, or a LocalBlock"
        )
    holder, first = next(
        ((p, given) for p, given in inputs if given.region is None or volume(given.region)), inputs[0]
    )
    are_blocks = first.region is not None
    is_everywhere = not are_blocks and all(described)
    for process, given in inputs:
        _check_alike(holder, first, process, given, compare_values=is_everywhere)
    dtype = np.result_type(
        *{given.dtype for _, given in inputs}, np.complex64 if complex_values else np.float32
    )

    placed = [piece.placed(given.region or piece.region, dtype) for piece, given in examined]
    held = pieces = [piece for piece in placed if volume(piece.region)]
    distribution = blocks = None
    if are_blocks:
        regions = [
            [given.region for given in own if given.region and volume(given.region)] for own in described
        ]
        blocks = Distribution(regions, first.shape, first.chunks)
        _check_cover(distribution := blocks.without_overlaps(), comm.process)
        pairs = zip(held, distribution.regions[comm.process], strict=True)
        pieces = [piece if region == piece.region else piece.part(region) for piece, region in pairs]
    elif not is_everywhere:
        regions = [[whole(first.shape)] if process == holder else [] for process in range(comm.size)]
        distribution = Distribution(regions, first.shape, first.chunks)
        pieces = pieces if comm.process == holder else []
    modes = joined_modes(
        [(p, given.region or whole(first.shape), given.modes) for p, given in inputs], first.shape
    )
    gaps = sorted({way for _, given in inputs for way in given.gaps})
    if any(strays) and not gaps:
        raise ValueError(
            f"process {strays.index(True)} passes a mask or weights but no x: pass them where the data is passed"
        )
    return InputTensor(
        comm, first.shape, dtype, first.chunks, pieces, distribution, held, blocks, modes, first.kind, gaps
    )


def _listed(x: Any, mask: Any, weights: Any) -> list[tuple[Any, Any, Any]]:
    """Each piece of this process's input, with its mask and its weights."""
    if x is None:
        return []
    if not isinstance(x, list | tuple) or (x and not any(isinstance(item, LocalBlock) for item in x)):
        return [(x, mask, weights)]
    if not all(isinstance(item, LocalBlock) for item in x):
        raise TypeError("x lists LocalBlocks and other things: make each piece a LocalBlock")
    for name, given in ("mask", mask), ("entry_weights", weights):
        if given is not None and not (isinstance(given, list | tuple) and len(given) == len(x)):
            raise ValueError(f"x lists {len(x)} LocalBlocks, so {name} must be a list with one item for each")
    return list(zip(x, mask or [None] * len(x), weights or [None] * len(x), strict=True))


def _check_alike(
    holder: int, first: InputDescription, process: int, given: InputDescription, *, compare_values: bool
) -> None:
    if given.shape != first.shape:
        raise ValueError(
            f"x has shape {first.shape} on process {holder} but {given.shape} on process {process}: "
            "pass the same tensor, or each process's piece as LocalBlock(array, offset, shape)"
        )
    if (given.region is None) != (first.region is None):
        raise ValueError(f"x is a LocalBlock on only one of processes {holder} and {process}: use it on both")
    if given.kind != first.kind and (given.region is None or volume(given.region)):
        raise ValueError(
            f"x is {first.kind} on process {holder} but {given.kind} on process {process}: make all pieces of one kind"
        )
    if compare_values and given.gaps != first.gaps:
        ways = [" and ".join(each.gaps) or "no gaps" for each in (first, given)]
        raise ValueError(
            f"x has {ways[0]} on process {holder} but {ways[1]} on process {process}: "
            "a process that passes the whole tensor must pass its mask and weights too"
        )
    if compare_values and _differ(first.sample, given.sample):
        raise ValueError(
            f"x holds other values on process {process} than on process {holder}: pass the same tensor, "
            "or None on all processes but one, or each process's piece as LocalBlock(array, offset, shape)"
        )


def _examine(x: Any, mask: Any, weights: Any) -> tuple[Tensor, InputDescription]:
    """Validate one piece of this process's input, and describe it."""
    data, mask, weights, modes = strip_labels(x.array if isinstance(x, LocalBlock) else x, mask, weights)
    piece = as_tensor(data, mask, weights)
    shape, region = _locate(x, piece.shape) if isinstance(x, LocalBlock) else (piece.shape, None)
    check_shape(shape, "x")
    sample = None
    if region is None:
        sample = _sample(piece) if isinstance(piece, Tile) else _fingerprint(piece.entries)
    given = {"a mask": mask is not None, "entry_weights": weights is not None}
    given["masked values"] = np.ma.isMaskedArray(data)
    gaps = [way for way in given if given[way]]
    return piece, InputDescription(shape, piece.dtype, region, piece.chunks, sample, modes, piece.kind, gaps)


def _fingerprint(entries: Any) -> Array:
    """Numbers that depend on a list's length, coordinates and values, but not on its order."""
    with np.errstate(all="ignore"):
        sums = [
            len(entries.data),
            np.abs(entries.data).sum(dtype=float),
            *(c.sum(dtype=float) for c in entries.coords),
        ]
        # A point on the unit circle for each sum, which turns by as much as the sum changes in proportion.
        points: Array = np.exp(1j * np.log(np.array(sums) + 1e-300))
    return points


def _sample(tile: Tile) -> Array | None:
    """Entries at positions that depend only on the shape, with zeros for gaps, which may hold anything.

    None for a store that would decode chunks for them.
    """
    places = tuple(np.random.default_rng(0).integers(tile.shape, size=(SAMPLE, len(tile.shape))).T)
    samples = []
    for array in tile.data, tile.mask, tile.weights:
        if isinstance(array, np.ndarray):
            samples.append(np.ma.filled(array[places], 0))
            release(array)
        elif array is not None:
            return None
    return np.where(np.all([sample != 0 for sample in samples], 0), samples[0], 0)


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
        holders = [other for other, _, _ in distribution.overlaps(region)]
        holders.remove(process)  # the region meets itself
        if holders:
            problem = f"one of process {process} and one of process {holders[0]} overlap"
    held = sum(volume(region) for regions in distribution.regions for region in regions)
    if not problem and held < math.prod(distribution.shape):
        problem = f"they hold {held} of its {math.prod(distribution.shape)} entries"
    if problem:
        raise ValueError(
            f"the LocalBlocks must cover x, and may overlap only as staggered slabs do, but {problem}"
        )
