"""The ALS arithmetic that each node does on its own block, with no communication.

A node's normal equations for a factor A are A Γ = Ψ, in the paper's notation: Γ is the Hadamard product of
the other factors' Gram matrices, and Ψ is the MTTKRP of the block. Its *terms* are Γ with Ψ stacked below, so
that one message carries both. With gaps each row has a Γ of its own, and all of those are stacked above Ψ.

The nodes of a cluster that run in one process are handled together. A mode's factors have the shape (nodes,
rows, rank), and its terms (nodes, `term_rows`, rank). Both are in double precision, and padded with zero rows
to the size of the largest block.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hosvd._arrays.regions import whole
from hosvd._core import nodes as kernel
from hosvd._linalg.equations import NormalEquations, ridge
from hosvd._operands.base import Operand
from hosvd._operands.cache import FactorCache
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Shape


class NodeBlocks:
    """The blocks of several nodes, as `operands`. Each stays in place, and shares work between modes as it can."""

    def __init__(self, operands: Sequence[Operand]) -> None:
        self.operands: Sequence[Any] = operands
        self.dtype, self.have_gaps = operands[0].dtype, operands[0].has_gaps_or_weights
        self._unstacked: FactorCache[list[Array]] = FactorCache()

    def terms(self, factors: list[Array], mode: int) -> Array:
        """Each node's terms of the normal equations for this mode."""
        nodes, rows, rank = factors[mode].shape
        terms = np.zeros((nodes, self.term_rows(rows, rank), rank), factors[mode].dtype)
        for node, operand in enumerate(self.operands):
            if operand.observed:
                equations = operand.normal_equations(self._of_node(factors, node), mode)
                grams, rhs = self._parts(terms[node])
                grams[: len(equations.grams)] = equations.grams
                rhs[: len(equations.rhs)] = equations.rhs
        return terms

    def term_rows(self, rows: Any, rank: int) -> Any:
        """The rows of the terms for so many `rows` of a factor, which may be an array of such numbers."""
        return rows + rank * (rows if self.have_gaps else 1)

    def _parts(self, terms: Array) -> tuple[Array, Array]:
        """Views of the Γs and of Ψ in one node's terms."""
        rank = terms.shape[1]
        count = len(terms) // (rank + 1) if self.have_gaps else 1
        return terms[: count * rank].reshape(count, rank, rank), terms[count * rank :]

    def equations(self, terms: Array) -> NormalEquations:
        """Those that one node's terms stand for."""
        grams, rhs = self._parts(terms)
        return NormalEquations(grams, rhs.astype(self.dtype, copy=False))

    def solve(self, terms: Array) -> Array:
        """Each node's solution A of A Γ = Ψ."""
        return np.array([self.equations(own).solve() for own in terms], terms.dtype)

    def distances(self, factors: list[Array], terms: Array, mode: int) -> Array:
        """The squared distance from each node's block to its model, given its own `terms` for a mode of that model."""
        ones, distances = np.ones(terms.shape[2], self.dtype), np.empty(len(terms))
        for node, operand in enumerate(self.operands):
            # |X|² - 2 <X, model> + |model|² needs no pass over the block. It is used unless half of its digits cancel.
            scales = self.equations(terms[node]).for_scales(factors[mode][node])
            distances[node] = operand.squared_norm + scales.value(ones)
            if distances[node] < operand.epsilon**0.5 * (operand.squared_norm + np.abs(scales.grams).sum()):
                distances[node] = operand.cp_distance(ones, self._of_node(factors, node))
        return distances

    def _of_node(self, factors: list[Array], node: int) -> list[Array]:
        """A node's factors, without padding and in the type of its block."""

        def unstack(mode: int, stack: Array) -> list[Array]:
            pairs = zip(stack, self.operands, strict=True)
            return [rows[: operand.shape[mode]].astype(self.dtype, copy=False) for rows, operand in pairs]

        modes = range(len(factors))
        return [
            self._unstacked.derived(factors, mode, functools.partial(unstack, mode))[node] for mode in modes
        ]


class SmallBlocks(NodeBlocks):
    """Copies dense blocks into one array, so that a single call of a kernel serves all nodes."""

    def __init__(self, operands: Sequence[Operand], padded_shape: Shape) -> None:
        super().__init__(operands)
        stack = np.zeros((len(operands), *padded_shape), np.result_type(self.dtype, float))
        for node, operand in enumerate(self.operands):
            stack[node][whole(operand.shape)] = operand.array
        stack *= operands[0].scale
        self.stack = stack.reshape(len(operands), -1)

    def terms(self, factors: list[Array], mode: int) -> Array:
        return kernel.terms(self.stack, factors, mode, thread_count())

    def solve(self, terms: Array) -> Array:
        return kernel.solve(terms, ridge(terms.shape[2], terms.dtype), thread_count())

    def distances(self, factors: list[Array], terms: Array, mode: int) -> Array:
        return kernel.distances(self.stack, factors, thread_count())
