"""Compressing a tensor that is spread over processes or nodes, while every block stays where it is.

`CPD` searches the core of a truncated HOSVD, whose Gram matrices need whole fibres, and so would move any block that
is cut along their mode. Here the bases come from MTTKRPs alone, which are sums over blocks with a row for each index
and a column for each component:

1. An MTTKRP with random factors is a sketch of the mode's unfolding. With a few more columns than the tensor has
   components, it spans the mode's subspace up to the noise.
2. An MTTKRP with the other modes' new factors is a power step, which removes most of that noise. These steps are just
   ALS with spare components. Its subspaces settle in a few sweeps, long before its components do.
3. One more sum over blocks projects the tensor on those subspaces.
"""

import math

import numpy as np

from hosvd._linalg.bases import random_normal
from hosvd._linalg.products import adjoint_matmul, matmul, sum_of_squares
from hosvd._linalg.svd import thin_svd
from hosvd._objectives.alternating import alternate
from hosvd._objectives.components import Components, narrow_unfoldings, with_unit_columns
from hosvd._objectives.constraints import Constraints
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.typing import Array
from hosvd._tucker.projections import Projection, classical_hosvd
from hosvd._tucker.ranks import largest_ranks

# The constants below are round numbers. The sweeps on the data that follow a start correct what it leaves.

SPARE = 3  # the most vectors beyond the rank that a core has in each mode
# The subspaces have settled once a sweep moves no more than this fraction of the squared error out of them.
SETTLED = 0.02
MOST_SWEEPS = 12
# The spare vectors enter the core only if they make it at most this many times larger, as they do not at a high order.
WIDER_CORE = 4


def swept(operand: Operand, model: Components) -> tuple[Components, float]:
    """A model after one sweep of plain ALS, with whole factors, and its squared error."""
    step = alternate(operand, Constraints.none(len(operand.shape)), [model], [0.0], {})[0]
    return Components(step.model.weights, operand.collectives.gathered(step.model.factors)), step.squares


def dominant_bases(operand: CompleteOperand, ranks: list[int], components: int) -> list[Array]:
    """Orthonormal bases of these `ranks`, near each mode's leading subspace, from ALS with so many `components`."""
    rng = np.random.default_rng(0)
    random = [random_normal(rng, (size, components), operand.dtype) for size in operand.shape]
    model = with_unit_columns(random, operand.dtype)
    bases: list[Array] = []
    for _ in range(MOST_SWEEPS):
        model, squares, *_ = alternate(operand, Constraints.none(len(ranks)), [model], [0.0], {})[0]
        unfoldings = narrow_unfoldings(model.weights, operand.collectives.gathered(model.factors))
        before = bases
        bases = [thin_svd(matrix).u for matrix in unfoldings]
        if before:
            moved = max(
                sum_of_squares(matrix - matmul(basis, adjoint_matmul(basis, matrix)))
                for matrix, basis in zip(unfoldings, before, strict=True)
            )
            if operand.collectives.agreed(
                moved <= SETTLED * squares + operand.epsilon * operand.squared_norm
            ):
                break
    return operand.collectives.agreed(
        [
            np.ascontiguousarray(basis[:, :rank], operand.dtype)
            for basis, rank in zip(bases, ranks, strict=True)
        ]
    )


def compress_in_place(operand: CompleteOperand, ranks: list[int], rank: int) -> tuple[Projection, float]:
    """Like `hosvd._cp.compression.compress`. Each spectrum ends in an estimate of the first value that is cut off."""
    limits = largest_ranks(operand.shape)
    widths = [min(rank + SPARE, limit) for limit in limits]
    if math.prod(widths) > WIDER_CORE * math.prod(ranks):
        widths = ranks
    outer = dominant_bases(operand, widths, rank + SPARE)
    with progress_scope(False):
        core, inner, spectra = classical_hosvd(DenseOperand(operand.project(outer)), ranks)
    left_out = max(0, operand.squared_norm - sum_of_squares(core))
    for mode, (values, kept, limit) in enumerate(zip(spectra, ranks, limits, strict=True)):
        # The spare vectors show how large a value may lie outside. So does what is left out, if it is spread evenly.
        spare = values[min(kept, len(values) - 1)] if len(values) > rank else math.sqrt(left_out)
        spectra[mode] = np.append(
            values[:kept], max(spare, math.sqrt(left_out / limit)) if kept < limit else 0
        )
    bases: list[Array | None] = [matmul(a, np.asarray(b)) for a, b in zip(outer, inner, strict=True)]
    return Projection(core, bases, spectra), left_out
