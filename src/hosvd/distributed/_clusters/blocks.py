"""The ALS arithmetic that each node does on its own block, with no communication.

A node's normal equations for a factor A are A Γ = Ψ, in the paper's notation: Γ is the Hadamard product of
the other factors' Gram matrices, and Ψ is the MTTKRP of the block. Its *terms* are Γ with Ψ stacked below, so
that one message carries both. With gaps each row has a Γ of its own, and the terms are those of one row after another.

The nodes of a cluster that run in one process are handled together. A mode's factors have the shape (nodes,
rows, rank), and its terms (nodes, `term_rows`, rank). Both are in double precision, and padded with zero rows
to the size of the largest block.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from hosvd._arrays.regions import whole
from hosvd._core import nodes as kernel
from hosvd._core.tuning import SMALL_NODE_BLOCK
from hosvd._linalg.equations import NormalEquations, ridge
from hosvd._linalg.products import row_gram
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.cache import FactorCache
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Shape


class NodeBlocks(ABC):
    """The blocks of several nodes, as `operands`."""

    def __init__(self, operands: Sequence[Operand]) -> None:
        self.operands: Sequence[Any] = operands
        self.dtype = operands[0].dtype
        self._unstacked: FactorCache[list[Array]] = FactorCache()

    @abstractmethod
    def terms(self, factors: list[Array], mode: int) -> Array:
        """Each node's terms of the normal equations for this mode."""

    def term_rows(self, rows: Array, rank: int) -> Array:
        """The rows of the terms for so many `rows` of a factor."""
        return rank + rows

    def equations(self, terms: Array) -> NormalEquations:
        """Those that one node's terms stand for."""
        rank = terms.shape[1]
        return NormalEquations(terms[None, :rank], terms[rank:].astype(self.dtype, copy=False))

    def solve(self, terms: Array) -> Array:
        """Each node's solution A of A Γ = Ψ."""
        return np.array([self.equations(own).solve() for own in terms], terms.dtype)

    def distances(self, factors: list[Array], *, after_sweep: bool = False) -> Array:
        """The squared distance from each node's block to its model.

        `after_sweep` promises that the latest call of `terms` was for the last mode, and that only that
        mode's factor has changed since, so those terms may be reused.
        """
        return np.array([self._distance(factors, node) for node in range(len(self.operands))])

    def _distance(self, factors: list[Array], node: int) -> float:
        weights = np.ones(factors[0].shape[2], self.dtype)
        return float(self.operands[node].cp_distance(weights, self.of_node(factors, node)))

    def of_node(self, factors: list[Array], node: int) -> list[Array]:
        """A node's factors, without padding and in the type of its block."""

        def unstack(mode: int, stack: Array) -> list[Array]:
            pairs = zip(stack, self.operands, strict=True)
            return [rows[: operand.shape[mode]].astype(self.dtype, copy=False) for rows, operand in pairs]

        modes = range(len(factors))
        return [
            self._unstacked.derived(factors, mode, functools.partial(unstack, mode))[node] for mode in modes
        ]


def blocks_for(operands: Sequence[Operand], padded: Shape) -> NodeBlocks:
    """The implementation that suits these blocks, of up to the shape `padded`."""
    if isinstance(operands[0], DenseOperand) and math.prod(padded) <= SMALL_NODE_BLOCK:
        return SmallBlocks(operands, padded)
    return (LargeBlocks if isinstance(operands[0], CompleteOperand) else WeightedBlocks)(operands)


class SmallBlocks(NodeBlocks):
    """Copies dense blocks into one array, so that a single call of a kernel serves all nodes."""

    def __init__(self, operands: Sequence[Operand], padded: Shape) -> None:
        super().__init__(operands)
        stack = np.zeros((len(operands), *padded), np.result_type(self.dtype, float))
        for node, operand in enumerate(self.operands):
            stack[node][whole(operand.shape)] = operand.array
        stack *= operands[0].scale
        self.stack = stack.reshape(len(operands), -1)

    def terms(self, factors: list[Array], mode: int) -> Array:
        return kernel.terms(self.stack, factors, mode, thread_count())

    def solve(self, terms: Array) -> Array:
        return kernel.solve(terms, ridge(terms.shape[2], terms.dtype), thread_count())

    def distances(self, factors: list[Array], *, after_sweep: bool = False) -> Array:
        return kernel.distances(self.stack, factors, thread_count())


class LargeBlocks(NodeBlocks):
    """Leaves each dense or sparse block in place. A dense one's dimension tree shares work between modes."""

    def terms(self, factors: list[Array], mode: int) -> Array:
        nodes, rows, rank = factors[mode].shape
        terms = np.zeros((nodes, rank + rows, rank), factors[mode].dtype)
        for node, operand in enumerate(self.operands):
            equations = operand.normal_equations(self.of_node(factors, node), mode)
            terms[node, :rank] = equations.grams[0]
            terms[node, rank : rank + operand.shape[mode]] = equations.rhs
        self._last_terms = terms
        return terms

    def distances(self, factors: list[Array], *, after_sweep: bool = False) -> Array:
        if not after_sweep:
            return super().distances(factors)
        rank, distances = factors[0].shape[2], np.empty(len(self.operands))
        for node, (operand, terms, rows) in enumerate(
            zip(self.operands, self._last_terms, factors[-1], strict=True)
        ):
            # |X|² - 2 <X, model> + |model|² needs no pass over the block. It is used unless half of its
            # digits cancel.
            products = (terms[:rank] * row_gram(rows.T)).real
            distances[node] = operand.squared_norm - 2 * np.vdot(rows, terms[rank:]).real + products.sum()
            if distances[node] <= operand.epsilon**0.5 * (operand.squared_norm + np.abs(products).sum()):
                distances[node] = self._distance(factors, node)
        return distances


class WeightedBlocks(NodeBlocks):
    """Blocks with gaps or weights."""

    def terms(self, factors: list[Array], mode: int) -> Array:
        nodes, rows, rank = factors[mode].shape
        terms = np.zeros((nodes, rows, rank + 1, rank), factors[mode].dtype)
        for node, operand in enumerate(self.operands):
            if operand.observed:
                equations = operand.normal_equations(self.of_node(factors, node), mode)
                terms[node, : operand.shape[mode], :rank] = equations.grams
                terms[node, : operand.shape[mode], rank] = equations.rhs
        return terms.reshape(nodes, -1, rank)

    def term_rows(self, rows: Array, rank: int) -> Array:
        return (rank + 1) * rows

    def equations(self, terms: Array) -> NormalEquations:
        rank = terms.shape[1]
        by_row = terms.reshape(-1, rank + 1, rank)
        return NormalEquations(by_row[:, :rank].copy(), by_row[:, rank].astype(self.dtype))
