"""Sums over the blocks of a tensor, and the stores that run them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hosvd._arrays.regions import Region
from hosvd._operands.dense.operand import DenseOperand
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


class Store(Protocol):
    """Where the blocks are. `limit` is about the most entries that a process should take in at once."""

    shape: Shape
    dtype: DType
    limit: int

    def total(self, job: Pass) -> Array:
        """The sum over all blocks."""

    def spans_freely(self, modes: Sequence[int]) -> bool:
        """Whether blocks that hold these modes whole cost no more than others."""


def projected_region(region: Region, bases: Bases) -> Region:
    return tuple(
        cut if basis is None else slice(0, basis.shape[1]) for cut, basis in zip(region, bases, strict=True)
    )
