"""The slices as one operand, and a smaller one that has the same best model."""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hosvd._arrays.scaling import NotFiniteError
from hosvd._arrays.tensor import as_tensor
from hosvd._fit.stopping import StoppingRule
from hosvd._linalg.triangle import EPSILON, pivoted_cholesky
from hosvd._linalg.unfolding import Unfolding
from hosvd._operands.base import Operand
from hosvd._operands.convert import check_observed, operand_of
from hosvd._operands.dense.operand import DenseOperand
from hosvd._parafac2.stack import Stack
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array

# A Gram matrix whose order is so many times the rank costs as much as a few hundred sweeps, which is all that it saves.
LARGEST_GRAM = 1000


@dataclass(frozen=True)
class Slices:
    """The rows of the matrix `operand` are those of slices of these `lengths`, none of which is wholly unobserved.

    No entry has more weight than the `heaviest`. `observed` counts those of the user's data.
    """

    stack: Stack
    operand: Operand
    lengths: Array
    heaviest: float
    observed: int

    @classmethod
    def of(cls, given: Stack, rank: int, name: str) -> Self:
        rows = given.observed_rows
        stack = given.only(rows)
        if rows.any() and (short := np.flatnonzero(stack.lengths < rank)).size:
            raise ValueError(
                f"slice {short[0]} of {name} has {stack.lengths[short[0]]} observed rows, too few for {rank} profiles: "
                f"lower the rank, or leave out the slices that are so short ({len(short)} of {len(stack.lengths)})"
            )
        stack = stack.dense_if_complete() if rows.any() else given
        mask = stack.weights if stack.weights is not None and stack.weights.dtype == bool else None
        tensor = as_tensor(stack.data, mask, stack.weights if mask is None else None, name)
        summary = tensor.summary()
        if error := summary.error:
            row, ends = np.flatnonzero(rows)[error.index[0]], given.lengths.cumsum()
            place = int(ends.searchsorted(row, "right"))
            index = place, int(row - ends[place] + given.lengths[place]), error.index[1]
            raise NotFiniteError(name, error.value, index)
        operand = operand_of(tensor, summary, summary.scale(tensor.dtype, name))
        check_observed(operand)
        copies = 12 + 3 * rank * operand.has_gaps_or_weights
        check_fits("the profiles", (len(rows), rank), float, "choose a smaller rank", copies=copies)
        return cls(
            stack, operand, stack.lengths, summary.largest_weight / summary.mean_weight, summary.observed
        )

    @functools.cached_property
    def bounds(self) -> Array:
        return np.concatenate([[0], self.lengths.cumsum()], dtype=np.intp)

    def unknowns(self, rank: int) -> int:
        """The loadings and the profiles, less the cross-products that tie those, and the amounts."""
        return rank * sum(self.stack.data.shape) - len(self.lengths) * rank * (rank - 1) // 2

    def default_rule(self, rank: int, adaptive: bool = False) -> StoppingRule:
        observed = getattr(self.stack.data, "nnz", self.observed)
        return StoppingRule.default(self.operand.dtype, adaptive, self.unknowns(rank), observed)

    def by_row(self, each: Array) -> Array:
        """What each slice has, repeated for each of its rows."""
        return each.repeat(self.lengths, 0)

    def summed(self, rows: Array) -> Array:
        """The sum over each slice's rows."""
        return np.add.reduceat(rows, self.bounds[:-1])

    def with_fewer_rows(self, rank: int) -> Self | None:
        """Each long slice as the triangle of its QR factorisation, whose Q a free profile absorbs; if that pays."""
        operand, width = self.operand, self.operand.shape[1]
        lengths = np.minimum(self.lengths, max(width, rank))
        if not self._gains(int(lengths.sum()) * width, width, rank):
            return None
        data, blocks = self._sliceable(), []
        for (start, stop), length in zip(
            itertools.pairwise(self.bounds.tolist()), lengths.tolist(), strict=True
        ):
            block = data[start:stop]
            if length < stop - start:
                blocks.append(_root(block.T, operand.scale, length))
            else:
                blocks.append((block if isinstance(block, np.ndarray) else block.toarray()) * operand.scale)
        return replace(self, operand=DenseOperand(np.concatenate(blocks)), lengths=lengths)

    def with_fewer_columns(self, rank: int) -> Self | None:
        """Likewise for the columns of all slices together, whose Q free loadings absorb."""
        height = self.operand.shape[0]
        if not self._gains(height * height, height, rank):
            return None
        root = _root(self._sliceable(), self.operand.scale, height)
        return replace(self, operand=DenseOperand(np.ascontiguousarray(root.T)))

    def _gains(self, entries: int, order: int, rank: int) -> bool:
        operand = self.operand
        return (
            not operand.has_gaps_or_weights and 2 * entries <= operand.stored and order <= LARGEST_GRAM * rank
        )

    def _sliceable(self) -> Any:
        data: Any = self.stack.data
        return data if isinstance(data, np.ndarray) else data.tocsr()


def _root(matrix: Any, scale: float, height: int) -> Array:
    """A matrix R of `height` rows with R^T R = A A^T, where A is the dense or sparse `matrix` times `scale`."""
    if isinstance(matrix, np.ndarray):
        gram = Unfolding(matrix, 1, scale).gram()
    else:
        gram = ((scaled := matrix * scale) @ scaled.T).toarray()
    rows, root = pivoted_cholesky(gram, 2 * EPSILON * gram.diagonal().max()), np.zeros((height, len(gram)))
    root[: len(rows)] = rows
    return root
