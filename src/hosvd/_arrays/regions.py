"""Regions of a tensor: one slice for each mode, with a start and a stop and no step."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import TypeAlias

from hosvd._runtime.typing import Shape

Region: TypeAlias = tuple[slice, ...]


def whole(shape: Shape) -> Region:
    return tuple(slice(0, int(size)) for size in shape)


def extent(region: Region) -> Shape:
    return tuple(cut.stop - cut.start for cut in region)


def volume(region: Region) -> int:
    return math.prod(extent(region))


def intersection(first: Region, second: Region) -> Region | None:
    common = tuple(
        slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True)
    )
    return common if all(cut.start < cut.stop for cut in common) else None


def within(region: Region, frame: Region) -> Region:
    """Where `region` lies in an array that holds `frame`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, frame, strict=True))


def shifted(region: Region, frame: Region) -> Region:
    """The inverse of `within`: where a region of an array that holds `frame` lies in the tensor."""
    return tuple(slice(a.start + b.start, a.stop + b.start) for a, b in zip(region, frame, strict=True))


def other_modes(order: int, *modes: int) -> tuple[int, ...]:
    return tuple(mode for mode in range(order) if mode not in modes)


def even_cuts(size: int, parts: int) -> list[slice]:
    """Runs that cover `size` indices, and differ in length by at most one."""
    return [slice(size * part // parts, size * (part + 1) // parts) for part in range(parts)]


def block_shape(
    sizes: Shape, spanned: Collection[int], limit: int, chunks: Shape, order: Sequence[int]
) -> list[int]:
    """A block that holds the `spanned` modes whole and, where those allow, about `limit` entries.

    `order` lists the modes from the slowest on disk. A chunk that is cut is decoded once for each piece, so
    a block may be twice the limit to keep chunks whole.
    """
    steps = [size if mode in spanned else min(size, chunks[mode]) for mode, size in enumerate(sizes)]
    free = [mode for mode in order if mode not in spanned]
    for mode in free:
        pieces = -(-math.prod(steps) // (2 * limit))
        steps[mode] = -(-steps[mode] // pieces)
    for mode in reversed(free):
        steps[mode] = min(sizes[mode], steps[mode] * max(1, limit // math.prod(steps)))
    return steps


def cover(region: Region, steps: Sequence[int]) -> list[Region]:
    """Blocks of at most this shape, in C order. Cuts fall on multiples of it, as the edges of chunks do."""
    cuts = []
    for cut, step in zip(region, steps, strict=True):
        inner = range((cut.start // step + 1) * step, cut.stop, step) if step < cut.stop - cut.start else ()
        cuts.append(list(itertools.starmap(slice, itertools.pairwise([cut.start, *inner, cut.stop]))))
    return list(itertools.product(*cuts))
