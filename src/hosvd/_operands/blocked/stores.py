"""Sums over the blocks of a tensor, and the stores that run them."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hosvd._arrays.regions import Region
from hosvd._arrays.scaling import NotFiniteError, finite_norm
from hosvd._arrays.tiles import Tile
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array, Bases, DType, Shape


@dataclass(frozen=True)
class Pass:
    """The sum of `term(region, block, *arguments)` over blocks that hold the `spanned` modes whole.

    A term gives a value, and where in the sum it belongs. Blocks are first scaled, and projected on `bases`.
    """

    title: str
    term: Callable[..., tuple[Any, Any]]
    arguments: tuple[Any, ...]
    shape: Shape
    dtype: DType
    spanned: Collection[int]
    summed: Collection[int]  # modes that a term contracts
    scale: float
    bases: Bases

    def __call__(self, blocks: Iterable[tuple[Region, Array]]) -> Array:
        total = np.zeros(self.shape, self.dtype)
        for region, array in blocks:
            self.add(total, region, array)
            del array  # before the next block is read
        return total

    def add(self, total: Array, region: Region, array: Array) -> None:
        block = DenseOperand(array, self.scale)
        if any(basis is not None for basis in self.bases):
            block, region = block.projected(self.bases), projected_region(region, self.bases)
        place, value = self.term(region, block, *self.arguments)
        total[place] += np.reshape(value, total[place].shape)


@dataclass(frozen=True)
class Survey:
    """The norm of each block, or its first entry that is not finite."""

    name: str
    title = "checking"
    spanned = summed = ()

    def __call__(self, blocks: Iterable[tuple[Region, Array]]) -> list[float | NotFiniteError]:
        found: list[float | NotFiniteError] = []
        for region, array in blocks:
            try:
                found.append(finite_norm(array, self.name))
            except NotFiniteError as error:
                found.append(error.offset_by([cut.start for cut in region]))
            del array
        return found

    @staticmethod
    def norm(found: Sequence[Any]) -> float:
        """That of all the blocks together. Raises the first error among them."""
        if errors := [item for item in found if isinstance(item, NotFiniteError)]:
            raise min(errors, key=lambda error: error.index)
        return math.hypot(*found)


class Store(Protocol):
    """Where the blocks are. `limit` is about the most entries that a process should take in at once."""

    shape: Shape
    dtype: DType
    limit: int

    def total(self, job: Pass | Survey) -> Any:
        """What the job gives for all blocks: results for some of them add up."""

    def spans_freely(self, modes: Sequence[int]) -> bool:
        """Whether blocks that hold these modes whole cost no more than others."""


def read_blocks(tiles: Iterable[Tile], job: Pass | Survey, limit: int) -> Iterator[tuple[Region, Array]]:
    plan = [(tile, region) for tile in tiles for region in tile.plan(job.spanned, limit, job.summed)]
    for tile, region in track(plan, job.title, "block"):
        yield region, tile.read(region)
        tile.release()


def projected_region(region: Region, bases: Bases) -> Region:
    return tuple(
        cut if basis is None else slice(0, basis.shape[1]) for cut, basis in zip(region, bases, strict=True)
    )
