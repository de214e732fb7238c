"""Signs that a fitted CP model should not be trusted."""

import math

import numpy as np

from hosvd._cp.diagnostics import kruskal_condition
from hosvd._cp.model import CP
from hosvd._objectives.components import Components, congruences, with_unit_columns
from hosvd._operands.base import Operand
from hosvd._runtime.convergence import negligible_error, warn_convergence
from hosvd._runtime.typing import Array

RUNAWAY = 100  # how many times larger than the observed values a sound model's are at most, on average
# The cosine between two components below which they mostly cancel. The literature on degenerate
# models uses -0.8 to -0.9; the stricter one warns less often of components that are merely similar.
CANCELLING = -0.9


def warn_of_runaway(operand: Operand, fit: Components, error: float) -> None:
    """A component may grow without bound where nothing is observed, which the error does not show."""
    squares = fit.weights @ congruences(fit.factors, fit.factors).real @ fit.weights
    too_large = (
        operand.observed < math.prod(operand.shape)
        and squares * (operand.observed / math.prod(operand.shape)) > RUNAWAY**2 * operand.squared_norm
    )
    if too_large and error > operand.epsilon**0.5:
        warn_convergence(
            f"the model's values in the gaps are over {RUNAWAY} times the size of the observed ones, a sign that "
            "too few are observed to hold it in place: do not trust them, and try a lower rank or more starts"
        )


def warn_of_cancellation(model: CP) -> None:
    """Where no best model of a rank exists, a fit's components grow without bound in opposite directions."""
    weights, factors = with_unit_columns(model.factors, model.dtype, model.weights)
    matter: Array = weights > 1e-4 * weights.max()
    cosines = congruences(factors, factors).real * np.outer(matter, matter)
    first, second = sorted(map(int, np.unravel_index(cosines.argmin(), cosines.shape)))
    if cosines.min() < CANCELLING and not _is_exact_and_unique(model):
        warn_convergence(
            f"components {first} and {second} largely cancel each other (cosine {cosines.min():.4f}), a sign that "
            f"they are diverging because the data has no best model of rank {model.rank}: do not interpret "
            "them, and try a lower rank or nonnegative=True"
        )


def _is_exact_and_unique(model: CP) -> bool:
    """Then the components are the data's own, however much they cancel."""
    try:
        return model.relative_error <= negligible_error(model.dtype) and kruskal_condition(model).holds
    except ValueError:  # too many subsets of columns to tell
        return False
