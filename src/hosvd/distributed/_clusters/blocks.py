"""The ALS arithmetic that each node does on its own block, with no communication.

A node's normal equations for a factor A are A Γ = Ψ, in the paper's notation: Γ is the Hadamard product of
the other factors' Gram matrices, and Ψ is the MTTKRP of the block. Its *terms* are Γ with Ψ stacked below, so
that one message carries both.

The nodes of a cluster that run in one process are handled together. A mode's factors have the shape (nodes,
rows, rank), and its terms (nodes, rank + rows, rank). Both are in double precision, and padded with zero rows
to the size of the largest block.
"""

import functools
import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from hosvd._core import nodes as kernel
from hosvd._core.tuning import SMALL_NODE_BLOCK
from hosvd._linalg.equations import NormalEquations, ridge
from hosvd._linalg.products import row_gram
from hosvd._operands.blocked.regions import whole
from hosvd._operands.cache import FactorCache
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Shape


class NodeBlocks(Protocol):
    """The blocks of several nodes."""

    @property
    def squared_norms(self) -> Array:
        """Each block's squared norm."""

    def terms(self, factors: list[Array], mode: int) -> Array:
        """Each node's terms of the normal equations for this mode."""

    def solve(self, terms: Array) -> Array:
        """Each node's solution A of A Γ = Ψ."""

    def distances(self, factors: list[Array], *, after_sweep: bool = False) -> Array:
        """The squared distance from each node's block to its model.

        `after_sweep` promises that the latest call of `terms` was for the last mode, and that only that
        mode's factor has changed since, so those terms may be reused.
        """


def blocks_for(arrays: Sequence[Array], padded: Shape, scale: float) -> NodeBlocks:
    """The implementation that suits blocks of up to the shape `padded`. The data is multiplied by `scale`."""
    return (SmallBlocks if math.prod(padded) <= SMALL_NODE_BLOCK else LargeBlocks)(arrays, padded, scale)


class SmallBlocks:
    """Copies the blocks into one array, so that a single call of a kernel serves all nodes."""

    def __init__(self, arrays: Sequence[Array], padded: Shape, scale: float) -> None:
        stack = np.zeros((len(arrays), *padded), np.result_type(arrays[0], float))
        for node, array in enumerate(arrays):
            stack[node][whole(array.shape)] = array
        stack *= scale
        self.stack = stack.reshape(len(arrays), -1)
        self.squared_norms = np.vecdot(self.stack, self.stack).real

    def terms(self, factors: list[Array], mode: int) -> Array:
        return kernel.terms(self.stack, factors, mode, thread_count())

    def solve(self, terms: Array) -> Array:
        return kernel.solve(terms, ridge(terms.shape[2], terms.dtype), thread_count())

    def distances(self, factors: list[Array], *, after_sweep: bool = False) -> Array:
        return kernel.distances(self.stack, factors, thread_count())


class LargeBlocks:
    """Leaves each block in place as a `DenseOperand`, whose dimension tree shares work between modes."""

    def __init__(self, arrays: Sequence[Array], padded: Shape, scale: float) -> None:
        self.operands = [DenseOperand(array, scale) for array in arrays]
        self.dtype = arrays[0].dtype
        self._unstacked: FactorCache[list[tuple[Array, Array]]] = FactorCache()
        self._last_terms = np.empty(0)

    @functools.cached_property
    def squared_norms(self) -> Array:
        return np.array([operand.squared_norm for operand in self.operands])

    def _of_node(self, factors: list[Array], node: int) -> tuple[list[Array], Array]:
        """A node's factors, without padding and in the type of its block, and their Gram matrices."""

        def unstack(mode: int, stack: Array) -> list[tuple[Array, Array]]:
            own = [
                rows[: operand.shape[mode]].astype(self.dtype, copy=False)
                for rows, operand in zip(stack, self.operands, strict=True)
            ]
            return [(factor, row_gram(factor.T)) for factor in own]

        pairs = [
            self._unstacked.derived(factors, mode, functools.partial(unstack, mode))[node]
            for mode in range(len(factors))
        ]
        return [factor for factor, _ in pairs], np.array([gram for _, gram in pairs])

    def terms(self, factors: list[Array], mode: int) -> Array:
        nodes, rows, rank = factors[mode].shape
        terms = np.zeros((nodes, rank + rows, rank), factors[mode].dtype)
        for node, operand in enumerate(self.operands):
            own, grams = self._of_node(factors, node)
            terms[node, :rank] = np.delete(grams, mode, 0).prod(0)
            terms[node, rank : rank + operand.shape[mode]] = operand.mttkrp(own, mode)
        self._last_terms = terms
        return terms

    def solve(self, terms: Array) -> Array:
        rank = terms.shape[2]
        solutions = [
            NormalEquations(own[None, :rank], own[rank:].astype(self.dtype, copy=False)).solve()
            for own in terms
        ]
        return np.array(solutions, terms.dtype)

    def distances(self, factors: list[Array], *, after_sweep: bool = False) -> Array:
        rank = factors[0].shape[2]
        distances = np.empty(len(self.operands))
        for node, operand in enumerate(self.operands):
            own, grams = self._of_node(factors, node)
            # |X|² - 2 <X, model> + |model|² needs no pass over the block. It is used unless half of its
            # digits cancel.
            if after_sweep:
                products = (self._last_terms[node, :rank] * grams[-1]).real
                inner = np.vdot(factors[-1][node], self._last_terms[node, rank:]).real
                distances[node] = operand.squared_norm - 2 * inner + products.sum()
                if distances[node] > operand.epsilon**0.5 * (operand.squared_norm + np.abs(products).sum()):
                    continue
            distances[node] = operand.cp_distance(np.ones(rank, self.dtype), own)
        return distances
