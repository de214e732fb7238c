"""A way out of a swamp for a fit with gaps or weights: the best model within the span of its present factors.

Where components are alike, as overlapping spectra are, sweeps find the subspaces of the factors long before they part
the components, and may crawl for ever. The search of a core parts them at once, but needs a complete tensor.
"""

import math

import numpy as np

from hosvd._cp.compression import search_core
from hosvd._cp.core_search import BATCH, WorkLimit
from hosvd._fit.checkpoint import Checkpoint
from hosvd._linalg.products import in_double, matmul, sum_of_squares
from hosvd._linalg.svd import thin_svd
from hosvd._objectives.base import CPObjective, Fit
from hosvd._objectives.components import Components, own_parts, with_unit_columns
from hosvd._objectives.loss_options import is_squares
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import CPValues
from hosvd._runtime.typing import Array

ALIKE_SHARE = 0.8  # Components are alike if one has less than this share of its norm as a part of its own.
# A minimum may leave this share of the model's squared distance from the core. Where data is far from the rank, all
# minima leave most of it. Under another loss than squares, changing between those doubled the time for a gain of 1%.
LEFTOVER, REWEIGHTED_LEFTOVER = 0.95, 0.75
# A core that has the rank is soon fitted. Of 70 problems of overlapping peaks, 8 stayed in a swamp with descents of 30
# iterations, and one with 60. On real data, whole descents took a quarter of the fit's time.
ITERATIONS = 60


def recombined(
    objective: CPObjective, now: Fit, rank: int, rng: np.random.Generator, work: float
) -> Components | None:
    """If components are alike: a lower minimum on a core in their span, if so many multiplications find one.

    The core is the model's own plus a Newton step towards the data. That step is exact if an entry's chance of being
    observed, times its weight, is a product of one number for each of its slices.
    """
    model = objective.whole(now.state)
    are_alike = (own_parts(model.factors, model.weights) < ALIKE_SHARE * model.weights).any()
    if not objective.operand.collectives.agreed(are_alike):
        return None
    operand = objective.working(now)
    spans = [
        _span(*pair, operand.epsilon) for pair in zip(model.factors, operand.all_slice_weights, strict=True)
    ]
    bases, coordinates = zip(*operand.collectives.agreed(spans), strict=True)
    if not all(map(len, coordinates)):
        return None
    density = float(operand.all_slice_weights[0].sum() / math.prod(operand.shape))
    step = operand.projected_residual(CPValues(*model), bases) / density
    core = DenseOperand(CPValues(model.weights, coordinates).dense() + step)
    limit = WorkLimit(work, work, ITERATIONS)
    minima, _ = search_core(core, rank, rng, None, 1 + BATCH, limit, lambda _: False, Checkpoint())
    goal = (LEFTOVER if is_squares(objective.loss) else REWEIGHTED_LEFTOVER) * sum_of_squares(step)
    is_lower = minima and core.cp_distance(minima[0].weights.astype(core.dtype), minima[0].factors) < goal
    best, rng.bit_generator.state = operand.collectives.agreed(
        (minima[0] if is_lower else None, rng.bit_generator.state)
    )
    if best is None:
        return None
    factors = [matmul(basis, rows) for basis, rows in zip(bases, best.factors, strict=True)]
    return with_unit_columns(factors, operand.dtype, best.weights)


def _span(factor: Array, slice_weights: Array, epsilon: float) -> tuple[Array, Array]:
    """A basis of the factor's columns that is orthonormal under the weights of the slices, and their coordinates."""
    _, values, right, _ = thin_svd(in_double(factor) * np.sqrt(slice_weights / slice_weights.mean())[:, None])
    right, values = right[:, live := values > epsilon**0.5 * values[0]], values[live]
    basis, coordinates = matmul(in_double(factor), right / values), (right.conj() * values).T
    return basis.astype(factor.dtype), coordinates.astype(factor.dtype, order="C")
